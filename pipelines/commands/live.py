"""Commands for a model that is live."""

import ipaddress
import os
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Exit, Option, Typer

from thawline.assets.progress import say
from thawline.pipelines.locate import name_of, project_path
from thawline.pipelines.options import Data, Overrides, Project, Trained, with_data
from thawline.warehouse.errors import UserError

app = Typer()


@app.command()
def serve(
    project: Trained,
    host: Annotated[str, Option(metavar="ADDRESS", help="Off loopback, THAWLINE_TOKEN must be set.")] = "127.0.0.1",
    port: Annotated[int, Option(min=1, max=65535, metavar="N")] = 8000,
    workers: Annotated[int | None, Option(min=1, max=64, metavar="N", help="Default: one a core, up to 4.")] = None,
) -> None:
    """Answer and take events over HTTP, following promotions and refreshes."""
    token = os.environ.get("THAWLINE_TOKEN") or None
    if not token and not _is_loopback(host):
        raise UserError(f"To serve on {host}, set THAWLINE_TOKEN to a secret that callers send as a bearer token.")

    import socket

    from thawline.serving.http.workers import Server, default_workers

    name, listener = name_of(project), socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def announce(version: int | None) -> None:
        say(f"Serving version {version} of {name}. Try it at http://{host}:{port}/docs")

    with listener:
        try:
            listener.bind((host, port))
        except OSError as error:
            raise UserError(f"Cannot listen on {host}, port {port}: {error.strerror}. Try another --port.") from None
        Server(name, token, listener).run(workers or default_workers(), announce)


@app.command()
def refresh(project: Project, data: Data = None, overrides: Overrides = None) -> None:
    """Hand the live model the newest files, with no retraining."""
    from thawline.assets.project.loading import load_project
    from thawline.pipelines.run import report, run_job

    loaded = load_project(project_path(project), with_data(overrides, data))
    raise Exit(report(loaded, project, run_job(loaded, "refresh", {})))


@app.command()
def forget(project: Trained, users: Annotated[Path, Option(metavar="FILE", help="The IDs of the users.")]) -> None:
    """Erase users from every version and table in the home, and from later runs."""
    import polars as pl

    from thawline.assets.steps.erasure import erase_from_project, rebuild_batches
    from thawline.pipelines.instance import open_instance
    from thawline.pipelines.terminal import show
    from thawline.serving.live.database import Database
    from thawline.serving.live.served import ServedLog
    from thawline.serving.live.state import readings_for
    from thawline.serving.live.stored_posts import posted_users
    from thawline.serving.registry.bundle import Bundle
    from thawline.serving.registry.readings import live_readings
    from thawline.serving.registry.versions import Registry
    from thawline.serving.rows import read_request_ids
    from thawline.warehouse.storage.forgotten import Forgotten
    from thawline.warehouse.storage.home import project_names

    name = name_of(project)
    registry = Registry.find_project(name)
    versions = registry.versions() if registry else []
    with ExitStack() as files:
        newest = Bundle.open(files.enter_context(versions[0].files())) if versions else None
        readings = readings_for(newest) if newest else live_readings(name)
        schema = newest.schema if newest else readings and readings.schema
        if not (readings and schema):
            raise UserError(f"'{name}' has no version yet, and so no ID column to read {users} by.")
        ids = read_request_ids(schema, ("user",), users)["user"].unique().sort()
        known = pl.concat(readings.table(table)["user"] for table in ("interactions", "users"))
        known = pl.concat([known, posted_users(name), ServedLog(Database(name)).users()])
    strangers = ids.filter(~ids.is_in(known.implode()) & ~Forgotten.load().mask(ids))
    Forgotten.add(ids)  # from here on no version answers from them, however long the rest takes
    with open_instance() as instance:
        trained_with = {each: erase_from_project(each, instance) for each in dict.fromkeys([name, *project_names()])}
    if len(strangers):
        say(f"'{name}' never knew {len(strangers):,} of the IDs, such as {strangers[0]!r}.", "yellow")
    rows = [
        (each.number, each.model, " ".join(each.aliases), owner)
        for owner, found in trained_with.items()
        for each in found
    ]
    say(f"Erased {len(ids) - len(strangers):,} known users from {', '.join(trained_with)}.")
    say(f"{len(rows)} versions were trained with them.")
    show(pl.DataFrame(rows, ["version", "model", "aliases", "project"], orient="row"))
    rebuild_batches(trained_with)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
