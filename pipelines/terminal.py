"""Results on standard output: a table on a terminal, CSV in a pipe."""

import sys
from pathlib import Path

import polars as pl
from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from thawline.assets.progress import printable, say
from thawline.serving.export import to_csv, write_file

MOST_ROWS_SHOWN = 200

results = Console(highlight=False, emoji=False, width=None if sys.stdout.isatty() else 200)


def show(frame: pl.DataFrame, out: Path | None = None) -> None:
    if out:
        write_file(frame, out)
        say(f"Wrote {len(frame):,} rows to {out}.")
    elif sys.stdout.isatty():
        print_table(frame.head(MOST_ROWS_SHOWN))
        if len(frame) > MOST_ROWS_SHOWN:
            say(f"The first {MOST_ROWS_SHOWN} of {len(frame):,} rows. Pipe the output to get them all.")
    elif frame.width:
        sys.stdout.flush()
        sys.stdout.buffer.write(to_csv(frame).encode())


def print_table(frame: pl.DataFrame, title: str | None = None) -> None:
    table = Table(box=box.SIMPLE_HEAD, pad_edge=False)
    for name, kind in frame.schema.items():
        table.add_column(Text(printable(name)), justify="right" if kind.is_numeric() else "left", overflow="fold")
    for row in frame.iter_rows():
        table.add_row(*map(_cell, row))
    if title:
        results.print(Text(title, "bold"))
    results.print(table)


def _cell(value: object) -> Text:
    return Text("" if value is None else f"{value:.5g}" if isinstance(value, float) else printable(str(value)))
