"""Versions that earlier releases saved must still open and answer. Run this file with models' names to add theirs."""

import json
import os
import shutil
import sys
import tempfile
from pathlib import Path

import polars as pl
import pytest

from thawline.models.registry import MODELS
from thawline.serving import load_folder

STORED = Path(__file__).with_name("stored")


def answers(folder):
    users = [{"user": "jazz-fan-0", "club": "jazz"}, {"user": "newcomer", "club": "metal"}]
    pairs = [{"user": user["user"], "item": item} for user in users for item in ("jazz-1", "metal-1", "launch")]
    launch = pl.DataFrame({"item": ["launch"], "genre": ["metal"]})
    return load_folder(folder).predict(pairs, users=users, items=launch)["score"].to_list()


@pytest.mark.parametrize("archive", sorted(STORED.glob("*.zip")), ids=lambda path: path.stem)
def test_a_stored_version_gives_the_answers_that_it_gave(archive, home, tmp_path):
    shutil.unpack_archive(archive, tmp_path)
    assert answers(tmp_path) == pytest.approx(json.loads((tmp_path / "answers.json").read_text()), abs=1e-3)


def test_every_model_has_a_stored_version():
    assert {path.stem.split("-", 2)[2] for path in STORED.glob("*.zip")} >= {
        f"{task}-{name}" for name, model in MODELS.items() for task in model.tasks
    }


def save_samples(wanted):
    sys.path.append(str(STORED.parents[1]))
    from planted import two_genres, write_project

    from thawline.assets.project.loading import load_project
    from thawline.models.neural.recommender import NeuralRecommender
    from thawline.pipelines.run import run_project
    from thawline.serving.registry.bundle import FORMAT
    from thawline.serving.registry.versions import Registry

    for task in ("ranking", "rating"):
        with tempfile.TemporaryDirectory() as scratch:
            os.environ["THAWLINE_HOME"] = scratch
            path = write_project(Path(scratch), two_genres(task, users=80, albums=10, each=5, timed=True), models=None)
            names = [name for name, model in MODELS.items() if task in model.tasks]
            networks = [name for name in names if issubclass(MODELS[name], NeuralRecommender)]
            small = [f"models.{name}.{setting}" for name in networks for setting in ("dimensions=4", "epochs=3")]
            small += ["models.kper.seeds=4", "models.blend.trees=3", "split.ratios=[6, 2, 2]"]
            assert run_project(load_project(path, small, names)).success
            for version in Registry("records").versions():
                archive = STORED / f"format-{FORMAT}-{task}-{version.model}"
                if version.model not in wanted or archive.with_suffix(".zip").exists():  # one is never replaced
                    continue
                with version.files() as folder:
                    (folder / "answers.json").write_text(json.dumps(answers(folder)))
                    shutil.make_archive(archive, "zip", folder)


if __name__ == "__main__":
    save_samples(sys.argv[1:])
