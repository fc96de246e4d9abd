"""What every signal can do, and what it may read of the users who ask."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from thawline.models.blend.scores import Scores
from thawline.warehouse.dataset import Array, Events, NewItems, Queries, offsets_of
from thawline.warehouse.matrices import entry_rows
from thawline.warehouse.sequences import Sequences, sequences_of
from thawline.warehouse.state.trends import LEAST_DECAY, Trends, decay

FAINTEST_STEP = 0.01  # a step that has faded below this is left out


@dataclass(frozen=True, eq=False)
class Askers:
    """A few users. What several signals read of their histories is worked out once."""

    queries: Queries
    trained_until: float  # in days
    trends: Sequence[Trends] = ()  # as all of them see the live state, or each; none if it is as training left it
    _kept: dict[Hashable, Array] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.queries)

    @property
    def events(self) -> Events:
        return self.queries.events

    @property
    def sequences(self) -> Sequences:
        return sequences_of(self.events)

    @cached_property
    def moments(self) -> list[tuple[Trends, range]]:
        """With the users who ask at each."""
        each = len(self) // max(len(self.trends), 1)
        return [(trends, range(place * each, (place + 1) * each)) for place, trends in enumerate(self.trends)]

    @cached_property
    def now(self) -> Array:
        """[users]: the live state's present."""
        until = self.trained_until  # one user's clicks must not switch every other user to the live ranker
        nows = [each.now if each.has_advanced_past(until) else min(each.now, until) for each in self.trends] or [until]
        return np.array([0.0 if np.isnan(now) else now for now in nows]).repeat(len(self) // len(nows))

    @cached_property
    def is_live(self) -> bool:
        """Whether the live state has moved on since training."""
        return bool((self.now > self.trained_until).any())

    @cached_property
    def n_items(self) -> Array:
        """[users]"""
        return np.bincount(self.events.pairs.user, minlength=len(self))

    @cached_property
    def last_times(self) -> Array:
        """[users]; 0 for one who has no click with a time."""
        last = np.zeros(len(self))
        np.fmax.at(last, self.events.pairs.user, self.events.pairs.time)
        return last

    @cached_property
    def present(self) -> Array:
        """[users]. A click that is newer than the live state has only just happened."""
        return np.fmax(self.last_times, self.now)

    @cached_property
    def step_entries(self) -> tuple[Array, Array]:
        """For each item of each step: the step, and the pair of that user and item."""
        steps, pairs = entry_rows(self.sequences.items), self.events.pairs
        codes = self.sequences.user[steps] * pairs.n_items + self.sequences.items.indices
        return steps, pairs.pair_codes.searchsorted(codes)

    def kept(self, key: Hashable, make: Callable[[], Array]) -> Array:
        if key not in self._kept:
            self._kept[key] = make()
        return self._kept[key]

    def summed_steps(self, weights: Array) -> Array:
        """[pairs]: each one's steps, weighted."""
        steps, pairs = self.step_entries
        return np.bincount(pairs, weights[steps] * self.sequences.marks.data, len(self.events.pairs))

    def as_means(self, weights: Array) -> Array:
        """[signals, pairs], scaled to sum to 1 for each user."""
        rows = self._rows(len(weights))
        return np.asarray(weights / np.maximum(np.bincount(rows.ravel(), weights.ravel()), 1e-30)[rows])

    def stacked(self, weights: Array, columns: Array) -> tuple[Array, Array, Array]:
        """From [signals, pairs], the values, columns and offsets of a matrix with a row for each signal and user."""
        is_kept, every_column = weights != 0, np.empty(weights.shape, np.int32)
        every_column[:] = columns
        offsets = offsets_of(self._rows(len(weights))[is_kept], len(weights) * len(self))
        return weights[is_kept].astype(np.float32), every_column[is_kept], offsets

    def matrix(self, weights: Array, n_items: int) -> csr_array:
        """From [signals, pairs] to [signals times users, the first so many items]."""
        items = self.events.pairs.item
        return csr_array(self.stacked(weights * (items < n_items), items), shape=(len(weights) * len(self), n_items))

    def _rows(self, n_signals: int) -> Array:
        return np.asarray(np.arange(0, n_signals * len(self), len(self))[:, None] + self.events.pairs.user)


class Signal(ABC):
    """A subclass is a frozen dataclass of arrays and plain values, so that it is saved with the blend."""

    @abstractmethod
    def scores(self, askers: Askers, *others: Self) -> Scores:
        """With the others of its family. When ranking, 0 is no evidence."""

    @property
    def family(self) -> Hashable:
        """The same for signals that are scored together. Those share whatever `with_items` changes."""
        return id(self)

    @property
    def item_vectors(self) -> Array | csr_array | None:
        """If it retrieves by products with them."""
        return None

    def with_items(self, new: NewItems) -> Self:
        """With items that came after training, for a signal that can score them."""
        return self

    def without_users(self, users: Array) -> Self:
        """For a signal that holds something of each trained user."""
        return self


@dataclass(frozen=True, kw_only=True)
class HistorySignal(Signal):
    """A signal that starts from the user's items. By default, all count alike."""

    half_life: float = 0.0  # items fade by days before the user's last click
    fade: float = 1.0  # or by this factor a step; with 0, only the last step counts
    in_session: bool = False  # or only the latest session counts

    def history(self, askers: Askers) -> Array:
        """[pairs]: the weight of each item that a user has."""
        return askers.kept((self.half_life, self.fade, self.in_session), lambda: self._history(askers))

    def _history(self, askers: Askers) -> Array:
        events, pairs = askers.events, askers.events.pairs
        if self.in_session:
            clicks = events[events.weight > 0]
            sessions, is_last = clicks.session_codes, ~(clicks.time < askers.last_times[clicks.user])
            weights = clicks.weight * np.isin(sessions, sessions[is_last])
            return np.log2(1 + np.bincount(pairs.pair_codes.searchsorted(clicks.pair_codes), weights, len(pairs)))
        if self.fade < 1:
            weights = self.fade**askers.sequences.back
            return askers.summed_steps(weights * (weights >= FAINTEST_STEP))
        faded = decay(askers.last_times[pairs.user] - pairs.time, self.half_life) + LEAST_DECAY if self.half_life else 1
        return np.asarray(np.log2(1 + pairs.weight) * faded)


def histories(askers: Askers, *signals: HistorySignal) -> Array:
    """[signals, pairs]"""
    return np.array([each.history(askers) for each in signals])


def identity(array: Array) -> int:
    """The same for two views of one array, as signals that shared it are given when they are loaded."""
    return int(array.__array_interface__["data"][0])
