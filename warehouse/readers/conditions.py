"""A user's SQL condition on a table's own columns, such as `quantity > 0`."""

import functools
import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import duckdb
import polars as pl

from thawline.warehouse.errors import UserError
from thawline.warehouse.readers.cells import Cells
from thawline.warehouse.readers.decimals import is_filled, parse_numbers
from thawline.warehouse.sql import evaluate

# DuckDB's parser takes these for columns.
_KEYWORDS = {"current_date", "current_time", "current_timestamp", "localtime", "localtimestamp"}
_DATES = {"current_date", "today"}
_CLOCKS = _KEYWORDS | _DATES | {"now", "age", "ago", "get_current_time", "get_current_timestamp"}
_CLOCKS |= {"transaction_timestamp", "current_localtime", "current_localtimestamp"}
_TEXT_TESTS = {"COMPARE_EQUAL", "COMPARE_NOTEQUAL", "COMPARE_IN", "COMPARE_NOT_IN", "FUNCTION"}

_Node = dict[str, Any]


@dataclass(frozen=True)
class Condition:
    sql: str
    setting: str  # where the user wrote it
    columns: tuple[str, ...]
    text_columns: frozenset[str]  # compared with quoted text, so `zip = '01234'` holds however numeric zip looks
    clocks: frozenset[str]  # the functions and keywords by which it reads the time
    nested: tuple[tuple[str, ...], ...] = ()  # the columns that it writes as `properties.price`, with no quotes

    @property
    def moment(self) -> str | None:
        """Changes whenever the same cells could give another result. None for a condition that ignores the clock."""
        now = datetime.now(UTC)
        return (now.date() if self.clocks <= _DATES else now).isoformat() if self.clocks else None

    def holds(self, columns: Mapping[str, pl.Series], rows: int) -> pl.Series:
        """True, false or null for each row."""
        columns = {name: _untype_if_all_null(values) for name, values in columns.items()}
        frame = pl.DataFrame(columns or {"row": pl.int_range(rows, eager=True)})
        frame = frame.with_columns(_records(columns, self.nested))
        try:
            result = evaluate(self.sql, frame)
        except duckdb.Error as error:
            problem = str(error).splitlines()[0]
            # Binding fails before any cell is read. Any other error may quote one.
            is_static = isinstance(error, duckdb.BinderException | duckdb.CatalogException)
            redacted = None if is_static else f"{problem.partition(':')[0]} on a cell"
            raise _mistake(self.sql, self.setting, problem, redacted) from None
        if result.dtype == pl.String and result.str.contains("(?i)^(true|false)$").all():
            result = result.str.to_lowercase() == "true"
        if result.dtype == pl.Null:
            result = result.cast(pl.Boolean)
        if result.dtype != pl.Boolean or len(result) != rows:
            raise _mistake(self.sql, self.setting, "it must be true or false for each row, as `quantity > 0` is")
        return result

    def typed(self, name: str, cells: Cells, key: str, decimal: str | None) -> pl.Series:
        """A column as the condition sees it: numbers if most of its cells are, else text."""
        text = cells.frame[key]
        if name in self.text_columns or text.dtype != pl.String:
            return text
        whole = text.cast(pl.Int64, strict=False)
        if not cells.carries(key, "not all whole", whole.null_count() - text.null_count()):
            return whole
        numbers = parse_numbers(cells, key, decimal)
        return text if cells.carries(key, "mostly text", is_filled(text).sum() - 2 * numbers.count()) else numbers


@functools.lru_cache(maxsize=64)
def parse_condition(sql: str, setting: str) -> Condition:
    tree = json.loads(evaluate("json_serialize_sql(query)", pl.DataFrame({"query": [f"SELECT (\n{sql}\n)"]})).item())
    if tree["error"]:
        raise _mistake(sql, setting, tree["error_message"])
    try:
        duckdb.SQLExpression(sql)
    except duckdb.Error:
        raise _mistake(sql, setting, "it must be one expression") from None
    nodes = list(_walk(tree))
    if any(node["class"] in ("SUBQUERY", "STAR", "WINDOW", "PARAMETER") for node in nodes):
        raise _mistake(sql, setting, "it may look only at the cells of one row")
    bound = {name for node in nodes if node["class"] == "LAMBDA" for name in _names(list(_walk(node["lhs"])))}
    text_columns = set()
    for node in nodes:
        operands = list(_operands(node))
        if node["type"] in _TEXT_TESTS and any(each.get("literal", {}).get("kind") == "STRING" for each in operands):
            text_columns.update(_names(operands))
    references = [node["column_names"] for node in nodes if node["class"] == "COLUMN_REF"]
    references = [tuple(parts) for parts in references if parts[0] not in bound and parts[0].lower() not in _KEYWORDS]
    columns, nested = (
        list(map(".".join, references)),
        tuple({tuple(map(str.lower, parts)) for parts in references if parts[1:]}),
    )
    # SQL names are the same in any case.
    distinct = {name.lower(): name for name in reversed(columns)}
    as_text = frozenset(distinct[name.lower()] for name in text_columns if name.lower() in distinct)
    functions = {node["function_name"].lower() for node in nodes if node["class"] == "FUNCTION"}
    functions |= _KEYWORDS.intersection(map(str.lower, _names(nodes)))
    return Condition(sql, setting, tuple(sorted(distinct.values())), as_text, frozenset(functions & _CLOCKS), nested)


def _untype_if_all_null(values: pl.Series) -> pl.Series:
    """Return an all-null column as SQL's untyped NULL: a type inferred from no values may not fit the condition."""
    is_inferred_type = values.dtype == pl.String or values.dtype.is_numeric()
    if is_inferred_type and values.null_count() == len(values):
        return pl.Series(values.name, dtype=pl.Null).extend_constant(None, len(values))
    return values


def _records(columns: Mapping[str, pl.Series], nested: Collection[tuple[str, ...]], depth: int = 0) -> list[pl.Series]:
    """The records that DuckDB looks for behind such names."""
    records = []
    for key in {parts[depth] for parts in nested}:
        own = [parts for parts in nested if parts[depth] == key]
        if deeper := [parts for parts in own if parts[depth + 1 :]]:
            records.append(pl.DataFrame(_records(columns, deeper, depth + 1)).to_struct(key))
        else:
            records.append(
                next(cells for name, cells in columns.items() if name.lower() == ".".join(own[0])).alias(key)
            )
    return records


def _operands(tree: object) -> Iterator[_Node]:
    """The nearest expressions below this part of DuckDB's syntax tree."""
    for child in tree.values() if isinstance(tree, dict) else tree if isinstance(tree, list) else ():
        if isinstance(child, dict) and "class" in child:
            yield child
        else:
            yield from _operands(child)


def _walk(tree: object) -> Iterator[_Node]:
    if isinstance(tree, dict) and "class" in tree:
        yield tree
    for operand in _operands(tree):
        yield from _walk(operand)


def _names(nodes: list[_Node]) -> list[str]:
    return [".".join(node["column_names"]) for node in nodes if node["class"] == "COLUMN_REF"]


def _mistake(sql: str, setting: str, problem: str, redacted: str | None = None) -> UserError:
    error = UserError(problem, redacted=redacted)
    return error.map_message(lambda text: f"`{setting}` cannot be used as a filter ({sql}): {text.rstrip('.')}.")
