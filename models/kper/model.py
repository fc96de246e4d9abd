"""A trained KPER. Where training samples neighbours, this takes the exact mean, so answers never vary."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

from thawline.models.base import with_cached
from thawline.models.kper.connections import Connections, history_of, recent_history_of, tail_weights
from thawline.models.kper.network import Context, Head, KperNetwork, attend
from thawline.models.kper.objective import KperObjective
from thawline.models.kper.settings import KperSettings
from thawline.models.lists import Ranking, Wanted
from thawline.models.neural.products import ProductScorer
from thawline.models.neural.recommender import to_array, weights_of, with_weights
from thawline.models.neural.sampling import Adjacency, clicks_of
from thawline.warehouse.dataset import UNKNOWN, Array, Dataset, NewItems, Queries, Triples, sparse
from thawline.warehouse.growing import appended
from thawline.warehouse.matrices import blocks, mean_rows, row_means, stack_rows, without_rows

ATTENDED = 64  # neighbours that target attention looks at when serving, evenly spaced


@dataclass(frozen=True)
class ItemContexts:
    own: Array
    interactions: Array
    walks: Array  # [items, K, d + 1]
    degree: Array
    seed: Array
    fans: csr_array


@dataclass(frozen=True, kw_only=True)
class Kper(KperSettings):
    def objective(self, dataset: Dataset, device: torch.device) -> KperObjective:
        return KperObjective(self, dataset, device, partial(KperScorer.of, self))


@dataclass(frozen=True)
class KperScorer(ProductScorer):
    config: Kper
    repeats: bool
    n_relations: int
    head_weights: dict[str, Array]
    profile_values: Array  # [values, d]
    user_seed: Array
    nodes: Array  # [nodes, d]
    tail_weight: Array  # [nodes]
    # A walk is Eq. 6 before its division: the weighted sum of tails, with the sum of weights in a last column.
    node_walks: Array  # [nodes, K - 1, d + 1]: what a new item finds beyond its first edge
    as_history: Array  # [items, d + K (d + 1)]: what each item gives a user who has it
    vectors: Array  # [items, width]: Eq. 18
    users: Array | None = None  # this and `contexts` are kept only for target attention
    contexts: ItemContexts | None = None
    recency: float = 0.0

    @classmethod
    def of(cls, config: Kper, network: KperNetwork, dataset: Dataset, connections: Connections) -> Self:
        graph, n_items = dataset.graph, dataset.n_items
        nodes, users, tail_weight = to_array(network.nodes), network.users.detach().cpu().numpy(), tail_weights(graph)
        head, relation = (torch.tensor(part, device=network.nodes.device) for part in (graph.head, graph.relation))
        logits = to_array(network.head.attention(network.nodes, head, relation))
        walks = np.empty((graph.n_nodes, config.hops, config.dimensions + 1), np.float32)
        for hop in range(config.hops):
            walks[:, hop] = _step(graph) @ walks[:, hop - 1] if hop else _first_hop(graph, logits, tail_weight, nodes)

        fans, item_walks = connections.fans, walks[:n_items]
        if config.peer_share:
            peers = row_means(fans.sign()) @ (row_means(fans.T.tocsr().sign()) @ item_walks.reshape(n_items, -1))
            item_walks = (1 - config.peer_share) * item_walks + config.peer_share * peers.reshape(item_walks.shape)
        contexts = ItemContexts(
            own=nodes[:n_items] * config.own_embedding,
            interactions=connections.fan_shares @ users,
            walks=item_walks,
            degree=connections.item_degree,
            seed=connections.item_seed,
            fans=fans,
        )
        scorer = cls(
            config=config,
            repeats=dataset.repeats,
            n_relations=graph.n_relations,
            head_weights=weights_of(network.head),
            profile_values=to_array(network.profile_values)[: dataset.user_attributes.shape[1]],
            user_seed=connections.user_seed,
            nodes=nodes,
            tail_weight=tail_weight,
            node_walks=walks[:, :-1].copy(),
            as_history=np.hstack([nodes[:n_items], walks[:n_items].reshape(n_items, -1)]),
            vectors=np.empty(0),
            recency=config.recency,
        )
        scorer = replace(scorer, vectors=np.vstack(scorer._item_tower(contexts)))
        return replace(scorer, users=users.copy(), contexts=contexts) if config.target_attention else scorer

    @cached_property
    def head(self) -> Head:
        return with_weights(lambda: Head(self.config, self.n_relations), self.head_weights)

    @property
    def item_factors(self) -> Array:
        return self.vectors

    def item_vectors(self) -> Array:
        return self.vectors[:, :-2]

    def with_items(self, new: NewItems) -> Self:
        edges, count, width = new.triples, len(new), self.config.dimensions
        logits = self._relation_logits[edges.relation]
        walks = np.empty((count, self.config.hops, width + 1), np.float32)
        for hop in range(self.config.hops):
            walks[:, hop] = (
                _step(edges) @ self.node_walks[:, hop - 1]
                if hop
                else _first_hop(edges, logits, self.tail_weight, self.nodes)
            )
        nothing = np.zeros((count, width), np.float32)
        no_fans = csr_array((count, len(self.user_seed)), dtype=np.float32)
        contexts = ItemContexts(nothing, nothing, walks, np.zeros(count, np.int64), np.full(count, -1), no_fans)
        as_history = np.hstack([nothing, walks.reshape(count, self.config.hops * (width + 1))])
        scorer = replace(
            self,
            as_history=appended(self.as_history, as_history),
            vectors=appended(self.vectors, np.vstack([self.vectors[:0], *self._item_tower(contexts)])),
            contexts=self.contexts and stack_rows(self.contexts, contexts),
        )
        return with_cached(scorer, head=self.head, _relation_logits=self._relation_logits)

    def without_users(self, users: Array) -> Self:
        if self.contexts is None:
            return self
        fans = without_rows(self.contexts.fans.T.tocsr(), users).T.tocsr()
        return replace(self, contexts=replace(self.contexts, fans=fans))

    def user_factors(self, queries: Queries) -> Tensor:
        """For Eq. 19 with mean-pooled neighbours, which lets the items' vectors be cached."""
        users: Tensor = self.head.user_tower(self._user_context(queries))[0]
        return users

    def score(self, queries: Queries, rows: Array, items: Array) -> Array:
        if not self.config.target_attention:
            return super().score(queries, rows, items)
        context, histories = self._user_context(queries), _spread(history_of(queries.events, self.repeats))
        parts = [
            self._attended(context, histories, queries.user, rows[pairs], items[pairs])
            for pairs in blocks(len(rows), ATTENDED * self.config.dimensions)
        ]
        return np.concatenate([np.empty(0, np.float32), *parts])

    def top_k(self, queries: Queries, k: int, among: Array | None = None, exclude: csr_array | None = None) -> Ranking:
        if not self.config.target_attention:
            return super().top_k(queries, k, among, exclude)
        return self._reranked(queries, super().top_k(queries, max(k, self.config.shortlist), among, exclude), k)

    def top_lists(self, queries: Queries, wanted: Sequence[Wanted], exclude: csr_array | None = None) -> list[Ranking]:
        if not self.config.target_attention:
            return super().top_lists(queries, wanted, exclude)
        longer = [replace(each, k=max(each.k, self.config.shortlist)) for each in wanted]
        shortlists = zip(self._by_scores(queries, longer, exclude), wanted, strict=True)
        return [self._reranked(queries, shortlist, each.k) for shortlist, each in shortlists]

    def _reranked(self, queries: Queries, shortlist: Ranking, k: int) -> Ranking:
        rows, places = np.nonzero(shortlist.items != UNKNOWN)
        shortlist.scores[rows, places] = self.score(queries, rows, shortlist.items[rows, places])
        order = np.argsort(-shortlist.scores, axis=1, kind="stable")[:, :k]
        return Ranking(np.take_along_axis(shortlist.items, order, 1), np.take_along_axis(shortlist.scores, order, 1))

    def _item_tower(self, items: ItemContexts) -> list[Array]:
        """A block of vectors at a time, since the tower's own arrays are many times their size."""
        width = 16 * max(self.config.dimensions, self.config.seeds)
        return [to_array(self.head.item_tower(_context(items, rows))[0]) for rows in blocks(len(items.own), width)]

    def _user_context(self, queries: Queries) -> Context:
        width, clicks = self.config.dimensions, clicks_of(queries.events, self.repeats)[0]
        gathered = torch.from_numpy(
            mean_rows(recent_history_of(queries.events, self.repeats, self.recency), self.as_history)
        )
        return Context(
            own=self.head.anyone + torch.from_numpy(mean_rows(queries.attributes, self.profile_values)),
            interactions=gathered[:, :width],
            hops=_divided(gathered[:, width:].unflatten(1, (self.config.hops, width + 1))),
            degree=torch.from_numpy(np.bincount(clicks.user, minlength=len(queries))),
            seed=torch.from_numpy(np.where(queries.user == UNKNOWN, -1, self.user_seed[queries.user])),
        )

    def _attended(
        self, askers: Context, histories: tuple[Tensor, Tensor], codes: Array, rows: Array, items: Array
    ) -> Array:
        """The paper's full score, in which each end of a pair attends to the other (Eq. 1-2)."""
        assert self.users is not None
        assert self.contexts is not None
        item_table, user_table = self._item_ids, torch.from_numpy(self.users)
        user_ids = user_table[codes[rows]] * torch.from_numpy(codes[rows] != UNKNOWN)[:, None]
        of_users = attend(item_table, histories[0][rows], histories[1][rows], item_table[items])
        of_items = attend(user_table, self._fans[0][items], self._fans[1][items], user_ids)
        hops = [hop[rows] for hop in askers.hops]
        users = self.head.user_tower(Context(askers.own[rows], of_users, hops, askers.degree[rows], askers.seed[rows]))
        item_vectors = self.head.item_tower(replace(_context(self.contexts, items), interactions=of_items))[0]
        return to_array((users[0] * item_vectors).sum(dim=1))

    @cached_property
    def _relation_logits(self) -> Array:
        return to_array(self.head.attention.of_relations_alone())

    @cached_property
    def _item_ids(self) -> Tensor:
        return torch.from_numpy(self.as_history[:, : self.config.dimensions]).contiguous()

    @cached_property
    def _fans(self) -> tuple[Tensor, Tensor]:
        assert self.contexts is not None
        return _spread(self.contexts.fans)


def _step(edges: Triples, weights: Array | float = 1.0) -> csr_array:
    """One step along a random edge."""
    chance = weights / np.diff(edges.offsets)[edges.head]
    return sparse(edges.head, edges.tail, (edges.n_heads, edges.n_nodes), chance)


def _first_hop(edges: Triples, logits: Array, tail_weight: Array, nodes: Array) -> Array:
    step = _step(edges, np.exp(logits.clip(-30, 30)) * tail_weight[edges.tail])
    return np.column_stack([step @ nodes, step.sum(axis=1)])


def _divided(walks: Tensor) -> list[Tensor]:
    return list((walks[..., :-1] / walks[..., -1:].clamp(min=1e-30)).unbind(dim=1))


def _context(items: ItemContexts, rows: Array | slice) -> Context:
    own, interactions, walks, degree, seed = (
        torch.from_numpy(part[rows]) for part in (items.own, items.interactions, items.walks, items.degree, items.seed)
    )
    return Context(own, interactions, _divided(walks), degree, seed)


def _spread(matrix: csr_array) -> tuple[Tensor, Tensor]:
    neighbours = Adjacency.of_matrix(matrix)
    edges, exists = neighbours.pick(torch.arange(matrix.shape[0])[:, None], (torch.arange(ATTENDED) + 0.5) / ATTENDED)
    return neighbours.nodes[edges], neighbours.weights[edges] * exists
