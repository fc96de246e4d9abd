"""Commands that look at what is stored, and choose what is live."""

import tempfile
from pathlib import Path
from typing import Annotated

from typer import Argument, Option, Typer

from thawline.assets.progress import progress, say
from thawline.pipelines.locate import name_of
from thawline.pipelines.options import Trained
from thawline.warehouse.errors import UserError

app = Typer()


@app.command()
def versions(project: Trained) -> None:
    """List registered versions, with their test figures, aliases and sizes."""
    import polars as pl

    from thawline.evaluation.report import SHOWN_SLICES
    from thawline.pipelines.terminal import show
    from thawline.serving.registry.versions import Registry

    registry = Registry(name_of(project))
    rows = [
        {"version": each.number, "model": each.model, "created": f"{each.created:%Y-%m-%d %H:%M}"}
        | {"aliases": " ".join(each.aliases), "metric": each.tags["metric"]}
        | {name: each.tags.get(name) for name in SHOWN_SLICES}
        | {"megabytes": round(int(each.tags["bytes"]) / 1e6, 1)}
        for each in registry.versions()
    ]
    show(pl.DataFrame(rows, infer_schema_length=None))
    if registry.is_pinned:
        say(f"The champion is pinned. `thawline promote {project} --auto` hands the choice back to the gate.")


@app.command()
def promote(
    project: Trained,
    version: Annotated[str | None, Argument(metavar="[VERSION]", help="A number, or an alias.")] = None,
    alias: Annotated[str, Option(metavar="NAME", help="Give it this alias instead, as for an A/B test.")] = "champion",
    auto: Annotated[bool, Option("--auto", help="Unpin the champion, so that the gate decides again.")] = False,
    force: Annotated[bool, Option("--force", help="Even if it knows little of today's catalogue.")] = False,
) -> None:
    """Make a version the champion and pin it there. This is also the rollback."""
    from thawline.assets.steps.live import follow_champion
    from thawline.serving import load_folder
    from thawline.serving.live.state import describe_mismatch
    from thawline.serving.registry.bundle import Bundle
    from thawline.serving.registry.local import CHAMPION
    from thawline.serving.registry.versions import Registry

    if auto == (version is not None):
        raise UserError("Give either a version or --auto.")
    registry = Registry(name_of(project))
    if auto:
        registry.unpin()
        say("Unpinned. From the next run on, the gate decides.")
        return
    chosen = registry.resolve(version)
    with chosen.files() as folder:
        if not force and (mismatch := describe_mismatch(Bundle.open(folder))):
            raise UserError(f"{str(chosen).capitalize()} {mismatch}. Choose a newer version, or add --force.")
        load_folder(folder)  # a version that cannot be loaded must not go live
    if alias == CHAMPION:
        registry.promote(chosen, pin=True)
        say(f"The champion is now {chosen}, pinned until `thawline promote {project} --auto`.")
    else:
        registry.set_alias(alias, chosen)
        say(f"'{alias}' is now {chosen}.")
    follow_champion(registry.project, "promote")


@app.command()
def sql(project: Trained, query: Annotated[str, Argument(metavar="QUERY", help='Try "SHOW TABLES".')]) -> None:
    """Query the project's current tables with DuckDB."""
    from thawline.pipelines.terminal import show
    from thawline.serving.live.database import Database
    from thawline.serving.live.served import SERVED, ServedLog, write_slots
    from thawline.serving.live.stored_posts import POSTED_EVENTS, events_of, posted_events
    from thawline.warehouse.storage.query import run_query
    from thawline.warehouse.storage.snapshots import Warehouse

    name = name_of(project)
    # The journal moves by the second, so it is no snapshot. It is read only for a query that names it.
    posted = posted_events(name) if POSTED_EVENTS in query.lower() else events_of([])
    with tempfile.TemporaryDirectory() as scratch:
        served = write_slots(ServedLog(Database(name)).lists() if SERVED in query.lower() else (), Path(scratch))
        show(run_query(Warehouse(name), query, {POSTED_EVENTS: posted, SERVED: served}))


@app.command()
def report(
    project: Trained, out: Annotated[Path, Option(metavar="FILE", help="An .html file.")] = Path("report.html")
) -> None:
    """Write one page on how the live model is doing."""
    from thawline.serving.export import check_destination
    from thawline.serving.live.outcomes import Outcomes
    from thawline.serving.registry.readings import live_readings
    from thawline.serving.registry.versions import Registry
    from thawline.serving.report.facts import ReportFacts
    from thawline.serving.report.page import render
    from thawline.warehouse.storage.home import replacing

    check_destination(out, (".html", ".htm"))
    registry = Registry(name_of(project))
    with progress("the report"), replacing(out) as draft:
        live = live_readings(registry.project)
        facts = ReportFacts.of(registry, Outcomes.of(registry.project, live) if live else None)
        draft.write_text(render(facts), encoding="utf-8")
    say(f"Wrote {out}.")
