"""Removes old versions and runs, so that disk use levels off."""

import shutil
from collections import Counter
from collections.abc import Collection
from datetime import datetime
from pathlib import Path

from mlflow.entities import Run, ViewType
from mlflow.store.artifact.artifact_repo import ArtifactRepository
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository

from thawline.serving.registry import local, store
from thawline.serving.registry.versions import Registry, Version

TRIAL = "trial"  # a tag of the versions that a run with --no-promote registered
OURS = "tags.dagster_run != ''"  # runs that a team adds to the experiment by hand are never touched


def prune_versions(registry: Registry, keep: int, in_use: Collection[int]) -> list[int]:
    """Keeps each model's newest versions, every aliased one, and the champion before this one.

    Trials are counted apart, so that they displace only other trials.
    """
    removed, seen = [], Counter[tuple[str, bool]]()
    with registry.lock():
        for version in registry.versions():
            group = version.model, TRIAL in version.tags
            seen[group] += 1
            is_protected = version.aliases or version.number in (registry.previous_champion, *in_use)
            if seen[group] > keep and not is_protected:
                registry.client.delete_model_version(registry.project, str(version.number))
                removed.append(version.number)
    return removed


def adopt_trials(registry: Registry, used_by_run: Collection[int]) -> None:
    """Remove the trial tag from the champion, the previous one, and the versions that a promoting run reused."""
    adopted = {*used_by_run, registry.aliases().get(local.CHAMPION), registry.previous_champion}
    for version in registry.versions():
        if TRIAL in version.tags and version.number in adopted:
            registry.client.delete_model_version_tag(registry.project, str(version.number), TRIAL)


def prune_runs(registry: Registry, before: datetime) -> None:
    """A run with no version loses its model files at once, and its figures when it is older than `before`."""
    client = registry.client
    for run in _unregistered(registry.project, registry.versions()):
        run_id, is_active = run.info.run_id, run.info.lifecycle_stage == "active"
        if run.info.start_time < before.timestamp() * 1000 and (is_active or local.is_in_use()):
            if _files(run).list_artifacts():  # some stores refuse to delete what is not there
                _delete_artifacts(_files(run))
            if is_active:
                client.delete_run(run_id)
            if local.is_in_use():  # what `mlflow gc` does; on a shared server that is its owner's job
                client._tracking_client.store._hard_delete_run(run_id)
        elif "pruned" not in run.data.tags:
            _delete_model(run)
            if is_active:  # MLflow tags no deleted run
                client.set_tag(run_id, "pruned", "true")


def delete_unregistered_models(project: str, versions: Collection[Version]) -> None:
    """The files that a killed run left, or a version, run or experiment that was deleted in MLflow."""
    for run in _unregistered(project, versions):
        _delete_model(run)


def close_abandoned_runs(registry: Registry, dagster_run: str) -> None:
    condition = f"tags.dagster_run = '{dagster_run}' and attributes.status = 'RUNNING'"
    for run in _runs(registry.project, condition, ViewType.ACTIVE_ONLY):
        registry.client.set_terminated(run.info.run_id, "KILLED")


def _unregistered(project: str, versions: Collection[Version]) -> list[Run]:
    registered = {version.run_id for version in versions}
    return [run for run in _runs(project, OURS, ViewType.ALL) if run.info.run_id not in registered]


def _delete_model(run: Run) -> None:
    files = _files(run)
    if any(each.path == "model" for each in files.list_artifacts()):
        _delete_artifacts(files, "model")


def _delete_artifacts(files: ArtifactRepository, directory: str | None = None) -> None:
    """Delete `directory`, or all artifacts. MLflow percent-decodes a local path again, and then misses it."""
    if isinstance(files, LocalArtifactRepository):
        shutil.rmtree(Path(files.artifact_dir, directory or ""))
    else:
        files.delete_artifacts(directory)


def _files(run: Run) -> ArtifactRepository:
    return get_artifact_repository(run.info.artifact_uri, tracking_uri=store.tracking_uri())


def _runs(project: str, condition: str, view: int) -> list[Run]:
    client, runs, token = store.connect(), list[Run](), None
    if (experiment := client.get_experiment_by_name(project)) is None:
        return runs
    while True:
        page = client.search_runs([experiment.experiment_id], condition, view, page_token=token)
        runs += page
        if not (token := page.token):
            return runs
