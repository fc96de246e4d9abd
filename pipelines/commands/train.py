"""Commands that set a project up and train it."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Exit, Option, Typer, echo

from thawline.assets.progress import printable, say
from thawline.pipelines.locate import name_of, project_path
from thawline.pipelines.options import Data, Overrides, Project, Trained, with_data
from thawline.warehouse.errors import UserError

app = Typer()


@app.command()
def init(
    files: Annotated[list[Path], Argument(help="The log, and any files of users, items and triples.")],
    out: Annotated[Path, Option(metavar="FILE", help="The project file to write.")] = Path("project.yaml"),
    encoding: Annotated[str | None, Option(metavar="NAME", help="Of text that is not UTF-8, such as cp1252.")] = None,
) -> None:
    """Draft a project file from your files, and show how it reads them."""
    from thawline.warehouse.init.preview import preview
    from thawline.warehouse.init.proposal import propose_project

    if out.exists() or not out.parent.is_dir():
        problem = "exists already" if out.exists() else "is in a folder that does not exist"
        raise UserError(f"{out} {problem}. Choose another file with --out.")
    text = propose_project(files, out.resolve().parent, encoding)
    out.write_text(text, encoding="utf-8")
    # As comments, so that the output is still the project file. They name users, so the file does without them.
    shown = "".join(f"# {printable(line)}\n" for line in preview(text, out.resolve().parent))
    echo(f"{text}\n{shown}".encode(), nl=False)
    say(f"Wrote {out}. Check it, then: thawline run {out}")


@app.command()
def run(
    project: Project = "demo",
    models: Annotated[str, Option(metavar="A,B", help="Train only these models, and popularity.")] = "",
    data: Data = None,
    overrides: Overrides = None,
    no_promote: Annotated[bool, Option("--no-promote", help="Register the models, but keep the champion.")] = False,
    accept_data: Annotated[bool, Option("--accept-data", help="Take a large change in the data as intended.")] = False,
) -> None:
    """Train, evaluate and register a project's models, and promote the best."""
    path = project_path(project)
    say(f"{'starting':<20} {path.name}. Loading the libraries takes some seconds, and longest the first time.")

    from thawline.assets.project.loading import load_project
    from thawline.pipelines.run import report, run_project

    loaded = load_project(path, with_data(overrides, data), models.replace(",", " ").split())
    raise Exit(report(loaded, project, run_project(loaded, promote=not no_promote, accept_data=accept_data)))


@app.command()
def ui(
    projects: Annotated[list[str] | None, Argument(metavar="[PROJECT]...", help="Default: demo.")] = None,
    data: Data = None,
    overrides: Overrides = None,
    dagster_port: Annotated[int, Option(min=1, max=65535, metavar="PORT")] = 3000,
    mlflow_port: Annotated[int, Option(min=1, max=65535, metavar="PORT")] = 5000,
) -> None:
    """Start Dagster and MLflow on loopback. Schedules fire while this runs."""
    from thawline.assets.project.loading import load_project
    from thawline.pipelines.jobs import build_definitions
    from thawline.pipelines.ui import serve_uis

    settings = with_data(overrides, data)
    loaded = [load_project(project_path(project), settings) for project in projects or ["demo"]]
    build_definitions(loaded)  # so that a mistake shows here, not in a log
    serve_uis(loaded, settings, dagster_port, mlflow_port)


@app.command()
def tune(
    project: Project = "demo",
    model: Annotated[str, Option(metavar="NAME", help="Default: kper, or agnn for ratings.")] = "",
    minutes: Annotated[float, Option(min=0.01, metavar="N", help="The time budget.")] = 10,
    trials: Annotated[int | None, Option(min=1, metavar="N", help="Stop sooner, after this many.")] = None,
    data: Data = None,
    overrides: Overrides = None,
) -> None:
    """Search for a model's best settings on validation rows. Run it again to carry on."""
    import json

    from thawline.assets.lock import shelf_lock
    from thawline.assets.project.loading import load_project
    from thawline.assets.training import tuning
    from thawline.assets.workspace import Workspace
    from thawline.pipelines.run import materialize, report
    from thawline.warehouse.storage.snapshots import TRAINING

    path, settings = project_path(project), with_data(overrides, data)
    whole = load_project(path, settings)
    name = model or ("agnn" if whole.schema.task == "rating" else "kper")
    loaded = load_project(path, settings, [name])
    if not loaded.models[name].search_space:
        raise UserError(f"{name} has nothing to tune: each run chooses its settings on validation.")
    if status := report(loaded, project, materialize(loaded, loaded.model_inputs(name))):
        raise Exit(status)
    with shelf_lock(loaded.name, TRAINING, "tune"):
        tuned = tuning.tune(Workspace(loaded, "tune"), name, minutes * 60, trials)
    say(f"After {tuned.trials} trials: {tuned.figure:.4f} on validation, and {tuned.present_figure:.4f} as it is now.")
    say("Paste this into the project file:")
    given = whole.settings.models or {}
    print("models:")
    for each in dict.fromkeys([*Workspace(whole, "tune").models, name]):
        values = (given.get(each) or {}) | (tuned.settings if each == name else {})
        print(f"  {each}: {json.dumps(values).replace(chr(34), '')}")


@app.command()
def reproduce(
    paper: Annotated[Literal["kper", "agnn"], Argument()],
    data: Annotated[
        Path | None, Option(metavar="DIR", help="Has a folder for each data set. Default: download.")
    ] = None,
    data_sets: Annotated[
        str, Option(metavar="A,B", help="kper: lastfm, book-crossing, mind, dianping. agnn: ml-100k, filmtrust, yelp.")
    ] = "",
    models: Annotated[str, Option(metavar="A,B", help="Only these models and ablations; see docs/papers.md.")] = "",
    seeds: Annotated[int, Option(min=1, max=100, metavar="N", help="Splits for each figure.")] = 4,
    ablation_seeds: Annotated[int, Option(min=0, metavar="N", help="Splits for each ablation.")] = 4,
    trials: Annotated[int, Option(min=1, metavar="N", help="Settings to try for each network on each split.")] = 3,
    epochs: Annotated[int | None, Option(min=1, metavar="N", help="At most this many, for a quick look.")] = None,
    out: Annotated[Path, Option(metavar="DIR", help="Where the pages and images go.")] = Path("reproduction"),
) -> None:
    """Rerun a paper's experiments, and write its tables and figures. Run it again to carry on."""
    from thawline.pipelines.reproduce import plan_of, reproduce

    raise Exit(reproduce(plan_of(paper, data_sets, models, seeds, ablation_seeds, trials, epochs), data, out))


@app.command()
def worker(project: Trained) -> None:
    """Lend this machine to a project's training, for `training.machines`. It must share the project's home."""
    from thawline.assets.distributed.worker import serve_jobs

    serve_jobs(name_of(project))
