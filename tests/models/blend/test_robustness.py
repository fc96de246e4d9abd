"""The default blend on inputs that no fold contained: odd item descriptions, and one user's flood of events."""

from datetime import timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from planted import events

from thawline.models.blend.model import Blend
from thawline.models.registry import MODELS
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.graphs.pools import PoolSettings, with_pools
from thawline.warehouse.schema import InteractionsTable, ItemsTable, Schema
from thawline.warehouse.sources.demo import OPENING, generate_shop
from thawline.warehouse.tables import Tables, no_rows

pytestmark = pytest.mark.slow

SHOP = generate_shop(users=700, items=300)
END = OPENING + timedelta(days=60)
CATALOGUE = SHOP.catalogue.drop("day").rename({"sku": "item"}).with_columns(pl.col("tags").str.split("|"))
USERS = SHOP.customers["customer_id"].gather_every(7)
WORDS = CATALOGUE["title"].str.split(" ").explode().unique().sort()
ODD_VALUES = {
    "title": [None, "Gift card", " ".join(WORDS)],
    "brand": [None, "Zed"],
    "category": [None, "vouchers"],
    "tags": [None, ["voucher"], CATALOGUE["tags"].explode().unique().sort().to_list()],
    "price": [None, 0.0, -1e30, 1e30],
}


@cache
def fit_blend(is_live):
    if is_live:  # other users have clicked since training
        clicks = [(f"visitor-{index}", CATALOGUE["item"][7 * index]) for index in range(20)]
        return fit_blend(False).with_events(events(clicks, time=[END + timedelta(minutes=each) for each in range(20)]))
    schema = Schema(
        interactions=InteractionsTable(path="", user="user", item="item", time="time"),
        items=ItemsTable(
            path="",
            id="item",
            attributes=("brand", "category"),
            numbers=("price",),
            lists={"tags": "|"},
            text=("title",),
        ),
    )
    log = events(SHOP.orders.select("customer_id", "sku").rows(), time=SHOP.orders["ordered_at"].to_list())
    encoded = EncodedState.fit(
        Tables(schema, log, pl.DataFrame(schema={"user": pl.String}), CATALOGUE, no_rows("knowledge"))
    )
    dataset = with_pools(encoded.dataset(), PoolSettings())
    parts = {
        name: MODELS[name](**options).fit(dataset) for name, options in {"ease": {}, "kper": {"epochs": 4}}.items()
    }
    return Fitted.of(encoded, Blend().fit(dataset, parts=parts)).with_unclicked().following(encoded.state)


def recommend(fitted):
    return LoadedModel("", "", 1, fitted).recommend(USERS, k=10).select("user", "item")


def count_positions(fitted, rows):
    added = pl.DataFrame(rows, CATALOGUE.schema).with_columns(item=pl.format("added-{}", pl.int_range(pl.len())))
    return recommend(fitted.with_items(added))["item"].str.starts_with("added-").sum()


@cache
def count_typical_positions(is_live):
    """The mean over five sets of ten launches that are copies of catalogue items."""
    return np.mean([count_positions(fit_blend(is_live), CATALOGUE[start::30].to_dicts()) for start in range(5)])


ODD_ITEM = st.fixed_dictionaries({column: st.sampled_from(values) for column, values in ODD_VALUES.items()})


@pytest.mark.parametrize("is_live", [False, True])
@settings(max_examples=12)
@given(rows=st.lists(ODD_ITEM, min_size=10, max_size=10) | ODD_ITEM.map(lambda row: [row] * 10))
@example(rows=[dict.fromkeys(ODD_VALUES)] * 10)
@example(rows=[{column: values[-1] for column, values in ODD_VALUES.items()}] * 10)
def test_items_with_blank_unseen_or_extreme_features_take_no_more_positions_than_typical_ones(is_live, rows):
    assert count_positions(fit_blend(is_live), rows) <= count_typical_positions(is_live)


def measure_changed_share(fitted, items, interval_seconds=1, batch_size=10_000):
    times = [END + timedelta(seconds=1_800 + index * interval_seconds) for index in range(len(items))]
    flooded = fitted
    for batch in events([("bot", item) for item in items], time=times).iter_slices(batch_size):
        flooded = flooded.with_events(batch)
    before = recommend(fitted)
    return len(recommend(flooded).join(before, on=["user", "item"], how="anti")) / len(before)


@pytest.mark.parametrize("is_live", [False, True])
@settings(max_examples=5)
@given(
    item_count=st.sampled_from([1, 10, 300]),
    interval_seconds=st.sampled_from([0, 1, 600, -60]),
    batch_size=st.sampled_from([90, 10_000]),
)
def test_ten_thousand_events_of_one_user_change_few_positions_of_others(
    is_live, item_count, interval_seconds, batch_size
):
    items = np.random.default_rng(0).choice(CATALOGUE["item"].to_list()[-item_count:], 10_000).tolist()
    assert measure_changed_share(fit_blend(is_live), items, interval_seconds, batch_size) <= 0.02


@pytest.mark.parametrize("is_live", [False, True])
def test_one_users_repeated_clicks_count_about_once(is_live):
    fitted = fit_blend(is_live)
    unlisted = CATALOGUE.join(recommend(fitted), on="item", how="anti")["item"].sort()
    for item in unlisted[::60]:
        assert measure_changed_share(fitted, [item] * 50) <= measure_changed_share(fitted, [item]) + 0.003
