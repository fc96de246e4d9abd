"""A real server's limits on memory and time, and what it makes of odd requests."""

import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
from observe import ask, served
from planted import two_genres, write_project

HALF_A_BODY = b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Length: 100\r\n\r\n{"
MEGABYTE = 2**20


def stall(client, sent):
    connection = socket.create_connection(("127.0.0.1", client.base_url.port), timeout=40)
    connection.sendall(sent)
    return connection


@pytest.mark.server
@pytest.mark.skipif(not Path("/proc/self/status").exists(), reason="peak memory is read from /proc")
def test_the_largest_requests_at_once_take_bounded_memory(home, thawline, tmp_path):
    models = {"kper": {"epochs": 1}, "agnn": {"epochs": 1}, "blend": {"trees": 3}}
    project = write_project(tmp_path, two_genres(), models=models)
    thawline("run", project, "--set", "items=")
    thawline("promote", project, thawline("versions", project).table.filter(model="blend")["version"].item())
    unknown = [f"x{number}" for number in range(100_000)]
    with served(project) as client, ThreadPoolExecutor(8) as threads:
        at_rest = psutil.Process(client.server.pid).memory_info().rss
        answers = list(threads.map(lambda _: ask(client, users=["jazz-fan-0"], among=unknown), range(8)))
        assert [len(answer["results"]) for answer in answers] == [10] * 8
        scattered = [{"user": "x", "item": "jazz-1", f"key{number}": 1} for number in range(2_000)]
        refused = client.post("/recommend", json={"users": ["x"], "events": scattered})
        peak = Path(f"/proc/{client.server.pid}/status").read_text().split("VmHWM:")[1].split()[0]
    assert int(peak) * 1024 - at_rest < 2_000 * MEGABYTE
    assert (refused.status_code, refused.json()["detail"][:6]) == (422, "events")


@pytest.mark.server
def test_neither_stalled_clients_nor_a_flood_hold_up_others_or_the_exit(home, thawline, tmp_path):
    project = write_project(tmp_path, two_genres())
    thawline("run", project)
    with served(project) as client, ExitStack() as open_sockets:
        beginnings = [b"", b"POST /recom", HALF_A_BODY, b"GET /health HTTP/1.1\r\nHost: localhost\r\n\r\nGET /hea"]
        stalled = [open_sockets.enter_context(stall(client, sent)) for sent in beginnings * 50]
        assert len(ask(client, users=["x"])["results"]) == 10
        for connection in stalled:
            with suppress(ConnectionResetError):
                while connection.recv(65_536):  # raises TimeoutError if the server keeps it open
                    pass

        body = b'{"users": ["x"], "events": [{"user": "x", "item": "jazz-1"}]}'
        head = b"POST /recommend HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\nContent-Length: %d"
        with ExitStack() as flood:
            sent = [flood.enter_context(stall(client, head % len(body) + b"\r\n\r\n" + body)) for _ in range(600)]
            assert {each.recv(12)[-3:] for each in sent} == {b"200", b"503"}

        open_sockets.enter_context(stall(client, HALF_A_BODY))
        time.sleep(0.5)
        client.server.terminate()
        assert client.server.wait(timeout=12) in (0, -signal.SIGTERM)


@pytest.mark.server
def test_a_token_may_come_in_any_case_and_a_broken_key_gets_a_422(home, thawline, tmp_path):
    project = write_project(tmp_path, two_genres())
    thawline("run", project)
    with served(project, token="secret") as client:
        assert client.get("/openapi.json").json()["components"]["securitySchemes"]["HTTPBearer"]["scheme"] == "bearer"
        for header, status in (("bearer secret", 200), ("BEARER secret", 200), ("Bearer SECRET", 401), ("secret", 401)):
            answer = client.post("/recommend", json={"users": ["x"]}, headers={"Authorization": header})
            assert answer.status_code == status
        headers = {"Authorization": "Bearer secret", "Content-Type": "application/json"}
        for body in (
            r'"users": [{"user": "x", "\ud800": 1}]',
            r'"users": ["x"], "max_per": {"\ud800": 1}',
            r'"users": ["x"], "\ud800": 1',
            r'"users": [{"user": "x", "club": ["\ud800"]}]',
            r'"users": ["x"], "where": [{"column": "genre", "value": "\ud800"}]',
        ):
            assert client.post("/recommend", content=f"{{{body}}}", headers=headers).status_code == 422
