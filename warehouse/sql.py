"""A DuckDB connection with safe defaults, and quoting for the names and text that users choose."""

import functools
import glob
import os
import re
import tempfile
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

import duckdb
import polars as pl
import pyarrow

from thawline.warehouse.errors import UserError

ROWS_A_BATCH = 1_000_000
LEAST_MEGABYTES, MEGABYTES_A_CORE = 2_000, 250
_ROW_NUMBER = "thawline_row_number"


def connect() -> duckdb.DuckDBPyConnection:
    """An in-memory database in UTC that downloads nothing and leaves nothing in the working folder."""
    # DuckDB makes this folder only when it has to spill, and removes it on closing.
    spill = Path(tempfile.gettempdir()) / f"thawline-{uuid.uuid4().hex}"
    connection = duckdb.connect(
        config={"autoinstall_known_extensions": False, "autoload_known_extensions": False, "temp_directory": str(spill)}
    )
    connection.execute(f"SET memory_limit = '{_memory_limit(connection)}'")
    connection.execute("SET GLOBAL TimeZone = 'UTC'; SET enable_progress_bar = false")
    return connection


def _memory_limit(connection: duckdb.DuckDBPyConnection) -> str:
    """Past it, DuckDB sorts and joins on disk. It needs some memory for each thread, whatever the work."""
    threads = connection.execute("SELECT current_setting('threads')").fetchall()[0][0]  # it knows a container's share
    limit = os.environ.get("THAWLINE_SQL_MEMORY") or f"{max(LEAST_MEGABYTES, MEGABYTES_A_CORE * threads)}MB"
    if not re.fullmatch(r"\d+ ?[MG]i?B", limit):
        raise UserError(f"THAWLINE_SQL_MEMORY must be a size such as 4GB, and not {limit!r}.")
    return limit


def batches_of(query: str) -> Iterator[pyarrow.RecordBatch]:
    """At least one, so that a result with no rows still has its columns. A late error comes as an OSError."""
    with _shared(reads_files=True).cursor() as cursor:
        reader = cursor.sql(query).to_arrow_reader(ROWS_A_BATCH)
        first = next(reader, None)
        yield pyarrow.RecordBatch.from_pylist([], reader.schema) if first is None else first
        yield from reader


def evaluate(expression: str, frame: pl.DataFrame) -> pl.Series:
    """A SQL expression's value for each row of a frame, in the frame's order, worked out with no access to files."""
    # DuckDB makes a join of a long IN list, and a join returns rows in any order.
    numbered = frame.with_row_index(_ROW_NUMBER).to_arrow()
    with _shared(reads_files=False).cursor() as cursor:
        value, row = duckdb.SQLExpression(expression).alias("value"), duckdb.ColumnExpression(_ROW_NUMBER)
        values = pl.DataFrame(cursor.from_arrow(numbered).select(value, row).pl())
    return (values if values[_ROW_NUMBER].is_sorted() else values.sort(_ROW_NUMBER))["value"]


@functools.cache
def _shared(*, reads_files: bool) -> duckdb.DuckDBPyConnection:
    """Connecting takes longer than a small request or file does."""
    connection = connect()
    connection.execute("SET enable_external_file_cache = false")  # which would keep every file that was read in memory
    if not reads_files:
        connection.execute("SET enable_external_access = false; SET lock_configuration = true")
    return connection


def quote_name(name: str) -> str:
    """A column or table name, safe to put in SQL."""
    return '"' + name.replace('"', '""') + '"'


def quote_text(text: str) -> str:
    """A string literal, safe to put in SQL."""
    return "'" + text.replace("'", "''") + "'"


def read_parquet(tables: Iterable[Path]) -> str:
    """SQL for the rows of these files, or folders of parts."""
    files = (file for table in tables for file in (sorted(table.iterdir()) if table.is_dir() else [table]))
    return f"read_parquet([{', '.join(map(sql_path, files))}], hive_partitioning = false)"


def sql_path(path: Path) -> str:
    """A path as a SQL literal that DuckDB will not take for a glob."""
    return quote_text(glob.escape(str(path.absolute())))
