"""A trained AGNN. Where training draws neighbours, this weighs the whole pool, so answers never vary."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from thawline.models.agnn.neighbourhoods import AttributeIndex, padded
from thawline.models.agnn.network import AgnnNetwork, Head, Tower
from thawline.models.agnn.objective import AgnnObjective
from thawline.models.agnn.settings import AgnnSettings
from thawline.models.base import with_cached
from thawline.models.neural.products import ProductScorer
from thawline.models.neural.recommender import to_array, weights_of, with_weights
from thawline.models.neural.sampling import Adjacency
from thawline.models.simple.biases import shrunk_means
from thawline.warehouse.dataset import UNKNOWN, Array, Dataset, NewItems, Pools, Queries, row_sizes
from thawline.warehouse.growing import appended, with_zeros
from thawline.warehouse.matrices import blocks, mean_rows, take_rows, without_rows


@dataclass(frozen=True, kw_only=True)
class Agnn(AgnnSettings):
    def objective(self, dataset: Dataset, device: torch.device) -> AgnnObjective:
        return AgnnObjective(self, dataset, device, partial(AgnnScorer.of, self))


@dataclass(frozen=True)
class AgnnScorer(ProductScorer):
    config: Agnn
    head_weights: dict[str, Array]
    ratings: Array | None  # their mean, lowest and highest; None when ranking
    user_describer: AttributeIndex
    user_rows: Array  # [users, d + 1]: preference and bias
    user_nodes: Array  # [users, d]: p, as a neighbour sees it
    user_pools: csr_array
    item_describer: AttributeIndex
    item_nodes: Array
    as_history: Array  # [items, d]
    vectors: Array  # [items, d]: Q
    item_biases: Array

    @classmethod
    def of(
        cls, config: Agnn, network: AgnnNetwork, dataset: Dataset, users: AttributeIndex, items: AttributeIndex
    ) -> Self:
        assert isinstance(dataset.user_pools, Pools)
        assert isinstance(dataset.item_pools, Pools)
        weights = weights_of(network.head)
        head = _head(config, weights, users, items)
        user_rows, item_rows = torch.from_numpy(to_array(network.users)), torch.from_numpy(to_array(network.items))
        user_nodes = head.user.node(user_rows[:, :-1], _described(head.user, users, users.trained))
        item_nodes = head.item.node(item_rows[:, :-1], _described(head.item, items, items.trained))
        rated = dataset.events.pairs.rating
        return cls(
            config=config,
            head_weights=weights,
            ratings=np.array([rated.mean(), rated.min(), rated.max()]) if dataset.task == "rating" else None,
            user_describer=users,
            user_rows=user_rows.numpy(),
            user_nodes=user_nodes.numpy(),
            user_pools=dataset.user_pools.by_both,
            item_describer=items,
            item_nodes=item_nodes.numpy(),
            as_history=to_array(network.as_history) * config.history,
            vectors=_gather(head.item, item_nodes, item_nodes.numpy(), dataset.item_pools.by_both).numpy(),
            item_biases=item_rows[:, -1].numpy(),
        )

    @cached_property
    def head(self) -> Head:
        return _head(self.config, self.head_weights, self.user_describer, self.item_describer)

    @property
    def n_items(self) -> int:
        return len(self.vectors)

    @cached_property
    def item_factors(self) -> Array:
        return np.column_stack([self.vectors, self.item_biases])

    @property
    def pool_size(self) -> int:
        return max(self.user_describer.pool_size, self.item_describer.pool_size)

    @property
    def is_plain_product(self) -> bool:
        return self.ratings is None

    def user_factors(self, queries: Queries) -> Tensor:
        return torch.nn.functional.pad(self._users(queries)[0], (0, 1), value=1)

    def uses_history(self, queries: Queries) -> Array:
        reads_events = self.config.history or self.ratings is not None
        return np.asarray(super().uses_history(queries) & (reads_events | (queries.user != UNKNOWN)))

    def item_vectors(self) -> Array:
        return self.vectors

    def with_items(self, new: NewItems) -> Self:
        tower, describer = self.head.item, self.item_describer
        described = _described(tower, describer, new.triples.attributes)
        nodes = tower.node(tower.guess_preference(described), described)
        pools = describer.item_pools(new)
        vectors = _gather(tower, nodes, self.item_nodes, pools).numpy()
        scorer = replace(
            self,
            as_history=appended(self.as_history, mean_rows(pools, self.as_history[: pools.shape[1]])),
            vectors=appended(self.vectors, vectors),
            item_biases=with_zeros(self.item_biases, len(new)),
        )
        factors = appended(self.item_factors, np.column_stack([vectors, np.zeros(len(new))]))
        return with_cached(scorer, head=self.head, item_factors=factors)

    def without_users(self, users: Array) -> Self:
        describer = replace(self.user_describer, trained=without_rows(self.user_describer.trained, users))
        return replace(self, user_describer=describer, user_pools=without_rows(self.user_pools, users))

    def scores(self, queries: Queries, items: Array | slice) -> Array:
        (users, biases), vectors = self._users(queries), torch.from_numpy(self.vectors[items])
        scores: Array = (users @ vectors.T).numpy()
        scores += self.item_biases[items]
        if self.ratings is None:
            return scores
        for rows in blocks(len(users), width=vectors.numel()):
            scores[rows] += self.head.rating(users[rows, None], vectors).numpy()
        scores += (self.ratings[0] + biases)[:, None]
        return scores.clip(*self.ratings[1:])

    def score(self, queries: Queries, rows: Array, items: Array) -> Array:
        users, biases = self._users(queries)
        scores = self._pairs(users, biases, rows, items)
        return scores if self.ratings is None else scores.clip(*self.ratings[1:])

    def _pairs(self, users: Tensor, biases: Array, rows: Array, items: Array) -> Array:
        scores: Array = self.item_biases[items]
        for pairs in blocks(len(rows), width=self.config.dimensions):
            left, right = users[rows[pairs]], torch.from_numpy(self.vectors[items[pairs]])
            scores[pairs] += (left * right).sum(dim=1).numpy()
            if self.ratings is not None:
                scores[pairs] += self.head.rating(left, right).numpy() + self.ratings[0] + biases[rows[pairs]]
        return scores

    def _users(self, queries: Queries) -> tuple[Tensor, Array]:
        tower, describer = self.head.user, self.user_describer
        known, new = np.flatnonzero(queries.user != UNKNOWN), np.flatnonzero(queries.user == UNKNOWN)
        described = _described(tower, describer, queries.attributes)
        preference, biases = np.zeros(described.shape, np.float32), np.zeros(len(queries), np.float32)
        if len(new):
            preference[new] = tower.guess_preference(described[torch.from_numpy(new)]).numpy()
        rows = self.user_rows[queries.user[known]]
        preference[known], biases[known] = rows[:, :-1], rows[:, -1]
        history = queries.events.strength
        preference += mean_rows(history, self.as_history) * np.log1p(row_sizes(history))[:, None]

        pools = take_rows(self.user_pools, queries.user)
        if queries.attributes.nnz and len(new):
            pools += describer.pools(without_rows(queries.attributes, known))
        nodes = _gather(tower, tower.node(torch.from_numpy(preference), described), self.user_nodes, pools)
        if self.ratings is not None:  # a newcomer's first ratings show how generous they are
            rated = queries.events.pairs[queries.user[queries.events.pairs.user] == UNKNOWN]
            errors = rated.rating - self._pairs(nodes, biases, rated.user, rated.item)
            biases += shrunk_means(rated.user, errors, len(queries))
        return nodes, biases


def _head(config: Agnn, weights: dict[str, Array], users: AttributeIndex, items: AttributeIndex) -> Head:
    return with_weights(lambda: Head(config, len(users.shared), len(items.shared)), weights)


def _described(tower: Tower, describer: AttributeIndex, attributes: csr_array) -> Tensor:
    if not attributes.nnz:
        return tower.attributes.of_sums(*torch.zeros(2, attributes.shape[0], tower.attributes.table.shape[1]))
    rows = Adjacency.of_matrix(describer.shared_rows(attributes))
    parts = torch.arange(attributes.shape[0]).split(4096)
    return torch.cat([tower.attributes(rows, part) for part in parts])


def _gather(tower: Tower, nodes: Tensor, trained: Array, pools: csr_array) -> Tensor:
    size = int(row_sizes(pools).max(initial=1))
    gathered = torch.empty_like(nodes)
    for rows in blocks(len(nodes), width=4 * size * nodes.shape[1]):
        block = slice(rows[0], rows[-1] + 1)
        members, shares = padded(pools if len(rows) == len(nodes) else pools[block], size)
        distinct, places = np.unique(members.numpy(), return_inverse=True)
        gathered[block] = tower.graph(
            nodes[block], torch.from_numpy(trained[distinct]), torch.from_numpy(places), shares
        )
    return gathered
