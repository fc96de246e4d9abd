"""Real PostgreSQL, S3 and MLflow servers on loopback, each of which demands a password."""

import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from http.server import ThreadingHTTPServer
from pathlib import Path

import httpx
import psycopg
import pytest

HOST = "127.0.0.1"
SECONDS_TO_START = 120

# Every secret holds this, so one search finds any of them, escaped or not.
MARK = "Pl4ntedSecret"
POSTGRES_PASSWORD = f"pg{MARK}@/%:x"
S3_KEY_ID, S3_SECRET = f"id{MARK}", f"s3{MARK}"
MLFLOW_PASSWORD = f"ml{MARK}@x"


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server((HOST, 0))).getsockname()[1] for _ in range(count)]


def program(name, *folders):
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *map(str, folders)]))
    if not found:
        (pytest.fail if os.environ.get("THAWLINE_TEST_SERVERS") else pytest.skip)(f"{name} is not installed")
    return Path(found).resolve()


def wait_until(is_true, seconds=SECONDS_TO_START):
    deadline = time.monotonic() + seconds
    while not is_true():
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.1)


def answers(url):
    try:
        return httpx.get(url, trust_env=False).is_success
    except httpx.TransportError:
        return False


@dataclass
class Server:
    folder: Path
    port: int
    process: subprocess.Popen

    @property
    def url(self):
        return f"http://{HOST}:{self.port}"

    def wait_until(self, is_ready):
        wait_until(lambda: self.process.poll() is not None or is_ready())
        assert self.process.poll() is None, (self.folder / "log").read_text()


@contextmanager
def running(command, folder, port, stop=signal.SIGKILL, **options):
    with (folder / "log").open("w") as log:
        process = subprocess.Popen(command, cwd=folder, stdout=log, stderr=log, start_new_session=True, **options)
    try:
        yield Server(folder, port, process)
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, stop)
        process.wait()


@contextmanager
def serve_http(handler_class):
    """Serve requests on loopback from another thread, and yield the base URL."""
    with ThreadingHTTPServer((HOST, 0), handler_class) as server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_port}"
        finally:
            server.shutdown()


@contextmanager
def postgres():
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), reverse=True)
    programs, (port,) = program("initdb", *debian).parent, free_ports(1)
    owner = {"user": "nobody", "extra_groups": []} if os.geteuid() == 0 else {}  # PostgreSQL refuses to run as root
    with tempfile.TemporaryDirectory() as name:  # pytest's own folders are closed to other users
        folder = Path(name)
        (folder / "password").write_text(POSTGRES_PASSWORD)
        if owner:
            shutil.chown(folder, owner["user"])
        create = ["-D", "data", "-U", "team", "--pwfile=password", "-A", "md5", "-E", "UTF8", "--no-locale"]
        subprocess.run(
            [programs / "initdb", *create, "--no-sync"], cwd=folder, check=True, capture_output=True, **owner
        )
        # Defaults that would misplace every time, were they trusted. Change data capture needs the WAL level.
        awkward = ["-c", "timezone=Asia/Tokyo", "-c", "datestyle=SQL,DMY", "-c", "wal_level=logical"]
        command = [programs / "postgres", "-D", "data", "-h", HOST, "-p", str(port), "-k", "", "-F", *awkward]
        with running(command, folder, port, signal.SIGQUIT, **owner) as server:
            is_ready = [programs / "pg_isready", "-q", "-h", HOST, "-p", str(port)]
            server.wait_until(lambda: subprocess.run(is_ready).returncode == 0)
            yield server


def connect(server, database):
    return psycopg.connect(
        host=HOST, port=server.port, user="team", password=POSTGRES_PASSWORD, dbname=database, autocommit=True
    )


@contextmanager
def seaweedfs(folder):
    weed = program("weed", Path(__file__).parents[1] / ".servers" / "bin")
    credentials = [{"accessKey": S3_KEY_ID, "secretKey": S3_SECRET}]
    team = {"name": "team", "credentials": credentials, "actions": ["Admin", "Read", "List", "Write"]}
    (folder / "keys.json").write_text(json.dumps({"identities": [team]}))
    names = [f"{part}.port{kind}" for part in ("s3", "master", "volume", "filer") for kind in ("", ".grpc")]
    ports = free_ports(len(names))
    command = [
        *(weed, "server", "-dir=.", f"-ip={HOST}", f"-ip.bind={HOST}", "-master.telemetry=false"),
        *("-s3", "-s3.config=keys.json", "-s3.port.iceberg=0", "-s3.localSocket=s3.sock"),
        *("-filer.localSocket=filer.sock", "-master.volumeSizeLimitMB=16", "-volume.max=100"),
        "-volume.minFreeSpace=10MiB",
        *(f"-{name}={port}" for name, port in zip(names, ports, strict=True)),
    ]
    environment = {"HOME": str(folder), "TMPDIR": str(folder)}
    try:
        with running(command, folder, ports[0], env=environment) as server:
            yield server
    finally:
        for name, port in zip(names, ports, strict=True):
            Path(f"/tmp/seaweedfs-{name.split('.')[0]}-grpc-{port}.sock").unlink(missing_ok=True)


def admit_team(mlflow_server):
    """As an ordinary user, who may change only what it has made."""
    mlflow_server.wait_until(lambda: answers(f"{mlflow_server.url}/health"))
    user = {"username": "team", "password": MLFLOW_PASSWORD}
    address = f"{mlflow_server.url}/api/2.0/mlflow/users/create"
    httpx.post(address, json=user, auth=("admin", MLFLOW_PASSWORD), trust_env=False, timeout=60).raise_for_status()


@contextmanager
def mlflow(folder):
    (port,) = free_ports(1)
    (folder / "auth.ini").write_text(
        "[mlflow]\ndefault_permission = READ\ndatabase_uri = sqlite:///auth.db\nadmin_username = admin\n"
        "authorization_function = mlflow.server.auth:authenticate_request_basic_auth\nauth_cache_ttl_seconds = 600\n"
    )
    environment = os.environ | {
        "MLFLOW_AUTH_CONFIG_PATH": "auth.ini",
        "MLFLOW_AUTH_ADMIN_PASSWORD": MLFLOW_PASSWORD,
        "MLFLOW_FLASK_SERVER_SECRET_KEY": "only signs the sign-up form",
        "MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false",
    }
    command = [
        *(sys.executable, "-P", "-m", "mlflow", "server", "--app-name", "basic-auth", "--workers", "1"),
        *("--host", HOST, "--port", str(port), "--backend-store-uri", "sqlite:///mlflow.db"),
        *("--artifacts-destination", str(folder / "artifacts")),
    ]
    with running(command, folder, port, env=environment) as server:
        yield server
