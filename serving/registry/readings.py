"""Which stored tables are the newest. Each reading of a file takes a sequence number, and no clock is asked."""

from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Self

import polars as pl
from filelock import FileLock

from thawline.serving.rules.settings import Policy
from thawline.warehouse.schema import Schema, without_folders
from thawline.warehouse.storage.home import make_folder, read_json_or, replacing
from thawline.warehouse.storage.migrations import Manifest
from thawline.warehouse.storage.snapshots import LIVE, Warehouse, fingerprint
from thawline.warehouse.storage.type_adapters import get_type_adapter

LIVE_ASSET = "live"

_POLICY = get_type_adapter(Policy)


@dataclass(frozen=True)
class Reading:
    """One table, as a run or a refresh read it."""

    sequence: int
    key: str  # the same for the same content
    path: Path
    posted: int = 0  # the last of the journal's entries, of its kind, that it has taken in


@dataclass(frozen=True)
class Readings:
    schema: Schema | None  # that the catalogue was read by; None where that was not stored
    tables: dict[str, Reading]
    policy: Policy = field(default_factory=Policy)  # of the same project file

    @classmethod
    def stored(cls, manifest: Manifest, folder: Path) -> Self:
        schema = manifest["schema"] and get_type_adapter(Schema).validate_python(manifest["schema"])
        tables = {name: Reading(**each, path=folder / f"{name}.parquet") for name, each in manifest["readings"].items()}
        return cls(schema, tables, _POLICY.validate_python(manifest.get("policy", {})))

    @property
    def manifest(self) -> Manifest:
        readings = {
            name: {"sequence": each.sequence, "key": each.key, "posted": each.posted}
            for name, each in self.tables.items()
        }
        return {
            "schema": self.schema and without_folders(self.schema),
            "policy": asdict(self.policy),
            "readings": readings,
        }

    @property
    def sequence(self) -> int:
        return max(each.sequence for each in self.tables.values())

    @property
    def key(self) -> str:
        """The same for the same content, whenever it was read."""
        return fingerprint([self.manifest | {"readings": {name: each.key for name, each in self.tables.items()}}])

    def table(self, name: str) -> pl.DataFrame:
        return pl.read_parquet(self.tables[name].path, glob=False)

    def advanced_by(self, other: "Readings") -> Self:
        """Table by table, so that reading one file again cannot bring back older rows of another."""
        newer = {
            name: reading
            for name, reading in other.tables.items()
            if name not in self.tables or reading.sequence > self.tables[name].sequence
        }
        newest = other if "items" in newer else self
        return type(self)(newest.schema, self.tables | newer, newest.policy)


def live_readings(project: str) -> Readings | None:
    snapshot = Warehouse(project, LIVE).find(LIVE_ASSET)
    return Readings.stored(snapshot.facts, snapshot.folder) if snapshot else None


def next_sequence(project: str, above: int) -> int:
    """`above` covers numbers that this home has lost count of, as after it was restored from a backup."""
    counter = make_folder("projects", project) / "sequence"
    with FileLock(counter.with_suffix(".lock")), replacing(counter) as draft:
        number = 1 + max(above, int(read_json_or(counter, 0)))
        draft.write_text(str(number))
    return number
