"""How well rows' items fit their users, compared with the same items shuffled.

Shuffling a column keeps every count and every item's popularity, so only this shows it. The probes are fixed and
simple: they work whichever model is champion, and they use every row, not only the few in a top ten.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from thawline.warehouse.dataset import Array
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.growing import appended_matrix
from thawline.warehouse.matrices import idf, low_rank, scale_columns, unit_rows, unit_vectors
from thawline.warehouse.splits import draw
from thawline.warehouse.tables import Tables, among

MOST_USERS = 40_000
MOST_ROWS, ROWS_A_USER = 4_000, 100
RECENT_SHARE = 0.15
FEWEST_USERS = 20
SHUFFLES = 10


@dataclass(frozen=True)
class Fit:
    share: float  # of the usual fit
    error: float  # its standard error


@dataclass(frozen=True)
class Affinity:
    tables: Tables  # with the earlier rows

    def of(self, load: pl.DataFrame) -> Fit | None:
        """Against the most recent earlier rows. None where the rows are too few, or the usual fit too faint."""
        returning = load["user"].unique().is_in(self._users.implode()).sum()
        if returning < FEWEST_USERS or self._usual is None or not (rows := self._probes.lifts(load)):
            return None
        weights, usual_lift, usual_error = self._usual
        lift, error = rows.mean(weights)
        return Fit(lift / usual_lift, float(np.hypot(error, usual_error)) / usual_lift)

    @cached_property
    def _users(self) -> pl.Series:
        return self.tables.interactions["user"].unique()

    @cached_property
    def _probes(self) -> "_Probes":
        return _Probes.fit(self.tables, self.tables.interactions)

    @cached_property
    def _usual(self) -> tuple[Array, float, float] | None:
        """The probes' weights, and the lift and its error."""
        old = self.tables.interactions
        if old["time"].count():
            is_recent = old["time"] > old["time"].quantile(1 - RECENT_SHARE, "lower")
        else:
            is_recent = draw(old, ("user", "item"), "earlier load") < RECENT_SHARE
        if not (usual := _Probes.fit(self.tables, old.filter(~is_recent)).lifts(old.filter(is_recent))):
            return None
        # Each probe counts by how clearly it told real rows from shuffled ones before.
        weights = usual.lifts.mean(axis=0).clip(min=0) / usual.lifts.var(axis=0).clip(min=1e-9)
        lift, error = usual.mean(weights)
        return (weights, lift, error) if lift > 4 * error else None


@dataclass(frozen=True)
class _Lifts:
    user: Array
    lifts: Array  # [rows, probes]: how much more often than not the real item outscores a shuffled one

    def mean(self, weights: Array) -> tuple[float, float]:
        """With a standard error that treats each user's rows as one observation."""
        lifts = self.lifts @ weights
        by_user = np.bincount(self.user, lifts - lifts.mean())
        return float(lifts.mean()), float(np.sqrt((by_user**2).sum()) / len(lifts))


@dataclass(frozen=True)
class _Probes:
    """Three scores of a pair: whether the user had the item, its attributes, or items that go with it."""

    encoded: EncodedState
    had: csr_array
    attributes: csr_array
    factors: Array

    @classmethod
    def fit(cls, tables: Tables, past: pl.DataFrame) -> Self:
        """On the users who were active last, since they are the likeliest to return."""
        users = past.group_by("user").agg(pl.col("time").max(), pl.len()).sort("time", "len", "user")["user"]
        encoded = EncodedState.fit(tables.with_rows(past.filter(among("user", users.tail(MOST_USERS)))))
        dataset = encoded.dataset()
        had = dataset.events.strength
        factors = unit_vectors(low_rank(unit_rows(had.T.tocsr()).T.tocsr(), 32))
        return cls(encoded, had, dataset.attributes("item"), factors)

    def lifts(self, load: pl.DataFrame) -> _Lifts | None:
        encoded, new = self.encoded.admit(load["item"])
        rows, random = encoded.events(load, encoded.encoder.vocabulary.users), np.random.default_rng(0)
        order = random.permutation(len(rows))
        is_early = (
            pl.Series(rows.user[order]).to_frame("user").select(pl.int_range(pl.len()).over("user") < ROWS_A_USER)
        )
        rows = rows[order[is_early.to_series().to_numpy()][:MOST_ROWS]]
        users, askers = np.unique(rows.user, return_inverse=True)
        if len(users) < FEWEST_USERS:
            return None
        had, factors = self.had[users], np.pad(self.factors, ((0, len(new)), (0, 0)))
        had.resize(len(users), len(encoded.items.ids))
        attributes = appended_matrix(self.attributes, new.triples.attributes)
        attributes = unit_rows(scale_columns(attributes, idf(self.attributes)))
        likes, tastes = unit_rows(had @ attributes)[askers], unit_vectors(had @ factors)[askers]

        def probe(items: Array) -> Array:
            shared: csr_array = likes.multiply(attributes[items])
            return np.column_stack([had[askers, items], shared.sum(axis=1), (tastes * factors[items]).sum(axis=1)])

        real = probe(rows.item)
        wins = [np.sign(real - probe(random.permutation(rows.item))) for _ in range(SHUFFLES)]
        return _Lifts(rows.user, np.mean(wins, axis=0))
