"""`thawline forget`: erases users from every project of a home."""

import ast
import os
import re
import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from pathlib import Path

import dagster as dg

from thawline.assets.lock import shelf_lock
from thawline.assets.progress import progress
from thawline.assets.repair import discard_damaged_snapshots, repair_live_shelf
from thawline.assets.steps.housekeeping import PROJECT_TAG, delete_run
from thawline.assets.steps.live import follow_champion
from thawline.serving.live.erasure import erase_from_databases, erase_from_shelf, erase_from_versions
from thawline.serving.registry.retention import delete_unregistered_models
from thawline.serving.registry.versions import Registry, Version
from thawline.warehouse.errors import UserError
from thawline.warehouse.servers import ServerError
from thawline.warehouse.storage.forgotten import Forgotten
from thawline.warehouse.storage.home import home
from thawline.warehouse.storage.redaction import QUOTED, has_legacy_quotation
from thawline.warehouse.storage.snapshots import LIVE, TRAINING, Warehouse

_QUOTED = re.compile(f"(?=({QUOTED}))")  # from every quote, since some are apostrophes
_WITH_MESSAGES = {
    dg.DagsterEventType.STEP_FAILURE,
    dg.DagsterEventType.ASSET_CHECK_EVALUATION,
    dg.DagsterEventType.ASSET_MATERIALIZATION,
}
_MESSAGE_KEYS = {"finding", "set_aside", "rejected", "failed"}  # of metadata


def rebuild_batches(projects: Iterable[str]) -> None:
    """The erased users' clicks have left the trends. One `batch.to` that is down must not hold back the others."""
    failures = []
    for project in filter(Registry.find_project, projects):
        try:
            follow_champion(project, "forget")
        except (UserError, OSError) as error:
            failures.append(f"{project}: {error}")
    if failures:
        raise ServerError(f"A batch outside the home still has those users. Run `forget` again. {' '.join(failures)}")


def erase_from_project(project: str, instance: dg.DagsterInstance) -> list[Version]:
    """Returns the versions whose weights were trained with the forgotten users."""
    erase_from_databases(project, Forgotten.load())  # first, since a night of training may hold the locks
    repair_live_shelf(project, "forget")
    with shelf_lock(project, TRAINING, "forget"), shelf_lock(project, LIVE, "forget"), progress(f"erasing: {project}"):
        forgotten, registry = Forgotten.load(), Registry.find_project(project)
        trained_with = erase_from_versions(registry, forgotten) if registry else []
        delete_unregistered_models(project, registry.versions() if registry else [])
        discard_damaged_snapshots(Warehouse(project))
        for shelf in (TRAINING, LIVE):
            erase_from_shelf(Warehouse(project, shelf), forgotten)
        _delete_runs_that_quote(forgotten, project, instance)
        _blank_lines_that_quote(forgotten, home().glob("logs/*.log"))
        _vacuum_event_index(instance)
    return trained_with


def _delete_runs_that_quote(forgotten: Forgotten, project: str, instance: dg.DagsterInstance) -> None:
    """Delete the runs whose messages quote a forgotten user, or an unknown user's cell, as those of 0.3.0 may."""
    for run in instance.get_runs(dg.RunsFilter(tags={PROJECT_TAG: project})):
        if run.is_finished and _quotes_user(_list_messages(instance, run.run_id), forgotten):
            delete_run(instance, run.run_id)
        else:
            _blank_lines_that_quote(forgotten, Path(instance.storage_directory(), run.run_id).glob("compute_logs/*"))


def _list_messages(instance: dg.DagsterInstance, run_id: str) -> Iterator[str]:
    for entry in instance.all_logs(run_id, _WITH_MESSAGES):
        data = entry.dagster_event and entry.dagster_event.event_specific_data
        metadata = getattr(getattr(data, "materialization", data), "metadata", {})
        for key in metadata.keys() & _MESSAGE_KEYS:
            yield from _list_strings(metadata[key].value)
        errors = [getattr(data, "error", None)]
        while errors:
            if error := errors.pop():
                yield error.message
                errors += [error.cause, error.context]


def _list_strings(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list | tuple):
        for child in value.items() if isinstance(value, dict) else value:
            yield from _list_strings(child)


def _quotes_user(messages: Iterable[str], forgotten: Forgotten) -> bool:
    for message in messages:
        if has_legacy_quotation(message):
            return True
        for literal in _QUOTED.findall(message):
            with suppress(SyntaxError, ValueError):
                if ast.literal_eval(literal) in forgotten:
                    return True
    return False


def _blank_lines_that_quote(forgotten: Forgotten, log_files: Iterable[Path]) -> None:
    """Overwrite such lines with spaces, in place, since a running server may be appending to the file."""
    for path in log_files:
        with path.open("rb+") as file:
            for line in iter(file.readline, b""):
                if _quotes_user([line.decode(errors="replace")], forgotten):
                    file.seek(-len(line), os.SEEK_CUR)
                    file.write(b" " * (len(line) - 1) + b"\n")


def _vacuum_event_index(instance: dg.DagsterInstance) -> None:
    """Rewrite Dagster's SQLite index, since most builds of SQLite leave deleted rows in free pages."""
    if path_for_shard := getattr(instance.event_log_storage, "path_for_shard", None):
        with closing(sqlite3.connect(path_for_shard("index"), timeout=60)) as index:
            index.executescript("VACUUM; PRAGMA wal_checkpoint(TRUNCATE)")
