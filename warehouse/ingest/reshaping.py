"""Users and items from tables that have many rows for each: a table of pairs, or the log itself."""

from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase
from functools import partial
from itertools import product
from pathlib import Path, PurePosixPath

import polars as pl

from thawline.warehouse.errors import UserError, suggest
from thawline.warehouse.formats.columns import Column, HeaderIndex
from thawline.warehouse.formats.files import MAX_ID_LENGTH, short_names
from thawline.warehouse.formats.lists import LIST_MARK, as_lists
from thawline.warehouse.ingest.catalogue import MOST_OTHER_COLUMNS
from thawline.warehouse.ingest.row_filter import evaluate_where, list_filter_columns
from thawline.warehouse.readers.cells import (
    Cells,
    Source,
    despite_ragged_rows,
    read_cells,
    read_header,
    read_joined,
    stream_cells,
)
from thawline.warehouse.readers.times import parse_times
from thawline.warehouse.readers.votes import ColumnVotes, until_settled
from thawline.warehouse.schema import EVERY_PAIR, InteractionsTable, ItemsTable, JoinedTable, NodesTable, Table


def pivoted(table: NodesTable, source: Source, wanted: Sequence[Column], *, request: bool) -> Source:
    """A column for each wanted property, and for the commonest others. A request may come in either form."""
    assert table.pairs
    (id_column, *wanted), section = wanted, wanted[0].setting.partition(".")[0]
    roles = {role: name for role, name in vars(table.pairs).items() if name}
    own = [
        Column(role, (name,), f"{section}.pairs.{role}", role != "time" or not request) for role, name in roles.items()
    ]
    if request and not all(each.positions(read_header(table, source, own, request=True)) for each in own[:2]):
        return source
    plain = [replace(each, required=False) for each in wanted]  # such as a title, repeated in each of an item's rows
    cells = read_cells(table, source, [replace(id_column, key="id"), *own, *plain], request=request)
    rows = cells.frame.with_columns(
        pl.col("value").cast(pl.String),
        id=cells.ids("id"),
        time=parse_times(cells, "time", table) if cells.has("time") else 0,
    ).drop_nulls("id")
    pairs = rows.drop_nulls("name").sort("time", maintain_order=True)
    names = pairs["name"].value_counts().sort("count", "name", descending=[True, False])["name"].to_list()
    newest = pairs.filter(pl.col("time").eq_missing(pl.col("time").max().over("id", "name")))

    def column(values: pl.DataFrame, is_list: bool) -> pl.Series:
        """A list has all of a property's values, and any other column the last."""
        value = pl.col("value").last()
        if is_list:
            value = LIST_MARK + pl.col("value").explode().drop_nulls().unique().sort().str.join(LIST_MARK)
        return ids.join(values.group_by("id").agg(value=value), on="id", how="left", maintain_order="left")["value"]

    ids, columns = rows.select("id").unique(maintain_order=True), dict[str, pl.Series]()
    index = HeaderIndex(names)
    for each in wanted:
        name, found = each.names[0], index.find(each)
        if cells.has(each.key):
            columns[name] = column(rows.select("id", value=each.key).drop_nulls(), is_list=False)
        elif found:
            values = newest.filter(name=names[found[0]])
            if name in table.lists:
                values = values.with_columns(value=as_lists(values["value"], table.lists[name]))
            columns[name] = column(values, name in table.lists)
        elif name == EVERY_PAIR:
            columns[name] = column(newest.select("id", value=pl.concat_list(pl.format("{}={}", "name", "value"))), True)
        elif request and name in table.features:  # in this form, an empty cell is a row that is not there
            columns[name] = column(newest.clear(), is_list=False)
        elif each.required and not request:
            problem = f"`{each.setting}`: no row has '{name}' as its {table.pairs.name}."
            raise UserError(f"{problem} {suggest(name, names[:30])}", redacted=problem)
    taken = {position for each in (id_column, *wanted) for position in index.find(each)}
    others = [name for position, name in enumerate(names) if position not in taken][:MOST_OTHER_COLUMNS]
    for (name,), values in newest.filter(pl.col("name").is_in(others)).group_by("name", maintain_order=True):
        columns[name] = column(values, is_list=False)
    return pl.DataFrame({id_column.names[0]: ids["id"], **dict(sorted(columns.items()))})


def is_of_the_log(table: NodesTable, log: InteractionsTable, source: Source) -> bool:
    """Whether its rows are the log's or its joined table's, though the two paths may be written differently."""
    if not table.path or table.origin == log.origin:
        return bool(table.path)
    if not isinstance(table, ItemsTable) or not any(_may_overlap(table, other) for other in (log, log.join) if other):
        return False
    whose = Column("", (log.user, *([log.join.by] if log.join else [])), "")
    return bool(whose.positions(read_header(table, source, [Column("", (table.id,), "items.id")], request=False)))


def _may_overlap(table: Table, other: Table) -> bool:
    ours, theirs = (PurePosixPath(each.path).parts for each in (table, other))
    is_same_sheet = None in (table.sheet, other.sheet) or table.sheet == other.sheet
    pairs = [*product(ours, theirs[-1:]), *product(theirs, ours[-1:])]
    return table.query == other.query and is_same_sheet and any(fnmatchcase(*pair) for pair in pairs)


def find_filter_join(table: NodesTable, log: InteractionsTable) -> JoinedTable | None:
    """Return `log.join` if `table` may be a catalogue in the log's files, whose `where` may read joined columns."""
    is_filtered = isinstance(table, ItemsTable) and log.where and _may_overlap(table, log)
    return log.join if is_filtered and log.join and table.origin != log.join.origin else None


def usual_cells(
    table: NodesTable,
    paths: Sequence[Path],
    columns: Sequence[Column],
    log: InteractionsTable,
    join_paths: Sequence[Path] = (),
) -> Cells:
    """Each ID's commonest cells in the log, where few are empty. A file that cannot be read is the log's to report.

    Items are taken only from the rows that `log.where` keeps. `join_paths` are the files of `find_filter_join`.
    """
    keys = [each.key for each in columns]
    filter_columns = list_filter_columns(log) if isinstance(table, ItemsTable) else []
    joined = read_joined(log.join, join_paths, filter_columns) if log.join and join_paths else None

    def count_batch(cells: Cells) -> pl.DataFrame:
        passes = evaluate_where(log, cells) if filter_columns else None
        rows = cells.frame if passes is None else cells.frame.filter(passes)
        rows = rows.with_columns(pl.col(*keys, "file").cast(pl.String)).drop_nulls(keys[0])
        return rows.group_by(keys).agg(pl.len(), pl.last("file", "row"))

    def count_file(name: str, path: Path, votes: ColumnVotes, keeps_ragged: bool) -> list[pl.DataFrame]:
        read_columns = [*columns, *filter_columns]
        return list(
            map(count_batch, stream_cells(table, {name: path}, read_columns, votes, joined, keeps_ragged=keeps_ragged))
        )

    def count_files(votes: ColumnVotes) -> list[pl.DataFrame]:
        counts, errors = [], list[UserError]()
        for name, path in zip(short_names(paths), paths, strict=True):
            try:
                counts += despite_ragged_rows(partial(count_file, name, path, votes))
            except UserError as error:
                errors.append(error)
        if not counts:
            raise errors[0]
        return counts

    parts = until_settled(count_files)
    rows = pl.concat(parts).group_by(keys).agg(pl.sum("len"), pl.last("file", "row"))
    rows = rows.sort(pl.sum_horizontal(pl.col(keys).is_null()), -pl.col("len").cast(pl.Int64), *keys)
    rows = rows.unique(keys[0], keep="first", maintain_order=True).filter(
        pl.col(keys[0]).str.len_chars() <= MAX_ID_LENGTH
    )
    return Cells(rows.drop("len"), columns, request=False)
