"""A thread that does one kind of a server's work in turn, with a queue that cannot grow."""

import asyncio
import threading
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from time import monotonic
from typing import Any

MOST_WAITING = 256
MOST_TOGETHER = 64
# With a few jobs waiting behind a slow one, no more than waiting is needed. With many, the server is falling behind.
LONG_QUEUE, MOST_SECONDS_WAITED = 16, 2.0


class OverloadedError(Exception):
    pass


@dataclass(eq=False)
class _Job:
    work: Callable[[list[Any]], list[Any]]
    task: Any
    group: Hashable | None
    result: asyncio.Future[Any]
    since: float = field(default_factory=monotonic)


class Lane:
    """Jobs of one group that are waiting at once are done in one call, so each costs less as the load rises."""

    def __init__(self) -> None:
        self._waiting, self._changed = list[_Job](), threading.Condition()
        threading.Thread(target=self._work, daemon=True).start()

    async def run(self, work: Callable[[list[Any]], list[Any]], task: object, group: Hashable | None = None) -> Any:
        """`work` gets tasks, and gives each one's result or exception."""
        job, waiting = _Job(work, task, group, asyncio.get_running_loop().create_future()), self._waiting
        with self._changed:
            is_behind = len(waiting) >= LONG_QUEUE and job.since - waiting[0].since > MOST_SECONDS_WAITED
            if is_behind or len(waiting) >= MOST_WAITING:
                raise OverloadedError
            waiting.append(job)
            self._changed.notify()
        return await job.result

    def _work(self) -> None:
        while True:
            self._do(self._next())

    def _next(self) -> list[_Job]:
        with self._changed:
            first = self._changed.wait_for(lambda: self._waiting)[0]
            jobs = [
                job for job in self._waiting if job is first or (first.group is not None and job.group == first.group)
            ]
            taken = set(jobs[:MOST_TOGETHER])
            self._waiting[:] = [job for job in self._waiting if job not in taken]
        return jobs[:MOST_TOGETHER]

    def _do(self, jobs: list[_Job]) -> None:
        try:
            results = jobs[0].work([job.task for job in jobs])
        except BaseException as error:  # a panic in Polars is no Exception, and the lane must outlive it
            results = [error if isinstance(error, Exception) else RuntimeError(error)] * len(jobs)
        if not (loop := jobs[0].result.get_loop()).is_closed():
            loop.call_soon_threadsafe(_deliver, jobs, results)


def _deliver(jobs: list[_Job], results: list[Any]) -> None:
    for job, result in zip(jobs, results, strict=True):
        if not job.result.cancelled():
            (job.result.set_exception if isinstance(result, Exception) else job.result.set_result)(result)
