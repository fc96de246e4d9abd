"""Where a project's servers write: a SQLite file in the home, or PostgreSQL."""

import json
import os
import sqlite3
import threading
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from typing import Any

from filelock import FileLock

from thawline.warehouse.errors import UserError, plain_if_disk_is_full
from thawline.warehouse.servers import ServerError, require_extra, safe_line
from thawline.warehouse.storage.forgotten import Forgotten
from thawline.warehouse.storage.home import make_folder, project_folder, replacing
from thawline.warehouse.storage.host_lock import acquire_host_lock

DATABASE = "THAWLINE_EVENTS_DATABASE"
SECONDS_TO_WAIT = 10  # for another writer
SECONDS_OF_SILENCE = 2  # after which a database server counts as down
ROWS_AT_ONCE = 50_000
MIN_PAGE_BYTES = 512  # every SQLite file is a whole number of these

_TABLES = (
    """CREATE TABLE IF NOT EXISTS thawline_journals (
        project text PRIMARY KEY, head bigint NOT NULL, erasures bigint NOT NULL, forgotten text NOT NULL)""",
    """CREATE TABLE IF NOT EXISTS thawline_posts (
        project text NOT NULL, kind text NOT NULL, sequence bigint NOT NULL, event_key text, cells text NOT NULL,
        PRIMARY KEY (project, kind, sequence), UNIQUE (project, event_key))""",
    """CREATE TABLE IF NOT EXISTS thawline_served (
        project text NOT NULL, time bigint NOT NULL, request_id text NOT NULL, user_id text, placement text,
        version integer, experiment text, design text, arm text, first_rank integer NOT NULL, items text NOT NULL,
        chances text)""",
    "CREATE INDEX IF NOT EXISTS thawline_served_time ON thawline_served (project, time)",
    "CREATE INDEX IF NOT EXISTS thawline_served_explored ON thawline_served (project, time) WHERE chances IS NOT NULL",
)


class DiskFullError(ServerError):
    pass


@dataclass
class _Closer:
    """Closes a thread's connection when the thread ends, or when its Database is collected."""

    connection: Any

    def __del__(self) -> None:
        self.connection.close()


class Database:
    """With a connection for each thread. Queries mark their values with `?`."""

    def __init__(self, project: str, *, in_home: bool = False) -> None:
        self.project, self.address = project, None if in_home else os.environ.get(DATABASE)
        self.path, self._local = project_folder(project) / "journal.db", threading.local()
        self.erased, self._erasures = Forgotten({}), 0  # as of the last transaction
        self._errors: tuple[type[Exception], ...] = (sqlite3.Error, OSError)
        if self.address:
            if not self.address.startswith(("postgresql://", "postgres://")):
                raise UserError(f"{DATABASE} must be an address such as postgresql://thawline@db.example.com/events.")
            require_extra("postgres", "psycopg", DATABASE)
            import psycopg

            self._errors = (psycopg.Error,)

    def read(self, query: str, *values: object) -> list[tuple[Any, ...]]:
        """The query's first value is the project."""
        with self._failures():
            self._verify_file()
            if not (self.address or hasattr(self._local, "connection") or self.path.exists()):
                return []
            return list(self.run(query, self.project, *values).fetchall())

    @contextmanager
    def writing(self) -> Iterator[int]:
        """A transaction that holds the project's turn to write. It gives the journal's head."""
        with self._failures():
            self._verify_file()
            self.run("BEGIN" if self.address else "BEGIN IMMEDIATE")
            self.run("INSERT INTO thawline_journals VALUES (?, 0, 0, '{}') ON CONFLICT DO NOTHING", self.project)
            lock = " FOR UPDATE" if self.address else ""
            query = f"SELECT head, erasures FROM thawline_journals WHERE project = ?{lock}"
            head, erasures = self.run(query, self.project).fetchone()
            if erasures != self._erasures:
                (stored,) = self.run(
                    "SELECT forgotten FROM thawline_journals WHERE project = ?", self.project
                ).fetchone()
                self.erased = Forgotten({salt: frozenset(digests) for salt, digests in json.loads(stored).items()})
                self._erasures = erasures
            yield head
            self.run("COMMIT")
            if not self._verify_file():
                raise ServerError(f"The journal {self.path} was removed during a write. Send the rows again.")

    def require_single_host(self) -> None:
        """Raise ServerError if the database is SQLite and a process on another host is using it."""
        if not self.address:
            make_folder("projects", self.project)
            acquire_host_lock(self.path, DATABASE)

    def run(self, query: str, *values: object) -> Any:
        return self._connection().execute(query.replace("?", "%s") if self.address else query, values)

    def many(self, query: str, rows: Iterable[tuple[Any, ...]]) -> None:
        self._connection().cursor().executemany(query.replace("?", "%s") if self.address else query, rows)

    def refuse(self, forgotten: Forgotten) -> None:
        """Keeps their digests, by which a server on any host drops their later rows."""
        with self.writing():
            earlier = self.erased.digests
            digests = {
                salt: sorted({*each, *earlier.get(salt, ())}) for salt, each in (earlier | forgotten.digests).items()
            }
            change = "UPDATE thawline_journals SET erasures = erasures + 1, forgotten = ? WHERE project = ?"
            self.run(change, json.dumps(digests), self.project)

    def drop_old_pages(self) -> None:
        """SQLite's write-ahead log still has the rows that were deleted."""
        if not self.address:
            with self._failures():
                if self.run("PRAGMA wal_checkpoint(TRUNCATE)").fetchone()[0]:
                    raise ServerError("The journal is busy, and still holds erased rows. Run `forget` again.")

    def _verify_file(self) -> bool:
        """Close this thread's connection, and return False, if its SQLite file was deleted or replaced.

        SQLite would go on committing to the unlinked file, or to the write-ahead log of a truncated one.

        Raises:
            ServerError: The file is truncated.
        """
        if self.address:
            return True
        try:
            status = self.path.stat()
        except FileNotFoundError:
            status = None
        if status and (not status.st_size or status.st_size % MIN_PAGE_BYTES):
            if hasattr(self._local, "connection"):  # a checkpoint would restore the file's size, and hide the damage
                self._local.connection.setconfig(sqlite3.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE)
            raise self._build_corruption_error("it is truncated")
        if not hasattr(self._local, "connection") or (status and status.st_ino == self._local.inode):
            return True
        vars(self._local).pop("connection").close()
        return False

    def _build_corruption_error(self, cause: str) -> ServerError:
        return ServerError(
            f"The journal {self.path} is corrupt: {cause}. Delete it to start an empty one, which loses the log of "
            "served lists and the posts since the last run or refresh. Servers need no restart."
        )

    @contextmanager
    def _failures(self) -> Iterator[None]:
        """After any failure the connection is closed, which also undoes its transaction."""
        try:
            yield
        except BaseException as error:
            with suppress(AttributeError, *self._errors):
                vars(self._local).pop("connection", None).close()
            if isinstance(error, ServerError) or not isinstance(error, self._errors):
                raise
            if plain_if_disk_is_full(str(error)):
                raise DiskFullError("The journal's disk is full, or cannot be written. Nothing was stored.") from None
            if getattr(error, "sqlite_errorcode", 0) & 0xFF in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
                raise self._build_corruption_error(safe_line(error)) from None
            place = f"at {DATABASE}" if self.address else f"in {self.path}"
            raise ServerError(f"The journal {place} failed: {safe_line(error)}.") from None

    def _connection(self) -> Any:
        if not hasattr(self._local, "connection"):
            self._local.connection = _connect_to_postgresql(self.address) if self.address else self._connect_to_sqlite()
            self._local.closer = _Closer(self._local.connection)
        return self._local.connection

    def _connect_to_sqlite(self) -> sqlite3.Connection:
        self.require_single_host()
        if not self.path.exists():
            with FileLock(self.path.with_suffix(".lock")):
                if not self.path.exists():
                    for suffix in ("-wal", "-shm"):  # of a deleted journal, which servers may still have open
                        self.path.with_name(self.path.name + suffix).unlink(missing_ok=True)
                    with replacing(self.path) as draft, closing(sqlite3.connect(draft)) as database:
                        database.executescript(
                            ";".join(["PRAGMA auto_vacuum = FULL", *_TABLES, "PRAGMA journal_mode = WAL"])
                        )
        self._local.inode = self.path.stat().st_ino
        database = sqlite3.connect(self.path, timeout=SECONDS_TO_WAIT, isolation_level=None, check_same_thread=False)
        pragmas = "PRAGMA synchronous = FULL; PRAGMA secure_delete = ON; PRAGMA journal_size_limit = 8000000"
        try:
            database.executescript(";".join([pragmas, *_TABLES]))
        except sqlite3.Error:
            database.close()
            raise
        return database


def _connect_to_postgresql(address: str) -> Any:
    import psycopg

    from thawline.serving.postgres import ensure_replica_identity

    silence = {
        "tcp_user_timeout": 1_000 * SECONDS_OF_SILENCE,
        "keepalives_idle": SECONDS_OF_SILENCE,
        "keepalives_interval": 1,
    }
    try:
        options = {"connect_timeout": SECONDS_OF_SILENCE, **silence} | psycopg.conninfo.conninfo_to_dict(address)
    except psycopg.ProgrammingError:  # its message may quote the password
        raise UserError(f"{DATABASE} is not a valid address. Percent-encode the password, or set PGPASSWORD.") from None
    server = psycopg.connect(psycopg.conninfo.make_conninfo("", **options), autocommit=True, client_encoding="utf8")
    # A server that hangs in the middle of a post must not hold up the others for long.
    server.execute(
        f"SET lock_timeout = '{SECONDS_TO_WAIT}s'; SET idle_in_transaction_session_timeout = '{SECONDS_TO_WAIT}s'"
    )
    # Writers queue on a row lock. At a stricter isolation level, each one that waited would then fail.
    server.execute("SET default_transaction_isolation = 'read committed'")
    if server.execute("SELECT to_regclass('thawline_served')").fetchone() == (None,):
        server.execute(";".join(["SELECT pg_advisory_xact_lock(hashtext('thawline'))", *_TABLES]))
    ensure_replica_identity(server, psycopg.sql.Identifier("thawline_served"))
    return server
