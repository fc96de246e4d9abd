"""Evaluates `interactions.where` on a batch of cells, for the log and for a catalogue that is read from its files."""

import polars as pl

from thawline.warehouse.formats.columns import Column
from thawline.warehouse.readers.cells import Cells
from thawline.warehouse.readers.conditions import Condition, parse_condition
from thawline.warehouse.readers.times import parse_times
from thawline.warehouse.schema import InteractionsTable


def parse_where(table: InteractionsTable) -> Condition | None:
    return parse_condition(table.where, "interactions.where") if table.where else None


def list_filter_columns(table: InteractionsTable) -> list[Column]:
    """Return the columns that `evaluate_where` reads, as optional ones."""
    condition = parse_where(table)
    names = {f"where_{index}": name for index, name in enumerate(condition.columns if condition else ())}
    if table.time and table.time.lower() in map(str.lower, names.values()):
        names |= {"time": table.time} | ({"clock": table.time_of_day} if table.time_of_day else {})
    return [Column(key, (name,), "interactions.where", required=False) for key, name in names.items()]


def evaluate_where(table: InteractionsTable, cells: Cells, times: pl.Series | None = None) -> pl.Series | None:
    """Return true, false or null for each row, or None if there is no `where` or `cells` lacks one of its columns.

    `times` is the time column, if the caller has already parsed it.
    """
    condition = parse_where(table)
    if not condition or not all(cells.has(f"where_{index}") for index in range(len(condition.columns))):
        return None
    columns = {}
    for index, name in enumerate(condition.columns):
        key = f"where_{index}"
        if name.lower() in (table.user.lower(), table.item.lower()):
            columns[name] = cells.frame[key]
            continue
        columns[name] = condition.typed(name, cells, key, table.decimal)
        if name.lower() == (table.time or "").lower() and not columns[name].dtype.is_numeric():
            clock = "clock" if cells.has("clock") else None
            columns[name] = parse_times(cells, "time", table, clock) if times is None else times
    return condition.holds(columns, cells.frame.height)
