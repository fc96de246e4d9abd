"""Nights in a row: reuse, the gate, rollback, pruning and the sensor."""

import json
import shutil
from dataclasses import replace

import dagster as dg
import polars as pl
import pytest
from planted import two_genres, write_project

from thawline.assets.project.loading import load_project
from thawline.models.simple.ease import EaseScorer
from thawline.pipelines.instance import open_instance
from thawline.pipelines.jobs import build_definitions
from thawline.serving import load
from thawline.serving.batch import batch_path
from thawline.serving.registry.versions import Registry


@pytest.fixture
def night(home, tmp_path):
    """Writes the export as it stands on the given night."""

    def write(number, **settings):
        return write_project(tmp_path / "export", two_genres(users=200 + 10 * number), **settings)

    return write


def champion():
    return Registry("records").find().number


def test_an_unchanged_night_trains_nothing_and_a_rollback_outlasts_the_next(night, thawline):
    project = night(0)
    thawline("run", project)
    first = champion()
    assert "already the champion" in thawline("run", night(0)).out
    assert len(Registry("records").versions()) == 2

    assert "--no-promote was given" in thawline("run", night(1), "--no-promote").out
    assert champion() == first
    assert "Promoted" in thawline("run", project).out
    assert "not clearly worse" in Registry("records").find().tags["gate"]

    thawline("promote", project, first)
    assert set(pl.read_parquet(batch_path("records"), glob=False)["version"]) == {first}
    assert "is pinned" in thawline("run", night(2)).out
    assert set(thawline("recommend", project, "--user", "x").table["version"]) == {str(first)}
    thawline("promote", project, "--auto")
    thawline("run", project)
    assert champion() > first


def test_a_worse_candidate_is_registered_but_not_promoted(night, thawline):
    project = night(0)
    thawline("run", project)
    first = champion()
    assert "clearly worse (all" in thawline("run", night(1), "--models", "popularity").out
    assert champion() == first
    assert "clearly worse" in Registry("records").resolve(model="popularity").tags["gate"]
    assert "stands in for a champion" in thawline("run", project, "--set", "split.seed=1").out
    assert champion() > first


def test_a_damaged_export_is_never_promoted_by_any_route(night, thawline, webhook):
    address, calls = webhook
    project = night(0, schedule={"webhook": address})
    thawline("run", project)
    first, log = champion(), project.with_name("log.csv")
    pl.read_csv(log).with_columns(pl.col("item").shuffle(seed=0)).write_csv(log)

    failed = thawline("run", project, status=2)
    assert "'old_rows' failed" in failed.err
    assert "--accept-data" in failed.err
    assert ["old_rows" in call["reason"] for call in calls] == [True]
    assert "not made live" in thawline("refresh", project, status=2).err
    assert len(calls) == 2

    job = build_definitions([load_project(project)]).resolve_job_def("train_records")
    steps = [
        dg.AssetKey(["records", name])
        for name in ("split", "collaborative_graph", "popularity", "ease", "evaluation", "champion")
    ]
    with open_instance() as instance:
        unchecked = job.execute_in_process(instance=instance, asset_selection=steps, raise_on_error=False)
    assert "has not passed the data checks" in unchecked.failure_data_for_node("records__split").error.cause.message
    assert champion() == first
    thawline("run", project, "--accept-data")


def test_rejected_rows_are_counted_and_a_large_share_fails(night, thawline):
    project = night(0)
    log = project.with_name("log.csv")
    log.write_text(log.read_text() + ",jazz-1\n" * 3)
    assert "3 in `rejects`" in thawline("run", project).err
    assert thawline("sql", project, "SELECT DISTINCT reason FROM rejects").table.item() == "no user"
    log.write_text(log.read_text() + ",jazz-1\n" * 300)
    assert "A run of rows in log.csv is set aside: 300 of its 300 rows" in thawline("run", project, status=2).err
    assert "303 of 1,903 rows" in thawline("run", project, "--accept-data", status=2).err


def test_pruning_levels_off_and_spares_aliases_and_the_previous_champion(night, thawline, home):
    keep, files = {"versions": 1, "days": 1e-9}, []
    for number in range(6):
        project = night(number, keep=keep)
        before = champion() if number else None
        thawline("run", project)
        if not number:
            aliased = champion()
            thawline("promote", project, aliased, "--alias", "control")
        files.append(sum(path.is_file() for path in home.rglob("*") if not path.name.endswith(("-wal", "-shm"))))
    kept = [version.number for version in Registry("records").versions() if version.model == "ease"]
    assert kept == [champion(), before, aliased]
    assert files[-1] == files[-2]
    with open_instance() as instance:
        check = dg.AssetCheckKey(dg.AssetKey(["records", "interactions"]), "old_rows")
        assert len(instance.event_log_storage.get_asset_check_execution_history(check, limit=10)) == 1
    assert len(load("records", "control").recommend(["x"])) == 10


def test_a_moved_home_answers_and_trains(night, thawline, home, monkeypatch, tmp_path):
    project = night(0)
    thawline("run", project)
    before = thawline("recommend", project).out
    shutil.move(home, tmp_path / "elsewhere")
    monkeypatch.setenv("THAWLINE_HOME", str(tmp_path / "elsewhere"))
    assert thawline("recommend", project).out == before
    assert "Promoted" in thawline("run", night(1)).out
    assert not home.exists()


def test_a_version_in_a_newer_format_is_refused(night, thawline):
    project = night(0)
    thawline("run", project)
    with Registry("records").find().files() as folder:
        manifest = folder / "bundle.json"
        manifest.write_text(json.dumps(json.loads(manifest.read_text()) | {"format": 99}))
    assert "format 99" in thawline("recommend", project, status=2).err


def test_the_sensor_asks_for_one_run_once_new_files_have_settled(night):
    sensor = build_definitions([load_project(night(0, schedule={"on_new_files": True}))]).resolve_sensor_def(
        "new_files_records"
    )
    assert sensor.default_status == dg.DefaultSensorStatus.RUNNING
    context = dg.build_sensor_context()

    def asks():
        return isinstance(sensor(context), dg.RunRequest)

    assert [asks(), asks(), asks()] == [False, True, False]
    night(1)
    assert [asks(), asks(), asks()] == [False, True, False]


def test_the_floor_does_not_take_over_from_a_model_that_failed_on_a_new_split(night, thawline):
    project = night(0, models={"agnn": {"epochs": 10, "learning_rate": 0.02}})
    thawline("run", project)
    failed = thawline("run", project, "--set", "split.seed=1", "--set", "models.agnn.learning_rate=1e30", status=1)
    assert "agnn failed tonight" in failed.out
    assert Registry("records").find().model == "agnn"


def test_a_changed_rule_goes_live_with_no_training_and_a_trial_changes_nothing(night, thawline):
    thawline("run", night(0))
    before = load("records").version
    thawline("run", night(0, new_item_slots=2, batch={"k": 0}), "--no-promote")
    assert load("records").schema.new_item_slots == 0
    assert batch_path("records").exists()
    thawline("run", night(0, new_item_slots=2))
    assert (load("records").version, load("records").schema.new_item_slots) == (before, 2)


def test_refused_refreshes_do_not_pile_up_and_a_late_step_brings_back_no_old_rows(night, thawline, home):
    project = night(0)
    thawline("run", project)
    thawline("refresh", night(1))
    job = build_definitions([load_project(project)]).resolve_job_def("train_records")
    with open_instance() as instance:
        assert job.execute_in_process(instance=instance, asset_selection=[dg.AssetKey(["records", "champion"])]).success
    assert load("records").recommend(["jazz-fan-208"])["route"][0] == "history"
    for number in range(-6, -2):
        thawline("refresh", night(number), status=2)
    assert (
        sum(path.is_dir() for path in (home / "projects/records/live/interactions").iterdir()) == 3
    )  # also the last good one


def test_a_first_night_says_why_it_passed_over_the_best_model(night, thawline, monkeypatch):
    refit = EaseScorer.refit
    monkeypatch.setattr(EaseScorer, "refit", lambda *given: replace(fitted := refit(*given), weights=-fitted.weights))
    assert "But its copy fitted on all rows is far worse" in thawline("run", night(0)).out
    assert Registry("records").find().model == "popularity"


def test_a_served_copy_that_is_far_worse_than_the_judged_one_is_not_promoted(night, thawline, monkeypatch):
    thawline("run", night(0))
    first, refit = champion(), EaseScorer.refit
    monkeypatch.setattr(EaseScorer, "refit", lambda *given: replace(fitted := refit(*given), weights=-fitted.weights))
    assert "far worse than the judged one" in thawline("run", night(1)).out
    assert champion() == first
