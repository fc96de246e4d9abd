"""GC-MC (van den Berg et al., 2017): one graph convolution for each level of rating, and a softmax over the levels."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from thawline.models.baselines.ratings.base import RatingBaseline, RatingScorer
from thawline.models.baselines.ratings.network import RatingNetwork, Ratings, Sizes, States, Tower, of_pairs
from thawline.models.baselines.ratings.nodes import Nodes
from thawline.models.neural.noise import Dropout
from thawline.models.tables import random_table
from thawline.warehouse.settings import PositiveFloat, PositiveInt, Share

BASES = 2  # matrices that the levels share
ATTRIBUTE_WIDTH = 10


@dataclass(frozen=True, kw_only=True)
class GcMc(RatingBaseline):
    learning_rate: PositiveFloat = 2e-2
    weight_decay: Share = 1e-5
    dimensions: PositiveInt = 75
    hidden: PositiveInt = 50  # for each level
    dropout: Share = 0.5

    def network(self, users: Sizes, items: Sizes) -> "GcMcNetwork":
        return GcMcNetwork(self, users, items)

    @property
    def scorer_class(self) -> type["GcMcScorer"]:
        return GcMcScorer


@dataclass(frozen=True)
class GcMcScorer(RatingScorer):
    config: GcMc


class GcMcTower(Tower):
    def __init__(self, config: GcMc, sizes: Sizes) -> None:
        super().__init__()
        self.dropout, levels = Dropout(config.dropout), len(sizes.levels)
        self.messages = nn.Parameter(torch.randn(sizes.others, levels, config.hidden) * 0.03)
        self.attributes = random_table(sizes.attributes, ATTRIBUTE_WIDTH)
        self.out = nn.Linear(levels * config.hidden + ATTRIBUTE_WIDTH, config.dimensions)

    def start(self, nodes: Nodes) -> Tensor:
        senders = self.dropout(self.messages.new_ones(len(self.messages), 1, 1))
        hidden = torch.cat(
            [nodes.by_level(self.messages * senders), nodes.described(self.attributes)],
            1,
        )
        vectors: Tensor = self.out(self.dropout(hidden.relu()))
        return vectors


class GcMcNetwork(RatingNetwork[GcMcTower]):
    def __init__(self, config: GcMc, users: Sizes, items: Sizes) -> None:
        super().__init__(GcMcTower(config, users), GcMcTower(config, items))
        self.bases = nn.Linear(config.dimensions, BASES * config.dimensions, bias=False)
        self.mixture = nn.Linear(BASES, len(users.levels))
        self.levels: Tensor
        self.register_buffer("levels", torch.tensor(users.levels))

    def rate(self, users: Tensor, items: Tensor) -> Tensor:
        return self._logits(self.bases(users), items).softmax(dim=1) @ self.levels

    def loss(self, states: States, ratings: Ratings) -> Tensor:
        users, items = states[-1]
        return functional.cross_entropy(self._logits(*of_pairs((self.bases(users), items), ratings)), ratings.level)

    def _logits(self, mapped_users: Tensor, items: Tensor) -> Tensor:
        logits: Tensor = self.mixture((mapped_users.unflatten(1, (BASES, -1)) * items[:, None]).sum(dim=2))
        return logits
