"""What a run does besides training: pruning, and calling the webhook."""

import json
import os
import shutil
from datetime import UTC, datetime, timedelta
from http.client import HTTPException
from pathlib import Path
from typing import Literal
from urllib.error import HTTPError
from urllib.request import HTTPRedirectHandler, Request, build_opener

import dagster as dg
from dagster._core.storage.event_log.schema import AssetCheckExecutionsTable, AssetKeyTable
from dagster._core.storage.event_log.sql_event_log import SqlEventLogStorage

from thawline.assets.facts import ModelFacts
from thawline.assets.progress import say
from thawline.assets.project.loading import Project
from thawline.assets.steps.posted import compact_journal
from thawline.assets.workspace import Workspace
from thawline.serving.live.database import Database
from thawline.serving.live.served import ServedLog
from thawline.serving.registry.retention import adopt_trials, prune_runs, prune_versions

PROJECT_TAG = "thawline/project"
SPARE_SNAPSHOTS = 1  # besides the current and the last good one, for a reader that has just resolved the pointer


def prune(workspace: Workspace, instance: dg.DagsterInstance) -> list[int]:
    """Applies `keep`, and returns the versions that it removed."""
    keep, warehouse = workspace.project.settings.keep, workspace.warehouse
    before = datetime.now(UTC) - timedelta(days=keep.days)
    current = (each.facts_as(ModelFacts) for name in workspace.project.models if (each := warehouse.find(name)))
    in_use = [each.version for each in current]
    adopt_trials(workspace.registry, in_use if workspace.promote else ())
    removed = prune_versions(workspace.registry, keep.versions, in_use)
    prune_runs(workspace.registry, before)
    warehouse.prune(SPARE_SNAPSHOTS)
    compact_journal(workspace)
    if workspace.promote:
        ServedLog(Database(workspace.project.name)).trim(keep.days, keep.lists)
    old = dg.RunsFilter(tags={PROJECT_TAG: workspace.project.name}, created_before=before)
    for record in instance.get_run_records(old):
        if record.dagster_run.is_finished:
            delete_run(instance, record.dagster_run.run_id)
    return removed


def notify(project: Project, run_id: str, reason: str, level: Literal["failure", "warning"] = "failure") -> None:
    """Posts to the project's webhook, if it has one. The address may hold a secret, so it is never shown."""
    address = project.settings.schedule.webhook
    if not address:
        return
    body = {"project": project.name, "run": run_id, "level": level, "reason": reason}
    text = f"Thawline: a run of {project.name} {'failed' if level == 'failure' else 'has a warning'}. {reason}"
    text = text.replace("<", "&lt;")  # chat tools read <...> as markup
    try:
        address = os.environ[address[1:]] if address.startswith("$") else address
        data = json.dumps(body | {"text": text}).encode()
        request = Request(address, data, {"Content-Type": "application/json"})
        build_opener(_RejectRedirects).open(request, timeout=10).close()
    except HTTPError as error:
        error.close()
        advice = " Set `schedule.webhook` to the URL that it redirects to." if 300 <= error.code < 400 else ""
        say(f"The webhook could not be called (HTTP status {error.code}).{advice}")
    except (OSError, HTTPException, KeyError, ValueError) as error:
        say(f"The webhook could not be called ({type(error).__name__}).")


class _RejectRedirects(HTTPRedirectHandler):
    """Makes a redirect raise HTTPError. urllib would follow it with a GET that has no body."""

    def redirect_request(self, *arguments: object) -> None:
        return None


def delete_run(instance: dg.DagsterInstance, run_id: str) -> None:
    """Dagster leaves behind a deleted run's checks, materializations, printed output and, on SQLite, emptied file."""
    instance.delete_run(run_id)
    if isinstance(instance.event_log_storage, SqlEventLogStorage):
        with instance.event_log_storage.index_connection() as index:
            index.execute(AssetCheckExecutionsTable.delete().where(AssetCheckExecutionsTable.c.run_id == run_id))
            is_from_run = AssetKeyTable.c.last_materialization.contains(run_id, autoescape=True)
            index.execute(AssetKeyTable.update().where(is_from_run).values(last_materialization=None))
    if path_for_shard := getattr(instance.event_log_storage, "path_for_shard", None):
        shard = Path(path_for_shard(run_id))
        for path in shard.parent.glob(f"{shard.name}*"):
            path.unlink()
    shutil.rmtree(Path(instance.storage_directory(), run_id), ignore_errors=True)
