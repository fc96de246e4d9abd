"""A shop's week with placements and an experiment: every route, the served log, the verdict, the report and erasure."""

import time
from dataclasses import replace

import polars as pl
import pytest
from observe import ask, eventually, files_that_mention, post, served
from planted import two_genres, write_project

from thawline.serving import load
from thawline.serving.batch import batch_path
from thawline.serving.live.database import Database
from thawline.serving.live.served import ServedList, ServedLog
from thawline.serving.registry.series import Series
from thawline.serving.registry.versions import Registry
from thawline.warehouse.storage.forgotten import Forgotten

PLACEMENTS = {
    "home": {
        "k": 4,
        "diversity": 0.3,
        "new_item_slots": 1,
        "pin": ["metal-1"],
        "boost": [{"where": "price > 9", "by": 2}],
    },
    "Re-order": {"repeats": "only", "alias": "champion"},
    "email": {"k": 6, "repeats": 2, "batch": True},
}
EXPERIMENT = {"name": "spring", "arms": {"champion": 0.5, "challenger": 0.5}}
FANS = [f"jazz-fan-{number}" for number in range(0, 20, 2)]


def shop(folder, **settings):
    tables = two_genres(timed=True)
    launches = pl.DataFrame({"item": ["new-1", "new-2", "new-3"], "title": "Soon", "genre": "folk"})
    items = pl.concat([tables.items, launches]).with_columns(price=pl.int_range(pl.len()) % 20)
    return write_project(folder / "export", replace(tables, items=items), split={"kind": "mixed"}, **settings)


def rows_of(answer, columns=("user", "rank", "item", "version", "arm")):
    rows = answer["results"] if isinstance(answer, dict) else answer.to_dicts()
    return [tuple(str(row.get(name)) for name in columns) for row in rows]


@pytest.mark.server
def test_placements_and_an_experiment_from_the_refresh_to_the_verdict(home, thawline, tmp_path, monkeypatch):
    thawline("run", shop(tmp_path))
    registry = Registry("records")
    project = shop(tmp_path, placements=PLACEMENTS, experiment=EXPERIMENT, batch={"k": 3, "to": "out/lists.csv"})
    with served(project) as client:
        assert "needs a run or a refresh" in client.post("/recommend", json={"users": ["x"], "placement": "home"}).text
        thawline("refresh", project)
        eventually(lambda: client.post("/recommend", json={"users": ["x"], "placement": "home"}).is_success)
        assert "arm" not in ask(client, users=["x"])["results"][0]  # there is no challenger yet
        challenger = registry.resolve(model="popularity").number
        thawline("promote", project, challenger, "--alias", "challenger")
        eventually(lambda: "arm" in ask(client, users=["x"])["results"][0])

        # Every route gives each user their arm's list.
        words = [word for user in FANS for word in ("--user", user)]
        email = pl.read_parquet(batch_path("records").with_name("recommendations_email.parquet"), glob=False)
        at = email["created_at"][0]
        for name in ("home", "email"):
            expected = load("records").recommend(FANS, placement=name, at=at)
            assert rows_of(ask(client, users=FANS, placement=name, at=at.isoformat())) == rows_of(expected)
        assert rows_of(thawline("recommend", project, *words, "--placement", "email").table) == rows_of(expected)
        assert set(expected.select("arm", "version").rows()) == {
            ("champion", registry.find().number),
            ("challenger", challenger),
        }
        for table in (email, pl.read_csv(tmp_path / "export/out/lists_email.csv")):
            assert sorted(rows_of(table.filter(pl.col("user").is_in(FANS)))) == sorted(rows_of(expected))
        own = expected.filter(arm="challenger")["user"][0]
        assert ask(client, users=[own])["model"] == "popularity"
        for outside in ({"alias": "champion"}, {"placement": "Re-order"}):
            assert rows_of(ask(client, users=[own], **outside), ("version", "arm"))[0] == (
                str(registry.find().number),
                "None",
            )
        assert "arm" not in load("records", version="champion").recommend([own]).columns

        basket = client.post("/together", json={"basket": ["jazz-1"], "user": own, "offset": 2, "k": 3}).json()
        words = "--item", "jazz-1", "--user", own, "--offset", 2, "-k", 3
        assert rows_of(basket, ("rank", "item")) == rows_of(
            thawline("together", project, *words).table, ("rank", "item")
        )
        post(client, items=[{"item": "launch", "title": "Out now", "genre": "metal"}])
        users = client.post("/audience", json={"item": "launch"}).json()
        assert all(row["user"].startswith("metal-fan") for row in users["results"])
        assert rows_of(users) == rows_of(thawline("audience", project, "--item", "launch").table)
        assert client.post("/recommend", json={"users": FANS, "offset": 9_000}).status_code == 422

        # The challenger's users click three times as often. Half of the clicks name their request.
        answer = ask(client, users=[f"visitor-{number}" for number in range(800)], placement="home")
        firsts = [row for row in answer["results"] if row["rank"] == 2]
        clicks = [
            {"user": row["user"], "item": row["item"], "request_id": row["request_id"] if number % 20 < 10 else None}
            for number, row in enumerate(firsts)
            if number % 10 < (6 if row["arm"] == "challenger" else 2)
        ]
        post(client, events=clicks)
        ask(client, users=["secret-customer"], placement="home")
        client.server.terminate()
        client.server.wait()

    query = f"SELECT * FROM served WHERE request_id = '{answer['request_id']}'"
    columns = ("user", "rank", "item", "version", "arm", "chance")
    logged = thawline("sql", project, query).table
    assert sorted(rows_of(logged, columns)) == sorted(rows_of(answer, columns))
    assert (set(logged["placement"]), logged["chance"].count()) == ({"home"}, 800)
    fitted = load("records").fitted
    before, after = (fitted.exploration.beliefs(fitted.encoded, time.time() + hours * 3_600) for hours in (0, 2))
    assert after.mean.min() < before.mean.max()  # the new items were shown, and nobody clicked them

    assert "spring: challenger does better than champion." in thawline("run", project).err
    run = registry.client.get_run(Series(registry, "experiment spring").find().id).data
    assert run.metrics["challenger/rate_low"] < 0.58 < run.metrics["challenger/rate_high"]
    assert run.tags["verdict"] == "challenger does better than champion."
    thawline("report", project)
    page = (tmp_path / "report.html").read_text()
    assert "challenger does better than champion." in page
    assert not any(name in page for name in ("visitor-", "-fan-", "secret"))
    attached = [each.path for version in registry.versions() for each in registry.client.list_artifacts(version.run_id)]
    assert "report.html" in attached

    (tmp_path / "erase.csv").write_text("user\nsecret-customer\njazz-fan-0\n")
    assert files_that_mention(home, "secret-customer")
    assert "never knew" not in thawline("forget", "records", "--users", tmp_path / "erase.csv").err
    assert not files_that_mention(home, "secret-customer")
    assert "jazz-fan-0" not in pl.read_csv(tmp_path / "export/out/lists.csv")["user"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"placements": {"home": {"where": "prize > 1"}}},
            "placement 'home', where: the catalogue has no column 'prize'",
        ),
        (
            {"placements": {"home": {"divercity": 1}}},
            "`placements.home.divercity` is not a setting. Did you mean 'diversity'",
        ),
        ({"placements": {"home": {"boost": [{"wher": "x", "by": 2}]}}}, "Did you mean 'where'"),
        ({"placements": {"../home": {}}}, "needs a name of up to 30"),
        ({"experiment": {"name": "a", "arms": {"champion": 0.9, "b": 0.9}}}, "add up to 1"),
        ({"batch": {"to": "postgresql://me:secret@db/shop"}}, "to must not hold a password"),
        ({"batch": {"to": "log.csv"}}, "which `interactions.path` reads"),
        (
            {"batch": {"to": "days/lists.csv"}, "interactions": {"path": "days/*.csv"}},
            "which `interactions.path` reads",
        ),
        ({"experiment": {"name": "a", "arms": {"champion": 0.5, "3": 0.5}}}, "not a version's number"),
    ],
)
def test_a_mistaken_policy_stops_the_run_before_anything_is_trained(home, thawline, tmp_path, settings, message):
    assert message in thawline("run", shop(tmp_path, **settings), status=2).err
    assert not list(home.rglob("bundle.json"))


def test_the_log_is_read_whole_in_parts_and_trimmed_by_age_and_by_count(home, monkeypatch):
    monkeypatch.setattr("thawline.serving.live.served.ROWS_AT_ONCE", 20)
    log, now = ServedLog(Database("records")), int(time.time() * 1e6)
    times = [now - 86_400_000_000 * (number // 7) for number in range(70)]  # seven lists a day, of one request
    log.append([ServedList(each, "r", "ann", *[None] * 5, 1, '["a"]', None) for each in times], Forgotten({}))
    for days, most, kept in ((30, 100, 70), (4.5, 100, 35), (30, 15, 14), (30, 0, 0)):
        log.trim(days, most)
        assert sum(map(len, log.lists())) == kept


def test_a_trial_changes_no_placement_and_a_batch_replaces_no_other_file(home, thawline, tmp_path):
    project = shop(tmp_path, placements={"home": {"k": 3, "alias": "mistyped"}})
    assert "the alias 'mistyped', which no version has" in thawline("run", project).err
    log = ServedLog(Database("records"))
    log.append([ServedList(int(time.time() * 1e6), "r", "ann", *[None] * 5, 1, '["a"]', None)], Forgotten({}))
    changes = ("keep.lists=0", "placements.home.k=1", "split.seed=1")
    thawline("run", project, "--no-promote", *(word for each in changes for word in ("--set", each)))
    thawline("promote", project, Registry("records").resolve(model="ease").number)
    assert (len(load("records").recommend(["x"], placement="home")), sum(map(len, log.lists()))) == (3, 1)

    (tmp_path / "orders.csv").write_text("user,item\nann,a\n")
    assert "left as it is" in thawline("refresh", project, "--set", "batch.to=orders.csv", status=2).err
    (tmp_path / "erase.csv").write_text("user\njazz-fan-0\n")
    outcome = thawline("forget", project, "--users", "erase.csv", status=1)
    assert ("still has those users" in outcome.err, "champion" in outcome.out) == (True, True)
    assert (tmp_path / "orders.csv").read_text() == "user,item\nann,a\n"
