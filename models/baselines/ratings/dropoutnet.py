"""DropoutNet for ratings (Volkovs et al., 2017): towers over attributes, and over factors that are often hidden."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from thawline.models.baselines.ratings.base import RatingBaseline, RatingScorer
from thawline.models.baselines.ratings.network import RatingNetwork, Sizes, Tower
from thawline.models.baselines.ratings.nodes import Nodes
from thawline.models.tables import random_table
from thawline.warehouse.matrices import low_rank
from thawline.warehouse.settings import PositiveInt, Share

SHRINKAGE = 10  # ratings, below which the factors of a node are mostly noise


@dataclass(frozen=True, kw_only=True)
class DropoutNetRating(RatingBaseline):
    weight_decay: Share = 1e-3
    rank: PositiveInt = 8  # of the factorization, a truncated SVD
    dropout: Share = 0.3  # the chance that a user's, or an item's, factors are hidden

    def network(self, users: Sizes, items: Sizes) -> "DropoutNetwork":
        return DropoutNetwork(DropoutTower(self, users), DropoutTower(self, items))

    @property
    def scorer_class(self) -> type["DropoutNetRatingScorer"]:
        return DropoutNetRatingScorer


@dataclass(frozen=True)
class DropoutNetRatingScorer(RatingScorer):
    config: DropoutNetRating


class DropoutTower(Tower):
    def __init__(self, config: DropoutNetRating, sizes: Sizes) -> None:
        super().__init__()
        self.config, width = config, config.dimensions
        self.attributes = random_table(sizes.attributes, width, 0.01)
        self.of_factors, self.out = nn.Linear(config.rank + 1, width), nn.Linear(width, width + 1)
        self.basis: Tensor  # folds a node's ratings in as factors; the last is their mean
        self.register_buffer("basis", torch.ones(sizes.others, config.rank + 1))

    def start(self, nodes: Nodes) -> Tensor:
        factors = nodes.over_ratings(self.basis) * nodes.degree / (nodes.degree + SHRINKAGE)
        if self.training:
            factors = factors * (torch.rand_like(nodes.degree) >= self.config.dropout)
        vectors: Tensor = self.out((self.of_factors(factors) + nodes.described(self.attributes)).tanh())
        return vectors


class DropoutNetwork(RatingNetwork[DropoutTower]):
    def prepare(self, users: Nodes, items: Nodes) -> None:
        for tower, nodes in ((self.user, users), (self.item, items)):
            basis = torch.tensor(low_rank(nodes.ratings, tower.config.rank))
            tower.basis[:, : basis.shape[1]] = basis * len(basis) ** 0.5 / 2
