"""Each asset's outputs, as folders that never change, named by a fingerprint of what made them."""

import hashlib
import json
import shutil
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any, Self

import polars as pl

from thawline.warehouse.errors import UserError
from thawline.warehouse.storage.home import flush_to_disk, make_folder, project_folder, read_json_or, replacing
from thawline.warehouse.storage.integrity import MANIFEST, find_damaged_files, measure_files
from thawline.warehouse.storage.migrations import SNAPSHOT_MIGRATIONS, migrate
from thawline.warehouse.storage.type_adapters import get_type_adapter

FORMAT = len(SNAPSHOT_MIGRATIONS) + 1
CURRENT = "current"
# Each shelf has a lock of its own, so that a long night of training holds up no refresh and no rollback.
TRAINING, LIVE = "warehouse", "live"


@dataclass(frozen=True, kw_only=True)
class Facts:
    """What a build reports besides its files. A subclass declares what other steps read of it."""

    summary: str | None = None
    details: dict[str, Any] = field(default_factory=dict)  # only shown


@dataclass(frozen=True)
class Snapshot:
    folder: Path
    inputs: dict[str, str]  # asset -> the `content_key` of the snapshot that this one was built from
    facts: dict[str, Any]  # as stored: the fields and the details of the build's `Facts`
    content_key: str  # what dependents are keyed by: `key`, unless the build fingerprinted its own output

    @property
    def key(self) -> str:
        return self.folder.name

    def facts_as[SomeFacts: Facts](self, kind: type[SomeFacts]) -> SomeFacts:
        return get_type_adapter(kind).validate_python(self.facts)

    def path(self, name: str | None = None) -> Path:
        """Of the table named as the asset, or of another of its tables."""
        return self.folder / f"{name or self.folder.parent.name}.parquet"

    def table(self, name: str | None = None) -> pl.DataFrame:
        return pl.read_parquet(self.path(name), glob=False)

    def count(self) -> int:
        """The rows of the table named as the asset."""
        return int(pl.scan_parquet(self.path(), glob=False).select(pl.len()).collect().item())

    @staticmethod
    def is_readable(directory: Path) -> bool:
        """Return whether `directory` has a complete manifest."""
        return read_json_or(directory / MANIFEST, None) is not None

    @classmethod
    def open(cls, folder: Path) -> Self:
        stored = json.loads((folder / MANIFEST).read_text())
        manifest = migrate(stored, folder, SNAPSHOT_MIGRATIONS, f"The snapshot {folder}")
        return cls(folder, manifest["inputs"], manifest["facts"], manifest.get("content_key", folder.name))


class Warehouse:
    """One shelf of a project's snapshots. Writers hold the shelf's lock; readers need none."""

    def __init__(self, project: str, shelf: str = TRAINING) -> None:
        self.project, self.shelf = project, shelf
        self.root = project_folder(project) / shelf

    def assets(self) -> list[str]:
        return sorted(pointer.parent.name for pointer in self.root.glob(f"*/{CURRENT}"))

    def find(self, asset: str, pointer: str = CURRENT) -> Snapshot | None:
        """Return the snapshot that `pointer` names, or None if the pointer or its manifest is missing or truncated."""
        try:
            return Snapshot.open(self.root / asset / (self.root / asset / pointer).read_text())
        except (FileNotFoundError, json.JSONDecodeError):
            return None

    def list_directories(self, asset: str) -> list[Path]:
        """Return the directory of each snapshot of `asset`."""
        return sorted(path for path in self.root.glob(f"{asset}/[!.]*") if path.is_dir())

    def find_damage(self) -> dict[Path, list[Path]]:
        """Return the missing or truncated files of each snapshot that has any, by its directory.

        Directories with no pointer beside them, such as checkpoints and distributed jobs, are not snapshots.
        """
        assets = {path.parent.name for path in self.root.glob("*/[!.]*") if path.is_file()}
        directories = (directory for asset in sorted(assets) for directory in self.list_directories(asset))
        return {directory: files for directory in directories if (files := find_damaged_files(directory))}

    def require(self, asset: str) -> Snapshot:
        """The current snapshot, provided that nothing it was built from has changed since."""
        snapshot = self.find(asset)
        if snapshot is None:
            raise UserError(f"The asset '{asset}' has not been built yet. Materialize it first, or run the whole job.")
        for source, key in snapshot.inputs.items():
            if self.require(source).content_key != key:
                raise UserError(f"The asset '{asset}' is older than '{source}'. Materialize it, or run the whole job.")
        return snapshot

    def build(
        self,
        asset: str,
        write: Callable[[Path], Facts],
        *,
        inputs: Iterable[str] = (),
        settings: object = None,
        is_usable: Callable[[Snapshot], bool] = lambda snapshot: True,
        fingerprint_output: Callable[[Path, Facts], str] | None = None,
    ) -> tuple[Snapshot, bool]:
        """Makes a snapshot current, and says whether an earlier one served. `write` fills an empty folder.

        `fingerprint_output` gives the `content_key`, so that dependents are reused when the output is unchanged.
        """
        self.find(asset)  # refuses a warehouse that a newer Thawline has written
        keys = {source: self.require(source).content_key for source in inputs}
        folder = make_folder("projects", self.project, self.shelf, asset) / fingerprint([keys, settings])
        is_reused = not find_damaged_files(folder) and is_usable(Snapshot.open(folder))
        if not is_reused:
            draft = folder.with_name(f".draft-{folder.name}")
            shutil.rmtree(draft, ignore_errors=True)
            draft.mkdir()
            try:
                facts = asdict(result := write(draft))
                manifest = {"format": FORMAT, "inputs": keys, "facts": facts.pop("details") | facts}
                manifest["files"] = measure_files(draft)
                manifest["content_key"] = fingerprint_output(draft, result) if fingerprint_output else folder.name
                (draft / MANIFEST).write_text(json.dumps(manifest))
                for path in filter(Path.is_file, draft.rglob("*")):
                    flush_to_disk(path)
                self.discard(folder)
                draft.rename(folder)
            finally:
                shutil.rmtree(draft, ignore_errors=True)
        snapshot = Snapshot.open(folder)
        self.point(snapshot)
        return snapshot, is_reused

    def point(self, snapshot: Snapshot, pointer: str = CURRENT) -> None:
        with replacing(snapshot.folder.with_name(pointer)) as draft:
            draft.write_text(snapshot.key)

    def withdraw(self, asset: str, pointer: str = CURRENT) -> None:
        """Leaves the asset with no current snapshot."""
        (self.root / asset / pointer).unlink(missing_ok=True)

    def prune(self, spare: int) -> None:
        """Removes all but the newest `spare` of each asset's snapshots that no pointer names."""
        for asset in filter(Path.is_dir, self.root.glob("*")):
            named = {path.read_text() for path in asset.iterdir() if path.is_file()}
            unnamed = [path for path in asset.iterdir() if path.is_dir() and path.name not in named]
            unnamed.sort(key=lambda path: (not path.name.startswith("."), path.stat().st_mtime), reverse=True)
            for place, folder in enumerate(unnamed):
                if place >= spare or folder.name.startswith("."):
                    self.discard(folder)

    def discard(self, folder: Path) -> None:
        """Unnames the folder first, so that a crash halfway leaves nothing that looks whole."""
        if not folder.exists():
            return
        for pointer in filter(Path.is_file, list(folder.parent.iterdir())):
            if pointer.read_text() == folder.name:
                pointer.unlink()
        doomed = folder if folder.name.startswith(".") else folder.with_name(f".old-{folder.name}")
        if doomed != folder:
            shutil.rmtree(doomed, ignore_errors=True)
            folder.rename(doomed)
        shutil.rmtree(doomed)


def fingerprint(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True, default=repr).encode()).hexdigest()[:16]


def fingerprint_rows(rows: pl.LazyFrame) -> str:
    """Fingerprint the columns and the rows, in any order. The result depends on the version of Polars."""
    totals = rows.select(pl.struct(pl.all()).hash().sum(), pl.len()).collect(engine="streaming").row(0)
    return fingerprint([rows.collect_schema().names(), totals])


def file_digests(paths: Iterable[Path]) -> list[tuple[str, str]]:
    """Names and contents, but not folders or times, so that a moved or copied file counts as unchanged."""

    def digest(path: Path) -> str:
        try:
            with path.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
        except OSError as error:
            raise UserError(f"{path} cannot be read: {error.strerror}.") from None

    return [(path.name, digest(path)) for path in paths]


def write_tables(folder: Path, tables: Mapping[str, pl.DataFrame]) -> None:
    for name, table in tables.items():
        table.write_parquet(folder / f"{name}.parquet")
