"""The users file or the catalogue, with later rows laid over it at a cost that does not grow with the table."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from thawline.warehouse.dataset import UNKNOWN, Array, Side
from thawline.warehouse.ids import Index
from thawline.warehouse.ingest.catalogue import AVAILABLE, EXPIRES, PUBLISHED, RULE_COLUMNS
from thawline.warehouse.tables import overlay

NEVER, ALWAYS = np.iinfo(np.int64).min, np.iinfo(np.int64).max


@dataclass(frozen=True, eq=False)
class Listing:
    side: Side
    stored: pl.DataFrame
    later: pl.DataFrame  # whole rows, of which an ID's last one holds
    index: Index  # over the rows of both

    @classmethod
    def of(cls, rows: pl.DataFrame, side: Side) -> Self:
        return cls(side, rows, rows.clear(), Index(rows[side]))

    @cached_property
    def whole(self) -> pl.DataFrame:
        if self.later.is_empty():
            return self.stored
        return pl.concat([self.stored, self.later], how="diagonal_relaxed").filter(self.index.known.is_not_null())

    @cached_property
    def has_rules(self) -> bool:
        return any(name in self.later for name in RULE_COLUMNS)

    def rows_of(self, ids: pl.Series) -> pl.DataFrame:
        """Of those that are listed, in their order."""
        places = self.index.codes(ids)
        places = places[places != UNKNOWN]
        is_later = places >= len(self.stored)
        if is_later.all():
            return _gathered(self.later, places - len(self.stored))
        if not is_later.any() and self.later.width == self.stored.width:
            return _gathered(self.stored, places)
        parts = [self.stored[places[~is_later]], self.later[places[is_later] - len(self.stored)]]
        return _gathered(pl.concat(parts, how="diagonal_relaxed"), np.argsort(np.argsort(is_later, kind="stable")))

    def cells(self, column: str, ids: pl.Series) -> pl.Series:
        """Null for an ID that is not listed."""
        places = self.index.codes(ids)
        if column in self.stored.columns and ((places != UNKNOWN) & (places < len(self.stored))).all():
            return self.stored[column][places]
        found, is_listed = self.rows_of(ids)[column], places != UNKNOWN
        return found.extend_constant(None, 1).gather(np.where(is_listed, is_listed.cumsum() - 1, len(found)))

    def with_rows(self, given: pl.DataFrame) -> Self:
        """They take the place of the rows of the same IDs, in the columns that they have."""
        if given.schema != self.later.schema:
            given = overlay(self.rows_of(given[self.side]), given, self.side)
            later = pl.concat([self.later, given], how="diagonal_relaxed")
        else:
            later = self.later.vstack(given)
        return type(self)(self.side, self.stored, later.rechunk(), self.index.extended(given[self.side]))


def _gathered(rows: pl.DataFrame, places: Array) -> pl.DataFrame:
    gathered: pl.DataFrame = rows[places] if len(places) else rows.clear()
    return gathered


@dataclass(frozen=True)
class Offers:
    """For each item: whether it is listed, and the microseconds since 1970 between which the rules let it be shown."""

    is_listed: Array
    start: Array
    end: Array

    @classmethod
    def of(cls, listing: Listing, ids: pl.Series) -> Self:
        is_listed = listing.index.codes(ids) != UNKNOWN
        start, end = np.full(len(ids), NEVER), np.full(len(ids), ALWAYS)
        if not listing.has_rules:
            return cls(is_listed, start, end)
        rows = listing.rows_of(ids)
        if PUBLISHED in rows:
            start[is_listed] = rows[PUBLISHED].dt.epoch("us").fill_null(NEVER).to_numpy()
        if EXPIRES in rows:
            end[:] = NEVER
            end[is_listed] = rows[EXPIRES].dt.epoch("us").fill_null(NEVER).to_numpy()
        if AVAILABLE in rows:
            end[~is_listed] = NEVER
            end[np.flatnonzero(is_listed)[~rows[AVAILABLE].fill_null(False).to_numpy()]] = NEVER
        return cls(is_listed, start, end)

    def changed(self, items: Array, others: "Offers") -> Self:
        offers = type(self)(self.is_listed.copy(), self.start.copy(), self.end.copy())
        offers.is_listed[items], offers.start[items], offers.end[items] = others.is_listed, others.start, others.end
        return offers

    def are_open(self, microseconds: int) -> Array:
        return np.asarray((self.start <= microseconds) & (self.end > microseconds))


NOT_OFFERED = Offers(np.array(False), np.array(NEVER), np.array(NEVER))
