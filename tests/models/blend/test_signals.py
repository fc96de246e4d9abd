"""The blend's signals, one by one. The contract suite tests the blend as a whole."""

from dataclasses import replace
from datetime import timedelta
from functools import cache

import numpy as np
import polars as pl
import pytest
from planted import START, box_sets, events, two_genres

from thawline.models.blend.model import Blend
from thawline.models.blend.pairs import Pairs
from thawline.models.blend.signals.base import Askers
from thawline.models.blend.signals.declarations import MODEL_SIGNALS, SIGNALS, Inputs, Signals
from thawline.models.kper.model import Kper
from thawline.warehouse.encoding.encoded import EncodedState

KNOW_NO_TASTE = [
    *(name for name in SIGNALS if name.endswith(("trend", "pulse", "_click"))),
    *("popularity", "trained", "since_last_visit"),
]


@cache
def fitted(task):
    """On data that meets every need, with two albums that nobody has had."""
    tables = two_genres(task, timed=True)
    launches = pl.DataFrame({"item": ["jazz-new", "metal-new"], "title": ["J", "M"], "genre": ["jazz", "metal"]})
    log = tables.interactions.with_columns(hide=False, session=pl.col("time").dt.week().cast(str))
    encoded = EncodedState.fit(replace(tables, interactions=log, items=pl.concat([tables.items, launches])))

    def texts(ids):
        return np.eye(2, dtype=np.float32)[ids.str.starts_with("jazz").cast(int)]

    inputs = Inputs(replace(encoded.dataset(), item_texts=texts(encoded.items.ids)), horizon=7)
    encoded, new = encoded.admit(launches["item"])
    return encoded, Signals.fit(inputs, {}, SIGNALS).with_items(
        replace(new, texts=texts(encoded.items.ids.tail(2))), SIGNALS
    )


def fitted_on(log):
    encoded = EncodedState.fit(replace(box_sets(), interactions=log))
    return encoded, Signals.fit(Inputs(encoded.dataset(), horizon=7), {}, SIGNALS)


def scores_of(name, encoded, signals, *users, events=None):
    """[users, items]"""
    queries, shape = encoded.queries(pl.Series(users), events=events), (len(users), len(encoded.items.ids))
    askers = Askers(queries, trained_until=0, trends=[encoded.trends])
    return getattr(signals, name).scores(askers).of_pairs(Pairs.of([np.ones(shape).nonzero()], shape)).reshape(shape)


def by_item(name, encoded, signals, user, events=None):
    return dict(zip(encoded.items.ids, scores_of(name, encoded, signals, user, events=events)[0], strict=True))


@pytest.mark.parametrize("name", [name for name in SIGNALS if name not in (*MODEL_SIGNALS, *KNOW_NO_TASTE)])
def test_a_signal_scores_a_fans_own_genre_higher(name):
    encoded, signals = fitted("rating" if "ratings" in SIGNALS[name].needs else "ranking")
    scores = scores_of(name, encoded, signals, "jazz-fan-0", "metal-fan-1")
    is_jazz = encoded.items.ids.str.starts_with("jazz").to_numpy()
    assert (scores[:, is_jazz].mean(axis=1) > scores[:, ~is_jazz].mean(axis=1)).tolist() == [True, False]


def test_popularity_is_each_items_share_of_the_clicks():
    encoded, signals = fitted("ranking")
    counts = dict(two_genres().interactions["item"].value_counts().iter_rows())
    shares = [counts.get(item, 0) / (160 * 8) for item in encoded.items.ids]
    assert scores_of("popularity", encoded, signals, "anyone")[0] == pytest.approx(shares)


@pytest.mark.parametrize(("name", "best"), [("follows_last", "episode-8"), ("precedes_last", "episode-6")])
def test_transitions_tell_the_next_episode_from_the_one_before(name, best):
    clicks = events([("new", "episode-20"), ("new", "episode-7")], time=[START, START + timedelta(minutes=1)])
    scores = by_item(name, *fitted_on(box_sets().interactions), "new", clicks)
    assert max(scores, key=scores.get) == best


def test_items_of_one_instant_follow_none_of_each_other():
    baskets = [(str(user), item) for user in range(9) for item in ("bread", "butter", "jam")]
    encoded, signals = fitted_on(events(baskets, time=[START, START, START + timedelta(days=1)] * 9))
    for bought in ("bread", "butter"):
        scores = by_item("follows_last", encoded, signals, "new", events([("new", bought)], time=START))
        assert [item for item, score in scores.items() if score] == ["jam"]


def test_a_session_links_only_its_own_items():
    rows = [(str(user), item) for user in range(9) for item in ("tent", "stove", "tie", "shirt")]
    log = events(rows).with_columns(session=pl.Series(["1", "1", "2", "2"] * 9))
    scores = by_item("same_session", *fitted_on(log), "new", events([("new", "tent")]))
    assert [item for item, score in scores.items() if score] == ["stove"]


def test_an_item_is_due_by_its_own_interval_and_by_the_users():
    every = {("ann", "milk"): 2, ("ann", "rice"): 30, ("bob", "milk"): 20, ("bob", "rice"): 30}
    bought = [(pair, day) for pair, days in every.items() for day in range(0, 121, days)] + [(("cy", "tea"), 125)]
    log = events([pair for pair, _ in bought], time=[START + timedelta(days=day) for _, day in bought], hide=False)
    encoded, signals = fitted_on(log)
    due = by_item("due", encoded, signals, "bob")
    ann, bob = (by_item("due_for_user", encoded, signals, user) for user in ("ann", "bob"))
    assert due["milk"] > 3 * due["rice"]
    assert ann["milk"] > due["milk"] > 2 * bob["milk"]


def test_the_blend_drops_a_network_that_adds_nothing_and_keeps_one_that_does():
    dataset = EncodedState.fit(two_genres(users=400)).dataset()
    rows, others = dataset.events, tuple(name for name in SIGNALS if name not in ("popularity", "kper"))
    tasteless = replace(rows, item=np.random.default_rng(0).permutation(rows.item)).sorted()
    kper = Kper(dimensions=8, seeds=0, hops=0, epochs=6, users_a_batch=64, learning_rate=0.02)
    for each, names in ((dataset, ("kper", "popularity")), (replace(dataset, events=tasteless), ("popularity",))):
        scorer = Blend(without=others, folds=1, trees=3).fit(each, parts={"kper": kper.fit(each)})
        assert scorer.source.names == names


def test_a_sampled_fold_makes_no_trained_item_pass_for_a_new_one(monkeypatch):
    fold = Blend().folds_of(EncodedState.fit(two_genres(users=400, albums=600)).dataset(), None)[0]
    monkeypatch.setattr("thawline.models.blend.folds.MOST_ROWS", len(fold.whole.events) // 10)
    sampled = fold.sampled(seed=0)
    assert sampled.is_visible.sum() < fold.is_visible.sum() / 2
    assert not (sampled.is_visible & ~fold.is_visible).any()
    np.testing.assert_array_equal(sampled.items, fold.items)


@pytest.mark.parametrize("name", ["look_alikes", "encoded_content", "encoded_look_alikes", "encoded_walk"])
def test_a_launch_that_only_cites_an_item_takes_on_its_audience(name):
    tables, launches = two_genres(), pl.Series("item", ["first", "second"])
    cites = [("first", "cites", "jazz-3"), ("second", "cites", "metal-3"), ("jazz-0", "cites", "jazz-1")]
    knowledge = pl.concat([tables.knowledge, pl.DataFrame(cites, tables.knowledge.columns, orient="row")])
    items = pl.concat([tables.items, launches.to_frame()], how="diagonal")
    encoded = EncodedState.fit(replace(tables, items=items, knowledge=knowledge))
    signals = Signals.fit(Inputs(encoded.dataset(), horizon=0), {}, [name])
    encoded, new = encoded.admit(launches)
    jazz, metal = (
        by_item(name, encoded, signals.with_items(new, [name]), fan) for fan in ("jazz-fan-0", "metal-fan-1")
    )
    assert jazz["first"] > jazz["second"]
    assert metal["second"] > metal["first"]


def with_launches(tables, **labels):
    """The launches are listed, each with its label, and have no other attribute."""
    rows = pl.DataFrame(
        [(item, "label", label) for item, label in labels.items()], tables.knowledge.columns, orient="row"
    )
    items = pl.concat([tables.items, pl.DataFrame({"item": list(labels)})], how="diagonal")
    return EncodedState.fit(replace(tables, items=items, knowledge=pl.concat([tables.knowledge, rows])))


def test_encoded_look_alikes_need_share_no_attribute_and_are_the_same_in_any_company():
    encoded = with_launches(two_genres(), first="jazz-label-0", second="metal-label-1")
    signal = Inputs(encoded.dataset(), horizon=0).encoded_look_alikes
    alone, together = (
        signal.with_items(new).shares[admitted.items.ids.eq("first").arg_true().to_numpy()]
        for admitted, new in (encoded.admit(pl.Series(launches)) for launches in (["first"], ["first", "second"]))
    )
    np.testing.assert_array_equal(alone.toarray(), together.toarray())
    shares = dict(zip(encoded.items.ids, alone.toarray()[0], strict=True))
    assert shares["jazz-0"] > shares["jazz-1"] > 10 * shares["metal-1"]


def test_a_large_backlog_is_compared_with_the_most_clicked_items_only(monkeypatch):
    dataset = EncodedState.fit(two_genres(albums=60)).dataset()
    monkeypatch.setattr("thawline.models.blend.signals.look_alikes.MOST_COMPARISONS", 70_000)
    lenders = Inputs(replace(dataset, n_listed=dataset.n_items + 1_000), horizon=0).encoded_look_alikes.lenders
    clicks = dataset.degrees("item")
    assert len(lenders) == 70
    assert clicks[lenders].min() >= np.delete(clicks, lenders).max()


def test_a_relation_that_tells_audiences_apart_counts_more_than_one_that_does_not():
    tables = two_genres()
    sleeves = [(item, "sleeve", f"colour-{place % 6}") for place, item in enumerate(tables.items["item"])]
    knowledge = pl.concat([tables.knowledge, pl.DataFrame(sleeves, tables.knowledge.columns, orient="row")])
    encoded = EncodedState.fit(replace(tables, knowledge=knowledge))
    dataset = encoded.dataset()
    scorer = Blend(learn_relations=True, folds=1, trees=3).fit(dataset).refit(dataset)
    weights = scorer.source.signals.look_alikes.descriptions.weights
    relevance = dict(zip(encoded.encoder.vocabulary.nodes, weights**2, strict=True))
    assert min(relevance[f"jazz-label-{n}"] for n in range(3)) > 3 * max(relevance[f"colour-{n}"] for n in range(6))
