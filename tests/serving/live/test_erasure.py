"""`thawline forget` reaches every file of a home."""

import shutil
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from mlflow import MlflowClient
from observe import files_that_mention
from planted import two_genres, write_project

from thawline.serving import load
from thawline.serving.registry import store

USER = "jazz-fan-158"


@pytest.fixture
def forget(thawline):
    def run(project, user=USER):
        Path("gone.csv").write_text(f"user\n{user}\n")
        return thawline("forget", project, "--users", "gone.csv")

    return run


@pytest.mark.parametrize("deleted", ["run", "experiment", "registered model"])
def test_what_was_deleted_in_mlflow_is_searched_too(deleted, home, thawline, forget, tmp_path):
    project = write_project(tmp_path, two_genres())
    thawline("run", project)
    client = MlflowClient(store.tracking_uri(), store.tracking_uri())
    version = client.get_model_version("records", str(load("records", model="popularity").version))
    client.delete_model_version("records", version.version)
    if deleted == "run":
        client.delete_run(version.run_id)
    elif deleted == "experiment":
        client.delete_experiment(client.get_experiment_by_name("records").experiment_id)
    else:
        client.delete_registered_model("records")
    forget(project)
    assert files_that_mention(home, USER) == []


def test_erasure_holds_under_every_name_in_the_home(home, thawline, forget, tmp_path):
    for name in ("earlier", "records"):
        thawline("run", write_project(tmp_path, two_genres(), name=name))
    forget("records")
    assert files_that_mention(home, USER) == []
    shutil.rmtree(home / "projects/records")
    thawline("run", write_project(tmp_path, two_genres(), name="later"))
    assert files_that_mention(home, USER) == []
    assert len(load("later").recommend(k=1)) == 159


def test_a_failed_check_shows_an_id_and_does_not_store_it(home, thawline, forget, tmp_path):
    tables = two_genres()
    thawline("run", write_project(tmp_path, tables))
    respelled = replace(tables, users=tables.users.with_columns(user="id " + pl.col("user").str.reverse()))
    assert "'jazz-fan-0'" in thawline("run", write_project(tmp_path, respelled), status=2).err
    assert files_that_mention(home / "dagster", "jazz-fan-0") == []
    forget("records", "jazz-fan-0")
    assert files_that_mention(home, "jazz-fan-0") == []
