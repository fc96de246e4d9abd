"""DANSER (Wu et al., 2019): attention over friends and over related items, each fixed and each led by the pair."""

from dataclasses import dataclass

import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from thawline.models.baselines.ratings.base import RatingBaseline, RatingScorer
from thawline.models.baselines.ratings.network import RatingNetwork, Sizes, Tower
from thawline.models.baselines.ratings.nodes import NEIGHBOURS, Nodes
from thawline.models.neural.noise import Dropout
from thawline.models.neural.sampling import LEFT_OUT
from thawline.models.tables import random_table
from thawline.warehouse.dataset import Dataset, row_sizes
from thawline.warehouse.graphs.nearest import nearest_others
from thawline.warehouse.matrices import scale_rows
from thawline.warehouse.settings import PositiveInt, Share

FEWEST_RATERS, FEWEST_SHARED = 30, 5
PAIRINGS, HEADS = 4, 4  # of a user view with an item view; of the policy that weighs those


@dataclass(frozen=True, kw_only=True)
class Danser(RatingBaseline):
    weight_decay: Share = 1e-4
    dimensions: PositiveInt = 10
    dropout: Share = 0.2

    def network(self, users: Sizes, items: Sizes) -> "DanserNetwork":
        return DanserNetwork(self, users, items)

    @property
    def scorer_class(self) -> type["DanserScorer"]:
        return DanserScorer

    def item_links(self, dataset: Dataset) -> csr_array:
        """Among items with many raters, those that share most of them."""
        raters = dataset.events.pairs.matrix().T.tocsr()
        shared = nearest_others(scale_rows(raters, row_sizes(raters) > FEWEST_RATERS), NEIGHBOURS)
        return csr_array(shared.multiply(shared > FEWEST_SHARED))


@dataclass(frozen=True)
class DanserScorer(RatingScorer):
    config: Danser


class Attention(nn.Module):
    """Over a node and its neighbours, of [n, 1 + neighbours, d]."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.map, self.score = nn.Linear(width, width, bias=False), nn.Linear(width, 2)

    def forward(self, circle: Tensor, exists: Tensor) -> Tensor:
        of_self, of_other = self.score.weight @ self.map.weight  # so that only the weighted sum need be mapped
        logits = functional.leaky_relu(circle[:, :1] @ of_self + circle @ of_other + self.score.bias[0])
        mapped: Tensor = self.map(((logits + LEFT_OUT * (1 - exists)).softmax(dim=1)[..., None] * circle).sum(dim=1))
        return mapped


class DanserTower(Tower):
    """The last state is a bias, the node's vector, its fixed view, and for each of its circle what `view` needs."""

    depth = 2

    def __init__(self, config: Danser, sizes: Sizes) -> None:
        super().__init__()
        self.width = config.dimensions
        self.free, self.attributes = (random_table(n, 1 + self.width) for n in (sizes.nodes, sizes.attributes))
        self.fixed, self.led = Attention(self.width), Attention(self.width)

    def start(self, nodes: Nodes) -> Tensor:
        return nodes.own(self.free) + nodes.described(self.attributes)

    def step(self, layer: int, nodes: Nodes, own: Tensor, peers: Tensor, others: Tensor) -> Tensor:
        if layer == 0:
            return torch.cat([own, nodes.extremes(others[:, 1:])], dim=1)
        circle, exists = nodes.circle(own[:, 1:], peers[:, 1:])
        fixed = self.fixed(circle[..., : self.width], exists.float())
        return torch.cat([own[:, : 1 + self.width], fixed, exists, circle[..., self.width :].flatten(1)], dim=1)

    def views(self, state: Tensor, other: Tensor) -> Tensor:
        """[pairs, 2, d]: the fixed view, and the one led by the other node of the pair."""
        width, leader = self.width, other[:, None, 1 : 1 + self.width]
        _, fixed, exists, extremes = state.split(
            [1 + width, width, 1 + NEIGHBOURS, 2 * width * (1 + NEIGHBOURS)], dim=1
        )
        # The highest product with any rated node is that with their highest value or with their lowest.
        high, low = extremes.unflatten(1, (-1, 2, width)).unbind(2)
        return torch.stack([fixed, self.led(high * leader.relu() - low * (-leader).relu(), exists)], dim=1)


class DanserNetwork(RatingNetwork[DanserTower]):
    def __init__(self, config: Danser, users: Sizes, items: Sizes) -> None:
        super().__init__(DanserTower(config, users), DanserTower(config, items))

        def layers() -> nn.Module:
            first = nn.Linear(config.dimensions, 16), nn.Tanh(), Dropout(config.dropout)
            return nn.Sequential(*first, nn.Linear(16, 8), nn.Tanh(), nn.Linear(8, 4), nn.Tanh())

        self.towers = nn.ModuleList(layers() for _ in range(PAIRINGS))
        self.policy, self.out = nn.Linear(3 * config.dimensions, HEADS * PAIRINGS), nn.Linear(4, 1)

    def rate(self, users: Tensor, items: Tensor) -> Tensor:
        products = (self.user.views(users, items)[:, :, None] * self.item.views(items, users)[:, None]).flatten(1, 2)
        outputs = torch.stack([tower(each) for tower, each in zip(self.towers, products.unbind(1), strict=True)], dim=1)
        user, item = (state[:, 1 : 1 + self.user.width] for state in (users, items))
        logits = self.policy(torch.cat([user, item, user * item], dim=1)).view(-1, PAIRINGS, HEADS)
        mixture = (logits.softmax(dim=1).mean(dim=2, keepdim=True) * outputs).sum(dim=1)
        ratings: Tensor = self.out(mixture)[:, 0] + users[:, 0] + items[:, 0]
        return ratings
