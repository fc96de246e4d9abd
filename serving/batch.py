"""Every known user's lists as Parquet files: the plain ones, and those of each batch placement."""

import os
import re
import time
from collections.abc import Callable, Iterator
from dataclasses import asdict, dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING

import polars as pl

from thawline.serving import load, with_aliases
from thawline.serving.delivery import deliver
from thawline.serving.live.journal import Journal
from thawline.serving.model import LoadedModel, with_arm
from thawline.serving.registry.readings import live_readings
from thawline.serving.request import Request
from thawline.serving.rules.settings import Rules, table_suffix
from thawline.warehouse.addresses import check_address
from thawline.warehouse.ingest.catalogue import PUBLISHED
from thawline.warehouse.settings import NonNegativeInt, Settings
from thawline.warehouse.storage.forgotten import Forgotten
from thawline.warehouse.storage.home import project_folder, replacing
from thawline.warehouse.storage.parquet import ParquetFile
from thawline.warehouse.storage.snapshots import LIVE, Facts, Snapshot, Warehouse, write_tables

if TYPE_CHECKING:
    from thawline.serving.registry.versions import Registry

ASSET = "recommendations"
CREATED_AT = "created_at"
FEWEST_USERS_SHARED = 20_000  # fewer are answered sooner than other processes can start

type Progress = Callable[[float], None]
type ShareOut = Callable[[int, pl.Series, Rules, Progress], Iterator[pl.DataFrame]]  # as `lists_of`, by version


@dataclass(frozen=True, kw_only=True)
class BatchSettings(Settings):
    k: NonNegativeInt = 10  # 0 turns the plain table off
    to: str | None = None  # where else the tables go: postgresql://…, s3://… or a path
    table: str = ASSET

    def __post_init__(self) -> None:
        check_address(self.to or "", "to")
        if not re.fullmatch(r"([A-Za-z_]\w{0,62}\.)?[A-Za-z_]\w{0,31}", self.table, re.ASCII):
            raise ValueError("table must be up to 32 letters, digits and _, perhaps after a schema and a dot")


@dataclass(frozen=True, kw_only=True)
class BatchFacts(Facts):
    k: int
    version: int
    to: str | None = None
    table: str = ASSET
    created_at: str | None = None

    @property
    def settings(self) -> BatchSettings:
        return BatchSettings(k=self.k, to=self.to, table=self.table)


def batch_path(project: str) -> Path:
    """Always the newest whole batch, for other programs to read. Each placement's lies beside it."""
    return project_folder(project) / f"{ASSET}.parquet"


def build_batch(
    registry: "Registry", settings: BatchSettings, on_progress: Progress, share_out: ShareOut | None = None
) -> tuple[Snapshot, bool] | None:
    """Call with the live shelf's lock. None when the batch is off, or there is no champion yet."""
    project, champion = registry.project, registry.find()
    warehouse, live = Warehouse(project, LIVE), live_readings(project)
    placements = [name for name, each in live.policy.placements.items() if each.batch] if live else []
    if not (champion and live and (settings.k or placements)):
        warehouse.withdraw(ASSET)
        link_batch(project, None)
        return None

    def write(folder: Path) -> Facts:
        model, now = with_aliases(load(project, champion.number)), datetime.now(UTC).replace(microsecond=0)
        users = model.fitted.encoded.known_users()
        tables = {ASSET: model.rules(settings.k, at=now)} if settings.k else {}
        tables |= {f"{ASSET}_{table_suffix(name)}": model.rules(placement=name, at=now) for name in placements}
        for number, (name, rules) in enumerate(tables.items()):
            with ParquetFile(folder / f"{name}.parquet", is_published=True) as file:
                for block in _blocks(model, users, rules, _within(on_progress, number, len(tables)), share_out):
                    file.write(block.with_columns(pl.lit(now).alias(CREATED_AT)) if rules.placement else block)
        write_tables(folder, _item_vectors(model))
        lists = " and ".join([*([f"top {settings.k}"] if settings.k else []), *placements])
        summary = f"{lists} for {len(users):,} users, from {champion}"
        return BatchFacts(**asdict(settings), version=champion.number, created_at=now.isoformat(), summary=summary)

    has_slots = live.schema and live.schema.new_item_slots
    follows_the_clock = placements or has_slots or PUBLISHED in live.table("items").columns
    aliases = {alias: number for alias, number in registry.aliases().items() if alias in live.policy.aliases}
    state = [champion.run_id, aliases, live.key, Forgotten.load().key, Journal(project).head(), settings]
    snapshot, is_reused = warehouse.build(ASSET, write, settings=[*state, bool(follows_the_clock) and time.time()])
    link_batch(project, snapshot)
    warehouse.prune(spare=1)
    return snapshot, is_reused


def deliver_batch(snapshot: Snapshot) -> list[str]:
    """To `batch.to`, if that is set. Returns where each table went."""
    facts = snapshot.facts_as(BatchFacts)
    if not (facts.to and facts.created_at):
        return []
    stamp = pl.lit(datetime.fromisoformat(facts.created_at)).alias(CREATED_AT)
    tables = {
        path.stem.removeprefix(ASSET): pl.scan_parquet(path, glob=False).with_columns(stamp)
        for path in _tables_in(snapshot.folder)
    }
    return deliver(tables, facts.to, facts.table)


def lists_of(model: LoadedModel, users: pl.Series, rules: Rules, on_progress: Progress) -> Iterator[pl.DataFrame]:
    return model.recommend_in_blocks(lambda fitted: Request(fitted, None, None, None, users), rules, on_progress)


def link_batch(project: str, snapshot: Snapshot | None) -> None:
    tables = {path.name: path for path in _tables_in(snapshot.folder)} if snapshot else {}
    for name, path in tables.items():
        with replacing(project_folder(project) / name) as draft:
            os.link(path, draft)
    for path in _tables_in(project_folder(project)):
        if path.name not in tables:
            path.unlink()


def _blocks(
    model: LoadedModel, users: pl.Series, rules: Rules, on_progress: Progress, share_out: ShareOut | None
) -> Iterator[pl.DataFrame]:
    """Other processes may lie on other hosts, and so cannot read the evidence that exploration goes by."""
    if not share_out or len(users) < FEWEST_USERS_SHARED or rules.new_item_slots:
        yield from lists_of(model, users, rules, on_progress)
        return
    for own, own_users, arm in model.shares(users, rules):
        assert own.version
        yield from (with_arm(block, arm) for block in share_out(own.version, own_users, rules, on_progress))


def _within(on_progress: Progress, part: int, parts: int) -> Progress:
    return lambda share_done: on_progress((part + share_done) / parts)


def _tables_in(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"{ASSET}*.parquet"))


def _item_vectors(model: LoadedModel) -> dict[str, pl.DataFrame]:
    vectors, encoded = model.fitted.scorer.item_vectors(), model.fitted.encoded
    if vectors is None:
        return {}
    table = pl.DataFrame({"item": encoded.items.ids, "vector": vectors}).filter(encoded.is_on_offer)
    return {"item_vectors": table.with_columns(version=model.version)}
