"""A whole home that a release stored must open, give its lists, and take another night.

Run this file to store one from the installed release. It drives only the command line and `load`.
"""

import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from dataclasses import replace
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path

sys.path.append(str(Path(__file__).parents[1]))

import polars as pl
import pytest
from planted import START, two_genres, write_project

from thawline.models.neural.recommender import NeuralRecommender
from thawline.models.registry import MODELS
from thawline.serving import load
from thawline.serving.registry.versions import Registry
from thawline.warehouse.storage.forgotten import Forgotten

STORED = Path(__file__).with_name("stored")
PROJECTS = {"records": "ranking", "stars": "rating"}
ERASED, SOLD_OUT = "jazz-fan-2", "metal-0"
SMALL_BLEND = ["--set=models.kper.epochs=3", "--set=models.agnn.epochs=3", "--set=gate.margin=1"]
ASKERS = [
    {"user": "jazz-fan-0", "club": "jazz"},
    {"user": "metal-fan-1", "club": "metal"},
    {"user": "newcomer", "club": "metal"},
    {"user": "stranger", "club": None},
]


def export(folder, name, days):
    """The project's files as they stood after so many days."""
    tables = two_genres(PROJECTS[name], users=80, albums=10, each=5, timed=True)
    tables = replace(
        tables,
        interactions=tables.interactions.filter(pl.col("time") < START + timedelta(days=days)),
        items=tables.items.with_columns(stock=(pl.col("item") != SOLD_OUT).cast(int)),
    )
    settings = {"items": {"available": "stock > 0"}, "split": {"ratios": [6, 2, 2]}}
    return write_project(folder / name, tables, name=name, **settings)


def lists(project, model):
    return load(project, model=model).recommend(ASKERS, k=5).select("user", "item", "score")


@pytest.fixture(params=sorted(STORED.glob("home-*.tar.xz")), ids=lambda path: path.name)
def expected(request, home, tmp_path):
    with tarfile.open(request.param) as archive:
        archive.extractall(tmp_path / "stored", filter="data")
    shutil.move(tmp_path / "stored/home", home)
    return json.loads((tmp_path / "stored/lists.json").read_text())


def test_every_model_gives_the_lists_that_it_gave(expected, thawline):
    for project, of_models in expected.items():
        assert set(thawline("versions", project).table["model"]) == set(of_models)
        for model, rows in of_models.items():
            given, stored = lists(project, model), pl.DataFrame(rows)
            assert given["score"].to_list() == pytest.approx(stored["score"].to_list(), abs=1e-4), (project, model)
            untied = ~stored.select(pl.struct("user", pl.col("score").round(4)).is_duplicated()).to_series()
            assert given.filter(untied)["item"].equals(stored.filter(untied)["item"]), (project, model)


def test_its_tables_open_and_it_takes_another_night(expected, home, thawline, tmp_path):
    def rows_of(project, user):
        return int(thawline("sql", project, f"SELECT count(*) FROM interactions WHERE user = '{user}'").table.item())

    for project in expected:
        assert rows_of(project, "jazz-fan-0") > 0 == rows_of(project, ERASED)
        before = load(project).version
        night = export(tmp_path, project, days=30)
        assert "Promoted" in thawline("run", night, "--models", "blend", *SMALL_BLEND).out
        assert load(project).version > before
        assert rows_of(project, ERASED) == 0

        had = pl.read_csv(night.with_name("log.csv")).filter(pl.col("user") != ERASED).select("user", "item")
        offered = load(project, before).recommend(k=20)
        assert offered.join(had, on=["user", "item"]).is_empty()
        assert ERASED not in offered["user"]
        assert SOLD_OUT not in offered["item"]
    shutil.rmtree(home / "projects")
    assert Forgotten.load().mask(pl.Series([ERASED])).all()


def test_an_alias_that_is_moved_after_the_upgrade_is_a_pin(expected, thawline, tmp_path):
    registry = Registry("records")
    assert not registry.is_pinned
    rollback = registry.resolve(model="bpr").number
    registry.client.set_registered_model_alias("records", "champion", str(rollback))
    thawline("run", export(tmp_path, "records", days=30))
    assert load("records").version == rollback


def store_home():
    def thawline(*words):
        subprocess.run([sys.executable, "-c", "from thawline.pipelines.cli import main; main()", *words], check=True)

    archive = STORED / f"home-{version('thawline')}.tar.xz"
    if archive.exists():
        sys.exit(f"{archive.name} is released, and is never replaced.")
    with tempfile.TemporaryDirectory() as scratch:
        folder, expected = Path(scratch), {}
        os.environ["THAWLINE_HOME"] = str(folder / "home")
        (folder / "erased.csv").write_text(f"user\n{ERASED}\n")
        for project, task in PROJECTS.items():
            names = [name for name, model in MODELS.items() if task in model.tasks]
            networks = [name for name in names if issubclass(MODELS[name], NeuralRecommender)]
            small = [f"--set=models.{name}.{each}" for name in networks for each in ("dimensions=4", "epochs=3")]
            small += ["--set=models.kper.seeds=4", "--set=models.blend.trees=3"]
            thawline("run", export(folder, project, days=25), "--models", ",".join(names), *small)
            thawline("forget", project, "--users", folder / "erased.csv")
            thawline("run", export(folder, project, days=26), "--models", "popularity")
            if task == "ranking":  # the other project is left as one that was never refreshed
                thawline("refresh", export(folder, project, days=27))
            expected[project] = {name: lists(project, name).to_dict(as_series=False) for name in names}
        (folder / "lists.json").write_text(json.dumps(expected))
        shutil.rmtree(folder / "home/dagster")  # Dagster migrates its own records
        with tarfile.open(archive, "w:xz") as packed:
            for name in ("home", "lists.json"):
                packed.add(folder / name, name)


if __name__ == "__main__":
    store_home()
