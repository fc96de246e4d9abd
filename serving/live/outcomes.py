"""What came of the served lists: each placement's clicks, and the experiment's result."""

from dataclasses import dataclass
from typing import Self

import polars as pl

from thawline.evaluation.credit import WINDOW, credit
from thawline.evaluation.experiments import Experiment, ExperimentResult, ServingPeriod, analyze
from thawline.evaluation.metrics import PerUser
from thawline.serving.live.database import Database
from thawline.serving.live.served import ServedLog, VersionSpan
from thawline.serving.live.stored_posts import posted_events
from thawline.serving.registry.local import CHAMPION
from thawline.serving.registry.readings import Readings
from thawline.serving.registry.versions import Registry
from thawline.warehouse.ingest.posted import as_log_rows
from thawline.warehouse.readers.times import EPOCH, MICROSECOND, TIME
from thawline.warehouse.tables import IS_POSTED

_EVENTS = pl.Schema({"user": pl.String(), "item": pl.String(), "time": TIME, "request_id": pl.String()})


@dataclass(frozen=True)
class Outcomes:
    placements: pl.DataFrame  # placement, users, lists, clicked
    experiment: ExperimentResult | None

    @classmethod
    def of(cls, project: str, live: Readings) -> Self:
        log = ServedLog(Database(project))
        span, experiment = log.span(), live.policy.experiment
        reset_time = _find_reset_time(log, experiment, Registry(project)) if experiment and span else -1
        design = pl.when(pl.col("time").dt.epoch("us") > reset_time).then("design")
        served = (lists.with_columns(design=design) for lists in log.lists())
        totals = credit(served, _events(project, live, since=span[0]) if span else _EVENTS.to_frame())
        placements = totals.group_by("placement").agg(
            pl.col("user").drop_nulls().n_unique().alias("users"), pl.col("lists", "clicked").sum()
        )
        spans = log.read_version_spans(experiment.design, reset_time) if experiment else []
        result = result_of(experiment, totals, spans) if experiment else None
        return cls(placements.sort("lists", descending=True), result)


def _find_reset_time(log: ServedLog, experiment: Experiment, registry: Registry) -> int:
    """Return the time of the last list from a version that a person has since replaced in its arm, or -1.

    The count of every arm starts after it. Only the gate's promotions of the champion continue a count.
    """
    versions_by_arm = {alias: [number] for alias, number in registry.aliases().items()}
    versions_by_arm[CHAMPION] = registry.get_champion_history()
    spans = log.read_version_spans(experiment.design)
    return max((span.last_time for span in spans if span.version not in versions_by_arm.get(span.arm, ())), default=-1)


def _build_serving_period(spans: list[VersionSpan]) -> ServingPeriod:
    start, end = spans[0].first_time, max(span.last_time for span in spans)
    return ServingPeriod(tuple(span.version for span in spans), EPOCH + start * MICROSECOND, EPOCH + end * MICROSECOND)


def result_of(experiment: Experiment, totals: pl.DataFrame, spans: list[VersionSpan]) -> ExperimentResult:
    users = totals.filter(design=experiment.design).group_by("arm", "user").agg(pl.col("lists", "clicked").sum())

    def clicks(arm: str) -> PerUser:
        own = users.filter(arm=arm).sort("user").cast({"clicked": pl.Float64, "lists": pl.Float64})
        return PerUser(own["clicked"].to_numpy(), own["lists"].to_numpy())

    spans_by_arm = {arm: [span for span in spans if span.arm == arm] for arm in experiment.arms}
    periods = {arm: _build_serving_period(arm_spans) for arm, arm_spans in spans_by_arm.items() if arm_spans}
    return analyze(experiment, {arm: clicks(arm) for arm in experiment.arms}, periods)


def _events(project: str, live: Readings, since: int) -> pl.DataFrame:
    """The target events: all that were posted, and the exported ones that repeat none of those.

    A row with only a date keeps the start of that day as its time, so no list of that day precedes it.
    """
    assert live.schema
    is_target, is_recent = (
        pl.col("target") & (pl.col("weight") > 0),
        pl.col("time") > EPOCH + since * MICROSECOND - WINDOW,
    )
    stored = posted_events(project, live)
    # Even in a project whose log has no times, a post has the time at which it came.
    posted = as_log_rows(live.schema, stored.with_columns(came="time")).with_columns(time="came")
    posted = posted.filter(is_target, is_recent | pl.col("request_id").is_not_null())
    log = pl.scan_parquet(live.tables["interactions"].path, glob=False)
    log = log.filter(~IS_POSTED) if "file" in log.collect_schema() else log
    exported = log.filter(is_target, is_recent).select("user", "item", "time").collect(engine="streaming")
    local_time = pl.col("time").dt.convert_time_zone(live.schema.interactions.time_zone or "UTC")
    day, key = local_time.dt.date(), ("user", "item", "day")
    exported = exported.with_columns(day=day).join(posted.with_columns(day=day), on=key, how="anti")
    exported = exported.select("user", "item", "time", request_id=pl.lit(None, pl.String))
    return pl.concat([posted.select(_EVENTS.names()), exported]).cast(_EVENTS)
