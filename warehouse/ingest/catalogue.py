"""The catalogue's columns that no model learns from, but that rules and filters read."""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime

import polars as pl

from thawline.warehouse.dataset import Side
from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.columns import Column, HeaderIndex
from thawline.warehouse.formats.lists import LIST_MARK
from thawline.warehouse.readers.cells import Cells, Source, read_cells, read_header
from thawline.warehouse.readers.conditions import parse_condition
from thawline.warehouse.readers.times import parse_times
from thawline.warehouse.schema import ItemsTable, NodesTable, stored_name
from thawline.warehouse.settings import parse_span

AVAILABLE, PUBLISHED, EXPIRES = RULE_COLUMNS = ("_available", "_published", "_expires")
OPEN_BY_DEFAULT: dict[str, bool | datetime] = {AVAILABLE: True, EXPIRES: datetime(9999, 1, 1, tzinfo=UTC)}
MOST_OTHER_COLUMNS = 100


def other_columns(table: NodesTable, source: Source, named: Sequence[Column], *, request: bool) -> list[Column]:
    """Of a catalogue, for filters to read."""
    if not isinstance(table, ItemsTable):
        return []
    header = [name.strip() for name in read_header(table, source, named, request=request)]
    index = HeaderIndex(header)
    taken = {position for column in named for position in index.find(column)}
    counts = Counter("_".join(name.casefold().split()) for name in header)
    others = [
        name
        for position, name in enumerate(header)
        if position not in taken
        and name not in ("", *RULE_COLUMNS)
        and not name.endswith("[]")
        and counts["_".join(name.casefold().split())] == 1
    ]
    return [Column(f"other_{n}", (name,), "items", False) for n, name in enumerate(others[:MOST_OTHER_COLUMNS])]


def rule_inputs(table: NodesTable, *, required: bool = True) -> list[Column]:
    """The columns that a catalogue's `available` and `published` read."""
    if not isinstance(table, ItemsTable):
        return []
    published = [Column("published", (table.published,), "items.published", required)] if table.published else []
    return _available_columns(table, required=required) + published


def rule_columns(table: ItemsTable, cells: Cells, extra: Sequence[Column]) -> dict[str, pl.Series]:
    """The other columns as text, and what the project's rules make of each row."""
    others = (column for column in extra if column.key.startswith("other_") and cells.has(column.key))
    columns = {
        column.names[0]: cells.frame[column.key]
        .cast(pl.String)
        .str.strip_prefix(LIST_MARK)
        .str.replace_all(LIST_MARK, ", ")
        for column in others
    }
    if (verdicts := _verdicts(table, cells)) is not None:
        columns[AVAILABLE] = verdicts.fill_null(False)
    if cells.has("published"):
        columns[PUBLISHED] = parse_times(cells, "published", table)
        if cells.frame["published"].count() > 2 * columns[PUBLISHED].count():
            raise UserError(f"Most cells of '{table.published}' (`items.published`) are not times. Set `time_format`.")
        if table.max_age:
            columns[EXPIRES] = columns[PUBLISHED] + parse_span(table.max_age)
    return columns


def availability(table: ItemsTable, items: pl.DataFrame) -> pl.Series | None:
    """What `available` makes of clean rows: null where an empty cell leaves it open, None if a column is missing."""
    as_in_file = items.rename({"item": table.id, stored_name("item", "item"): "item"}, strict=False)
    return _verdicts(table, read_cells(table, as_in_file, _available_columns(table, required=False), request=True))


def _available_columns(table: ItemsTable, *, required: bool) -> list[Column]:
    names = parse_condition(table.available, "items.available").columns if table.available else ()
    return [Column(f"available_{place}", (name,), "items.available", required) for place, name in enumerate(names)]


def _verdicts(table: ItemsTable, cells: Cells) -> pl.Series | None:
    keys = {column.names[0]: column.key for column in _available_columns(table, required=False)}
    if not table.available or not all(map(cells.has, keys.values())):
        return None
    condition = parse_condition(table.available, "items.available")
    values = {
        name: cells.frame[key] if name.lower() == table.id.lower() else condition.typed(name, cells, key, table.decimal)
        for name, key in keys.items()
    }
    return condition.holds(values, cells.frame.height)


def columns_behind(table: NodesTable, name: str, side: Side) -> Sequence[str]:
    """The columns of a file that a column of the clean table is read from."""
    if isinstance(table, ItemsTable) and name == AVAILABLE and table.available:
        return parse_condition(table.available, "items.available").columns
    if isinstance(table, ItemsTable) and name in (PUBLISHED, EXPIRES) and table.published:
        return [table.published]
    return [side if name == stored_name(side, side) else name]
