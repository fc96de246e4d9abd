"""Messages and progress bars, on standard error."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.markup import escape
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from thawline.warehouse.storage.redaction import restore_originals

SECONDS_BETWEEN_LINES = 20  # where there is no terminal to draw a bar on

console = Console(stderr=True, highlight=False, soft_wrap=True)


def say(message: str, style: str | None = None) -> None:
    console.print(printable(restore_originals(message)), style=style, markup=False, emoji=False)


def printable(text: str) -> str:
    """Users' text must not reach a terminal as control codes."""
    return "".join(character if character.isprintable() or character == "\n" else " " for character in text)


@contextmanager
def progress(label: str) -> Iterator[Callable[[float], None]]:
    """Yields a function that takes the share done."""
    columns = SpinnerColumn(), TextColumn(escape(label)), BarColumn(), TimeElapsedColumn()
    last_line = time.monotonic()
    with Progress(*columns, console=console, transient=True, disable=not console.is_terminal) as bar:
        task = bar.add_task(label, total=None)

        def advance(share_done: float) -> None:
            nonlocal last_line
            bar.update(task, total=1, completed=share_done)
            if not console.is_terminal and time.monotonic() - last_line > SECONDS_BETWEEN_LINES:
                last_line = time.monotonic()
                say(f"{label}: {share_done:.0%}")

        yield advance
