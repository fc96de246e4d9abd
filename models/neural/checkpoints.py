"""What a fit hands on: to itself after an interruption, and to the next night's."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Literal, Self

import numpy as np
import torch
from torch import nn

from thawline.warehouse.dataset import UNKNOWN, Array
from thawline.warehouse.matrices import blocks

type Kind = Literal["users", "nodes", "edge_kinds", "profile_values"]  # lists of the vocabulary
type Arrays = dict[str, Array]


@dataclass(frozen=True)
class Owners:
    """Whom the rows of an embedding table stand for."""

    kind: Kind
    codes: Array


@dataclass(frozen=True)
class Weights:
    arrays: Arrays
    owners: dict[str, Owners]  # of those arrays that are tables
    # How far to move a network from its random start towards these. One that starts from settled weights learns new
    # rows worse than one that starts from nothing (Ash and Adams, 2020).
    share: float = 1.0

    def renumbered(self, codes: Mapping[str, Array]) -> Self:
        """`codes` gives, for each kind, every old code's new one, or UNKNOWN. A kind that it lacks stays."""
        moved = {name: each for name, each in self.owners.items() if each.kind in codes}
        moved = {name: replace(each, codes=codes[each.kind][each.codes]) for name, each in moved.items()}
        return replace(self, owners=self.owners | moved)

    @torch.no_grad()
    def copy_into(self, network: nn.Module, owners: Mapping[str, Owners]) -> None:
        """A table's rows follow their owners, and a newcomer's row keeps its random start."""
        for name, weights in network.state_dict().items():
            stored = torch.from_numpy(self.arrays[name])
            if name not in owners:
                weights.lerp_(stored.to(weights.device), self.share)
                continue
            old = self.owners[name].codes
            kept = np.flatnonzero(old != UNKNOWN)
            _, rows, places = np.intersect1d(owners[name].codes, old[kept], assume_unique=True, return_indices=True)
            for block in blocks(len(rows), width=weights[0].numel()):
                inherited = stored[kept[places[block]]].to(weights.device)
                weights[rows[block]] = weights[rows[block]].lerp_(inherited, self.share)


@dataclass(frozen=True)
class Checkpoint:
    """A fit at the end of an epoch. Once the fit is over, only the history and the best weights are kept."""

    history: Array  # [epochs, 3]: loss, validation figure (NaN for none) and seconds
    best: Weights
    latest: Arrays = field(default_factory=dict)
    averaged: Arrays = field(default_factory=dict)
    optimizer: Arrays = field(default_factory=dict)

    @property
    def is_final(self) -> bool:
        return not self.latest


def arrays_of(network: nn.Module) -> Arrays:
    """On a CPU these share the network's memory."""
    return {name: tensor.cpu().numpy() for name, tensor in network.state_dict().items()}


def load_into(network: nn.Module, arrays: Arrays) -> None:
    network.load_state_dict({name: torch.from_numpy(array) for name, array in arrays.items()})
