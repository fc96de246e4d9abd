"""Posted events as a table: those in the journal, and those that the live state carries."""

import json
from collections.abc import Sequence

import polars as pl

from thawline.serving.live.journal import OF_USERS, Journal, Stored, users_of
from thawline.serving.registry.readings import Readings, live_readings
from thawline.warehouse.ingest.posted import STORED
from thawline.warehouse.ingest.screening import QUARANTINE_REASON
from thawline.warehouse.readers.times import TIME
from thawline.warehouse.storage.forgotten import Forgotten

POSTED_EVENTS = "posted_events"
FEW = 100  # entries, which Python parses sooner than Polars starts its reader


def events_of(stored: Sequence[Stored]) -> pl.DataFrame:
    if len(stored) <= FEW:
        rows = pl.DataFrame([json.loads(each.cells) for each in stored], STORED)
    else:
        rows = pl.read_ndjson("\n".join(each.cells for each in stored).encode(), schema=STORED)
    rows.replace_column(STORED.names().index("time"), rows["time"].cast(TIME))
    return rows.hstack([pl.Series("sequence", [each.sequence for each in stored], pl.Int64)])


def posted_events(project: str, live: Readings | None = None, after: int = 0) -> pl.DataFrame:
    """Of the journal's, only those after a sequence number."""
    live = live or live_readings(project)
    carried = live.table(POSTED_EVENTS) if live and POSTED_EVENTS in live.tables else events_of([])
    rows = pl.concat([carried, *map(events_of, Journal(project).entries("events", after))], how="diagonal")
    if QUARANTINE_REASON not in rows:
        rows = rows.with_columns(pl.lit(None, pl.String).alias(QUARANTINE_REASON))
    return Forgotten.load().drop_from(rows.unique("sequence", keep="first").sort("sequence"))


def read_quarantined_events(readings: Readings) -> pl.DataFrame:
    """Return the carried events that screening excluded from the log."""
    if POSTED_EVENTS not in readings.tables:
        return events_of([])
    rows = pl.scan_parquet(readings.tables[POSTED_EVENTS].path, glob=False)
    return rows.drop_nulls(QUARANTINE_REASON).collect() if QUARANTINE_REASON in rows.collect_schema() else events_of([])


def posted_users(project: str) -> pl.Series:
    """Those who have an event or a profile in the journal."""
    journal = Journal(project)
    users = [users_of(stored) for kind in OF_USERS for stored in journal.entries(kind, after=0)]
    return pl.concat([pl.Series("user", [], pl.String), *users])
