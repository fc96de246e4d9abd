"""How runs and refreshes learn what was posted.

The live state carries the posts that no file has brought yet. Each reading takes those and the journal's newer ones,
and leaves out what the files have brought since. Once that reading is live, the journal's entries are spare.
"""

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self

import polars as pl

from thawline.assets.facts import PostedFacts
from thawline.assets.project.loading import Project
from thawline.assets.workspace import CARRIED, Built, Workspace
from thawline.serving.live.journal import KINDS, Journal, Kind, Stored
from thawline.serving.live.posts import Record, as_frames, as_records
from thawline.serving.live.stored_posts import POSTED_EVENTS, posted_events
from thawline.serving.registry.readings import Readings, live_readings
from thawline.warehouse.dataset import Side
from thawline.warehouse.errors import UserError
from thawline.warehouse.ingest.catalogue import AVAILABLE, availability
from thawline.warehouse.ingest.loads import Loads
from thawline.warehouse.ingest.posted import EVENT_ID, as_log_rows, unexported
from thawline.warehouse.schema import Schema
from thawline.warehouse.storage.forgotten import Forgotten
from thawline.warehouse.storage.snapshots import Facts, Snapshot, Warehouse, fingerprint, write_tables
from thawline.warehouse.tables import IS_POSTED, Tables, among, drop_posted, is_not_in, overlay, rows_not_in

# A learned entry stays for so long, by which a repeated `event_id` is known, and for servers that lack the home.
MOST_DAYS_KEPT = 7
_EVENT_KEY = ("user", "item", "time")  # without the rating, which the log's rules may change


def build_posted_events(workspace: Workspace) -> Built:
    live, journal, forgotten = workspace.live, Journal(workspace.project.name), Forgotten.load()
    carried = live.tables.get(POSTED_EVENTS) if live else None

    def write(folder: Path) -> Facts:
        earlier = carried.posted if carried else 0
        rows = posted_events(journal.project, live, earlier)
        write_tables(folder, {POSTED_EVENTS: rows})
        through, new = max(earlier, rows["sequence"].to_numpy().max(initial=0)), (rows["sequence"] > earlier).sum()
        summary = f"{new:,} new, and {len(rows) - new:,} earlier ones that no file has brought" if len(rows) else None
        return PostedFacts(summary=summary, posted=int(through), details={"new": new})

    built = workspace.build(POSTED_EVENTS, write, settings=[carried and carried.key, journal.head(), forgotten.key])
    workspace.posts = built[0]
    return built


def compact_journal(workspace: Workspace) -> None:
    """Only with the lock on training, or a run that set out from an earlier live state could miss entries."""
    project = workspace.project
    if live := live_readings(project.name):
        learned = {kind: live.tables[f"posted_{kind}"].posted for kind in KINDS if f"posted_{kind}" in live.tables}
        Journal(project.name).compact(learned, 86_400 * min(project.settings.keep.days, MOST_DAYS_KEPT))


@dataclass(frozen=True)
class ExportedRows:
    """The log's rows that may replace posted events. A row of a damaged load replaces none."""

    project: Project
    files: Loads
    damaged: pl.DataFrame
    previous: pl.LazyFrame  # the exported rows of the live log

    @classmethod
    def from_loads(cls, workspace: Workspace, files: Loads, damaged: Sequence[pl.DataFrame]) -> Self:
        live_log = workspace.live and workspace.live.tables.get("interactions")
        previous = pl.scan_parquet(live_log.path, glob=False) if live_log else files.scan(())
        previous = previous.filter(~IS_POSTED) if "file" in previous.collect_schema() else previous
        return cls(workspace.project, files, pl.concat(damaged or [files.scan(()).collect()]), previous)

    def select_unexported(self, posted: pl.DataFrame) -> pl.DataFrame:
        """Return the posted log rows that no exported row replaces."""
        if posted.is_empty():
            return posted
        exported_ids = rows_not_in(self._read_event_ids(posted), self.damaged, _EVENT_KEY)
        return unexported(posted, self._scan_undamaged(posted["user"]), self.previous, exported_ids)

    def restore_replaced_posts(self, posts: Snapshot) -> pl.DataFrame:
        """Return the table of `posts`, and the journal's events that were replaced by rows that are now set aside.

        That happens when a refresh accepts the start of a load, and a later read finds the whole load damaged.
        """
        stored, users = posts.table(), self.damaged["user"].unique()
        if users.is_empty():
            return stored
        previous = self.previous.filter(among("user", users)).select(_EVENT_KEY).collect()
        removed = rows_not_in(previous, self._scan_undamaged(users), _EVENT_KEY)
        removed = self.damaged.filter(~is_not_in(self.damaged, removed, _EVENT_KEY))
        if removed.is_empty():
            return stored
        is_read = pl.col("sequence") <= posts.facts_as(PostedFacts).posted
        replaced = posted_events(self.project.name).filter(is_read, ~among("sequence", stored["sequence"]))
        rows = as_log_rows(self.project.schema, replaced)
        removed_ids = self._read_event_ids(rows).join(removed, on=_EVENT_KEY, how="semi", nulls_equal=True)
        unmatched = unexported(rows, removed.lazy(), removed.clear().lazy(), removed_ids)
        restored = replaced.filter(among("sequence", rows["sequence"]), ~among("sequence", unmatched["sequence"]))
        return pl.concat([stored, restored], how="diagonal").sort("sequence")

    def _scan_undamaged(self, users: pl.Series) -> pl.LazyFrame:
        rows = self.files.scan().filter(among("user", users.unique()))
        return rows_not_in(rows.collect(), self.damaged, _EVENT_KEY).lazy() if len(self.damaged) else rows

    def _read_event_ids(self, posted: pl.DataFrame) -> pl.DataFrame:
        return self.files.scan_event_ids().filter(among(EVENT_ID, posted[EVENT_ID])).collect(engine="streaming")


def remove_posts(tables: Tables, warehouse: Warehouse, pointer: str) -> Tables:
    """Return `tables`, read from the snapshots at `pointer`, as their files alone have them."""

    def restore_file_rows(side: Side) -> pl.DataFrame:
        rows, snapshot = tables.nodes(side), warehouse.find(f"{side}s", pointer)
        if not (snapshot and snapshot.path(CARRIED).exists() and len(carried := snapshot.table(CARRIED))):
            return rows
        file_rows = as_frames(filter(None, map(json.loads, carried["in_file"])), rows.schema)
        return pl.concat([rows.filter(~among(side, carried[side])), *file_rows], how="diagonal")

    log = drop_posted(tables.interactions)
    return replace(tables, interactions=log, users=restore_file_rows("user"), items=restore_file_rows("item"))


@dataclass
class _PostedRow:
    """The posted values of one user or item."""

    values: Record
    posted_at: dict[str, int]  # by column, in microseconds since 1970
    file_row: Record | None  # at the last read; None if the file lacked the ID

    def resolve(self, file_row: Record | None, exported_at: float) -> Record:
        """Return the values that take precedence over `file_row`, whose file was written at `exported_at`.

        A value is superseded only by an export that is newer and has news of it: the export changed the value, caught
        up with it, or added or dropped the ID.
        """
        previous_row = self.file_row

        def is_superseded(column: str) -> bool:
            if self.posted_at.get(column, 0) >= exported_at:
                return False
            if not (file_row and previous_row):
                return bool(file_row or previous_row)
            return file_row.get(column) != previous_row.get(column) or file_row.get(column) == self.values[column]

        values = {column: value for column, value in self.values.items() if not is_superseded(column)}
        # A partial post that is newer than the ID's removal keeps the row's other values.
        return previous_row | values if values and previous_row and not file_row else values


@dataclass(frozen=True)
class PostedNodes:
    """Posted users or items, and their precedence over the file's rows."""

    side: Side
    live: Readings | None
    new: list[Stored]
    through: int

    @classmethod
    def of(cls, workspace: Workspace, side: Side) -> Self:
        live, journal = workspace.live, Journal(workspace.project.name)
        kind: Kind = "users" if side == "user" else "items"
        carried = live.tables.get(f"posted_{kind}") if live else None
        earlier = carried.posted if carried else 0
        new = [each for stored in journal.entries(kind, earlier) for each in stored]
        return cls(side, live, new, new[-1].sequence if new else earlier)

    @property
    def cache_key(self) -> str:
        """A key that changes when a value is posted or superseded, so that no earlier snapshot brings one back."""
        return fingerprint([self.through, {node_id: sorted(row.values) for node_id, row in self._rows.items()}])

    def laid_over(self, listed: pl.DataFrame, schema: Schema, exported_at: float) -> tuple[pl.DataFrame, pl.DataFrame]:
        """Return the file's rows with the posted values that take precedence, and those for the live state to carry.

        `exported_at` is when the file was written, in microseconds since 1970.
        """
        side, file_rows = self.side, _by_id(listed, self.side, list(self._rows))
        overrides, carried = [], []
        for node_id, row in self._rows.items():
            file_row = file_rows.get(node_id)
            if not self._knows_the_file and not row.file_row:
                row = replace(row, file_row=file_row)
            if values := row.resolve(file_row, exported_at):
                overrides.append(values | {side: node_id})
                carried.append((node_id, *map(json.dumps, (overrides[-1], file_row, row.posted_at))))
        for rows in as_frames(overrides, listed.schema):
            listed = overlay(listed, rows, side)
        if overrides and side == "item":
            listed = _judged(listed, [row[side] for row in overrides], schema)
        types = dict.fromkeys((side, "cells", "in_file", "posted_at"), pl.String)
        return listed.sort(side) if overrides else listed, pl.DataFrame(carried, types, orient="row")

    @property
    def _knows_the_file(self) -> bool:
        """As the new posts found it."""
        return bool(self.live and f"{self.side}s" in self.live.tables)

    @cached_property
    def _rows(self) -> dict[str, _PostedRow]:
        """The carried and the new posts, by ID. Release 0.3.0 carried no times, so its posts precede any export."""
        side, live, table = self.side, self.live, f"{self.side}s"
        carried = live.table(f"posted_{table}").to_dicts() if live and f"posted_{table}" in live.tables else []
        rows = {
            row[side]: _PostedRow(*map(json.loads, (row["cells"], row.get("posted_at", "{}"), row["in_file"])))
            for row in carried
        }
        new = [(entry.sequence, json.loads(entry.cells)) for entry in self.new]
        new_ids = [values[side] for _, values in new]
        file_rows = _by_id(live.table(table), side, new_ids) if live and new and self._knows_the_file else {}
        for sequence, values in new:  # a sequence number is also the time of the post
            row = rows.setdefault(values[side], _PostedRow({}, {}, file_rows.get(values[side])))
            row.values.update(values)
            row.posted_at.update(dict.fromkeys(values, sequence))
        return rows


def _by_id(rows: pl.DataFrame, side: Side, ids: list[str]) -> dict[str, Record]:
    return {row[side]: row for row in as_records(rows.filter(among(side, pl.Series(ids, dtype=pl.String))))}


def _judged(items: pl.DataFrame, posted: list[str], schema: Schema) -> pl.DataFrame:
    """By today's rule, on the posted cells and the file's together. Where it cannot tell, the post's verdict holds."""
    if not (schema.items and AVAILABLE in items):
        return items
    verdicts = None
    with suppress(UserError):  # a posted cell must not stop the night
        verdicts = availability(schema.items, items)
    judged = pl.coalesce(verdicts, AVAILABLE, True)
    return items.with_columns(pl.when(pl.col("item").is_in(posted)).then(judged).otherwise(AVAILABLE).alias(AVAILABLE))
