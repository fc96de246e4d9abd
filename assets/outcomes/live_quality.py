"""The step that scores the served champion on the rows that came after it. It costs no training."""

from dataclasses import dataclass
from datetime import datetime

import numpy as np
import polars as pl

from thawline.assets.steps.checks import require_checked
from thawline.assets.workspace import Workspace
from thawline.evaluation import metrics
from thawline.evaluation.metrics import PerUser
from thawline.serving.live.state import load_live
from thawline.serving.model import LoadedModel
from thawline.serving.registry.bundle import Bundle
from thawline.serving.registry.series import LiveSeries, Night
from thawline.warehouse.ids import codes, numbered
from thawline.warehouse.state.live_state import LiveState
from thawline.warehouse.tables import among, is_not_in, newest_time, rows_not_in

FEWEST_USERS, MOST_USERS = 5, 2_000


@dataclass(frozen=True)
class LiveQuality:
    summary: str
    nights: list[Night]
    tonight: Night | None = None


def score_champion(workspace: Workspace) -> LiveQuality:
    """Rows that came since the last scoring are the answers. The champion knows all others, as if refreshed."""
    require_checked(workspace)
    series, champion = LiveSeries(workspace.registry), workspace.registry.find()
    nights = series.nights()
    if champion is None or not workspace.promote:
        return LiveQuality("There is no champion yet." if champion is None else "A trial is not scored.", nights)
    with champion.files() as folder:
        bundle, too_few = Bundle.open(folder), f"Too few users have come since {champion} was trained or scored."
        if bundle.readings.tables["interactions"].key == workspace.warehouse.require("interactions").key:
            return LiveQuality(too_few, nights)
        tables, trained = workspace.current_tables(), bundle.scan("interactions")
        new = rows_not_in(log := tables.interactions, trained)
        if (end := newest_time(log.lazy())) and (trained_until := newest_time(trained)):
            scored_until = [datetime.fromtimestamp(night.until, end.tzinfo) for night in nights[-1:]]
            new = new.filter(pl.col("time") > max([trained_until, *scored_until]))
        elif nights and nights[-1].until == len(log):
            new = new.clear()
        answers = new.filter("target")
        if answers["user"].n_unique() < FEWEST_USERS or bundle.schema.task != tables.schema.task:
            return LiveQuality(too_few, nights)
        fitted = load_live(bundle, LiveState.of(tables, log.lazy().filter(is_not_in(log, new))))
    model = LoadedModel(bundle.project, bundle.model, champion.number, fitted)
    answers = answers.filter(among("user", numbered(answers["user"]).head(MOST_USERS)))
    figure = _rmse(model, answers) if tables.schema.task == "rating" else _recall(model, answers, champion.cutoff)
    until = end.timestamp() if end else len(log)
    night = Night(until, champion.number, figure.value, *figure.interval(), users=len(figure.counts))
    series.add(night, champion.tags["metric"])
    summary = (
        f"{champion} got {champion.tags['metric']} {night.value:.4f} on the {night.users:,} users who came after it"
    )
    return LiveQuality(summary, [*nights, night], night)


def _recall(model: LoadedModel, answers: pl.DataFrame, cutoff: int) -> PerUser:
    pairs = answers.select("user", "item").unique()
    lists = model.recommend(pairs["user"].unique(), cutoff, at=answers["time"].median())  # type: ignore[arg-type]
    hits = pairs.join(lists, on=["user", "item"], how="left").group_by("user").agg(pl.col("rank").is_not_null().mean())
    return PerUser(hits["rank"].to_numpy(), np.ones(len(hits)))


def _rmse(model: LoadedModel, answers: pl.DataFrame) -> PerUser:
    errors = model.predict(answers.select("user", "item"))["score"] - answers["rating"]
    return metrics.squared_error(codes(answers["user"], answers["user"].unique()), errors.to_numpy())
