"""Events that were posted to a server: their stored form, and which of them an export has brought too."""

from contextlib import suppress
from datetime import timedelta

import polars as pl

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.columns import Column
from thawline.warehouse.ingest.interactions import effects, log_columns
from thawline.warehouse.readers.conditions import parse_condition
from thawline.warehouse.schema import Schema
from thawline.warehouse.settings import parse_span
from thawline.warehouse.tables import EVENT_COLUMNS, GUEST, ROW_KEY, among, newest_time, rows_not_in

# What was said, without what the project's rules make of it, since those may change. Times are in microseconds.
STORED = pl.Schema(
    {
        "user": pl.String,
        "item": pl.String,
        "time": pl.Int64,
        "has_own_time": pl.Boolean,
        "rating": pl.Float64,
        "amount": pl.Float64,  # of `interactions.weight`
        "session": pl.String,
        "event": pl.String,
        "event_id": pl.String,
        "request_id": pl.String,
    }
)
EVENT_ID = "event_id"
EXPORTED_IDS = pl.Schema({name: EVENT_COLUMNS.get(name, pl.String()) for name in (*ROW_KEY, "weight", EVENT_ID)})
# How far an export's time may lie from the one that a post gave, and from the one that the server gave it.
OWN_TIME_SLACK, ARRIVAL_SLACK = timedelta(seconds=1), timedelta(minutes=5)


def get_event_id_columns(schema: Schema) -> list[Column]:
    """Return the optional `event_id` column, or nothing if that is the name of the log's user, item or other role."""
    column = Column(EVENT_ID, (EVENT_ID,), "", required=False)
    role_names = [role.names[0] for role in log_columns(schema) if not role.key.startswith("where_")]
    return [] if column.positions(role_names) else [column]


def as_log_rows(schema: Schema, posted: pl.DataFrame) -> pl.DataFrame:
    """With the log's columns too. Rows that today's project could not read are left out."""
    table = schema.interactions
    amount = pl.col("amount") if table.weight else None
    typed, untyped = effects(table.event, schema.repeats, amount), effects(None, schema.repeats, amount)
    if table.event:
        typed = {name: pl.when(pl.col("event").is_null()).then(untyped[name]).otherwise(typed[name]) for name in typed}
    unread = {name: pl.lit(None, EVENT_COLUMNS[name]) for name in ("time", "rating") if not getattr(table, name)}
    is_vague = pl.col("event").is_null() | (amount.is_null() if amount is not None else False)
    rows = posted.with_columns(**typed, **unread, has_any_weight=is_vague)
    if table.event or schema.task == "rating":
        rows = rows.drop_nulls(["weight", "rating"] if schema.task == "rating" else "weight")
    return rows if table.session else rows.drop("session")


def passing(schema: Schema, posted: pl.DataFrame) -> pl.DataFrame:
    """Those that pass today's `where`, if it reads only what is stored. All passed it when they were posted."""
    table = schema.interactions
    if not (table.where and len(posted)):
        return posted
    roles = {role: getattr(table, role) for role in ("user", "item", "time", "rating", "session")}
    stored = {
        name.lower(): role for role, name in (roles | {"event": table.event and table.event.column}).items() if name
    }
    condition = parse_condition(table.where, "interactions.where")
    with suppress(KeyError, UserError):  # as for a condition on a time that the files write as a number
        columns = {name: posted[stored[name.lower()]] for name in condition.columns}
        return posted.filter(condition.holds(columns, len(posted)).fill_null(True))
    return posted


def drop_expired(schema: Schema, stored: pl.DataFrame, exported: pl.LazyFrame) -> pl.DataFrame:
    """Drop the stored posts that are outside `interactions.window`, which ends at the newest row of either source."""
    if not (schema.interactions.window and len(stored)):
        return stored
    columns = ("user", "time", "weight")
    end = newest_time(pl.concat([exported.select(columns), as_log_rows(schema, stored).lazy().select(columns)]))
    return stored.filter(pl.col("time") >= end - parse_span(schema.interactions.window)) if end else stored


def unexported(
    posted: pl.DataFrame, exported: pl.LazyFrame, earlier: pl.LazyFrame, exported_ids: pl.DataFrame | None = None
) -> pl.DataFrame:
    """Those of the posted log rows that no exported row stands for. One row stands for one event.

    A row of `exported_ids` with the same `event_id` always does, and so does a row of the very same time. One of nearly
    the same time does only if it is not among the `earlier` ones, which had their chance when they came.
    """
    if posted.is_empty():
        return posted
    is_near = among("user", posted["user"].unique()) & among("item", posted["item"].unique())
    rows, earlier_rows = (each.filter(is_near).select(*ROW_KEY, "weight").collect() for each in (exported, earlier))
    if exported_ids is not None and len(exported_ids):
        posted, matched_rows = _match_event_ids(posted, exported_ids)
        rows = rows_not_in(rows, matched_rows, (*ROW_KEY, "weight"))
    pair, time = [pl.col("user"), pl.col("item")], pl.col("time")
    if posted["time"].count():
        posted, rows = _without_matches(posted, rows, [*pair, time, pl.col("weight")])
    # In the earlier log, a dislike has lost its weight.
    same = [*pair, time, pl.col("rating"), pl.when(pl.col("rating").is_null()).then("weight")]
    rows = _without_matches(rows, earlier_rows, same)[0]

    # Two times within the slack share a span of twice its length, in one of two grids.
    def spans(slack: timedelta) -> list[pl.Expr]:
        return [(time + shift).dt.truncate(2 * slack) for shift in (timedelta(0), slack)]

    everyone, stamped, day = pl.lit(True), ~pl.col("has_own_time"), time.dt.truncate("1d")
    passes = [(span, everyone, everyone) for span in spans(OWN_TIME_SLACK)]
    passes += [(span, stamped, everyone) for span in spans(ARRIVAL_SLACK)] + [(day, everyone, time == day)]
    # An event that was posted with no type, or no amount, can be any.
    for kind, is_of_kind in (([pl.col("weight")], everyone), ([], pl.col("has_any_weight"))):
        for span, is_post_open, is_row_open in passes:
            posted, rows = _without_matches(posted, rows, [*pair, span, *kind], is_post_open & is_of_kind, is_row_open)
    return posted.sort("sequence")


def _match_event_ids(posted: pl.DataFrame, exported_ids: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the posts whose `event_id` was not exported, and the exported rows that matched a post.

    The item and the user must agree too, since an export may number its rows independently. A guest matches any user.
    """
    matches = exported_ids.join(posted.select(EVENT_ID, "item", "sequence", posted_user="user"), on=[EVENT_ID, "item"])
    posted_user = pl.col("posted_user")
    matches = matches.filter((posted_user == pl.col("user")) | posted_user.str.starts_with(GUEST)).unique("sequence")
    return posted.join(matches, on="sequence", how="anti", maintain_order="left"), matches


def _without_matches(
    posted: pl.DataFrame, rows: pl.DataFrame, by: list[pl.Expr], *are_open: pl.Expr
) -> tuple[pl.DataFrame, pl.DataFrame]:
    tests = [test.fill_null(False) for test in are_open or (pl.lit(True), pl.lit(True))]
    keyed = [
        each.filter(test).with_columns(key=pl.struct(by).hash())
        for each, test in zip((posted, rows), tests, strict=True)
    ]
    return (
        pl.concat([posted.filter(~tests[0]), rows_not_in(keyed[0], keyed[1], ["key"]).drop("key")]),
        pl.concat([rows.filter(~tests[1]), rows_not_in(keyed[1], keyed[0], ["key"]).drop("key")]),
    )
