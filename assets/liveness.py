"""Tells runs that are alive from those that were killed. A dead one would hold a place in Dagster's queue for ever."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta
from pathlib import Path

import dagster as dg
from filelock import FileLock, Timeout

from thawline.assets.project.loading import Project
from thawline.assets.steps.housekeeping import PROJECT_TAG, notify
from thawline.serving.registry.retention import close_abandoned_runs
from thawline.serving.registry.versions import Registry
from thawline.warehouse.storage.home import make_folder

STARTED_TAG = ".thawline/started"  # Dagster's UI hides a tag that begins with a dot
TIME_TO_START = timedelta(minutes=10)
_UNDER_WAY = [dg.DagsterRunStatus.STARTING, dg.DagsterRunStatus.STARTED, dg.DagsterRunStatus.CANCELING]


@contextmanager
def alive(project: Project, instance: dg.DagsterInstance, run_id: str) -> Iterator[None]:
    """Holds a lock, which the system frees however the process ends."""
    with _lock(project, run_id) as lock:
        instance.add_run_tags(run_id, {STARTED_TAG: "true"})
        try:
            yield
        finally:
            instance.add_run_tags(run_id, {STARTED_TAG: "done"})  # Dagster has yet to record the end
            Path(lock.lock_file).unlink(missing_ok=True)


def close_dead_runs(project: Project, instance: dg.DagsterInstance) -> list[str]:
    """Of every job. Each is marked as failed, in Dagster and in MLflow, and the webhook is told."""
    closed, under_way = [], dg.RunsFilter(statuses=_UNDER_WAY, tags={PROJECT_TAG: project.name})
    for run_id in [record.dagster_run.run_id for record in instance.get_run_records(under_way)]:
        lock = _lock(project, run_id)
        try:
            with lock.acquire(timeout=0):
                record = instance.get_run_record_by_id(run_id)  # as it is now that it cannot change
                if record is None or record.dagster_run.is_finished:
                    continue
                is_overdue = datetime.now(UTC) - record.update_timestamp > TIME_TO_START
                if record.dagster_run.tags.get(STARTED_TAG) != "true" and not is_overdue:
                    continue
                instance.report_run_failed(record.dagster_run, "The run's process ended before the run did.")
        except Timeout:
            continue
        Path(lock.lock_file).unlink(missing_ok=True)
        if registry := Registry.find_project(project.name):
            close_abandoned_runs(registry, run_id)
        notify(project, run_id, "The run was killed before it finished.")
        closed.append(run_id)
    return closed


def _lock(project: Project, run_id: str) -> FileLock:
    return FileLock(make_folder("projects", project.name, "runs") / run_id)
