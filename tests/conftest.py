import json
import os
import shutil
import subprocess
import sys
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from io import StringIO
from pathlib import Path

import pytest

# Several test processes share the machine, and idle threads that spin slow both.
os.environ.setdefault("OMP_NUM_THREADS", "1")
for name in ("MLFLOW_TRACKING_URI", "DAGSTER_HOME", "THAWLINE_DAGSTER_DATABASE", "THAWLINE_PROJECTS"):
    os.environ.pop(name, None)

import polars as pl  # noqa: E402
from hypothesis import settings  # noqa: E402
from servers import serve_http  # noqa: E402

from thawline.pipelines import cli  # noqa: E402
from thawline.serving.registry import local, store  # noqa: E402

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

MARKER_BY_FIXTURE = {"thawline": "pipeline", "postgres_server": "server", "s3_server": "server", "page": "browser"}


@pytest.hookimpl(tryfirst=True)  # before -m selects tests
def pytest_collection_modifyitems(items):
    for item in items:
        for fixture_name in MARKER_BY_FIXTURE.keys() & item.fixturenames:
            item.add_marker(MARKER_BY_FIXTURE[fixture_name])


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("THAWLINE_TEST_DATA"):
        pytest.skip("THAWLINE_TEST_DATA names no folder of real data")
    return Path(os.environ["THAWLINE_TEST_DATA"]).resolve()


@pytest.fixture(scope="session")
def empty_store(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("THAWLINE_HOME", str(tmp_path_factory.mktemp("empty")))
        patch.delenv("MLFLOW_TRACKING_URI", raising=False)
        store.tracking_uri()
        return local.database()


@pytest.fixture
def home(tmp_path, monkeypatch, empty_store):
    """An empty home, with a name that globs and addresses would stumble over."""
    monkeypatch.setattr(store, "_create", lambda: shutil.copy(empty_store, local.database()))  # saves seconds
    folder = tmp_path / "home [1] é %2F"
    monkeypatch.setenv("THAWLINE_HOME", str(folder))
    monkeypatch.delenv("MLFLOW_TRACKING_URI", raising=False)
    monkeypatch.chdir(tmp_path)
    return folder


@pytest.fixture
def webhook():
    bodies = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            bodies.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.send_response(204)
            self.end_headers()

    with serve_http(Handler) as url:
        yield f"{url}/", bodies


@dataclass
class Outcome:
    status: int
    out: str
    err: str

    @property
    def table(self):
        assert self.status == 0, self.err
        return pl.read_csv(StringIO(self.out), infer_schema=False)


@pytest.fixture
def thawline(capfd, monkeypatch):
    """Runs the command line in this process."""

    def run(*words, status=0):
        capfd.readouterr()
        monkeypatch.setattr(cli, "restart_with_shared_runtime", lambda: None)  # on macOS, it would restart pytest
        monkeypatch.setattr(sys, "argv", ["thawline", *map(str, words)])
        with pytest.raises(SystemExit) as ended:
            cli.main()
        outcome = Outcome(ended.value.code, *capfd.readouterr())
        assert outcome.status == status, outcome.err
        assert "Traceback" not in outcome.err or status == 1
        return outcome

    return run


@pytest.fixture
def small_disk(home):
    home.mkdir()
    if os.geteuid() or subprocess.run(["mount", "-t", "tmpfs", "-o", "size=24m", "tmpfs", home]).returncode:
        pytest.skip("mounting a small disk needs root")
    yield home
    subprocess.run(["umount", "--lazy", home], check=True)
