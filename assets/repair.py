"""Recovers from snapshots whose files are missing or truncated, before a run reads them."""

import shutil
from contextlib import ExitStack
from dataclasses import replace
from functools import reduce
from pathlib import Path

from thawline.assets.lock import shelf_lock
from thawline.assets.progress import say
from thawline.assets.workspace import GOOD, INPUTS, Workspace
from thawline.serving.live.state import advance
from thawline.serving.registry.bundle import Bundle
from thawline.serving.registry.readings import LIVE_ASSET, Readings
from thawline.serving.registry.versions import Registry
from thawline.warehouse.errors import UserError
from thawline.warehouse.ingest.loads import Loads
from thawline.warehouse.ingest.log_rules import LogRules
from thawline.warehouse.storage.home import read_json_or
from thawline.warehouse.storage.integrity import MANIFEST, find_damaged_files
from thawline.warehouse.storage.snapshots import CURRENT, LIVE, TRAINING, Facts, Snapshot, Warehouse
from thawline.warehouse.tables import ROW_KEY, rows_not_in

LEARNED = "files.json"  # in the log's snapshot: the digest of each file, or null if some of its rows are set aside


def discard_damaged_snapshots(warehouse: Warehouse, *, keeps_baseline: bool = False) -> None:
    """Remove each snapshot that has a damaged file, for its asset to be built again. Call with the shelf's lock.

    With `keeps_baseline`, the last good log stays if `restore_baseline` can repair it.
    """
    baseline = warehouse.find("interactions", GOOD) if keeps_baseline else None
    for directory, files in warehouse.find_damage().items():
        if not (
            baseline and directory == baseline.folder and all(path.is_relative_to(baseline.path()) for path in files)
        ):
            say(f"Warning: {files[0]} is missing or truncated. Its snapshot will be built again.", "yellow")
            warehouse.discard(directory)


def restore_baseline(workspace: Workspace, loads: Loads) -> None:
    """Rebuild the rows of the last good log from `loads`, if they are damaged, so that its damaged loads stay aside.

    Its files are hard links to those of the loads, so one truncated file damages both.
    """
    baselines = {asset: snapshot for asset in INPUTS if (snapshot := workspace.baseline(asset))}
    damaged_assets = [asset for asset, snapshot in baselines.items() if find_damaged_files(snapshot.folder)]
    if damaged_assets and workspace.shelf != TRAINING:
        raise UserError(f"The last good snapshot of '{damaged_assets[0]}' is damaged. `thawline run` rebuilds it.")
    if "interactions" not in damaged_assets:
        return
    baseline = baselines["interactions"]

    def write(directory: Path) -> Facts:
        for path in baseline.folder.iterdir():
            if path.is_file() and path.name != MANIFEST:
                shutil.copyfile(path, directory / path.name)
        learned = loads.scan(read_json_or(baseline.folder / LEARNED, {}))
        rows = LogRules.of(workspace.project.schema, learned).apply(learned.collect())[0]
        rows = rows_not_in(rows, baseline.table("set_aside"), (*ROW_KEY, "file"))
        rows.write_parquet(directory / baseline.path().name)
        return Facts(details=baseline.facts)

    say(f"Warning: {baseline.path()} is damaged. It is rebuilt from the files that it was read from.", "yellow")
    workspace.warehouse.point(workspace.warehouse.build("interactions", write, settings=baseline.key)[0], GOOD)
    workspace.warehouse.discard(baseline.folder)


def repair_live_shelf(project: str, holder: str) -> None:
    """Restore the live state if it is damaged, and discard other damaged snapshots. Takes the lock only if needed."""
    warehouse = Warehouse(project, LIVE)
    if warehouse.find_damage() or _is_live_state_damaged(warehouse):
        with shelf_lock(project, LIVE, holder):
            if _is_live_state_damaged(warehouse):
                _restore_live_state(warehouse)
            discard_damaged_snapshots(warehouse)


def _is_live_state_damaged(warehouse: Warehouse) -> bool:
    if current := warehouse.find(LIVE_ASSET):
        return bool(find_damaged_files(current.folder))
    return (warehouse.root / LIVE_ASSET / CURRENT).exists() or bool(warehouse.list_directories(LIVE_ASSET))


def _restore_live_state(warehouse: Warehouse) -> None:
    """Make live the newest intact copy of each table. It holds posts that no input file has, so it is not discarded."""
    directories = filter(Snapshot.is_readable, warehouse.list_directories(LIVE_ASSET))
    copies = [_read_intact_tables(Snapshot.open(directory)) for directory in directories]
    registry = Registry.find_project(warehouse.project)
    versions = registry.versions() if registry else []
    warehouse.withdraw(LIVE_ASSET)
    if not (registry and versions):
        return
    with ExitStack() as stack:
        champion, newest = (
            Bundle.open(stack.enter_context(version.files())).readings
            for version in (registry.find() or versions[0], versions[0])
        )
        # The newest version may be a trial, whose other tables must not go live.
        posts = {name: reading for name, reading in newest.tables.items() if name.startswith("posted_")}
        advance(warehouse.project, reduce(Readings.advanced_by, [*copies, champion, replace(newest, tables=posts)]))
    say(
        f"Warning: the live state of '{warehouse.project}' was damaged, and is restored from its newest intact copies. "
        "A post is lost if it is in none of them, and has left the journal.",
        "yellow",
    )


def _read_intact_tables(snapshot: Snapshot) -> Readings:
    readings, damaged = Readings.stored(snapshot.facts, snapshot.folder), find_damaged_files(snapshot.folder)
    tables = {
        name: reading
        for name, reading in readings.tables.items()
        if reading.path.exists() and not any(path.is_relative_to(reading.path) for path in damaged)
    }
    return replace(readings, tables=tables)
