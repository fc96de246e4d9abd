"""The live state: everything that an answer needs besides a version's weights."""

from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from thawline.warehouse.schema import Schema
from thawline.warehouse.state.histories import Histories, IndexedLog
from thawline.warehouse.tables import Catalogue, Tables


@dataclass(frozen=True, eq=False)
class LiveState:
    """A project's histories, profiles and catalogue. It goes by text IDs, so one state serves every version."""

    schema: Schema  # of the project file that the tables were read by, whose rules hold for every version
    histories: Histories
    users: pl.DataFrame
    catalogue: Catalogue

    @classmethod
    def of(cls, tables: Tables, rows: pl.LazyFrame | None = None) -> Self:
        """`rows` take the place of the tables' log."""
        log = IndexedLog.of(tables.interactions if rows is None else rows)
        return cls(tables.schema, Histories.of(log), tables.users, tables.catalogue)

    def advanced(self, events: pl.DataFrame) -> Self:
        return replace(self, histories=self.histories.advanced(events))
