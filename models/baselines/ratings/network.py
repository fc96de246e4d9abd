"""What a rating baseline is: a tower for users, one for items, and a way to rate a pair of their outputs."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor, nn
from torch.nn import functional

from thawline.models.baselines.ratings.nodes import Nodes
from thawline.warehouse.dataset import Array

type States = list[tuple[Tensor, Tensor]]  # of all trained users and items: at the start, and after each layer


@dataclass(frozen=True)
class Sizes:
    """Of one side."""

    nodes: int
    attributes: int
    others: int  # the other side's nodes
    levels: Array  # as in `Nodes`


class Ratings(NamedTuple):
    user: Tensor
    item: Tensor
    value: Tensor  # standardized
    level: Tensor


class Tower(nn.Module, ABC):
    """Encodes any nodes from the states of the trained ones, so a request takes the path that training took."""

    depth = 0

    @abstractmethod
    def start(self, nodes: Nodes) -> Tensor: ...

    def step(self, layer: int, nodes: Nodes, own: Tensor, peers: Tensor, others: Tensor) -> Tensor:
        """The next state, from the last of these nodes, of their side's trained ones, and of the other side's."""
        raise NotImplementedError

    def encode(self, nodes: Nodes, peers: list[Tensor], others: list[Tensor]) -> Tensor:
        own = self.start(nodes)
        for layer in range(self.depth):
            own = self.step(layer, nodes, own, peers[layer], others[layer])
        return own


class RatingNetwork[AnyTower: Tower](nn.Module):
    def __init__(self, user: AnyTower, item: AnyTower) -> None:
        super().__init__()
        self.user, self.item = user, item

    def prepare(self, users: Nodes, items: Nodes) -> None:
        """Fills any buffers that come from the training ratings."""

    def states(self, users: Nodes, items: Nodes) -> States:
        states = [(self.user.start(users), self.item.start(items))]
        for layer in range(self.user.depth):
            left, right = states[-1]
            states.append(
                (self.user.step(layer, users, left, left, right), self.item.step(layer, items, right, right, left))
            )
        return states

    def rate(self, users: Tensor, items: Tensor) -> Tensor:
        """[pairs, d] of each -> [pairs], standardized. By default a product, and a bias in each one's last column."""
        return (users[:, :-1] * items[:, :-1]).sum(dim=1) + users[:, -1] + items[:, -1]

    def loss(self, states: States, ratings: Ratings) -> Tensor:
        return functional.mse_loss(self.rate(*of_pairs(states[-1], ratings)), ratings.value)


def of_pairs(state: tuple[Tensor, Tensor], ratings: Ratings) -> tuple[Tensor, Tensor]:
    return state[0].index_select(0, ratings.user), state[1].index_select(0, ratings.item)
