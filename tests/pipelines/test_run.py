"""The main job, through real Dagster runs and a real MLflow store."""

import shutil
import subprocess
import sys

import dagster as dg
import mlflow
import pandas as pd
import polars as pl
import pytest
from planted import two_genres, write_project

from thawline.assets.definitions import ProjectAssets
from thawline.assets.project.loading import load_project
from thawline.pipelines.instance import open_instance
from thawline.pipelines.jobs import build_definitions
from thawline.pipelines.locate import BUILT_IN
from thawline.serving import load
from thawline.serving.registry import store
from thawline.serving.registry.versions import Registry

QUICK = {"kper": {"epochs": 3, "learning_rate": 0.02}, "agnn": {"epochs": 3}, "blend": {"folds": 1, "trees": 5}}


def test_from_raw_files_to_answers_for_strangers(home, thawline, tmp_path, monkeypatch):
    project = write_project(tmp_path / "data", two_genres(users=300, albums=40), models=QUICK, split={"new": 0.3})
    ran = thawline("run", project)
    assert "Recall@10" in ran.out
    assert "no champion yet" in ran.out

    counts = "SELECT (SELECT count(*) FROM interactions), count(*) FILTER (part = 'train') FROM split"
    rows, trained = thawline("sql", project, counts).table.row(0)
    edges = thawline("sql", project, "SELECT count(*) FROM collaborative_graph WHERE kind = 'interaction'").table.item()
    assert (rows, edges) == ("2400", trained)
    assert thawline("sql", project, "SELECT max(rank) FROM item_pools").table.item() != ""

    versions = thawline("versions", project).table
    assert set(versions["model"]) == {"popularity", "ease", "kper", "agnn", "blend"}
    assert versions.filter(aliases="champion")["model"].item() in ("kper", "agnn", "blend")

    kper = Registry("records").resolve(model="kper")
    logged = store.connect().get_run(kper.run_id).data
    assert {"test/new_items/recall_at_10", "test/all/auc", "test/warm/recall_at_10_low", "epoch/loss"} <= set(
        logged.metrics
    )
    assert logged.params["hops"] == "2"
    with open_instance() as instance:
        assert instance.get_run_by_id(logged.tags["dagster_run"]).is_success
        shown = instance.get_latest_materialization_event(dg.AssetKey(["records", "kper"])).asset_materialization
    assert f"/runs/{kper.run_id}?" in shown.metadata["mlflow_run"].url
    blend = store.connect().get_run(Registry("records").resolve(model="blend").run_id).data
    shares = {name: share for name, share in blend.metrics.items() if name.startswith("contribution/new_items/")}
    assert sum(shares.values()) == pytest.approx(1)
    assert shares["contribution/new_items/look_alikes"] > 0
    assert shares["contribution/new_items/walk"] == 0  # a walk needs clicks

    for path in project.parent.glob("*.csv"):
        path.unlink()
    (tmp_path / "users.csv").write_text("user,club\n007,metal\n")
    (tmp_path / "items.csv").write_text("item,title,genre\n-1,=1+1,metal\n-2,J,jazz\n")
    new = ("--users", "users.csv", "--items", "items.csv", "--model", "kper")
    answer = thawline("recommend", project, *new, "--among", "items.csv", "-k", 1).table
    assert answer.drop("score").rows() == [("007", "1", "-1", "profile", str(kper.number), "'=1+1")]
    assert thawline("recommend", project, *new[:2], "--model", "ease").table["route"][0] == "popular"
    nearest = thawline("similar", project, "--item", "-1", *new[2:], "-k", 3).table
    assert nearest["similar"].str.starts_with("metal").all()

    monkeypatch.setenv("MLFLOW_TRACKING_URI", store.tracking_uri())
    signups = pd.DataFrame({"user": ["007", "jazz-fan-0"], "club": ["metal", None]})
    (download_directory := tmp_path / "downloaded").mkdir()  # MLflow cannot load in place from a path with %2F
    pyfunc = mlflow.pyfunc.load_model("models:/records@champion", dst_path=str(download_directory))
    through_mlflow = pyfunc.predict(signups, params={"k": 3})
    assert through_mlflow["item"].tolist() == load("records").recommend(signups, k=3)["item"].to_list()


def test_a_rating_project_predicts_in_input_order(home, thawline, tmp_path):
    project = write_project(tmp_path, two_genres("rating"), models={"agnn": {"epochs": 8, "batch_size": 256}})
    assert "RMSE" in thawline("run", project).out
    pairs = [
        ("metal-fan-1", "metal-3"),
        ("stranger", "unheard of"),
        ("metal-fan-1", "jazz-3"),
        ("metal-fan-1", "metal-3"),
    ]
    pl.DataFrame(pairs, ["user", "item"], orient="row").write_csv("pairs.csv")
    thawline("predict", project, "--pairs", "pairs.csv", "--out", "scores.parquet")
    scores = pl.read_parquet("scores.parquet")
    assert scores.drop("score").rows() == pairs
    assert scores["score"].to_list() == pytest.approx([5, 3, 1, 5], abs=1)


def test_mistakes_get_one_message_and_harm_nothing(home, thawline, tmp_path):
    project = write_project(tmp_path, two_genres())
    assert "Train one with `thawline run`" in thawline("recommend", project, status=2).err
    thawline("run", project)
    before = thawline("recommend", project).out
    (tmp_path / "half.csv").write_text("item,title,colour\n")
    (tmp_path / "tiny.csv").write_text("user,item\njazz-fan-0,jazz-1\n")
    with (tmp_path / "huge.csv").open("wb") as sparse:
        sparse.truncate(60 * 10**9)
    mistakes = {
        ("run", project, "--set", "interactions.path=huge.csv"): "over the limit of 50 GB",
        ("run", project, "--set", "interactions.path=nowhere.csv"): "nowhere.csv",
        ("run", project, "--set", "items.attributes=[genra]"): "no column 'genra'",
        ("run", project, "--set", "split.sead=1"): "Did you mean 'seed'?",
        ("run", project, "--set", "interactions.path=tiny.csv", "--accept-data"): "about 100 users",
        ("run", "nothing.yaml"): "neither a project file nor a built-in",
        ("recommend", project, "--version", "99"): "no version '99'",
        ("recommend", project, "--out", "x.xlsx"): ".csv or .parquet",
        ("recommend", project, "--users", "nobody.csv"): "nobody.csv",
        ("recommend", project, "--where", "prise < 3"): "no column 'prise'",
        ("sql", project, "FROM nothing"): "The tables are:",
    }
    for words, cause in mistakes.items():
        errors = thawline(*words, status=2).err.split("Error: ", 1)
        assert cause in errors[1]
        assert "\nError: " not in errors[1]
    assert thawline("recommend", project).out == before


def test_a_model_that_fails_is_not_registered_and_the_others_go_on(home, thawline, tmp_path):
    project = write_project(tmp_path, two_genres(), models={"ease": {}, "agnn": {"learning_rate": 1e30}})
    assert "agnn failed: DivergedError" in thawline("run", project, status=1).err
    assert [(each.model, each.aliases) for each in Registry("records").versions() if each.model != "popularity"] == [
        ("ease", ("champion",))
    ]
    with open_instance() as instance:
        assert instance.get_runs()[0].is_failure
    assert thawline("sql", project, "SELECT DISTINCT version FROM recommendations").table.item() == str(
        load("records").version
    )


def test_tuning_resumes_and_prints_settings_that_a_project_file_accepts(home, thawline, tmp_path):
    project = write_project(tmp_path, two_genres(), models=None)
    thawline("tune", project, "--model", "ease", "--trials", 2)
    again = thawline("tune", project, "--model", "ease", "--trials", 2)
    assert "After 4 trials" in again.err
    project.write_text(project.read_text().replace("models: null\n", "") + again.out)
    assert "kper" in load_project(project).models
    client = store.connect()
    runs = client.search_runs([client.get_experiment_by_name("records").experiment_id])
    assert sum("mlflow.parentRunId" in run.data.tags for run in runs) == 4
    assert not any(name.startswith("test/") for run in runs for name in run.data.metrics)


def test_the_asset_graph():
    project = load_project(BUILT_IN["demo"])
    definitions = build_definitions([project])
    graph = definitions.resolve_asset_graph()
    parents = {
        key.path[1]: {parent.path[1] for parent in graph.get(key).parent_keys} for key in graph.get_all_asset_keys()
    }
    pooled = {"collaborative_graph", "user_pools", "item_pools"}
    assert parents == {
        "source": set(),
        "journal": set(),
        "loads": {"source"},
        "posted_events": {"journal", "loads"},
        **{name: {"source", "journal"} for name in ("users", "items")},
        "interactions": {"loads", "posted_events", "users", "items", "knowledge_graph"},
        "knowledge_graph": {"source", "items"},
        "split": {"interactions", "users", "items"},
        "collaborative_graph": {"split", "knowledge_graph"},
        **{name: {"collaborative_graph"} for name in ("user_pools", "item_pools", "popularity", "ease", "kper")},
        "agnn": pooled,
        "sasrec": {"collaborative_graph"},
        "blend": {"collaborative_graph", "kper", "agnn", "sasrec", "ease"},
        "evaluation": {"popularity", "ease", "kper", "agnn", "sasrec", "blend"},
        "live_quality": {"interactions", "users", "items", "knowledge_graph"},
        "champion": {"evaluation", "live_quality"},
        "refresh": {"journal"},
        "recommendations": {"champion"},
        "served": set(),
        "report": {"champion", "served"},
    }
    assert definitions.resolve_schedule_def("nightly_demo").default_status == dg.DefaultScheduleStatus.RUNNING
    assert (
        ProjectAssets(project).key("refresh")
        not in definitions.resolve_job_def("train_demo").asset_layer.executable_asset_keys
    )


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", shutil.which("thawline", path=sys.prefix + "/bin"), "run", "--help"]
    shown = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--no-promote" in shown.stdout
    assert not {"torch", "dagster", "mlflow", "polars"} & {
        line.split("|")[-1].strip() for line in shown.stderr.splitlines()
    }
