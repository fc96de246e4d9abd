"""`thawline reproduce`: finds a paper's data sets, and runs the partitions that are not done yet."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import dagster as dg

from thawline.assets.lock import shelf_lock
from thawline.assets.papers.definitions import reproduction
from thawline.assets.papers.fitting import PaperFitter
from thawline.assets.papers.plan import PAPERS, Plan
from thawline.assets.progress import say
from thawline.assets.project.loading import load_project
from thawline.assets.workspace import Workspace
from thawline.pipelines.failures import failures_in
from thawline.pipelines.locate import project_path
from thawline.pipelines.options import with_data
from thawline.pipelines.run import execute, materialize, report_failures
from thawline.warehouse.errors import UserError, suggest
from thawline.warehouse.storage.snapshots import TRAINING


class Options(dg.Config):
    """As on the command line."""

    data: str = ""
    data_sets: str = ""
    models: str = ""
    seeds: int = 4
    ablation_seeds: int = 4
    trials: int = 3
    epochs: int | None = None
    out: str = "reproduction"


def plan_of(paper: str, data_sets: str, models: str, *sizes: Any) -> Plan:
    chosen = PAPERS[paper]
    names = _chosen_from(data_sets, chosen.data_sets, "data set"), _chosen_from(models, list(chosen.entries), "model")
    return Plan(chosen, *names, *sizes)


def reproduction_job(paper: str) -> dg.JobDefinition:
    """For Dagster's UI. Which fits there are depends on the data that is found, so each gets a run of its own."""

    @dg.op(name=f"plan_{paper}")
    def plan(config: Options) -> None:
        sizes = config.seeds, config.ablation_seeds, config.trials, config.epochs
        data = Path(config.data) if config.data else None
        if reproduce(plan_of(paper, config.data_sets, config.models, *sizes), data, Path(config.out)):
            raise dg.Failure("A fit failed. Its own run says why.")

    @dg.job(
        name=f"start_reproduce_{paper}",
        executor_def=dg.in_process_executor,
        description=f"`thawline reproduce {paper}`.",
    )
    def job() -> None:
        plan()

    return job


def _chosen_from(given: str, known: Sequence[str], what: str) -> tuple[str, ...]:
    """The names in a list with commas, in the known order; with none, all."""
    names = given.replace(",", " ").split()
    for name in names:
        if name not in known:
            raise UserError(f"This paper has no {what} '{name}'. {suggest(name, known)}")
    return tuple(name for name in known if name in names or not names)


def reproduce(plan: Plan, data: Path | None, out: Path) -> int:
    """Returns the exit status."""
    name = plan.paper.name
    with shelf_lock(f"reproduce-{name}", TRAINING, "another reproduction"):
        workspaces, skipped = _find_data_sets(plan, data)
        if not workspaces:
            raise UserError("None of the paper's data sets could be used. " + " ".join(skipped))
        for reason in skipped:
            say(reason, "yellow")
        out.mkdir(parents=True, exist_ok=True)
        fitter = PaperFitter(replace(plan, data_sets=tuple(workspaces)), workspaces)
        definitions, fits = reproduction(fitter, out), list(fitter.plan.fits())
        job = definitions.resolve_job_def(f"reproduce_{name}")
        say(f"{sum(map(fitter.is_done, fits))} of {len(fits)} fits are done already.")
        for fit in (fit for fit in fits if not fitter.is_done(fit)):
            if status := report_failures(execute(job, partition=str(fit))):
                return status
        if status := report_failures(execute(definitions.resolve_job_def(f"tabulate_{name}"))):
            return status
    if skipped:
        say(f"Skipped: {', '.join(name for name in plan.data_sets if name not in workspaces)}.", "yellow")
    print(*(out / f"{name}-{data_set}.md" for data_set in workspaces), sep="\n")
    return 0


def _find_data_sets(plan: Plan, data: Path | None) -> tuple[dict[str, Workspace], list[str]]:
    """Each is read by its built-in project, under a name of its own so that no nightly run is disturbed."""
    workspaces, skipped = {}, []
    for name in plan.data_sets:
        folder = data and data / name  # never `data` itself: two data sets may name their files alike
        project = load_project(project_path(name), with_data([f"name=reproduce-{name}"], folder), ["popularity"])
        failures = failures_in(materialize(project, ["collaborative_graph"]).all_events)
        if failures:
            skipped.append(f"Skipped {name}: {failures[0].message}")
        else:
            workspaces[name] = Workspace(project, "reproduce")
    return workspaces, skipped
