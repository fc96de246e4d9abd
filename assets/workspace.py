"""What the assets of one run share: the project, its warehouse and registry, and the tables already loaded."""

import functools
import importlib.metadata
import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, cast

import polars as pl

import thawline.assets
import thawline.evaluation
import thawline.models
import thawline.serving
import thawline.warehouse
from thawline.assets.facts import LogFacts, ModelFacts, PostedFacts, TableFacts
from thawline.assets.preparation import PreparedByAssets
from thawline.assets.progress import progress, say
from thawline.assets.project.loading import Project
from thawline.assets.training.time_limit import TimeLimit
from thawline.models.base import LogShape, Recommender
from thawline.models.registry import BLEND, FLOOR
from thawline.serving.live.outcomes import Outcomes
from thawline.serving.registry.readings import Reading, Readings, live_readings, next_sequence
from thawline.serving.registry.versions import Registry
from thawline.warehouse.schema import Schema, without_folders
from thawline.warehouse.splits import Split
from thawline.warehouse.storage.home import read_json_or, replacing
from thawline.warehouse.storage.snapshots import (
    CURRENT,
    TRAINING,
    Facts,
    Snapshot,
    Warehouse,
    file_digests,
    fingerprint,
    fingerprint_rows,
)
from thawline.warehouse.tables import EVENTS, Tables, no_rows

if TYPE_CHECKING:
    from thawline.models.blend.model import Blend

INPUTS = ("interactions", "users", "items", "knowledge_graph")
# Pointers to the last inputs that passed the data checks: in any run, and in a run that was no trial.
CHECKED, GOOD = "checked", "good"
WARM = "warm"  # the pointer to the weights to start from, which outlasts a failed night

CARRIED = "carried_posts"  # a table beside an input: the posts in it that no file has brought yet

Built = tuple[Snapshot, bool]  # and whether an earlier snapshot served


@dataclass
class Workspace:
    project: Project
    run_id: str
    promote: bool = True
    accept_data: bool = False
    shelf: str = TRAINING
    failures: dict[str, str] = field(default_factory=dict)  # model -> why it failed
    alarms: list[str] = field(default_factory=list)  # loads that were set aside tonight
    posts: Snapshot | None = None  # the posted events, once this run has read them

    def __post_init__(self) -> None:
        self.time_limit = TimeLimit(self.project.settings.training.minutes)

    @cached_property
    def warehouse(self) -> Warehouse:
        return Warehouse(self.project.name, self.shelf)

    @cached_property
    def registry(self) -> Registry:
        return Registry(self.project.name, create=True)

    @cached_property
    def live(self) -> Readings | None:
        """As this run first found it."""
        return live_readings(self.project.name)

    @cached_property
    def outcomes(self) -> Outcomes | None:
        """Of the served lists, by the tables that are live when it is first asked."""
        live = live_readings(self.project.name)
        with progress("crediting events"):
            return Outcomes.of(self.project.name, live) if live else None

    def build(
        self, asset: str, write: Callable[[Path], Facts], *, inputs: Iterable[str] = (), settings: object = None
    ) -> Built:
        """As `Warehouse.build`, which reuses a snapshot only if the code is unchanged too."""
        fingerprint_output = functools.partial(self._fingerprint_table, asset) if asset in INPUTS[:3] else None
        with progress(asset):
            snapshot, is_reused = self.warehouse.build(
                asset, write, inputs=inputs, settings=[settings, code_version()], fingerprint_output=fingerprint_output
            )
        announce(asset, snapshot, is_reused)
        return snapshot, is_reused

    def _fingerprint_table(self, asset: str, directory: Path, facts: Facts) -> str:
        """Fingerprint what models learn from an input table: its rows and settings, but not its files."""
        schema, rows = self.project.schema, pl.scan_parquet(directory / f"{asset}.parquet", glob=False)
        settings: list[object] = [without_folders(table) if (table := getattr(schema, asset)) else None]
        if isinstance(facts, LogFacts):
            rows, settings = (
                rows.drop("file"),
                [*settings, schema.task, schema.repeats, facts.liked_from, facts.unrated],
            )
        return fingerprint([settings, fingerprint_rows(rows)])

    @property
    def models(self) -> dict[str, Recommender]:
        """Tonight's."""
        return {name: model for name, model in self.project.models.items() if name not in self.skipped}

    def built_on(self, name: str) -> "Blend | None":
        """Tonight's blend, if it builds on this model."""
        blend = self.models.get(BLEND)
        return cast("Blend", blend) if blend and name in blend.builds_on else None

    @cached_property
    def skipped(self) -> dict[str, str]:
        """The defaults that would not repay their time, and why. Never the champion's model, which would go stale."""
        champion = self.registry.find()
        wanted = self.project.named | {champion.model if champion else None}
        if self.project.models.keys() <= {*wanted, FLOOR}:
            return {}
        clicks = pl.scan_parquet(self.warehouse.require("interactions").path(), glob=False).filter(pl.col("weight") > 0)
        counts = clicks.select(pl.len(), pl.col("user").n_unique(), steps=pl.struct("user", "time").hash().n_unique())
        log = LogShape(*counts.collect(engine="streaming").row(0))
        reasons = {name: model.reason_to_skip(log) for name, model in self.project.models.items() if name not in wanted}
        return {name: reason for name, reason in reasons.items() if reason}

    @cached_property
    def schema(self) -> Schema:
        """The project's, with what reading the files settled."""
        log = self.warehouse.require("interactions").facts_as(LogFacts)
        formats = {asset: self.warehouse.require(asset).facts_as(TableFacts).formats for asset in INPUTS[:3]}
        return self.project.schema.on_scale(log.liked_from, log.unrated).with_formats(**formats)

    def baseline(self, asset: str) -> Snapshot | None:
        """What tonight's table is compared with. Until a model is trained, a project file is still being tried out."""
        return Warehouse(self.project.name).find(asset, GOOD) if self._is_trained else None

    @cached_property
    def _is_trained(self) -> bool:
        registry = Registry.find_project(self.project.name)
        return bool(registry and registry.versions())

    @contextmanager
    def reading(self, asset: str) -> Iterator[None]:
        """Numbers the reading of an input, which a later step run alone must not take for its own."""
        sequence = next_sequence(self.project.name, self._newest_known_sequence)
        yield
        with replacing(self.warehouse.root / f"{asset}.sequence") as draft:
            draft.write_text(str(sequence))

    def readings(self) -> Readings:
        """The current input tables, under the names that versions and the live state have for them."""

        def reading(asset: str, numbered_as: str, table: str | None = None) -> Reading:
            snapshot, note = self.warehouse.require(asset), self.warehouse.root / f"{numbered_as}.sequence"
            sequence = int(read_json_or(note, -sys.maxsize))
            return Reading(sequence, snapshot.key, snapshot.path(table), snapshot.facts_as(PostedFacts).posted)

        tables = {asset.removesuffix("_graph"): reading(asset, asset) for asset in INPUTS[1:]}
        tables["interactions"] = reading("interactions", "loads")
        carried = {"posted_events": reading("interactions", "loads", CARRIED)}
        carried |= {f"posted_{asset}": reading(asset, asset, CARRIED) for asset in ("users", "items")}
        tables |= {name: each for name, each in carried.items() if each.path.exists()}  # as in no older snapshot
        texts = {"texts": reading("item_texts", "items")} if self.schema.embeddings else {}
        return Readings(self.schema, tables | texts, self.project.settings.policy)

    @cached_property
    def _newest_known_sequence(self) -> int:
        registry, live = Registry.find_project(self.project.name), live_readings(self.project.name)
        versions = registry.versions() if registry else []
        return max([live.sequence if live else 0, *(each.sequence for each in versions)])

    def tables(self, pointer: str = CURRENT, rows: pl.DataFrame | None = None) -> Tables | None:
        """The input tables. The log also has each row's `file`, unless `rows` take its place."""
        log, users, items, graph = (self.warehouse.find(asset, pointer) for asset in INPUTS)
        if not (log and users and items and graph):
            return None
        texts = self.warehouse.find("item_texts") if self.project.schema.embeddings else None
        knowledge = graph.table(), graph.table("links"), graph.table("labels")
        embedded = texts.table() if texts else no_rows("texts")
        rows = log.table() if rows is None else rows.select(EVENTS)
        return Tables(self.project.schema, rows, users.table(), items.table(), *knowledge, embedded)

    def current_tables(self, rows: pl.DataFrame | None = None) -> Tables:
        for asset in INPUTS:
            self.warehouse.require(asset)
        tables = self.tables(rows=rows)
        assert tables is not None
        return tables

    @cached_property
    def prepared(self) -> PreparedByAssets:
        split = Split.read(self.warehouse.require("split").path(), self.project.settings.split)
        tables = self.current_tables(split.scan.clear().collect())
        return PreparedByAssets(tables, split, self.project.settings.pools, self.warehouse)

    def model_facts(self, name: str) -> ModelFacts:
        return self.warehouse.require(name).facts_as(ModelFacts)


def announce(asset: str, snapshot: Snapshot, is_reused: bool) -> None:
    if summary := snapshot.facts_as(Facts).summary:
        say(f"{asset:<20} {summary}{' (unchanged)' if is_reused else ''}")


@functools.cache
def code_version() -> str:
    """Changes with any source file or library that can change a table or a model."""
    packages = (thawline.warehouse, thawline.models, thawline.evaluation, thawline.assets, thawline.serving)
    files = sorted(path for package in packages for path in Path(package.__path__[0]).rglob("*.py"))
    libraries = [
        importlib.metadata.version(name)
        for name in ("duckdb", "lightgbm", "numpy", "polars", "scipy", "spacy", "torch")
    ]
    return fingerprint([sorted(file_digests(files)), libraries])
