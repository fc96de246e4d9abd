"""The ranker for live events, and the replay that it learns from."""

from dataclasses import replace
from datetime import timedelta
from functools import cache

import numpy as np
import polars as pl
from planted import START, box_sets, events

from thawline.models.blend.features import features
from thawline.models.blend.folds import folds_by_time
from thawline.models.blend.model import Blend
from thawline.models.blend.retrieval import Retrieval
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.state.trends import Trends

CAMPS = ("left", "right")


@cache
def feed():
    """Each day has a new article for each of two camps, which nothing but its readers tells apart."""
    random = np.random.default_rng(0)
    rows = [
        (f"{CAMPS[user % 2]}-{user}", f"{CAMPS[user % 2]}-{day}", START + timedelta(days=day + random.random()))
        for day in range(30)
        for user in random.permutation(80)[:40]
    ]
    tables = replace(box_sets(), interactions=events([row[:2] for row in rows], time=[row[2] for row in rows]))
    encoded = EncodedState.fit(tables)
    return Fitted.of(encoded, Blend(trees=20).fit(encoded.dataset())).following(encoded.state)


def test_two_clicks_send_a_new_article_to_those_who_are_like_its_readers():
    clicks = [("left-0", "a"), ("right-1", "b"), ("left-2", "a"), ("right-3", "b")]
    moved = feed().with_events(events(clicks, time=START + timedelta(days=30.1)))
    lists = LoadedModel("", "", 1, moved).recommend([f"{CAMPS[user % 2]}-{user}" for user in range(4, 80)], k=1)
    assert (lists["item"] == pl.Series(["a", "b"] * 38)).mean() > 0.9


def test_a_replayed_user_gets_the_features_that_a_state_of_the_earlier_rows_alone_gives():
    whole = feed().encoded.dataset()
    fold = next(folds_by_time(whole, 1, whole.events.time.max(), horizon=3))
    dataset, new_items = fold.visible()
    source = feed().scorer.refit(dataset).source.with_items(new_items)
    (asked,) = fold.replay(Trends.of(dataset.events), 20, np.random.default_rng(0))
    items = np.arange(source.n_items)
    ((_, askers),) = source.blocks(asked.queries, asked.moments)
    together = features(Retrieval(source, askers), np.arange(20).repeat(len(items)), np.tile(items, 20))

    for row, time in enumerate(asked.answers.time):
        earlier = whole.events[whole.events.time < time]
        trends = Trends.of(replace(earlier, item=np.argsort(fold.original_items)[earlier.item]).sorted())
        ((_, alone),) = source.refreshed(trends).blocks(asked.queries[np.array([row])])
        expected = features(Retrieval(source, alone), np.zeros_like(items), items)
        np.testing.assert_allclose(together[row * len(items) : (row + 1) * len(items)], expected, atol=2e-3)


def test_an_erased_user_leaves_no_taste():
    before, after = (
        each.source.signals.mean_reader for each in (feed().scorer, feed().scorer.without_users(np.array([3])))
    )
    assert [before.tastes[3].any(), after.tastes[3].any(), after.tastes[4].any()] == [True, False, True]
