"""Which version and which list each figure of the experiment and the report is attributed to."""

import re
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from planted import events, two_genres

from thawline.assets.outcomes.experiment import arms_table
from thawline.evaluation.experiments import Estimate, Experiment
from thawline.serving.live.database import Database
from thawline.serving.live.outcomes import Outcomes
from thawline.serving.live.served import ServedList, ServedLog
from thawline.serving.registry.readings import Reading, Readings
from thawline.serving.registry.series import Night
from thawline.serving.registry.versions import Registry
from thawline.serving.report.facts import Group, ReportFacts
from thawline.serving.report.page import render
from thawline.serving.rules.settings import Policy
from thawline.warehouse.storage.forgotten import Forgotten

EXPERIMENT = Experiment(name="spring", arms={"champion": 0.5, "challenger": 0.5})
MARCH_FIRST = datetime(2026, 3, 1, tzinfo=UTC)


@pytest.fixture
def registry(home):
    """A registry with the versions 1 to 5, which have no files."""
    registry = Registry("records", create=True)
    for _ in range(5):
        registry.client.create_model_version("records", "file:///unused", tags={"model": "ease", "metric": "Recall@10"})
    return registry


def log_list(time, user, *, placement=None, arm=None, version=None):
    design = EXPERIMENT.design if arm else None
    served = ServedList(
        int(time.timestamp() * 1e6), user, user, placement, version, None, design, arm, 1, '["a"]', None
    )
    ServedLog(Database("records")).append([served], Forgotten({}))


def compute_outcomes(directory, interactions, time_zone=None):
    schema, path = two_genres(users=2, timed=True).schema, directory / "interactions.parquet"
    schema = replace(schema, interactions=replace(schema.interactions, time_zone=time_zone))
    interactions.write_parquet(path)
    reading = Reading(sequence=1, key="key", posted=0, path=path)
    return Outcomes.of("records", Readings(schema, {"interactions": reading}, Policy(experiment=EXPERIMENT)))


def render_report(champion, nights=(), outcomes=None):
    groups = {"warm": Group("Known users", 100, Estimate(0.2, 0.1, 0.3), None)}
    return render(
        ReportFacts("records", MARCH_FIRST, champion, False, groups, (None, None), list(nights), outcomes, [], [])
    )


def test_a_manual_alias_move_restarts_the_count_and_a_gate_promotion_does_not(registry, tmp_path):
    def serve_both_arms(day):
        for arm, version in registry.aliases().items():
            log_list(MARCH_FIRST + timedelta(days=day), f"{arm}-{day}", arm=arm, version=version)

    def read_arms():
        arms = compute_outcomes(tmp_path, events([])).experiment.arms
        return [(arm.lists, arm.period and arm.period.versions) for arm in arms]

    registry.promote(registry.resolve(1), pin=False)
    registry.set_alias("challenger", registry.resolve(2))
    serve_both_arms(0)
    registry.promote(registry.resolve(3), pin=False)
    serve_both_arms(1)
    registry.promote(registry.resolve(3), pin=True)  # the alias does not move
    assert [arm.lists for arm in compute_outcomes(tmp_path, events([])).experiment.arms] == [2, 2]

    outcomes = compute_outcomes(tmp_path, events([]))
    expected = [("versions 1, 3", "01 Mar 2026 to 02 Mar 2026"), ("version 2", "01 Mar 2026 to 02 Mar 2026")]
    assert arms_table(outcomes.experiment).select("versions", "dates").rows() == expected
    assert all(text in render_report(registry.resolve(), outcomes=outcomes) for row in expected for text in row)

    manual_moves = [
        lambda: registry.set_alias("challenger", registry.resolve(4)),
        lambda: registry.client.set_registered_model_alias("records", "champion", "1"),  # as MLflow's UI does
        lambda: registry.client.set_registered_model_alias("records", "challenger", "2"),
        lambda: registry.promote(registry.resolve(2), pin=True),
    ]
    for day, move_alias in enumerate(manual_moves, start=2):
        move_alias()
        assert read_arms() == [(0, None), (0, None)]
        serve_both_arms(day)
        assert read_arms() == [(1, (registry.aliases()[arm],)) for arm in EXPERIMENT.shares]
    assert compute_outcomes(tmp_path, events([])).placements["lists"].sum() == 12


@pytest.mark.parametrize(("time_zone", "utc_offset_hours"), [(None, 0), ("Asia/Tokyo", 9)])
def test_a_row_with_only_a_date_is_credited_to_no_list_of_that_day(registry, tmp_path, time_zone, utc_offset_hours):
    midnight = MARCH_FIRST - timedelta(hours=utc_offset_hours)
    log_list(midnight - timedelta(hours=2), "ann", placement="previous day")
    for user in ("ann", "bob"):
        log_list(midnight + timedelta(hours=15), user, placement="same day")
    outcomes = compute_outcomes(tmp_path, events([("ann", "a"), ("bob", "a")], time=midnight), time_zone)
    assert outcomes.placements.filter(pl.col("clicked") > 0).select("placement", "clicked").rows() == [
        ("previous day", 1)
    ]


def test_the_report_attributes_each_live_score_to_its_version(registry):
    scores = [(1, 0.011), (1, 0.022), (2, 0.046)]
    nights = [
        Night(MARCH_FIRST.timestamp() + 86_400 * day, version, score, 0, 0.1, 50)
        for day, (version, score) in enumerate(scores)
    ]
    after_promotion, after_rollback = (render_report(registry.resolve(number), nights) for number in (3, 1))
    assert "version 3, has no score yet" in after_promotion
    assert "version 1, last scored <b>2.2%</b>" in after_rollback
    for page in (after_promotion, after_rollback):
        assert "version 2 was live. It scored <b>4.6%</b>" in page
        assert [len(points.split()) for points in re.findall(r'<polyline [^>]*points="([^"]*)"', page)] == [2, 1]
        assert re.findall(r">v(\d+)<", page) == ["1", "2"]
