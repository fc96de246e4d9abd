"""The command line. Commands import what they need when they run, so that --help answers at once."""

import os
import sys
import traceback
from typing import Annotated

import typer

from thawline.assets.progress import say
from thawline.pipelines.commands import answer, live, manage, train
from thawline.pipelines.process import tune_process
from thawline.warehouse.errors import UserError
from thawline.warehouse.openmp import restart_with_shared_runtime
from thawline.warehouse.servers import plain_if_outage
from thawline.warehouse.storage.redaction import keep_originals

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for group in (train, answer, live, manage):
    app.add_typer(group.app)


def print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version

        print(f"thawline {version('thawline')}")
        raise typer.Exit


@app.callback()
def accept_global_options(
    version: Annotated[
        bool, typer.Option("--version", callback=print_version, is_eager=True, help="Show the version and exit.")
    ] = False,
) -> None:
    """Nightly recommenders for the cold start."""


def main() -> None:
    restart_with_shared_runtime()
    tune_process()
    try:
        with keep_originals():
            app()
    except BrokenPipeError:  # as when piped into `head`
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except Exception as error:
        trace = "".join(traceback.format_exception(error))
        plain = plain_if_outage(trace)
        if not plain and not isinstance(error, UserError | OSError):
            raise
        say(f"Error: {plain or error}", "red")
        sys.exit(2 if isinstance(error, UserError) else 1)
