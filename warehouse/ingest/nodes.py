"""Cleaning the users file and the catalogue."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from thawline.warehouse.dataset import Side
from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.columns import Column
from thawline.warehouse.formats.lists import LIST_MARK, as_lists
from thawline.warehouse.ingest.catalogue import other_columns, rule_columns, rule_inputs
from thawline.warehouse.ingest.reshaping import is_of_the_log, pivoted, usual_cells
from thawline.warehouse.readers.cells import Cells, Ingested, Source, read_cells
from thawline.warehouse.readers.decimals import is_filled, parse_numbers, vote_on_decimal
from thawline.warehouse.readers.votes import ColumnVotes, extract_formats
from thawline.warehouse.schema import ItemsTable, NodesTable, Schema, stored_name

_TOTAL = r"(?i)^((grand|sub) ?)?(totals?|totale|sum|summe|gesamt|totaal):?$"


def id_column(schema: Schema, side: Side, name: str, setting: str, request: bool) -> Column:
    """A request may call an ID as the log does, as its side table does, or plainly `user` or `item`."""
    table, log = schema.nodes(side), schema.interactions
    taken = (*table.features, table.name, log.item if side == "user" else log.user)
    others = [other for other in (getattr(log, side), table.id, side) if other not in taken]
    return Column(side, (name, *others) if request else (name,), setting, is_id=True)


def nodes_table(schema: Schema, side: Side) -> NodesTable:
    """A side with no file of its own is written as the log is."""
    table = schema.nodes(side)
    return table if table.path else replace(table, encoding=schema.interactions.encoding)


def no_nodes(schema: Schema, side: Side) -> pl.DataFrame:
    """No rows, with the columns and types that `read_nodes` gives."""
    table = schema.nodes(side)
    types = {stored_name(name, side): _type(table, name) for name in _column_names(table, side)}
    return pl.DataFrame(schema={side: pl.String, **types})


def read_nodes(
    schema: Schema, side: Side, source: Source, *, request: bool = False, join_paths: Sequence[Path] = ()
) -> Ingested:
    """One row for each ID: the ID, the name, then attributes, numbers, lists and text.

    `join_paths` are the files of the table that `find_filter_join` returns, if any.
    """
    table = schema.adapt_for_requests(nodes_table(schema, side)) if request else nodes_table(schema, side)
    names = {f"column_{index}": name for index, name in enumerate(_column_names(table, side))}
    columns = [id_column(schema, side, table.id, f"{side}s.id", request)]
    columns += [Column(key, (name,), f"{side}s.{_role(table, name)}", not request) for key, name in names.items()]
    is_in_log = not request and is_of_the_log(table, schema.interactions, source)
    if table.pairs:
        source = pivoted(table, source, [*columns, *rule_inputs(table)], request=request)
    # The log's other columns are of a user's event, and say nothing of its item.
    extra = [] if is_in_log else other_columns(table, source, columns, request=request)
    extra += rule_inputs(table, required=not request)
    if is_in_log and not isinstance(source, pl.DataFrame):
        cells = usual_cells(table, source, [*columns, *extra], schema.interactions, join_paths)
    else:
        cells = read_cells(table, source, [*columns, *extra], request=request)
    read, cells = len(cells.frame), cells if request else _without_totals(cells, side, table, names)
    cells = replace(cells, votes=(votes := ColumnVotes()))
    missing = [name for key, name in names.items() if name in table.features and not cells.has(key)]
    names = {key: name for key, name in names.items() if cells.has(key)}
    if 0 < len(missing) < len(table.features):
        raise UserError(
            f"The {side}s have some of the columns that the model learned from, but not '{missing[0]}'. "
            f"Add it (empty cells are fine), or give only '{table.id}'."
        )
    ids = cells.ids(side)
    values = {key: _values(cells, key, table, name) for key, name in names.items()}
    unread = [_unread_numbers(cells, key, values[key], ids, side) for key in names if names[key] in table.numbers]
    unnamed = [pl.select(pl.when(ids.is_null()).then(pl.lit(f"no {side}"))).to_series()] if ids.has_nulls() else []
    rejects = cells.rejects(*unnamed, *unread)
    if isinstance(table, ItemsTable):
        for name, column in rule_columns(table, cells, extra).items():
            key = f"extra_{len(names)}"
            names[key], values[key] = name, column
    listed = pl.DataFrame({side: ids, **values, "file": cells.frame["file"]}).drop_nulls(side)
    rows = _one_row_each(listed, side, list(names)).drop("file")
    rows = rows if request else rows.sort(side)
    rows.columns = [side, *(stored_name(name, side) for name in names.values())]
    left_out = {"listed twice": listed.height - rows.height, "total": read - len(cells.frame)}
    left_out = {reason: count for reason, count in left_out.items() if count}
    if request:
        return Ingested(rows, rejects, read, left_out)
    for key in (column.key for column in extra if column.key.startswith("other_") and cells.has(column.key)):
        vote_on_decimal(cells, key)  # filters compare these columns with numbers
    return Ingested(rows, rejects, read, left_out, extract_formats(votes.presumed, cells.columns))


def _without_totals(cells: Cells, side: Side, table: NodesTable, names: dict[str, str]) -> Cells:
    """A report's last row has sums and no words. An item that is really called Total has a name, or a category."""
    worded = [key for key, name in names.items() if name not in table.numbers]
    is_total = pl.col(side).cast(pl.String).str.contains(_TOTAL)
    is_bare = (
        pl.all_horizontal(pl.col(worded).is_null()) if worded else pl.col("row") == pl.col("row").max().over("file")
    )
    return replace(cells, frame=cells.frame.filter(~(is_total & is_bare).fill_null(False)))


def _column_names(table: NodesTable, side: Side) -> list[str]:
    shown = [table.name] if table.name and table.name not in (*table.attributes, *table.text) else []
    roles = Counter([table.id, *shown, *table.features])
    if twice := [name for name, count in roles.items() if count > 1]:
        raise UserError(
            f"`{side}s` gives the column '{twice[0]}' more than one role. "
            "Only `name` may share a column, with `text` or `attributes`."
        )
    names = list(dict.fromkeys([*([table.name] if table.name else []), *table.features]))
    if side in names and stored_name(side, side) in names:
        raise UserError(f"`{side}s` cannot use both '{side}' and '{side}_' beside its ID. Rename one of them.")
    if "" in table.lists.values():
        raise UserError(f'`{side}s.lists` needs a separator for each column, as in {{tags: "|"}}.')
    return names


def _role(table: NodesTable, name: str) -> str:
    return next((role for role in ("attributes", "numbers", "lists", "text") if name in getattr(table, role)), "name")


def _type(table: NodesTable, name: str) -> pl.DataType:
    return pl.Float64() if name in table.numbers else pl.List(pl.String) if name in table.lists else pl.String()


def _values(cells: Cells, key: str, table: NodesTable, name: str) -> pl.Series:
    if name in table.numbers:
        return parse_numbers(cells, key, table.decimal)
    text = cells.frame[key].cast(pl.String)
    if name not in table.lists:
        return text.str.strip_prefix(LIST_MARK).str.replace_all(LIST_MARK, ", ")
    return as_lists(text, table.lists[name])


def _unread_numbers(cells: Cells, key: str, numbers: pl.Series, ids: pl.Series, side: Side) -> pl.Series:
    unread = is_filled(cells.frame[key]) & numbers.is_null() & ids.is_not_null()
    reason = f"'{cells.name(key)}' is not a number"
    if not cells.request:
        if unread.sum() > numbers.count():
            advice = f"Move it from `{side}s.numbers` to `{side}s.attributes`, or correct the cells."
            raise cells.error_at(key, unread, f"is not a number, and nor is most of that column. {advice}")
        reason += " (the row was kept, with that cell empty)"
    return pl.select(pl.when(unread).then(pl.lit(reason))).to_series()


def _one_row_each(rows: pl.DataFrame, side: Side, keys: list[str]) -> pl.DataFrame:
    """The last file in name order wins, then the fullest row, then the first by value. IDs keep their order."""
    if rows[side].n_unique() == rows.height:
        return rows
    if not keys:
        return rows.unique(side, keep="first", maintain_order=True)
    gaps = pl.sum_horizontal(pl.col(keys).is_null())
    values = [pl.col(key).list.join(LIST_MARK) if rows.schema[key] == pl.List else pl.col(key) for key in keys]
    ranked = rows.sort("file", gaps, *values, descending=[True] + [False] * (1 + len(keys)), nulls_last=True)
    order = rows.select(side).unique(maintain_order=True)
    return order.join(ranked.unique(side, keep="first"), on=side, maintain_order="left")
