"""The log of what was served: a row for each list, beside the journal."""

import json
import time
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import polars as pl

from thawline.serving.live.database import ROWS_AT_ONCE, Database
from thawline.warehouse.readers.times import TIME
from thawline.warehouse.storage.forgotten import Forgotten

SERVED = "served"
MOST_EXPLORED = 100_000  # lists, the newest, that exploration goes by


class ServedList(NamedTuple):
    time: int  # in microseconds since 1970
    request_id: str
    user: str | None
    placement: str | None
    version: int | None
    experiment: str | None
    design: str | None
    arm: str | None
    first_rank: int
    items: str  # as JSON
    chances: str | None  # as JSON, with null for an item that was not explored; None if none was


class VersionSpan(NamedTuple):
    arm: str
    version: int
    first_time: int  # of a list, in microseconds since 1970
    last_time: int


_TYPES = {name: pl.Int64 if name in ("time", "version", "first_rank") else pl.String for name in ServedList._fields}
_COLUMNS = ", ".join(ServedList._fields).replace("user", "user_id")


class ServedLog:
    def __init__(self, database: Database) -> None:
        self.database = database

    def append(self, lists: Sequence[ServedList], forgotten: Forgotten) -> None:
        """It drops these users' lists, and those of any that the database has erased."""
        database = self.database
        with database.writing():
            kept = (
                each for each in lists if not (each.user and (each.user in forgotten or each.user in database.erased))
            )
            marks = ", ".join("?" * (1 + len(ServedList._fields)))
            database.many(f"INSERT INTO thawline_served VALUES ({marks})", [(database.project, *each) for each in kept])

    def span(self) -> tuple[int, int] | None:
        """The times of the first list and the last."""
        query = "SELECT time FROM thawline_served WHERE project = ? ORDER BY time {} LIMIT 1"
        first, last = (self.database.read(query.format(order)) for order in ("ASC", "DESC"))
        return (first[0][0], last[0][0]) if first and last else None

    def read_version_spans(self, design: str, after: int = -1) -> list[VersionSpan]:
        """Return a span for each arm and version, over an experiment design's lists with a time above `after`."""
        query = (
            "SELECT arm, version, min(time), max(time) FROM thawline_served "
            "WHERE project = ? AND design = ? AND time > ? GROUP BY arm, version ORDER BY min(time)"
        )
        return [VersionSpan(*row) for row in self.database.read(query, design, after)]

    def users(self) -> pl.Series:
        query = "SELECT DISTINCT user_id FROM thawline_served WHERE project = ? AND user_id IS NOT NULL"
        return pl.Series("user", [user for (user,) in self.database.read(query)], pl.String)

    def lists(self) -> Iterator[pl.DataFrame]:
        """In order of time, some at a time, and without the erased."""
        forgotten = Forgotten.load()
        return (_decoded(forgotten.drop_from(rows)) for rows in self._stored())

    def explored_before(self, seconds: float) -> pl.DataFrame:
        """The distinct users and items of the newest explored slots."""
        query = (
            f"SELECT {_COLUMNS} FROM thawline_served WHERE project = ? AND chances IS NOT NULL AND time < ? "
            f"ORDER BY time DESC LIMIT {MOST_EXPLORED}"
        )
        rows = pl.DataFrame(self.database.read(query, int(seconds * 1e6)), _TYPES, orient="row")
        return _slots(_decoded(rows)).drop_nulls(["user", "chance"]).select("user", "item").unique()

    def trim(self, days: float, most: int) -> None:
        """Removes the lists that are older than so many days, and all but the newest so many."""
        database, old = self.database, int((time.time() - 86_400 * days) * 1e6)
        query = "SELECT time FROM thawline_served WHERE project = ? AND time <= ? ORDER BY time {} LIMIT 1 OFFSET ?"
        for (newest_spare,) in database.read(query.format("DESC"), 2**62, most):
            old = max(old, newest_spare)
        while database.read(query.format("ASC"), old, 0):
            through = database.read(query.format("ASC"), old, ROWS_AT_ONCE // 10)  # so that no post waits long
            with database.writing():
                delete = "DELETE FROM thawline_served WHERE project = ? AND time <= ?"
                database.run(delete, database.project, through[0][0] if through else old)

    def erase(self, forgotten: Forgotten) -> None:
        database = self.database
        for rows in self._stored():
            if doomed := rows.filter(forgotten.mask(rows["user"])).select("time", "user").rows():
                with database.writing():
                    delete = "DELETE FROM thawline_served WHERE project = ? AND time = ? AND user_id = ?"
                    database.many(delete, [(database.project, *each) for each in doomed])

    def _stored(self) -> Iterator[pl.DataFrame]:
        query = f"SELECT {_COLUMNS} FROM thawline_served WHERE project = ? AND time"
        after = -1
        while rows := self.database.read(f"{query} > ? ORDER BY time LIMIT {ROWS_AT_ONCE}", after):
            after = rows[-1][0]  # one request's lists share a time, and the limit may have parted them
            rows = [row for row in rows if row[0] < after] + self.database.read(f"{query} = ?", after)
            yield pl.DataFrame(rows, _TYPES, orient="row")


def write_slots(served: Iterable[pl.DataFrame], folder: Path) -> list[Path]:
    """Parquet files with a row for each item shown."""
    paths = []
    for number, lists in enumerate(chain([_decoded(pl.DataFrame(schema=_TYPES))], served)):
        paths.append(folder / f"{number}.parquet")
        _slots(lists).write_parquet(paths[-1])
    return paths


def as_json(cells: Sequence[str | float | None]) -> str:
    return json.dumps(cells, separators=(",", ":"))


def _decoded(rows: pl.DataFrame) -> pl.DataFrame:
    return rows.with_columns(
        pl.col("time").cast(TIME),
        pl.col("items").str.json_decode(pl.List(pl.String)),
        pl.col("chances").str.json_decode(pl.List(pl.Float64)),
    )


def _slots(lists: pl.DataFrame) -> pl.DataFrame:
    slots = lists.with_columns(place=pl.int_ranges(pl.col("items").list.len())).explode("items", "place")
    return slots.drop_nulls("items").select(
        *("time", "request_id", "user", "placement", "version", "experiment", "arm"),
        rank=pl.col("first_rank") + pl.col("place"),
        item="items",
        chance=pl.col("chances").list.get(pl.col("place"), null_on_oob=True),
    )
