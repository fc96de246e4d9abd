"""KGAT (Wang et al., 2019): attention over one graph of users, items and entities."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from thawline.models.baselines.knowledge.transr import TransR
from thawline.models.baselines.pairwise import Baseline, PairwiseObjective, products
from thawline.models.baselines.spreading import SparseProduct
from thawline.models.baselines.vectors import VectorScorer
from thawline.models.neural.recommender import to_array
from thawline.models.tables import random_table
from thawline.warehouse.dataset import Dataset, Triples, sparse
from thawline.warehouse.graphs.edges import both_ways
from thawline.warehouse.matrices import row_means
from thawline.warehouse.settings import PositiveInt, Share


@dataclass(frozen=True, kw_only=True)
class Kgat(Baseline):
    weight_decay: Share = 1e-4
    dimensions: PositiveInt = 32
    batch_size: PositiveInt = 4096
    passes: PositiveInt = 6
    layers: PositiveInt = 2  # each half as wide as the last
    dropout: Share = 0.3

    def objective(self, dataset: Dataset, device: torch.device) -> "KgatObjective":
        return KgatObjective(self, dataset, device)


@dataclass(frozen=True)
class KgatScorer(VectorScorer):
    config: Kgat


class KgatNetwork(nn.Module):
    def __init__(self, config: Kgat, graph: Triples) -> None:
        super().__init__()
        self.nodes = random_table(graph.n_nodes, config.dimensions)
        self.transr, self.dropout = TransR(graph, config.dimensions), nn.Dropout(config.dropout)
        widths = [(max(config.dimensions >> n, 1), max(config.dimensions >> n + 1, 1)) for n in range(config.layers)]
        self.of_sums, self.of_products = (nn.ModuleList(nn.Linear(*pair) for pair in widths) for _ in range(2))

    def forward(self, spread: SparseProduct, wanted: Tensor) -> Tensor:
        """Bi-interaction aggregation (Eq. 8), with every layer's output side by side (Eq. 11)."""
        layer: Tensor = self.nodes
        layers = [functional.embedding(wanted, layer)]
        for depth, (of_sum, of_product) in enumerate(zip(self.of_sums, self.of_products, strict=True), 1):
            around, is_last = spread(layer), depth == len(self.of_sums)
            if is_last:  # only the wanted nodes need it
                layer, around = functional.embedding(wanted, layer), functional.embedding(wanted, around)
            layer = functional.leaky_relu(of_sum(layer + around)) + functional.leaky_relu(of_product(layer * around))
            kept = layer if is_last else functional.embedding(wanted, layer)
            layers.append(functional.normalize(self.dropout(kept), dim=-1))
        return torch.cat(layers, dim=-1)


class KgatObjective(PairwiseObjective[KgatNetwork]):
    touches_few_rows = False

    def __init__(self, config: Kgat, dataset: Dataset, device: torch.device) -> None:
        self.graph, self.first_user = _with_users(dataset), dataset.graph.n_nodes
        super().__init__(config, dataset, device, KgatNetwork(config, self.graph))

    def batches(self, generator: torch.Generator) -> Iterator[tuple[Tensor, float]]:
        self.spread = self._attention(self.network)  # once an epoch, as in the authors' code
        return super().batches(generator)

    def scores(self, users: Tensor, items: Tensor) -> Tensor:
        vectors = self.network(self.spread, torch.cat([users[:, None] + self.first_user, items], dim=1))
        return products(vectors[:, 0], vectors[:, 1:])

    def loss(self, batch: Tensor) -> Tensor:
        return super().loss(batch) + self.network.transr.loss(self.network.nodes)

    def scorer(self, network: KgatNetwork) -> KgatScorer:
        vectors = network(self._attention(network), torch.arange(self.graph.n_nodes, device=self.device))
        return KgatScorer.of(self.config, self.dataset, vectors[self.first_user :], vectors[: self.dataset.n_items])

    def _attention(self, network: KgatNetwork) -> SparseProduct:
        graph, logits = self.graph, to_array(network.transr.attention(network.nodes))
        weights = sparse(graph.head, graph.tail, (graph.n_nodes, graph.n_nodes), np.exp(logits.clip(-30, 30)))
        return SparseProduct(row_means(weights), self.device)


def _with_users(dataset: Dataset) -> Triples:
    """The graph with the users as its last nodes, and a click as one more relation."""
    graph, clicks, n_relations = dataset.graph, dataset.events.pairs, dataset.graph.n_relations // 2
    facts = graph[graph.relation < n_relations]
    return both_ways(
        np.append(facts.head, clicks.user + graph.n_nodes),
        np.append(facts.relation, np.full(len(clicks), n_relations)),
        np.append(facts.tail, clicks.item),
        graph.n_nodes + dataset.n_users,
        n_relations + 1,
    )
