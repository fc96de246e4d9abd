"""Pools as tensors, and the pools that attributes alone give a new node."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
import torch
from scipy.sparse import csc_array, csr_array
from torch import Tensor

from thawline.warehouse.dataset import UNKNOWN, Array, NewItems, expand_ranges, places_in, row_sizes, sparse
from thawline.warehouse.graphs.nearest import nearest
from thawline.warehouse.matrices import column_sizes, entry_rows, row_sums, unit_rows


def padded(pools: csr_array, size: int) -> tuple[Tensor, Tensor]:
    """[nodes, size]: each pool's members, and their shares of its proximity."""
    rows, places = expand_ranges(np.zeros(pools.shape[0], np.int64), row_sizes(pools))
    members, shares = np.zeros((pools.shape[0], size), np.int64), np.zeros((pools.shape[0], size), np.float32)
    members[rows, places], shares[rows, places] = (
        pools.indices,
        pools.data / np.maximum(row_sums(pools, pools.data), 1e-30)[rows],
    )
    return torch.from_numpy(members), torch.from_numpy(shares)


@dataclass(frozen=True)
class AttributeIndex:
    """What a side's attributes say about any node, trained or new."""

    trained: csr_array
    shared: Array  # attributes that two or more trained nodes have; any other would be a second ID
    pool_size: int

    @classmethod
    def of(cls, attributes: csr_array, pool_size: int) -> Self:
        return cls(attributes, np.flatnonzero(column_sizes(attributes) > 1), pool_size)

    def shared_rows(self, attributes: csr_array) -> csr_array:
        places = places_in(self.shared, attributes.indices)
        is_shared, shape = places != UNKNOWN, (attributes.shape[0], len(self.shared))
        return unit_rows(
            sparse(entry_rows(attributes)[is_shared], places[is_shared], shape, attributes.data[is_shared])
        )

    def pools(self, attributes: csr_array) -> csr_array:
        return nearest(unit_rows(attributes), self._unit_trained, self.pool_size)

    def item_pools(self, new: NewItems) -> csr_array:
        """Remembered, because validation asks about the same items after every epoch."""
        if new not in self._remembered:
            self._remembered[new] = self.pools(new.triples.attributes)
        return self._remembered[new]

    @cached_property
    def _unit_trained(self) -> csc_array:
        """By column, as `nearest` reads it."""
        return unit_rows(self.trained).tocsc()

    @cached_property
    def _remembered(self) -> WeakKeyDictionary[NewItems, csr_array]:
        return WeakKeyDictionary()
