"""Every version answers from the newest state, whoever made it the champion."""

import shutil
import time
from dataclasses import replace

import dagster as dg
import polars as pl
import pytest
import yaml
from mlflow import MlflowClient
from planted import events, two_genres, write_project

from thawline.assets.project.loading import load_project
from thawline.pipelines.instance import open_instance
from thawline.pipelines.jobs import build_definitions
from thawline.serving import load
from thawline.warehouse.addresses import build_sqlite_url


def move_alias(home, version):
    """As MLflow's UI does."""
    uri = build_sqlite_url(home / "mlflow/mlflow.db")
    MlflowClient(tracking_uri=uri, registry_uri=uri).set_registered_model_alias("records", "champion", str(version))


def batch(home):
    return pl.read_parquet(home / "projects/records/recommendations.parquet", glob=False)


def offered(user="stranger"):
    return load("records").recommend([user], k=100)["item"].to_list()


def stocked(tables, sold_out):
    return replace(tables, items=tables.items.with_columns(stock=(pl.col("item") != sold_out).cast(int)))


def materialize(project, *assets):
    job = build_definitions([load_project(project)]).resolve_job_def("train_records")
    with open_instance() as instance:
        job.execute_in_process(instance=instance, asset_selection=[dg.AssetKey(["records", name]) for name in assets])


def test_a_pinned_version_gets_each_nights_histories_and_profiles(home, thawline, tmp_path):
    thawline("run", write_project(tmp_path, two_genres()))
    first, favourite = load("records").version, offered("jazz-fan-0")[0]
    thawline("promote", "records", first)
    later = two_genres(users=180)
    later = later.with_rows(pl.concat([later.interactions, events([("jazz-fan-0", favourite)])]))
    thawline("run", write_project(tmp_path, later))
    assert set(batch(home)["version"]) == {first}
    assert favourite not in [*offered("jazz-fan-0"), *batch(home).filter(user="jazz-fan-0")["item"]]
    assert batch(home).filter(user="jazz-fan-178")["route"].to_list() == ["history"] * 10


def test_promoting_a_trial_makes_its_newer_tables_live_for_every_version(home, thawline, tmp_path):
    thawline("run", write_project(tmp_path, two_genres()))
    first = load("records").version
    thawline("run", write_project(tmp_path, two_genres(users=180)), "--no-promote")
    assert len(offered("jazz-fan-178")) == 40
    thawline("promote", "records", load("records", model="ease").version)
    thawline("promote", "records", first)
    assert len(offered("jazz-fan-178")) == 32


def test_an_alias_that_was_moved_in_mlflow_is_a_pin(home, thawline, tmp_path):
    thawline("run", write_project(tmp_path, two_genres()))
    first = load("records").version
    thawline("run", write_project(tmp_path, two_genres(users=170)))
    assert load("records").version > first
    move_alias(home, first)
    for users in (170, 180):
        assert "is pinned" in thawline("run", write_project(tmp_path, two_genres(users=users))).out
        assert {load("records").version, *batch(home)["version"]} == {first}
    thawline("promote", "records", "--auto")
    assert "Promoted" in thawline("run", tmp_path / "project.yaml").out


def test_a_rollback_to_a_version_that_knows_little_of_the_catalogue_is_refused(home, thawline, tmp_path):
    tables = two_genres()
    thawline("run", write_project(tmp_path, tables))
    first = load("records").version
    log, items = (table.with_columns(item="sku-" + pl.col("item")) for table in (tables.interactions, tables.items))
    project = write_project(tmp_path, replace(tables, interactions=log, items=items), knowledge=None)
    thawline("run", project, "--accept-data")
    second = load("records").version
    for alias in ("champion", "challenger"):
        assert "knows 0 of today's 40 items" in thawline("promote", project, first, "--alias", alias, status=2).err
    assert load("records").version == second > first
    assert "knows 0 of today's 40 items" in thawline("promote", project, first, "--force").err
    assert set(batch(home)["route"]) == {"popular"}


def test_the_newest_state_wins_whatever_the_clock_says(home, thawline, tmp_path, monkeypatch):
    def export(sold_out):
        return write_project(tmp_path, stocked(two_genres(), sold_out), items={"available": "stock > 0"})

    thawline("run", export("jazz-0"))
    with monkeypatch.context() as patched:
        right_time = time.time
        patched.setattr(time, "time", lambda: right_time() + 86_400)
        thawline("refresh", export("jazz-1"))
    for command, sold_out in (("run", "jazz-2"), ("refresh", "jazz-3")):
        thawline(command, export(sold_out))
        assert set(two_genres().items["item"]) - set(offered()) == {sold_out}


def test_reading_one_table_again_brings_back_no_older_rows_of_another(home, thawline, tmp_path):
    thawline("run", write_project(tmp_path, two_genres()))
    project = write_project(tmp_path, two_genres(users=180))
    thawline("refresh", project)
    materialize(project, "items")
    materialize(project, "champion")
    assert len(offered("jazz-fan-178")) == 32


def test_a_home_that_lost_count_still_makes_new_tables_live(home, thawline, tmp_path):
    for users in (160, 170):
        thawline("run", write_project(tmp_path, two_genres(users=users)))
    shutil.rmtree(home / "projects")
    thawline("refresh", write_project(tmp_path, two_genres(users=180)))
    assert len(offered("jazz-fan-178")) == 32


def test_a_trials_own_settings_do_not_outlast_a_rollback(home, thawline, tmp_path):
    project = write_project(tmp_path, two_genres())
    thawline("run", project)
    first = load("records").version
    thawline("run", project, "--no-promote", "--accept-data", "--set", "interactions.where=user < 'k'")
    thawline("promote", "records", load("records", model="ease").version)
    assert len(offered("metal-fan-1")) == 40
    thawline("promote", "records", first)
    assert len(offered("metal-fan-1")) == 32


@pytest.mark.parametrize("rating", ["rating", None])
def test_a_pinned_rating_version_gets_the_rows_of_a_project_that_now_ranks(rating, home, thawline, tmp_path):
    thawline("run", write_project(tmp_path, two_genres("rating"), models={"popularity": {}}))
    thawline("promote", "records", 1)
    before = load("records").predict([{"user": "jazz-fan-0", "item": "metal-3"}])["score"][0]
    later = two_genres("rating", users=180)
    thawline("run", write_project(tmp_path, later, task="ranking", interactions={"rating": rating}), "--accept-data")
    assert len(offered("jazz-fan-178")) == 24
    assert load("records").predict([{"user": "jazz-fan-0", "item": "metal-3"}])["score"][0] == pytest.approx(before)


def test_a_column_whose_role_changes_is_still_read_from_todays_catalogue(home, thawline, tmp_path):
    tables = two_genres()
    priced = replace(tables, items=tables.items.with_columns(price=3, size=pl.lit("7"), tags=pl.lit("a|b")))
    roles = {"attributes": ["genre", "size"], "numbers": ["price"], "lists": {"tags": "|"}}
    thawline("run", write_project(tmp_path, priced, items=roles))
    items = priced.items.rename({"title": "label"}).with_columns(label=pl.col("label").str.to_uppercase())
    is_changed = pl.col("item") == "jazz-2"
    items = items.with_columns(price=3 + 497 * is_changed, size=7 + is_changed, tags=pl.format("a|{}", is_changed))
    thawline(
        "refresh", write_project(tmp_path, replace(tables, items=items), items={"name": "label", "numbers": ["size"]})
    )
    for where in ("price > 20", "size = '8'", "list_contains(tags, 'true')"):
        assert load("records").recommend(["z"], where=where)["item", "name"].rows() == [("jazz-2", "ALBUM JAZZ-2")]


def test_todays_rules_read_a_request_for_a_pinned_version(home, thawline, tmp_path):
    def export(**sections):
        project = write_project(tmp_path, stocked(two_genres(), "jazz-1"), **sections)
        pl.read_csv(tmp_path / "log.csv").with_columns(type=pl.lit("buy")).write_csv(tmp_path / "log.csv")
        return project

    def without_items():
        values = yaml.safe_load(export().read_text())
        (tmp_path / "project.yaml").write_text(yaml.safe_dump(values | {"items": None}))
        return tmp_path / "project.yaml"

    thawline("run", without_items())
    event = {"column": "type", "weights": {"view": 1, "buy": 5}, "hide": ["buy"]}
    thawline("refresh", export(items={"available": "stock > 0"}, interactions={"event": event}))
    seen = [{"user": "z", "item": f"jazz-{number}", "type": kind} for number, kind in ((2, "view"), (3, "buy"))]
    lists = load("records").recommend(["z"], k=100, events=seen, items=[{"item": "jazz-4", "stock": 0}])
    assert set(two_genres().items["item"]) - set(lists["item"]) == {"jazz-1", "jazz-3", "jazz-4"}
    assert lists["name"].to_list() == [f"Album {item}" for item in lists["item"]]

    thawline("run", export(items={"available": "stock > 0"}))
    thawline("promote", "records", load("records", model="ease").version)
    thawline("refresh", without_items())
    assert len(offered()) == 40
