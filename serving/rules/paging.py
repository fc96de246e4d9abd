"""Remembers the pages that were returned, so that a later page can exclude them after the ranking has changed."""

import hashlib
import json
import sqlite3
import threading
import time
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import fields
from pathlib import Path
from typing import Self

import polars as pl

from thawline.serving.rules.settings import Rules

TTL_SECONDS = 1_800
MAX_BYTES, ENTRY_OVERHEAD_BYTES = 64_000_000, 60
EVICTION_INTERVAL_SECONDS, MAX_EXPIRED_PER_EVICTION = 0.25, 2_000
MAX_LISTS_PER_CALL = 500  # a larger call is a batch, which nobody pages through
LOCK_TIMEOUT_SECONDS = 0.1

type RankedIds = list[str | None]  # item IDs from rank 1, with None where a page was short

# The rules that identify a list. `among` and `exclude` do too, by their hashes.
_KEY_FIELDS = sorted({field.name for field in fields(Rules)} - {"offset", "explain", "at", "among", "exclude"})
_SCHEMA = """
PRAGMA journal_mode = WAL; PRAGMA synchronous = OFF;
CREATE TABLE IF NOT EXISTS pages (id INTEGER PRIMARY KEY, key BLOB UNIQUE, time REAL, items TEXT);
"""
# A row's id is the number of bytes written up to it, so ids order the rows by time and also measure the cache's size.
_INSERT = "REPLACE INTO pages VALUES ((SELECT coalesce(max(id), 0) FROM pages) + ?, ?, ?, ?)"
_EVICT_EXCESS = "DELETE FROM pages WHERE id <= (SELECT max(id) FROM pages) - ?"
_EVICT_EXPIRED = "DELETE FROM pages WHERE id IN (SELECT id FROM pages ORDER BY id LIMIT ?) AND time < ?"


class PageCache:
    """A bounded cache of the items that each list has returned. While it fails, earlier pages are ranked again.

    Args:
        path: A SQLite file that a server's workers share. By default the cache is in this process's memory.
        namespace: Separates the lists of models that share the file.
    """

    def __init__(self, path: Path | None = None, namespace: str = "") -> None:
        self._path, self._namespace = path, namespace
        self._connection: sqlite3.Connection | None = None
        self._lock, self._eviction_time = threading.Lock(), 0.0

    def __reduce__(self) -> tuple[type[Self], tuple[Path | None, str]]:
        return type(self), (self._path, self._namespace)

    def read_items(self, keys: Sequence[str]) -> RankedIds:
        """Return the items under the first of `keys` that has any unexpired ones, or an empty list."""
        query, oldest_time = "SELECT items FROM pages WHERE key = ? AND time >= ?", time.time() - TTL_SECONDS
        with suppress(sqlite3.Error), self._open_transaction() as connection:
            for key in keys:
                row = connection.execute(query, (self._hash_key(key), oldest_time)).fetchone()
                if row and (items := json.loads(row[0])):
                    return list(items)
        return []

    def write_items(self, entries: Mapping[str, RankedIds]) -> None:
        """Replace the items under each key of `entries`, and evict the oldest entries if expired or in excess."""
        now, encoded = time.time(), {self._hash_key(key): json.dumps(items) for key, items in entries.items()}
        rows = [(len(items) + ENTRY_OVERHEAD_BYTES, key, now, items) for key, items in encoded.items()]
        with suppress(sqlite3.Error), self._open_transaction() as connection:
            connection.executemany(_INSERT, rows)
            if abs(now - self._eviction_time) >= EVICTION_INTERVAL_SECONDS:
                self._eviction_time = now
                connection.execute(_EVICT_EXCESS, (MAX_BYTES,))
                connection.execute(_EVICT_EXPIRED, (MAX_EXPIRED_PER_EVICTION, now - TTL_SECONDS))

    def _hash_key(self, key: str) -> bytes:
        return hashlib.blake2b(repr((self._namespace, key)).encode(), digest_size=16).digest()

    @contextmanager
    def _open_transaction(self) -> Iterator[sqlite3.Connection]:
        with self._lock:
            if self._connection is None:
                self._connection = _connect(self._path)
                weakref.finalize(self, self._connection.close)
            with self._connection:
                yield self._connection


def _connect(path: Path | None) -> sqlite3.Connection:
    connection = sqlite3.connect(path or ":memory:", timeout=LOCK_TIMEOUT_SECONDS, check_same_thread=False)
    try:
        connection.executescript(_SCHEMA)
    except sqlite3.Error:
        connection.close()
        raise
    return connection


def build_page_keys(
    query: str, names: Sequence[str], rules: Rules, profiles: pl.DataFrame | None, events: pl.DataFrame | None
) -> list[tuple[str, str]]:
    """Return two cache keys for each of `names`, in lookup order: with its request `events`, and without.

    The first keeps apart visitors who share a placeholder ID. The second finds the pages from before a click.
    `query` identifies the kind of list, and `profiles` and `events` are the rows that the request brought.
    """
    row_hashes = [
        None if rows is None else rows.hash_rows().sum()
        for rows in (None if rules.among is None else rules.among.to_frame(), rules.exclude)
    ]
    scope = repr((query, row_hashes, [getattr(rules, name) for name in _KEY_FIELDS]))
    profile_hashes = _hash_by_user(profiles if profiles is not None and profiles.width > 1 else None)
    event_hashes = _hash_by_user(None if events is None else events.select("user", "item"))
    keys = (repr((scope, name, profile_hashes.get(name))) for name in names)
    return [(f"{key}{event_hashes.get(name)}", key) for name, key in zip(names, keys, strict=True)]


def _hash_by_user(rows: pl.DataFrame | None) -> dict[str, int]:
    hashes: dict[str, int] = {}
    if rows is not None:
        for user, row_hash in zip(rows["user"], rows.hash_rows(), strict=True):
            hashes[user] = hashes.get(user, 0) + row_hash
    return hashes
