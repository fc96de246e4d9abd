"""What a registered version holds, and how it is laid out on disk. No file in it is a pickle."""

import json
import shutil
import tempfile
from dataclasses import dataclass, fields, replace
from pathlib import Path
from typing import Self

import numpy as np
import polars as pl

from thawline.models.base import Scorer
from thawline.models.blend.migration import to_two_stages, without_own_clock
from thawline.models.content_fallback import ContentFallbackScorer, ContentNeighbors
from thawline.models.registry import BLEND, load_scorer
from thawline.serving.fitted import Fitted, Linking
from thawline.serving.registry.readings import Readings
from thawline.warehouse.encoding.vocabulary import Vocabulary
from thawline.warehouse.schema import Schema
from thawline.warehouse.storage.arrays import Upgrade, load_arrays, save_arrays
from thawline.warehouse.storage.forgotten import Forgotten
from thawline.warehouse.storage.migrations import Manifest, Migration, migrate, readings_by_clock
from thawline.warehouse.storage.snapshots import write_tables
from thawline.warehouse.tables import Catalogue, Tables

TABLES = ("interactions", "users", "items", "knowledge", "links", "labels", "texts")
EVALUATED, SERVED = "evaluated", "served"
CONTENT_NEIGHBORS = "content_neighbors.safetensors"
PRUNED_BASE = "knowledge_base"


def _take_default_settings(manifest: Manifest, folder: Path) -> Manifest:
    """Formats 1 and 5 lack some settings and fields of the next, whose defaults do what they did."""
    return manifest


def _number_the_tables(manifest: Manifest, folder: Path) -> Manifest:
    """Format 2 has the time at which its tables were read."""
    tables, read_at = ("interactions", "users", "items", "knowledge", "texts"), manifest["read_at"]
    return manifest | {"readings": readings_by_clock(tables, read_at, key=repr(read_at))}


def _split_the_blend(manifest: Manifest, folder: Path) -> Manifest:
    """Format 3 has a blend whose signals each scored the whole catalogue."""
    return manifest | {"upgrades": (to_two_stages,)} if manifest["model"] == BLEND else manifest


def _drop_the_blends_clock(manifest: Manifest, folder: Path) -> Manifest:
    """Format 4 has a blend with a present of its own, and no rankers for live events."""
    upgrades = (*manifest.get("upgrades", ()), without_own_clock)
    return manifest | {"upgrades": upgrades} if manifest["model"] == BLEND else manifest


MIGRATIONS: tuple[Migration, ...] = (
    _take_default_settings,
    _number_the_tables,
    _split_the_blend,
    _drop_the_blends_clock,
    _take_default_settings,
)
FORMAT = len(MIGRATIONS) + 1


@dataclass(frozen=True)
class Copy:
    """One fit of a model: its weights, and whom and what they are for."""

    vocabulary: Vocabulary
    item_ids: pl.Series  # the evaluated copy has only the trained items; the served copy has the whole catalogue
    scorer: Scorer

    @classmethod
    def of(cls, fitted: Fitted) -> Self:
        return cls(fitted.encoded.encoder.vocabulary, fitted.encoded.items.ids, fitted.scorer)

    def without_users(self, forgotten: Forgotten) -> Self:
        is_gone = forgotten.mask(self.vocabulary.users)
        if not is_gone.any():
            return self
        vocabulary = self.vocabulary.without_users(is_gone)
        return replace(self, vocabulary=vocabulary, scorer=self.scorer.without_users(np.flatnonzero(is_gone)))

    def write(self, folder: Path) -> None:
        folder.mkdir()
        self.vocabulary.save(folder)
        write_tables(folder, {"item_ids": self.item_ids.to_frame("item")})
        scorer = self.scorer
        if isinstance(scorer, ContentFallbackScorer):
            save_arrays(scorer.neighbors, folder / CONTENT_NEIGHBORS)
            scorer = scorer.base
        save_arrays(scorer, folder / "scorer.safetensors")


@dataclass(frozen=True)
class Bundle:
    """One model twice: the copy that was judged on held-out rows, and the copy fitted on all rows, which answers."""

    folder: Path
    project: str
    model: str
    readings: Readings  # of the tables that it was trained on
    upgrades: tuple[Upgrade, ...] = ()  # that its scorers need, if they are of an earlier format

    @property
    def schema(self) -> Schema:
        assert self.readings.schema
        return self.readings.schema

    def write(self, log: Path, tables: Tables, evaluated: Copy, served: Copy, pruned_base: Path | None) -> None:
        """`log` takes the place of the tables' own, and has the `part` of the split that each row was in."""
        manifest = {
            "format": FORMAT,
            "project": self.project,
            "model": self.model,
            **self.readings.manifest,
        }
        (self.folder / "bundle.json").write_text(json.dumps(manifest, indent=1))
        shutil.copyfile(log, self.folder / "interactions.parquet")
        write_tables(self.folder, {name: getattr(tables, name) for name in TABLES if name != "interactions"})
        for name in self.readings.tables.keys() - TABLES:  # the posts that go live with these tables, if those do
            shutil.copyfile(self.readings.tables[name].path, self.folder / f"{name}.parquet")
        evaluated.write(self.folder / EVALUATED)
        served.write(self.folder / SERVED)
        if pruned_base:
            shutil.copytree(pruned_base, self.folder / PRUNED_BASE)

    @classmethod
    def open(cls, folder: Path) -> Self:
        stored = json.loads((folder / "bundle.json").read_text())
        manifest = migrate(stored, folder, MIGRATIONS, f"This version of '{stored['project']}'")
        readings = Readings.stored(manifest, folder)
        return cls(folder, manifest["project"], manifest["model"], readings, manifest.get("upgrades", ()))

    def copy(self, name: str) -> Copy:
        scorer = load_scorer(self.model, self.folder / name / "scorer.safetensors", self.upgrades)
        if (path := self.folder / name / CONTENT_NEIGHBORS).exists():
            scorer = ContentFallbackScorer(scorer.config, scorer, load_arrays(ContentNeighbors, path))
        return Copy(Vocabulary.load(self.folder / name), self.table(f"{name}/item_ids")["item"], scorer)

    def catalogue(self) -> Catalogue:
        return Catalogue(*(self.table(field.name) for field in fields(Catalogue)))

    def table(self, name: str) -> pl.DataFrame:
        return self.scan(name).collect()

    def scan(self, name: str) -> pl.LazyFrame:
        return pl.scan_parquet(self.folder / f"{name}.parquet", glob=False)

    def linking(self) -> Linking | None:
        """The linker reads its base on first use, by when the version may be pruned, so it gets a copy."""
        if not self.schema.linking:
            return None
        scratch = tempfile.TemporaryDirectory(prefix="thawline-")
        if self.schema.linking.wikidata:
            shutil.copytree(self.folder / PRUNED_BASE, scratch.name, dirs_exist_ok=True)
        return Linking(self.schema.linking, Path(scratch.name), keeps_alive=scratch)
