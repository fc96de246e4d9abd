"""A server's figures for Prometheus. Counters are summed over its workers."""

import os
from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Histogram, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.multiprocess import MultiProcessCollector
from prometheus_client.registry import Collector

from thawline.serving.http.follower import Follower


class Metrics(Collector):
    def __init__(self, follower: Follower) -> None:
        self.follower, self.registry = follower, CollectorRegistry()
        own = None if "PROMETHEUS_MULTIPROC_DIR" in os.environ else self.registry
        self.requests = Counter("thawline_requests", "Requests answered", ["path", "status"], registry=own)
        self.seconds = Histogram("thawline_request_seconds", "Time to answer", ["path"], registry=own)
        self.routes = Counter("thawline_lists", "Lists given, by route and version", ["route", "version"], registry=own)
        self.posted = Counter("thawline_posted", "Rows posted, by what became of them", ["as"], registry=own)
        self.lost_lists = Counter("thawline_lost_lists", "Served lists that could not be logged", registry=own)
        if own is None:
            MultiProcessCollector(self.registry)  # type: ignore[no-untyped-call]
        self.registry.register(self)

    def collect(self) -> Iterator[GaugeMetricFamily]:
        yield GaugeMetricFamily("thawline_champion_version", "The loaded champion", self.follower.model().version or 0)
        yield GaugeMetricFamily("thawline_behind", "1 while a newer state fails to load", self.follower.is_behind)

    def count_answer(self, path: str, status: int, seconds: float) -> None:
        self.requests.labels(path, status).inc()
        self.seconds.labels(path).observe(seconds)

    def as_text(self) -> bytes:
        return generate_latest(self.registry)
