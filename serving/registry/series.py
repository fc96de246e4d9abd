"""Figures over the nights, each kept as one MLflow run with a step for each night."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields

from thawline.serving.registry.tracking import Run, experiment_id
from thawline.serving.registry.versions import Registry


@dataclass(frozen=True)
class Series:
    registry: Registry
    name: str

    def add(self, figures: Mapping[str, float], note: str) -> Run:
        """Every night must have the first of the figures."""
        client, experiment, tags = self.registry.client, experiment_id(self.registry), {"series": self.name}
        run = self.find() or Run(
            self.registry, experiment, client.create_run(experiment, None, tags, self.name).info.run_id
        )
        run.log_figures(figures, step=len(client.get_metric_history(run.id, next(iter(figures)))) + 1)
        client.set_tag(run.id, "mlflow.note.content", note)
        client.set_terminated(run.id)
        return run

    def find(self) -> Run | None:
        experiment = experiment_id(self.registry)
        found = self.registry.client.search_runs([experiment], f"tags.series = '{self.name}'", max_results=1)
        return Run(self.registry, experiment, found[0].info.run_id) if found else None


@dataclass(frozen=True)
class Night:
    until: float  # the log's newest time, in seconds since 1970; with no times, its number of rows
    version: float
    value: float
    low: float
    high: float
    users: float


class LiveSeries:
    """The champion's live quality."""

    def __init__(self, registry: Registry) -> None:
        self.client, self.series = registry.client, Series(registry, "live quality")

    def nights(self) -> list[Night]:
        if (run := self.series.find()) is None:
            return []
        histories = (self.client.get_metric_history(run.id, f"live/{each.name}") for each in fields(Night))
        columns = ([point.value for point in sorted(history, key=lambda point: point.step)] for history in histories)
        return [Night(*values) for values in zip(*columns, strict=True)]

    def add(self, night: Night, metric: str) -> None:
        note = f"`live/value` is the served champion's {metric} on the rows that came after it. Each step is a night."
        self.series.add({f"live/{name}": value for name, value in asdict(night).items()}, note)
