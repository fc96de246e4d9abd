"""What a network hands to the one training loop: its settings, and an objective to minimize."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn

from thawline.models.base import Recommender, Scorer
from thawline.models.neural.checkpoints import Owners
from thawline.models.neural.devices import Device, Precision
from thawline.warehouse.settings import PositiveFloat, PositiveInt, Share


class Objective[Network: nn.Module, AnyBatch](ABC):
    """What one model adds to the loop: a network, its batches and their loss, and the scorer made from it."""

    touches_few_rows: ClassVar[bool] = True  # its tables are read only through `models.tables`, a batch at a time
    # On a GPU its batches have few shapes, and its loss neither waits for the device nor reads state that changes.
    can_be_recorded: ClassVar[bool] = False
    network: Network
    device: torch.device

    @abstractmethod
    def batches(self, generator: torch.Generator) -> Iterator[tuple[AnyBatch, float]]:
        """One pass, drawn with `generator` alone: each batch, and the share of the pass that it completes."""

    @abstractmethod
    def loss(self, batch: AnyBatch) -> Tensor: ...

    @abstractmethod
    def scorer(self, network: Network) -> Scorer:
        """A scorer on the CPU that shares no memory with the network."""

    def owners(self) -> dict[str, Owners]:
        """Of each table that has a row for each user, node or value."""
        return {}


@dataclass(frozen=True, kw_only=True)
class TrainingSettings(Recommender):
    is_network: ClassVar[bool] = True

    epochs: PositiveInt = 40  # at most; validation stops earlier
    batches_an_epoch: PositiveInt = 1_000  # at most: on a large log an epoch is a sample, so a night has a known length
    patience: PositiveInt = 3  # epochs in which the validation figure has hardly risen
    least_gain: Share = 0.03  # that is, by at most this share of all that it rose since the first epoch
    learning_rate: PositiveFloat = 5e-3
    weight_decay: Share = 1e-4
    averaging: Share = 0.6  # the share of the served weights carried over from one epoch to the next
    seed: int = 0
    device: Device = "auto"
    precision: Precision = "auto"  # of a step's largest product; auto is bfloat16 on a GPU that has it

    @property
    def can_be_sharded(self) -> bool:
        """Whether each process of a group needs only its own users' rows."""
        return False
