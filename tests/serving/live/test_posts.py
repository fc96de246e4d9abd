"""What runs and refreshes make of posts. The posts go straight to the journal, as a server would store them."""

import os
import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import polars as pl
import pytest
from observe import files_that_mention
from planted import START, events, stocked_shop, two_genres
from polars.testing import assert_frame_equal

from thawline.serving import load
from thawline.serving.live.journal import KINDS, Journal
from thawline.serving.live.posts import read_post
from thawline.serving.registry.readings import live_readings
from thawline.warehouse.errors import UserError
from thawline.warehouse.ingest.posted import unexported
from thawline.warehouse.storage.forgotten import Forgotten
from thawline.warehouse.storage.snapshots import Warehouse
from thawline.warehouse.tables import GUEST, IS_POSTED

LATER = START + timedelta(days=30)
TABLES = two_genres(timed=True)


def post(**rows):
    Journal("records").append(read_post(load("records").fitted, rows), Forgotten.load())


def click(user, item, minutes):
    return {"user": user, "item": item, "time": (LATER + timedelta(minutes=minutes)).isoformat()}


def with_rows(*rows):
    added = events([row[:2] for row in rows], time=[LATER + timedelta(minutes=row[2]) for row in rows])
    return replace(TABLES, interactions=pl.concat([TABLES.interactions, added]))


def clicks_of(user):
    """As many as the live state has."""
    return len(load("records").fitted.encoded.queries(pl.Series([user])).events)


def on_offer(where=None):
    return set(load("records").recommend(["x"], k=50, where=where)["item"])


def test_each_event_is_learned_once_whether_or_not_a_file_brings_it_and_the_journal_empties(home, thawline, tmp_path):
    settings = {"keep": {"days": 1e-9}, "gate": {"margin": 1}}
    project = stocked_shop(tmp_path, TABLES, **settings)
    thawline("run", project)
    post(events=[click("ann", "jazz-1", 1), click("ann", "jazz-2", 2), click("bob", "metal-1", 3)])
    stocked_shop(tmp_path, with_rows(("ann", "jazz-1", 1)), **settings)
    assert "2 posted, 1 posted and also exported" in thawline("run", project).err
    assert "bob" in load("records").fitted.encoded.encoder.vocabulary.users
    assert not any(list(Journal("records").entries(kind, 0)) for kind in KINDS)
    assert (clicks_of("ann"), clicks_of("bob")) == (2, 1)
    thawline("run", project)
    assert len(thawline("versions", project).table) == 4  # a night with no new posts trains nothing

    post(events=[click("ann", "jazz-3", 4)])
    stocked_shop(tmp_path, with_rows(("ann", "jazz-1", 1), ("ann", "jazz-2", 2.005)), **settings)
    thawline("run", project, "--no-promote")
    thawline("promote", project, 5)
    thawline("refresh", project)
    thawline("promote", project, 1)
    assert (clicks_of("ann"), clicks_of("bob")) == (3, 1)

    Path("gone.csv").write_text("user\nbob\n")
    assert "Erased 1 known" in thawline("forget", project, "--users", "gone.csv").err
    assert files_that_mention(home, "'bob'") == []


def test_visitors_bots_and_id_only_posts_fail_no_run_and_every_event_stays_in_its_history(home, thawline, tmp_path):
    project = stocked_shop(tmp_path, TABLES, models={"popularity": {}})
    thawline("run", project)
    post(events=[click(f"cookie-{n}", f"jazz-{n + step}", step) for n in range(15) for step in range(2)])
    post(users=[{"user": f"signup-{n}"} for n in range(600)], items=[{"item": "jazz-1", "stock": 0}])
    post(items=[{"item": f"draft-{n}", "stock": 0} for n in range(100)])
    thawline("run", project)
    assert clicks_of("cookie-3") == 2
    assert "cookie-3" in load("records").fitted.encoded.encoder.vocabulary.users

    customers, purchased = TABLES.users["user"].head(20).to_list(), "metal-1"
    post(events=[click(customer, purchased, 2) for customer in customers])
    scores_before = load("records").recommend(["stranger"], k=50).select("item", "score")
    post(events=[click(f"bot-{n}", f"metal-{2 + n % 3}", 2) for n in range(500)])
    assert "500 posted and quarantined (burst of new IDs)" in thawline("refresh", project).err
    model = load("records")
    assert_frame_equal(model.recommend(["stranger"], k=50).select("item", "score"), scores_before)
    assert purchased not in model.recommend(customers, k=50)["item"]
    assert "metal-2" not in model.recommend(["bot-0"], k=50)["item"]

    post(events=[click("flooder", "metal-9", 3)] * 3_000)
    thawline("run", project)
    trained_rows = Warehouse("records").require("split").table()
    assert not trained_rows["user"].str.starts_with("bot-").any()
    assert len(trained_rows.filter(user="flooder")) < 10
    assert (clicks_of("bot-7"), clicks_of("flooder")) == (1, 3_000)
    query = "SELECT count(quarantine_reason) AS count FROM posted_events WHERE user LIKE 'bot-%'"
    assert thawline("sql", project, query).table["count"].to_list() == ["500"]


def test_a_damaged_load_replaces_no_post_even_if_a_refresh_accepted_its_start(home, thawline, tmp_path):
    project = stocked_shop(tmp_path, TABLES, models={"popularity": {}})
    thawline("run", project)
    rows = [("ann", "jazz-1", 1), *((user.upper(), "jazz-1", 1) for user in TABLES.users["user"][:20])]
    post(events=[click(*row) for row in rows])
    thawline("refresh", stocked_shop(tmp_path, with_rows(rows[0]), models={"popularity": {}}))
    assert "ann" not in live_readings("records").table("posted_events")["user"]
    stocked_shop(tmp_path, with_rows(*rows), models={"popularity": {}})
    assert "log.csv is set aside: 20 of its 21 users are known" in thawline("run", project, status=2).err
    assert (clicks_of("ann"), clicks_of("JAZZ-FAN-0")) == (1, 1)
    thawline("run", project, "--accept-data")
    assert (clicks_of("ann"), clicks_of("JAZZ-FAN-0")) == (1, 1)


def test_an_exported_event_id_replaces_its_post_and_the_window_applies_to_posts(home, thawline, tmp_path):
    def export(*rows):
        log = with_rows(*(row[:3] for row in rows)).interactions.select("user", "item", "time")
        event_ids = [None] * len(TABLES.interactions) + [row[3] for row in rows]
        log.with_columns(event_id=pl.Series(event_ids, dtype=pl.String)).write_csv(project.with_name("log.csv"))

    project = stocked_shop(tmp_path, TABLES, interactions={"window": "90d"}, models={"popularity": {}})
    thawline("run", project)
    post(events=[click("ann", "jazz-1", 1) | {"event_id": "e1"}, click("bob", "jazz-1", 1) | {"event_id": "e2"}])
    post(events=[click("cy", "jazz-1", 1) | {"time": "2020-01-01T00:00:00Z"}, click("di", "jazz-1", -60 * 24 * 60)])
    assert (clicks_of("cy"), clicks_of("di")) == (0, 1)
    export(("ann", "jazz-1", 1.05, "e1"), ("eve", "jazz-1", 1, "e2"))
    thawline("refresh", project, "--set", "interactions.window=45d")
    assert (clicks_of("ann"), clicks_of("bob")) == (1, 1)
    assert live_readings("records").table("posted_events")["user"].to_list() == ["bob"]


def test_an_export_supersedes_only_the_posts_that_are_older(home, thawline, tmp_path):
    def export(stock, modified_at=None):
        project = stocked_shop(tmp_path, TABLES, stock, models={"popularity": {}})
        if modified_at:
            os.utime(project.with_name("items.csv"), (modified_at, modified_at))
        return project

    project, start = export({"jazz-1": 5}), time.time()
    thawline("run", project)
    export({"jazz-1": 3})
    post(items=[{"item": "jazz-1", "stock": 0}, {"item": "jazz-2", "stock": 1}])
    thawline("refresh", project)
    assert on_offer() & {"jazz-1", "jazz-2"} == {"jazz-2"}
    thawline("refresh", export({"jazz-1": 2, "jazz-2": 0}, modified_at=start))  # delivered late
    assert on_offer() & {"jazz-1", "jazz-2"} == {"jazz-2"}
    thawline("refresh", export({"jazz-1": 9, "jazz-2": -1}))
    assert on_offer() & {"jazz-1", "jazz-2"} == {"jazz-1"}
    thawline("refresh", export({"jazz-1": 2, "jazz-2": 0}))  # the content of an earlier snapshot
    assert on_offer() & {"jazz-1", "jazz-2"} == {"jazz-1"}


def test_a_posted_cell_holds_until_the_file_changes_that_cell(home, thawline, tmp_path):
    def refresh(stock, *added):
        items = pl.concat(
            [
                TABLES.items,
                *(pl.DataFrame([(each, "Filed", "metal")], TABLES.items.schema, orient="row") for each in added),
            ]
        )
        thawline("refresh", stocked_shop(tmp_path, replace(TABLES, items=items), stock))

    project = stocked_shop(tmp_path, TABLES)
    thawline("run", project)
    launch = {"item": "launch", "title": "Posted", "genre": "jazz", "stock": 1}
    post(items=[launch | {"stock": 0}, {"item": "jazz-1", "stock": 0}, {"item": "launch", "stock": 7}])
    post(items=[{"item": "jazz-2", "Stock": 0}])
    post(items=[{"item": f"metal-{album}", "stock": stock} for album, stock in enumerate([1, 1, "sold out"])])
    watched = {"launch", "jazz-1", "jazz-2"}
    assert on_offer() & watched == {"launch"}
    refresh({"jazz-5": 2})
    assert on_offer() & watched == {"launch"}
    refresh({"jazz-1": 9})
    assert on_offer("genre = 'jazz'") & watched == {"launch", "jazz-1"}
    refresh({}, "launch")
    assert (on_offer("genre = 'jazz'") & watched, on_offer("title = 'Filed'")) == ({"jazz-1"}, {"launch"})
    refresh({})
    assert on_offer() & watched == {"jazz-1"}


def test_posts_are_read_by_the_projects_rules_today_and_on_later_nights(home, thawline, tmp_path):
    log = {"session": "visit", "event": {"column": "type", "weights": {"view": 1, "buy": 3}}, "window": "90d"}
    project = stocked_shop(tmp_path, TABLES, interactions=log, models={"popularity": {}})
    TABLES.interactions.select("user", "item", "time", visit="user", type=pl.lit("view")).write_csv(
        project.with_name("log.csv")
    )
    thawline("run", project)
    with pytest.raises(UserError, match="events: Row 2: event type 'steal'"):
        post(events=[{"user": "ann", "item": "jazz-1"}, {"user": "ann", "item": "jazz-1", "type": "steal"}])
    with pytest.raises(UserError, match=r"items: Row 2: .*available"):
        post(items=[{"item": "jazz-1", "title": "T"}, {"item": "jazz-1", "stock": "lots"}])
    post(
        events=[
            {"user": f"today-{n}", "item": f"jazz-{n}", "time": None, "type": "buy" if n else None} for n in range(15)
        ]
    )
    post(events=[{"visit": "abc", "item": "jazz-1"}, {"user": "bot", "item": "jazz-1"}])
    assert clicks_of("bot") == 1
    thawline("refresh", project, "--set", "interactions.where=user <> 'bot'")
    rows = live_readings("records").table("interactions")
    assert (len(rows), clicks_of("bot")) == (len(TABLES.interactions) + 16, 0)
    assert rows.filter(IS_POSTED).sort("user").select("user", "weight").rows()[:3] == [
        (f"{GUEST}abc", 1),
        ("today-0", 1),
        ("today-1", 3),
    ]


def test_a_new_exported_row_stands_for_a_post_of_its_own_type_in_a_log_with_no_times():
    view, buy = (events([("ann", "milk")], weight=weight) for weight in (1.0, 3.0))
    posted = buy.with_columns(has_own_time=False, has_any_weight=False, sequence=1)
    assert unexported(posted, pl.concat([buy, view]).lazy(), view.lazy()).is_empty()


@pytest.mark.parametrize(("has_any_weight", "left"), [(True, 0), (False, 1)])
def test_a_post_with_no_type_or_amount_is_matched_by_a_row_of_any_weight(has_any_weight, left):
    row = events([("ann", "milk")], weight=3.0)
    posted = row.with_columns(weight=1.0, has_own_time=False, has_any_weight=has_any_weight, sequence=1)
    assert len(unexported(posted, row.lazy(), row.clear().lazy())) == left


NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)


@pytest.mark.parametrize(
    ("posted", "has_own_time", "exported", "earlier", "left"),
    [
        ([0, 0, 0], True, [0], [], 2),
        ([0.7, 59.5], True, [0, 60], [], 0),  # an export that cuts or rounds to the second
        ([0, 30], True, [0, 90], [], 1),
        ([0, 30], False, [-200, 290], [], 0),  # the shop's own clock
        ([0], False, [700], [], 1),
        ([0, 5_000], True, [-43_200], [], 1),  # only a date
        ([30], False, [0], [0], 1),  # that row stood for another post last night
        ([0], True, [0], [0], 0),  # posted after it was exported
        ([None, None], False, [None, None], [None], 1),
    ],
)
def test_one_exported_row_stands_for_one_posted_event(posted, has_own_time, exported, earlier, left):
    def rows(seconds):
        times = [None if each is None else NOON + timedelta(seconds=each) for each in seconds]
        return events([("ann", "milk")] * len(times), time=times)

    posts = rows(posted).with_columns(has_own_time=has_own_time, has_any_weight=False, sequence=pl.int_range(pl.len()))
    others = rows(posted).with_columns(weight=5.0)  # of another type
    assert len(unexported(posts, pl.concat([rows(exported), others]).lazy(), rows(earlier).lazy())) == left
