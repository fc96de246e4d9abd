"""Cleaning the interaction log."""

from collections.abc import Mapping
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from types import MappingProxyType

import polars as pl

from thawline.warehouse.dataset import SIDES
from thawline.warehouse.formats.columns import Column
from thawline.warehouse.formats.files import MAX_ID_LENGTH
from thawline.warehouse.ingest.log_rules import LogRules
from thawline.warehouse.ingest.nodes import id_column
from thawline.warehouse.ingest.row_filter import evaluate_where, parse_where
from thawline.warehouse.readers.cells import Cells, Ingested, Source, is_too_long, read_cells
from thawline.warehouse.readers.decimals import is_filled, parse_numbers
from thawline.warehouse.readers.shapes import FAULT, Joined
from thawline.warehouse.readers.times import TIME, parse_times
from thawline.warehouse.schema import EventTypes, Schema
from thawline.warehouse.tables import GUEST

# As databases, pandas and analytics tools write a guest's user.
NULLS = ["NULL", "null", "\\N", "NaN", "nan", "None", "(not set)", "undefined"]
NO_SESSION = [*NULLS, "-1"]
# Exports write 0001-01-01 or 1899-12-30 for "unknown". One mistyped year ahead would empty a window or a time split.
_EARLIEST = datetime(1900, 1, 2, tzinfo=UTC)
_CLOCK_SLACK = timedelta(days=2)
_NOTHING: Mapping[str, pl.Series] = MappingProxyType({})
_LARGEST_RATING = 1e12  # models square ratings in single precision
IN_THE_FUTURE = "no valid time (it is in the future)"


def read_interactions(
    schema: Schema, source: Source, *, request: bool = False, joined: Joined | None = None
) -> Ingested:
    """One row for each input row: user, item, time, rating, weight, target, hide, file. `loads.py` streams the same."""
    read = clean(
        schema, read_cells(schema.interactions, source, log_columns(schema, request), request=request, joined=joined)
    )
    rules = LogRules.of_request(schema) if request else LogRules.of(schema, read.rows.lazy())
    rows, left_out = rules.apply(read.rows)
    return replace(read, rows=rows, left_out=read.left_out | left_out)


def clean(
    schema: Schema, cells: Cells, *, keeps: Mapping[str, pl.Series] = _NOTHING, has_guests: bool = False
) -> Ingested:
    """All but the `LogRules`. It `keeps` those columns too. A file always `has_guests`."""
    table = schema.interactions
    users, sessions = cells.ids("user", any_length=True), {}
    if cells.has("session"):
        sessions = {"session": cells.ids("session", any_length=True).replace(NO_SESSION, None)}
        is_guest = (
            users.replace([*NULLS, *filter(None, [table.guest])], None).is_null() & sessions["session"].is_not_null()
        )
        users = (GUEST + sessions["session"]).zip_with(is_guest, users) if has_guests or not cells.request else users
    clock = "clock" if cells.has("clock") else None
    amounts = parse_numbers(cells, "weight", table.decimal) if cells.has("weight") else None
    rows = cells.frame.select(
        user=users,
        item=cells.ids("item", any_length=True),
        time=parse_times(cells, "time", table, clock) if cells.has("time") else pl.lit(None, TIME),
        rating=parse_numbers(cells, "rating", table.decimal) if cells.has("rating") else pl.lit(None, pl.Float64),
        **effects(
            table.event if cells.has("event") else None, schema.repeats, None if amounts is None else pl.lit(amounts)
        ),
        **sessions,
        **keeps,
        file="file",
    )
    reasons = rows.select(_reason(cells, amounts)).to_series()
    left_out = {}
    wanted = reasons.is_null()
    if (passes := evaluate_where(table, cells, rows["time"])) is not None:
        # A row that is broken and cannot be judged is a reject, not a row left out on purpose.
        passes = passes.fill_null(~wanted)
        left_out["where"] = int((~passes).sum())
        reasons = pl.select(pl.when(passes).then(reasons)).to_series()
        wanted &= passes
    rejects = cells.rejects(reasons)
    if not wanted.all():
        rows = rows.filter(wanted)
    return Ingested(rows, rejects, cells.frame.height, {why: count for why, count in left_out.items() if count})


def log_columns(schema: Schema, request: bool = False) -> list[Column]:
    table, condition = schema.interactions, parse_where(schema.interactions)
    columns = [id_column(schema, side, getattr(table, side), f"interactions.{side}", request) for side in SIDES]
    if table.time:
        columns.append(Column("time", (table.time,), "interactions.time", not request))
    if table.time_of_day:
        columns.append(Column("clock", (table.time_of_day,), "interactions.time_of_day", not request))
    if table.weight:
        columns.append(Column("weight", (table.weight,), "interactions.weight", not request))
    if table.session:
        columns.append(Column("session", (table.session,), "interactions.session", not request, is_id=True))
    if table.rating:
        columns.append(Column("rating", (table.rating,), "interactions.rating", not request or schema.task == "rating"))
    if table.event:
        columns.append(Column("event", (table.event.column,), "interactions.event.column", not request))
    for index, name in enumerate(condition.columns if condition else ()):
        same = next((column.names for column in columns[:2] if column.names[0].lower() == name.lower()), (name,))
        columns.append(Column(f"where_{index}", same, "interactions.where", not request))
    return columns


def effects(events: EventTypes | None, repeats: bool, amount: pl.Expr | None = None) -> dict[str, pl.Expr]:
    """Each row's weight, and whether it counts in metrics and hides its item. An unlisted type has no weight."""
    by_type = _of_type(events, repeats)
    if amount is None:
        return by_type
    amount = amount.fill_null(1).clip(0)  # a view has no quantity, and a return teaches no liking
    return by_type | {"weight": by_type["weight"] * amount, "target": by_type["target"] & (amount > 0)}


def _of_type(events: EventTypes | None, repeats: bool) -> dict[str, pl.Expr]:
    if events is None:
        return {"weight": pl.lit(1.0), "target": pl.lit(True), "hide": pl.lit(not repeats)}
    weights = dict.fromkeys((*(events.target or ()), *(events.hide or ())), 0.0) | events.weights
    target = [name for name, weight in weights.items() if weight > 0] if events.target is None else events.target
    hide = ([] if repeats else list(weights)) if events.hide is None else events.hide
    event = pl.col("event").cast(pl.String)
    return {
        "weight": event.replace_strict(
            list(weights), list(map(float, weights.values())), default=None, return_dtype=pl.Float64
        ),
        "target": event.is_in(list(target)),
        "hide": event.is_in(list(hide)),
    }


def _reason(cells: Cells, amounts: pl.Series | None) -> pl.Expr:
    too_long = f"is too long for an ID: the limit is {MAX_ID_LENGTH:,} characters"
    checks: list[tuple[pl.Expr, str | pl.Expr]] = [(pl.col(side).is_null(), f"no {side}") for side in SIDES]
    ids = filter(cells.has, (*SIDES, "session"))
    checks += [(pl.lit(is_too_long(cells.frame[key].cast(pl.String))), f"the {key} {too_long}") for key in ids]
    if cells.has(FAULT):
        checks.insert(0, (pl.lit(cells.frame[FAULT]).is_not_null(), pl.lit(cells.frame[FAULT])))
    if amounts is not None:
        checks.append(
            (pl.lit((amounts.abs() > _LARGEST_RATING).fill_null(is_filled(cells.frame["weight"]))), "no valid weight")
        )
    if cells.has("time"):
        checks.append(((pl.col("time") < _EARLIEST).fill_null(True), "no valid time"))
        checks.append((pl.col("time") > datetime.now(UTC) + _CLOCK_SLACK, IN_THE_FUTURE))
    if cells.has("rating"):
        checks.append(((pl.col("rating").abs() > _LARGEST_RATING).fill_null(True), "no valid rating"))
    if cells.has("event"):
        event = pl.lit(cells.frame["event"]).cast(pl.String)
        unlisted = "event type '{}' is not in `interactions.event.weights` (give it weight 0 to ignore it)"
        checks.append((event.is_null(), "no event type"))
        checks.append((pl.col("weight").is_null(), pl.format(unlisted, event.str.head(60))))
    return pl.coalesce(pl.when(wrong).then(pl.lit(why) if isinstance(why, str) else why) for wrong, why in checks)
