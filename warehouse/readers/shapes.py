"""Columns that a file lacks as such: those of its Hive partition, of a joined table, or inside a cell's JSON."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from urllib.parse import unquote

import polars as pl

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.columns import Column, HeaderIndex, locate
from thawline.warehouse.formats.files import InputFile
from thawline.warehouse.formats.json_lines import fields_in_text
from thawline.warehouse.formats.lists import as_lists
from thawline.warehouse.formats.nested import Steps, steps_of, unnested
from thawline.warehouse.formats.registry import JSON, format_of
from thawline.warehouse.schema import Table

JOIN_KEY = "join_key"
FAULT = "fault"  # a column of cells that says why a row cannot be used
_NO_PARTITION = "__HIVE_DEFAULT_PARTITION__"


@dataclass(frozen=True)
class Joined:
    """A table whose columns the log's rows take on, where their own file lacks them."""

    by: Column  # in the log
    rows: pl.DataFrame  # JOIN_KEY, which is distinct, and columns by key

    def added_to(self, cells: pl.DataFrame) -> pl.DataFrame:
        lacking = [key for key in self.rows.columns if key not in cells.columns]
        others = self.rows.select(JOIN_KEY, *lacking, is_joined=True)
        cells = cells.join(others, on=JOIN_KEY, how="left", maintain_order="left")
        fault: pl.Expr = pl.when(pl.col("is_joined").is_null()).then(pl.lit(f"its {self.by.names[0]} is not in `join`"))
        fault = pl.coalesce(FAULT, fault) if FAULT in cells.columns else fault
        return cells.with_columns([fault.alias(FAULT)] if lacking else []).drop("is_joined", JOIN_KEY)


def partitions_of(file: InputFile) -> dict[str, str | None]:
    """From folders such as `day=2025-03-01`."""
    parts = (unquote(name).partition("=") for name in file.path.parts[:-1])
    return {key: None if value in ("", _NO_PARTITION) else value for key, is_pair, value in parts if key and is_pair}


def header_of(file: InputFile, table: Table, columns: Sequence[Column], request: bool) -> list[str]:
    own = list(format_of(file).header(file, table, _with_roots(columns), request))
    return own + [name for name in partitions_of(file) if not Column(name, (name,), "").positions(own)]


def read_file(
    file: InputFile, table: Table, columns: Sequence[Column], request: bool, joined: Joined | None
) -> Iterator[pl.DataFrame]:
    """As its format reads it, with these columns too."""
    _check_one_array(columns)
    partitions = partitions_of(file)
    names = list(partitions)
    constants = {each.key: partitions[names[found[-1]]] for each in columns if (found := each.positions(names))}
    elsewhere = {*constants, *(joined.rows.columns if joined else ())}
    columns = [replace(each, required=False) if each.key in elsewhere else each for each in columns]
    columns += [joined.by] if joined else []
    for cells in _with_fields_in_text(file, table, columns, request):
        cells = whole_ids(cells, table, columns)
        cells = cells.with_columns(
            pl.lit(value, pl.String).alias(key) for key, value in constants.items() if key not in cells
        )
        yield joined.added_to(cells) if joined else cells


def _check_one_array(columns: Sequence[Column]) -> None:
    """The elements of two arrays side by side would be paired in every way."""
    arrays = {
        each.names[0].rpartition("[]")[0] + "[]": each for each in columns if each.is_id and "[]" in each.names[0]
    }
    for outer, inner in pairwise(sorted(arrays, key=len)):
        if not inner.casefold().startswith(outer.casefold()):
            raise UserError(
                f"`{arrays[outer].setting}` and `{arrays[inner].setting}` are in two arrays, {outer} and {inner}, "
                "so it is not known which elements go together. Take one of them from a plain field."
            )


def whole_ids(cells: pl.DataFrame, table: Table, columns: Sequence[Column]) -> pl.DataFrame:
    ids = [each.key for each in columns if table.float_ids and each.is_id and cells.schema.get(each.key) == pl.String]
    return cells.with_columns(pl.col(ids).str.replace(r"^(-?\d+)\.0$", "$1")) if ids else cells


def _with_fields_in_text(
    file: InputFile, table: Table, columns: Sequence[Column], request: bool
) -> Iterator[pl.DataFrame]:
    kind, nested = format_of(file), [each for each in columns if len(steps_of(each.names[0])) > 1]
    header = kind.header(file, table, _with_roots(columns), request) if nested and kind is not JSON else []
    roots: dict[str, list[Column]] = {}
    index = HeaderIndex(header)
    for column in (each for each in nested if not index.find(each)):
        root = str(steps_of(column.names[0])[0])
        is_record = any(name.startswith((f"{root}.", f"{root}[]")) for name in header)  # of the format's own
        if index.find(Column("", (root,), "")) and not is_record:
            roots.setdefault(root, []).append(column)
    inside = {column.key for each in roots.values() for column in each}
    outside = [Column(f"root_{number}", (root,), "") for number, root in enumerate(roots)]
    wanted, is_first = [*(each for each in columns if each.key not in inside), *outside], True
    for cells in kind.read(file, table, wanted, request):
        for text, own in zip(outside, roots.values(), strict=True):
            fields = _fields(cells[text.key], own, table)
            if is_first and cells[text.key].count():  # which raises for a misspelt field
                locate([each for each in own if not fields[each.key].count() and len(fields)], header, file.path)
            cells = cells.drop(text.key)[fields["row"]].hstack(fields.drop("row"))
        is_first = False
        yield cells


def _fields(text: pl.Series, columns: Sequence[Column], table: Table) -> pl.DataFrame:
    fields: dict[str, Steps] = {each.key: steps_of(each.names[0])[1:] for each in columns}
    ids = [each.key for each in columns if each.is_id]
    if set(fields.values()) == {(None,)}:
        lists = as_lists(text, None)
        return unnested(dict.fromkeys(fields, lists), fields, ids, partial(pl.Series.cast, dtype=pl.String), len(text))
    return fields_in_text(text, fields, ids, table)


def _with_roots(columns: Sequence[Column]) -> list[Column]:
    """To find a header by."""
    return [replace(each, names=(*each.names, *map(str, steps_of(each.names[0])[:1]))) for each in columns]
