"""Signals and facts that are the same for every user. The live state moves them on."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from thawline.models.blend.indexes import Index
from thawline.models.blend.pairs import Cells, Choices, Pairs, joined
from thawline.models.blend.scores import Scores
from thawline.models.blend.signals.base import Askers, Signal
from thawline.warehouse.dataset import Array, Dataset, NewItems, row_sizes, starts_run
from thawline.warehouse.growing import appended, with_zeros
from thawline.warehouse.matrices import column_sizes, entry_rows
from thawline.warehouse.state.trends import LEADERS, Shares, Trends
from thawline.warehouse.storage.arrays import STORED_AS

LAST_ITEM = 2**31 - 1
SPARSE_QUANTILE = 0.05  # of the trained items' attribute counts; below it, the rankers have seen too few examples
MIN_ODDS_FACTOR = 0.05


@dataclass(frozen=True)
class Trend(Signal):
    """Each item's share of all clicks, old ones fading."""

    half_life: float
    shares: Array  # as training left them
    _stacked: dict[tuple[float, ...], Shares] = field(default_factory=dict, init=False, metadata={STORED_AS: None})

    @classmethod
    def of(cls, trends: Trends, half_life: float, n_items: int) -> Self:
        counts = trends.popularity(half_life, n_items)
        return cls(half_life, counts / max(counts.sum(), 1e-30))

    @property
    def family(self) -> Hashable:
        return Trend

    def scores(self, askers: Askers, *others: Self) -> Scores:
        half_lives = tuple(each.half_life for each in (self, *others))
        if askers.trends:
            return TrendScores([(trends.shares(half_lives), users) for trends, users in askers.moments])
        if half_lives not in self._stacked:
            self._stacked[half_lives] = Shares.fixed([each.shares for each in (self, *others)])
        return TrendScores([(self._stacked[half_lives], range(len(askers)))])


@dataclass(frozen=True)
class TrendScores(Scores):
    moments: list[tuple[Shares, range]]  # with the users who ask at each

    def of_pairs(self, pairs: Pairs) -> Array:
        offsets = pairs.offsets
        return np.hstack(
            [each.of(pairs.items[offsets[users.start] : offsets[users.stop]]) for each, users in self.moments]
        )

    def highest(self) -> Array:
        """[signals, users]"""
        return np.array([shares.highest for shares, _ in self.moments]).T.repeat(len(self.moments[0][1]), axis=1)

    def best(self, choices: Choices, counts: Array, index: Index | None = None, *, unclicked: bool = False) -> Cells:
        offers, barred = [], np.diff(choices.barred.offsets)
        for shares, users in self.moments:
            enough = counts.max() + barred[users.start : users.stop].max()
            pool = _likely_leaders(shares, choices, enough)
            # As one number, a share and its item sort in one quick pass, and ties go to the earlier item.
            keys = np.sort(shares.of(pool).view(np.int32).astype(np.int64) << 32 | LAST_ITEM - pool)[:, ::-1][
                :, :enough
            ]
            leaders = LAST_ITEM - (keys & LAST_ITEM)
            is_open = (choices.barred.places(np.array(users)[:, None, None], leaders) < 0) & (
                unclicked | (keys > LAST_ITEM)
            )
            rows, signals, places = (is_open & (is_open.cumsum(axis=2) <= counts[:, None])).nonzero()
            offers.append((rows + users.start, leaders[signals, places]))
        return joined(offers)


def _likely_leaders(shares: Shares, choices: Choices, count: int) -> Array:
    """Items among which are each signal's best choices. Only a click can have moved one up since it was settled."""
    if len(choices.items) <= 4 * count:
        return choices.items
    for depth in (2 * count, LEADERS):
        leaders = shares.leaders[:, :depth]
        if (is_choice := choices.has(leaders)).sum(axis=1).min() >= count:
            pool = np.sort(np.append(leaders[is_choice], shares.touched[choices.has(shares.touched)]))
            return pool[starts_run(pool)]
    return choices.items


@dataclass(frozen=True)
class ItemFacts:
    """What the trees know of an item besides its scores. Its peers are the trained items that share an attribute."""

    from_log: Array  # as training left them: each item's users, the ages of its first and last click, and its repeats
    from_attributes: Array  # how many it has, how popular its peers are, and how rare its rarest is
    is_backlog: Array  # [items]
    peers: Array  # [nodes]
    peers_users: Array  # [nodes]: their mean log number of users
    imputed_facts: Array | None = None  # the row of `from_attributes` for an item with no known attribute
    usual_attribute_counts: Array | None = None  # the minimum and the maximum

    @classmethod
    def of(cls, dataset: Dataset, trends: Trends) -> Self:
        attributes, from_log = (
            dataset.attributes("item"),
            _log_facts(trends.counts(np.arange(dataset.n_items)), trends.now),
        )
        peers = column_sizes(attributes)
        peers_users = (attributes.T @ from_log[:, 0] + from_log[:, 0].mean()) / (peers + 1)
        described, counts = _attribute_facts(attributes, peers, peers_users), row_sizes(attributes)
        imputed = np.zeros(described.shape[1], np.float32)
        imputed[1:] = described[counts > 0, 1:].sum(axis=0) / max(np.count_nonzero(counts), 1)
        described[counts == 0] = imputed
        usual_counts = np.quantile(counts, [SPARSE_QUANTILE, 1]).astype(np.float32)
        return cls(from_log, described, np.zeros(dataset.n_items, bool), peers, peers_users, imputed, usual_counts)

    def compute_outlier_penalty(self, items: Array, log_user_counts: Array) -> Array | float:
        """Return the log-odds to subtract for items with fewer or more known attributes than trained items have.

        The rankers cannot judge such a description. The odds fall in proportion to the shortfall or excess, and the
        penalty fades as the item gains users. `log_user_counts` is log(1 + users) for each of `items`.
        """
        if self.usual_attribute_counts is None:
            return 0.0
        counts = np.expm1(self.from_attributes[items, 0]) + MIN_ODDS_FACTOR
        ratios = counts / counts.clip(*(self.usual_attribute_counts + MIN_ODDS_FACTOR))
        return np.asarray(np.minimum(np.abs(np.log(ratios)), -np.log(MIN_ODDS_FACTOR)) * np.exp(-log_user_counts))

    def of_pairs(self, askers: Askers, pairs: Pairs) -> Array:
        """[facts, pairs]"""
        if not askers.trends:
            return np.hstack([self.from_log[pairs.items], self.from_attributes[pairs.items]]).T
        spans = ((trends, pairs.offsets[users.start], pairs.offsets[users.stop]) for trends, users in askers.moments)
        counts = np.hstack([trends.counts(pairs.items[start:end]) for trends, start, end in spans])
        return np.hstack([_log_facts(counts, askers.now[pairs.rows]), self.from_attributes[pairs.items]]).T

    def with_items(self, new: NewItems) -> Self:
        described = _attribute_facts(new.triples.attributes, self.peers, self.peers_users)
        if self.imputed_facts is not None:
            described[row_sizes(new.triples.attributes) == 0] = self.imputed_facts
        return replace(
            self,
            from_log=with_zeros(self.from_log, len(new)),
            from_attributes=appended(self.from_attributes, described),
            is_backlog=np.append(self.is_backlog, new.is_backlog),
        )

    def refreshed(self, trends: Trends) -> Self:
        if not self.is_backlog.any():
            return self
        return replace(self, is_backlog=self.is_backlog & ~trends.clicked(len(self.is_backlog)))


def _log_facts(counts: Array, now: Array | float) -> Array:
    """All 0 for an item with no clicks."""
    users, clicks = counts[:2]
    facts = np.vstack([users, np.fmax(now - counts[2:], 0), (clicks - users) / (users + 3)])
    return np.asarray(np.log1p(facts), np.float32).T


def _attribute_facts(attributes: csr_array, peers: Array, peers_users: Array) -> Array:
    rows, count = entry_rows(attributes), attributes.shape[0]
    sizes, users = peers[attributes.indices].clip(min=1), peers_users[attributes.indices]

    def mean(weights: Array) -> Array:
        return np.asarray(np.bincount(rows, weights * users, count) / np.bincount(rows, weights, count).clip(min=1e-30))

    def highest(values: Array) -> Array:
        by_row = np.zeros(count)
        np.maximum.at(by_row, rows, values)
        return by_row

    facts = [np.log1p(row_sizes(attributes)), mean(attributes.data), mean(attributes.data * sizes**-0.5)]
    return np.asarray(np.column_stack([*facts, highest(users), highest(1 / sizes)]), np.float32)
