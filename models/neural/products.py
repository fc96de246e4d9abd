"""Scorers whose score is the product of a user's vector and an item's cached one."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from thawline.models.base import Scorer
from thawline.models.lists import Ranking
from thawline.models.neural.devices import CELLS_A_GPU_BLOCK, available_device, is_accelerator
from thawline.models.neural.recommender import NeuralRecommender
from thawline.warehouse.dataset import UNKNOWN, Array, Queries, row_sizes
from thawline.warehouse.matrices import CELLS_A_BLOCK, best_columns, blocks

FEWEST_USERS_FOR_A_GPU = 256  # fewer are answered sooner than the items can be copied there
WIDEST_USER = 256  # numbers that working out one user's vector takes, about


@dataclass(frozen=True)
class ProductScorer(Scorer, ABC):
    config: NeuralRecommender

    @abstractmethod
    def user_factors(self, queries: Queries) -> Tensor: ...

    @property
    @abstractmethod
    def item_factors(self) -> Array: ...

    @property
    def n_items(self) -> int:
        return len(self.item_factors)

    @property
    def is_plain_product(self) -> bool:
        """Whether the product is all of a score."""
        return True

    def scores(self, queries: Queries, items: Array | slice) -> Array:
        return np.asarray((self.user_factors(queries) @ torch.from_numpy(self.item_factors[items]).T).numpy())

    def top_k(self, queries: Queries, k: int, among: Array | None = None, exclude: csr_array | None = None) -> Ranking:
        if not self.is_plain_product:
            return super().top_k(queries, k, among, exclude)
        among = None if among is None or len(among) == self.n_items else among
        items = torch.from_numpy(self.item_factors if among is None else self.item_factors[among])
        groups = list(blocks(len(queries), WIDEST_USER))
        users = torch.cat([self.user_factors(queries[rows]) for rows in groups]) if len(groups) > 1 else None
        device = available_device(self.config.device if len(queries) >= FEWEST_USERS_FOR_A_GPU else "cpu")
        users = self.user_factors(queries) if users is None else users
        barred = queries.events.hidden if exclude is None else queries.events.hidden + exclude
        ranking = best_products(users.to(device), items.to(device), barred if among is None else barred[:, among], k)
        if among is None:
            return ranking
        return Ranking(np.where(ranking.items == UNKNOWN, UNKNOWN, among[ranking.items]), ranking.scores)


def best_products(users: Tensor, items: Tensor, barred: csr_array, k: int) -> Ranking:
    """Each user's k best items but for the barred ones, worked out where the vectors are."""
    device, width, k = users.device, len(items), min(k, len(items))
    size = max(1, (CELLS_A_GPU_BLOCK if is_accelerator(device) else CELLS_A_BLOCK) // max(width, 1))
    barred_rows = np.repeat(np.arange(len(users)) % size, row_sizes(barred))
    barred_cells = torch.from_numpy(barred_rows * width + barred.indices).to(device)
    # One buffer for every block: a new one each time costs as much in page faults as the product does.
    buffer = users.new_empty(min(size, len(users)), width)
    scores, best = users.new_empty(len(users), k), torch.empty(len(users), k, dtype=torch.int64, device=device)
    for start in range(0, len(users) if k else 0, size):
        end = min(start + size, len(users))
        block = torch.mm(users[start:end], items.T, out=buffer[: end - start])
        block.view(-1).index_fill_(0, barred_cells[barred.indptr[start] : barred.indptr[end]], -torch.inf)
        scores[start:end], best[start:end] = (
            block.topk(k) if block.is_cuda else map(torch.from_numpy, best_columns(block.numpy(), k))
        )
    return Ranking(best.masked_fill_(scores == -torch.inf, UNKNOWN).cpu().numpy(), scores.cpu().numpy())
