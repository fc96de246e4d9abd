"""Sales, heavy buyers and single users do not distort `similar`, `together` or `audience`."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from planted import START, events, two_genres

from thawline.models.registry import MODELS
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.schema import ItemsTable


def build_model(baskets, titles=None, model_name="popularity", **settings):
    """Fit a model on `baskets`, a list of (user, items) in order of time. `titles` maps items to their text."""
    rows = [(user, item, index) for index, (user, items) in enumerate(baskets) for item in items]
    interactions = events(
        [row[:2] for row in rows], time=[START + timedelta(minutes=row[2]) for row in rows], hide=False
    )
    interactions = interactions.with_columns(session=pl.Series([str(row[2]) for row in rows]))
    titles = dict.fromkeys(interactions["item"]) | (titles or {})
    items = pl.DataFrame({"item": list(titles), "title": pl.Series(list(titles.values()), dtype=pl.String)})
    tables = two_genres(timed=True)
    schema = replace(
        tables.schema,
        repeats=True,
        interactions=replace(tables.schema.interactions, session="session"),
        items=ItemsTable(path="items.csv", id="item", text=("title",)),
    )
    encoded = EncodedState.fit(
        replace(tables, schema=schema, interactions=interactions, items=items, knowledge=tables.knowledge.clear())
    )
    scorer = MODELS[model_name](**settings).fit(encoded.dataset())
    return LoadedModel("shop", model_name, 1, Fitted.of(encoded, scorer).with_unclicked())


def make_baskets(items, user_count):
    return [(f"{'-'.join(items)}-{index}", items) for index in range(user_count)]


@pytest.mark.parametrize(("model_name", "settings"), [("popularity", {}), ("kper", {"epochs": 1})])
def test_among_equal_items_those_that_sell_are_most_similar(model_name, settings):
    # Each title has a word of its own, which the vocabulary has only if the item was sold.
    titles = {item: f"oak lamp x{index}" for index, item in enumerate(["query", "unsold", "sold-once", "sold-often"])}
    baskets = [*make_baskets(["query"], 5), *make_baskets(["sold-once"], 1), *make_baskets(["sold-often"], 9)]
    model = build_model([*baskets, *make_baskets(["rug", "mat"], 50)], titles, model_name, **settings)
    for query in ("query", "launch"):
        launch = [{"item": "launch", "title": "oak lamp"}]
        results = model.similar(query, k=3, items=launch, exclude=["query", "launch"])["similar"].to_list()
        assert results[2] == "unsold"
        assert model_name == "kper" or results[:2] == ["sold-often", "sold-once"]


def test_one_user_does_not_make_two_items_similar():
    baskets = [
        *make_baskets(["pasta", "sauce"], 10),
        *make_baskets(["sauce"], 190),
        *[("bot", ["pasta", "spam"])] * 500,
    ]
    assert build_model(baskets).similar("pasta", k=1)["similar"].item() == "sauce"


@pytest.mark.parametrize("basket_count", [1, 3_000])
def test_one_users_baskets_do_not_complete_a_basket(basket_count):
    meal = ["pasta", "sauce", "cheese", "basil", "wine", "bread"]
    baskets = [
        *make_baskets(["milk", "eggs"], 40),
        *make_baskets(meal, 3),
        *[("bot", ["pasta", "spam"])] * basket_count,
    ]
    model = build_model(baskets)
    results = model.together(["pasta"], k=7)["item"]
    assert (set(results[:5]), set(results[5:])) == (set(meal[1:]), {"milk", "eggs"})
    fallback = model.together(["spam"], k=2)
    assert (set(fallback["item"]), fallback["route"][0]) == ({"milk", "eggs"}, "popular")


def test_heavy_buyers_are_not_in_every_audience():
    rng = np.random.default_rng(0)
    titles = {f"{category}-{index}": f"food c{category}" for category in range(10) for index in range(20)}
    baskets = [(f"heavy-{index}", list(rng.choice(list(titles), 120, replace=False))) for index in range(6)]
    for category in range(10):
        items = [item for item in titles if item.startswith(f"{category}-")]
        baskets += [(f"fan-{category}-{index}", list(rng.choice(items, 3, replace=False))) for index in range(30)]
    baskets += [("bot", ["0-0"])] * 1_000
    rng.shuffle(baskets)
    launches = [{"item": f"{category}", "title": f"food c{category}"} for category in range(10)]
    audiences = build_model(baskets, titles).audience([row["item"] for row in launches], k=10, items=launches)
    is_fan = pl.col("user").str.starts_with("fan-" + pl.col("item"))
    assert audiences.filter(is_fan).height >= 85
    assert audiences["user"].value_counts()["count"].max() <= 4
    assert audiences.filter(user="bot", rank=1).is_empty()
