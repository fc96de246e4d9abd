"""The users for an item: those whose items are near it, and then those who are like the best of them."""

from dataclasses import dataclass
from functools import reduce
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_array

from thawline.models.lists import Ranking
from thawline.serving.fitted import Fitted
from thawline.serving.request import route_names
from thawline.serving.similar import ItemSpace
from thawline.warehouse.dataset import UNKNOWN, Array, Events, row_sizes, sparse
from thawline.warehouse.matrices import best_columns, blocks, scale_columns
from thawline.warehouse.state.histories import Histories, IndexedLog
from thawline.warehouse.state.trends import decay
from thawline.warehouse.tables import GUEST

NEAREST_ITEMS = 2_000
ACTIVITY = 0.15  # a user's score is divided by this power of their number of items
LEADERS, LIKE_THE_LEADERS = 30, 0.5  # users, and the weight of being like them
AWAY = 0.1  # a user who has been away for this share of the log's span counts half
LEAST_PRESENCE = 0.05
ROUNDING_TOLERANCE = 1e-4  # relative; a smaller excess is float32 rounding error
ACTIVITY_WEIGHT = 1e-4  # orders the users of whom nothing else speaks


@dataclass(frozen=True)
class _Stored:
    """What is read of a snapshot of the log."""

    clicks: csr_array  # [users, items], binary, so that no number of repeats makes one user outweigh the others
    fans: csr_array  # its transpose
    last_times: Array
    first_time: float

    @classmethod
    def of(cls, events: Events) -> Self:
        pairs, last_times = events.pairs, np.full(events.n_users, np.nan)
        np.fmax.at(last_times, pairs.user, pairs.time)
        first_time = np.nanquantile(pairs.time[:: len(pairs) // 10_000 + 1], 0.01) if pairs.has_times else np.nan
        clicks = pairs.matrix()
        return cls(clicks, clicks.T.tocsr(), last_times, float(first_time))


_STORED: WeakKeyDictionary[IndexedLog, _Stored] = WeakKeyDictionary()


class Audiences:
    """Users and items go by their numbers in the live histories. The cost is that of the nearest items' users."""

    def __init__(self, fitted: Fitted) -> None:
        histories = fitted.encoded.likings
        log = histories.snapshot
        if (stored := _STORED.get(log)) is None:
            stored = _STORED[log] = _Stored.of(log.events)
        self.space, self.histories = ItemSpace.of(fitted), fitted.encoded.state.histories
        self.logged = fitted.encoded.items.places_in(histories.items)
        self.shape = len(histories.users), len(histories.items)
        posted = _posted(histories)
        recent = sparse(posted.user, posted.item, self.shape)
        self.clicks = _widened(stored.clicks, self.shape), recent
        self.fans = _widened(stored.fans, self.shape[::-1]), recent.T.tocsr()
        n_items, self.n_fans = (row_sizes(old) + row_sizes(new) for old, new in (self.clicks, self.fans))
        self.n_items = np.float32(n_items.clip(min=1))
        self.activity_shares = np.float32(n_items / max(n_items.sum(), 1))
        self.is_reachable = (n_items > 0) & ~histories.users.known.str.starts_with(GUEST).to_numpy()

        last_times = np.append(stored.last_times, np.full(self.shape[0] - len(log.users), np.nan))
        np.fmax.at(last_times, posted.user, posted.time)
        now = fitted.encoded.trends.now
        half_life = max(float(np.nan_to_num(AWAY * (now - stored.first_time))), 0)
        self.presence = np.float32(LEAST_PRESENCE + (1 - LEAST_PRESENCE) * decay(now - last_times, half_life))

    def top_k(self, items: Array, k: int) -> Ranking:
        """Never a guest, nor a user from whom the item is hidden."""
        ranking = Ranking.empty(len(items), k := min(k, self.shape[0]))
        for rows in blocks(len(items) if k else 0, width=max(self.shape[0], len(self.logged))):
            scores = np.where(self.is_reachable, self._scores(items[rows]), np.float32(-np.inf))
            logged = self.logged[items[rows]]
            own = self.histories.of_items(logged[logged != UNKNOWN])
            places = np.zeros(self.shape[1] + 1, np.int64)
            places[logged] = np.arange(len(rows))
            scores[places[own.item[own.hide]], own.user[own.hide]] = -np.inf
            ranking.scores[rows], best = best_columns(scores, k)
            ranking.items[rows] = np.where(ranking.scores[rows] > -np.inf, best, UNKNOWN)
        return ranking

    def routes(self, items: Array) -> Array:
        has_users = np.append(self.n_fans > 0, False)[self.logged[items]]
        return route_names(has_users, self.space.has_profile[items])

    def _scores(self, items: Array) -> Array:
        cosines = self.space.cosines(items).clip(min=0)
        cosines[np.arange(len(items)), items] = 1  # its own users count, even if they came a minute ago
        near = _largest(cosines * cosines * (self.logged != UNKNOWN), NEAREST_ITEMS)
        near = csr_array(
            (near.data, self.logged[near.indices].astype(np.int32), near.indptr), shape=(len(items), self.shape[1])
        )
        scores = _unit_maximum(self._compute_excess(near) * self.n_items**-ACTIVITY)

        lengths = np.sqrt(self.n_items)
        tastes = scale_columns(
            _product(_largest(scores / lengths, LEADERS, by=scores), self.clicks), 1 / self.n_fans.clip(min=1)
        )
        scores += LIKE_THE_LEADERS * _unit_maximum(self._compute_excess(tastes) / lengths)
        return np.asarray((scores + ACTIVITY_WEIGHT * self.n_items / self.n_items.max()) * self.presence, np.float32)

    def _compute_excess(self, item_weights: csr_array) -> Array:
        """Return, for each row of `item_weights` and each user, the weight of the user's items in excess of chance.

        Chance is proportional to the user's number of items, so buying a lot of everything earns no score.
        """
        observed = _product(item_weights, self.fans).toarray()
        expected = observed.sum(axis=1, keepdims=True) * self.activity_shares
        return np.asarray(np.where(observed > (1 + ROUNDING_TOLERANCE) * expected, observed - expected, 0))


def _posted(histories: Histories) -> Events:
    rows = reduce(Events.stacked, histories.runs, histories.snapshot.events[:0])
    return rows[rows.weight > 0]


def _widened(matrix: csr_array, shape: tuple[int, int]) -> csr_array:
    offsets = np.pad(matrix.indptr, (0, shape[0] - matrix.shape[0]), mode="edge")
    return csr_array((matrix.data, matrix.indices, offsets), shape=shape)


def _product(weights: csr_array, parts: tuple[csr_array, csr_array]) -> csr_array:
    return weights @ parts[0] + weights @ parts[1]


def _largest(values: Array, count: int, by: Array | None = None) -> csr_array:
    """Each row's positive values in the columns where `by`, by default the values, is highest."""
    highest, columns = best_columns(values if by is None else by, min(count, values.shape[1]))
    rows, places = np.nonzero(highest > 0)
    return sparse(rows, columns[rows, places], values.shape, values[rows, columns[rows, places]])


def _unit_maximum(values: Array) -> Array:
    return np.asarray(values / values.max(axis=1, keepdims=True).clip(min=1e-30))
