"""Tests of the catalogue's columns, as SQL or as plain values."""

import operator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import polars as pl

from thawline.serving.rules.settings import Filter, Where
from thawline.warehouse.dataset import Array
from thawline.warehouse.errors import UserError, suggest
from thawline.warehouse.ingest.catalogue import RULE_COLUMNS
from thawline.warehouse.readers.conditions import parse_condition
from thawline.warehouse.readers.decimals import convert_to_numbers
from thawline.warehouse.schema import NodesTable


@dataclass(frozen=True, eq=False)
class ItemColumns:
    table: NodesTable
    rows: pl.DataFrame
    others: "ItemColumns | None" = None  # the bulk of the catalogue, which settles whether a column holds numbers
    _are_numbers: dict[str, bool] = field(default_factory=dict, init=False)

    def passing(self, where: Where, rule: str) -> Array:
        tests = [self._sql(where, rule)] if isinstance(where, str) else [self._test(each, rule) for each in where]
        masks = (test.fill_null(False).to_numpy() for test in tests)
        return np.asarray(np.logical_and.reduce([np.ones(len(self.rows), bool), *masks]))

    def column(self, name: str, rule: str) -> pl.Series:
        known = {each.lower(): each for each in self.rows.columns if each not in RULE_COLUMNS}
        wanted, own_id = name.lower(), self.table.id
        wanted = "item" if wanted == own_id.lower() else "item_" if wanted == "item" and "item_" in known else wanted
        if wanted not in known:
            advice = suggest(name, [own_id, *list(known.values())[1:]])
            raise UserError(f"{rule}: the catalogue has no column '{name}'. {advice}")
        return self.rows[known[wanted]]

    def _as_numbers(self, column: pl.Series) -> pl.Series:
        """Text as numbers, if most of it is numbers."""
        if column.dtype != pl.String or column.name == "item":
            return column
        numbers, name = convert_to_numbers(column, self.table.get_decimal(column.name)), column.name
        if self.others and self.others.rows[name].count():
            return numbers if self.others.holds_numbers(name) else column
        return numbers if 2 * numbers.count() >= column.count() else column

    def holds_numbers(self, name: str) -> bool:
        if name not in self._are_numbers:
            self._are_numbers[name] = self._as_numbers(self.rows[name]).dtype.is_numeric()
        return self._are_numbers[name]

    def _sql(self, sql: str, rule: str) -> pl.Series:
        condition = parse_condition(sql, rule)
        columns = {name: self.column(name, rule) for name in condition.columns}
        typed = {
            name: cells if name in condition.text_columns else self._as_numbers(cells)
            for name, cells in columns.items()
        }
        return condition.holds(typed, len(self.rows))

    def _test(self, test: Filter, rule: str) -> pl.Series:
        is_set = test.op in ("in", "not_in")
        if is_set == isinstance(test.value, str | float | int):
            raise UserError(f"{rule}: '{test.op}' needs {'a list of values' if is_set else 'one value'}.")
        values: list[Any] = list(test.value) if isinstance(test.value, list | tuple) else [test.value]
        cells = self.column(test.column, rule)
        if values and all(isinstance(value, bool) for value in values) and cells.dtype == pl.String:
            cells, values = cells.str.to_lowercase(), [str(value).lower() for value in values]
        elif values and not any(isinstance(value, str) for value in values):
            cells, values = self._as_numbers(cells), [float(value) for value in values]
        is_numeric = cells.dtype.is_numeric()
        if any(isinstance(value, str) == is_numeric for value in values):
            kind = "numbers" if is_numeric else "text"
            raise UserError(f"{rule}: '{test.column}' holds {kind}, and the value does not.")

        is_negated = test.op in ("ne", "not_in")
        cell = pl.element() if cells.dtype == pl.List else pl.col("cell")
        if is_set or test.op in ("eq", "ne"):
            matches = cell.is_in(pl.Series(values, dtype=pl.Float64 if is_numeric else pl.String).implode())
        else:
            matches = getattr(operator, test.op)(cell, pl.lit(values[0]))
        matches = pl.col("cell").list.eval(matches).list.any() if cells.dtype == pl.List else matches
        return cells.to_frame("cell").select(matches.fill_null(False) != is_negated).to_series()
