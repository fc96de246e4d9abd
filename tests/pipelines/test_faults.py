"""Faults from outside, with the command line in a process of its own."""

import errno
import os
import signal
import subprocess
import sys
from pathlib import Path

import dagster as dg
import pytest
from planted import two_genres, write_project

from thawline.assets.liveness import alive
from thawline.assets.project.loading import load_project
from thawline.pipelines.instance import open_instance
from thawline.pipelines.jobs import build_definitions
from thawline.serving import load
from thawline.serving.registry.versions import Registry

THAWLINE = str(Path(sys.executable).with_name("thawline"))

# Imports once, then forks a run for each order it reads. The run is killed as it is about to call the named function.
KILLER = """
import os, pkgutil, signal, sys
import thawline.pipelines.run
from thawline.pipelines import cli

for order in sys.stdin:
    verb, project, owner, name, count = order.split()
    if not (child := os.fork()):
        target, calls = pkgutil.resolve_name(owner), iter(range(int(count) - 1, -1, -1))
        original = getattr(target, name)
        setattr(target, name, lambda *a, **k: original(*a, **k) if next(calls) else signal.raise_signal(9))
        os.dup2(2, 1)
        sys.argv = ["thawline", verb, project]
        cli.main()
    print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), flush=True)
"""
STAGES = {
    "ingest": "thawline.assets.steps.log store_log 1",
    "checks": "thawline.evaluation.checks.tables check_old_rows 1",
    "split": "thawline.assets.steps.graphs long_tail_plot 1",
    "graph": "thawline.assets.steps.graphs save_arrays 1",
    "training": "thawline.models.simple.ease _weights 2",
    "storing a model": "mlflow:MlflowClient create_model_version 1",
    "registering": "thawline.serving.registry.versions:Registry resolve 1",
    "evaluation": "thawline.assets.steps.evaluation slices_plot 1",
    "promotion": "mlflow:MlflowClient set_registered_model_alias 1",
    "pruning": "thawline.assets.steps.housekeeping prune_runs 1",
    "batch": "thawline.serving.batch write_tables 1",
}


PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.DEVNULL, "text": True}


def export(folder, night, **settings):
    return write_project(folder / "export", two_genres(users=200 + 10 * night), **settings)


def test_after_kill_9_in_any_stage_the_champion_answers_and_the_next_run_finishes(home, thawline, tmp_path):
    thawline("run", export(tmp_path, 0))
    first, project = Registry("records").find().number, export(tmp_path, 1)
    with subprocess.Popen([sys.executable, "-P", "-c", KILLER], **PIPES) as killer:
        for stage, order in STAGES.items():  # each run has to get past the wreck of the one before
            print("run", project, order, file=killer.stdin, flush=True)
            assert int(killer.stdout.readline()) == -signal.SIGKILL, stage
            assert len(load("records").recommend(["jazz-fan-0"])) == 10, stage
    finished = thawline("run", project)
    assert "ease                 version" in finished.err
    assert finished.err.count("(unchanged)") >= 8
    assert Registry("records").find().number > first
    with open_instance() as instance:
        assert all(run.is_finished for run in instance.get_runs())


@pytest.mark.pipeline
def test_killed_refreshes_are_closed_by_the_next_or_by_the_sensor_and_a_living_run_is_not(home, tmp_path, webhook):
    project = load_project(export(tmp_path, 0, schedule={"webhook": webhook[0]}))
    with subprocess.Popen([sys.executable, "-P", "-c", KILLER], **PIPES) as killer:
        for _ in range(3):
            print("refresh", project.path, STAGES["ingest"], file=killer.stdin, flush=True)
            assert int(killer.stdout.readline()) == -signal.SIGKILL
    definitions = build_definitions([project])
    with open_instance() as instance:
        assert [run.is_finished for run in instance.get_runs()] == [False, True, True]
        job = definitions.resolve_job_def("refresh_records")
        living = instance.create_run_for_job(job, status=dg.DagsterRunStatus.STARTED, tags=job.tags)
        with alive(project, instance, living.run_id):
            definitions.resolve_sensor_def("dead_runs_records")(dg.build_sensor_context(instance=instance))
        assert [run.is_finished for run in instance.get_runs()] == [False, True, True, True]
    assert ["was killed" in call["reason"] for call in webhook[1]] == [True] * 3


@pytest.mark.pipeline
def test_two_runs_at_once_take_turns(home, tmp_path):
    project = export(tmp_path, 0)
    runs = [
        subprocess.Popen([THAWLINE, "run", project], stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        for _ in range(2)
    ]
    printed = "".join(run.communicate()[0] for run in runs)
    assert [run.returncode for run in runs] == [0, 0], printed
    assert printed.count("Promoted") == printed.count("already the champion") == 1
    assert len(Registry("records").versions()) == 2


def test_on_a_full_disk_the_champion_answers_and_the_next_run_finishes(small_disk, thawline, tmp_path):
    thawline("run", export(tmp_path, 0))
    project, filler = export(tmp_path, 1), small_disk / "filler"
    for spare in (0, 500_000):
        with pytest.raises(OSError, match=os.strerror(errno.ENOSPC)):
            filler.write_bytes(bytes(25_000_000))
        os.truncate(filler, filler.stat().st_size - spare)
        failed = subprocess.run([THAWLINE, "run", project], capture_output=True, text=True)
        assert failed.returncode == 1
        assert "disk" in failed.stderr.splitlines()[-1]
        assert len(thawline("recommend", project, "--user", "jazz-fan-0").table) == 10
    filler.unlink()
    thawline("run", project)
    assert "jazz-fan-208" in load("records").fitted.encoded.encoder.vocabulary.users
