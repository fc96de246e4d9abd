"""Any source as one frame of trimmed text, with the file and row that each cell came from."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import polars as pl

from thawline.warehouse import sql
from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.columns import Column
from thawline.warehouse.formats.delimited import RaggedRowError
from thawline.warehouse.formats.files import MAX_FILES, MAX_ID_LENGTH, inputs_in, short_names
from thawline.warehouse.formats.frames import frame_header, read_frame
from thawline.warehouse.formats.lists import LIST_MARK
from thawline.warehouse.readers.shapes import JOIN_KEY, Joined, header_of, read_file, whole_ids
from thawline.warehouse.readers.votes import ColumnVotes
from thawline.warehouse.schema import ColumnFormats, JoinedTable, Table
from thawline.warehouse.storage.redaction import redact_reject_reason

Source = Sequence[Path] | pl.DataFrame

_BREAKS = f"[\n\r{LIST_MARK}]"
REJECTS = pl.Schema({"file": pl.String, "row": pl.Int64, "reason": pl.String, "cells": pl.String})


@dataclass(frozen=True)
class Ingested:
    rows: pl.DataFrame
    rejects: pl.DataFrame  # file, row (counted from 1, below the header), reason, cells (as JSON)
    read: int  # data rows read
    left_out: dict[str, int]  # rows dropped on purpose, by reason
    formats: ColumnFormats = field(default_factory=dict)  # that were inferred


@dataclass(frozen=True)
class Cells:
    frame: pl.DataFrame  # `file`, `row`, and the columns that were there, by key. An empty cell is null.
    columns: Sequence[Column]
    request: bool
    votes: ColumnVotes | None = None  # when these cells are one batch of many
    table: Table | None = None  # of a request, for the formats that were inferred from its files

    def carries(self, key: str, question: str, count: object) -> bool:
        """Whether the votes on a question about a column sum to more than 0, over the whole table."""
        assert isinstance(count, int)
        if self.table and question in self.table.get_formats(self.name(key)):
            return True
        return self.votes.carries(f"{key}: {question}", count) if self.votes else count > 0

    def get_decimal(self, key: str) -> str | None:
        """Return the decimal mark that the files have in a request's column, if it is known."""
        return self.table.get_decimal(self.name(key)) if self.table else None

    def has(self, key: str) -> bool:
        return self.frame.get_column(key, default=None) is not None

    def name(self, key: str) -> str:
        return next(column.names[0] for column in self.columns if column.key == key)

    def place(self, index: int) -> str:
        return _place(self.frame["file"][index], self.frame["row"][index])

    def error_at(self, key: str, wrong: pl.Series, problem: str) -> UserError:
        """An error that shows the first of a column's wrong cells."""
        index = wrong.arg_true()[0]
        location, cell = self.place(index), str(self.frame[key][index])[:60]
        description = f"in '{self.name(key)}' {problem}"
        return UserError(f"{location}: {cell!r} {description}", redacted=f"{location}: the cell {description}")

    def ids(self, key: str, *, any_length: bool = False) -> pl.Series:
        ids = self.frame[key].cast(pl.String)
        if not any_length and (too_long := is_too_long(ids)).any():
            raise self.error_at(key, too_long, f"is too long for an ID: the limit is {MAX_ID_LENGTH:,} characters.")
        if ids.str.join("").str.contains(_BREAKS).any():  # one search is quicker than one for each cell
            broken = ids.str.contains(_BREAKS)
            raise self.error_at(key, broken, "is a list or has a line break, so it is no ID. Look for a stray quote.")
        return ids

    def rejects(self, *reasons: pl.Series) -> pl.DataFrame:
        """An entry for each reason that is not null. A request is answered whole or not at all."""
        parts = [self._entries(reason) for reason in reasons if reason.null_count() < len(reason)]
        if not parts:
            return pl.DataFrame(schema=REJECTS)
        rejects = pl.concat(parts).sort("file", "row", maintain_order=True).cast(REJECTS)
        if self.request:
            file, row, reason, cells = rejects.row(0)
            problem = f"{_place(file, row)}: {reason}."
            raise UserError(f"{problem} The row is {cells[:300]}", redacted=redact_reject_reason(problem))
        return rejects

    def _entries(self, reason: pl.Series) -> pl.DataFrame:
        rows = self.frame.filter(reason.is_not_null())
        read = {column.names[0]: rows[column.key].cast(pl.String) for column in self.columns if self.has(column.key)}
        cells = pl.DataFrame(read).select(pl.all().str.head(MAX_ID_LENGTH)).to_struct().struct.json_encode()
        return rows.select("file", "row", reason=reason.drop_nulls().cast(pl.String), cells=cells)


def is_too_long(ids: pl.Series) -> pl.Series:
    may_be = ids.str.len_bytes() > MAX_ID_LENGTH  # which is far quicker to find than a length in characters
    return ids.str.len_chars() > MAX_ID_LENGTH if may_be.any() else may_be


def _place(file: str, row: int) -> str:
    return f"{file}, row {row}" if file else f"Row {row}"


def read_cells(
    table: Table, source: Source, columns: Sequence[Column], *, request: bool, joined: Joined | None = None
) -> Cells:
    cells = _read_source(table, source, columns, request, joined)
    if not (request and table.inferred_formats):
        return cells
    keys = [each.key for each in columns if cells.has(each.key) and table.get_decimal(each.names[0]) == ","]
    if keys and not table.decimal:  # readers write typed numbers with one decimal mark, and 1.299 must not become 1299
        with_commas = _read_source(replace(table, decimal=","), source, columns, request, joined)
        cells = replace(cells, frame=cells.frame.with_columns(with_commas.frame.select(keys)))
    return replace(cells, table=table)


def _read_source(
    table: Table, source: Source, columns: Sequence[Column], request: bool, joined: Joined | None
) -> Cells:
    if isinstance(source, pl.DataFrame):
        if request and source.width == 0:
            source = pl.DataFrame(schema={column.names[0]: pl.String for column in columns if column.required})
        frame = whole_ids(read_frame(source, table, columns, "The table"), table, columns).with_columns(
            file=pl.lit("", pl.Enum([""]))
        )
        if frame.is_empty() and not request:
            raise UserError("The table: there are no rows.")
    else:
        paths = list(dict.fromkeys(path.absolute() for path in source))
        if not 0 < len(paths) <= MAX_FILES:
            raise UserError(f"A table is read from 1 to {MAX_FILES:,} files, not {len(paths):,}. Check `path`.")
        names = short_names(paths)
        frame = _stacked(list(_batches(table, dict(zip(names, paths, strict=True)), columns, request, joined)))
        if frame.is_empty() and not request:
            raise no_rows_in(names)
    return Cells(frame, columns, request)


def stream_cells(
    table: Table,
    files: Mapping[str, Path],
    columns: Sequence[Column],
    votes: ColumnVotes | None = None,
    joined: Joined | None = None,
    *,
    keeps_ragged: bool = False,
    head: int | None = None,
) -> Iterator[Cells]:
    """With `head`, only the rows in so many bytes of each text file."""
    frames = _batches(table, files, columns, False, joined, keeps_ragged, head)
    return (Cells(frame, columns, False, votes) for frame in frames)


def despite_ragged_rows[Result](read: Callable[[bool], Result]) -> Result:
    """`read` is told whether to keep ragged rows. That takes a slower copy, so it first tries without."""
    try:
        return read(False)
    except RaggedRowError:
        return read(True)


def read_joined(table: JoinedTable, paths: Sequence[Path], columns: Sequence[Column]) -> Joined:
    """Those of the log's columns that it has. Where files have the same key, the last by name wins."""
    key = Column(JOIN_KEY, (table.key or table.by,), f"interactions.join.{'key' if table.key else 'by'}", is_id=True)
    cells = read_cells(table, paths, [key, *(replace(each, required=False) for each in columns)], request=False)
    rows = cells.frame.drop_nulls(JOIN_KEY).drop("row")
    if rows[JOIN_KEY].n_unique() < len(rows):
        rows = rows.filter(pl.col("file") == pl.col("file").max().over(JOIN_KEY)).unique(maintain_order=True)
        if len(twice := rows.filter(pl.col(JOIN_KEY).is_duplicated())):
            problem = f"{twice['file'][0]} has several different rows"
            advice = "`join` needs one row for each: is this the table of lines, which belongs in `path`?"
            raise UserError(
                f"{problem} whose '{key.names[0]}' is {twice[JOIN_KEY][0][:60]!r}. {advice}",
                redacted=f"{problem} with the same '{key.names[0]}'. {advice}",
            )
    return Joined(Column(JOIN_KEY, (table.by,), "interactions.join.by", is_id=True), rows.drop("file"))


def no_rows_in(names: Sequence[str]) -> UserError:
    return UserError(f"{', '.join(names[:3])}{', …' if len(names) > 3 else ''}: there are no rows.")


def read_header(table: Table, source: Source, columns: Sequence[Column], *, request: bool) -> list[str]:
    """Every column of a frame, or of the last of the files."""
    if isinstance(source, pl.DataFrame):
        return frame_header(source.schema)
    with closing(inputs_in(source[-1], None if request else table.member)) as files:
        return header_of(next(files), table, columns, request)


def _batches(
    table: Table,
    files: Mapping[str, Path],
    columns: Sequence[Column],
    request: bool,
    joined: Joined | None = None,
    keeps_ragged: bool = False,
    head: int | None = None,
) -> Iterator[pl.DataFrame]:
    """Large files are cut up, and small ones gathered."""
    of_files, parts, waiting = pl.Enum(sorted(files)), list[pl.DataFrame](), 0
    for name, path in files.items():
        last_row = 0
        for file in inputs_in(path, None if request else table.member, head):
            before = last_row  # an archive's rows are counted through
            for part in read_file(replace(file, keeps_ragged=keeps_ragged), table, columns, request, joined):
                part = _without_repeated_headers(part, columns)
                parts.append(part.with_columns(pl.col("row") + before, file=pl.lit(name, of_files)))
                waiting, last_row = waiting + part.height, parts[-1]["row"][-1] if part.height else last_row
                if waiting >= sql.ROWS_A_BATCH / 2:
                    yield _stacked(parts)
                    parts, waiting = [], 0
    if parts:
        yield _stacked(parts)


def _stacked(parts: list[pl.DataFrame]) -> pl.DataFrame:
    if len({tuple(part.schema.items()) for part in parts}) > 1:
        parts = [part.with_columns(pl.col(pl.Datetime).cast(pl.String)) for part in parts]
    return pl.concat(parts, how="diagonal")


def _without_repeated_headers(frame: pl.DataFrame, columns: Sequence[Column]) -> pl.DataFrame:
    """Files joined with `cat` have headers among their rows. One column alone could not tell such a row from an ID."""
    types = frame.schema
    text = [column for column in columns if types.get(column.key) == pl.String]
    if len(text) < 2:
        return frame
    repeated = frame.select(pl.all_horizontal(pl.col(column.key).eq_missing(column.names[0]) for column in text))
    return frame.filter(~repeated.to_series()) if repeated.to_series().any() else frame
