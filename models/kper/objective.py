"""How KPER trains: sampled neighbourhoods, and the two losses (Eq. 3-5 and 20-22)."""

from collections.abc import Callable, Iterator

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from thawline.models.base import Scorer
from thawline.models.kper.connections import Connections, tail_weights
from thawline.models.kper.network import Context, KperNetwork, attend, pool
from thawline.models.kper.settings import KperSettings
from thawline.models.neural.checkpoints import Kind, Owners
from thawline.models.neural.devices import all_products
from thawline.models.neural.objective import Objective
from thawline.models.neural.sampling import Adjacency, Batch, ClickBatches, ClickFold
from thawline.models.tables import look_up
from thawline.warehouse.dataset import Array, Dataset, row_sizes


class KperObjective(Objective[KperNetwork, Batch]):
    can_be_recorded = True

    def __init__(
        self,
        config: KperSettings,
        dataset: Dataset,
        device: torch.device,
        make_scorer: Callable[[KperNetwork, Dataset, Connections], Scorer],
    ) -> None:
        self.config, self.dataset, self.device, self.make_scorer = config, dataset, device, make_scorer
        graph, profiles = dataset.graph, dataset.user_attributes
        self.network = KperNetwork(config, dataset.n_users, graph.n_nodes, graph.n_relations, profiles.shape[1])
        self.network.to(device)
        self.clicks = ClickBatches(dataset, device, config.folds, config.users_a_batch)
        self.profiles = Adjacency.of_matrix(profiles, device)

        columns = (graph.head, graph.relation, graph.tail, tail_weights(graph), row_sizes(graph.attributes))
        head, relation, tail, weight, links = (torch.tensor(column, device=device) for column in columns)
        self.graph = Adjacency.of_edges(head, tail, weight[tail], graph.n_nodes)
        self.relations = functional.pad(relation, (0, 1))
        self.is_leaf = links == 1
        self.connections = Connections.of(dataset, config)
        # In one process of a group, an item also has the other processes' users: about so many in a fold.
        elsewhere = (dataset.degrees("item") - row_sizes(self.connections.fans)) * (1 - 1 / config.folds)
        self.fans_elsewhere = torch.tensor(elsewhere, dtype=torch.float32, device=device)
        self.user_seed, self.item_seed = (
            torch.tensor(side, device=device) for side in (self.connections.user_seed, self.connections.item_seed)
        )

    def scorer(self, network: KperNetwork) -> Scorer:
        return self.make_scorer(network, self.dataset, self.connections)

    def owners(self) -> dict[str, Owners]:
        graph, seeds = self.dataset.graph, {}
        sides: dict[str, tuple[Kind, Array]] = {
            "user": ("users", self.connections.user_seed),
            "item": ("nodes", self.connections.item_seed),
        }
        for side, (kind, places) in sides.items():
            chosen = np.flatnonzero(places >= 0)
            for table in ("seeds", "probe.weight", "probe.bias"):
                seeds[f"head.{side}_tower.referencing.{table}"] = Owners(kind, chosen[places[chosen].argsort()])
        return seeds | {
            "users": Owners("users", np.arange(self.dataset.n_users)),
            "nodes": Owners("nodes", np.arange(graph.n_nodes)),
            "profile_values": Owners("profile_values", np.arange(self.dataset.user_attributes.shape[1])),
            "head.attention.relations": Owners("edge_kinds", np.arange(graph.n_relations)),
        }

    def batches(self, generator: torch.Generator) -> Iterator[tuple[Batch, float]]:
        return self.clicks.epoch(generator)

    def loss(self, batch: Batch) -> Tensor:
        loss, open_gates = self._softmax_loss(batch) if self.config.loss == "softmax" else self._pointwise_loss(batch)
        return loss + self.config.sparsity * open_gates

    def _softmax_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        candidates = self.clicks.candidates(batch, self.config.negatives)
        users, items, open_gates = self._vectors(batch.fold, batch.users, candidates)
        logits = all_products(users, items, self.config.precision)
        return self.clicks.softmax_loss(batch, candidates, logits, self.config.negatives), open_gates

    def _pointwise_loss(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Eq. 20: each click against one random item. A draw that hits one of the user's own items is skipped."""
        askers = batch.users[batch.rows]
        drawn, is_negative = (column[:, 0] for column in self.clicks.negatives(askers, 1))
        users, items, open_gates = self._vectors(batch.fold, askers.repeat(2), torch.cat([batch.answers, drawn]))
        clicked, unclicked = (users * items).sum(dim=1).chunk(2)
        return batch.mean(functional.softplus(-clicked) + is_negative * functional.softplus(unclicked)), open_gates

    def _vectors(self, fold: ClickFold, users: Tensor, items: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """With target attention, `users` and `items` are the two ends of the same pairs."""
        is_new_user = self._chance(users, self.config.hide_users)
        is_new_item = self._chance(items, self.config.hide_items) | (self._fans(fold, items) == 0)
        item_ids = look_up(self.network.nodes, items) * ~is_new_item[:, None]
        user_ids = look_up(self.network.users, users) * ~is_new_user[:, None]
        user_vectors, user_gates = self.network.head.user_tower(self._users(fold, users, is_new_user, item_ids))
        item_vectors, item_gates = self.network.head.item_tower(
            self._items(fold, items, is_new_item, item_ids, user_ids)
        )
        return user_vectors, item_vectors, user_gates + item_gates

    def _users(self, fold: ClickFold, users: Tensor, is_new: Tensor, targets: Tensor) -> Context:
        network, size = self.network, max(self.config.neighbours, self.config.triples)
        history, weights, degree = fold.items_of_user.sample_as_newcomers(users, size, is_new)
        neighbours, starts = slice(self.config.neighbours), slice(self.config.triples)
        own = network.head.anyone.expand(len(users), -1)
        if self.dataset.user_attributes.nnz:
            profile = pool(network.profile_values, *self.profiles.sample(users, self.config.neighbours))
            own = own + profile * self._chance(users, 0.9)[:, None]
        return Context(
            own=own,
            interactions=self._interactions(network.nodes, history[:, neighbours], weights[:, neighbours], targets),
            hops=self._walk(history[:, starts], weights[:, starts]),
            degree=degree,
            seed=torch.where(is_new, -1, self.user_seed[users]),
        )

    def _items(self, fold: ClickFold, items: Tensor, is_new: Tensor, ids: Tensor, targets: Tensor) -> Context:
        config, is_known = self.config, ~is_new[:, None]
        fans, weights = fold.users_of_item.sample(items, config.neighbours)
        starts = items[:, None].expand(-1, config.triples)
        if config.peer_share:  # Eq. 4
            through, _ = fold.users_of_item.sample(items, config.triples)
            peers = fold.items_of_user.sample(through.flatten(), 1)[0].view_as(starts)
            starts = torch.where(self._chance(starts, config.peer_share) & is_known, peers, starts)
        return Context(
            own=ids * config.own_embedding,
            interactions=self._interactions(self.network.users, fans, weights * is_known, targets),
            hops=self._walk(starts, torch.ones(starts.shape, device=self.device), torch.where(is_new, items, -1)),
            degree=self._fans(fold, items) * ~is_new,
            seed=torch.where(is_new, -1, self.item_seed[items]),
        )

    def _fans(self, fold: ClickFold, items: Tensor) -> Tensor:
        return fold.users_of_item.degree(items) + self.fans_elsewhere[items]

    def _interactions(self, table: Tensor, members: Tensor, weights: Tensor, targets: Tensor) -> Tensor:
        if self.config.target_attention:
            return attend(table, members, weights, targets)
        return pool(table, members, weights)

    def _walk(self, heads: Tensor, weights: Tensor, as_new: Tensor | None = None) -> list[Tensor]:
        """Eq. 3-7 along random paths. An item in `as_new` meets nothing that training on it alone has shaped."""
        hops, nodes = [], self.network.nodes
        if not len(self.dataset.graph):
            return [nodes.new_zeros(len(heads), nodes.shape[1])] * self.config.hops
        for _ in range(self.config.hops):
            edges, exists = self.graph.pick(heads, torch.rand_like(weights))
            tails, weights = self.graph.nodes[edges], weights * exists
            logits = self.network.head.attention(nodes, heads, self.relations[edges])
            if as_new is not None:
                is_self = heads == as_new[:, None]
                weights = weights * ~(is_self & self.is_leaf[tails] | (tails == as_new[:, None]))
                logits = torch.where(is_self, self._without_head(edges), logits)
            hops.append(pool(nodes, tails, weights * self.graph.weights[edges], logits))
            heads = tails
        return hops

    def _without_head(self, edges: Tensor) -> Tensor:
        return self.network.head.attention.of_relations_alone()[self.relations[edges]]

    def _chance(self, like: Tensor, share: float) -> Tensor:
        return torch.rand(like.shape, device=self.device) < share
