"""`thawline run`: the project's job, in this process."""

import shlex
import warnings
from collections.abc import Sequence
from typing import Any

import dagster as dg

from thawline.assets.definitions import ProjectAssets
from thawline.assets.progress import say
from thawline.assets.project.loading import Project
from thawline.assets.project.ownership import require_own_name
from thawline.assets.summary import models_table
from thawline.pipelines.failures import Failure, failures_in
from thawline.pipelines.instance import CODE_LOCATION, open_instance
from thawline.pipelines.jobs import build_definitions, job_name
from thawline.pipelines.terminal import print_table, results
from thawline.warehouse.storage.snapshots import Warehouse

# With these, Dagster's UI lists the run under its job, as it does the runs that it launched itself.
_LOCATION = {".dagster/repository": f"__repository__@{CODE_LOCATION}"}


def run_project(project: Project, *, promote: bool = True, accept_data: bool = False) -> dg.ExecuteInProcessResult:
    graph = ProjectAssets(project)
    resources = {
        graph.resource_key: {"config": {"promote": promote, "accept_data": accept_data}},
        graph.live_resource_key: {"config": {"rebuild_batch": promote}},
    }
    return run_job(project, "train", resources)


def materialize(project: Project, assets: Sequence[str]) -> dg.ExecuteInProcessResult:
    """Only these assets, and what they are built from, as a trial."""
    own = ProjectAssets(project)
    upstream, trial = dg.AssetSelection.assets(*map(own.key, assets)).upstream(), {"config": {"promote": False}}
    graph = build_definitions([project]).resolve_asset_graph()
    wanted = upstream.resolve(graph) & graph.materializable_asset_keys
    return run_job(project, "train", {own.resource_key: trial}, list(wanted))


def execute(
    job: dg.JobDefinition,
    resources: dict[str, Any] | None = None,
    assets: list[dg.AssetKey] | None = None,
    partition: str | None = None,
) -> dg.ExecuteInProcessResult:
    config = {"resources": resources or {}, "loggers": {"console": {"config": {"log_level": "CRITICAL"}}}}
    with open_instance() as instance, warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="dagster|mlflow")
        return job.execute_in_process(
            config, instance, partition, raise_on_error=False, asset_selection=assets, tags=_LOCATION
        )


def run_job(
    project: Project, verb: str, resources: dict[str, Any], assets: list[dg.AssetKey] | None = None
) -> dg.ExecuteInProcessResult:
    require_own_name(project.name, project.path)  # here too, so that no failed run joins the other project's
    return execute(build_definitions([project]).resolve_job_def(job_name(project, verb)), resources, assets)


def report(project: Project, argument: str, result: dg.ExecuteInProcessResult) -> int:
    """Prints what came of a run, and returns the exit status."""
    made = {event.asset_key.path[-1]: event for event in result.get_asset_materialization_events() if event.asset_key}
    if "champion" in made:
        gate = made["champion"].step_materialization_data.materialization.metadata
        title, table = models_table(Warehouse(project.name))
        results.print()
        print_table(table, f"{project.name}{' (synthetic data)' if project.settings.source == 'demo' else ''}: {title}")
        results.print(f"{gate['choice'].value}\n{gate['decision'].value}", markup=False)
        for line in gate["comparisons"].value if "comparisons" in gate else ():  # type: ignore[union-attr]
            results.print(f"  {line}", markup=False)
        say("\nNext:\n" + "\n".join(f"  thawline {line}" for line in _next_commands(project, shlex.quote(argument))))
    return report_failures(result, argument)


def report_failures(result: dg.ExecuteInProcessResult, argument: str = "PROJECT") -> int:
    if result.success:
        return 0
    failures = failures_in(result.all_events) or [Failure("The run was stopped.", is_users=False)]
    for failure in failures:
        say(f"{failure.trace}Error: {failure.message.replace('PROJECT', shlex.quote(argument))}", "red")
    return 2 if all(failure.is_users for failure in failures) else 1


def _next_commands(project: Project, argument: str) -> list[str]:
    data = f" --data {shlex.quote(project.settings.data)}" if project.settings.source and project.settings.data else ""
    return [
        f"recommend {argument} --user someone-new",
        f'sql {argument} "SELECT model, slice, users, low, high FROM evaluation"',
        f"ui {argument}{data}",
    ]
