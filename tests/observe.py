"""Looks at Thawline from outside: through a real server on loopback, and in the files of a home."""

import os
import socket
import subprocess
import sys
import time
from contextlib import contextmanager
from pathlib import Path

import httpx
import polars as pl
import pytest


@contextmanager
def served(project, token="", workers=1):
    """A client of `thawline serve`, whose process is the client's `server`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [
        Path(sys.executable).with_name("thawline"),
        "serve",
        project,
        "--port",
        str(port),
        "--workers",
        str(workers),
    ]
    with subprocess.Popen(command, env=os.environ | {"THAWLINE_TOKEN": token}) as server:
        try:
            with httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=60) as client:
                eventually(lambda: client.get("/health").is_success)
                client.server = server
                yield client
        finally:
            server.kill()


def eventually(holds, seconds=90):
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        try:
            if holds():
                return
        except httpx.ConnectError:
            pass
        time.sleep(0.1)
    pytest.fail("it did not happen in time")


def ask(client, **question):
    return client.post("/recommend", json=question).raise_for_status().json()


def files_that_mention(home, text):
    def content(path):
        if path.suffix == ".parquet":
            return str(pl.read_parquet(path, glob=False).rows()).encode()
        return path.read_bytes()

    return [path for path in home.rglob("*") if path.is_file() and text.encode() in content(path)]


def post(client, **rows):
    """The counts that are not 0."""
    return {name: count for name, count in client.post("/events", json=rows).raise_for_status().json().items() if count}


def items_for(client, user, k=50):
    return [row["item"] for row in ask(client, users=[user], k=k)["results"]]


def stored_ids(thawline, project):
    return thawline("sql", project, "SELECT event_id FROM posted_events ORDER BY sequence").table["event_id"].to_list()
