"""Experiments and exploration on simulated users, whose true chances of a click are known.

python benchmarks/simulations.py experiments|coverage|exploration
"""

import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl

from thawline.evaluation.experiments import Experiment, analyze
from thawline.evaluation.metrics import PerUser
from thawline.models.blend.model import Blend
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.serving.rules.exploration import Exploration
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.schema import InteractionsTable, ItemsTable, Schema
from thawline.warehouse.tables import EVENT_COLUMNS, Tables, no_rows

EXPERIMENTS, DAYS, POPULATION = 200, 30, 60_000
COVERAGE_RUNS, COVERAGE_POPULATION = 500, 10_000
GENRES, TRAINED, LAUNCHES, USERS, HOURS, VISITS = 8, 400, 80, 8_000, 72, 400


def first_verdict(seed: int, share: float, lift: float) -> tuple[str | None, int]:
    """Read once a day: the first winner, and the users so far. About 10% of lists earn a click."""
    experiment = Experiment(name=f"run-{seed}", arms={"champion": 1 - share, "challenger": share})
    random, arms = np.random.default_rng(seed), np.array(experiment.arms_of(map(str, range(POPULATION))))
    # A few users come very often, and users differ widely in how readily they click.
    pace, readiness = random.lognormal(-2.5, 1.2, POPULATION), random.beta(1, 9, POPULATION)
    readiness, (lists, clicked) = (
        (readiness * (1 + lift * (arms == "challenger"))).clip(max=1),
        np.zeros((2, POPULATION)),
    )
    members = {name: arms == name for name in experiment.arms}
    for _ in range(DAYS):
        visits = random.poisson(pace)
        lists, clicked = lists + visits, clicked + random.binomial(visits, readiness)
        seen = {name: is_member & (lists > 0) for name, is_member in members.items()}
        result = analyze(experiment, {name: PerUser(clicked[own], lists[own]) for name, own in seen.items()})
        if result.status == "winner":
            break
    return result.winner, int((lists > 0).sum())


def experiments() -> None:
    print("| Challenger's share | True lift | Challenger wins | Champion wins | Users at the verdict, median |")
    print("|--:|--:|--:|--:|--:|")
    for share, lift in ((0.5, 0), (0.1, 0), (0.5, 0.1), (0.1, 0.1)):
        verdicts = [first_verdict(seed, share, lift) for seed in range(EXPERIMENTS)]
        wins = [sum(winner == name for winner, _ in verdicts) for name in ("challenger", "champion")]
        users = np.median([users if winner else np.inf for winner, users in verdicts])
        print(f"| {share:.0%} | {lift:.0%} | {wins[0]} of {EXPERIMENTS} | {wins[1]} | {users:,.0f} |", flush=True)


def simulate_readings(seed: int, share: float, lift: float) -> tuple[bool, float]:
    """Return whether any of 30 daily intervals excluded `lift`, and the lowest p-value of the test of shares."""
    experiment = Experiment(name="coverage", arms={"champion": 1 - share, "challenger": share})
    rng = np.random.default_rng(seed)
    is_challenger = rng.random(COVERAGE_POPULATION) < share
    visit_rates = rng.lognormal(-2.5, 1.2, COVERAGE_POPULATION)
    click_rates = rng.uniform(0, 0.1, COVERAGE_POPULATION) * (1 + lift * is_challenger)
    lists, clicked = np.zeros((2, COVERAGE_POPULATION))
    has_missed, min_p_value = False, 1.0
    for _ in range(DAYS):
        visits = rng.poisson(visit_rates)
        lists, clicked = lists + visits, clicked + rng.binomial(visits, click_rates)
        masks = {"champion": ~is_challenger & (lists > 0), "challenger": is_challenger & (lists > 0)}
        result = analyze(experiment, {name: PerUser(clicked[mask], lists[mask]) for name, mask in masks.items()})
        estimate = result.arms[1].lift
        has_missed |= estimate is not None and not estimate.low <= lift <= estimate.high
        min_p_value = min(min_p_value, result.shares_p_value)
    return has_missed, min_p_value


def measure_coverage() -> None:
    print("| Challenger's share | True lift | An interval misses | `shares_p_value` under 0.05 | Under 0.001 |")
    print("|--:|--:|--:|--:|--:|")
    for index, (share, lift) in enumerate(((0.5, 0), (0.5, 2), (0.1, 2), (0.1, -0.8))):
        seeds = range(index * COVERAGE_RUNS, (index + 1) * COVERAGE_RUNS)
        misses, p_values = np.array([simulate_readings(seed, share, lift) for seed in seeds]).T
        rates = " | ".join(f"{mask.mean():.1%}" for mask in (misses, p_values < 0.05, p_values < 0.001))
        print(f"| {share:.0%} | {lift:+.0%} | {rates} |", flush=True)


def as_events(pairs: pl.DataFrame) -> pl.DataFrame:
    values = {"time": None, "rating": None, "weight": 1.0, "target": True, "hide": True}
    return pairs.select("user", "item", **{name: pl.lit(value, EVENT_COLUMNS[name]) for name, value in values.items()})


def trained_shop() -> LoadedModel:
    """User n and item n are of genre n modulo GENRES. Four clicks in five are in the user's own genre."""
    random, users = np.random.default_rng(0), np.arange(USERS).repeat(6)
    genres = np.where(random.random(len(users)) < 0.8, users % GENRES, random.integers(GENRES, size=len(users)))
    log = pl.DataFrame({"user": users, "item": genres + GENRES * random.integers(TRAINED // GENRES, size=len(users))})
    items = pl.DataFrame({"item": range(TRAINED + LAUNCHES)}).with_columns(genre=pl.col("item") % GENRES)
    items = items.with_columns(brand=random.integers(20, size=len(items))).cast(pl.String)
    schema = Schema(
        interactions=InteractionsTable(path="", user="user", item="item"),
        items=ItemsTable(path="", id="item", attributes=("genre", "brand")),
    )
    nobody = pl.DataFrame(schema={"user": pl.String})
    encoded = EncodedState.fit(Tables(schema, as_events(log.cast(pl.String)), nobody, items, no_rows("knowledge")))
    return LoadedModel("simulated", "blend", 1, Fitted.of(encoded, Blend().fit(encoded.dataset())).with_unclicked())


def slot_clicks(model: LoadedModel, spread: float, seed: int, explores: bool) -> int:
    """A launch's chance is 5% in the user's genre and 1% outside it, times an appeal that no column shows."""
    random, launches = np.random.default_rng(seed), list(range(TRAINED, TRAINED + LAUNCHES))
    appeal, clicks = random.lognormal(-(spread**2) / 2, spread, TRAINED + LAUNCHES), 0
    shown = pl.DataFrame(schema={"user": pl.String, "item": pl.String})
    for hour in range(HOURS):
        users, at = (
            random.choice(USERS, VISITS, replace=False),
            datetime(2025, 1, 1, tzinfo=UTC) + timedelta(hours=hour),
        )
        model = replace(model, fitted=replace(model.fitted, exploration=Exploration(lambda _, so_far=shown: so_far)))
        slots = model.recommend(users.tolist(), 1, among=launches, new_item_slots=int(explores), at=at)
        user, item = (slots[side].cast(int).to_numpy() for side in ("user", "item"))
        is_clicked = random.random(len(slots)) < np.where(user % GENRES == item % GENRES, 0.05, 0.01) * appeal[item]
        shown, clicks = pl.concat([shown, slots.select("user", "item")]).unique(), clicks + int(is_clicked.sum())
        if is_clicked.any():
            model = replace(model, fitted=model.fitted.with_events(as_events(slots.filter(is_clicked))))
    return clicks


def exploration() -> None:
    model = trained_shop()
    print("| Spread of log appeal | Clicks by content alone | With exploration | Ratio |\n|--:|--:|--:|--:|")
    for spread in (0, 0.5, 1):
        plain, ours = (sum(slot_clicks(model, spread, seed, each) for seed in range(3)) for each in (False, True))
        print(f"| {spread} | {plain:,} | {ours:,} | {ours / plain:.2f} |", flush=True)


if __name__ == "__main__":
    {"experiments": experiments, "coverage": measure_coverage, "exploration": exploration}[sys.argv[1]]()
