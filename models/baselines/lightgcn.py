"""LightGCN (He et al., 2020): embeddings smoothed over the graph of clicks, with no other weights."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from scipy.sparse import block_array
from torch import Tensor
from torch.nn import functional

from thawline.models.base import SearchSpace
from thawline.models.baselines.bpr import Factors
from thawline.models.baselines.pairwise import Baseline, PairwiseObjective, products
from thawline.models.baselines.spreading import SparseProduct
from thawline.models.baselines.vectors import VectorScorer
from thawline.warehouse.dataset import Dataset, row_sizes
from thawline.warehouse.matrices import scale_columns, scale_rows
from thawline.warehouse.settings import PositiveFloat, PositiveInt


@dataclass(frozen=True, kw_only=True)
class LightGcn(Baseline):
    search_space: ClassVar[SearchSpace] = {**Baseline.search_space, "layers": (2, 3, 4)}

    learning_rate: PositiveFloat = 1.5e-2
    batch_size: PositiveInt = 4096
    layers: PositiveInt = 3

    def objective(self, dataset: Dataset, device: torch.device) -> "LightGcnObjective":
        return LightGcnObjective(self, dataset, device)


@dataclass(frozen=True)
class LightGcnScorer(VectorScorer):
    config: LightGcn


class LightGcnObjective(PairwiseObjective[Factors]):
    config: LightGcn
    can_be_recorded = True
    touches_few_rows = False

    def __init__(self, config: LightGcn, dataset: Dataset, device: torch.device) -> None:
        super().__init__(config, dataset, device, Factors(dataset, config.dimensions))
        clicks = dataset.events.pairs.matrix()
        graph = block_array([[None, clicks], [clicks.T, None]], format="csr")
        scale = row_sizes(graph).clip(min=1) ** -0.5
        self.spread = SparseProduct(scale_rows(scale_columns(graph, scale), scale), device)

    def scores(self, users: Tensor, items: Tensor) -> Tensor:
        smoothed, item_nodes = self._smoothed(self.network), items + self.dataset.n_users
        return products(functional.embedding(users, smoothed), functional.embedding(item_nodes, smoothed))

    def scorer(self, network: Factors) -> LightGcnScorer:
        users, items = self._smoothed(network).tensor_split([self.dataset.n_users])
        return LightGcnScorer.of(self.config, self.dataset, users, items)

    def _smoothed(self, network: Factors) -> Tensor:
        """The mean of all layers, for users and then items."""
        total = start = torch.cat([network.users, network.items]) / (self.config.layers + 1)
        for _ in range(self.config.layers):
            total = start + self.spread(total)
        return total
