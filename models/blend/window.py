"""Everyone's latest clicks, laid out for the signals that read them. Age is counted in clicks, not in time."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csc_array, csr_array

from thawline.models.blend.indexes import Index
from thawline.models.blend.pairs import Cells, Choices, Pairs, joined
from thawline.models.blend.scores import Scores
from thawline.warehouse.dataset import Array, places_in, starts_run
from thawline.warehouse.state.clicks import LatestClicks


@dataclass(frozen=True)
class Window:
    """Its clicks are sorted by user and time. A table of its items has one more entry, for any other item."""

    items: Array  # distinct, and sorted
    user: Array  # [clicks]
    time: Array
    place: Array  # of the click's item among `items`
    age: Array  # how many clicks came later
    _kept: dict[Hashable, Any] = field(default_factory=dict)

    @classmethod
    def of(cls, latest: LatestClicks) -> "Window":
        if latest not in _WINDOWS:
            count, starts_instant = len(latest.time), starts_run(latest.time)
            age = count - np.append(starts_instant.nonzero()[0], count)[starts_instant.cumsum()]
            order = _stable_order(latest.user)
            items, places = np.unique(latest.item[order], return_inverse=True)
            _WINDOWS[latest] = cls(
                items, latest.user[order], latest.time[order], places.astype(np.int32), age[order].astype(np.float32)
            )
        return _WINDOWS[latest]

    def kept[T](self, key: Hashable, make: Callable[[], T]) -> T:
        """What a signal works out once for all who ask at this moment."""
        if key not in self._kept:
            self._kept[key] = make()
        kept: T = self._kept[key]
        return kept

    def faded(self, half_life: float) -> Array:
        return np.exp2(np.maximum(self.age / -half_life, -40))

    def by_item(self, values: Array) -> Array:
        return np.bincount(self.place, values, len(self.items) + 1).astype(np.float32)

    def extreme(self, which: np.ufunc, values: Array, of_none: float) -> Array:
        """The highest or lowest of each item's clicks."""
        extremes = np.full(len(self.items) + 1, of_none, values.dtype)
        extremes[self.place] = values
        which.at(extremes, self.place, values)
        return extremes

    def votes(self, starts_group: Array, values: Array) -> csc_array:
        """[items + 1, users or steps]"""
        offsets = np.append(starts_group.nonzero()[0], len(values)).astype(np.int32)
        return csc_array((values.astype(np.float32), self.place, offsets), (len(self.items) + 1, len(offsets) - 1))

    @cached_property
    def starts_user(self) -> Array:
        return starts_run(self.user)

    @cached_property
    def starts_step(self) -> Array:
        return np.asarray(self.starts_user | starts_run(self.time))

    @cached_property
    def steps(self) -> tuple[csr_array, csc_array]:
        """[steps, items + 1], and the same transposed. A large basket says less of each item in it."""
        step = self.starts_step.cumsum() - 1
        votes = self.votes(self.starts_step, np.bincount(step)[step] ** -0.5)
        return votes.T, votes


_WINDOWS: WeakKeyDictionary[LatestClicks, Window] = WeakKeyDictionary()


def _stable_order(codes: Array) -> Array:
    """Several times quicker than NumPy's own."""
    return np.sort(codes.astype(np.int64) << 32 | np.arange(len(codes))) & 0xFFFFFFFF


@dataclass(frozen=True)
class WindowScores(Scores):
    moments: list[tuple[range, Array, Array]]  # the users who ask, the items, and [signals, users or 1, items + 1]

    def of_pairs(self, pairs: Pairs) -> Array:
        values = []
        for users, items, scores in self.moments:
            own = slice(pairs.offsets[users.start], pairs.offsets[users.stop])
            cells = places_in(items, pairs.items[own]) % scores.shape[2]
            if scores.shape[1] > 1:
                cells += (pairs.rows[own] - users.start) * scores.shape[2]
            values.append(scores.reshape(len(scores), -1).take(cells, axis=1))
        return np.hstack(values)

    def best(self, choices: Choices, counts: Array, index: Index | None) -> Cells:
        offers = []
        for users, items, scores in self.moments:
            if (is_open := choices.are_open(np.array(users)[:, None], items)).any():
                for signal in counts.nonzero()[0]:
                    values = scores[signal, :, :-1] * is_open
                    runner_up = np.sort(values)[:, -counts[signal] - 1, None] if counts[signal] < len(items) else 0
                    rows, places = (values > np.maximum(runner_up, 0)).nonzero()
                    offers.append((rows + users.start, items[places]))
        return joined(offers)
