"""A reason is a readable sentence, with the item's ID and the feature as separate fields."""

from dataclasses import replace
from functools import cache

import polars as pl
import pytest
from planted import events, two_genres

from thawline.models.registry import MODELS
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.schema import ItemsTable

FIELDS = ("because", "because_item", "because_feature", "because_value")


def build_model(tables, model_name, **settings):
    encoded = EncodedState.fit(tables)
    scorer = MODELS[model_name](**settings).fit(encoded.dataset())
    return LoadedModel("shop", model_name, 1, Fitted.of(encoded, scorer).with_unclicked())


@cache
def build_record_shop():
    return build_model(two_genres(), "ease")


def test_a_recommendation_names_the_item_that_its_score_rests_on_and_what_they_share():
    clicks = [{"user": "x", "item": "jazz-3"}, {"user": "x", "item": "metal-3"}]
    results = build_record_shop().recommend(["x"], k=6, events=clicks, explain=True)
    for item, *reason in results.select("item", *FIELDS).rows():
        genre, number = item.split("-")
        feature, value = ("label", f"{genre}-label-0") if int(number) % 3 == 0 else ("genre", genre)
        sentence = f"Because of your interest in “Album {genre}-3”. Both have the same {feature}: {value}."
        assert reason == [sentence, f"{genre}-3", feature, value]
    assert (results["because_effect"] > 0).all()
    popular = build_record_shop().recommend(["x"], explain=True)
    assert set(popular.select(*FIELDS, "because_effect").rows()) == {("A popular choice.", None, None, None, None)}
    assert popular.schema == results.schema == build_record_shop().recommend(["x"], among=[], explain=True).schema


def test_a_recommendation_names_the_profile_value_that_its_score_rests_on():
    model = build_model(two_genres(), "kper", epochs=3)
    results = model.recommend([{"user": "x", "club": "jazz"}], k=1, explain=True)
    assert results.select(FIELDS).row(0) == ("Based on your profile's club: jazz.", None, "club", "jazz")


@pytest.mark.parametrize(
    ("columns", "sentence", "feature", "value"),
    [
        ({"title": "Birch bulb 60"}, "Both mention “birch”.", "title", "birch"),
        ({"title": "Xícara"}, "Both mention “xícara”.", "title", "xícara"),
        ({"title": "60"}, "", None, None),
        ({"title": "Birchwood"}, "", None, None),
        ({"tags": ["birch"]}, "Both have “birch” among their tags.", "tags", "birch"),
        ({"brand_name": "A=B"}, "Both have the same brand name: A=B.", "brand_name", "A=B"),
        ({"maker_id": "69"}, "Both have the same maker.", "maker_id", "69"),
        ({"price": 9.0}, "Both are similar in price.", "price", "..90"),
    ],
)
def test_similar_describes_each_kind_of_shared_feature(columns, sentence, feature, value):
    lamp = {"item": "lamp", "title": "Birch xícara 60", "tags": ["birch"], "brand_name": "A=B", "maker_id": "69"}
    items = pl.DataFrame([lamp | {"price": 9.0}, {"item": "rug", "title": "Rug", "price": 90.0}])
    roles = {"attributes": ("brand_name", "maker_id"), "lists": {"tags": "|"}, "numbers": ("price",)}
    tables = two_genres()
    schema = replace(tables.schema, items=ItemsTable(path="items.csv", id="item", text=("title",), **roles))
    interactions = events([("ann", "lamp"), ("bob", "rug")])
    tables = replace(tables, schema=schema, items=items, interactions=interactions, knowledge=tables.knowledge.clear())
    launch = dict.fromkeys(items.columns) | columns | {"item": "new"}
    results = build_model(tables, "popularity").similar("new", k=2, items=[launch], explain=True)
    assert results.select(FIELDS).rows() == [
        (f"Similar to item new. {sentence}".strip(), "new", feature, value),
        ("A popular choice.", None, None, None),
    ]


def test_similar_says_when_shared_users_are_the_reason():
    tables = two_genres()
    tables = replace(tables, items=tables.items.with_columns(genre="item"), knowledge=tables.knowledge.clear())
    results = build_model(tables, "popularity").similar("jazz-1", k=1, explain=True)
    assert results.select(FIELDS).row(0) == ("People who chose “Album jazz-1” also chose this.", "jazz-1", None, None)
    assert results["because_effect"].item() == pytest.approx(results["score"].item(), abs=1e-3)
