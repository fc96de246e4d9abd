"""What the baselines share: settings, and training on each click against a random item."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from thawline.models.base import Range, SearchSpace
from thawline.models.neural.objective import Objective
from thawline.models.neural.recommender import NeuralRecommender
from thawline.models.neural.sampling import Clicks, shuffled_batches
from thawline.warehouse.dataset import Dataset
from thawline.warehouse.settings import PositiveFloat, PositiveInt, Share


@dataclass(frozen=True, kw_only=True)
class Baseline(NeuralRecommender):
    is_default: ClassVar[bool] = False
    search_space: ClassVar[SearchSpace] = {
        "learning_rate": Range(3e-3, 3e-2),
        "weight_decay": Range(1e-6, 1e-4),
        "dimensions": (32, 64, 128),
    }

    learning_rate: PositiveFloat = 1e-2
    weight_decay: Share = 1e-5
    dimensions: PositiveInt = 64
    batch_size: PositiveInt = 2048
    passes: PositiveInt = 4  # over the clicks in each epoch, since one pass takes less time than a validation


class ClickObjective[Network: nn.Module](Objective[Network, Tensor]):
    """A batch is some of the clicks, by number."""

    def __init__(self, config: Baseline, dataset: Dataset, device: torch.device, network: Network) -> None:
        self.config, self.dataset, self.device, self.network = config, dataset, device, network.to(device)
        self.clicks = Clicks(dataset, device)

    def batches(self, generator: torch.Generator) -> Iterator[tuple[Tensor, float]]:
        return repeated(
            lambda: shuffled_batches(len(self.clicks.user), self.config.batch_size, generator, self.device),
            self.config.passes,
        )


class PairwiseObjective[Network: nn.Module](ClickObjective[Network]):
    @abstractmethod
    def scores(self, users: Tensor, items: Tensor) -> Tensor:
        """[batch] and [batch, 2] -> [batch, 2]."""

    def loss(self, batch: Tensor) -> Tensor:
        users = self.clicks.user[batch]
        negatives, is_unclicked = self.clicks.negatives(users, 1)
        clicked, unclicked = self.scores(users, torch.cat([self.clicks.item[batch, None], negatives], dim=1)).unbind(1)
        return (self.pair_loss(clicked, unclicked) * is_unclicked[:, 0]).mean()

    def pair_loss(self, clicked: Tensor, unclicked: Tensor) -> Tensor:
        """BPR's: the click should score higher."""
        return functional.softplus(unclicked - clicked)


def repeated[AnyBatch](
    one_pass: Callable[[], Iterator[tuple[AnyBatch, float]]], passes: int
) -> Iterator[tuple[AnyBatch, float]]:
    return ((batch, (number + share_done) / passes) for number in range(passes) for batch, share_done in one_pass())


def log_loss(clicked: Tensor, unclicked: Tensor) -> Tensor:
    return functional.softplus(-clicked) + functional.softplus(unclicked)


def products(users: Tensor, items: Tensor) -> Tensor:
    """[batch, d] and [batch, n, d] -> [batch, n]."""
    return (users[:, None] * items).sum(dim=2)
