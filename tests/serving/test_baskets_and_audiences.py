"""`together` and `audience`, on generated data with planted answers."""

from dataclasses import replace
from datetime import timedelta
from functools import cache

import numpy as np
import polars as pl
from planted import START, events, two_genres
from polars.testing import assert_frame_equal

from thawline.models.simple.popularity import Popularity
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.tables import GUEST

MEALS = [("pasta", "sauce", "cheese"), ("pasta", "pesto", "nuts"), ("bread", "jam", "cheese"), ("tea", "milk", "honey")]


def loaded(tables):
    encoded = EncodedState.fit(tables)
    return LoadedModel(
        "shop", "popularity", 1, Fitted.of(encoded, Popularity().fit(encoded.dataset())).with_unclicked()
    )


@cache
def grocer():
    """Everyone buys every meal on one day, so only sessions tell what goes together. Ann always adds figs."""
    rows = [
        (user, item, f"{user} {number}", START + timedelta(minutes=number))
        for user in ["ann", *(f"u{each}" for each in range(30))]
        for number, meal in enumerate(MEALS)
        for item in (*meal, *["figs"] * (user == "ann"))
    ]
    log = events([row[:2] for row in rows], time=[row[3] for row in rows], hide=False)
    tables, names = two_genres(timed=True), sorted({row[1] for row in rows})
    items = pl.DataFrame({"item": names, "title": names, "genre": names})
    schema = replace(tables.schema, repeats=True, interactions=replace(tables.schema.interactions, session="session"))
    log = log.with_columns(session=pl.Series([row[2] for row in rows]))
    return loaded(replace(tables, schema=schema, interactions=log, items=items, knowledge=tables.knowledge.clear()))


@cache
def record_shop():
    tables = two_genres(timed=True)
    guest = events([(f"{GUEST}1", f"jazz-{album}") for album in range(20)], time=START + timedelta(days=29))
    return loaded(replace(tables, interactions=pl.concat([tables.interactions, guest])))


def test_a_basket_is_completed_by_the_baskets_that_share_most_of_it():
    first = grocer().together(["pasta", "cheese"], k=3).row(0, named=True)
    assert first == {
        "rank": 1,
        "item": "sauce",
        "score": first["score"],
        "route": "history",
        "version": 1,
        "name": "sauce",
    }
    assert set(grocer().together(["tea"], k=2)["item"]) == {"milk", "honey"}
    assert not {"pasta", "cheese"} & set(grocer().together(["pasta", "cheese"], k=50)["item"])


def test_a_users_own_habits_count_and_their_hidden_items_stay_hidden():
    def score(user):
        return grocer().together(["tea"], user, k=50).filter(item="figs")["score"].item()

    assert score("ann") > 3 * score("u1")
    had = two_genres(timed=True).interactions.filter(user="jazz-fan-0")["item"]
    items = record_shop().together(["jazz-1"], "jazz-fan-0", k=5)["item"]
    assert items.str.starts_with("jazz").all()
    assert not set(had) & set(items)


def test_an_item_in_no_basket_borrows_from_its_likes_and_an_unknown_one_gets_the_popular():
    answers = grocer().together(["green tea"], k=3, items=[{"item": "green tea", "genre": "tea"}])
    assert (set(answers["item"]), answers["route"][0]) == ({"tea", "milk", "honey"}, "profile")
    for basket in (["unheard of"], []):
        answers = grocer().together(basket, k=2)
        assert (set(answers["item"]), answers["route"][0]) == ({"milk", "honey"}, "popular")  # of the latest baskets


def test_the_audience_of_a_launch_are_the_fans_of_its_genre_and_no_guest():
    launches = [{"item": "a", "genre": "jazz"}, {"item": "b", "genre": "metal"}]
    users = record_shop().audience(["a", "b", "unheard of"], k=30, items=launches)
    assert users.columns == ["item", "rank", "user", "score", "route", "version"]
    assert users.filter(item="a")["user"].str.starts_with("jazz-fan").sum() == 30
    assert users.filter(item="b")["user"].str.starts_with("metal-fan").sum() == 30
    assert users.group_by("item", maintain_order=True).first()["route"].to_list() == ["profile", "profile", "popular"]
    alone, beside = (record_shop().audience(asked, k=30, items=launches) for asked in ("b", ["a", "b"]))
    assert_frame_equal(alone, beside.filter(item="b"))


def test_an_audience_leaves_out_who_has_the_item_and_follows_posted_clicks():
    fans = two_genres(timed=True).interactions.filter(item="jazz-3")["user"]
    assert set(record_shop().audience("jazz-3", k=500)["user"]) == set(two_genres().users["user"]) - set(fans)
    clicks = [("metal-fan-1", "launch"), *(("newcomer", f"metal-{album}") for album in range(20))]
    model = replace(
        record_shop(), fitted=record_shop().fitted.with_events(events(clicks, time=START + timedelta(days=30)))
    )
    users = model.audience("launch", k=20)
    assert "metal-fan-1" not in users["user"]
    assert "newcomer" in users["user"]
    assert np.all([user.startswith(("metal", "new")) for user in users["user"]])


def test_a_poor_rating_is_no_liking():
    model = loaded(two_genres("rating"))
    assert model.audience("jazz-1", k=20)["user"].str.starts_with("jazz-fan").all()
    assert model.together(["jazz-1"], "jazz-fan-0", k=5)["item"].str.starts_with("jazz").all()
    assert model.recommend(["jazz-fan-0"], k=20, repeats="only")["item"].str.starts_with("jazz").all()


def test_a_numpy_integer_is_an_items_id():
    assert grocer().similar(np.int64(42)).equals(grocer().similar("42"))
