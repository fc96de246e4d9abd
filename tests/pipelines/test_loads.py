"""Daily files through the real job: sound, unusual and damaged ones."""

import dagster as dg
import polars as pl
import pytest
import yaml
from observe import files_that_mention
from shop_nights import shop_log

from thawline.assets.project.loading import load_project
from thawline.pipelines.instance import open_instance
from thawline.pipelines.jobs import build_definitions
from thawline.serving import load
from thawline.serving.registry.series import LiveSeries
from thawline.serving.registry.versions import Registry

LOG = {"path": "log/*.csv", "user": "user", "item": "item", "time": "time"}


@pytest.fixture
def shop(home, tmp_path, webhook):
    (tmp_path / "log").mkdir()
    settings = {"name": "shop", "interactions": LOG, "models": {"popularity": {}}, "schedule": {"webhook": webhook[0]}}
    (tmp_path / "shop.yaml").write_text(yaml.safe_dump(settings))
    for day in range(41):
        deliver(tmp_path, day)
    return tmp_path / "shop.yaml"


def deliver(folder, day, change=lambda rows: rows):
    change(shop_log().filter(day=day)).select("user", "item", "time").write_csv(folder / f"log/{day:03}.csv")


def rows_of(thawline, table, day):
    return int(thawline("sql", "shop", f"SELECT count(*) FROM {table} WHERE file = '{day:03}.csv'").table.item())


def launch(project, job, *assets):
    selection = [dg.AssetKey(["shop", name]) for name in assets] or None
    with open_instance() as instance:
        defined = build_definitions([load_project(project)]).resolve_job_def(job)
        return defined.execute_in_process(instance=instance, asset_selection=selection, raise_on_error=False)


def test_a_damaged_file_is_set_aside_with_one_alarm_until_it_is_replaced(shop, thawline, webhook, tmp_path):
    thawline("run", shop)
    deliver(tmp_path, 41, lambda rows: rows.with_columns(pl.col("user") + ".0"))
    deliver(tmp_path, 42)
    (tmp_path / "log/043.csv").write_text('user,item,time\n"C1,P1,2025-04-13\nC2,P2,2025-04-13\n')
    (tmp_path / "log/empty.csv").touch()
    night = thawline("run", shop, status=2)
    assert "Promoted" in night.out
    assert "read 2 of 44 files" in night.err
    assert "041.csv is set aside" in night.err.splitlines()[-1]
    assert "043.csv, line 2: a quote" in night.err.splitlines()[-1]
    assert [rows_of(thawline, "interactions", day) for day in (41, 42)] == [0, len(shop_log().filter(day=42))]
    assert not load("shop").recommend()["user"].str.ends_with(".0").any()

    deliver(tmp_path, 44)
    assert "Still set aside: 043.csv, 041.csv" in thawline("refresh", shop).err
    assert "Still set aside: 043.csv, 041.csv" in thawline("run", shop).err
    assert [call["level"] for call in webhook[1]] == ["failure"]
    for day in (41, 43):
        deliver(tmp_path, day)
    assert "set aside" not in thawline("run", shop).err
    assert rows_of(thawline, "interactions", 41) == len(shop_log().filter(day=41))
    assert [each.version for each in LiveSeries(Registry("shop")).nights()] == [1, 2]


def test_a_refresh_sets_a_load_aside_too_and_a_job_accepts_it(shop, thawline, tmp_path):
    thawline("run", shop)
    deliver(tmp_path, 41, lambda rows: rows.with_columns(pl.col("item").shuffle(seed=0)))
    assert "is a column out of step?" in thawline("refresh", shop, status=2).err
    thawline("refresh", shop)
    assert "accept_shop" in thawline("run", shop, status=2).err
    assert rows_of(thawline, "set_aside", 41) == len(shop_log().filter(day=41))
    accepted = launch(shop, "accept_shop")
    findings = {each.check_name: each.metadata["finding"].value for each in accepted.get_asset_check_evaluations()}
    assert (accepted.success, findings["loads"]) == (True, "Accepted: 041.csv.")
    assert "set aside" not in thawline("run", shop).err


def test_a_quiet_day_is_learned_with_a_warning_and_a_trial_changes_no_baseline(shop, thawline, webhook, tmp_path):
    thawline("run", shop)
    thawline("run", shop, "--no-promote", "--accept-data", "--set", "interactions.where=user < 'C007'")
    deliver(tmp_path, 41, lambda rows: rows.head(40))
    with (tmp_path / "log/041.csv").open("a") as file:
        file.write(f"C00001,P0001\n{'C' * 2000},P0001,2025-04-11T10:00:00Z\n")
    night = thawline("run", shop)
    assert "Warning: Friday 2025-04-11 has 40 rows" in night.err
    assert [(call["level"], "40 rows" in call["reason"]) for call in webhook[1]] == [("warning", True)]
    assert thawline("sql", shop, "SELECT row, reason FROM rejects").table.rows() == [
        ("41", "line 42 has 2 cells and not 3"),
        ("42", "the user is too long for an ID: the limit is 1,000 characters"),
    ]


def test_a_step_run_alone_says_why_it_trained_nothing_and_refused_rows_reach_no_split(shop, thawline, tmp_path):
    thawline("run", shop)
    deliver(tmp_path, 41)
    (made,) = launch(shop, "train_shop", "popularity").get_asset_materialization_events()
    assert "newer files wait to be read. Launch train_shop" in made.materialization.metadata["summary"].value
    for day in (39, 40, 41):
        (tmp_path / f"log/{day:03}.csv").unlink()
    assert "is this an older export" in thawline("run", shop, status=2).err
    refused = launch(shop, "train_shop", "split")
    assert "has not passed the data checks" in refused.failure_data_for_node("shop__split").error.cause.message


def test_a_robot_is_capped_and_named_and_old_logs_are_pruned_with_no_batch(shop, thawline, tmp_path, home):
    for day in (41, 42, 43):
        deliver(tmp_path, day, lambda rows: rows.sample(30_000, with_replacement=True).with_columns(user=pl.lit("bot")))
        night = thawline("run", shop, "--accept-data", "--set", "batch.k=0")
    assert "the user 'bot' has 90,000 rows" in night.err
    assert int(thawline("sql", shop, "SELECT count(*) FROM split WHERE user = 'bot'").table.item()) < 100
    assert sum(path.is_dir() for path in (home / "projects/shop/live/live").iterdir()) == 2


def test_in_one_growing_file_damage_stays_aside_and_erasure_reaches_it(shop, thawline, tmp_path, home):
    def night(last, status=0):
        log, day = shop_log().filter(pl.col("day") <= last), pl.col("day")
        user = pl.when(day == 41).then(pl.col("user") + ".0").otherwise("user")
        time = pl.when(day == 42).then(pl.lit("never")).otherwise(pl.col("time").dt.to_string("%FT%T"))
        log.select(user, "item", time=time).write_csv(tmp_path / "all.csv")
        return thawline("run", shop, "--set", "interactions.path=all.csv", status=status)

    night(40)
    assert "2025-04-11 in all.csv is set aside" in night(42, status=2).err
    for last in (43, 44):
        assert "Still set aside: A run of rows in all.csv, 2025-04-11 in all.csv" in night(last).err
    learned = int(thawline("sql", shop, "SELECT count(*) FROM interactions").table.item())
    assert learned == len(shop_log().filter(pl.col("day") <= 44, ~pl.col("day").is_in([41, 42])))
    erased = [shop_log().filter(day=day)["user"][0] for day in (41, 42)]
    (tmp_path / "erase.csv").write_text("\n".join(["user", *erased]))
    thawline("forget", shop, "--users", tmp_path / "erase.csv")
    assert [files_that_mention(home, user) for user in erased] == [[], []]
