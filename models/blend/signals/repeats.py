"""Signals from the user's own earlier purchases of an item: how many, how lately, and whether it is due again."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Self

import numpy as np

from thawline.models.blend.scores import Scores, SparseScores
from thawline.models.blend.signals.base import Askers, HistorySignal, Signal
from thawline.warehouse.dataset import Array, Events
from thawline.warehouse.state.trends import decay

PRIOR_INTERVALS = 2  # of the usual length, which an item's or a user's own are averaged with
A_SECOND = 1 / 86_400


class _OfOwnItems(Signal):
    @abstractmethod
    def values(self, askers: Askers) -> Array:
        """[pairs]: of the items that the users have."""

    @property
    def family(self) -> Hashable:
        return _OfOwnItems

    def scores(self, askers: Askers, *others: Self) -> Scores:
        values = np.array([each.values(askers) for each in (self, *others)])
        return SparseScores(*askers.stacked(values, askers.events.pairs.item), len(askers))


@dataclass(frozen=True)
class OwnPurchases(_OfOwnItems, HistorySignal):
    def values(self, askers: Askers) -> Array:
        return self.history(askers)


@dataclass(frozen=True)
class Habit(_OfOwnItems):
    """Every purchase counts, fading with its own age."""

    half_life: float

    def values(self, askers: Askers) -> Array:
        steps = askers.sequences
        return askers.summed_steps(decay(askers.present[steps.user] - steps.time, self.half_life))


@dataclass(frozen=True)
class BasketShare(_OfOwnItems):
    """The share of the user's steps that held the item, since they first had it."""

    def values(self, askers: Askers) -> Array:
        (steps, pairs), since_first = askers.step_entries, np.zeros(len(askers.events.pairs), np.int64)
        np.maximum.at(since_first, pairs, askers.sequences.back[steps])
        return np.bincount(pairs, minlength=len(since_first)) / (since_first + 5)


@dataclass(frozen=True)
class Due(_OfOwnItems):
    """The time since the user last had the item, in usual intervals between two purchases of it."""

    log_intervals: Array  # [trained items + 1]: over all users; the last is for a new item
    is_personal: bool = False  # whether the user's own intervals count most

    @classmethod
    def fit(cls, events: Events) -> Self:
        rows, intervals = _log_intervals(events)
        overall = intervals.mean() if len(rows) else 0.0
        return cls(_means(events.item[rows], intervals, np.full(events.n_items + 1, overall)).astype(np.float32))

    def values(self, askers: Askers) -> Array:
        events, pairs = askers.events, askers.events.pairs
        usual = self.log_intervals[pairs.item.clip(max=len(self.log_intervals) - 1)]
        if self.is_personal:
            rows, intervals = _log_intervals(events)
            usual = _means(np.searchsorted(pairs.pair_codes, events.pair_codes[rows]), intervals, usual)
        waited = np.nan_to_num(askers.present[pairs.user] - pairs.time) + A_SECOND
        return np.asarray(np.log1p(waited / np.exp(usual)))


def _log_intervals(events: Events) -> tuple[Array, Array]:
    """The rows that repeat a user's earlier purchase, and the log of the days since that one."""
    rows = np.flatnonzero(events.weight > 0)
    days = np.diff(events.time[rows])
    is_repeat = (np.diff(events.pair_codes[rows]) == 0) & (days > 0)
    return rows[1:][is_repeat], np.log(days[is_repeat])


def _means(groups: Array, values: Array, priors: Array) -> Array:
    totals = np.bincount(groups, values, len(priors)) + PRIOR_INTERVALS * priors
    return np.asarray(totals / (np.bincount(groups, minlength=len(priors)) + PRIOR_INTERVALS))
