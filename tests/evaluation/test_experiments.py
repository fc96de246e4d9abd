"""Arms, credit and verdicts, on simulated users."""

from collections import Counter
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from planted import START

from thawline.evaluation.credit import credit
from thawline.evaluation.experiments import Experiment, analyze
from thawline.evaluation.metrics import PerUser

EVEN = Experiment(name="spring", arms={"challenger": 0.5, "champion": 0.5})
USERS = [f"user-{number}" for number in range(20_000)]


def test_users_keep_their_arm_and_arms_get_their_shares():
    experiment = Experiment(name="spring", arms={"champion": 0.9, "challenger": 0.1})
    arms = experiment.arms_of(USERS)
    assert Counter(arms)["challenger"] == pytest.approx(2_000, abs=150)
    assert arms == Experiment(name="spring", arms={"challenger": 0.1, "champion": 0.9}).arms_of(USERS)
    others = Experiment(name="summer", arms=experiment.arms).arms_of(USERS)
    assert Counter(zip(arms, others, strict=True))["challenger", "challenger"] == pytest.approx(200, abs=50)
    assert EVEN.design != experiment.design


def readings(seed, lift, users=2_000, days=20):
    """A result for each day. Users differ in how often they come, and in how readily they click."""
    random = np.random.default_rng(seed)
    visits = random.poisson(random.gamma(0.5, 1, (2, users)), (days, 2, users))
    clicks = random.binomial(visits, random.beta(1, 9, (2, users)) * np.array([[1], [1 + lift]]).clip(max=1.1) * 0.9)
    for lists, clicked in zip(visits.cumsum(axis=0), clicks.cumsum(axis=0), strict=True):
        arms = {
            name: PerUser(clicked[at][lists[at] > 0], lists[at][lists[at] > 0]) for at, name in enumerate(EVEN.shares)
        }
        yield analyze(EVEN, arms)


def test_equal_arms_seldom_have_a_winner_however_often_they_are_read():
    assert sum(any(each.winner for each in readings(seed, lift=0)) for seed in range(100)) <= 8


@pytest.mark.parametrize(("lift", "winner"), [(0.1, "challenger"), (-0.1, "champion"), (-1, "champion")])
def test_a_planted_lift_is_found(lift, winner):
    *_, last = readings(0, lift, users=30_000)
    assert (last.status, last.winner) == ("winner", winner)
    assert last.arms[1].lift.low <= lift <= last.arms[1].lift.high


def test_the_interval_of_a_large_lift_covers_it_over_all_readings():
    rng, miss_count = np.random.default_rng(0), 0
    for _ in range(200):
        clicks = rng.random((2, 3_000)) < np.array([[0.05], [0.15]])
        lifts = (
            analyze(
                EVEN,
                {
                    name: PerUser(row[:user_count] * 1.0, np.ones(user_count))
                    for name, row in zip(EVEN.shares, clicks, strict=True)
                },
            )
            .arms[1]
            .lift
            for user_count in range(100, 3_001, 100)
        )
        miss_count += any(lift and not lift.low <= 2 <= lift.high for lift in lifts)
    assert miss_count <= 10


def test_the_p_value_of_the_shares_holds_over_all_readings():
    rng, alarm_count = np.random.default_rng(0), 0
    for _ in range(200):
        results = (
            analyze(
                EVEN,
                {
                    name: PerUser(np.zeros(count), np.ones(count))
                    for name, count in zip(EVEN.shares, user_counts, strict=True)
                },
            )
            for user_counts in rng.multinomial(100, [0.5, 0.5], 30).cumsum(axis=0)
        )
        alarm_count += any(result.shares_p_value < 0.05 for result in results)
    assert alarm_count <= 10


def test_few_users_are_too_early_and_unequal_shares_void_the_result():
    def arm(users, rate):
        return PerUser((np.arange(users) < rate * users) * 1.0, np.ones(users))

    assert analyze(EVEN, {"champion": arm(0, 0), "challenger": arm(0, 0)}).verdict == "It is too early to tell."
    assert analyze(EVEN, {"champion": arm(30, 0.1), "challenger": arm(30, 0.9)}).status == "early"
    assert analyze(EVEN, {"champion": arm(1_000, 0.1), "challenger": arm(700, 0.9)}).status == "mismatch"
    assert analyze(EVEN, {"champion": arm(900_000, 0.5), "challenger": arm(900_000, 0.5)}).status == "alike"


@pytest.mark.parametrize("at_once", [1, 4])
@pytest.mark.parametrize(
    ("event", "credited"),
    [
        (("ann", "a", 3, None), ["second"]),
        (("ann", "a", 1, None), ["first"]),
        (("ann", "a", 3, "r1"), ["first"]),
        (("ann", "a", -900, "r1"), ["first"]),
        (("ann", "a", 3, "a mistaken ID"), ["second"]),
        (("bob", "a", 3, "r2"), ["bob's"]),
        (("a guest", "c", 5, "r3"), ["basket"]),
        (("ann", "b", 3, None), ["first"]),
        (("ann", "c", 5, None), []),
        (("ann", "a", -0.0001, None), []),
        (("ann", "a", 27, None), []),
    ],
)
def test_an_event_is_credited_to_one_list_that_showed_its_item(event, credited, at_once):
    def frame(rows, names):
        timed = [(*row[:2], START + timedelta(hours=row[2]), *row[3:]) for row in rows]
        return pl.DataFrame(timed, names, orient="row", schema_overrides={"request_id": pl.String})

    lists = [
        ("ann", ["a", "b"], 0, "r1", "first"),
        ("bob", ["a"], 2, "r2", "bob's"),
        ("ann", ["a"], 2, "r2", "second"),
        (None, ["c"], 4, "r3", "basket"),
    ]
    served = frame(lists, ["user", "items", "time", "request_id", "placement"]).with_columns(
        design=pl.lit(""), arm=pl.lit("")
    )
    totals = credit(served.iter_slices(at_once), frame([event, event], ["user", "item", "time", "request_id"]))
    assert totals["lists"].to_list() == [1] * 4
    assert totals.filter(pl.col("clicked") > 0).select("placement", "clicked").rows() == [
        (each, 1) for each in credited
    ]
