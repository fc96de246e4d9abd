"""Right answers under default settings, from files to lists, by the command line and `load` alone."""

import time
from dataclasses import replace
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from planted import START, events, two_genres, write_project

from thawline.serving import load

END = START + timedelta(days=30)


def offered(user="stranger", model=None, **question):
    return load("records", model=model).recommend([user], **{"k": 100} | question)["item"].to_list()


def with_rows(tables, rows, listed=()):
    new = pl.DataFrame({"item": list(listed), "title": list(listed), "genre": "jazz"}, schema=tables.items.schema)
    return replace(tables, interactions=pl.concat([tables.interactions, rows]), items=pl.concat([tables.items, new]))


def test_a_rule_blocks_the_items_that_it_names_in_a_catalogue_of_many_files(home, thawline, tmp_path):
    tables, blocked = two_genres(), ["jazz-1", "jazz-7", "metal-2", "metal-11", "metal-19"]
    rule = f"item NOT IN {tuple(blocked)}"
    project = write_project(tmp_path, tables, items={"path": "parts/*.csv", "available": rule})
    (tmp_path / "parts").mkdir()
    for number, part in enumerate(tables.items.iter_slices(3)):
        part.write_csv(tmp_path / f"parts/{number:02}.csv")
    thawline("run", project)
    assert set(offered()) == set(tables.items["item"]) - set(blocked)


def test_an_item_that_has_left_the_catalogue_is_returned_only_with_unlisted(home, thawline, tmp_path):
    tables = two_genres()
    thawline("run", write_project(tmp_path, tables))
    best_seller = offered()[0]
    without = replace(tables, items=tables.items.filter(pl.col("item") != best_seller))
    assert "Warning" not in thawline("run", write_project(tmp_path, without)).err
    assert len(offered()) == 39
    assert offered(among=[best_seller, "never heard of"]) == []
    assert best_seller not in load("records").similar(offered()[0], k=100)["similar"]
    assert offered(items=[best_seller], among=[best_seller]) == [best_seller]

    thawline("promote", "records", 1)
    thawline("run", write_project(tmp_path, without, items={"unlisted": True}))
    assert best_seller in offered()


def test_a_catalogue_that_misses_much_of_the_log_gets_a_warning(home, thawline, tmp_path):
    tables = two_genres(timed=True)
    project = write_project(tmp_path, replace(tables, items=tables.items.filter(genre="jazz")))
    for command in ("run", "refresh"):
        assert "recent rows are of items that the catalogue lacks, such as 'metal-" in thawline(command, project).err


def test_a_condition_on_the_clock_is_judged_again_though_the_files_are_the_same(home, thawline, tmp_path):
    tables, release = two_genres(), datetime.now(UTC) + timedelta(seconds=12)
    released = pl.when(item="jazz-0").then(pl.lit(release)).otherwise(START)
    tables = replace(tables, items=tables.items.with_columns(released=released))
    project = write_project(tmp_path, tables, items={"available": "released::TIMESTAMPTZ <= current_timestamp"})
    thawline("run", project)
    thawline("refresh", project)
    was_early = datetime.now(UTC) < release
    assert "jazz-0" not in offered() or not was_early
    time.sleep(max((release - datetime.now(UTC)).total_seconds(), 0))
    thawline("refresh", project)
    assert "jazz-0" in offered()
    thawline("run", project)
    assert thawline("sql", project, "SELECT count(*) FROM items WHERE _available").table.item() == "40"


def test_a_key_that_a_row_lacks_is_not_an_empty_value(home, thawline, tmp_path):
    tables = two_genres(timed=True)
    tables = replace(tables, items=tables.items.with_columns(stock=(pl.col("item") != "jazz-0").cast(int), price=5))
    thawline("run", write_project(tmp_path, tables, items={"available": "stock > 0"}, models={"kper": {"epochs": 2}}))
    model = load("records", model="kper")

    alone = model.recommend(["jazz-fan-0"])
    together = model.recommend(["jazz-fan-0", {"user": "new", "club": "metal"}]).filter(user="jazz-fan-0")
    assert together["score"].to_list() == pytest.approx(alone["score"].to_list(), abs=1e-5)
    emptied = model.recommend([{"user": "jazz-fan-0", "club": None}])
    assert emptied["score"].to_list() != pytest.approx(alone["score"].to_list(), abs=1e-5)

    items = [{"item": "new-1", "genre": "jazz"}, {"item": "new-2", "genre": "jazz", "stock": 0, "price": 1}]
    items += [{"item": "jazz-0"}, {"item": "jazz-1"}]
    answers = model.recommend(["x"], items=items, among=[row["item"] for row in items])
    assert dict(answers.select("item", "name").rows()) == {"new-1": None, "jazz-1": "Album jazz-1"}
    assert "jazz-1" in model.recommend(["x"], k=100, items=items, where="price = 5")["item"]

    clicks = [{"user": "x", "item": "jazz-1", "time": "2025-02-01"}, {"user": "x", "item": "jazz-2"}]
    assert not {"jazz-1", "jazz-2"} & set(model.recommend(["x"], k=100, events=clicks)["item"])


def test_a_launch_keeps_its_clicks_when_a_request_brings_its_row(home, thawline, tmp_path):
    tables = two_genres()
    thawline("run", write_project(tmp_path, tables))
    rush = events([(f"visitor-{n}", "launch") for n in range(100)])
    thawline("refresh", write_project(tmp_path, with_rows(tables, rush, ["launch"])))
    model = load("records", model="popularity")
    plain = model.recommend(["x"], k=1).select("item", "score").row(0)
    assert plain == ("launch", pytest.approx(100 / 260))
    for genre in ("jazz", "metal"):
        brought = model.recommend(["x"], k=1, items=[{"item": "launch", "title": "L", "genre": genre}])
        assert brought.select("item", "score").row(0) == plain


def test_rows_of_no_weight_move_no_time_or_count(home, thawline, tmp_path):
    buyers = [(f"buyer-{n}", "returned") for n in range(20)]
    tables = with_rows(two_genres(timed=True), events(buyers, time=START), ["returned"])
    kinds = {"column": "kind", "weights": {"buy": 1, "return": 0}}
    settings = {"interactions": {"event": kinds}, "models": {"popularity": {"half_life": 1}}, "split": {"test": "3d"}}
    project = write_project(tmp_path, tables, **settings)
    log = tables.interactions.select("user", "item", "time", kind=pl.lit("buy"))
    returns = events(buyers, time=END + timedelta(days=2)).select("user", "item", "time", kind=pl.lit("return"))

    def outcome(rows):
        rows.write_csv(tmp_path / "log.csv")
        thawline("run", project, "--accept-data")
        parts = thawline("sql", project, "SELECT part, count(*) FROM split WHERE weight > 0 GROUP BY 1 ORDER BY 1")
        return offered(model="popularity"), parts.table.rows()

    without_returns = outcome(log)
    assert without_returns[0][-1] == "returned"
    assert outcome(pl.concat([log, returns])) == without_returns


@pytest.mark.parametrize("ahead", [timedelta(hours=36), timedelta(days=365)])
def test_one_row_that_lies_ahead_is_not_the_present(ahead, home, thawline, tmp_path):
    last_hours = [END - timedelta(seconds=10 * n) for n in range(1000)]
    hit = events([(f"reader-{n}", "hit") for n in range(1000)], time=last_hours)
    tables = with_rows(two_genres(users=400, timed=True), hit, ["hit", "stray"])
    tables = with_rows(tables, events([("wrong clock", "stray")], time=END + ahead))
    settings = {"models": {"popularity": {"half_life": 0.125}}, "split": {"test": "1d"}}
    project = write_project(tmp_path, tables, interactions={"window": "20d"}, **settings)
    thawline("run", project)
    assert offered()[0] == "hit"
    counts = dict(thawline("sql", project, "SELECT part, count(*) FROM split GROUP BY part").table.rows())
    assert int(counts["test"]) == (tables.interactions["time"] > END - timedelta(days=1)).sum()
    assert sum(map(int, counts.values())) == (tables.interactions["time"] >= END - timedelta(days=20)).sum()


def test_a_low_rating_hides_an_item_and_teaches_no_liking(home, thawline, tmp_path):
    tables = two_genres()
    liked = tables.interactions.with_columns(rating=4.0 + pl.int_range(pl.len()) % 2)
    pans = events([(user, "dud") for user in tables.users["user"].head(120)], rating=1.0)
    tables = with_rows(replace(tables, interactions=liked), pans, ["dud"])
    tables = replace(
        tables, schema=replace(tables.schema, interactions=replace(tables.schema.interactions, rating="rating"))
    )
    project = write_project(tmp_path, tables, repeats=True)
    told = thawline("run", project).err
    for model in ("popularity", "ease"):
        assert "dud" not in load("records", model=model).recommend(k=10)["item"]
    assert "dud" not in offered(pans["user"][0])
    assert "120 dislikes (rated under `liked_from`, 3)" in told

    pan = [{"user": "x", "item": "jazz-1", "rating": 2}]
    assert set(offered("x")) - set(offered("x", events=pan)) == {"jazz-1"}
    thawline("run", project, "--set", "interactions.liked_from=1")
    assert offered(model="popularity")[0] == "dud"


def test_a_rare_flag_sets_new_items_apart(home, thawline, tmp_path):
    tables = two_genres(albums=40)
    flagged = tables.items.with_columns(
        genre=pl.lit("music"), live=pl.col("item").is_in(["jazz-1", "jazz-2"]).cast(int)
    )
    tables = replace(tables, items=flagged, knowledge=tables.knowledge.filter(relation="city"))
    models = {"agnn": {"epochs": 2}}
    thawline("run", write_project(tmp_path, tables, items={"numbers": ["live"]}, models=models, checks={"matched": 0}))
    new = [{"item": f"new-{flag}", "genre": "music", "live": flag} for flag in (0, 1)]
    scores = load("records", model="agnn").predict(
        [{"user": "jazz-fan-0", "item": row["item"]} for row in new], items=new
    )
    assert scores["score"][0] != pytest.approx(scores["score"][1], abs=1e-3)


def test_the_route_says_what_the_answer_rests_on(home, thawline, tmp_path):
    thawline("run", write_project(tmp_path, with_rows(two_genres(), events([]), ["unclicked"])))

    def route(model, user, **question):
        return load("records", model=model).recommend([user], k=1, **question)["route"].item()

    assert (route("popularity", "jazz-fan-0"), route("ease", "jazz-fan-0")) == ("popular", "history")
    assert route("ease", "x", events=[{"user": "x", "item": "unclicked"}]) == "popular"


def test_similar_items_share_content_whichever_model_is_asked(home, thawline, tmp_path):
    tables = two_genres()
    composer = pl.format("composer{}", pl.col("item").str.extract(r"(\d+)").cast(int) % 5)
    tables = replace(tables, items=tables.items.with_columns(title=pl.format("{} {}", "genre", composer)))
    models = {"kper": {"epochs": 1, "hops": 0}, "blend": {"without": ["agnn"], "trees": 3}}
    thawline("run", write_project(tmp_path, tables, items={"text": ["title"]}, knowledge=None, models=models))

    def share_alike(model):
        nearest = load("records", model=model).similar(tables.items["item"], k=3).join(tables.items, on="item")
        return (nearest["name"] == nearest["title"]).mean()

    assert share_alike("ease") > 0.6
    assert min(share_alike("blend"), share_alike("kper")) > share_alike("ease") - 0.05


def test_numpy_ids_and_a_name_that_starts_with_a_digit_work(home, thawline, tmp_path):
    tables = two_genres()
    numbers = {item: str(number) for number, item in enumerate(tables.items["item"])}
    log, items = (table.with_columns(pl.col("item").replace(numbers)) for table in (tables.interactions, tables.items))
    thawline(
        "run", write_project(tmp_path, replace(tables, interactions=log, items=items), knowledge=None, name="2025-shop")
    )
    model = load("2025-shop")
    for given in (np.int64(7), np.float64(7), np.array([7], np.uint8), [np.int32(7)], np.str_("7")):
        assert model.similar(given).equals(model.similar(7))


def test_two_project_files_cannot_share_a_name_but_one_may_move(home, thawline, tmp_path):
    first, second = (
        write_project(tmp_path / name, two_genres(albums=albums)) for name, albums in (("a", 20), ("b", 9))
    )
    thawline("run", first)
    for command in (["run", second, "--accept-data"], ["refresh", second], ["recommend", second]):
        refusal = thawline(*command, status=2).err
        assert str(first) in refusal
        assert str(second) in refusal
    assert len(offered()) == 40
    moved = first.parent.rename(tmp_path / "moved") / first.name
    assert "already the champion" in thawline("run", moved).out


YELP = "review_id:token\tuser_id:token\tbusiness_id:token"
TA_FENG = "day:token\tcustomer_id:token\tproduct_id:token"


def atomic_files(folder, header, **side_files):
    rows = [f"r{number}\t{user}\t{item}" for number, (user, item) in enumerate(two_genres().interactions[:, :2].rows())]
    Path(folder, "shop.inter").write_text("\n".join([header, *rows]))
    for side, key in side_files.items():
        table = getattr(two_genres(), f"{side}s")
        lines = [f"{row[-1]}\t{row[0]}" for row in table.rows()]
        Path(folder, f"shop.{side}").write_text("\n".join([f"kind:token\t{key}:token", *lines]))
    return ["run", "recbole", "--data", folder, "--models", "popularity"]


@pytest.mark.parametrize(
    ("header", "side_files"),
    [(YELP, {"item": "business_id"}), (YELP, {"item": "id"}), (TA_FENG, {"user": "customer_id", "item": "product_id"})],
)
def test_recbole_ids_are_those_that_the_side_files_list(header, side_files, home, thawline, tmp_path):
    told = thawline(*atomic_files(tmp_path, header, **side_files)).err
    assert set(load("recbole").recommend(["x"], k=100)["item"]) == set(two_genres().items["item"])
    assert f"items '{header.split()[2].removesuffix(':token')}'" in told


def test_recbole_ids_that_nothing_settles_must_be_named(home, thawline, tmp_path):
    command = atomic_files(tmp_path, YELP)
    assert "which of review_id, business_id is the item" in thawline(*command, status=2).err
    assert "160 users, 40 items" in thawline(*command, "--set", "id_fields.item=business_id").err


def test_a_rule_is_judged_on_a_requests_columns_over_the_stored_ones(home, thawline, tmp_path):
    tables = two_genres()
    items = tables.items.with_columns(stock=(pl.col("item") != "jazz-1").cast(int), price=10)
    thawline(
        "run", write_project(tmp_path, replace(tables, items=items), items={"available": "stock > 0 AND price < 99"})
    )
    stocks = {"jazz-1": 9, "jazz-2": 0, "new-1": 9, "new-2": 0}
    given = [{"item": item, "stock": stock} for item, stock in stocks.items()]
    assert set(offered(items=given, among=list(stocks))) == {"jazz-1", "new-1"}
    ragged = [
        *given,
        {"item": "jazz-3", "price": 100},
        {"item": "jazz-4"},
        {"item": "new-3", "stock": 1, "price": None},
    ]
    assert set(offered(items=ragged, among=[row["item"] for row in ragged])) == {"jazz-1", "new-1", "jazz-4"}
