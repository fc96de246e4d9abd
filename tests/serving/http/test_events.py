"""Posts to real servers on loopback: what the next answer knows, and what survives a fault."""

import asyncio
import itertools
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import polars as pl
import psutil
import pytest
from observe import ask, eventually, files_that_mention, items_for, post, served, stored_ids
from planted import stocked_shop

from thawline.serving import load
from thawline.serving.batch import batch_path
from thawline.serving.http import lane
from thawline.serving.registry.versions import Registry


def connections_to_each_worker(client):
    """Keeps opening connections until every worker has taken one."""
    workers = [each for each in psutil.Process(client.server.pid).children() if "spawn_main" in str(each.cmdline())]
    found = {}

    def has_all():
        new = httpx.Client(base_url=client.base_url, headers=client.headers, trust_env=False, timeout=60)
        address = new.get("/health").extensions["network_stream"].get_extra_info("client_addr")
        owner = next(each for each in workers if address in [tuple(one.raddr) for one in each.net_connections()])
        if found.setdefault(owner, new) is not new:
            new.close()
        return len(found) == len(workers)

    eventually(has_all)
    return found


@contextmanager
def under_load(client):
    """Yields the IDs of the acknowledged events, and every status. Each visitor must not get what they just had."""
    acknowledged, statuses, done, numbers = [], [], threading.Event(), itertools.count()

    def visit():
        with httpx.Client(base_url=client.base_url, trust_env=False, timeout=60) as own:
            while not done.wait(0.03):
                user = f"visitor-{next(numbers)}"
                try:
                    posted = own.post("/events", json={"events": [{"user": user, "item": "jazz-3", "event_id": user}]})
                    acknowledged.extend([user] * posted.is_success)
                    answer = own.post("/recommend", json={"users": [user], "k": 50})
                    statuses.extend([posted.status_code, "stale" if '"jazz-3"' in answer.text else answer.status_code])
                except httpx.TransportError:
                    statuses.append("cut")

    visitors = [threading.Thread(target=visit) for _ in range(3)]
    for each in visitors:
        each.start()
    try:
        eventually(lambda: len(acknowledged) > 10)
        yield acknowledged, statuses
    finally:
        done.set()
        for each in visitors:
            each.join()


@pytest.mark.server
def test_a_post_to_one_worker_counts_in_the_next_answer_of_every_route(home, thawline, tmp_path):
    project = stocked_shop(tmp_path)
    thawline("run", project)
    with served(project, token="secret", workers=2) as client:
        assert client.post("/events", json={}).status_code == 401
        client.headers["Authorization"] = "Bearer secret"
        workers = connections_to_each_worker(client)
        one, other = workers.values()

        click = {"user": "ann", "item": "jazz-1", "event_id": "e1"}
        assert post(one, events=[click, click]) == {"events": 1, "duplicates": 1}
        assert post(other, events=[click]) == {"duplicates": 1}
        first, *rest = items_for(other, "ann", k=5)
        assert {item[:4] for item in (first, *rest)} == {"jazz"}

        launch = {"item": "launch", "title": "New", "genre": "jazz", "stock": 3}
        counts = post(other, items=[launch, {"item": first, "stock": 0}], users=[{"user": "bob", "club": "metal"}])
        assert counts == {"items": 2, "users": 1}
        listed = items_for(one, "ann")
        assert ("launch" in listed, first in listed, "jazz-1" in listed) == (True, False, False)
        assert one.post("/similar", json={"item": "launch", "k": 1}).json()["results"][0]["route"] == "profile"

        assert load("records").recommend(["ann"], k=50)["item"].to_list() == listed
        assert thawline("recommend", project, "--user", "ann", "-k", 50).table["item"].to_list() == listed
        thawline("promote", project, Registry("records").find().number)
        batch = pl.read_parquet(batch_path("records"), glob=False)
        assert (batch.filter(user="ann")["item"].to_list(), len(batch.filter(user="bob"))) == (listed[:10], 10)
        assert 'thawline_posted_total{as="duplicates"} 2.0' in one.get("/metrics").text

        first_page = items_for(one, "metal-fan-1", k=4)
        clicks = [{"user": "metal-fan-1", "item": item} for item in first_page[:2]]
        ranking = [row["item"] for row in ask(one, users=["metal-fan-1"], k=8, events=clicks)["results"]]
        second_page = ask(other, users=["metal-fan-1"], k=4, offset=4, events=clicks)["results"]
        assert [row["item"] for row in second_page] == [item for item in ranking if item not in first_page][:4]

        explained = one.post("/similar", json={"item": "launch", "k": 1, "explain": True}).json()["results"][0]
        printed = thawline("similar", project, "--item", "launch", "-k", 1, "--explain").table.row(0, named=True)
        for row in (explained, printed):
            assert row["because"] == "Similar to “New”. Both have the same genre: jazz."
            assert (row["because_item"], row["because_feature"], row["because_value"]) == ("launch", "genre", "jazz")
        assert one.post("/similar", json={"item": list(range(21)), "explain": True}).status_code == 422

        sound = {"user": "cy", "item": "jazz-2"}
        for body, status, words in [
            ({"events": [sound, sound | {"time": "soon"}]}, 422, "events: Row 2: no valid time"),
            ({"events": [sound, sound | {"event_id": "x"}, {"user": "cy"}]}, 422, "events: Row 3 has no column 'item'"),
            ({"events": [sound], "items": [launch, {"item": " ", "stock": 1}]}, 422, "items: Row 2: no item"),
            ({"events": [sound] * 10_001}, 422, "events"),
            ({"events": [sound | {"note": "x" * 3_000_000}]}, 413, "body"),
        ]:
            answer = one.post("/events", json=body)
            assert (answer.status_code, words in answer.json()["detail"]) == (status, True), answer.text
        assert one.post("/events", content="{}", headers={"Origin": "http://elsewhere.example"}).status_code == 415
        assert stored_ids(thawline, project) == ["e1"]

        Path("gone.csv").write_text("user\nann\nbob\n")
        thawline("forget", project, "--users", "gone.csv")
        assert post(one, events=[click | {"event_id": "e2"}], users=[{"user": "bob", "club": "jazz"}]) == {
            "left_out": 2
        }
        assert files_that_mention(home, '"ann"') == files_that_mention(home, '"bob"') == []

        next(iter(workers)).kill()
        eventually(lambda: items_for(other, "ann") == items_for(other, "someone else"))
        eventually(
            lambda: len(psutil.Process(client.server.pid).children()) == 3 and not next(iter(workers)).is_running()
        )
        for each in (one, other):
            each.close()


@pytest.mark.server
def test_no_acknowledged_event_is_lost_to_a_night_a_rollback_or_a_kill(home, thawline, tmp_path):
    project = stocked_shop(tmp_path, keep={"days": 1e-9}, gate={"margin": 1})
    thawline("run", project)
    first = Registry("records").find().number
    with served(project, workers=2) as client, under_load(client) as (acknowledged, statuses):
        thawline("run", project)
        for version in (Registry("records").resolve(model="popularity").number, first):
            thawline("promote", project, version)
            eventually(lambda version=version: ask(client, users=["x"])["version"] == version)
        assert set(statuses) == {200}

        server = psutil.Process(client.server.pid)
        workers = server.children()
        for process in (server, workers[-1]):  # the other must end by itself
            process.kill()
        eventually(lambda: all(is_over(each) for each in workers))
    assert set(acknowledged) <= set(stored_ids(thawline, project))
    lists = load("records").recommend(acknowledged, k=50)
    assert (lists["user"].n_unique(), "jazz-3" in lists["item"]) == (len(acknowledged), False)


def is_over(process):
    with suppress(psutil.NoSuchProcess):
        return process.status() == psutil.STATUS_ZOMBIE
    return True


@pytest.mark.server
def test_a_full_disk_refuses_posts_and_keeps_answering(small_disk, thawline, tmp_path):
    project = stocked_shop(tmp_path)
    thawline("run", project)
    with served(project) as client:
        post(client, events=[{"user": "ann", "item": "jazz-1", "event_id": "before"}])
        with suppress(OSError), (small_disk / "ballast").open("wb", buffering=0) as ballast:
            while True:
                ballast.write(bytes(4096))
        refused = client.post("/events", json={"events": [{"user": "ann", "item": "jazz-2", "event_id": "during"}]})
        assert (refused.status_code, "disk is full" in refused.text) == (507, True)
        assert {"jazz-1", "jazz-2"} & set(items_for(client, "ann")) == {"jazz-2"}
        (small_disk / "ballast").unlink()
        post(client, events=[{"user": "ann", "item": "jazz-3", "event_id": "after"}])
    assert stored_ids(thawline, project) == ["before", "after"]


def test_a_lane_joins_the_jobs_that_wait_and_refuses_more_than_it_can_hold(monkeypatch):
    monkeypatch.setattr(lane, "MOST_WAITING", 3)
    calls, started, go_on = [], threading.Event(), threading.Event()

    def work(tasks):
        started.set()
        go_on.wait()
        calls.append(tasks)
        return [ValueError() if task == "bad" else task for task in tasks]

    async def flood():
        own = lane.Lane()
        jobs = [asyncio.create_task(own.run(work, "slow"))]
        await asyncio.to_thread(started.wait)
        jobs += [asyncio.create_task(own.run(work, *job)) for job in (("a", 1), ("alone", None), ("bad", 1))]
        await asyncio.sleep(0)
        with pytest.raises(lane.OverloadedError):
            await own.run(work, "one too many")
        go_on.set()
        return await asyncio.gather(*jobs, return_exceptions=True)

    *results, failure = asyncio.run(flood())
    assert (results, type(failure)) == (["slow", "a", "alone"], ValueError)
    assert calls == [["slow"], ["a", "bad"], ["alone"]]
