"""A look at files that no project file describes yet: their first rows, and which belong together."""

import glob
import json
import os
import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import polars as pl

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.archives import SUFFIXES, is_table, tables_in
from thawline.warehouse.formats.columns import Column
from thawline.warehouse.formats.files import MAX_FILES, EncodingError, find_files, inputs_in, is_data_set, reading
from thawline.warehouse.formats.lists import as_json
from thawline.warehouse.formats.nested import fields_of
from thawline.warehouse.formats.registry import WORKBOOK, format_of
from thawline.warehouse.formats.table_formats import require_outside_local_tables
from thawline.warehouse.formats.workbooks import sheet_names
from thawline.warehouse.init.layouts import BYTES_LOOKED_AT, describe, not_text
from thawline.warehouse.readers.cells import Cells, despite_ragged_rows, stream_cells
from thawline.warehouse.readers.shapes import Joined
from thawline.warehouse.schema import Table

SAMPLE_ROWS = 200_000
MOST_FILES_READ = 400  # of one table
_HEADER_BYTES = 1_000_000


@dataclass(frozen=True, eq=False)
class Sample:
    """The first rows of one table, which may lie in many files."""

    paths: list[Path]
    table: Table  # how it is written
    rows: pl.DataFrame  # text, under the columns' names
    folder: Path | None = None  # that was named in place of its files
    _distinct: dict[str, pl.Series] = field(default_factory=dict, init=False)

    @property
    def names(self) -> list[str]:
        return self.rows.columns

    @property
    def height(self) -> int:
        return self.rows.height

    @property
    def label(self) -> str:
        return self.table.sheet or Path(self.table.member or self.folder or self.paths[0]).name

    def text(self, name: str) -> pl.Series:
        return self.rows.get_column(name)

    def distinct(self, name: str) -> pl.Series:
        if name not in self._distinct:
            self._distinct[name] = self.text(name).drop_nulls().unique().sort()
        return self._distinct[name]

    def filled(self, name: str) -> float:
        return self.text(name).count() / self.height

    def cells(self, name: str) -> Cells:
        """One column, under the key `cell`."""
        frame = self.text(name).to_frame("cell").with_row_index("row", 1).with_columns(file=pl.lit(""))
        return Cells(frame, [Column("cell", (name,), "")], request=False)

    def renamed(self, names: Mapping[str, str]) -> Self:
        """Only a file that has no header takes new names."""
        if not self.table.columns:
            return self
        table = replace(self.table, columns=tuple(names.get(name, name) for name in self.table.columns))
        return replace(self, table=table, rows=self.rows.rename(dict(names)))

    def by_element(self, name: str) -> Self:
        """With a row for each element of the array that this field lies in."""
        names = [name if f"{each}[]" == name else each for each in self.names]
        return replace(self, rows=_read(self.paths, self.table, names, name))

    def pattern(self, folder: Path) -> str:
        """A path, or a glob that tomorrow's file will match too."""
        relative = [Path(os.path.relpath(path, folder)) for path in ([self.folder] if self.folder else self.paths)]
        if len(relative) == 1:
            return relative[0].as_posix()
        if len({len(path.parts) for path in relative}) > 1:
            raise UserError(f"{self.paths[0]} and others like it lie at different depths. Put them in one folder.")
        return "/".join(_wildcard(names) for names in zip(*(path.parts for path in relative), strict=True))


def _wildcard(names: Sequence[str]) -> str:
    if len(set(names)) == 1:
        return glob.escape(names[0])
    start = os.path.commonprefix(list(names))  # noqa: RUF071 (characters are what is wanted)
    end = os.path.commonprefix([name[len(start) :][::-1] for name in names])[::-1]  # noqa: RUF071
    start, end = re.sub(r"\d[\d_.T-]*$", "", start), re.sub(r"^[^._-]*(?=[._-])|^\d+", "", end)
    return f"{glob.escape(start)}*{glob.escape(end)}"


@dataclass
class _Group:
    paths: list[Path]
    tables: list[Table]
    header: list[str]
    folder: Path | None = None

    def takes(self, other: "_Group") -> bool:
        """The same columns, or a dated name and columns that were added one day."""
        ours, theirs = (set(map(str.casefold, each.header)) for each in (self, other))
        names = {re.sub(r"\d+", "", f"{each.paths[0]} {each.tables[0].member}") for each in (self, other)}
        if self.folder or other.folder or self.tables[0].sheet != other.tables[0].sheet:
            return False
        if self.tables[0].columns or other.tables[0].columns:
            return ours == theirs and len(names) == 1
        return ours == theirs or (len(names) == 1 and (ours < theirs or theirs < ours))


def sample_tables(paths: Sequence[Path], encoding: str | None = None) -> tuple[list[Sample], list[str]]:
    """Also why each other file is no table, as long as some file is one."""
    if not 0 < len(paths) <= MAX_FILES:
        raise UserError(f"Name from 1 to {MAX_FILES:,} files: the interaction log, and any users, items and triples.")
    groups, samples, mistakes = list[_Group](), list[Sample](), list[UserError]()
    for path in _files(paths):
        for found in _groups_in(path, encoding, mistakes):
            group = next((each for each in groups if each.takes(found)), None)
            if twin := group and next((each for each in group.paths if _is_a_copy(path, each)), None):
                mistakes.append(UserError(f"{path.name} seems to be a copy of {twin.name}."))
            elif group:
                group.paths, group.tables = [*dict.fromkeys(group.paths + found.paths)], group.tables + found.tables
                group.header = [name for name in group.header if name.casefold() in map(str.casefold, found.header)]
            else:
                groups.append(found)
    failures = dict[Path, UserError]()
    for group in groups:
        try:
            samples.append(_sample(group))
        except EncodingError:
            raise not_text(group.paths[0], encoding) from None
        except UserError as error:
            failures[group.paths[0]] = error
            mistakes.append(error)
    largest = max((each.paths[0] for each in groups), key=lambda path: path.stat().st_size, default=None)
    if largest in failures and not any(largest in each.paths for each in samples):
        raise failures[largest]  # it is likely the log
    if not samples:
        raise mistakes[0] if mistakes else UserError(f"There is no table in {paths[0]}.")
    return samples, list(map(str, mistakes))


def _is_a_copy(one: Path, other: Path) -> bool:
    """In another format, or compressed."""
    stems = {path.with_suffix("") if path.suffix in (*SUFFIXES, ".zip") else path for path in (one, other)}
    return one != other and len({stem.with_suffix("") if stem.suffix[1:2].isalpha() else stem for stem in stems}) == 1


def _files(paths: Sequence[Path]) -> Iterator[Path]:
    """A folder stands for the files in it or, if those are the parts of one table, for that table."""
    for path in sorted({path.absolute() for path in paths}):
        if path.is_dir() and not is_data_set(path):
            inner = [each for each in sorted(path.iterdir()) if is_table(Path(each.name))]
            require_outside_local_tables([path, *filter(Path.is_dir, inner)])
            yield from (each for each in inner if each.is_file() or is_data_set(each))
        elif not path.exists():
            raise UserError(f"Cannot read {path}: there is no such file.")
        elif len(paths) == 1 or is_table(Path(path.name)):
            yield path


def _groups_in(path: Path, encoding: str | None, mistakes: list[UserError]) -> Iterator[_Group]:
    """One for each file of an archive, and each sheet of a workbook."""
    paths = find_files(str(path), path.parent)
    with reading(path):
        members = tables_in(paths[0]) or []
    for member in members if members[1:] else [None]:
        with closing(inputs_in(paths[0], member, _HEADER_BYTES if not path.is_fifo() else None)) as files:
            file = next(files)
            sheets = sheet_names(file) if format_of(file) is WORKBOOK else []
            for sheet in sheets if sheets[1:] else [None]:
                try:
                    table, header = describe(file, Table(path="", member=member, sheet=sheet), encoding)
                except EncodingError:
                    raise
                except UserError as error:
                    mistakes.append(error)
                    continue
                names = [name for name, count in Counter(header).items() if name.strip() and count == 1]
                if names:
                    yield _Group(paths, [table], _leaves(names), path if path.is_dir() else None)
                else:
                    mistakes.append(UserError(f"{path} is empty."))


def _leaves(names: list[str]) -> list[str]:
    """A record goes by its fields, and a list of plain values by its own name."""
    records = {name[: found.start()] for name in names for found in re.finditer(r"(\[\])*\.", name)}
    is_nested = any(name in records for name in names)
    return [name for name in names if not (name.endswith("[]") or (is_nested and name in records))] or names


def _sample(group: _Group) -> Sample:
    members = sorted({each.member for each in group.tables if each.member})
    table = max(group.tables, key=lambda each: (each.encoding != "utf-8", bool(each.escape)))
    table = replace(table, member=_wildcard(members) if members[1:] else table.member)
    rows = _read(group.paths, table, group.header)
    if rows.is_empty():
        part = table.sheet or table.member
        raise UserError(f"{group.paths[0]}{f' ({part})' if part else ''} has a header but no rows.")
    names = [field for name in rows.columns for field in _fields_in(rows.get_column(name))]
    return Sample(group.paths, table, rows if names == rows.columns else _read(group.paths, table, names), group.folder)


def _fields_in(text: pl.Series) -> list[str]:
    """A column of JSON records goes by their fields."""
    top = text.drop_nulls().head(500)
    with suppress(ValueError, RecursionError):
        if len(top) and top.str.contains(r"""^\[?\s*\{\s*(u?['"]|\})|^\[\]$""").all() and "." not in text.name:
            return _leaves(list(fields_of({text.name: json.loads(cell)} for cell in as_json(top))))
    return [text.name]


def _read(paths: list[Path], table: Table, names: list[str], by_element: str | None = None) -> pl.DataFrame:
    columns = [Column(f"cell_{place}", (name,), "header", is_id=name == by_element) for place, name in enumerate(names)]
    parts, room = [], SAMPLE_ROWS
    for path in paths[:MOST_FILES_READ]:
        part = first_cells(table, path, columns).frame.head(room)
        parts.append(part.select(pl.col(column.key).cast(pl.String).alias(column.names[0]) for column in columns))
        if (room := room - part.height) <= 0:
            break
    return pl.concat(parts)


def first_cells(table: Table, path: Path, columns: Sequence[Column], joined: Joined | None = None) -> Cells:
    def read(keeps_ragged: bool) -> Cells:
        return next(
            stream_cells(
                table, {path.name: path}, columns, None, joined, keeps_ragged=keeps_ragged, head=BYTES_LOOKED_AT
            )
        )

    return despite_ragged_rows(read)
