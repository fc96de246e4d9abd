"""How a family of signals sees a few users: it offers its best items, and scores any pairs.

Neither reads a large catalogue. For one user most of the time goes into making calls, so a family's signals are worked
out together: their rows are stacked, each signal's users below those of the one before.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.sparse import csr_array

from thawline.models.blend.indexes import MOST_SCANNED, Index, largest_entries
from thawline.models.blend.pairs import Cells, Choices, Pairs
from thawline.models.neural.sampling import LEFT_OUT
from thawline.warehouse.dataset import Array
from thawline.warehouse.matrices import best_columns, blocks, entries_of, entry_rows


class Scores(ABC):
    @abstractmethod
    def of_pairs(self, pairs: Pairs) -> Array:
        """[signals, pairs]"""

    @abstractmethod
    def best(self, choices: Choices, counts: Array, index: Index | None) -> Cells:
        """For each user, up to its count of items from each signal. None of which the signal knows nothing."""


@dataclass(frozen=True)
class SparseScores(Scores):
    """The parts of a [signals times users, items] matrix."""

    values: Array
    items: Array
    offsets: Array
    n_users: int
    floor: Array | None = None  # [items], added for everyone

    @classmethod
    def of(cls, matrix: csr_array, n_users: int, floor: Array | None = None) -> Self:
        return cls(matrix.data, matrix.indices, matrix.indptr, n_users, floor)

    def of_pairs(self, pairs: Pairs) -> Array:
        n_signals, width = (len(self.offsets) - 1) // self.n_users, len(pairs) + 1
        starts = (np.arange(n_signals) * width + 1).repeat(np.diff(self.offsets[:: self.n_users]))
        values = np.zeros((n_signals, width), np.float32)
        values.ravel()[starts + pairs.places(self.users, self.items)] = self.values
        return values[:, 1:] if self.floor is None else values[:, 1:] + self.floor[pairs.items]

    def best(self, choices: Choices, counts: Array, index: Index | None = None) -> Cells:
        values = self.values if self.floor is None else self.values + self.floor[self.items]
        values = np.where(choices.are_open(self.users, self.items), values, -np.inf)
        best = largest_entries(values, self.offsets, counts.repeat(self.n_users))
        best = best[values[best] > -np.inf]
        return self.users[best], self.items[best]

    @cached_property
    def users(self) -> Array:
        """Of each entry."""
        return (np.arange(len(self.offsets) - 1) % self.n_users).repeat(self.offsets[1:] - self.offsets[:-1])


@dataclass(frozen=True, eq=False)
class ProductScores(Scores):
    """The products of users' and items' vectors. Of few items, all are scanned. Of many, an index names some."""

    users: Array | csr_array  # [signals times users, d]
    items: Array | csr_array  # an item past the last scores 0
    n_users: int
    exact: Callable[[Array, Array], Array] | None = None  # scores rows and items, where the product is only near that
    _scans: dict[tuple[range, bytes], Array] = field(default_factory=dict)
    _reached: dict[tuple[Index, bytes], SparseScores] = field(default_factory=dict)

    def of_pairs(self, pairs: Pairs) -> Array:
        if self.exact:
            return self.exact(pairs.rows, pairs.items)[None]
        if isinstance(self.items, csr_array):
            table = self._attributes[1]
            return np.asarray(self._sparse_items(pairs.items, pairs.rows) @ table.reshape(-1, table.shape[2])).T
        users = self.users.reshape(-1, self.n_users, self.items.shape[1])
        products = np.empty((len(users), len(pairs)), np.float32)
        for part in blocks(len(pairs), width=16 * users[:, 0].size):  # small enough to stay in the cache
            vectors = self.items.take(pairs.items[part], 0, mode="clip")
            if self.n_users == 1:
                products[:, part] = users[:, 0] @ vectors.T
            else:
                products[:, part] = np.einsum("spd,pd->sp", users.take(pairs.rows[part], 1), vectors)
        return products * (pairs.items < len(self.items))

    def best(self, choices: Choices, counts: Array, index: Index | None) -> Cells:
        signals = counts.nonzero()[0]
        if index and len(choices.items) > MOST_SCANNED:
            return self._reach(index, signals).best(choices, counts[signals])
        count = min(counts.max(), len(choices.items))
        scores, places = best_columns(self._scan(choices, signals, -np.inf), count)
        is_wanted = np.arange(count) < counts[signals].repeat(self.n_users)[:, None]
        rows, ranks = ((scores > -np.inf) & (scores != 0) & is_wanted).nonzero()
        return rows % self.n_users, choices.items[places[rows, ranks]]

    def log_totals(self, choices: Choices, index: Index | None) -> Array:
        """[users]: what a softmax over the choices divides by. With an index, over those that it names."""
        signals = np.zeros(1, np.int64)
        if not (index and len(choices.items) > MOST_SCANNED):
            return torch.from_numpy(self._scan(choices, signals, LEFT_OUT)).logsumexp(dim=1).numpy()
        reached = self._reach(index, signals)
        logits = np.where(choices.are_open(reached.users, reached.items), reached.values, LEFT_OUT)
        highest = np.maximum.reduceat(logits, reached.offsets[:-1])
        totals = np.add.reduceat(np.exp(logits - highest[reached.users]), reached.offsets[:-1])
        return np.asarray(highest + np.log(totals))

    def _rows_of(self, signals: Array) -> Array:
        return np.ravel(signals[:, None] * self.n_users + np.arange(self.n_users))

    def _reach(self, index: Index, signals: Array) -> SparseScores:
        if (key := (index, signals.tobytes())) not in self._reached:
            self._reached[key] = SparseScores(
                *index.search(self.users, self._rows_of(signals), self.items), self.n_users
            )
        return self._reached[key]

    def _scan(self, choices: Choices, signals: Array, barred_score: float) -> Array:
        """[signals times users, choices]"""
        span, items = choices.span, choices.items
        if 4 * len(items) < len(span):
            scores = self._all_products(signals, items)
        else:
            if (key := (span, signals.tobytes())) not in self._scans:
                self._scans[key] = self._all_products(signals, span)
            scores = self._scans[key]
            scores = scores.copy() if len(items) == len(span) else scores.take(items - span.start, axis=1)
        scores.reshape(len(signals), self.n_users, -1)[:, *choices.barred_cells] = barred_score
        return scores

    def _all_products(self, signals: Array, items: Array | range) -> Array:
        if not isinstance(self.items, csr_array):
            vectors = self.items[items.start : items.stop] if isinstance(items, range) else self.items[items]
            return np.asarray(self.users[self._rows_of(signals)] @ vectors.T, np.float32)
        # Common attributes make nearly every product nonzero, so a sparse result would be slower.
        table = self._attributes[1][:, :, signals].transpose(0, 2, 1).reshape(len(self._attributes[1]), -1)
        vectors = self._sparse_items(np.arange(items.start, items.stop) if isinstance(items, range) else items)
        return np.ascontiguousarray((vectors @ table).T)

    @cached_property
    def _attributes(self) -> tuple[Array, Array]:
        """Each attribute's row in a dense [attributes, users, signals] table of only those that some user has."""
        assert isinstance(self.users, csr_array)
        used, row = np.unique(self.users.indices), np.zeros(self.users.shape[1], np.int32)
        row[used] = np.arange(1, len(used) + 1)
        table = np.zeros((len(used) + 1, self.n_users, self.users.shape[0] // self.n_users), np.float32)
        signals, users = np.divmod(entry_rows(self.users), self.n_users)
        table[row[self.users.indices], users, signals] = self.users.data
        return row, table

    def _sparse_items(self, items: Array, users: Array | None = None) -> csr_array:
        """Their vectors, over that table's rows or, given a user for each, over its rows and users."""
        assert isinstance(self.items, csr_array)
        (row, table), (offsets, entries) = self._attributes, entries_of(self.items, items)
        columns, width = row[self.items.indices[entries]], len(table)
        if users is not None:
            columns = columns * self.n_users + users.astype(np.int32).repeat(offsets[1:] - offsets[:-1])
            width *= self.n_users
        return csr_array((self.items.data[entries], columns, offsets), shape=(len(items), width))
