"""The users who were erased from a home. Only digests of their IDs are kept, to recognize them in later files."""

import hashlib
import json
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import polars as pl
from filelock import FileLock

from thawline.warehouse.storage.home import home, make_folder, replacing
from thawline.warehouse.storage.snapshots import fingerprint


@dataclass(frozen=True)
class Forgotten:
    digests: dict[str, frozenset[str]]  # by their salt

    @classmethod
    def load(cls) -> Self:
        return cls({salt: frozenset(path.read_text().split()) for salt, path in list_paths().items()})

    @classmethod
    def add(cls, users: Iterable[str]) -> Self:
        with FileLock(make_folder() / "forgotten.lock"), replacing(home() / "forgotten.txt") as draft:
            digests = {_digest("", user) for user in users}.union(cls.load().digests.get("", ()))
            draft.write_text("\n".join(sorted(digests)))
        return cls.load()

    def __bool__(self) -> bool:
        return any(self.digests.values())

    @property
    def key(self) -> str:
        return fingerprint(sorted(digest for digests in self.digests.values() for digest in digests))

    def __contains__(self, user: str) -> bool:
        """Also where an export has written the ID as a float."""
        spellings = {user, user.removesuffix(".0")}
        return any(_digest(salt, each) in digests for salt, digests in self.digests.items() for each in spellings)

    def mask(self, ids: pl.Series) -> pl.Series:
        """Which of the IDs are forgotten users'."""
        found = [each for each in ids.drop_nulls().unique().to_list() if each in self] if self else []
        return ids.is_in(pl.Series(found, dtype=pl.String).implode()).fill_null(False)

    def drop_from(self, table: pl.DataFrame) -> pl.DataFrame:
        """A table of users, or of their rows, without the forgotten."""
        return table.filter(~self.mask(table["user"])) if self and "user" in table.columns else table

    def drop_rejects(self, rejects: pl.DataFrame) -> pl.DataFrame:
        """For the rejects of a table about people, in whose cells the user comes first."""
        if not self or rejects.is_empty():
            return rejects
        users = [next(iter(json.loads(cells).values())) for cells in rejects["cells"]]
        return rejects.filter(~self.mask(pl.Series(users, dtype=pl.String)))


def list_paths() -> dict[str, Path]:
    """By salt. Release 0.2.0 kept a list for each project, and digests cannot be salted anew."""
    paths = {path.parent.name: path for path in sorted(home().glob("projects/*/forgotten.txt"))}
    paths |= {path.stem: path for path in sorted(home().glob("forgotten/*.txt"))}
    own = home() / "forgotten.txt"
    return paths | ({"": own} if own.exists() else {})


def gather_lists() -> None:
    """Moves 0.2.0's lists out of the projects' folders, which go when a project does."""
    for path in home().glob("projects/*/forgotten.txt"):
        with suppress(FileNotFoundError):  # another project's run was quicker
            path.replace(make_folder("forgotten") / f"{path.parent.name}.txt")


def _digest(salt: str, user: str) -> str:
    return hashlib.sha256(f"{salt}\n{user}".encode()).hexdigest()
