"""CKE (Zhang et al., 2016), its structural part: an item is its own vector plus its TransR entity."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor

from thawline.models.base import Range, SearchSpace
from thawline.models.baselines.bpr import Factors
from thawline.models.baselines.knowledge.transr import TransR
from thawline.models.baselines.pairwise import Baseline, PairwiseObjective, products
from thawline.models.baselines.vectors import VectorScorer
from thawline.models.tables import look_up, random_table
from thawline.warehouse.dataset import Dataset
from thawline.warehouse.settings import PositiveFloat


@dataclass(frozen=True, kw_only=True)
class Cke(Baseline):
    search_space: ClassVar[SearchSpace] = {**Baseline.search_space, "graph_weight": Range(0.01, 1)}

    graph_weight: PositiveFloat = 0.1  # of TransR's loss

    def objective(self, dataset: Dataset, device: torch.device) -> "CkeObjective":
        return CkeObjective(self, dataset, device, CkeNetwork(dataset, self.dimensions))


@dataclass(frozen=True)
class CkeScorer(VectorScorer):
    config: Cke


class CkeNetwork(Factors):
    def __init__(self, dataset: Dataset, dimensions: int) -> None:
        super().__init__(dataset, dimensions)
        self.nodes = random_table(dataset.graph.n_nodes, dimensions, 0.01)
        self.transr = TransR(dataset.graph, dimensions)


class CkeObjective(PairwiseObjective[CkeNetwork]):
    config: Cke
    can_be_recorded = True

    def scores(self, users: Tensor, items: Tensor) -> Tensor:
        network = self.network
        return products(look_up(network.users, users), look_up(network.items, items) + look_up(network.nodes, items))

    def loss(self, batch: Tensor) -> Tensor:
        return super().loss(batch) + self.config.graph_weight * self.network.transr.loss(self.network.nodes)

    def scorer(self, network: CkeNetwork) -> CkeScorer:
        items = network.items + network.nodes[: self.dataset.n_items]
        return CkeScorer.of(self.config, self.dataset, network.users, items)
