"""A scorer for models in which an item's vector depends on who asks, so that each pair is scored by itself."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from thawline.models.baselines.knowledge.ripples import Walker
from thawline.models.baselines.vectors import VectorScorer
from thawline.warehouse.dataset import Array, NewItems, Queries
from thawline.warehouse.growing import with_zeros
from thawline.warehouse.matrices import blocks

ITEMS_AT_ONCE = 64
NUMBERS_A_PAIR = 512  # with room to spare, so that a block stays in the processor's cache


def sampled_edges(walker: Walker, items: Tensor, size: int) -> Tensor:
    """[items, size, 3]: the relation and tail of edges drawn for each item, and 1 where it has any."""
    heads = items[:, None].expand(-1, size)
    (ripple,) = walker.random_ripples(heads, torch.ones_like(heads, dtype=torch.bool), hops=1)
    return torch.stack([ripple.relations, ripple.tails, ripple.exists], dim=2)


@dataclass(frozen=True)
class PairScorer(VectorScorer):
    weights: dict[str, Array]
    edges: Array  # as from `sampled_edges`; a new item has none

    @abstractmethod
    def scoring(self, vectors: Tensor, edges: Tensor) -> Callable[[Tensor], Tensor]:
        """For these items, a function from users of [1, n, d] to scores of [items, n]."""

    def scores(self, queries: Queries, items: Array | slice) -> Array:
        users = self.user_factors(queries)
        vectors, edges = torch.from_numpy(self.vectors[items]), torch.from_numpy(self.edges[items])
        scores, size = (
            np.empty((len(users), len(vectors)), np.float32),
            ITEMS_AT_ONCE * max(1, 64 // max(len(users), 1)),
        )
        for part in (slice(start, start + size) for start in range(0, len(vectors), size)):
            score = self.scoring(vectors[part], edges[part])
            for rows in blocks(len(users), width=size * NUMBERS_A_PAIR):
                scores[rows, part] = score(users[None, rows]).T.numpy()
        return scores

    @property
    def is_plain_product(self) -> bool:
        return False

    def with_items(self, new: NewItems) -> Self:
        return replace(super().with_items(new), edges=with_zeros(self.edges, len(new)))
