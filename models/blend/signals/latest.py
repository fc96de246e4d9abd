"""Signals from everyone's latest clicks. They know an item from its first reader on, long before any training does."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np

from thawline.models.blend.scores import ProductScores, Scores
from thawline.models.blend.signals.base import Askers, HistorySignal, Signal
from thawline.models.blend.signals.collaborative import Factors
from thawline.models.blend.window import Window, WindowScores
from thawline.warehouse.dataset import Array, Dataset, places_in, row_sizes
from thawline.warehouse.matrices import unit_vectors

MOST_READERS = 50_000  # the users who came last, whose tastes are kept
FEW_ITEMS = 3  # a taste that rests on so few counts about half


class _OfWindow(Signal):
    """The same for every user."""

    @abstractmethod
    def values(self, window: Window) -> Array:
        """[items + 1]"""

    @property
    def family(self) -> Hashable:
        return _OfWindow

    def scores(self, askers: Askers, *others: Self) -> Scores:
        def table(window: Window) -> Array:
            return window.kept((self, *others), lambda: np.array([[each.values(window)] for each in (self, *others)]))

        windows = ((users, Window.of(trends.latest)) for trends, users in askers.moments)
        return WindowScores([(users, window.items, table(window)) for users, window in windows])


@dataclass(frozen=True)
class Pulse(_OfWindow):
    """An item's latest readers, fading."""

    half_life: float  # in clicks, of anyone
    counts_repeats: bool = False  # unused; part of the stored format

    def values(self, window: Window) -> Array:
        return window.by_item(window.faded(self.half_life))


@dataclass(frozen=True)
class Recency(_OfWindow):
    """How lately an item had its first click, or its last."""

    of_first: bool

    def values(self, window: Window) -> Array:
        return np.asarray(1 / (1 + window.extreme(np.maximum if self.of_first else np.minimum, window.age, np.inf)))


class _OfWindowAndUser(Signal):
    @abstractmethod
    def values(self, window: Window, askers: Askers, users: range) -> Array:
        """[users, items + 1]"""

    @property
    def family(self) -> Hashable:
        return _OfWindowAndUser

    def scores(self, askers: Askers, *others: Self) -> Scores:
        moments = []
        for trends, users in askers.moments:
            window = Window.of(trends.latest)
            values = [each.values(window, askers, users) for each in (self, *others)]
            moments.append((users, window.items, np.array(values, np.float32)))
        return WindowScores(moments)


@dataclass(frozen=True)
class SinceLastVisit(_OfWindowAndUser):
    """1 for an item that has appeared since the user's last click, and 0 for one that they may have passed over."""

    def values(self, window: Window, askers: Askers, users: range) -> Array:
        first = window.kept("first times", lambda: window.extreme(np.minimum, window.time, -np.inf))
        return np.asarray(np.tanh(4 * (first - askers.last_times[users.start : users.stop, None])) / 2 + 0.5)


@dataclass(frozen=True)
class LatestTransitions(_OfWindowAndUser, HistorySignal):
    """What others lately had right after the user's items or, with a `step` of -1, right before them."""

    step: int

    def values(self, window: Window, askers: Askers, users: range) -> Array:
        pairs, (steps, votes), way = askers.events.pairs, window.steps, slice(None, None, self.step)
        own, had = (
            slice(*pairs.user.searchsorted([users.start, users.stop])),
            np.zeros((steps.shape[1], len(users)), np.float32),
        )
        had[places_in(window.items, pairs.item[own]), pairs.user[own] - users.start] = self.history(askers)[own]
        has_next = window.kept("has next", lambda: ~window.starts_user[window.starts_step][1:, None])
        matches = steps @ had
        shifted = np.zeros_like(matches)
        shifted[way][1:] = matches[way][:-1] * has_next[way]
        return np.asarray(votes @ shifted).T


@dataclass(frozen=True, eq=False)
class ReadersTastes(_OfWindowAndUser):
    """How like the user an item's latest readers are, by all that they had at training."""

    of_history: Array  # [trained items, rank]
    item_weights: Array
    readers: Array  # sorted codes of trained users
    tastes: Array  # [readers + 1, rank]
    measure: Literal["sum", "mean", "lately", "first"] = "sum"

    @classmethod
    def fit(cls, dataset: Dataset, factors: Factors) -> Self:
        pairs, last_times = dataset.events.pairs, np.zeros(dataset.n_users)
        np.fmax.at(last_times, pairs.user, pairs.time)
        readers = np.sort(np.argsort(-last_times, kind="stable")[:MOST_READERS])
        weights = (dataset.events.strength.sum(axis=0) + 10) ** 0.25  # which undo the factors' damping of popular items
        clicks = dataset.events.strength[readers]
        tastes = _tastes(clicks @ (factors.of_history * weights[:, None]), row_sizes(clicks))
        return cls(factors.of_history, weights, readers, np.pad(tastes, ((0, 1), (0, 0))))

    def without_users(self, users: Array) -> Self:
        return replace(self, tastes=self.tastes * np.append(~np.isin(self.readers, users), False)[:, None])

    def values(self, window: Window, askers: Askers, users: range) -> Array:
        def likeness() -> Array:
            """[the window's users, these users]"""
            of_readers = window.kept(
                self, lambda: self.tastes[places_in(self.readers, window.user[window.starts_user])]
            )
            return np.asarray(
                of_readers @ askers.kept("tastes", lambda: self._of_askers(askers))[users.start : users.stop].T
            )

        alike = askers.kept(("likeness", users), likeness)
        votes = window.kept(self.measure, lambda: window.votes(window.starts_user, self._weights(window)))
        return np.asarray(votes @ (np.maximum(alike, 0) ** 2 if self.measure == "lately" else alike)).T

    def _weights(self, window: Window) -> Array:
        if self.measure == "first":
            is_first = window.age == window.extreme(np.maximum, window.age, 0)[window.place]
            return np.asarray(is_first / window.by_item(is_first)[window.place])
        weights = window.faded(25 if self.measure == "lately" else 200)
        return np.asarray(
            weights / (window.by_item(weights)[window.place] + 0.3) if self.measure == "mean" else weights
        )

    def _of_askers(self, askers: Askers) -> Array:
        pairs = askers.events.pairs
        weights = np.log2(1 + pairs.weight) * self.item_weights.take(pairs.item, mode="clip")
        return _tastes(askers.matrix(weights[None], len(self.of_history)) @ self.of_history, askers.n_items)


def _tastes(sums: Array, n_items: Array) -> Array:
    return np.asarray(unit_vectors(sums) * np.sqrt(n_items / (n_items + FEW_ITEMS))[:, None], np.float32)


@dataclass(frozen=True)
class IsTrained(Signal):
    """Tells the ranker for live events whether the other signals' silence means anything."""

    ones: Array  # [trained items, 1]

    def scores(self, askers: Askers, *others: Self) -> Scores:
        return ProductScores(np.ones((len(askers), 1), np.float32), self.ones, len(askers))
