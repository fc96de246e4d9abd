"""Damaged inputs, damaged snapshots and trials leave the versions and the lists as they were."""

import shutil

import polars as pl
import pytest
import yaml
from shop_nights import shop_log

from thawline.serving import load
from thawline.serving.live.journal import Journal
from thawline.serving.live.posts import read_post
from thawline.serving.registry.versions import Registry
from thawline.warehouse.storage.forgotten import Forgotten
from thawline.warehouse.storage.snapshots import LIVE, Warehouse


@pytest.fixture
def project(home, tmp_path):
    (tmp_path / "log").mkdir()
    for day in range(10, 41):
        write_day(tmp_path, day)
    log = {"path": "log/*.csv", "user": "user", "item": "item", "time": "time", "window": "25d"}
    settings = {"name": "shop", "interactions": log, "models": {"popularity": {}}, "keep": {"versions": 2}}
    (tmp_path / "shop.yaml").write_text(yaml.safe_dump(settings))
    return tmp_path / "shop.yaml"


def write_day(directory, day, user_suffix=""):
    rows = shop_log().filter(day=day).select(pl.col("user") + user_suffix, "item", "time")
    rows.write_csv(directory / f"log/{day:03}.csv")


def list_versions():
    return [version.number for version in Registry("shop").versions()]


def truncate_files(paths, fraction=0.5):
    paths = list(paths)
    assert paths
    for path in paths:
        content = path.read_bytes()
        path.write_bytes(content[: int(len(content) * fraction)])  # in place, so every hard link is affected


def test_a_load_that_is_set_aside_trains_nothing_and_damaged_snapshots_are_rebuilt(project, thawline, home, tmp_path):
    thawline("run", project)
    write_day(tmp_path, 41, user_suffix=".0")
    assert "041.csv is set aside" in thawline("run", project, status=2).err
    assert (list_versions(), Registry("shop").previous_champion) == ([1], None)

    event = {"user": "visitor", "item": shop_log()["item"][0], "time": "2025-04-10T12:00:00Z"}
    Journal("shop").append(read_post(load("shop").fitted, {"events": [event]}), Forgotten.load())
    thawline("run", project, "--set", "keep.days=1e-9")
    assert not list(Journal("shop").entries("events", 0))
    expected, directory = thawline("recommend", project).table.drop("version"), home / "projects/shop"
    assert "visitor" in expected["user"]

    def check_recovery():
        assert "Still set aside: 041.csv" in thawline("run", project).err
        assert thawline("recommend", project).table.drop("version").equals(expected)

    shutil.rmtree(Warehouse("shop").find("loads").folder)
    shutil.rmtree(Warehouse("shop", LIVE).find("live").folder)
    counters = [directory / "sequence", *directory.glob("warehouse/*.sequence")]
    truncate_files([*counters, directory / "warehouse/split/current"], 0)
    truncate_files([directory / "owner.json", directory / "most_rows.json", *home.glob("digests/*")])
    check_recovery()

    patterns = ("*/loads/*/rows/*", "*/interactions/*/interactions.parquet/*", "*/popularity/*/manifest.json")
    truncate_files({path for pattern in (*patterns, "live/indexed_log/*/*") for path in directory.glob(pattern)})
    (Warehouse("shop").find("collaborative_graph").path()).unlink()
    assert "`thawline run` rebuilds it" in thawline("refresh", project, status=2).err
    check_recovery()
    assert pl.read_parquet(directory / "recommendations.parquet", glob=False).height


def test_trials_displace_no_version_until_a_run_reuses_one(project, thawline, tmp_path):
    for day, options in enumerate([(), (), ("--no-promote",), ("--no-promote",)], start=41):
        write_day(tmp_path, day)
        thawline("run", project, "--set", "batch.k=0", *options)
        if day == 42:  # so that version 1 is not protected as the previous champion
            Registry("shop").client.delete_registered_model_tag("shop", "previous_champion")
    assert list_versions() == [4, 3, 2, 1]
    thawline("run", project)
    assert list_versions() == [4, 3, 2]
