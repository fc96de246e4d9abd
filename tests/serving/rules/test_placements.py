"""Repeats, diversity, boosts, pins and pages, for a model that scans and for the blend."""

from dataclasses import replace
from functools import cache

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from planted import two_genres

from thawline.models.registry import MODELS
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.serving.request import Request
from thawline.serving.rules.settings import Filter, Placement, Policy
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.errors import UserError
from thawline.warehouse.ingest.nodes import read_nodes

TABLES = two_genres(albums=60, each=15, timed=True)
QUICK = {"ease": {}, "popularity": {}, "blend": {"trees": 3, "replayed": 0, "shortlist": 8, "candidates": 4}}
FAN = "jazz-fan-0"


@cache
def shop(name="ease"):
    """Albums 0, 10, 20 and so on are sold out. Albums 2n and 2n + 1 of a genre have one title. 50 have no clicks."""
    items = replace(TABLES.schema.items, available="stock > 0")
    schema, number = replace(TABLES.schema, items=items), pl.col("item").str.extract(r"(\d+)").cast(int)
    launches = pl.DataFrame({"item": [f"new-{n}" for n in range(50)], "genre": ["jazz", "metal"] * 25})
    listed = pl.concat([TABLES.items, launches], how="diagonal").with_columns(
        title=pl.format("{0}{1} x{0}{1}", pl.col("item").str.head(3), number // 2),
        stock=number % 10,
        brand=number % 7,
    )
    encoded = EncodedState.fit(replace(TABLES, schema=schema, items=read_nodes(schema, "item", listed).rows))
    fitted = Fitted.of(encoded, MODELS[name](**QUICK[name]).fit(encoded.dataset())).with_unclicked()
    policy = Policy(placements={"home": Placement(k=4, pin=("metal-1",), exclude=("metal-2",), where="brand < 5")})
    return LoadedModel("records", name, 1, replace(fitted, policy=policy))


def listed(model, user=FAN, **options):
    return model.recommend([user], **options)["item"].to_list()


def had_by(user):
    return set(TABLES.interactions.filter(user=user)["item"])


def number(item):
    return int(item.partition("-")[2])


RULES = st.fixed_dictionaries(
    {"k": st.integers(1, 9)},
    optional={
        "repeats": st.sampled_from(["none", "only", "any", 1, 3]),
        "diversity": st.sampled_from([0.3, 1]),
        "new_item_slots": st.integers(1, 3),
        "max_per": st.just({"brand": 2}),
        "where": st.just("brand <> 3"),
        "boost": st.sampled_from([[{"where": "stock < 3", "by": 3}], [{"where": "genre = 'jazz'", "by": 0.1}]]),
        "pin": st.just(["metal-10", "metal-3", "metal-4", "unheard of"]),
    },
)


@pytest.mark.parametrize("name", QUICK)
@settings(max_examples=25)
@given(rules=RULES, users=st.lists(st.integers(0, 79), min_size=2, max_size=2, unique=True))
def test_every_page_keeps_every_rule_and_repeats_no_earlier_page(name, rules, users):
    model, k, users = shop(name), rules["k"], [f"jazz-fan-{2 * each}" for each in users]
    pages = [model.recommend(users, **rules, offset=page * k) for page in range(4)]
    assert not pl.concat(pages).select("user", "item").is_duplicated().any()
    repeats, had = rules.get("repeats", "none"), had_by(users[1])
    for place, page in enumerate(pages):
        items = page.filter(user=users[1])["item"].to_list()
        assert len(items) == k or repeats == "only"
        assert page.filter(user=users[1])["rank"].to_list() == [place * k + 1 + n for n in range(len(items))]
        assert all(number(item) % 10 and (number(item) % 7 != 3 or "where" not in rules) for item in items)
        brands = [number(item) % 7 for item in items]
        assert "max_per" not in rules or max(map(brands.count, brands), default=0) <= 2
        assert (
            had >= set(items)
            if repeats == "only"
            else len(had & set(items)) <= {"none": 0, "any": k}.get(repeats, repeats)
        )
    assert listed(model, users[1], **rules, offset=k) == pages[1].filter(user=users[1])["item"].to_list()


@pytest.mark.parametrize("name", ["ease", "popularity"])
def test_pages_of_a_plain_list_are_its_parts(name):
    whole = shop(name).recommend([FAN], k=200)["score"].to_list()
    for offset in (3, 7, 35, 141, 500):
        assert shop(name).recommend([FAN], k=7, offset=offset)["score"].to_list() == whole[offset : offset + 7]


@pytest.mark.parametrize("name", QUICK)
def test_reordering_offers_all_that_was_bought_and_is_in_stock(name):
    assert set(listed(shop(name), k=50, repeats="only")) == {item for item in had_by(FAN) if number(item) % 10}
    assert listed(shop(name), "a stranger", repeats="only") == []


def test_a_limit_on_repeats_keeps_the_best_of_them():
    free, had = listed(shop(), k=200, repeats="any"), had_by(FAN)
    spare = [item for item in free if item in had][1:]
    assert set(spare) & set(free[:20])
    assert listed(shop(), k=20, repeats=1) == [item for item in free if item not in spare][:20]


def test_a_dislike_is_never_a_repeat():
    dislike = TABLES.interactions.filter(user=FAN, item=listed(shop(), repeats="only")[0]).with_columns(weight=0.0)
    model = replace(shop(), fitted=shop().fitted.with_events(dislike))
    assert dislike["item"][0] not in listed(model, k=200, repeats="any")


def test_a_boost_divides_an_items_place():
    plain = listed(shop(), k=30)
    assert listed(shop(), boost=[{"where": f"item = '{plain[14]}'", "by": 2}]).index(plain[14]) == 7
    assert listed(shop(), boost=[{"where": f"item = '{plain[0]}'", "by": 0.18}]).index(plain[0]) == 4


def test_pins_come_first_in_their_order_unless_they_are_not_allowed():
    pins = ["metal-7", "metal-10", next(iter(had_by(FAN))), "new-3", "unheard of"]
    assert listed(shop(), k=4, pin=pins) == ["metal-7", "new-3", *listed(shop(), k=2)]


def test_diversity_parts_twins_also_among_items_that_a_request_brings():
    def twins(**options):
        return shop().recommend(**options).select("user", "name").is_duplicated().sum()

    assert twins() > 100
    assert twins(diversity=0.3) < 0.1 * twins()
    brought = [
        {"item": item, "title": title, "genre": "folk"}
        for item, title in zip("abc", ["Sea song"] * 2 + ["Z"], strict=True)
    ]
    names = shop().recommend([FAN], 2, items=brought, among=list("abc"), pin=["a"], diversity=0.3)["name"]
    assert names.to_list() == ["Sea song", "Z"]


def test_a_request_overrides_its_placement_and_every_question_takes_one():
    model = shop()
    assert listed(model, placement="home") == listed(model, k=4, pin=["metal-1"], where="brand < 5")
    assert listed(model, placement="home", k=6, pin=[]) == listed(model, k=6, where="brand < 5")
    assert "metal-2" not in listed(model, placement="home", k=200, exclude=["jazz-1"])
    assert model.similar("jazz-1", placement="home")["similar"][0] == "metal-1"
    assert model.together(["jazz-1"], placement="home")["item"][0] == "metal-1"


def test_a_request_cannot_relax_the_restrictions_of_its_placement():
    jazz = tuple(f"jazz-{index}" for index in range(40))
    placement = Placement(k=60, where="stock > 4", among=jazz, max_per={"brand": 2}, repeats="any")
    model = replace(shop(), fitted=replace(shop().fitted, policy=Policy(placements={"home": placement})))

    def recommend_items(**options):
        return listed(model, placement="home", **options)

    expected = listed(model, k=60, where="stock > 4 AND brand < 3", among=jazz, max_per={"brand": 2}, repeats="any")
    assert len(expected) == 6
    assert recommend_items(where="brand < 3") == recommend_items(where=[Filter("brand", "lt", 3)]) == expected
    assert recommend_items(where=[]) == recommend_items(max_per={}) == recommend_items()
    assert recommend_items(among=["jazz-5", "jazz-45", "metal-5"]) == ["jazz-5"]
    assert recommend_items(among=["metal-5"]) == []
    assert recommend_items(max_per={"brand": 9}) == recommend_items(max_per={"genre": 50}) == recommend_items()
    assert len(recommend_items(max_per={"brand": 1})) == 7
    assert len(recommend_items(max_per={"BRAND": 9})) == len(recommend_items()) == 14


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"placement": "hom"}, "Did you mean 'home'"),
        ({"repeats": "some"}, "repeats: it must be none, only"),
        ({"diversity": 2}, "diversity: it should be less than or equal to 1"),
        ({"boost": [{"where": "margin > 1", "by": 2}]}, "boost: the catalogue has no column 'margin'"),
        ({"boost": [{"where": "true", "by": 0}]}, "boost.0.by"),
        ({"offset": -1}, "offset"),
    ],
)
def test_a_mistaken_rule_is_named(options, message):
    with pytest.raises(UserError, match=message):
        shop().recommend([FAN], **options)


def test_rules_follow_posted_rows_as_they_would_a_new_catalogue():
    model, rules = (
        shop(),
        {"k": 30, "where": "brand < 5", "max_per": {"brand": 4}, "boost": [{"where": "stock > 7", "by": 4}]},
    )
    before = listed(model, **rules)
    posts = [
        {"item": before[0], "brand": 6},
        {"item": before[1], "brand": 0, "stock": 9},
        {"item": "launch", "brand": 1.5, "stock": 9},
    ]
    fitted = Request.read(model.fitted, items=posts).fitted
    state = replace(fitted.encoded.state, catalogue=fitted.encoded.items.catalogue)
    after = listed(replace(model, fitted=fitted), **rules)
    assert after == listed(replace(model, fitted=model.fitted.following(state)), **rules)
    assert (before[0] in after, "launch" in after, listed(model, **rules)) == (False, True, before)
