"""How AGNN trains: neighbours drawn from the pools, and a loss for ratings or for ranking."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from thawline.models.agnn.neighbourhoods import AttributeIndex, padded
from thawline.models.agnn.network import AgnnNetwork, Head, Tower
from thawline.models.agnn.settings import AgnnSettings
from thawline.models.base import Scorer
from thawline.models.neural.checkpoints import Owners
from thawline.models.neural.devices import all_products, is_accelerator
from thawline.models.neural.objective import Objective
from thawline.models.neural.sampling import Adjacency, Batch, ClickBatches, shuffled_batches
from thawline.models.tables import distinct_rows, look_up, weighted_sums
from thawline.warehouse.dataset import SIDES, Dataset, Pools, Side
from thawline.warehouse.graphs.pools import PoolSettings, build_pools

FOLDS = 5
HISTORY_DRAWS = 32
MakeScorer = Callable[[AgnnNetwork, Dataset, AttributeIndex, AttributeIndex], Scorer]


@dataclass(frozen=True)
class Encoded:
    vectors: Tensor
    biases: Tensor
    evae_loss: Tensor


class SideSampler:
    def __init__(self, config: AgnnSettings, dataset: Dataset, side: Side, device: torch.device) -> None:
        self.config, self.pools = config, _pools(config, dataset, side)
        self.describer = AttributeIndex.of(dataset.attributes(side), self.pools.size)
        self.attributes = Adjacency.of_matrix(self.describer.shared_rows(self.describer.trained), device)
        self.most_attributes = int(self.attributes.offsets.diff().max())
        pairs = zip(
            *(padded(each, self.pools.size) for each in (self.pools.by_both, self.pools.by_attributes)), strict=True
        )
        self.members, shares = (torch.stack(pair).to(device) for pair in pairs)  # [as known or as new, nodes, size]
        self.cumulative = shares.cumsum(dim=2)

    def encode(self, tower: Tower, table: Tensor, nodes: Tensor, is_new: Tensor, extra: Tensor | float) -> Encoded:
        config, kind = self.config, is_new.long()
        cumulative = self.cumulative[kind, nodes]
        drawn = torch.searchsorted(cumulative, self._quantiles(nodes))
        neighbours = self.members[kind, nodes].gather(1, drawn.clamp(max=cumulative.shape[1] - 1))
        shares = (drawn < cumulative.shape[1]) / config.neighbours

        places, n_edges = torch.cat([nodes[:, None], neighbours], dim=1), None
        if not is_accelerator(nodes.device):
            distinct, places = distinct_rows(places, len(table))
        elif places.numel() * (1 + self.most_attributes) < len(table) + len(self.attributes.nodes):
            # Finding the distinct nodes would stall the step, so it encodes the repeats too or, if less, every node.
            distinct, n_edges = places.flatten(), places.numel() * self.most_attributes
            places = torch.arange(len(distinct), device=nodes.device).view_as(places)
        else:
            distinct, n_edges = torch.arange(len(table), device=nodes.device), len(self.attributes.nodes) - 1
        rows, described = look_up(table, distinct), tower.attributes(self.attributes, distinct, n_edges)
        others = tower.node(rows[:, :-1], described)

        own_rows, own_described = (
            look_up(rows, places[:, 0]),
            look_up(described, places[:, 0]),
        )
        preference = torch.where(is_new[:, None], tower.guess_preference(own_described), own_rows[:, :-1])
        vectors = tower.graph(tower.node(preference + extra, own_described), others, places[:, 1:], shares)
        evae_loss = tower.evae.loss(own_described, own_rows[:, :-1], config.kl_weight) if tower.evae else 0 * rows[0, 0]
        return Encoded(vectors, own_rows[:, -1] * ~is_new, evae_loss)

    def _quantiles(self, nodes: Tensor) -> Tensor:
        count = self.config.neighbours
        if self.config.fixed_neighbours:
            return ((torch.arange(count, device=nodes.device) + 0.5) / count).repeat(len(nodes), 1)
        return torch.rand(len(nodes), count, device=nodes.device)


class AgnnObjective(Objective[AgnnNetwork, Batch | Tensor]):
    can_be_recorded = True

    def __init__(self, config: AgnnSettings, dataset: Dataset, device: torch.device, make_scorer: MakeScorer) -> None:
        self.config, self.dataset, self.device, self.make_scorer = config, dataset, device, make_scorer
        self.users, self.items = (SideSampler(config, dataset, side, device) for side in SIDES)
        head = Head(config, len(self.users.describer.shared), len(self.items.describer.shared))
        self.network = AgnnNetwork(config, head, dataset.n_users, dataset.n_items).to(device)

        if dataset.task == "rating":
            rated = dataset.events.pairs
            self.histories = Adjacency.of_matrix(dataset.events.strength, device)
            columns = (rated.user, rated.item, rated.rating - rated.rating.mean())
            self.ratings = [torch.tensor(column, device=device) for column in columns]
        else:
            self.clicks = ClickBatches(dataset, device, FOLDS, config.users_a_batch)

    def scorer(self, network: AgnnNetwork) -> Scorer:
        dataset = replace(self.dataset, user_pools=self.users.pools, item_pools=self.items.pools)
        return self.make_scorer(network, dataset, self.users.describer, self.items.describer)

    def owners(self) -> dict[str, Owners]:
        items = Owners("nodes", np.arange(self.dataset.n_items))
        return {
            "users": Owners("users", np.arange(self.dataset.n_users)),
            "items": items,
            "as_history": items,
            "head.user.attributes.table": Owners("profile_values", self.users.describer.shared),
            "head.item.attributes.table": Owners("nodes", self.items.describer.shared),
        }

    def batches(self, generator: torch.Generator) -> Iterator[tuple[Batch | Tensor, float]]:
        if self.dataset.task == "rating":
            return shuffled_batches(len(self.ratings[0]), self.config.batch_size, generator, self.device)
        return self.clicks.epoch(generator)

    def loss(self, batch: Batch | Tensor) -> Tensor:
        return self._ranking_loss(batch) if isinstance(batch, Batch) else self._rating_loss(batch)

    def _rating_loss(self, batch: Tensor) -> Tensor:
        user, item, rating = (column[batch] for column in self.ratings)
        (user_ids, row), (item_ids, column) = (
            _distinct(user, self.dataset.n_users),
            _distinct(item, self.dataset.n_items),
        )
        users, items, evae_loss = self._encode(user_ids, item_ids, self.histories)
        left, right = look_up(users.vectors, row), look_up(items.vectors, column)
        biases = users.biases.gather(0, row) + items.biases.gather(0, column)
        predicted = self.network.head.rating(left, right) + (left * right).sum(dim=1) + biases
        return functional.mse_loss(predicted, rating) + evae_loss

    def _ranking_loss(self, batch: Batch) -> Tensor:
        candidates = self.clicks.candidates(batch, self.config.negatives)
        users, items, evae_loss = self._encode(batch.users, candidates, batch.fold.items_of_user)
        logits = all_products(users.vectors, items.vectors, self.config.precision) + items.biases
        return self.clicks.softmax_loss(batch, candidates, logits, self.config.negatives) + evae_loss

    def _encode(self, users: Tensor, items: Tensor, histories: Adjacency) -> tuple[Encoded, Encoded, Tensor]:
        config, network = self.config, self.network
        is_new_user, is_new_item = (
            torch.rand(len(nodes), device=self.device) < config.hide for nodes in (users, items)
        )
        from_history: Tensor | float = 0.0
        if config.history:
            had, weights, degree = histories.sample_as_newcomers(users, HISTORY_DRAWS, is_new_user)
            shares = weights / weights.sum(dim=1, keepdim=True).clamp(min=1e-30) * degree[:, None].log1p()
            from_history = weighted_sums(network.as_history, had, shares)
        of_users = self.users.encode(network.head.user, network.users, users, is_new_user, from_history)
        of_items = self.items.encode(network.head.item, network.items, items, is_new_item, 0.0)
        return of_users, of_items, config.evae_weight * (of_users.evae_loss + of_items.evae_loss)


def _pools(config: AgnnSettings, dataset: Dataset, side: Side) -> Pools:
    """The data set's own, or those that one of the paper's ablations puts in their place."""
    pools = dataset.user_pools if side == "user" else dataset.item_pools
    if not pools:
        raise ValueError("AGNN needs a data set with pools: see warehouse.pools.with_pools")
    size = min(config.neighbours, pools.size) if config.fixed_neighbours else pools.size
    if config.proximity == "both" and size == pools.size:
        return pools
    return build_pools(dataset, side, PoolSettings(percent=100, cap=size), config.proximity)


def _distinct(nodes: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The nodes to encode, and each one's place among them."""
    if is_accelerator(nodes.device):
        return nodes, torch.arange(len(nodes), device=nodes.device)
    return distinct_rows(nodes, count)
