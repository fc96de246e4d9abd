"""`thawline ui`: Dagster's code server, web server and daemon, and MLflow's server, on loopback."""

import json
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from thawline.assets.progress import progress, say
from thawline.assets.project.loading import Project
from thawline.pipelines.instance import CODE_LOCATION, dagster_home, open_instance
from thawline.serving.registry import store
from thawline.serving.registry.tracking import runs_url
from thawline.serving.registry.versions import Registry
from thawline.warehouse.errors import UserError
from thawline.warehouse.storage.home import UI_ADDRESSES, home, make_folder, replacing

HOST = "127.0.0.1"
SECONDS_TO_START = 180
SECONDS_TO_STOP = 15


def serve_uis(projects: Sequence[Project], overrides: Sequence[str], dagster_port: int, mlflow_port: int) -> None:
    ports = {"dagster": dagster_port} | ({} if store.is_server() else {"mlflow": mlflow_port})
    for name, port in ports.items():
        if _answers(port):
            raise UserError(f"Port {port} is in use. Choose another with --{name}-port.")
    open_instance().dispose()
    addresses = {name: f"http://{HOST}:{port}" for name, port in ports.items()}
    with replacing(make_folder() / UI_ADDRESSES) as draft:
        draft.write_text(json.dumps(addresses))
    backend, runs = store.tracking_uri(), runs_url(Registry(projects[0].name, create=True))
    environment = {
        **os.environ,
        "THAWLINE_HOME": str(home()),
        "THAWLINE_PROJECTS": json.dumps([str(project.path) for project in projects]),
        "THAWLINE_SET": json.dumps(list(overrides)),
        "DAGSTER_HOME": str(dagster_home()),
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",  # with one worker, a fifth of the memory
        "MLFLOW_BACKEND_STORE_URI": backend,  # not as an argument, where every user could read a database's password
    }
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.default_int_handler)

    servers: dict[str, psutil.Popen] = {}
    with ExitStack() as cleanup, suppress(KeyboardInterrupt):
        socket_path = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="thawline-")), "code.sock")
        workspace_option = ["--workspace", str(_write_workspace(socket_path))]
        cleanup.callback(_stop, servers)
        deadline = time.monotonic() + SECONDS_TO_START

        def start_server(name: str, *arguments: str) -> None:
            address = ["--host", HOST, "--port", str(ports[name])] if name in ports else []
            command = [sys.executable, "-P", "-m", *arguments, *address]
            log = cleanup.enter_context(_log(name).open("w"))
            servers[name] = psutil.Popen(
                command, env=environment, stdout=log, stderr=subprocess.STDOUT, start_new_session=True
            )

        with progress("starting"):
            start_server("dagster-code", "dagster", "code-server", "start", "-m", CODE_LOCATION, "-s", str(socket_path))
            if "mlflow" in ports:
                artifacts = str(make_folder("mlflow", "artifacts"))
                start_server("mlflow", "mlflow", "server", "--workers", "1", "--artifacts-destination", artifacts)
            while not socket_path.exists():
                _wait_a_moment(servers, deadline)
            start_server("dagster", "dagster_webserver", *workspace_option, "--dagster-log-level", "warning")
            start_server("dagster-daemon", "dagster._daemon", "run", *workspace_option, "--log-level", "warning")
            while not all(map(_answers, ports.values())):
                _wait_a_moment(servers, deadline)
        print(f"Dagster  {addresses['dagster']}\nMLflow   {runs}", flush=True)
        say("Schedules fire while this runs. Ctrl-C stops everything.")
        while True:
            _wait_a_moment(servers)


def _write_workspace(socket_path: Path) -> Path:
    """Write the file that points the web server and the daemon at one code server, so that both see a reload."""
    path = socket_path.with_name("workspace.yaml")
    location = {"grpc_server": {"socket": str(socket_path), "location_name": CODE_LOCATION}}
    path.write_text(json.dumps({"load_from": [location]}))
    return path


def _log(name: str) -> Path:
    return make_folder("logs") / f"{name}.log"


def _answers(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((HOST, port)) == 0


def _wait_a_moment(servers: dict[str, psutil.Popen], deadline: float = float("inf")) -> None:
    time.sleep(0.3)
    for name, server in servers.items():
        if server.poll() is not None:
            raise UserError(f"The {name} server stopped. Its log is {_log(name)}.")
    if time.monotonic() > deadline:
        raise UserError(f"The servers did not start in {SECONDS_TO_START} s. Their logs are in {make_folder('logs')}.")


def _stop(servers: dict[str, psutil.Popen]) -> None:
    """Asks each server to stop, then ends whatever they started, such as a run in progress."""
    for stop in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(stop, signal.SIG_IGN)
    everything = psutil.Process().children(recursive=True)
    for server in servers.values():
        with suppress(psutil.NoSuchProcess):
            server.terminate()
    for process in psutil.wait_procs(everything, timeout=SECONDS_TO_STOP)[1]:
        with suppress(psutil.NoSuchProcess):
            process.kill()
    for server in servers.values():
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
