"""New rows with weight, in order of time, in the form that moves the trends on."""

from dataclasses import dataclass, fields, replace
from typing import ClassVar, Self

import numpy as np

from thawline.warehouse.dataset import UNKNOWN, Array, Events, places_in, starts_run

MOST_LATEST = 2_000


def compute_pair_strength(weight: Array) -> Array:
    """Return what a user-item pair of that total weight adds to the trends: at most what one click does."""
    return np.asarray(np.log2(1 + np.minimum(weight, 1)))


@dataclass(frozen=True)
class Clicks:
    """Each also has what its pair and its user had just before it, so it can be counted with no look at a history."""

    user: Array
    item: Array
    time: Array
    strength: Array  # of its pair, with it
    strength_before: Array
    time_before: Array  # NaN where there is none
    user_time_before: Array
    is_users_first: Array

    @classmethod
    def of(cls, known: Events, added: Events, users: Array | None = None) -> Self:
        """From some users' rows so far, and their new ones. `users` gives their numbers in the whole log."""
        added, pairs = added[added.weight > 0], known.pairs
        codes = added.pair_codes
        is_first, pair = starts_run(codes), places_in(pairs.pair_codes, codes)
        totals = added.weight.cumsum(dtype=float)
        earlier = totals - added.weight
        known_weight = np.pad(pairs.weight, (0, 1))[pair]  # 0 for a new pair, whose index is -1
        start = known_weight - earlier[is_first][is_first.cumsum() - 1]
        strength = compute_pair_strength((start + totals).astype(np.float32))
        known_strength = compute_pair_strength(known_weight)
        strength_before = np.where(is_first, known_strength, np.roll(strength, 1))
        time_before = np.fmax(np.append(pairs.time, np.float64(np.nan))[pair], _previous(added.time, is_first))

        last_times, by_user = np.full(added.n_users, np.nan), np.lexsort((added.time, added.user))
        np.fmax.at(last_times, pairs.user, pairs.time)
        is_first = starts_run(added.user)
        user_time_before, is_users_first = np.empty(len(added)), np.empty(len(added), bool)
        user_time_before[by_user] = np.fmax(last_times[added.user], _previous(added.time[by_user], is_first))
        is_users_first[by_user] = is_first & (np.bincount(pairs.user, minlength=added.n_users)[added.user] == 0)

        user = added.user if users is None else users[added.user]
        clicks = cls(
            user, added.item, added.time, strength, strength_before, time_before, user_time_before, is_users_first
        )
        return clicks[np.argsort(added.time, kind="stable")]

    def __len__(self) -> int:
        return len(self.item)

    def __getitem__(self, rows: Array | slice) -> Self:
        return type(self)(*(getattr(self, each.name)[rows] for each in fields(self)))


def _previous(times: Array, is_first: Array) -> Array:
    return np.where(is_first, np.nan, np.roll(times, 1))


@dataclass(frozen=True, eq=False)
class LatestClicks:
    """The newest click of each of the most recent user-item pairs, oldest first.

    An instant is kept whole or not at all, so the result does not depend on the order of arrival.
    """

    NONE: ClassVar["LatestClicks"]

    user: Array
    item: Array
    time: Array
    after: float  # every pair with a click that is newer than this is here

    def advanced(self, user: Array, item: Array, time: Array) -> Self:
        user, item, time = map(np.append, self._columns, (user, item, time))
        order = np.flatnonzero(time > self.after)
        order = order[np.argsort(time[order], kind="stable")]
        pair_codes = user[order] << 32 | item[order]
        by_pair = np.argsort(pair_codes, kind="stable")
        order = np.delete(order, by_pair[:-1][~starts_run(pair_codes[by_pair])[1:]])
        after = time[order[-MOST_LATEST - 1]] if len(order) > MOST_LATEST else self.after
        order = order[time[order] > after]
        return type(self)(user[order], item[order], time[order], after)

    @classmethod
    def from_pairs(cls, pairs: Events) -> "LatestClicks":
        """Select from distinct pairs without sorting all of them."""
        times = pairs.time[np.isfinite(pairs.time)]
        after = np.partition(times, -MOST_LATEST - 1)[-MOST_LATEST - 1] if len(times) > MOST_LATEST else -np.inf
        newest = pairs[pairs.time > after]
        return replace(cls.NONE, after=after).advanced(newest.user, newest.item, newest.time)

    def renumbered(self, codes: Array) -> Self:
        is_kept = codes != UNKNOWN
        return replace(self, user=self.user[is_kept], item=codes[is_kept], time=self.time[is_kept])

    @property
    def _columns(self) -> tuple[Array, Array, Array]:
        return self.user, self.item, self.time


LatestClicks.NONE = LatestClicks(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0), -np.inf)
