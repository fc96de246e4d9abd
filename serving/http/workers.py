"""Runs a server's worker processes on one socket, and starts a new one in the place of any that dies."""

import logging
import multiprocessing
import os
import signal
import socket
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from multiprocessing.connection import Connection, wait
from multiprocessing.process import BaseProcess
from pathlib import Path

from thawline.warehouse.errors import UserError
from thawline.warehouse.servers import ServerError

MOST_BY_DEFAULT = 4
SECONDS_TO_STOP = 5
SECONDS_BEFORE_A_RESTART = 1
BACKLOG = 2_048

logger = logging.getLogger("thawline")


def default_workers() -> int:
    return min(os.process_cpu_count() or 1, MOST_BY_DEFAULT)


@dataclass(frozen=True)
class Server:
    project: str
    token: str | None
    listener: socket.socket  # bound; it listens only once there is a model to answer
    page_cache_path: Path | None = None  # set by `run` if there are several workers

    def run(self, workers: int, on_ready: Callable[[int | None], None]) -> None:
        """Until it is told to stop. `on_ready` gets the champion's version."""
        for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"):  # a question is too small to share among cores
            os.environ.setdefault(name, "1")

        def open_up(version: int | None) -> None:
            self.listener.listen(BACKLOG)
            on_ready(version)

        if workers == 1:
            return self._answer(open_up)
        with tempfile.TemporaryDirectory(prefix="thawline-") as counters:
            os.environ["PROMETHEUS_MULTIPROC_DIR"] = counters
            signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))
            try:
                replace(self, page_cache_path=Path(counters, "pages.sqlite"))._supervise(workers, open_up)
            finally:
                _stop(multiprocessing.active_children())

    def _supervise(self, count: int, open_up: Callable[[int | None], None]) -> None:
        workers = dict(self._start() for _ in range(count))
        versions = [_await_ready(pipe) for pipe in workers]
        open_up(versions[0])
        for pipe in workers:
            pipe.send(None)
        while True:
            for pipe in [pipe for pipe, process in workers.items() if wait([process.sentinel], 0)]:
                ended = workers.pop(pipe)
                ended.join()
                pipe.close()
                logger.warning("A worker ended with status %s. Starting another.", ended.exitcode)
                time.sleep(SECONDS_BEFORE_A_RESTART)
                pipe, workers[pipe] = self._start()
                pipe.send(None)
            wait([process.sentinel for process in workers.values()])

    def _start(self) -> tuple[Connection, BaseProcess]:
        """Not by forking, after which Polars can hang. Workers share a model by mapping its file."""
        ours, theirs = multiprocessing.Pipe()
        process = multiprocessing.get_context("spawn").Process(target=self._work, args=(theirs,))
        process.start()
        theirs.close()
        return ours, process

    def _work(self, pipe: Connection) -> None:
        def wait_for_the_others(version: int | None) -> None:
            pipe.send(version)
            pipe.recv()

        threading.Thread(target=_end_with_the_parent, daemon=True).start()
        with suppress(KeyboardInterrupt):
            try:
                self._answer(wait_for_the_others)
            except (UserError, ServerError) as error:
                pipe.send(error)

    def _answer(self, on_loaded: Callable[[int | None], None]) -> None:
        from thawline.serving.http.app import run_server
        from thawline.serving.http.follower import Follower

        follower = Follower(self.project, self.page_cache_path)
        on_loaded(follower.model().version)
        run_server(follower, self.token, self.listener, SECONDS_TO_STOP)


def _await_ready(pipe: Connection) -> int | None:
    try:
        said: int | Exception | None = pipe.recv()
    except EOFError:
        raise ServerError("A worker ended while it loaded the model.") from None
    if isinstance(said, Exception):
        raise said
    return said


def _end_with_the_parent() -> None:
    """Or a server that was killed would leave its port taken."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(1)


def _stop(processes: list[BaseProcess]) -> None:
    for process in processes:
        process.terminate()
    deadline = time.monotonic() + SECONDS_TO_STOP + 2
    for process in processes:
        process.join(max(deadline - time.monotonic(), 0))
        process.kill()
