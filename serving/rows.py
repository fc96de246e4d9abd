"""Reads the rows that a request brings, by the rules that the training files were read by."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np
import polars as pl

from thawline.warehouse.dataset import Side
from thawline.warehouse.encoding.listing import Listing
from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.columns import Column
from thawline.warehouse.formats.files import find_files
from thawline.warehouse.ingest.catalogue import AVAILABLE, OPEN_BY_DEFAULT, availability, columns_behind
from thawline.warehouse.ingest.id_tables import read_exclusions, read_ids
from thawline.warehouse.ingest.interactions import clean, log_columns
from thawline.warehouse.ingest.log_rules import LogRules
from thawline.warehouse.ingest.nodes import id_column, read_nodes
from thawline.warehouse.readers.cells import Cells, Source, read_cells
from thawline.warehouse.schema import Schema, Table
from thawline.warehouse.tables import among, overlay

if TYPE_CHECKING:
    import pandas as pd

# A frame, a file, rows as dictionaries, or bare IDs.
type Rows = pl.DataFrame | pd.DataFrame | PathLike[str] | pl.Series | Sequence[Any] | str | int


@dataclass(frozen=True)
class _Parsed:
    source: Source
    records: Sequence[Mapping[str, Any]] = ()  # the rows, if they came as dictionaries

    @classmethod
    def of_records(cls, records: Sequence[Mapping[str, Any]], table: Table | None = None) -> Self:
        names = dict.fromkeys(name for row in records for name in row)
        return cls(_build_frame({name: [row.get(name) for row in records] for name in names}, table), records)

    @property
    def is_ragged(self) -> bool:
        return any(row.keys() != self.records[0].keys() for row in self.records)

    def keys_for(self, names: Iterable[str]) -> set[str]:
        """The dictionaries' own spelling of these columns."""
        assert isinstance(self.source, pl.DataFrame)
        header = self.source.columns
        return {header[place] for name in names for place in Column(name, (name,), "").positions(header)}


def are_clean_ids(rows: Sequence[object]) -> bool:
    """As in the usual request, which then needs no reading. `float_ids` may change an ID that ends in `.0`."""
    return all(isinstance(row, str) and row.strip() == row != "" and not row.endswith(".0") for row in rows)


def normalize_ids(schema: Schema, side: Side, ids: Sequence[object]) -> list[str]:
    """Return `ids` as the files' reader would store them, in the same order."""
    if are_clean_ids(ids):
        return list(map(str, ids))
    return read_request_ids(schema, (side,), ids)[side].to_list()


def read_request_nodes(schema: Schema, side: Side, rows: Rows, listing: Listing) -> pl.DataFrame:
    """Users or items. Where a dictionary lacks a key that others have, its row keeps the stored value."""
    if isinstance(rows, list) and are_clean_ids(rows):
        given, unstated = pl.DataFrame({side: list(dict.fromkeys(rows))}, {side: pl.String}), {}
    else:
        parsed = _parse(rows, _id_names(schema, side), schema.nodes(side))
        given = read_nodes(schema, side, parsed.source, request=True).rows
        unstated = _unstated(schema, side, parsed, given.columns[1:]) if parsed.is_ragged else {}
    columns = listing.later.columns
    # An item that a request lists for the first time, without the columns that the rules read, is on offer.
    defaults = {name: value for name, value in OPEN_BY_DEFAULT.items() if name in columns}
    unstated |= {name: given[side] for name in defaults if name not in given.columns}
    if not (unstated := {name: ids for name, ids in unstated.items() if name in columns}):
        return given
    stored = listing.rows_of(given[side])
    old = given.select(side).join(stored, on=side, how="left", maintain_order="left")
    is_stored = among(side, stored[side])
    old = old.with_columns(pl.when(is_stored).then(name).otherwise(value) for name, value in defaults.items())
    rows = given.with_columns(
        pl.when(among(side, ids)).then(old[name]).otherwise(given.get_column(name, default=None)).alias(name)
        for name, ids in unstated.items()
    )
    if schema.items and AVAILABLE in unstated and given.width > 1:  # it may give some of the rule's columns
        merged = overlay(old, rows, side)
        verdicts = availability(schema.items, merged)
        judged = pl.coalesce(verdicts, ~is_stored) if verdicts is not None else pl.col(AVAILABLE)
        judged |= ~is_stored & _has_no_availability_inputs(schema, merged)
        rows = rows.with_columns(pl.when(~among(side, unstated[AVAILABLE])).then(AVAILABLE).otherwise(judged))
    return rows


def _has_no_availability_inputs(schema: Schema, items: pl.DataFrame) -> pl.Series:
    """Return, for each row of `items`, whether `items.available` reads columns and all of them are null."""
    rule_columns = {name.lower() for name in columns_behind(schema.nodes("item"), AVAILABLE, "item")}
    inputs = items.select(name for name in items.columns if name.lower() in rule_columns)
    if not rule_columns or inputs.width < len(rule_columns):  # the rule reads only the clock, or also the ID
        return pl.repeat(False, len(items), eager=True)
    return inputs.select(pl.all_horizontal(pl.all().is_null())).to_series()


def read_events(schema: Schema, rows: Rows) -> pl.DataFrame:
    parts = (clean(schema, cells).rows for cells in event_cells(schema, rows, log_columns(schema, request=True)))
    return LogRules.of_request(schema).apply(pl.concat(parts, how="diagonal"))[0]


def event_cells(schema: Schema, rows: Rows, columns: Sequence[Column]) -> Iterator[Cells]:
    """A dictionary that lacks a key is read as a file that lacks that column would be."""
    table = schema.adapt_for_requests(schema.interactions)
    parsed = _parse(rows, table=table)
    if not parsed.is_ragged:
        yield read_cells(table, parsed.source, columns, request=True)
        return
    read, alike = (
        parsed.keys_for(name for each in columns for name in each.names),
        defaultdict[frozenset[str], list[int]](list),
    )
    for place, row in enumerate(parsed.records):
        alike[frozenset(read.intersection(row))].append(place)
    for places in alike.values():
        source = _Parsed.of_records([parsed.records[place] for place in places], table).source
        try:
            cells = read_cells(table, source, columns, request=True)
        except UserError as error:
            raise UserError(str(error).replace("The table", f"Row {places[0] + 1}", 1)) from None
        yield replace(cells, frame=cells.frame.with_columns(row=pl.Series(places) + 1))


def read_request_ids(schema: Schema, sides: Sequence[Side], rows: Rows) -> pl.DataFrame:
    return read_ids(schema, sides, _parse(rows, _id_names(schema, sides[0])).source)


def read_request_exclusions(schema: Schema, rows: Rows) -> pl.DataFrame:
    return read_exclusions(schema, _parse(rows, _id_names(schema, "item")).source)


def as_source(rows: Rows) -> Source:
    return _parse(rows).source


def _id_names(schema: Schema, side: Side) -> tuple[str, ...]:
    return id_column(schema, side, schema.nodes(side).id, "", request=True).names


def _parse(rows: Rows, id_names: tuple[str, ...] = ("id",), table: Table | None = None) -> _Parsed:
    if isinstance(rows, pl.DataFrame):
        return _Parsed(rows)
    if isinstance(rows, PathLike):
        return _Parsed(find_files(str(rows), Path.cwd()))
    if hasattr(rows, "iterrows"):  # pandas
        columns = cast("pd.DataFrame", rows).items()
        return _Parsed(_build_frame({str(name): cells.tolist() for name, cells in columns}, table))
    if isinstance(rows, Mapping):
        raise UserError("Give rows as a frame, a list of dictionaries or a list of IDs, not as one dictionary.")
    values: list[Any] = list(rows) if isinstance(rows, Iterable) and not isinstance(rows, str) else [rows]
    first = next((row for row in values if isinstance(row, Mapping)), None)
    if first is None:
        return _Parsed(pl.DataFrame({id_names[0]: as_column(values)}) if values else pl.DataFrame())
    keys = list(first)  # a bare ID goes under the name that the dictionaries have for it
    id_key = next((keys[place] for place in Column("id", id_names, "").positions(keys)), id_names[0])
    return _Parsed.of_records([row if isinstance(row, Mapping) else {id_key: row} for row in values], table)


def _unstated(schema: Schema, side: Side, parsed: _Parsed, columns: list[str]) -> dict[str, pl.Series]:
    """For each clean column, the IDs of which no row has the keys that it is read from."""
    ids, unstated = read_ids(schema, (side,), parsed.source)[side], {}
    for name in columns:
        keys = parsed.keys_for(columns_behind(schema.nodes(side), name, side))
        stated = ids.filter([keys <= row.keys() for row in parsed.records])
        unstated[name] = ids.filter(~ids.is_in(stated.implode()))
    return unstated


def _build_frame(columns: Mapping[str, list[Any]], table: Table | None) -> pl.DataFrame:
    return pl.DataFrame(
        {name: as_column(values, table.get_decimal(name) if table else None) for name, values in columns.items()}
    )


def as_column(values: list[Any], decimal: str | None = None) -> pl.Series:
    """Cells of mixed types become text, with the mark `decimal` in floats.

    pandas marks a gap with NaN, NaT or NA, even among text.
    """
    cells = [None if str(value) in ("nan", "NaT", "<NA>") and not isinstance(value, str) else value for value in values]
    cells = [cell.item() if isinstance(cell, np.number | np.str_ | np.bool_) else cell for cell in cells]
    kinds = {type(cell) for cell in cells if cell is not None}
    if kinds == {int, float} and all(abs(cell) < 2**53 for cell in cells if cell):
        return pl.Series(cells, dtype=pl.Float64)
    if len(kinds) > 1:
        if list in kinds:
            return pl.Series([cell if cell is None or isinstance(cell, list) else [str(cell)] for cell in cells])
        return pl.Series([cell if isinstance(cell, str | None) else _format_value(cell, decimal) for cell in cells])
    return pl.Series(cells, strict=False)


def _format_value(value: object, decimal: str | None) -> str:
    text = str(value).removesuffix(".0")
    return text.replace(".", decimal) if decimal and isinstance(value, float) else text
