"""STAR-GCN (Zhang et al., 2019): stacked graph encoders and decoders, which rebuild the vectors of masked nodes."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from thawline.models.baselines.ratings.base import RatingBaseline, RatingScorer
from thawline.models.baselines.ratings.network import RatingNetwork, Ratings, Sizes, States, Tower, of_pairs
from thawline.models.baselines.ratings.nodes import Nodes
from thawline.models.neural.noise import Dropout
from thawline.models.tables import random_table
from thawline.warehouse.settings import PositiveInt, Share


@dataclass(frozen=True, kw_only=True)
class StarGcn(RatingBaseline):
    weight_decay: Share = 3e-4
    blocks: PositiveInt = 2
    hidden: PositiveInt = 128
    dropout: Share = 0.5
    masked: Share = 0.1  # of the nodes, in each step
    rebuilding_weight: Share = 0.01

    def network(self, users: Sizes, items: Sizes) -> "StarGcnNetwork":
        return StarGcnNetwork(self, users, items)

    @property
    def scorer_class(self) -> type["StarGcnScorer"]:
        return StarGcnScorer


@dataclass(frozen=True)
class StarGcnScorer(RatingScorer):
    config: StarGcn


class StarGcnTower(Tower):
    """A state is what the next block reads, then what the last one rates by."""

    def __init__(self, config: StarGcn, sizes: Sizes) -> None:
        super().__init__()
        self.config, self.depth, width = config, config.blocks, config.dimensions
        self.vectors, self.attributes = random_table(sizes.nodes, width), random_table(sizes.attributes, width)

        def encoder() -> nn.Module:
            first = nn.Linear((len(sizes.levels) + 1) * width, config.hidden)
            return nn.Sequential(
                first,
                nn.LeakyReLU(0.1),
                Dropout(config.dropout),
                nn.Linear(config.hidden, 2 * width),
                nn.LeakyReLU(0.1),
            )

        def decoder() -> nn.Module:
            return nn.Sequential(nn.Linear(2 * width, width), nn.LeakyReLU(0.1), nn.Linear(width, width))

        self.encoders, self.decoders = (nn.ModuleList(make() for _ in range(self.depth)) for make in (encoder, decoder))
        self.raters = nn.ModuleList(nn.Linear(2 * width, width) for _ in range(self.depth))

    def start(self, nodes: Nodes) -> Tensor:
        is_shown = torch.rand_like(nodes.degree) >= self.config.masked if self.training else 1
        return nodes.own(self.vectors) * is_shown

    def step(self, layer: int, nodes: Nodes, own: Tensor, peers: Tensor, others: Tensor) -> Tensor:
        sent = others[:, None, : self.config.dimensions].expand(-1, len(nodes.levels), -1)
        encoded = self.encoders[layer](
            torch.cat(
                [nodes.by_level(sent), own[:, : self.config.dimensions] + nodes.described(self.attributes)], dim=1
            )
        )
        return torch.cat([self.decoders[layer](encoded), self.raters[layer](encoded)], dim=1)


class StarGcnNetwork(RatingNetwork[StarGcnTower]):
    def __init__(self, config: StarGcn, users: Sizes, items: Sizes) -> None:
        super().__init__(StarGcnTower(config, users), StarGcnTower(config, items))
        self.config = config

    def rate(self, users: Tensor, items: Tensor) -> Tensor:
        return (users[:, -self.config.dimensions :] * items[:, -self.config.dimensions :]).sum(dim=1)

    def loss(self, states: States, ratings: Ratings) -> Tensor:
        width, losses = self.config.dimensions, []
        for users, items in states[1:]:
            rated = self.rate(*of_pairs((users[:, -width:], items[:, -width:]), ratings))
            losses.append(functional.mse_loss(rated, ratings.value))
            for tower, started, rebuilt in zip((self.user, self.item), states[0], (users, items), strict=True):
                is_masked = ~started[:, :width].any(dim=1)
                errors = (rebuilt[:, :width] - tower.vectors).square().sum(dim=1) * is_masked
                losses.append(self.config.rebuilding_weight * errors.sum() / is_masked.sum().clamp(min=1))
        return torch.stack(losses).sum()
