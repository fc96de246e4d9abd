"""What was posted to a project's servers, in order."""

import hashlib
import json
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import polars as pl

from thawline.serving.live.database import ROWS_AT_ONCE, Database
from thawline.warehouse.storage.forgotten import Forgotten

type Kind = Literal["events", "items", "users"]
KINDS: tuple[Kind, ...] = ("items", "users", "events")
OF_USERS: tuple[Kind, ...] = ("users", "events")


class Entry(NamedTuple):
    kind: Kind
    cells: str  # a clean row, as JSON
    user: str | None = None
    event_id: str | None = None


class Stored(NamedTuple):
    sequence: int
    cells: str


type Outcome = Literal["stored", "duplicate", "forgotten"]


def users_of(stored: Sequence[Stored]) -> pl.Series:
    return pl.Series("user", [each.cells for each in stored]).str.json_path_match("$.user")


@dataclass(frozen=True)
class JournalCopy:
    """Some of a journal's entries in a file, for a host that must not open the home's SQLite databases."""

    path: Path

    def write(self, journal: "Journal", after: Mapping[Kind, int]) -> None:
        self.path.write_text(json.dumps({kind: list(journal.entries(kind, after[kind])) for kind in KINDS}))

    def entries(self, kind: Kind, after: int) -> Iterator[list[Stored]]:
        parts = ([Stored(*row) for row in rows if row[0] > after] for rows in json.loads(self.path.read_text())[kind])
        return filter(None, parts)


class Journal:
    """Each entry takes a sequence number, and writers take turns, so a reader never skips one that comes late.

    The numbers only rise. They also keep up with the microseconds since 1970, so that a journal which takes the place
    of a lost one does not give out numbers that a snapshot already counts as learned.
    """

    def __init__(self, project: str, database: Database | None = None) -> None:
        self.project, self.database = project, database or Database(project)

    def head(self) -> int:
        """The newest sequence number, or 0."""
        found = self.database.read("SELECT head FROM thawline_journals WHERE project = ?")
        return int(found[0][0]) if found else 0

    def entries(self, kind: Kind, after: int) -> Iterator[list[Stored]]:
        """In order, some at a time."""
        query = "SELECT sequence, cells FROM thawline_posts WHERE project = ? AND kind = ? AND sequence > ?"
        while rows := self.database.read(f"{query} ORDER BY sequence LIMIT {ROWS_AT_ONCE}", kind, after):
            yield list(map(Stored._make, rows))
            if len(rows) < ROWS_AT_ONCE:
                return
            after = rows[-1][0]

    def append(self, entries: Sequence[Entry], forgotten: Forgotten) -> list[Outcome]:
        """All or none, and on disk when it returns. It drops these users' entries, and those of any it erased."""
        keys = [each.event_id and hashlib.sha256(each.event_id.encode()).hexdigest()[:32] for each in entries]
        with self.database.writing() as head:
            seen, rows, outcomes = self._known(set(filter(None, keys))), list[tuple[Any, ...]](), list[Outcome]()
            head = max(head, time.time_ns() // 1_000)
            for entry, key in zip(entries, keys, strict=True):
                is_dropped = entry.user and (entry.user in forgotten or entry.user in self.database.erased)
                outcomes.append("forgotten" if is_dropped else "duplicate" if key and key in seen else "stored")
                if outcomes[-1] == "stored":
                    rows.append((self.project, entry.kind, head + len(rows) + 1, key, entry.cells))
                    seen.add(key)
            self.database.many("INSERT INTO thawline_posts VALUES (?, ?, ?, ?, ?)", rows)
            self.database.run("UPDATE thawline_journals SET head = ? WHERE project = ?", head + len(rows), self.project)
        return outcomes

    def compact(self, learned: Mapping[Kind, int], seconds_kept: float) -> None:
        """Removes the entries up to those numbers, once they are old enough."""
        old = round((time.time() - seconds_kept) * 1e6)
        query = "SELECT sequence FROM thawline_posts WHERE project = ? AND kind = ? AND sequence <= ?"
        for kind, through in learned.items():
            # A few at a time, so that no post waits long.
            while rows := self.database.read(
                f"{query} ORDER BY sequence LIMIT {ROWS_AT_ONCE}", kind, min(through, old)
            ):
                with self.database.writing():
                    self.database.run(query.replace("SELECT sequence", "DELETE"), self.project, kind, rows[-1][0])

    def erase(self, forgotten: Forgotten) -> None:
        for kind in OF_USERS:
            for rows in self.entries(kind, after=0):
                users = users_of(rows)
                if doomed := [(self.project, kind, rows[at].sequence) for at in forgotten.mask(users).arg_true()]:
                    with self.database.writing():
                        self.database.many(
                            "DELETE FROM thawline_posts WHERE project = ? AND kind = ? AND sequence = ?", doomed
                        )

    def _known(self, keys: set[str]) -> set[str | None]:
        known, listed = set[str | None](), list(keys)
        for start in range(0, len(listed), 500):
            some = listed[start : start + 500]
            query = (
                f"SELECT event_key FROM thawline_posts WHERE project = ? AND event_key IN ({','.join('?' * len(some))})"
            )
            known.update(key for (key,) in self.database.run(query, self.project, *some))
        return known
