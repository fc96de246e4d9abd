"""Pairs of a user and an item, and the items that may be offered."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from thawline.warehouse.dataset import Array, offsets_of, starts_run

type Cells = tuple[Array, Array]  # rows and items
NO_CELLS: Cells = np.empty(0, np.int64), np.empty(0, np.int64)


@dataclass(frozen=True, eq=False)
class Pairs:
    """Distinct pairs of a user's row and an item, sorted."""

    rows: Array
    items: Array
    shape: tuple[int, int]

    @classmethod
    def of(cls, parts: list[Cells], shape: tuple[int, int]) -> Self:
        rows, items = joined(parts)
        codes = np.sort(rows * shape[1] + items)
        rows, items = np.divmod(codes[starts_run(codes)], shape[1])
        return cls(rows, items, shape)

    def __len__(self) -> int:
        return len(self.rows)

    def places(self, rows: Array, items: Array) -> Array:
        """Where each given pair is among these, or -1."""
        return np.asarray(self._numbers.take(rows * self.shape[1] + items) - 1)

    @cached_property
    def offsets(self) -> list[int]:
        """Where each user's pairs start, and where the last one's end."""
        return list(offsets_of(self.rows, self.shape[0]).tolist())

    @cached_property
    def _numbers(self) -> Array:
        numbers = np.zeros(self.shape[0] * self.shape[1], np.int32)
        numbers[self.rows * self.shape[1] + self.items] = np.arange(1, len(self) + 1)
        return numbers


def joined(parts: list[Cells]) -> Cells:
    rows, items = zip(NO_CELLS, *parts, strict=True)
    return np.concatenate(rows), np.concatenate(items)


@dataclass(frozen=True, eq=False)
class Choices:
    """The items of one kind that may be offered."""

    items: Array  # sorted
    span: range  # of all trained items, or of all others
    barred: Pairs

    def are_open(self, rows: Array, items: Array) -> Array:
        return np.asarray(self.has(items) & (self.barred.places(rows, items) < 0))

    def has(self, items: Array) -> Array:
        if len(self.items) == len(self.span):
            return (items >= self.span.start) & (items < self.span.stop)
        return np.asarray(self._is_member[items])

    @cached_property
    def barred_cells(self) -> Cells:
        """As rows, and places in `items`."""
        inside = self.has(self.barred.items)
        return self.barred.rows[inside], self.items.searchsorted(self.barred.items[inside])

    @cached_property
    def _is_member(self) -> Array:
        is_member = np.zeros(self.barred.shape[1], bool)
        is_member[self.items] = True
        return is_member
