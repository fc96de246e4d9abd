"""BPR-MF (Rendle et al., 2009): matrix factorization with a pairwise loss."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from thawline.models.baselines.pairwise import Baseline, PairwiseObjective, products
from thawline.models.baselines.vectors import VectorScorer
from thawline.models.tables import look_up, random_table
from thawline.warehouse.dataset import Dataset


@dataclass(frozen=True, kw_only=True)
class Bpr(Baseline):
    def objective(self, dataset: Dataset, device: torch.device) -> "BprObjective":
        return BprObjective(self, dataset, device, Factors(dataset, self.dimensions))


@dataclass(frozen=True)
class BprScorer(VectorScorer):
    config: Bpr


class Factors(nn.Module):
    def __init__(self, dataset: Dataset, dimensions: int) -> None:
        super().__init__()
        self.users = random_table(dataset.n_users, dimensions, 0.01)
        self.items = random_table(dataset.n_items, dimensions, 0.01)


class BprObjective(PairwiseObjective[Factors]):
    can_be_recorded = True

    def scores(self, users: Tensor, items: Tensor) -> Tensor:
        return products(look_up(self.network.users, users), look_up(self.network.items, items))

    def scorer(self, network: Factors) -> BprScorer:
        return BprScorer.of(self.config, self.dataset, network.users, network.items)
