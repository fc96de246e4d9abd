from dataclasses import replace
from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import two_genres

from thawline.models.simple.ease import Ease
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.serving.rules.settings import Filter
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.errors import UserError
from thawline.warehouse.ingest.nodes import read_nodes

NOON = datetime(2025, 1, 21, 12, tzinfo=UTC)


def shop(slots=0, **rules):
    """Album n costs n, has n in stock, and came out on January n + 1. Two albums have no clicks."""
    tables = two_genres()
    rules = {"available": "stock > 0"} | rules
    schema = replace(
        tables.schema, new_item_slots=slots, items=replace(tables.schema.items, lists={"tags": "|"}, **rules)
    )
    number = pl.col("item").str.extract(r"(\d+)").cast(int)
    listed = pl.concat([tables.items, pl.DataFrame({"item": ["new-1", "new-2"], "title": "N", "genre": "folk"})])
    listed = listed.with_columns(
        price=number,
        stock=number,
        in_stock=(number > 0).cast(str),
        brand=pl.format("b{}", number % 7),
        tags=pl.format("t{}|all", number % 2),
        out=pl.format("2025-01-{}", (number + 1).cast(str).str.zfill(2)),
    )
    tables = replace(tables, schema=schema, items=read_nodes(schema, "item", listed).rows)
    encoded = EncodedState.fit(tables)
    scorer = Ease().fit(encoded.dataset())
    return LoadedModel("records", "ease", 1, Fitted.of(encoded, scorer).with_unclicked())


MODEL = shop()


def numbers(answers, column="item"):
    return set(answers[column].str.extract(r"(\d+)").cast(int))


def test_an_unavailable_item_still_trains_but_is_never_returned():
    assert "jazz-0" in MODEL.fitted.encoded.encoder.vocabulary.items
    assert numbers(MODEL.recommend(k=50)) == set(range(1, 20))
    assert MODEL.recommend(["x"], among=["jazz-0", "never heard of"]).is_empty()
    assert 0 not in numbers(MODEL.similar("jazz-1", k=50), "similar")


def test_a_request_can_restock_an_item_or_sell_it_out_and_needs_no_stock_column():
    stock = [{"item": "jazz-0", "stock": 3}, {"item": "jazz-1", "stock": 0}]
    assert MODEL.recommend(["x"], items=stock, among=["jazz-0", "jazz-1"])["name"].to_list() == ["Album jazz-0"]
    assert MODEL.recommend(["x"], items=["launch"], among=["launch", "jazz-0"])["item"].to_list() == ["launch"]


@pytest.mark.parametrize(
    "available",
    [
        "in_stock",
        "in_stock = true",
        "NOT NOT in_stock",
        "in_stock AND stock > 0",
        "in_stock = 'true'",
        "coalesce(stock, 0) > 0",
        "stock > 0 AND out::DATE <= current_date",
    ],
)
def test_a_request_item_without_the_availability_columns_is_available(available):
    model = shop(available=available)
    launch, restocked = {"item": "launch", "price": 3}, {"item": "jazz-0", "stock": 1, "in_stock": True}
    for items in ([launch], [launch, {"item": "jazz-2", "price": 1}], pl.DataFrame([launch])):
        assert model.recommend(["x"], items=items, among=["launch", "jazz-0"])["item"].to_list() == ["launch"]
    results = model.recommend(["x"], items=[launch, restocked], among=["launch", "jazz-0"])
    assert set(results["item"]) == {"launch", "jazz-0"}
    # As a filter, the same condition is false for an item whose columns are null.
    assert (
        model.recommend(["x"], items=[launch], among=["launch", "jazz-1"], where=available)["item"].item() == "jazz-1"
    )


def test_items_expire_at_the_time_of_the_request():
    model = shop(published="out", max_age="3d")
    assert numbers(model.recommend(["x"], k=50, at=NOON)) == {18, 19}
    assert numbers(model.recommend(["x"], k=50, at=NOON.replace(day=6))) == {3, 4, 5}
    assert model.recommend(["x"]).is_empty()


@pytest.mark.parametrize(
    ("sql", "test", "expected"),
    [
        ("price < 3", Filter("price", "lt", 3), {1, 2}),
        ("brand IN ('b0')", Filter("brand", "in", ["b0"]), {7, 14}),
        ("NOT list_contains(tags, 't1')", Filter("tags", "ne", "t1"), set(range(2, 20, 2))),
        ("item = 'jazz-4'", Filter("item", "eq", "jazz-4"), {4}),
        ("brand = 'x'' OR 1=1 --'", Filter("brand", "eq", "x' OR 1=1 --"), set()),
    ],
)
def test_sql_and_structured_filters_agree(sql, test, expected):
    assert numbers(MODEL.recommend(["x"], k=50, where=sql)) == expected
    assert numbers(MODEL.recommend(["x"], k=50, where=[test])) == expected


def test_a_filter_cannot_read_files():
    with pytest.raises(UserError, match="only at the cells of one row"):
        MODEL.recommend(["x"], where="(SELECT count(*) FROM read_text('pyproject.toml')) > 0")


def test_exclusions_hold_for_everyone_or_for_one_user():
    first, second, third = MODEL.recommend(["x"], k=3)["item"]
    answers = MODEL.recommend(["x", "y"], k=1, exclude=[{"item": first}, {"user": "y", "item": second}])
    assert answers["item"].to_list() == [second, third]


@given(st.integers(1, 45), st.integers(1, 4), st.integers(0, 159))
def test_max_per_equals_a_walk_down_the_whole_ranking(k, limit, user):
    asker = [f"{('jazz', 'metal')[user % 2]}-fan-{user}"]
    whole = MODEL.recommend(asker, k=100).join(
        MODEL.fitted.encoded.state.catalogue.items, on="item", maintain_order="left"
    )
    expected = whole.filter(pl.int_range(pl.len()).over("brand") < limit).head(k)
    assert MODEL.recommend(asker, k=k, max_per={"brand": limit})["score"].to_list() == expected["score"].to_list()


def test_reserved_slots_go_to_new_items_and_lists_stay_full():
    answers = shop(slots=1).recommend(k=5, max_per={"brand": 2})
    each = answers.group_by("user").agg(length=pl.len(), new=pl.col("item").str.starts_with("new").sum())
    assert set(each.drop("user").rows()) == {(5, 1)}


def test_a_large_integer_id_stays_exact_beside_a_float():
    assert MODEL.recommend([9007199254740993, 7.0], k=1)["user"].to_list() == ["9007199254740993", "7"]
