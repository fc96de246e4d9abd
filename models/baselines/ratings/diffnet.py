"""DiffNet (Wu et al., 2019): a user is their friends' vectors, spread twice, and the mean of their own items'."""

from dataclasses import dataclass

import torch
from torch import Tensor

from thawline.models.baselines.ratings.base import RatingBaseline, RatingScorer
from thawline.models.baselines.ratings.network import RatingNetwork, Sizes, Tower
from thawline.models.baselines.ratings.nodes import Nodes
from thawline.models.tables import random_table
from thawline.warehouse.settings import PositiveInt, Share


@dataclass(frozen=True, kw_only=True)
class DiffNet(RatingBaseline):
    weight_decay: Share = 2e-4
    layers: PositiveInt = 2

    def network(self, users: Sizes, items: Sizes) -> "RatingNetwork[DiffNetTower]":
        return RatingNetwork(DiffNetTower(self, users, is_user=True), DiffNetTower(self, items, is_user=False))

    @property
    def scorer_class(self) -> type["DiffNetScorer"]:
        return DiffNetScorer


@dataclass(frozen=True)
class DiffNetScorer(RatingScorer):
    config: DiffNet


class DiffNetTower(Tower):
    """A state is a vector and a bias. An item's does not change from layer to layer."""

    def __init__(self, config: DiffNet, sizes: Sizes, *, is_user: bool) -> None:
        super().__init__()
        self.depth, self.is_user = config.layers, is_user
        self.free = random_table(sizes.nodes, config.dimensions + 1, 0.01)
        self.attributes = random_table(sizes.attributes, config.dimensions + 1)

    def start(self, nodes: Nodes) -> Tensor:
        return nodes.own(self.free) + nodes.described(self.attributes).tanh() / 2

    def step(self, layer: int, nodes: Nodes, own: Tensor, peers: Tensor, others: Tensor) -> Tensor:
        if not self.is_user:
            return own
        vectors = nodes.with_links(own[:, :-1], peers[:, :-1])
        if layer == self.depth - 1:
            vectors = vectors + nodes.over_rated(others[:, :-1])
        return torch.cat([vectors, own[:, -1:]], dim=1)
