"""Dagster definitions for a list of projects: assets, a job, a nightly schedule and a sensor for each."""

import json
from collections.abc import Iterator, Sequence
from typing import Any

import dagster as dg
from dagster._core.definitions.unresolved_asset_job_definition import UnresolvedAssetJobDefinition

from thawline.assets.definitions import ProjectAssets
from thawline.assets.liveness import alive, close_dead_runs
from thawline.assets.lock import shelf_lock
from thawline.assets.project.loading import Project
from thawline.assets.project.ownership import claim_name
from thawline.assets.repair import discard_damaged_snapshots, repair_live_shelf
from thawline.assets.steps.fetching import watched_stamps
from thawline.assets.steps.housekeeping import PROJECT_TAG, notify
from thawline.assets.workspace import Workspace
from thawline.pipelines.failures import failures_of
from thawline.serving.registry.versions import Registry
from thawline.warehouse.errors import UserError
from thawline.warehouse.storage.snapshots import TRAINING, Warehouse, fingerprint

SECONDS_BETWEEN_LOOKS = 60
SECONDS_BETWEEN_LOOKS_AT_THE_ALIAS = 10


def job_name(project: Project, verb: str = "train") -> str:
    return f"{verb}_{project.identifier}"


def build_definitions(projects: Sequence[Project]) -> dg.Definitions:
    names = [project.identifier for project in projects]
    if len(set(names)) < len(names):
        raise UserError(f"Two of the projects are named '{max(names, key=names.count)}'. Give each its own `name`.")
    # One process for the whole run: starting Python anew for each step takes longer than most steps do.
    return dg.Definitions.merge(*map(_definitions, projects), dg.Definitions(executor=dg.in_process_executor))


def _definitions(project: Project) -> dg.Definitions:
    graph, schedule = ProjectAssets(project), project.settings.schedule

    def job(verb: str, assets: dg.AssetSelection, about: str, **config: Any) -> UnresolvedAssetJobDefinition:
        tags = {PROJECT_TAG: project.name}
        return dg.define_asset_job(job_name(project, verb), assets, config or None, description=about, tags=tags)

    def running(name: str, job: UnresolvedAssetJobDefinition, cron: str) -> dg.ScheduleDefinition:
        return dg.ScheduleDefinition(
            name=f"{name}_{project.identifier}",
            job=job,
            cron_schedule=cron,
            execution_timezone=schedule.timezone,
            default_status=dg.DefaultScheduleStatus.RUNNING,
            description=f"Runs {job.name}, as `schedule` in the project file says.",
        )

    refreshing, listing = (dg.AssetSelection.assets(graph.key(name)) for name in ("refresh", "recommendations"))
    training = dg.AssetSelection.groups(project.identifier) - refreshing
    train = job("train", training, "From the raw files to a champion.")
    about = "Trains, and takes a large change in the data, and every load that is set aside, as intended."
    accept = job("accept", training, about, resources={graph.resource_key: {"config": {"accept_data": True}}})
    refresh = job("refresh", refreshing, "Hands the live model the newest files.")
    batch = job("batch", listing.without_checks(), "Follows the champion.")
    return dg.Definitions(
        assets=list(graph.assets()),
        asset_checks=list(graph.checks()),
        jobs=[train, accept, refresh, batch],
        schedules=[
            running("nightly", train, schedule.cron),
            *([running("regular_refresh", refresh, schedule.refresh)] if schedule.refresh else []),
        ],
        sensors=[_new_files_sensor(project, train), _champion_sensor(graph, batch), _dead_runs_sensor(project)],
        resources={graph.resource_key: _run_resource(graph), graph.live_resource_key: _watch_resource(project)},
    )


def _run_resource(graph: ProjectAssets) -> dg.ResourceDefinition:
    options = {"promote": dg.Field(bool, default_value=True), "accept_data": dg.Field(bool, default_value=False)}
    project, about = graph.project, "Holds the lock on training for the length of a run."

    @dg.resource(config_schema=options, description=about, required_resource_keys={graph.live_resource_key})
    def run(context: dg.InitResourceContext) -> Iterator[Workspace]:
        assert context.run
        with shelf_lock(project.name, TRAINING, context.run.run_id):
            claim_name(project.name, project.path)
            discard_damaged_snapshots(Warehouse(project.name), keeps_baseline=True)
            yield Workspace(project, context.run.run_id, **context.resource_config)

    return run


def _watch_resource(project: Project) -> dg.ResourceDefinition:
    about = "Shows that the run is alive, calls the webhook if it fails, and says whether the batch may be rebuilt."

    @dg.resource(config_schema={"rebuild_batch": dg.Field(bool, default_value=True)}, description=about)
    def watch(context: dg.InitResourceContext) -> Iterator[bool]:
        assert context.run
        assert context.instance
        with alive(project, context.instance, context.run.run_id):
            close_dead_runs(project, context.instance)
            try:
                repair_live_shelf(project.name, context.run.run_id)
                yield context.resource_config["rebuild_batch"]
            finally:
                if failures := failures_of(context.instance, context.run.run_id):
                    notify(project, context.run.run_id, " ".join(failure.message for failure in failures))

    return watch


def _dead_runs_sensor(project: Project) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"dead_runs_{project.identifier}",
        minimum_interval_seconds=SECONDS_BETWEEN_LOOKS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Marks killed runs as failed, so that they do not fill the queue.",
    )
    def dead_runs(context: dg.SensorEvaluationContext) -> dg.SkipReason:
        return dg.SkipReason(f"Closed {len(close_dead_runs(project, context.instance))} dead runs.")

    return dead_runs


def _new_files_sensor(project: Project, job: UnresolvedAssetJobDefinition) -> dg.SensorDefinition:
    is_on = project.settings.schedule.on_new_files

    @dg.sensor(
        name=f"new_files_{project.identifier}",
        job=job,
        minimum_interval_seconds=SECONDS_BETWEEN_LOOKS,
        default_status=dg.DefaultSensorStatus.RUNNING if is_on else dg.DefaultSensorStatus.STOPPED,
        description="Trains once the files have changed, and then stayed the same for a minute.",
    )
    def new_files(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Files must stay the same from one look to the next, so that none is half written."""
        try:
            now = fingerprint(watched_stamps(project))
        except (UserError, OSError) as error:
            return dg.SkipReason(str(error))
        last_seen, last_trained = json.loads(context.cursor or "[null, null]")
        is_due = now == last_seen and now != last_trained
        context.update_cursor(json.dumps([now, now if is_due else last_trained]))
        if is_due:
            return dg.RunRequest()
        return dg.SkipReason("No new files." if now == last_trained else "Waiting for the files to settle.")

    return new_files


def _champion_sensor(graph: ProjectAssets, job: UnresolvedAssetJobDefinition) -> dg.SensorDefinition:
    @dg.sensor(
        name=f"champion_moved_{graph.project.identifier}",
        job=job,
        minimum_interval_seconds=SECONDS_BETWEEN_LOOKS_AT_THE_ALIAS,
        default_status=dg.DefaultSensorStatus.RUNNING,
        description="Makes the asset and the batch follow a champion that a person has moved.",
    )
    def champion_moved(context: dg.SensorEvaluationContext) -> dg.SensorResult | dg.SkipReason:
        registry = Registry.find_project(graph.project.name)
        if registry is None or (champion := registry.find()) is None:
            return dg.SkipReason("There is no champion yet.")
        registry.pin_if_moved()
        latest = context.instance.get_latest_materialization_event(graph.key("champion"))
        shown = latest and latest.asset_materialization and latest.asset_materialization.metadata.get("champion")
        if (shown and shown.value == str(champion)) or not (shown or registry.is_pinned):
            return dg.SkipReason(f"The champion is still {champion}.")
        metadata = {"champion": str(champion), "decision": f"The alias was moved to {champion} outside a run."}
        moved = dg.AssetMaterialization(graph.key("champion"), metadata=metadata)
        return dg.SensorResult([dg.RunRequest()], asset_events=[moved])

    return champion_moved
