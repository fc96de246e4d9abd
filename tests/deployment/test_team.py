"""Whole nights with every server at once: S3, PostgreSQL for tables and for Dagster, and MLflow behind a password."""

import base64
import os
import signal
import subprocess
import sys
from pathlib import Path
from urllib.parse import quote

import httpx
import mlflow.pyfunc
import pandas as pd
import polars as pl
import psutil
import pytest
import servers
from fastapi.testclient import TestClient
from planted import two_genres, write_project
from servers import HOST, MARK, MLFLOW_PASSWORD, POSTGRES_PASSWORD, free_ports, wait_until

from thawline.pipelines.instance import DATABASE
from thawline.serving import load
from thawline.serving.http.app import create_app
from thawline.serving.http.follower import Follower
from thawline.serving.registry.tracking import Run
from thawline.serving.registry.versions import Registry


@pytest.fixture(scope="module")
def mlflow_server(postgres_server, tmp_path_factory):
    with servers.mlflow(tmp_path_factory.mktemp("mlflow")) as server:
        servers.admit_team(server)
        yield server


@pytest.fixture
def night(mlflow_server, bucket, database, home, tmp_path, monkeypatch):
    """Fills the servers as they stand on the given night, and returns the project file."""
    monkeypatch.setenv("MLFLOW_TRACKING_URI", mlflow_server.url)
    monkeypatch.setenv("MLFLOW_TRACKING_USERNAME", "team")
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", MLFLOW_PASSWORD)
    monkeypatch.setenv(DATABASE, database.address)

    def fill(name, number=0, **settings):
        tables = two_genres(users=100 + 10 * number)
        log = {"path": bucket.put("log.csv", tables.interactions.select("user", "item").write_csv())}
        users, models = database.store("customers", tables.users), {"popularity": {}}
        return write_project(
            tmp_path / "shop", tables, name=name, interactions=log, users=users, models=models, **settings
        )

    return fill


def files_holding(text, *folders):
    def content(path):
        return (
            pl.read_parquet(path, glob=False).write_ndjson().encode()
            if path.suffix == ".parquet"
            else path.read_bytes()
        )

    paths = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    return [path for path in paths if text.encode() in content(path)]


def dump(database):
    tables = database.connection.execute("SELECT tablename FROM pg_tables WHERE schemaname = 'public'").fetchall()
    return str([database.connection.execute(f"SELECT * FROM {table}").fetchall() for (table,) in tables])


def run_while_mlflow_hangs(thawline, project, mlflow_server, monkeypatch):
    log_settings = Run.log_settings

    def hang_and_log(run, settings):
        os.killpg(mlflow_server.process.pid, signal.SIGSTOP)
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_MAX_RETRIES", "0")
        monkeypatch.setenv("MLFLOW_HTTP_REQUEST_TIMEOUT", "1")
        log_settings(run, settings)

    monkeypatch.setattr(Run, "log_settings", hang_and_log)
    try:
        return thawline("run", project, status=1)
    finally:
        os.killpg(mlflow_server.process.pid, signal.SIGCONT)


def test_the_life_of_a_model_on_a_teams_servers(night, thawline, database, mlflow_server, home, monkeypatch):
    settings = {"keep": {"versions": 1, "days": 1e-9}, "gate": {"margin": 1}, "batch": {"k": 0}}
    project, stored = night("life", **settings), mlflow_server.folder / "artifacts"
    assert mlflow_server.url not in thawline("run", project).out
    assert set(thawline("recommend", "life", "--user", "jazz-fan-0").table["version"]) == {"1"}
    signups = pd.DataFrame({"user": ["new"]})
    through_mlflow = mlflow.pyfunc.load_model("models:/life@champion").predict(signups)
    assert through_mlflow["item"].tolist() == load("life").recommend(signups)["item"].to_list()

    for number in (1, 2):
        thawline("run", night("life", number, **settings))
    with TestClient(create_app(Follower("life"), None), base_url="http://localhost") as server:
        assert server.get("/health").json()["version"] == 3
        thawline("promote", "life", 2)
        wait_until(lambda: server.get("/health").json()["version"] == 2)
        with monkeypatch.context() as outage:
            outage.setenv("MLFLOW_TRACKING_URI", f"http://{HOST}:{free_ports(1)[0]}")
            wait_until(lambda: server.get("/health").json()["status"] == "behind", seconds=20)
            assert server.post("/recommend", json={"users": ["new"]}).json()["version"] == 2
        wait_until(lambda: server.get("/health").json()["status"] == "ok")

    assert [each.number for each in Registry("life").versions()] == [3, 2]
    assert len(files_holding('"project": "life"', stored)) == 2
    runs = database.connection.execute("SELECT run_id FROM runs").fetchall()
    assert len(runs) == 1
    for table in ("event_logs", "asset_check_executions"):
        assert database.connection.execute(f"SELECT DISTINCT run_id FROM {table}").fetchall() == runs
    assert [path.name for path in home.rglob("*.db")] == ["journal.db"]  # of served lists; none of MLflow or Dagster

    night("life", 3, **settings)
    thawline("refresh", project)
    assert load("life").recommend(["jazz-fan-128"], k=40).height == 32  # all but the albums that they just heard

    assert files_holding("jazz-fan-118", stored)
    Path("gone.csv").write_text("user\njazz-fan-118\n")
    thawline("forget", "life", "--users", "gone.csv")
    assert files_holding("jazz-fan-118", stored, home) == []


def test_no_secret_is_printed_stored_or_passed_as_an_argument(
    night, thawline, database, mlflow_server, home, monkeypatch, caplog
):
    def with_password(address, password):
        return address.replace("team@", "").replace("://", f"://team:{quote(password, safe='')}@")

    project, dead = night("secrets"), f"{HOST}:{free_ports(1)[0]}"
    monkeypatch.setenv("MLFLOW_TRACKING_PASSWORD", "overridden by the address")
    monkeypatch.setenv("MLFLOW_TRACKING_URI", with_password(mlflow_server.url, MLFLOW_PASSWORD))
    monkeypatch.setenv(DATABASE, with_password(database.address, POSTGRES_PASSWORD))
    outcomes = [thawline("run", project)]
    for name, value, status, message in [
        ("AWS_SECRET_ACCESS_KEY", f"wrong{MARK}", 1, "Check AWS_ACCESS_KEY_ID"),
        ("PGPASSWORD", f"wrong{MARK}", 1, "password authentication failed"),
        ("MLFLOW_TRACKING_PASSWORD", f"wrong{MARK}", 1, "refuses access to 'secrets'"),
        ("MLFLOW_TRACKING_URI", with_password(f"http://{dead}", MLFLOW_PASSWORD), 1, f"http://{dead} does not answer"),
        (DATABASE, with_password(database.address, f"wrong{MARK}"), 1, "password authentication failed"),
        (DATABASE, with_password(f"postgresql://{dead}/runs", POSTGRES_PASSWORD), 1, "Connection refused"),
        (DATABASE, f"postgresql://team:a@{MARK}@{dead}/runs", 2, "write @ as %40"),
        (DATABASE, f"postgresql://team:{MARK}/runs", 2, "must look like"),
        ("DAGSTER_HOME", str(home / "other"), 2, "Unset one of them"),
    ]:
        with monkeypatch.context() as changed:
            changed.setenv(name, value)
            outcomes.append(thawline("run", project, status=status))
        assert "Traceback" not in outcomes[-1].err
        assert outcomes[-1].err.splitlines()[-1].startswith("Error: ")
        assert message in outcomes[-1].err.splitlines()[-1]
    with monkeypatch.context() as outage:
        outcomes.append(run_while_mlflow_hangs(thawline, night("secrets", 1), mlflow_server, outage))
    assert "Error: MLflow's server stopped answering" in outcomes[-1].err
    assert load("secrets").version == 1

    (port,) = free_ports(1)
    command = [Path(sys.executable).with_name("thawline"), "ui", project, "--dagster-port", str(port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True) as ui:
        try:
            printed = ui.stdout.readline() + ui.stdout.readline()
            addresses = printed.partition("/#")[0].split()
            assert addresses == ["Dagster", f"http://{HOST}:{port}", "MLflow", mlflow_server.url]
            question = {"query": "{ instance { info } runsOrError { ... on Runs { results { status } } } }"}
            shown = httpx.post(f"http://{HOST}:{port}/graphql", json=question, trust_env=False, timeout=60)
            arguments = [" ".join(each.cmdline()) for each in psutil.Process(ui.pid).children(recursive=True)]
        finally:
            ui.terminate()
        printed += ui.stdout.read()
    assert [run["status"] for run in shown.json()["data"]["runsOrError"]["results"]] == ["FAILURE"] * 5 + ["SUCCESS"]

    # Each place is shown to hold what lies next to a secret, so that an empty search means something.
    rows = dump(database)
    assert "Postgres" in shown.text
    assert "dagster_webserver" in str(arguments)
    assert "password authentication failed" in rows
    assert files_holding('"project": "secrets"', mlflow_server.folder)
    for secret in (MARK, base64.b64encode(f"team:{MLFLOW_PASSWORD}".encode()).decode()):
        assert secret not in str([outcomes, caplog.text, printed, shown.text, arguments, rows])
        assert files_holding(secret, home, mlflow_server.folder) == []
    assert files_holding("FROM customers", mlflow_server.folder) == []


def test_a_database_that_dagster_may_not_write_to_is_reported(database, home, tmp_path, thawline, monkeypatch):
    database.connection.execute("DROP SCHEMA public")
    monkeypatch.setenv(DATABASE, database.address)
    project = write_project(tmp_path, two_genres())
    assert "Cannot use Dagster's database: no schema" in thawline("run", project, status=1).err
