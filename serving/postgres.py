"""Schema changes to the PostgreSQL tables that Thawline writes."""

import time

import psycopg
from psycopg import sql

ALTER_LOCK_TIMEOUT = "200ms"  # new readers queue behind a waiting ALTER TABLE, so this bounds their delay
ALTER_RETRY_SECONDS = 1
ALTER_TIMEOUT_SECONDS = 60

_NEEDS_REPLICA_IDENTITY = """
    SELECT FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
    JOIN pg_publication_tables ON (schemaname, tablename) = (nspname, relname) JOIN pg_publication USING (pubname)
    WHERE pg_class.oid = to_regclass(%s) AND pubdelete AND relreplident <> 'f'
        AND pg_get_replica_identity_index(pg_class.oid) IS NULL"""


def alter_table(connection: psycopg.Connection, table: sql.Identifier, action: sql.Composable) -> None:
    """Run `ALTER TABLE table action` in its own transaction, retrying while other transactions use the table.

    `connection` must be in autocommit mode. Raises LockNotAvailable after ALTER_TIMEOUT_SECONDS.
    """
    deadline = time.monotonic() + ALTER_TIMEOUT_SECONDS
    while True:
        try:
            with connection.transaction():
                connection.execute("SELECT set_config('lock_timeout', %s, true)", [ALTER_LOCK_TIMEOUT])
                connection.execute(sql.SQL("ALTER TABLE {} {}").format(table, action))
            return
        except psycopg.errors.LockNotAvailable:
            if time.monotonic() > deadline:
                raise
            time.sleep(ALTER_RETRY_SECONDS)


def ensure_replica_identity(connection: psycopg.Connection, table: sql.Identifier) -> None:
    """Give a table without a key a replica identity if it is published, since PostgreSQL then rejects DELETE."""
    if connection.execute(_NEEDS_REPLICA_IDENTITY, [table.as_string()]).rowcount:
        alter_table(connection, table, sql.SQL("REPLICA IDENTITY FULL"))
