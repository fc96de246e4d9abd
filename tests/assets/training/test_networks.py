"""Checkpoints, warm starts and process groups, through real runs and a real torchrun."""

import itertools
import os
import re
import socket
import subprocess
import sys
import threading
import time
from dataclasses import asdict
from datetime import timedelta
from pathlib import Path

import numpy as np
import polars as pl
import psutil
import pytest
from planted import START, two_genres, write_project

from thawline.assets import workspace
from thawline.assets.definitions import ProjectAssets
from thawline.assets.distributed.shards import shard_of
from thawline.assets.project.loading import load_project
from thawline.assets.training import networks
from thawline.assets.training.warm_start import MOST_NIGHTS, Lineage
from thawline.models.kper.connections import Connections
from thawline.models.kper.model import Kper
from thawline.models.neural.loop import Loop
from thawline.pipelines.instance import open_instance
from thawline.pipelines.jobs import build_definitions, job_name
from thawline.pipelines.run import execute
from thawline.serving import batch, load
from thawline.serving.registry.versions import Registry
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.graphs.pools import PoolSettings, with_pools
from thawline.warehouse.splits import Split, SplitSettings
from thawline.warehouse.storage.snapshots import Warehouse

THAWLINE = str(Path(sys.executable).with_name("thawline"))
ONLY_COLD = ("--set", "training.warm_start=false", "--models", "kper")
KPER = {"epochs": 4, "patience": 500, "dimensions": 16, "seeds": 8, "users_a_batch": 64, "learning_rate": 0.02}


def project_with(folder, users=300, models=None, **settings):
    return write_project(folder / "data", two_genres(users=users), models=models or {"kper": KPER}, **settings)


def own_genre_share():
    answers = load("records", model="kper").recommend(k=3)
    return answers.select(pl.col("item").str.contains(pl.col("user").str.extract("(jazz|metal)")).mean()).item()


def losses(name):
    registry = Registry("records")
    history = registry.client.get_metric_history(registry.resolve(model=name).run_id, "epoch/loss")
    return [each.value for each in sorted(history, key=lambda each: each.step)]


def members(of=None):
    found = []
    for child in psutil.Process(of).children(recursive=True):
        try:
            found += [child] if "RANK" in child.environ() else []
        except psutil.Error:
            continue
    return found


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def wait_for(condition):
    deadline = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def checkpoints(home):
    return list(home.glob("projects/records/warehouse/*-checkpoints/*/[!.]*"))


def test_an_interrupted_warm_fit_resumes_to_the_same_model(home, thawline, tmp_path, monkeypatch):
    for users, names in ((300, ("unbroken", "records")), (310, ("unbroken",))):
        project = project_with(tmp_path, users, training={"warm_start": True})
        for name in names:
            thawline("run", project, "--set", f"name={name}", "--set", "batch.k=0")
    train, epochs = Loop._train, itertools.count(1)
    monkeypatch.setattr(Loop, "_train", lambda *given: [].pop() if next(epochs) == 3 else train(*given))
    thawline("run", project, status=1)
    assert "resumes its evaluated copy" in thawline("run", project).err
    unbroken, broken = (load(name, model="kper").recommend(k=5).drop("version") for name in ("unbroken", "records"))
    assert broken.equals(unbroken)
    assert not checkpoints(home)


def test_forgetting_a_user_removes_checkpoints_and_inherited_weights(home, thawline, tmp_path, monkeypatch):
    thawline("run", project_with(tmp_path, training={"warm_start": True}))
    monkeypatch.setattr(networks.NetworkFitter, "finish", lambda self: 1 / 0)
    project = project_with(tmp_path, 310, training={"warm_start": True})
    thawline("run", project, status=1)
    assert checkpoints(home)
    (tmp_path / "gone.csv").write_text("user\njazz-fan-0\n")
    thawline("forget", project, "--users", "gone.csv")
    assert not checkpoints(home)
    assert not list(home.rglob("weights.safetensors"))


def test_a_warm_start_begins_where_last_night_ended_unless_the_split_changed(home, thawline, tmp_path):
    models = {"kper": KPER, "agnn": {"epochs": 6, "patience": 9, "learning_rate": 0.02, "users_a_batch": 64}}
    thawline("run", project_with(tmp_path, models=models, training={"warm_start": True}))
    early = {name: (2 * losses(name)[0] + losses(name)[-1]) / 3 for name in models}
    project = project_with(tmp_path, 320, models=models, training={"warm_start": True})
    thawline("run", project)
    for name in models:
        assert Warehouse("records").require(name).facts["lineage"]["nights"] == 2
        assert losses(name)[0] < early[name]
    warm = losses("kper")[0]
    assert not re.search(r"^kper .*unchanged", thawline("run", project, *ONLY_COLD).err, re.MULTILINE)
    thawline("run", project, "--models", "kper")
    thawline("run", project, "--set", "split.seed=1", "--models", "kper")
    assert Warehouse("records").require("kper").facts["lineage"]["nights"] == 1
    assert losses("kper")[0] > warm + 0.05


def test_weights_are_never_inherited_by_a_fit_that_holds_out_rows_they_saw():
    log, random = two_genres(timed=True).interactions, np.random.default_rng(0)
    last_night, seen, outcomes = None, {"train": log.clear(), "validation": log.clear()}, []
    for _ in range(25):
        start, end = (START + timedelta(days=int(day)) for day in (random.integers(10), random.integers(15, 30)))
        split = Split.make(log.filter(pl.col("time").is_between(start, end)), SplitSettings())
        first = Lineage.begin("recipe", split)
        lineage = first.continuing(last_night, split)
        outcomes.append(lineage is not None)
        seen = {
            part: pl.concat([rows if lineage else rows.clear(), split.part(part).select(log.columns)])
            for part, rows in seen.items()
        }
        assert seen["train"]["time"].max() < split.part("validation")["time"].min()
        assert seen["validation"]["time"].max() < split.part("test")["time"].min()
        assert (lineage or first).nights <= MOST_NIGHTS
        last_night = asdict(lineage or first)
    assert set(outcomes[1:]) == {True, False}


def test_a_default_that_would_not_repay_its_time_is_left_out_unless_named_or_champion(home, thawline, tmp_path):
    project = write_project(tmp_path / "data", two_genres(users=100), models=None)
    quick = [f"--set=models.{setting}" for setting in ("kper.epochs=1", "agnn.epochs=1", "blend.trees=3")]
    assert (
        "sasrec               left out, since the histories have too few steps" in thawline("run", project, *quick).err
    )
    assert {each.model for each in Registry("records").versions()} == {"popularity", "ease", "kper", "agnn", "blend"}
    thawline("run", project, "--models", "sasrec", "--set", "models.sasrec.epochs=1")
    thawline("promote", project, Registry("records").resolve(model="sasrec").number)
    assert "sasrec" in workspace.Workspace(load_project(project), "test").models


def test_killing_one_of_two_processes_fails_the_run_and_the_next_resumes(home, thawline, tmp_path, monkeypatch):
    monkeypatch.setattr(batch, "FEWEST_USERS_SHARED", 0)
    project = project_with(tmp_path, models={"kper": KPER | {"epochs": 30}}, training={"processes": 2})

    def kill_one():
        wait_for(lambda: checkpoints(home))
        members()[-1].kill()

    killer = threading.Thread(target=kill_one)
    killer.start()
    assert "a training process was killed" in thawline("run", project, status=1).err
    killer.join()
    assert not members()
    assert [each.model for each in Registry("records").versions()] == ["popularity"]

    assert "resumes its evaluated copy" in thawline("run", project, "--set", "batch.k=10").err
    assert own_genre_share() > 0.95
    with open_instance() as instance:
        messages = [entry.user_message for entry in instance.all_logs(instance.get_runs(limit=1)[0].run_id)]
    assert sum(message.startswith("Epoch 30, in 2 processes") for message in messages) >= 1
    assert "2 processes share the batch." in messages
    shared, alone = pl.read_parquet(batch.batch_path("records"), glob=False), load("records").recommend()
    assert shared.drop("score").equals(alone.drop("score"))


@pytest.mark.pipeline
def test_a_second_machine_joins_and_its_processes_end_with_a_killed_run(home, tmp_path):
    project = project_with(tmp_path, models={"kper": KPER | {"epochs": 400}}, training={"machines": 2})
    environment = os.environ | {"GLOO_SOCKET_IFNAME": socket.if_indextoname(1)}
    worker, run = (subprocess.Popen([THAWLINE, verb, project], env=environment) for verb in ("worker", "run"))
    try:
        wait_for(lambda: checkpoints(home))
        team = members(worker.pid) + members(run.pid)
        assert sorted(each.environ()["RANK"] for each in team) == ["0", "1"]
        run.kill()
        wait_for(lambda: not any(map(is_alive, team)))
        assert worker.poll() is None
    finally:
        for process in (worker, run):
            process.kill()
            process.wait()


def test_each_fit_carries_on_from_one_that_saw_none_of_its_held_out_rows(home, thawline, tmp_path, monkeypatch):
    fits, fit = [], Kper.fit

    def spy(config, dataset, *given, **more):
        fits.append((len(dataset.events), more.get("start")))
        return fit(config, dataset, *given, **more)

    monkeypatch.setattr(Kper, "fit", spy)
    blend = {"without": ["agnn"], "trees": 3, "folds": 1}
    project = project_with(tmp_path, models={"kper": KPER, "blend": blend})
    thawline("run", project)
    rows, starts = zip(*fits, strict=True)
    assert len(rows) == 3
    assert rows[0] < rows[1] < rows[2]
    assert [start is not None for start in starts] == [False, True, True]
    assert own_genre_share() > 0.95

    # The copy on the old fold has seen the answers of the new one, so the blend alone must not take it.
    changed = load_project(project, ["models.blend.seed=1"])
    assert execute(*blend_alone(changed)).success
    assert [start for _, start in fits[3:]] == [None]


def blend_alone(project):
    job = build_definitions([project]).resolve_job_def(job_name(project))
    return job, None, [ProjectAssets(project).key("blend")]


@pytest.mark.parametrize(("minutes", "trained"), [(0.2, {"popularity", "kper"}), (1e-6, {"popularity"})])
def test_a_time_limit_ends_endless_training_with_a_champion(home, thawline, tmp_path, minutes, trained):
    endless = KPER | {"epochs": 10**6, "patience": 10**6}
    output = thawline("run", project_with(tmp_path, models={"kper": endless}, training={"minutes": minutes})).err
    assert {each.model for each in Registry("records").versions()} == trained
    assert Registry("records").find().model == min(trained)
    assert ("`training.minutes` is used up" in output) == ("kper" not in trained)
    if "kper" in trained:  # nor does a night with no time, and no rows to compare on, put popularity in its place
        project = project_with(tmp_path, models={"kper": endless}, training={"minutes": 1e-6}, split={"seed": 1})
        assert "kper was left out tonight" in thawline("run", project).out


def test_shards_share_out_the_rows_and_pools_and_keep_the_whole_logs_counts():
    dataset = with_pools(EncodedState.fit(two_genres()).dataset(), PoolSettings())
    shards = [shard_of(dataset, rank, 3) for rank in range(3)]
    assert (sum(each.events.strength for each in shards) != dataset.events.strength).nnz == 0
    assert (sum(each.user_pools.by_both for each in shards) != dataset.user_pools.by_both).nnz == 0
    assert max(len(each.events) for each in shards) < 0.4 * len(dataset.events)
    seeds = [Connections.of(each, Kper(seeds=8)).item_seed for each in (dataset, *shards)]
    assert all((each == seeds[0]).all() for each in seeds)
