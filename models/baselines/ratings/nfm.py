"""NFM for ratings (He and Chua, 2017): a hidden layer over the pairwise products of IDs and attributes."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from thawline.models.baselines.ratings.base import RatingBaseline, RatingScorer
from thawline.models.baselines.ratings.network import RatingNetwork, Sizes, Tower
from thawline.models.baselines.ratings.nodes import Nodes
from thawline.models.neural.noise import Dropout
from thawline.models.tables import random_table
from thawline.warehouse.settings import Share


@dataclass(frozen=True, kw_only=True)
class NfmRating(RatingBaseline):
    weight_decay: Share = 2e-4
    dropout: Share = 0.3

    def network(self, users: Sizes, items: Sizes) -> "NfmNetwork":
        return NfmNetwork(self, users, items)

    @property
    def scorer_class(self) -> type["NfmRatingScorer"]:
        return NfmRatingScorer


@dataclass(frozen=True)
class NfmRatingScorer(RatingScorer):
    config: NfmRating


class NfmTower(Tower):
    """A state is the sum of a node's embeddings, the sum of their pairwise products, and a bias."""

    def __init__(self, config: NfmRating, sizes: Sizes) -> None:
        super().__init__()
        self.free, self.attributes = (random_table(n, config.dimensions + 1) for n in (sizes.nodes, sizes.attributes))

    def start(self, nodes: Nodes) -> Tensor:
        own = nodes.own(self.free)
        sums, squares = own + nodes.described(self.attributes), own**2 + nodes.described_squares(self.attributes)
        return torch.cat([sums[:, :-1], (sums**2 - squares)[:, :-1] / 2, sums[:, -1:]], dim=1)


class NfmNetwork(RatingNetwork[NfmTower]):
    def __init__(self, config: NfmRating, users: Sizes, items: Sizes) -> None:
        super().__init__(NfmTower(config, users), NfmTower(config, items))
        width = config.dimensions
        self.layers = nn.Sequential(Dropout(config.dropout), nn.Linear(width, width), nn.ReLU(), nn.Linear(width, 1))

    def rate(self, users: Tensor, items: Tensor) -> Tensor:
        (user, within_user), (item, within_item) = users[:, :-1].chunk(2, dim=1), items[:, :-1].chunk(2, dim=1)
        ratings: Tensor = self.layers(user * item + within_user + within_item)[:, 0] + users[:, -1] + items[:, -1]
        return ratings
