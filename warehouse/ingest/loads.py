"""Reads a log's files into parts of clean rows. A part is kept from night to night, until one of its files changes."""

import json
import os
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import polars as pl

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.delimited import RaggedRowError
from thawline.warehouse.ingest.interactions import IN_THE_FUTURE, clean, log_columns
from thawline.warehouse.ingest.posted import EVENT_ID, EXPORTED_IDS, get_event_id_columns
from thawline.warehouse.origins.base import Delivery
from thawline.warehouse.readers.cells import REJECTS, Cells, Ingested, no_rows_in, stream_cells
from thawline.warehouse.readers.shapes import Joined
from thawline.warehouse.readers.votes import ColumnVotes, until_settled
from thawline.warehouse.schema import Schema
from thawline.warehouse.storage.forgotten import Forgotten
from thawline.warehouse.storage.parquet import ParquetFile
from thawline.warehouse.storage.redaction import redact, redact_reject_counts
from thawline.warehouse.storage.snapshots import fingerprint
from thawline.warehouse.storage.type_adapters import get_type_adapter
from thawline.warehouse.tables import POSTED_FILE

BYTES_A_PART = 8_000_000  # small files are gathered up to this, since each part has a cost of its own
MANIFEST = "parts.json"
EVENT_IDS = "event_ids"  # a table that only the parts with an `event_id` column have


@dataclass
class RowCounts:
    """What became of a table's rows."""

    read: int = 0
    kept: int = 0
    left_out: Counter[str] = field(default_factory=Counter)  # on purpose, by reason
    rejected: Counter[str] = field(default_factory=Counter)

    @classmethod
    def of(cls, batch: Ingested) -> Self:
        rejected = Counter(dict(batch.rejects["reason"].value_counts().iter_rows()))
        return cls(batch.read, len(batch.rows), Counter(batch.left_out), rejected)

    def __add__(self, other: Self) -> Self:
        return type(self)(
            *(ours + theirs for ours, theirs in zip(vars(self).values(), vars(other).values(), strict=True))
        )


@dataclass(frozen=True)
class Part:
    key: str
    files: dict[str, str]  # name -> digest
    counts: RowCounts
    votes: ColumnVotes  # its own, and the answers that it was read by


@dataclass(frozen=True)
class Loads:
    """Every file of a log, as it was read. Rows are in `rows/KEY.parquet`, and rejects in `rejects/KEY.parquet`."""

    folder: Path
    recipe: str  # the settings and the code that it was read by
    parts: list[Part]
    unreadable: dict[str, tuple[str, str]]  # name -> its digest, and why

    @classmethod
    def open(cls, folder: Path) -> Self:
        return get_type_adapter(cls).validate_python(json.loads((folder / MANIFEST).read_text()) | {"folder": folder})

    @property
    def files(self) -> dict[str, str]:
        return {name: digest for part in self.parts for name, digest in part.files.items()}

    @property
    def counts(self) -> RowCounts:
        return sum((part.counts for part in self.parts), RowCounts())

    def path(self, part: Part, table: str = "rows") -> Path:
        return self.folder / table / f"{part.key}.parquet"

    def scan(self, files: Collection[str] | None = None, table: str = "rows") -> pl.LazyFrame:
        parts = [part for part in self.parts if files is None or not part.files.keys().isdisjoint(files)]
        paths = [self.path(part, table) for part in parts or self.parts[:1] if table == "rows" or part.counts.rejected]
        rows = pl.scan_parquet(paths, glob=False, hive_partitioning=False) if paths else pl.LazyFrame(schema=REJECTS)
        return rows if files is None else rows.filter(pl.col("file").cast(pl.String).is_in(list(files)))

    def scan_event_ids(self) -> pl.LazyFrame:
        """Return the rows that have an `event_id`, with the columns of EXPORTED_IDS."""
        paths = [path for part in self.parts if (path := self.path(part, EVENT_IDS)).exists()]
        return pl.scan_parquet(paths, glob=False, hive_partitioning=False) if paths else EXPORTED_IDS.to_frame().lazy()


@dataclass(frozen=True)
class LoadsWithPosts(Loads):
    """The files, and one more part with the accepted posted events that no file holds."""

    posts_path: Path

    @classmethod
    def of(cls, loads: Loads, posted: pl.DataFrame, scratch: Path) -> Loads:
        if posted.is_empty():
            return loads
        types, path = loads.scan().collect_schema(), scratch / "posted.parquet"
        posted.with_columns(file=pl.lit(POSTED_FILE)).select(types.names()).cast(types).write_parquet(path)
        digest = fingerprint([len(posted), posted["sequence"].hash().sum()])
        part = Part(POSTED_FILE, {POSTED_FILE: digest}, RowCounts(kept=len(posted)), loads.parts[0].votes)
        return cls(loads.folder, loads.recipe, [*loads.parts, part], loads.unreadable, path)

    def path(self, part: Part, table: str = "rows") -> Path:
        return self.posts_path if part.key == POSTED_FILE else super().path(part, table)


@dataclass
class LogReader:
    schema: Schema
    delivery: Delivery
    forgotten: Forgotten
    folder: Path
    recipe: str = ""
    on_progress: Callable[[float], None] = lambda share_done: None
    joined: Joined | None = None
    _known: dict[str, tuple[Part, Loads]] = field(default_factory=dict)  # and where each part lies
    _paths: dict[str, Path] = field(default_factory=dict)

    def read(self, earlier: Loads | None = None, trusted: Collection[str] | None = None) -> Loads:
        """A file that is not among the `trusted` may be unreadable. With None, every file must be read."""
        digests, unreadable = self.delivery.digests, {}
        for table in ("rows", "rejects", EVENT_IDS):
            (self.folder / table).mkdir()
        if earlier and earlier.recipe == self.recipe:
            # A time that was in the future may be sound by now.
            self._known = {
                part.key: (part, earlier) for part in earlier.parts if not part.counts.rejected[IN_THE_FUTURE]
            }
            if trusted is not None:
                unreadable = {name: each for name, each in earlier.unreadable.items() if digests.get(name) == each[0]}
        names = [name for name in digests if name not in unreadable]
        try:
            parts = self._settled(names or list(digests))
        except UserError:
            sound = [name for name in names if name in (trusted or ())]
            if not sound:
                raise
            parts = self._settled(sound)
            for name in [name for name in names if name not in sound]:
                try:
                    parts, sound = self._settled([*sound, name]), [*sound, name]
                except UserError as error:
                    cause = error.map_message(self.delivery.with_addresses)
                    unreadable[name] = digests[name], redact(str(cause), cause.redacted)
        return self._store(Loads(self.folder, self.recipe, parts, unreadable))

    def _settled(self, names: Sequence[str]) -> list[Part]:
        wanted = {name: self.delivery.digests[name] for name in names}
        usable = [part for part, _ in self._known.values() if part.files.items() <= wanted.items()]

        def one_pass(votes: ColumnVotes) -> list[Part]:
            parts, left, mistakes = [], set(wanted), list[UserError]()
            for part in usable:
                if left.issuperset(part.files) and votes.adopt(part.votes):
                    parts.append(part)
                    left.difference_update(part.files)
            groups = list(self._grouped([name for name in names if name in left]))
            for done, files in enumerate(groups):
                self.on_progress(done / len(groups))
                parts.append(self._part(files, votes, mistakes))
            if mistakes:
                raise mistakes[0]
            if not any(part.counts.read for part in parts):
                raise no_rows_in(names)
            return parts

        return until_settled(one_pass)

    def _grouped(self, names: list[str]) -> Iterator[dict[str, Path]]:
        missing = [name for name in names if name not in self._paths]
        self._paths |= dict(zip(missing, self.delivery.fetch(missing), strict=True))
        group, size = {}, 0
        for name in names:
            group[name], size = self._paths[name], size + self._paths[name].stat().st_size
            if size >= BYTES_A_PART or name == names[-1]:
                yield group
                group, size = {}, 0

    def _part(self, files: Mapping[str, Path], votes: ColumnVotes, mistakes: list[UserError]) -> Part:
        digests, before = {name: self.delivery.digests[name] for name in files}, len(mistakes)
        here = Loads(self.folder, self.recipe, [], {})
        part = Part(fingerprint([digests, len(self._known), votes.presumed]), digests, RowCounts(), votes.share())
        try:
            part = self._write(here, part, files, mistakes, keeps_ragged=False)
        except RaggedRowError:  # rare, and passing over such rows takes a slower copy
            part = self._write(here, replace(part, votes=votes.share()), files, mistakes, keeps_ragged=True)
        votes.totals.update(part.votes.totals)
        part = replace(part, votes=part.votes.as_cast())
        if len(mistakes) == before:
            self._known[part.key] = part, here
        return part

    def _write(
        self, loads: Loads, part: Part, files: Mapping[str, Path], mistakes: list[UserError], *, keeps_ragged: bool
    ) -> Part:
        schema, counts = self.schema, RowCounts()
        columns = [*log_columns(schema), *get_event_id_columns(schema)]
        with (
            ParquetFile(loads.path(part)) as rows,
            ParquetFile(loads.path(part, "rejects")) as rejects,
            ParquetFile(loads.path(part, EVENT_IDS)) as event_ids,
        ):
            for cells in stream_cells(
                schema.interactions, files, columns, part.votes, self.joined, keeps_ragged=keeps_ragged
            ):
                try:
                    batch = without_forgotten(_clean_with_event_ids(schema, cells), self.forgotten)
                except UserError as error:  # such as an ambiguous date, which a later batch may settle
                    mistakes.append(error)
                    continue
                counts += RowCounts.of(batch)
                rows.write(batch.rows.drop(EVENT_ID, strict=False).with_columns(pl.col("file").cast(pl.Categorical)))
                if EVENT_ID in batch.rows and len(identified := batch.rows.drop_nulls(EVENT_ID)):
                    event_ids.write(identified.select(EXPORTED_IDS.names()).cast(EXPORTED_IDS))
                if len(batch.rejects):
                    rejects.write(batch.rejects)
        return replace(part, counts=replace(counts, rejected=redact_reject_counts(counts.rejected)))

    def _store(self, loads: Loads) -> Loads:
        tables = [
            (part, table) for part in loads.parts for table in ("rows", *["rejects"] * bool(part.counts.rejected))
        ]
        tables += [(part, EVENT_IDS) for part in loads.parts if self._known[part.key][1].path(part, EVENT_IDS).exists()]
        for stray in set(self.folder.glob("*/*.parquet")) - {loads.path(*each) for each in tables}:
            stray.unlink()
        for part, table in tables:
            if (origin := self._known[part.key][1]).folder != self.folder:
                os.link(origin.path(part, table), loads.path(part, table))
        (self.folder / MANIFEST).write_bytes(get_type_adapter(Loads).dump_json(loads, exclude={"folder"}))
        return loads


def _clean_with_event_ids(schema: Schema, cells: Cells) -> Ingested:
    """Clean a batch and keep its `event_id` column, which is not copied into rejects."""
    if not cells.has(EVENT_ID):
        return clean(schema, cells)
    columns = [column for column in cells.columns if column.key != EVENT_ID]
    return clean(schema, replace(cells, columns=columns), keeps={EVENT_ID: cells.frame[EVENT_ID]})


def without_forgotten(read: Ingested, forgotten: Forgotten) -> Ingested:
    rows = forgotten.drop_from(read.rows)
    left_out = read.left_out | ({"forgotten": len(read.rows) - len(rows)} if len(rows) < len(read.rows) else {})
    return replace(read, rows=rows, rejects=forgotten.drop_rejects(read.rejects), left_out=left_out)
