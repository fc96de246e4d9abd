"""From a post to the journal's entries, and from those to a model that answers with them."""

import json
import math
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import polars as pl

from thawline.serving.fitted import Fitted, retyped
from thawline.serving.live.journal import KINDS, Entry, Journal, JournalCopy, Kind, Stored
from thawline.serving.live.stored_posts import events_of
from thawline.serving.rows import as_column, event_cells, read_request_ids, read_request_nodes
from thawline.warehouse.dataset import Side
from thawline.warehouse.encoding.listing import Listing
from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.columns import Column
from thawline.warehouse.ingest.interactions import clean, log_columns
from thawline.warehouse.ingest.log_rules import LogRules
from thawline.warehouse.ingest.posted import STORED, as_log_rows, get_event_id_columns
from thawline.warehouse.readers.decimals import parse_numbers
from thawline.warehouse.readers.times import MICROSECOND, TIME
from thawline.warehouse.schema import Schema, stored_name
from thawline.warehouse.settings import parse_span
from thawline.warehouse.state.histories import MICROSECONDS_A_DAY, Histories, IndexedLog
from thawline.warehouse.storage.forgotten import Forgotten

type Record = dict[str, Any]

_REQUEST_ID = Column("request_id", ("request_id",), "", required=False)


def read_post(fitted: Fitted, post: Mapping[Kind, Sequence[Record]]) -> list[Entry]:
    """By the rules of today's project file. One bad row refuses the whole post."""
    encoded, entries = fitted.encoded, []
    for kind in filter(post.get, KINDS):
        try:
            if kind == "events":
                entries += _event_entries(encoded.state.schema, post[kind], _get_window_start(fitted))
            elif kind == "items":
                entries += _node_entries(encoded.state.schema, "item", post[kind], encoded.items.listing)
                if encoded.encoder.schema.embeddings:  # an entry that cannot be placed would hold up all later ones
                    fitted.read_text(encoded.items.listing.stored.head(1))
            else:
                entries += _node_entries(encoded.state.schema, "user", post[kind], encoded.profiles.listing)
        except UserError as error:
            raise UserError(f"{kind}: {error}") from None
    return entries


def with_posts(fitted: Fitted, journal: Journal | JournalCopy, forgotten: Forgotten) -> Fitted:
    """With every entry that it lacks."""
    posted = dict(fitted.posted)
    for kind in KINDS:
        for stored in journal.entries(kind, posted.get(kind, 0)):
            if kind == "events":
                fitted = _with_events(fitted, forgotten.drop_from(events_of(stored)))
            elif kind == "items":
                for rows in as_frames(merged(stored, "item").values(), fitted.encoded.items.listing.later.schema):
                    fitted = fitted.with_items(rows)
            else:
                for rows in as_frames(merged(stored, "user").values(), fitted.encoded.profiles.listing.later.schema):
                    fitted = fitted.with_users(forgotten.drop_from(rows))
            posted[kind] = stored[-1].sequence
    return replace(fitted, posted=posted)


def merged(stored: Iterable[Stored], side: Side) -> dict[str, Record]:
    """By ID. A later row takes the place of an earlier one, in the columns that it has."""
    rows: dict[str, Record] = {}
    for row in (json.loads(each.cells) for each in stored):
        rows.setdefault(row[side], {}).update(row)
    return rows


def as_records(rows: pl.DataFrame) -> list[Record]:
    """Clean users or items, as values that JSON can hold."""
    return (rows.with_columns(pl.col(TIME).to_physical()) if TIME in rows.dtypes else rows).to_dicts()


def as_frames(records: Iterable[Record], types: pl.Schema) -> list[pl.DataFrame]:
    """One for each set of columns, in a table's types. Columns that the table lacks are left out."""
    alike: dict[tuple[str, ...], list[Record]] = {}
    for record in records:
        alike.setdefault(tuple(name for name in types if name in record), []).append(record)
    return [
        pl.DataFrame({name: retyped(as_column([row[name] for row in rows]), types[name]) for name in names})
        for names, rows in alike.items()
    ]


def _get_window_start(fitted: Fitted) -> float:
    """Return the start of `interactions.window` in microseconds since 1970, or -inf if there is none."""
    window = fitted.encoded.state.schema.interactions.window
    if not window or math.isnan(newest_day := fitted.encoded.trends.now):
        return -math.inf
    return newest_day * MICROSECONDS_A_DAY - parse_span(window) / MICROSECOND


def _event_entries(schema: Schema, rows: Sequence[Record], window_start: float) -> list[Entry]:
    now, entries = time.time_ns() // 1_000, {}
    columns = [*log_columns(schema, request=True), *get_event_id_columns(schema), _REQUEST_ID]
    # An optional key that is null counts as left out, and a guest's user that is left out as null.
    keys = list({key: None for row in rows for key in row})
    optional = {keys[at] for each in columns if each.key in ("time", "rating", "event") for at in each.positions(keys)}
    no_user = {next((keys[at] for at in columns[0].positions(keys)), columns[0].names[0]): None}
    rows = [
        no_user | {key: cell for key, cell in row.items() if cell is not None or key not in optional} for row in rows
    ]
    for cells in event_cells(schema, rows, columns):
        said = {key: cells.ids(key) for key in ("event", "event_id", "request_id") if cells.has(key)}
        said |= {"amount": parse_numbers(cells, "weight", schema.interactions.decimal)} if cells.has("weight") else {}
        events = clean(schema, cells, keeps={"row": cells.frame["row"], **said}, has_guests=True).rows
        events.replace_column(events.columns.index("time"), events["time"].to_physical())
        for event in events.select(name for name in (*STORED, "row") if name in events.columns).to_dicts():
            row, has_own_time = event.pop("row"), event["time"] is not None
            event |= {"has_own_time": True} if has_own_time else {"has_own_time": False, "time": now}
            if event["time"] >= window_start:
                entries[row] = Entry("events", json.dumps(event), event["user"], event.get("event_id"))
    return [entries[row] for row in sorted(entries)]


def _node_entries(schema: Schema, side: Side, rows: Sequence[Record], listing: Listing) -> list[Entry]:
    by_id: dict[str, Record] = {}
    for name, row in zip(read_request_ids(schema, (side,), rows)[side], rows, strict=True):
        by_id.setdefault(name, {}).update(row)
    try:
        nodes = read_request_nodes(schema, side, list(by_id.values()), listing)
    except UserError:
        for number, row in enumerate(rows, 1):  # some mistakes are found in a whole column, which names no row
            try:
                read_request_nodes(schema, side, [row], listing)
            except UserError as error:
                raise UserError(f"Row {number}: {str(error).removeprefix('Row 1: ')}") from None
        raise
    # Under the table's own spelling of each column, and without those that it lacks.
    names = dict.fromkeys([*listing.later.columns, *(stored_name(name, side) for name in schema.nodes(side).features)])
    places = {name: Column(name, (name,), "").positions(nodes.columns) for name in names}
    records = as_records(pl.DataFrame({name: nodes.to_series(found[0]) for name, found in places.items() if found}))
    if side == "item":
        return [Entry("items", json.dumps(row)) for row in records]
    return [Entry("users", json.dumps(row), row["user"]) for row in records]


def with_quarantined_events(fitted: Fitted, posted: pl.DataFrame) -> Fitted:
    """Return `fitted` with the stored events `posted` in their own users' histories, and in no shared signal."""
    if posted.is_empty():
        return fitted
    quarantined = Histories.of(IndexedLog.of(_convert_to_log_rows(fitted, posted)))
    return replace(fitted, encoded=replace(fitted.encoded, quarantined=quarantined))


def _with_events(fitted: Fitted, posted: pl.DataFrame) -> Fitted:
    rows = _convert_to_log_rows(fitted, posted)
    return fitted.with_events(rows) if len(rows) else fitted


def _convert_to_log_rows(fitted: Fitted, posted: pl.DataFrame) -> pl.DataFrame:
    schema, own = fitted.encoded.state.schema, fitted.encoded.encoder.schema
    rows = LogRules.of_request(schema).apply(as_log_rows(schema, posted))[0]
    return as_ratings(rows) if (own.task, schema.task) == ("rating", "ranking") else rows


def as_ratings(rows: pl.DataFrame) -> pl.DataFrame:
    """For a version that rates in a project that now ranks. A dislike is a rating, and a row with none only hides."""
    return rows.with_columns(weight=pl.col("rating").is_not_null().cast(pl.Float64))
