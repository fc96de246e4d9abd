"""A project's clean tables, with IDs as text."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime
from typing import Self

import numpy as np
import polars as pl

from thawline.warehouse.dataset import Side
from thawline.warehouse.schema import Schema
from thawline.warehouse.state.trends import NEWEST_USERS, latest_time

EVENT_COLUMNS: dict[str, pl.DataType] = {
    "user": pl.String(),
    "item": pl.String(),
    "time": pl.Datetime("us", "UTC"),
    "rating": pl.Float64(),
    "weight": pl.Float64(),
    "target": pl.Boolean(),
    "hide": pl.Boolean(),
}
EVENTS = pl.col(f"^({'|'.join(EVENT_COLUMNS)}|session)$")  # with the session, where the log has one
GUEST = " guest "  # and the session make a guest's ID. No file can hold such a one, since cells are trimmed
POSTED_FILE = "posted events"  # in the log's column `file`
IS_POSTED = pl.col("file").cast(pl.String) == POSTED_FILE
ROW_KEY = ("user", "item", "time", "rating")
_COLUMNS: dict[str, dict[str, pl.DataType]] = {
    "knowledge": dict.fromkeys(("head", "relation", "tail"), pl.String()),
    "links": dict.fromkeys(("item", "entity"), pl.String()),
    "labels": dict.fromkeys(("entity", "label"), pl.String()),
    "texts": {"key": pl.String(), "vector": pl.List(pl.Float32)},
}


def no_rows(table: str) -> pl.DataFrame:
    return pl.DataFrame(schema=_COLUMNS[table])


@dataclass(frozen=True, eq=False)
class Catalogue:
    """The tables that describe items, as in `Tables`."""

    items: pl.DataFrame
    knowledge: pl.DataFrame
    links: pl.DataFrame = field(default_factory=lambda: no_rows("links"))
    labels: pl.DataFrame = field(default_factory=lambda: no_rows("labels"))
    texts: pl.DataFrame = field(default_factory=lambda: no_rows("texts"))


@dataclass(frozen=True)
class Tables:
    schema: Schema
    interactions: pl.DataFrame  # EVENTS
    users: pl.DataFrame
    items: pl.DataFrame
    knowledge: pl.DataFrame  # head, relation, tail; items go by their own IDs
    links: pl.DataFrame = field(default_factory=lambda: no_rows("links"))  # the knowledge file's names for items
    labels: pl.DataFrame = field(default_factory=lambda: no_rows("labels"))  # readable names of linked entities
    texts: pl.DataFrame = field(default_factory=lambda: no_rows("texts"))  # embeddings, by a digest of the text

    @property
    def catalogue(self) -> Catalogue:
        return Catalogue(self.items, self.knowledge, self.links, self.labels, self.texts)

    def nodes(self, side: Side) -> pl.DataFrame:
        return self.users if side == "user" else self.items

    def with_rows(self, interactions: pl.DataFrame) -> Self:
        return replace(self, interactions=interactions.select(EVENTS))


def among(column: str, ids: pl.Series) -> pl.Expr:
    return pl.col(column).is_in(ids.implode())


def drop_posted(log: pl.DataFrame) -> pl.DataFrame:
    """Return the rows of `log` that came from files."""
    is_posted = log.select(IS_POSTED).to_series()
    return log.filter(~is_posted) if is_posted.any() else log


def distinct(rows: pl.DataFrame | pl.LazyFrame, column: str) -> pl.Series:
    """In no order. A table on disk is streamed."""
    return rows.lazy().select(column).unique().collect(engine="streaming").to_series()


def newest_time(rows: pl.LazyFrame) -> datetime | None:
    """The `latest_time` of a log's rows with weight. None if none has a time."""
    clicks = rows.filter(pl.col("weight") > 0, pl.col("time").is_not_null())
    last_times = clicks.group_by("user").agg(pl.col("time").max()).select(pl.col("time").top_k(NEWEST_USERS))
    newest = last_times.collect(engine="streaming")["time"].to_numpy()
    return latest_time(newest).item().replace(tzinfo=UTC) if len(newest) else None


def rows_not_in(rows: pl.DataFrame, others: pl.DataFrame | pl.LazyFrame, by: Sequence[str] = ROW_KEY) -> pl.DataFrame:
    return rows.filter(is_not_in(rows, others, by))


def is_not_in(rows: pl.DataFrame, others: pl.DataFrame | pl.LazyFrame, by: Sequence[str] = ROW_KEY) -> pl.Series:
    """Of a row that is here three times and there once, the later two count."""
    ours, theirs = (
        frame.lazy().select(pl.struct(by).hash()).collect(engine="streaming").to_series() for frame in (rows, others)
    )
    order = ours.to_frame("key").select(pl.arg_sort_by("key", maintain_order=True))["key"]
    keys, known = ours.gather(order).to_numpy(), theirs.sort().to_numpy()
    # The nth of a run of equal keys is matched by the nth of that run among the others.
    match = known.searchsorted(keys)
    match += np.arange(len(keys)) - keys.searchsorted(keys)
    is_missing = np.ones(len(keys), bool)
    if len(known):
        is_missing[order.to_numpy()] = (match >= len(known)) | (known.take(match, mode="clip") != keys)
    return pl.Series(is_missing)


def overlay(stored: pl.DataFrame, given: pl.DataFrame, side: Side) -> pl.DataFrame:
    """Given rows replace stored rows of the same ID, in the columns that they have."""
    kept = stored.select(side, *(stored[name] for name in stored.columns if name not in given.columns))
    merged = given.join(kept, on=side, how="left", maintain_order="left")
    return pl.concat([stored.filter(~among(side, given[side])), merged], how="diagonal_relaxed")
