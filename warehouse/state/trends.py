"""What all users did lately: a log's present, counters for each item, and the latest clicks.

A click costs the same in any catalogue. Counters are settled as of one moment, and decay only when they are read. The
clicks since then are kept beside them, until there are enough to be worth settling too.
"""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import Any, Self

import numpy as np

from thawline.warehouse.dataset import UNKNOWN, Array, Events, places_in
from thawline.warehouse.matrices import leading, stack_rows
from thawline.warehouse.state.clicks import Clicks, LatestClicks, compute_pair_strength

NEWEST_USERS = 200  # whose last times settle `latest_time`
USERS_A_STRAY = 20
LEAST_DECAY = 1e-6  # added to a decay, so that old items keep their order
FEWEST_UNSETTLED, ITEMS_AN_UNSETTLED = 256, 100  # clicks
LEADERS = 2_000  # items that are kept in order; a request that allows few of them sorts its own

# From each item's strength at a half-life to the same after some change. The first step starts from nothing.
type Step = Callable[[Array, float], Array]


def latest_time(last_times: Array) -> Any:
    """A log's present, from each user's last time: the newest, unless a few users lie far ahead of the rest.

    One wrong clock would otherwise age every other row. The NEWEST_USERS latest times give the same result as all do.
    """
    newest = np.sort(last_times)[::-1][:NEWEST_USERS]
    strays = len(newest) // USERS_A_STRAY
    # Those few may lead by as long as it took four times as many to come before them.
    lead = newest[strays] - newest[5 * strays]
    return newest[newest <= newest[strays] + lead][0]


def decay(age: Array | float, half_life: Array | float) -> Array:
    """1 for a row that has no time, or that lies ahead, and for a half-life of 0."""
    return np.asarray(np.exp2(np.fmax(age, 0) / np.where(half_life, -half_life, np.inf)))


@dataclass(frozen=True, eq=False)
class Shares:
    """Each item's share of all strength, at several half-lives. Only the items that are asked about are worked out."""

    table: Array  # [strengths, items + 1]; the last column is empty, and stands for any later item
    leaders: Array  # [half-lives, LEADERS]: by `table` alone, best first
    mix: Array  # [half-lives, strengths]
    touched: Array  # sorted
    extra: Array  # [half-lives, touched + 1]

    @classmethod
    def fixed(cls, shares: list[Array]) -> Self:
        table, leaders = np.pad(shares, ((0, 0), (0, 1))), np.stack([leading(each, LEADERS) for each in shares])
        return cls(table, leaders, np.eye(len(table)), np.empty(0, np.int64), np.zeros((len(table), 1)))

    def of(self, items: Array) -> Array:
        shares = self.mix @ self.table.take(items, axis=1, mode="clip") + self.extra[:, places_in(self.touched, items)]
        return np.asarray(np.maximum(shares, 0), np.float32)

    @cached_property
    def highest(self) -> Array:
        """[half-lives]"""
        return np.asarray(self.of(np.append(self.leaders[:, 0], self.touched)).max(axis=1))


@dataclass(frozen=True, eq=False)
class _Settled:
    """Its arrays end in an empty entry, which stands for any later item."""

    until: float
    counts: Array  # [4, items + 1], as in `Trends.counts`
    steps: tuple[Step, ...]
    strengths: dict[float, Array] = field(default_factory=dict)
    tables: dict[tuple[float, ...], tuple[Array, Array, Array]] = field(default_factory=dict)

    def strength(self, half_life: float) -> Array:
        """Each item's pairs, decayed to `until`."""
        if half_life not in self.strengths:
            self.strengths[half_life] = reduce(lambda so_far, step: step(so_far, half_life), self.steps, np.empty(0))
        return self.strengths[half_life]

    def table(self, half_lives: tuple[float, ...]) -> tuple[Array, Array, Array]:
        """The strengths with no decay and at each half-life, their totals, and each half-life's leaders."""
        if half_lives not in self.tables:
            table = np.stack([self.strength(each) for each in (0, *half_lives)])
            leaders = [leading((each + LEAST_DECAY * table[0])[:-1].astype(np.float32), LEADERS) for each in table[1:]]
            self.tables[half_lives] = table, table.sum(axis=1), np.stack(leaders)
        return self.tables[half_lives]

    def then(self, until: float, counts: Array, step: Step) -> Self:
        strengths = {half_life: step(each, half_life) for half_life, each in list(self.strengths.items())}
        return type(self)(until, counts, (*self.steps, step), strengths)


@dataclass(frozen=True, eq=False)
class Trends:
    """Of the rows with weight."""

    n_users: int
    last_times: Array  # of the newest users
    latest: LatestClicks
    settled: _Settled
    unsettled: Clicks
    _shares: dict[tuple[float, ...], Shares] = field(default_factory=dict, init=False)

    @classmethod
    def of(cls, log: Events) -> Self:
        clicks, pairs = log if (log.weight > 0).all() else log[log.weight > 0], log.pairs
        counts, last_times = _no_counts(log.n_items), np.full(log.n_users, np.nan)
        if log.has_times:
            np.fmax.at(last_times, pairs.user, pairs.time)
        last_times = _newest(last_times)
        now = _now(last_times)

        # A pair that lies ahead starts to decay only when the present reaches it, so it stays unsettled.
        ahead = np.flatnonzero(pairs.time > now)
        ahead = ahead if len(ahead) <= FEWEST_UNSETTLED // 2 else ahead[:0]
        unsettled = Clicks.of(pairs[:0], pairs[ahead])
        counts[:2] = [np.bincount(each.item, minlength=log.n_items + 1) for each in (pairs, clicks)]
        counts[:2] -= np.bincount(unsettled.item, minlength=log.n_items + 1)
        if log.has_times:
            np.fmin.at(counts[2], clicks.item, clicks.time)
            np.fmax.at(counts[3], pairs.item, pairs.time)

        def strength(_: Array, half_life: float) -> Array:
            strengths = compute_pair_strength(pairs.weight) * (decay(now - pairs.time, half_life) if half_life else 1)
            strengths[ahead] = 0
            return np.bincount(pairs.item, strengths, pairs.n_items + 1).astype(float)

        n_users = int(np.count_nonzero(np.diff(pairs.user, prepend=UNKNOWN)))
        latest = LatestClicks.from_pairs(pairs)
        return cls(n_users, last_times, latest, _Settled(now, counts, (strength,)), unsettled)

    @cached_property
    def now(self) -> float:
        """In days since 1970; NaN for a log with no times."""
        return _now(self.last_times)

    def has_advanced_past(self, time: float) -> bool:
        """Return whether `now` is after `time`, in days, by the clicks of more than one user."""
        return bool(self.now > time and len(self.last_times) > 1 and self.last_times[-2] > time)

    def counts(self, items: Array) -> Array:
        """[4, items]: each one's users, its clicks, and the times of its first and last, which may be NaN."""
        touched, since = self._counts_since
        return _combined(self.settled.counts.take(items, axis=1, mode="clip"), since[:, places_in(touched, items)])

    def clicked(self, n_items: int) -> Array:
        """[items]: whether each has a user."""
        is_clicked, settled = np.zeros(n_items, bool), self.settled.counts[0, :n_items] > 0
        is_clicked[: len(settled)], is_clicked[self.unsettled.item] = settled, True
        return is_clicked

    def popularity(self, half_life: float, n_items: int) -> Array:
        """Each item's users as a share of all users, where a click counts half after `half_life` days."""

        def strength(half_life: float) -> Array:
            return _with_clicks(
                self.settled.strength(half_life), self.settled.until, self.unsettled, self.now, half_life
            )

        strengths = strength(half_life) + (LEAST_DECAY * strength(0) if half_life and len(self.last_times) else 0)
        return np.asarray(_widened(strengths, n_items)[:n_items] / max(self.n_users, 1), np.float32)

    def shares(self, half_lives: tuple[float, ...]) -> Shares:
        """In proportion to `popularity`, and summing to 1."""
        if half_lives not in self._shares:
            (table, totals, leaders), (touched, places) = self.settled.table(half_lives), self._touched
            every = np.array([0, *half_lives])
            gains = _gains(self.unsettled, self.now, every[:, None])
            extra = np.stack([np.bincount(places, each, len(touched) + 1) for each in gains])
            factors, floored = decay(self.now - self.settled.until, every), np.eye(len(every))[1:]
            floored[:, 0] = LEAST_DECAY * (every[1:] > 0)
            floored /= np.maximum(floored @ (totals * factors + extra.sum(axis=1)), 1e-30)[:, None]
            self._shares[half_lives] = Shares(table, leaders, floored * factors, touched, floored @ extra)
        return self._shares[half_lives]

    def advanced(self, clicks: Clicks) -> Self:
        if not len(clicks):
            return self
        times = Counter([*self.last_times.tolist(), *np.fmax(clicks.time, clicks.user_time_before).tolist()])
        times.subtract(clicks.user_time_before.tolist())
        trends = replace(
            self,
            n_users=self.n_users + int(clicks.is_users_first.sum()),
            last_times=_newest(np.array(list(times.elements()))),
            latest=self.latest.advanced(clicks.user, clicks.item, clicks.time),
            unsettled=stack_rows(self.unsettled, clicks),
        )
        most = max(FEWEST_UNSETTLED, self.settled.counts.shape[1] // ITEMS_AN_UNSETTLED)
        return trends._settled() if len(trends.unsettled) > most else trends

    def renumbered(self, new_codes: Callable[[Array], Array]) -> Self:
        """`new_codes` gives items' new numbers, or UNKNOWN."""

        def moved(counter: Array) -> Array:
            codes = new_codes(np.arange(counter.shape[-1] - 1))
            sources = np.full(codes.max(initial=UNKNOWN) + 2, -1)
            sources[codes[codes != UNKNOWN]] = np.flatnonzero(codes != UNKNOWN)
            return counter.take(sources, axis=-1)

        settled = self.settled.then(self.settled.until, moved(self.settled.counts), lambda strength, _: moved(strength))
        unsettled = replace(self.unsettled, item=new_codes(self.unsettled.item))
        latest = self.latest.renumbered(new_codes(self.latest.item))
        return replace(self, settled=settled, unsettled=unsettled[unsettled.item != UNKNOWN], latest=latest)

    def _settled(self) -> Self:
        now, until = self.now, self.settled.until
        is_ahead = np.fmax(self.unsettled.time, self.unsettled.time_before) > now
        is_ahead &= is_ahead.sum() <= FEWEST_UNSETTLED // 2
        clicks = self.unsettled[~is_ahead]
        counts = _widened(self.settled.counts, clicks.item.max(initial=0) + 1)
        _count(counts, clicks, clicks.item)
        settled = self.settled.then(
            now, counts, lambda each, half_life: _with_clicks(each, until, clicks, now, half_life)
        )
        return replace(self, settled=settled, unsettled=self.unsettled[is_ahead])

    @cached_property
    def _touched(self) -> tuple[Array, Array]:
        """The items of the unsettled clicks, and each click's place among them."""
        return np.unique(self.unsettled.item, return_inverse=True)

    @cached_property
    def _counts_since(self) -> tuple[Array, Array]:
        touched, places = self._touched
        counts = _no_counts(len(touched))
        _count(counts, self.unsettled, places)
        return touched, counts


def _no_counts(n_items: int) -> Array:
    return np.repeat([[0], [0], [np.nan], [np.nan]], n_items + 1, axis=1)


def _count(counts: Array, clicks: Clicks, columns: Array) -> None:
    np.add.at(counts[0], columns, np.float64(clicks.strength_before == 0))
    np.add.at(counts[1], columns, 1.0)
    np.fmin.at(counts[2], columns, clicks.time)
    np.fmax.at(counts[3], columns, clicks.time)


def _combined(counts: Array, others: Array) -> Array:
    return np.vstack([counts[:2] + others[:2], np.fmin(counts[2], others[2]), np.fmax(counts[3], others[3])])


def _widened(counter: Array, n_items: int) -> Array:
    """A copy that has at least so many items."""
    return counter.take(np.arange(max(n_items + 1, counter.shape[-1])), axis=-1, mode="clip")


def _gains(clicks: Clicks, now: float, half_life: Array | float) -> Array:
    """A pair counts by its whole weight and its last time, so a repeat takes the place of what it counted before."""
    after = clicks.strength * decay(now - np.fmax(clicks.time, clicks.time_before), half_life)
    return np.asarray(after - clicks.strength_before * decay(now - clicks.time_before, half_life))


def _with_clicks(strength: Array, until: float, clicks: Clicks, now: float, half_life: float) -> Array:
    strength = _widened(strength, clicks.item.max(initial=0) + 1) * decay(now - until, half_life)
    np.add.at(strength, clicks.item, _gains(clicks, now, half_life))
    return strength.clip(min=0)


def _newest(times: Array) -> Array:
    return np.sort(times[np.isfinite(times)])[-NEWEST_USERS:].copy()


def _now(last_times: Array) -> float:
    return float(latest_time(last_times)) if len(last_times) else np.nan
