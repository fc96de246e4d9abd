"""Logs the lists that a worker serves, from a thread of its own, so that no answer waits for the database."""

import logging
import threading
import time
from collections import deque
from itertools import groupby
from typing import Any, NamedTuple

from thawline.serving.http.follower import Follower
from thawline.serving.http.metrics import Metrics
from thawline.serving.live.served import ServedList, ServedLog, as_json
from thawline.serving.rules.settings import Policy
from thawline.warehouse.servers import safe_line

SECONDS_BETWEEN_WRITES = 0.25
SECONDS_BETWEEN_TRIMS = 3_600
MOST_WAITING = 100_000  # lists, while the database is down

logger = logging.getLogger("thawline")


class Served(NamedTuple):
    time: int
    policy: Policy
    placement: str | None
    user: str | None  # unless the rows name theirs
    rows: list[dict[str, Any]]


class Recorder:
    def __init__(self, follower: Follower, metrics: Metrics) -> None:
        self.follower, self.metrics, self.log = follower, metrics, ServedLog(follower.journal.database)
        self._answers, self._lists = deque[Served](maxlen=MOST_WAITING), list[ServedList]()
        self._stop, self._thread = threading.Event(), threading.Thread(target=self._work, daemon=True)
        self._trimmed, self._is_failing = 0.0, False

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Once all that waits is written."""
        self._stop.set()
        self._thread.join()

    def add(self, served: Served) -> None:
        if served.policy.served_lists:
            self._answers.append(served)

    def _work(self) -> None:
        is_last = False
        while not is_last:
            is_last = self._stop.wait(SECONDS_BETWEEN_WRITES)
            try:
                while self._answers:
                    self._lists += _lists(self._answers.popleft())
                self._write()
                self._is_failing = False
            except Exception as error:  # whatever the trouble, answers go on
                if not self._is_failing:
                    logger.warning("Served lists cannot be logged, and wait in memory: %s", safe_line(error))
                self._is_failing = True
                self.metrics.lost_lists.inc(max(len(self._lists) - MOST_WAITING, 0))
                del self._lists[:-MOST_WAITING]

    def _write(self) -> None:
        if not self._lists:
            return
        self.log.append(self._lists, self.follower.forgotten)
        self._lists = []
        if time.time() > self._trimmed + SECONDS_BETWEEN_TRIMS:
            policy, self._trimmed = self.follower.model().fitted.policy, time.time()
            self.log.trim(policy.served_days, policy.served_lists)


def _lists(served: Served) -> list[ServedList]:
    """The rows of `similar` have the asker as their `item`."""
    lists, experiment = [], served.policy.experiment
    asker, item = ("item", "similar") if served.rows and "similar" in served.rows[0] else ("user", "item")
    for _, group in groupby(served.rows, lambda row: row.get(asker)):
        first, *_ = rows = list(group)
        chances, arm = [row.get("chance") for row in rows], first.get("arm")
        user = first.get("user", served.user)
        lists.append(
            ServedList(
                time=served.time,
                request_id=first["request_id"],
                user=user and user.replace("\0", ""),  # which PostgreSQL refuses, with every row beside it
                placement=served.placement,
                version=first["version"],
                experiment=experiment.name if arm and experiment else None,
                design=experiment.design if arm and experiment else None,
                arm=arm,
                first_rank=first["rank"],
                items=as_json([row[item] for row in rows]),
                chances=as_json(chances) if any(chances) else None,
            )
        )
    return lists
