"""Every user's rows, by text ID: a snapshot of the log, and the rows since."""

from dataclasses import dataclass, replace
from functools import cached_property, reduce
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from thawline.warehouse.dataset import SIDES, UNKNOWN, Array, Events, compact
from thawline.warehouse.ids import Index, codes
from thawline.warehouse.matrices import unit_rows
from thawline.warehouse.state.clicks import Clicks
from thawline.warehouse.state.trends import Trends
from thawline.warehouse.storage.arrays import load_arrays, save_arrays
from thawline.warehouse.tables import distinct

IDS, ROWS = "ids.arrow", "rows.safetensors"
MICROSECONDS_A_DAY = 86_400e6
GROWTH = 16  # a run of rows is merged into the one before it once it is no longer this many times smaller
# A user floods by adding more rows since the snapshot than this quantile of users have in all, and than MIN_FLOOD_ROWS.
FLOOD_QUANTILE, MIN_FLOOD_ROWS = 0.99, 100


def encode_events(rows: pl.DataFrame | pl.LazyFrame, users: Index, items: Index, code_type: type = np.int64) -> Events:
    """Those of the rows that belong to the given users and items, numbered as those are."""

    def column(name: str) -> pl.Series:
        """One at a time, since a large log's text takes several times the memory of its numbers."""
        return rows[name] if isinstance(rows, pl.DataFrame) else rows.select(name).collect().to_series()

    events = Events(
        n_users=len(users),
        n_items=len(items),
        user=users.codes(column("user")).astype(code_type, copy=False),
        item=items.codes(column("item")).astype(code_type, copy=False),
        weight=compact(column("weight").cast(pl.Float32).to_numpy()),
        time=compact(column("time").cast(pl.Datetime("us", "UTC")).to_physical().to_numpy() / MICROSECONDS_A_DAY),
        rating=compact(column("rating").cast(pl.Float32).to_numpy()),
        target=compact(column("target").to_numpy()),
        hide=compact(column("hide").to_numpy()),
        session=_session_codes(column("session")) if "session" in rows.collect_schema() else None,
    )
    is_known = (events.user != UNKNOWN) & (events.item != UNKNOWN)
    return (events if is_known.all() else events[is_known]).sorted()


def _session_codes(sessions: pl.Series) -> Array:
    """Only one user's sessions need to differ, so a short hash will do. It is 0 for a row with no session."""
    hashes = sessions.hash().to_numpy() % (2**32 - 1) + 1
    return np.asarray(hashes * sessions.is_not_null().to_numpy(), np.uint32)


@dataclass(frozen=True)
class _Stored:
    events: Events
    pairs: Events


@dataclass(frozen=True, eq=False)
class IndexedLog:
    """A log in a numbering of its own, so that every version can share it."""

    users: Index
    items: Index
    events: Events

    @classmethod
    def of(cls, rows: pl.DataFrame | pl.LazyFrame) -> Self:
        users, items = (Index(distinct(rows, side).sort()) for side in SIDES)
        return cls(users, items, encode_events(rows, users, items, np.int32))

    def save(self, folder: Path) -> None:
        pl.DataFrame([self.users.known.implode(), self.items.known.implode()]).write_ipc(folder / IDS)
        save_arrays(_Stored(self.events, self.events.pairs), folder / ROWS)

    @classmethod
    def load(cls, folder: Path) -> Self:
        """Its rows are mapped from the file, so every process that loads it shares them."""
        ids, stored = pl.read_ipc((folder / IDS).read_bytes()), load_arrays(_Stored, folder / ROWS)
        vars(stored.events)["pairs"] = stored.pairs
        return cls(Index(ids["user"][0].rename("user")), Index(ids["item"][0].rename("item")), stored.events)

    @cached_property
    def trends(self) -> Trends:
        return Trends.of(self.events)

    @cached_property
    def flood_row_count(self) -> float:
        row_counts = np.bincount(self.events.user, minlength=1)
        return max(float(np.quantile(row_counts, FLOOD_QUANTILE)), MIN_FLOOD_ROWS)

    @cached_property
    def audiences(self) -> csr_array:
        """[items, users], with rows of length 1."""
        return unit_rows(self.events.strength.T.tocsr())

    @cached_property
    def liked_from(self) -> float:
        """Of a log of ratings: the middle of its scale, whose outer 1% may be mistyped."""
        ratings = self.events.rating[np.isfinite(self.events.rating)]
        return float(np.quantile(ratings, [0.01, 0.99]).mean()) if len(ratings) else -np.inf

    @cached_property
    def likings(self) -> "IndexedLog":
        return IndexedLog(self.users, self.items, self.liked(self.events))

    def liked(self, events: Events) -> Events:
        return events[~(events.rating < self.liked_from)]

    def item_codes(self, items: Index) -> Array:
        """The number that each of the log's items has among `items`, or UNKNOWN."""
        return codes(self.items.known, items.known)


@dataclass(frozen=True, eq=False)
class Histories:
    snapshot: IndexedLog
    users: Index  # the snapshot's, then those who came since
    items: Index
    runs: tuple[Events, ...] = ()  # the rows since, in a few sorted runs, each far smaller than the one before

    @classmethod
    def of(cls, snapshot: IndexedLog) -> Self:
        return cls(snapshot, snapshot.users, snapshot.items)

    def advanced(self, rows: pl.DataFrame) -> Self:
        """Leaves the snapshot as it is, so the cost does not grow with the log."""
        users, items = self.users.including(rows["user"]), self.items.including(rows["item"])
        runs, newest = list(self.runs), encode_events(rows, users, items)
        while runs and len(runs[-1]) < GROWTH * len(newest):
            newest = runs.pop().merged_by_user(newest)
        return type(self)(self.snapshot, users, items, (*runs, newest))

    def of_users(self, users: pl.Series, items: Index) -> Events:
        """The given distinct users' rows of the given items, numbered as those are."""
        return self._of_users((self.snapshot.events, *self.runs), self.users.codes(users), items)

    def of_items(self, items: Array) -> Events:
        """The rows of these items, in its own numbering and in no order. It reads the whole log."""
        is_wanted = np.zeros(len(self.items), bool)
        is_wanted[items] = True
        rows = reduce(
            Events.stacked, (run[is_wanted[run.item].nonzero()[0]] for run in (self.snapshot.events, *self.runs))
        )
        return replace(rows, n_users=len(self.users), n_items=len(self.items))

    def trends(self, users: Index, items: Index) -> Trends:
        """In a version's numbering of users and items."""
        stored = self.snapshot.trends.renumbered(self.snapshot.item_codes(items).take)
        stored = replace(stored, latest=replace(stored.latest, user=self.user_codes(stored.latest.user, users)))
        if not self.runs:
            return stored
        active = np.unique(np.concatenate([run.user for run in self.runs]))
        active = active[~self.detect_floods(active)]
        known, added = (self._of_users(runs, active, items) for runs in ((self.snapshot.events,), self.runs))
        return stored.advanced(Clicks.of(known, added, self.user_codes(active, users)))

    def detect_floods(self, user_codes: Array) -> Array:
        """Return a mask of the users whose rows since the snapshot are too many to count in the trends."""
        row_counts = np.zeros(len(user_codes), np.int64)
        for run in self.runs:
            row_counts += run.user.searchsorted(user_codes, side="right") - run.user.searchsorted(user_codes)
        is_flood = row_counts > MIN_FLOOD_ROWS
        return row_counts > self.snapshot.flood_row_count if is_flood.any() else is_flood

    def user_codes(self, own_codes: Array, users: Index) -> Array:
        """Their numbers among `users`. Those who are not there come after all who are."""
        found = users.codes(self.users.known[own_codes])
        return np.where(found == UNKNOWN, len(users) + own_codes, found)

    def _of_users(self, runs: tuple[Events, ...], users: Array, items: Index) -> Events:
        found = [(run, *run.rows_of(users)) for run in runs]
        parts = [replace(run[rows], user=owner) for run, owner, rows in found if len(rows) or run is runs[0]]
        events = reduce(Events.stacked, parts)
        if len(events) > len(self.items):
            item = items.codes(self.items.known)[events.item]
        else:
            item = items.codes(self.items.known[events.item])
        events = replace(events, item=item, n_users=len(users), n_items=len(items))
        return (events[item != UNKNOWN] if (item == UNKNOWN).any() else events).sorted()
