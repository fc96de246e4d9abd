import json
from datetime import UTC, datetime, timedelta, timezone

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thawline.serving.rows import read_events
from thawline.warehouse.errors import UserError
from thawline.warehouse.ingest.id_tables import read_ids
from thawline.warehouse.ingest.interactions import read_interactions
from thawline.warehouse.schema import EventTypes, InteractionsTable, NodesTable, Schema

EVENTS = EventTypes(column="type", weights={"view": 1, "buy": 10, "ping": 0})
quick = settings(derandomize=True, database=None, deadline=None, max_examples=30)


def log(task="ranking", repeats=False, **keys):
    table = InteractionsTable(path="", user="who", item="what", **keys)
    return Schema(task=task, repeats=repeats, interactions=table, items=NodesTable(path="items.csv", id="sku"))


def frame(**columns):
    count = len(next(iter(columns.values())))
    return pl.DataFrame({"who": [str(number) for number in range(count)], "what": ["a"] * count, **columns})


def times(*cells, **keys):
    return read_interactions(log(time="at", **keys), frame(at=list(cells))).rows["time"].to_list()


def ratings(*cells, **keys):
    return read_interactions(log(rating="stars", **keys), frame(stars=list(cells))).rows["rating"].to_list()


def utc(*parts):
    return datetime(*parts, tzinfo=UTC)


def test_plain_log_has_every_column_and_keeps_repeats():
    rows = read_interactions(log(), frame(who=["ann", "ann"])).rows
    assert rows.rows() == [("ann", "a", None, None, 1.0, True, True, "")] * 2
    assert rows.columns == ["user", "item", "time", "rating", "weight", "target", "hide", "file"]
    assert rows.dtypes[2:5] == [pl.Datetime("us", "UTC"), pl.Float64, pl.Float64]
    assert not read_interactions(log(repeats=True), frame(who=["ann"])).rows["hide"].item()


@pytest.mark.parametrize(
    "cell",
    [
        "2024-03-14T15:09:00",
        "2024-03-14 15:09",
        "2024-03-14T15:09:00Z",
        "2024-03-14T17:09:00+02:00",
        "2024-03-14 10:09:00 -0500",
        "2024-03-14 15:09:00 UTC",
        "2024/03/14 15:09:00",
        "1710428940",
        "1710428940000",
        "1710428940000000",
        "1710428940000000000",
        "1.71042894e9",
        "20240314150900",
        "14/03/2024 15:09",
        "14.03.2024 15:09:00",
        "3/14/2024 3:09 PM",
        "March 14, 2024 15:09",
        "Thu, 14 Mar 2024 15:09:00 GMT",
        "Thu, 14 Mar 2024 16:09:00 +0100",
        1710428940,
        datetime(2024, 3, 14, 15, 9),
    ],
)
def test_ways_to_write_a_time(cell):
    assert times(cell) == [utc(2024, 3, 14, 15, 9)]


@quick
@given(st.datetimes(datetime(1980, 1, 1), datetime(2025, 1, 1)), st.integers(-12 * 4, 14 * 4))
def test_times_keep_microseconds_in_any_spelling(naive, quarters):
    moment = naive.replace(tzinfo=UTC)
    microseconds = (moment - utc(1970, 1, 1)) // timedelta(microseconds=1)
    local = moment.astimezone(timezone(timedelta(minutes=15 * quarters)))
    seconds = f"{microseconds // 10**6}.{microseconds % 10**6:06}"
    assert times(str(naive), local.isoformat(), str(microseconds), seconds) == [moment] * 4


def test_zero_among_real_times_is_no_time_but_small_counts_alone_are():
    assert times("0", "1710428940", "2024-03-14 15:09") == [utc(2024, 3, 14, 15, 9)] * 2
    assert times("0", "1") == [utc(1970, 1, 1), utc(1970, 1, 1, 0, 0, 1)]


def test_one_date_settles_the_order_for_its_column():
    assert times("03/04/2024", "13/04/2024")[0] == utc(2024, 4, 3)
    assert times("03/04/2024", "04/13/2024")[0] == utc(2024, 3, 4)


@pytest.mark.parametrize("cells", [["03/04/2024"], ["13/04/2024", "04/13/2024"], ["13/04/24"], ["45365.5"]])
def test_unsettled_dates_ask_for_a_format(cells):
    with pytest.raises(UserError, match=f"'{cells[0]}' in 'at'.*`time_format`"):
        times(*cells)


def test_time_format_settles_them():
    assert times("03/04/24", "2024-04-03", time_format="%d/%m/%y") == [utc(2024, 4, 3)] * 2
    assert times("45365.5", time_format="excel") == [utc(2024, 3, 14, 12)]
    assert times("45365", time_format="milliseconds") == [utc(1970, 1, 1, 0, 0, 45, 365000)]
    for wrong in ("dd/mm/yyyy", "%Q"):
        with pytest.raises(UserError, match="`time_format`"):
            times("03/04/2024", time_format=wrong)


@pytest.mark.parametrize(
    ("cells", "decimal", "expected"),
    [
        (["4,5", "3", "1.234,5", "1,234"], None, [4.5, 3, 1234.5, 1.234]),
        (["4.5", "1,234", "1 234.5", "1e2"], None, [4.5, 1234, 1234.5, 100]),
        (["$4.50", "-€3", "2 £"], None, [4.5, -3, 2]),
        (["1.234", "oops"], None, [1.234]),
        (["1,234", "1.234"], ",", [1.234, 1234]),
        (["1,234", "1.234"], ".", [1234, 1.234]),
        ([1.234], ",", [1.234]),
    ],
)
def test_decimal_marks(cells, decimal, expected):
    assert ratings(*cells, decimal=decimal) == expected


def test_unsettled_decimal_mark_asks_for_the_key():
    with pytest.raises(UserError, match=r"Row 2: '1,234' in 'stars'.*`decimal`"):
        ratings("5", "1,234")


def test_bad_rows_are_set_aside_with_reasons(tmp_path):
    rows = {
        "a,b,2024-01-01,5,buy": None,
        " ,b,2024-01-01,5,buy": "no user",
        "a,,2024-01-01,5,buy": "no item",
        "a,b,2024-02-30,5,buy": "no valid time",
        "a,b,infinity,5,buy": "no valid time",
        "a,b,0001-01-01,5,buy": "no valid time",
        "a,b,2924-01-01,5,buy": "no valid time (it is in the future)",
        "a,b,2024-01-01,inf,buy": "no valid rating",
        "a,b,2024-01-01,5,": "no event type",
        "a,b,2024-01-01,5,wave": "event type 'wave' is not in `interactions.event.weights` "
        "(give it weight 0 to ignore it)",
    }
    (path := tmp_path / "log.csv").write_text("\n".join(["who,what,at,stars,type", *rows]))
    read = read_interactions(log(time="at", rating="stars", event=EVENTS, window="7d"), [path])
    assert (read.read, read.rows.height, read.left_out) == (10, 1, {})
    expected = [("log.csv", row, reason) for row, reason in enumerate(rows.values(), start=1) if reason]
    assert read.rejects.select("file", "row", "reason").rows() == expected
    assert json.loads(read.rejects["cells"][2])["at"] == "2024-02-30"


@pytest.mark.parametrize(
    ("repeats", "events", "expected"),
    [
        (False, EVENTS, [(1, True, True), (10, True, True), (0, False, True)]),
        (True, EVENTS, [(1, True, False), (10, True, False), (0, False, False)]),
        (
            False,
            EventTypes(column="type", weights={"view": 1, "buy": 10}, target=("buy",), hide=("buy", "ping")),
            [(1, False, False), (10, True, True), (0, False, True)],
        ),
    ],
)
def test_event_types_give_weight_target_and_hide(repeats, events, expected):
    rows = read_interactions(log(repeats=repeats, event=events), frame(type=["view", "buy", "ping"])).rows
    assert rows.select("weight", "target", "hide").rows() == expected


def test_window_counts_back_from_the_newest_row():
    read = read_interactions(log(time="at", window="2d"), frame(at=["2020-01-01", "2020-01-02", "2020-01-04"]))
    assert (read.rows["user"].to_list(), read.left_out) == (["1", "2"], {"window": 1})


SALES = frame(
    who=["007", "7", "8"],
    quantity=["10", "9", "-1"],
    price=["1,5", "n/a", "2,5"],
    zip=["01234", "1234", "A1"],
    gift=["true", "false", "TRUE"],
    at=["13/01/2024", "02/02/2024", "01/03/2024"],
)


@pytest.mark.parametrize(
    ("where", "users"),
    [
        ("quantity > 9", ["007"]),
        ("Quantity > 0 -- returns", ["007", "7"]),
        ("price > 2", ["8"]),
        ("who = '7'", ["7"]),
        ("length(who) = 3", ["007"]),
        ("zip IN ('01234', 'A1')", ["007", "8"]),
        ("zip LIKE '0%' AND quantity BETWEEN 1 AND 10", ["007"]),
        ("NOT gift", ["7"]),
        ("gift", ["007", "8"]),
        ('"at" >= \'2024-02-01\' AND "at" < current_date', ["7", "8"]),
        ("len(list_filter([9], lambda x: x = quantity)) > 0", ["7"]),
        ("1 = 0", []),
    ],
)
def test_where_sees_numbers_ids_and_times(where, users):
    read = read_interactions(log(time="at", where=where), SALES)
    assert (read.rows["user"].to_list(), read.left_out) == (users, {"where": 3 - len(users)})


@pytest.mark.parametrize(
    "where",
    [
        "quantity >",
        "quantty > 0",
        "quantity",
        "nonsense(quantity)",
        "sum(quantity) > 0",
        "true, false",
        "true) OR (true",
        "true); COPY (SELECT 1) TO 'stolen.csv'; SELECT (1",
        "who IN (SELECT content FROM read_text('secret.txt'))",
    ],
)
def test_bad_where_is_a_user_error_and_touches_no_file(tmp_path, monkeypatch, where):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UserError, match=r"interactions\.where"):
        read_interactions(log(where=where), SALES)
    assert not list(tmp_path.iterdir())


def test_rows_that_where_drops_are_not_rejects():
    read = read_interactions(log(event=EVENTS, where="type <> 'bot'"), frame(type=["bot", "buy", None]))
    assert (read.left_out, read.rejects["reason"].to_list()) == ({"where": 1}, ["no event type"])


FULL = {"time": "at", "rating": "stars", "event": EVENTS, "where": "quantity > 0", "window": "1d"}


def test_request_events_need_only_their_ids():
    rows = read_interactions(log(**FULL), pl.DataFrame({"user": [1.0], "sku": [2]}), request=True).rows
    assert rows.rows() == [("1", "2", None, None, 1.0, True, True, "")]
    with pytest.raises(UserError, match="no column 'stars'"):
        read_interactions(log(task="rating", **FULL), frame(who=[1]), request=True)


def test_request_is_filtered_but_has_no_window():
    events = frame(at=["2020-01-01", "2024-01-01", "2024-01-01"], quantity=[1, 1, 0])
    assert read_interactions(log(**FULL), events, request=True).rows["user"].to_list() == ["0", "1"]


def test_request_with_a_bad_row_is_refused():
    with pytest.raises(UserError, match="Row 2: no valid time"):
        read_interactions(log(**FULL), frame(at=["2024-01-01", "soon"]), request=True)


@pytest.mark.parametrize(("name", "text"), [("a.csv", "who,what,at,stars,type,quantity\n"), ("a.jsonl", "")])
def test_request_may_have_no_rows(tmp_path, name, text):
    (path := tmp_path / name).write_text(text)
    assert read_interactions(log(**FULL), [path], request=True).rows.shape == (0, 8)


@pytest.mark.parametrize("text", ["é|2|4,5\n", 'who,what,stars\né,2,"4,5"\n', "Today\nstars;item;user\n4,5;2;é\n"])
def test_request_layout_is_found_afresh(tmp_path, text):
    (path := tmp_path / "events.csv").write_text(text, encoding="latin-1")
    schema = log(rating="stars", columns=("who", "what", "stars"), separator="|", skip=3, encoding="latin-1")
    assert read_interactions(schema, [path], request=True).rows["user", "item", "rating"].rows() == [("é", "2", 4.5)]


@pytest.mark.parametrize("name", ["what", "sku", "item"])
def test_ids_keep_their_order_and_duplicates(tmp_path, name):
    (path := tmp_path / "among.csv").write_text(f"{name}\nb\n007\n\nb\n")
    assert read_ids(log(), ["item"], [path]).to_dict(as_series=False) == {"item": ["b", "007", "b"]}
    assert read_ids(log(), ["user", "item"], pl.DataFrame({name: [2, 1], "who": [3, 3]})).rows() == [
        ("3", "2"),
        ("3", "1"),
    ]


def test_a_gap_among_pairs_is_refused():
    with pytest.raises(UserError, match="Row 2: no user"):
        read_ids(log(), ["user", "item"], frame(who=[1.0, float("nan")]))


@pytest.mark.parametrize(
    ("ratings", "lowest"),
    [
        ([1, 2, 3, 4, 5], 3),
        ([4, 5], 4),
        ([0, 1], 1),
        ([-1, 1], 1),
        (range(1, 11), 6),
        ([*[1, 2, 3, 4, 5] * 50, 55], 3),  # a slip of the finger
        ([1, 1, 2, 3, 5, 40, 900], 1),  # plays, on no scale
        ([3], 3),
        ([*[1] * 20, 2, 2, 3, 6], 1),  # quantities
        ([*[5] * 995, *[1] * 5], 5),
        ([*[1] * 995, *[-1] * 5], 1),
        ([*[1] * 995, 2, 3], 1),
        ([0, 1, 2, 3, 4, 5], 3),
    ],
)
def test_ratings_are_liked_from_the_middle_of_their_scale(ratings, lowest):
    rows = read_interactions(log(rating="rating"), pl.DataFrame({"rating": ratings, "who": "u", "what": "i"})).rows
    assert rows.filter(pl.col("weight") > 0)["rating"].min() == lowest


@pytest.mark.parametrize("mark", [0, -1])
def test_a_bottom_value_that_dwarfs_the_other_poor_ratings_stands_for_none(mark):
    ratings = pl.DataFrame({"rating": [*[mark] * 60, *range(1, 11), 8, 8, 9], "who": "u", "what": "i"})
    rows = read_interactions(log(rating="rating"), ratings).rows
    assert rows.filter(weight=0)["rating"].to_list() == [1, 2, 3, 4, 5]
    assert rows["rating"].null_count() == 60
    assert len(read_interactions(log(rating="rating", liked_from=6), ratings).rows.filter(weight=0)) == 65


def test_a_row_with_a_session_and_no_user_is_a_guests_and_with_neither_is_rejected():
    cells = frame(
        who=["ann", None, "", None, "v1", *"bcdefghijklmnopqrstuvw"], visit=["v1", "v1", "v2", None] + [None] * 23
    )
    rows = read_interactions(log(session="visit"), cells).rows
    assert rows["user"].n_unique() == len(rows) == len(cells) - 1
    assert rows["session"].to_list()[:4] == ["v1", "v1", "v2", None]


@pytest.mark.parametrize("nothing", ["NULL", "\\N", "nan"])
def test_guests_whose_user_is_written_as_a_null_do_not_become_one_user(nothing):
    written, empty = (frame(who=[each, each, "ann"], visit=["v1", "v2", each]) for each in (nothing, None))
    assert read_interactions(log(session="visit"), written).rows.equals(
        read_interactions(log(session="visit"), empty).rows
    )


def test_a_requests_numbers_keep_their_values_and_an_absurd_rating_is_refused():
    table = InteractionsTable(path="", user="user", item="item", rating="stars", decimal=",")
    schema, pair = Schema(task="rating", interactions=table), {"user": "ann", "item": "milk"}
    assert read_events(schema, [pair | {"stars": 10}, pair | {"stars": 1.125}])["rating"].to_list() == [10, 1.125]
    with pytest.raises(UserError, match="Row 1: no valid rating"):
        read_events(schema, [pair | {"stars": 1e39}])
