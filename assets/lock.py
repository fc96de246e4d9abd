"""One writer at a time for each of a project's shelves."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import datetime

from filelock import FileLock, Timeout

from thawline.assets.progress import say
from thawline.warehouse.storage.home import make_folder, replacing


@contextmanager
def shelf_lock(project: str, shelf: str, holder: str) -> Iterator[None]:
    """Waits its turn, saying for whom."""
    folder = make_folder("projects", project)
    note, lock = folder / f"{shelf}.holder", FileLock(folder / f"{shelf}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        try:
            other = "{holder} (process {process}, since {since})".format(**json.loads(note.read_text()))
        except (FileNotFoundError, json.JSONDecodeError):
            other = "another run"
        say(f"Waiting: '{project}' is held by {other}.")
        lock.acquire()
    try:
        with replacing(note) as draft:
            since = f"{datetime.now():%Y-%m-%d %H:%M}"
            draft.write_text(json.dumps({"holder": holder, "process": os.getpid(), "since": since}))
        yield
    finally:
        note.unlink(missing_ok=True)
        lock.release()
