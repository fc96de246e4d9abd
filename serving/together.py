"""What completes a basket: the other items of the past baskets that are most like it, and the user's own habits."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
from scipy.sparse import csr_array

from thawline.serving.fitted import Fitted
from thawline.serving.request import route_names
from thawline.serving.similar import ItemSpace
from thawline.warehouse.dataset import Array, Events, row_sizes, sparse
from thawline.warehouse.matrices import blocks, column_sizes, entries_of, entry_rows, leading, scale_columns, take_rows
from thawline.warehouse.state.histories import IndexedLog

NEAREST_BASKETS = 2_000
SHARPNESS = 3  # the power of a basket's overlap, so that two shared items count for far more than one
RARITY = 0.25  # an item's weight in an overlap falls with this power of its users
SUPPORT_SHRINKAGE = 2  # a candidate that n users had in those baskets keeps (n - 1) / (n - 1 + this) of its score
LATELY = 0.05  # the newest share of baskets, which says what is in season
OWN_WEIGHT, OWN_HALF_LIFE = 0.3, 10  # of the user's own baskets beside everyone's, and in baskets
POPULARITY_WEIGHT = 0.01
STAND_INS = 10  # the items nearest to one that has been in no basket
LEAST_SHARED = 0.2  # of the rows must have another in their visit, or each user's whole history is one basket

_BASKETS: WeakKeyDictionary[IndexedLog, "Baskets"] = WeakKeyDictionary()


@dataclass(frozen=True)
class Baskets:
    """A log's baskets of two items or more, newest first, in its own numbering."""

    members: csr_array  # [baskets, items]
    holders: csr_array  # the same, by item
    owners: Array  # the user of each basket
    user_counts: Array  # of each item: the distinct users who had it in a basket
    momentum: Array  # each item's share of the newest baskets' users, over its share of all

    @classmethod
    def of(cls, log: IndexedLog) -> "Baskets":
        if (found := _BASKETS.get(log)) is None:
            found = _BASKETS[log] = cls._make(log.events)
        return found

    @classmethod
    def _make(cls, events: Events) -> Self:
        members, owners = _visits(events)
        sizes = row_sizes(members)
        is_by_visit = sizes[sizes > 1].sum() >= LEAST_SHARED * members.nnz
        if not is_by_visit:
            members, owners = events.pairs.matrix(), np.arange(events.n_users)
        is_kept = row_sizes(members) > 1
        members, owners = members[is_kept], owners[is_kept]
        holders, count = members.T.tocsr(), members.shape[0]
        by_user = sparse(owners, np.arange(count), (events.n_users, count))
        user_baskets = by_user @ members  # [users, items]: basket counts
        user_counts = column_sizes(user_baskets)
        if not (is_by_visit and events.has_times and count):
            return cls(members, holders, owners, user_counts, np.ones(events.n_items))
        # Each user's baskets have a total weight of 1, both in an item's count and in the passing of time.
        basket_weights = 1 / row_sizes(by_user)[owners]
        ages = basket_weights.cumsum() - basket_weights
        recency = np.exp(-ages / (LATELY * basket_weights.sum()))
        recent = (scale_columns(by_user, recency) @ members).multiply(user_baskets.power(-1)).sum(axis=0)
        momentum = (recent + 1) / (user_counts * np.average(recency, weights=basket_weights) + 1)
        return cls(members, holders, owners, user_counts, momentum)

    def beside(self, items: Array, weights: Array) -> Array:
        """Return each item's share of the baskets nearest to `items`, shrunk by the number of users behind it."""
        baskets, votes = self._find_nearest_baskets(items, weights)
        users, owner_rows = np.unique(self.owners[baskets], return_inverse=True)
        votes_by_user = sparse(owner_rows, np.arange(len(baskets)), (len(users), len(baskets)), votes)
        item_votes = votes_by_user @ take_rows(self.members, baskets)  # [users, items]
        candidates = item_votes.indices
        other_users = column_sizes(item_votes)[candidates] - 1
        shares = _shares(item_votes.data * np.sqrt(self.momentum[candidates]))
        return np.bincount(candidates, shares * other_users / (other_users + SUPPORT_SHRINKAGE), len(self.momentum))

    def _find_nearest_baskets(self, items: Array, weights: Array) -> tuple[Array, Array]:
        """Return the baskets that overlap most with `items`, and their votes.

        One user's votes sum to the vote of their nearest basket, however many baskets they have.
        """
        offsets, entries = entries_of(self.holders, items)
        item_weights = weights * self.user_counts[items] ** -RARITY
        shared = np.bincount(self.holders.indices[entries], item_weights.repeat(np.diff(offsets)))
        baskets = (shared > 0).nonzero()[0]
        overlaps = shared[baskets] / np.sqrt(self.members.indptr[baskets + 1] - self.members.indptr[baskets])
        votes, users = overlaps**SHARPNESS, self.owners[baskets]
        max_votes = np.zeros(users.max(initial=-1) + 1)
        np.maximum.at(max_votes, users, votes)
        votes *= max_votes[users] / np.bincount(users, votes)[users]
        nearest = leading(votes, NEAREST_BASKETS)
        return baskets[nearest], votes[nearest]

    @cached_property
    def counts(self) -> Array:
        """Each item's baskets, and a last 0 for an item that the log lacks."""
        return np.append(row_sizes(self.holders), np.int64(0))

    @cached_property
    def popularity(self) -> Array:
        return _shares(self.user_counts * self.momentum)


def completions(fitted: Fitted, basket: Array, history: Events) -> tuple[Array, str]:
    """A score for each of the version's items, and what it rests on. `history` is of one user."""
    encoded = fitted.encoded
    log = encoded.likings.snapshot
    baskets, logged = Baskets.of(log), encoded.items.places_in(log.items)
    is_warm = baskets.counts[logged[basket]] > 0
    items, weights = basket[is_warm], np.ones(is_warm.sum())
    for rows in blocks(len(cold := basket[~is_warm]), width=len(logged)):
        for cosines in ItemSpace.of(fitted).cosines(cold[rows]) * (baskets.counts[logged] > 0):
            nearest = leading(cosines, STAND_INS)
            nearest = nearest[cosines[nearest] > 0]
            items, weights = np.append(items, nearest), np.append(weights, _shares(cosines[nearest] ** 2))

    evidence = baskets.beside(logged[items], weights)
    evidence[logged[basket[is_warm]]] = 0
    has_evidence = evidence.any()
    logged_scores = evidence + POPULARITY_WEIGHT * baskets.popularity
    scores = np.append(logged_scores, np.float64(0))[logged]
    if len(history):
        own, _ = _visits(history)
        np.add.at(scores, own.indices, OWN_WEIGHT * _shares(0.5 ** (entry_rows(own) / OWN_HALF_LIFE)))
    return np.asarray(scores, np.float32), route_names(
        np.array(has_evidence and is_warm.any()), np.array(has_evidence)
    ).item()


def _visits(events: Events) -> tuple[csr_array, Array]:
    """Return [visits, items], newest first, and each visit's user. A visit is a session, or else a user's day."""
    clicks = events if (events.weight > 0).all() else events[events.weight > 0]
    within_user = np.nan_to_num(clicks.time).astype(np.int64) % 2**32 + 2**32
    if clicks.session is not None:
        within_user = np.where(clicks.session != 0, clicks.session, within_user)
    keys, visit = np.unique((clicks.user.astype(np.int64) << 33) + within_user, return_inverse=True)
    times = np.full(len(keys), np.nan)
    np.fmax.at(times, visit, clicks.time)
    places = np.empty(len(keys), np.int64)
    places[np.argsort(-np.nan_to_num(times, nan=np.inf), kind="stable")] = np.arange(len(keys))
    users = np.empty(len(keys), np.int32)
    users[places] = keys >> 33
    return sparse(places[visit], clicks.item, (len(keys), clicks.n_items)), users


def _shares(values: Array) -> Array:
    return np.asarray(values / max(values.sum(), 1e-30))
