"""What loading a version imports and maps."""

import subprocess
import sys

import numpy as np
import pytest
from planted import two_genres, write_project

from thawline.serving import load
from thawline.serving.registry import local
from thawline.serving.registry.versions import Registry
from thawline.warehouse import dataset
from thawline.warehouse.state.histories import IndexedLog


def test_an_ease_champion_answers_without_torch_or_mlflow_and_follows_the_alias(home, thawline, tmp_path):
    project = write_project(tmp_path / "data", two_genres(), models={"ease": {}})
    thawline("run", project)
    code = "import sys, thawline.serving as s; s.load('records').recommend(['jazz-fan-0']); print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True).stdout
    assert not {"torch", "mlflow", "dagster", "lightgbm"} & set(loaded.split())
    for version in Registry("records").versions():
        Registry("records").client.set_registered_model_alias("records", "champion", str(version.number))
        with version.files() as folder:
            assert local.champion("records") == (folder, version.number)
    assert local.champion("another") is None


@pytest.mark.parametrize("timed", [False, True])
def test_a_compact_and_mapped_log_gives_the_same_lists(home, thawline, tmp_path, monkeypatch, timed):
    models = {"kper": {"epochs": 1}, "agnn": {"epochs": 1}, "blend": {"trees": 3, "folds": 1, "replayed": 200}}
    project = write_project(tmp_path / "data", two_genres(users=150, timed=timed), models=models)
    thawline("run", project, "--set", "name=plain")
    monkeypatch.setattr(dataset, "FEWEST_ROWS_COMPACTED", 2)
    thawline("run", project)
    monkeypatch.setattr(IndexedLog, "of", None)
    plain, compact = (load(name, model="blend") for name in ("plain", "records"))
    events = compact.fitted.encoded.state.histories.snapshot.events
    assert (events.weight.strides, events.user.dtype) == ((0,), np.int32)
    assert compact.recommend().equals(plain.recommend())
