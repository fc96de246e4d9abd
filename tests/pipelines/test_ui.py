import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import dagster as dg
import httpx
import polars as pl
import psutil
import pytest
from dagster._core.scheduler.instigation import InstigatorStatus, InstigatorType
from observe import eventually
from planted import two_genres, write_project

from thawline.pipelines.instance import open_instance
from thawline.serving.batch import batch_path
from thawline.serving.registry.versions import Registry


@pytest.mark.pipeline
@pytest.mark.server
def test_a_schedule_tick_trains_while_the_ui_runs_and_ctrl_c_leaves_nothing(home, tmp_path):
    project = write_project(tmp_path / "shop", two_genres(), schedule={"cron": "* * * * *"})
    with socket.create_server(("127.0.0.1", 0)) as one, socket.create_server(("127.0.0.1", 0)) as other:
        ports = [str(free.getsockname()[1]) for free in (one, other)]
    command = [
        Path(sys.executable).with_name("thawline"),
        "ui",
        project,
        "--dagster-port",
        ports[0],
        "--mlflow-port",
        ports[1],
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as ui:
        try:
            _, mlflow = (ui.stdout.readline().split()[1].partition("/#")[0] for _ in range(2))
            with open_instance() as instance:
                deadline = time.monotonic() + 300
                while not (finished := [run for run in instance.get_runs() if run.is_finished]):
                    assert time.monotonic() < deadline
                    time.sleep(1)
            assert finished[-1].is_success
            assert finished[-1].tags["dagster/schedule_name"] == "nightly_records"
            listed = httpx.get(
                f"{mlflow}/api/2.0/mlflow/registered-models/get?name=records", trust_env=False, timeout=60
            ).json()
            assert listed["registered_model"]["aliases"] == [
                {"alias": "champion", "version": str(Registry("records").find().number)}
            ]
            with open_instance() as instance:  # so that no later tick does the sensor's work
                (schedule,) = instance.all_instigator_state(instigator_type=InstigatorType.SCHEDULE)
                instance.update_instigator_state(schedule.with_status(InstigatorStatus.STOPPED))

            # A rollback in MLflow's UI reaches the batch and the asset.
            floor = Registry("records").resolve(model="popularity")
            alias = {"name": "records", "alias": "champion", "version": str(floor.number)}
            httpx.post(
                f"{mlflow}/api/2.0/mlflow/registered-models/alias", json=alias, trust_env=False
            ).raise_for_status()
            eventually(lambda: pl.read_parquet(batch_path("records"), glob=False)["version"][0] == floor.number)
            with open_instance() as instance:
                shown = instance.get_latest_materialization_event(dg.AssetKey(["records", "champion"]))
            assert shown.asset_materialization.metadata["champion"].value == str(floor)
            started = psutil.Process(ui.pid).children(recursive=True)
            modules = {child.cmdline()[3] for child in psutil.Process(ui.pid).children()}
            assert modules >= {"dagster_webserver", "dagster._daemon"}
        finally:
            ui.send_signal(signal.SIGINT)
    assert ui.returncode == 0
    assert [each for each in psutil.wait_procs(started, timeout=5)[1] if each.status() != psutil.STATUS_ZOMBIE] == []
