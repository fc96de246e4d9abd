"""MetaKG (Du et al., 2022): gates mix an item's triples with its users, and are learned so that they adapt quickly."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from thawline.models.baselines.pairwise import Baseline, products, repeated
from thawline.models.baselines.spreading import SparseProduct
from thawline.models.baselines.vectors import VectorScorer
from thawline.models.neural.noise import Dropout
from thawline.models.neural.objective import Objective
from thawline.models.neural.sampling import Clicks, shuffled_batches
from thawline.models.tables import random_table
from thawline.warehouse.dataset import Dataset, sparse
from thawline.warehouse.matrices import row_means
from thawline.warehouse.settings import NonNegativeInt, PositiveFloat, PositiveInt, Share

TRIPLES_A_STEP = 1024


@dataclass(frozen=True, kw_only=True)
class MetaKg(Baseline):
    weight_decay: Share = 1e-4
    dimensions: PositiveInt = 32
    batch_size: PositiveInt = 4096
    layers: PositiveInt = 3
    dropout: Share = 0.1
    inner_steps: NonNegativeInt = 2
    inner_rate: PositiveFloat = 1e-3

    def objective(self, dataset: Dataset, device: torch.device) -> "MetaKgObjective":
        return MetaKgObjective(self, dataset, device)


@dataclass(frozen=True)
class MetaKgScorer(VectorScorer):
    config: MetaKg


class Messages:
    """The fixed sums and means that a layer takes."""

    def __init__(self, dataset: Dataset, device: torch.device) -> None:
        graph, clicks = dataset.graph, dataset.events.pairs.matrix()
        # Many triples share their relation and tail, and so their message.
        kinds, kind = np.unique(graph.relation.astype(np.int64) * graph.n_nodes + graph.tail, return_inverse=True)
        self.relations, self.tails = (torch.tensor(part, device=device) for part in np.divmod(kinds, graph.n_nodes))
        self.of_triples = SparseProduct(row_means(sparse(graph.head, kind, (graph.n_nodes, len(kinds)))), device)
        self.of_users, self.of_items = SparseProduct(row_means(clicks.T.tocsr()), device), SparseProduct(clicks, device)


class MetaKgNetwork(nn.Module):
    def __init__(self, config: MetaKg, dataset: Dataset) -> None:
        super().__init__()
        self.n_items, self.dropout, width = dataset.n_items, Dropout(config.dropout), config.dimensions
        self.users, self.nodes = random_table(dataset.n_users, width), random_table(dataset.graph.n_nodes, width)
        self.relations = nn.Parameter(torch.randn(dataset.graph.n_relations + 1, width) * 0.1 + 1)  # the last: a click
        self.gates = nn.Parameter(torch.randn(config.layers, 2 * width, width) / width**0.5)

    def forward(self, messages: Messages, gates: Tensor) -> tuple[Tensor, Tensor]:
        users, nodes = self.users.clone(), self.nodes.clone()
        user_total, item_total = users, nodes[: self.n_items]
        relations = self.relations.index_select(0, messages.relations)
        for gate in gates:
            nodes = messages.of_triples(relations * nodes.index_select(0, messages.tails))
            of_graph, of_clicks = nodes[: self.n_items], messages.of_users(users) * self.relations[-1]
            items = torch.lerp(of_clicks, of_graph, (torch.cat([of_graph, of_clicks], dim=1) @ gate).sigmoid())
            layer = messages.of_items(items), torch.cat([items, nodes[self.n_items :]])
            users, nodes = (functional.normalize(self.dropout(each)) for each in layer)
            user_total, item_total = user_total + users, item_total + nodes[: self.n_items]
        return user_total, item_total


class MetaKgObjective(Objective[MetaKgNetwork, tuple[Tensor, bool]]):
    """A batch is some clicks, and whether they are a task. Each epoch starts with one; plain steps follow."""

    touches_few_rows = False

    def __init__(self, config: MetaKg, dataset: Dataset, device: torch.device) -> None:
        self.config, self.dataset, self.device, graph = config, dataset, device, dataset.graph
        self.network, self.messages = MetaKgNetwork(config, dataset).to(device), Messages(dataset, device)
        self.clicks = Clicks(dataset, device)
        self.triples = torch.tensor(np.stack([graph.head, graph.relation, graph.tail]), device=device)

    def batches(self, generator: torch.Generator) -> Iterator[tuple[tuple[Tensor, bool], float]]:
        config, count = self.config, len(self.clicks.user)
        batches = repeated(lambda: shuffled_batches(count, config.batch_size, generator, self.device), config.passes)
        return (((clicks, step == 0 and len(clicks) > 1), done) for step, (clicks, done) in enumerate(batches))

    def loss(self, batch: tuple[Tensor, bool]) -> Tensor:
        clicks, is_task = batch
        gates: Tensor = self.network.gates
        if is_task:
            support, clicks = clicks.chunk(2)
            for _ in range(self.config.inner_steps):
                gates = gates - self.config.inner_rate * torch.autograd.grad(self._bpr(support, gates), gates)[0]
        return self._bpr(clicks, gates) + self._graph_loss()

    def scorer(self, network: MetaKgNetwork) -> MetaKgScorer:
        return MetaKgScorer.of(self.config, self.dataset, *network(self.messages, network.gates))

    def _bpr(self, clicks: Tensor, gates: Tensor) -> Tensor:
        (users, items), user = self.network(self.messages, gates), self.clicks.user[clicks]
        negatives, is_unclicked = self.clicks.negatives(user, 1)
        pairs = torch.cat([self.clicks.item[clicks, None], negatives], dim=1)
        clicked, unclicked = products(functional.embedding(user, users), functional.embedding(pairs, items)).unbind(1)
        return (functional.softplus(unclicked - clicked) * is_unclicked[:, 0]).mean()

    def _graph_loss(self) -> Tensor:
        nodes = self.network.nodes
        if not self.triples.shape[1]:
            return nodes.new_zeros(())
        drawn = torch.randint(self.triples.shape[1], (TRIPLES_A_STEP,), device=self.device)
        head, relation, tail = self.triples[:, drawn]
        ends = functional.embedding(torch.stack([head, tail, torch.randint_like(tail, len(nodes))]), nodes)
        true, false = (functional.embedding(relation, self.network.relations) * ends[1:] - ends[0]).square().sum(dim=2)
        return functional.softplus(true - false).mean()
