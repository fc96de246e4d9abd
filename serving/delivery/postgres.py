"""The batch as tables in PostgreSQL. Their rows are replaced, so that grants, views and indexes stay."""

from collections.abc import Mapping
from typing import Any

import polars as pl
import psycopg
from psycopg import sql

from thawline.serving.delivery.ownership import OWN_COLUMNS, not_ours
from thawline.serving.postgres import alter_table, ensure_replica_identity
from thawline.warehouse.errors import UserError
from thawline.warehouse.servers import ServerError, safe_line

_TYPES = {pl.Int64: "bigint", pl.Float64: "double precision", pl.Datetime: "timestamptz"}
_COLUMNS = "SELECT attname::text FROM pg_attribute WHERE attrelid = to_regclass(%s) AND attnum > 0 AND NOT attisdropped"


def replace_tables(address: str, tables: Mapping[str, pl.LazyFrame]) -> None:
    """Replace the rows of all tables in one transaction, which blocks no reader. Schema changes are committed first."""
    options: dict[str, Any] = {"client_encoding": "utf8", "fallback_application_name": "thawline"}
    try:
        with psycopg.connect(address, autocommit=True, **options) as connection:
            connection.isolation_level = psycopg.IsolationLevel.READ_COMMITTED
            existing = [name for name, rows in tables.items() if _prepare_table(connection, name, rows)]
            with connection.transaction():
                connection.execute("SET LOCAL lock_timeout = '60s'")
                for name, rows in tables.items():
                    _replace_rows(connection, _get_identifier(name), rows, is_new=name not in existing)
    except psycopg.OperationalError as error:
        raise ServerError(f"Cannot write the batch to {address}: {safe_line(error)}.") from None
    except psycopg.Error as error:
        raise UserError(f"Cannot write the batch to {address}: {safe_line(error)}. Check `batch`.") from None


def _prepare_table(connection: psycopg.Connection, name: str, rows: pl.LazyFrame) -> bool:
    """Return whether the table exists. If so, check that it is a batch, and add any columns of `rows` that it lacks."""
    table = _get_identifier(name)
    present = {column for (column,) in connection.execute(_COLUMNS, [table.as_string()])}
    if not present:
        return False
    if not present.issuperset(OWN_COLUMNS):
        raise not_ours(f"The table {name}")
    for column, definition in _define_columns(rows).items():
        if column not in present:
            alter_table(connection, table, sql.SQL("ADD COLUMN IF NOT EXISTS {}").format(definition))
    ensure_replica_identity(connection, table)
    return True


def _replace_rows(connection: psycopg.Connection, table: sql.Identifier, rows: pl.LazyFrame, *, is_new: bool) -> None:
    definitions = _define_columns(rows)
    if is_new:
        connection.execute(sql.SQL("CREATE TABLE {} ({})").format(table, sql.SQL(", ").join(definitions.values())))
    else:  # TRUNCATE would make readers wait, and show an empty table to a transaction that began before it
        connection.execute(sql.SQL("LOCK TABLE {0} IN EXCLUSIVE MODE; DELETE FROM {0}").format(table))
    columns = sql.SQL(", ").join(map(sql.Identifier, definitions))
    with connection.cursor().copy(sql.SQL("COPY {} ({}) FROM STDIN (FORMAT csv)").format(table, columns)) as copy:
        for batch in rows.with_columns(pl.col(pl.String).str.replace_all("\0", "", literal=True)).collect_batches():
            copy.write(batch.write_csv(include_header=False, quote_style="non_numeric"))
    if is_new:
        connection.execute(sql.SQL('CREATE INDEX ON {} ("user")').format(table))


def _define_columns(rows: pl.LazyFrame) -> dict[str, sql.Composed]:
    return {
        column: sql.SQL("{} {}").format(sql.Identifier(column), sql.SQL(_TYPES.get(dtype.base_type(), "text")))
        for column, dtype in rows.collect_schema().items()
    }


def _get_identifier(name: str) -> sql.Identifier:
    return sql.Identifier(*name.split("."))
