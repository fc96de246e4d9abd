"""Two servers that share a journal in PostgreSQL. Each has a home of its own, as on two hosts."""

import shutil
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import servers
from observe import eventually, items_for, post, served, stored_ids
from planted import stocked_shop, two_genres

from thawline.serving.live.database import DATABASE


def test_two_servers_on_one_database_agree(database, postgres_server, home, thawline, tmp_path, monkeypatch):
    monkeypatch.setenv(DATABASE, database.address)
    project = stocked_shop(tmp_path, two_genres(timed=True), models={"popularity": {"half_life": 1}})
    thawline("run", project)
    with ExitStack() as stack, ThreadPoolExecutor(8) as threads:
        one = stack.enter_context(served("records"))
        with monkeypatch.context() as elsewhere:
            elsewhere.setenv("THAWLINE_HOME", str(shutil.copytree(home, tmp_path / "another home")))
            other = stack.enter_context(served("records"))

        def visit(number):
            event = {"user": f"visitor-{number // 2}", "item": f"jazz-{number // 2 % 7}", "event_id": number // 2}
            counts = post((one, other)[number % 2], events=[event])
            assert event["item"] not in items_for((other, one)[number % 2], event["user"])
            return counts

        assert list(threads.map(visit, range(80))).count({"duplicates": 1}) == 40
        post(one, items=[{"item": "jazz-0", "stock": 0}])
        assert items_for(one, "x") == items_for(other, "x")
        assert set(items_for(other, "x", k=6)) == {f"jazz-{album}" for album in range(1, 7)}

        def served_to(user):
            return len(thawline("sql", project, f"SELECT DISTINCT request_id FROM served WHERE user = '{user}'").table)

        eventually(lambda: served_to("visitor-0") == 2)
        Path("gone.csv").write_text("user\nvisitor-0\n")
        thawline("forget", project, "--users", "gone.csv")
        assert post(other, events=[{"user": "visitor-0", "item": "jazz-9"}]) == {"left_out": 1}
        assert sorted(map(int, stored_ids(thawline, project))) == list(range(1, 40))
        items_for(other, "visitor-0"), items_for(other, "a\0b"), items_for(other, "last")
        eventually(lambda: served_to("last"))
        assert not database.connection.execute("SELECT 1 FROM thawline_served WHERE user_id = 'visitor-0'").fetchall()
        assert not list(home.rglob("journal.db"))

        name, late = database.connection.info.dbname, {"events": [{"user": "late", "item": "jazz-9"}]}
        with servers.connect(postgres_server, "postgres") as admin:
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS false")
            admin.execute("SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = %s", [name])
            assert (other.post("/events", json=late).status_code, len(items_for(other, "x", k=5))) == (503, 5)
            assert other.get("/health").json()["status"] == "behind"
            admin.execute(f"ALTER DATABASE {name} ALLOW_CONNECTIONS true")
        assert post(other, **late) == {"events": 1}
        eventually(lambda: "jazz-9" not in items_for(one, "late"))
        eventually(lambda: served_to("x") == 4)  # one of them while the database was down

    monkeypatch.setenv(DATABASE, f"postgresql://team:{servers.MARK}%zz@{servers.HOST}/events")
    assert servers.MARK not in thawline("recommend", project, "--user", "x", status=2).err
