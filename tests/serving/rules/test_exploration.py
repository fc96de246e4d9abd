"""Thompson sampling for new items."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from planted import START, events, two_genres

from thawline.models.simple.ease import Ease
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.serving.rules.exploration import Exploration
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.servers import ServerError

VISITORS = [f"visitor-{number}" for number in range(2_000)]
NOON = datetime(2025, 3, 1, 12, tzinfo=UTC)


def shop(launches=5, shown_before=None, clicks=()):
    tables = two_genres(timed=True)
    new = pl.DataFrame({"item": [f"new-{number}" for number in range(launches)]})
    encoded = EncodedState.fit(replace(tables, items=pl.concat([tables.items, new], how="diagonal")))
    fitted = Fitted.of(encoded, Ease().fit(encoded.dataset())).with_unclicked()
    fitted = fitted.with_events(events(clicks, time=START)) if clicks else fitted
    return LoadedModel(
        "records", "ease", 1, replace(fitted, exploration=Exploration(shown_before)) if shown_before else fitted
    )


def explored(model, at=NOON, slots=1, users=VISITORS):
    return model.recommend(users, k=4, new_item_slots=slots, at=at).drop_nulls("chance")


def test_a_draw_lasts_for_the_hour():
    model = shop()
    first = explored(model)
    assert first["user"].to_list() == VISITORS
    assert explored(shop(), NOON + timedelta(minutes=59)).equals(first)
    assert (explored(model, NOON + timedelta(hours=1))["item"] != first["item"]).mean() > 0.6


@pytest.mark.parametrize("slots", [1, 2])
def test_the_chance_of_an_item_is_how_often_it_is_shown(slots):
    shares = (
        explored(shop(), slots=slots).group_by("item").agg(share=pl.len() / len(VISITORS), chance=pl.first("chance"))
    )
    assert shares["chance"].sum() == pytest.approx(slots)
    assert shares["share"].to_list() == pytest.approx(shares["chance"].to_list(), abs=0.04)


@pytest.mark.parametrize("launches", [5, 300])
def test_an_item_that_earns_clicks_takes_the_slot_from_those_that_do_not(launches):
    shown = pl.DataFrame(
        [(f"u{user}", f"new-{item}") for user in range(200) for item in range(launches)], ["user", "item"], orient="row"
    )
    clicks = [(f"u{user}", "new-3") for user in range(40)] + [(f"never shown {user}", "new-4") for user in range(99)]
    assert (
        explored(shop(launches, lambda seconds: shown, clicks), users=VISITORS[:200])["item"] == "new-3"
    ).mean() > 0.95


def test_every_one_of_many_new_items_gets_its_turn():
    model, hours = shop(100), (NOON + timedelta(hours=hour) for hour in range(30))
    assert pl.concat(explored(model, hour, users=VISITORS[:60]) for hour in hours)["item"].n_unique() > 95


def test_lists_are_given_while_the_database_is_down():
    def down(seconds):
        raise ServerError("down")

    assert len(explored(shop(shown_before=down), users=["ann"])) == 1
