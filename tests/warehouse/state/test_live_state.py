"""The live state, moved on an event at a time, and the present of a log."""

from dataclasses import replace
from datetime import timedelta
from functools import cache, reduce
from itertools import chain
from unittest import mock

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import START, events, two_genres

from thawline.models.blend.model import Blend
from thawline.models.simple.popularity import Popularity
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.state import clicks, trends
from thawline.warehouse.state.live_state import LiveState
from thawline.warehouse.state.trends import latest_time

TABLES = two_genres(users=18, timed=True)
ENCODED = EncodedState.fit(TABLES)
STATE = ENCODED.state


@cache
def fitted(name):
    model = Popularity(half_life=2) if name == "popularity" else Blend(trees=3, candidates=50)
    return Fitted.of(ENCODED, model.fit(ENCODED.dataset())).with_unclicked().following(STATE)


an_event = st.tuples(
    st.sampled_from(["jazz-fan-0", "metal-fan-1", "newcomer"]),
    st.sampled_from(["jazz-0", "jazz-1", "metal-0", "launch", "sequel"]),
    st.integers(20 * 24, 40 * 24),
    st.sampled_from([0.0, 1.0, 3.0]),
)
a_genre = st.none() | st.sampled_from(["jazz", "metal"])


@pytest.mark.parametrize("name", ["popularity", "blend"])
@given(posts=st.lists(st.tuples(st.lists(an_event, min_size=1, max_size=3), a_genre), min_size=1, max_size=6))
def test_a_state_that_posts_advanced_equals_one_built_from_all_the_rows(name, posts):
    """In any order of time, with counters that are settled on the way, and a launch that is described anew."""
    advanced, log, items = fitted(name), TABLES.interactions, TABLES.items
    with mock.patch.object(trends, "FEWEST_UNSETTLED", 3):
        for arrivals, genre in posts:
            if genre:
                launch = pl.DataFrame({"item": ["launch"], "title": ["L"], "genre": [genre]})
                advanced, items = advanced.with_items(launch), pl.concat([TABLES.items, launch])
            times, weights = [START + timedelta(hours=each[2]) for each in arrivals], [each[3] for each in arrivals]
            rows = events([each[:2] for each in arrivals], time=times, weight=weights)
            advanced, log = advanced.with_events(rows), pl.concat([log, rows])
    rebuilt = fitted(name).following(LiveState.of(replace(TABLES.with_rows(log), items=items)))
    from_journal = fitted(name).following(replace(advanced.encoded.state, catalogue=rebuilt.encoded.state.catalogue))

    def summary(each):
        lists, encoded = LoadedModel("", "", 1, each).recommend(k=50).sort("user", "item"), each.encoded
        codes, moved = encoded.items.index.codes(log["item"].unique().sort()), encoded.trends
        return lists, [lists["score"], moved.now, moved.n_users, moved.counts(codes), moved.shares((0, 1)).of(codes)]

    lists, figures = summary(rebuilt)
    for our_lists, ours in map(summary, (advanced, from_journal)):
        assert our_lists.select("user", "item").equals(lists.select("user", "item"))
        for pair in zip(ours, figures, strict=True):
            np.testing.assert_allclose(*pair, rtol=1e-4, atol=1e-6)


def test_an_event_leaves_the_log_and_every_look_up_table_as_they_are():
    before = fitted("popularity").encoded
    later = fitted("popularity").with_events(events([("newcomer", "jazz-0")], time=START)).encoded
    assert later.state.histories.snapshot is STATE.histories.snapshot
    assert (later.items, later.profiles, later.trends.settled) == (before.items, before.profiles, before.trends.settled)
    assert later.queries(pl.Series(["newcomer"])).events.item.tolist() == [later.items.ids.index_of("jazz-0")]
    assert not len(before.queries(pl.Series(["newcomer"])).events)


@given(st.lists(st.lists(st.integers(0, 8), max_size=5), max_size=6))
def test_the_latest_clicks_do_not_depend_on_the_order_of_arrival(posts):
    def advanced(latest, times):
        return latest.advanced(np.array(times, int), np.array(times, int), np.array(times, float))

    with mock.patch.object(clicks, "MOST_LATEST", 4):
        one_by_one, at_once = (
            reduce(advanced, each, clicks.LatestClicks.NONE) for each in (posts, [list(chain(*posts))])
        )
    assert one_by_one.time.tolist() == one_by_one.item.tolist() == at_once.time.tolist()
    assert len(at_once.time) <= 4


@pytest.mark.parametrize(
    ("last_times", "present"),
    [
        ([5], 5),
        ([1, 2, 900], 900),  # too few users to tell
        (range(1000), 999),
        ([*range(1000), 1020], 1020),
        ([*range(1000), 1100, 5000], 999),
        ([*range(1000), *[5000] * 10], 999),
        ([*range(1000), *[5000] * 11], 5000),  # business has resumed
        ([*[7] * 500, 8], 7),
    ],
)
def test_the_present_is_the_newest_time_unless_a_few_users_lie_far_ahead(last_times, present):
    assert latest_time(np.array(last_times)) == present
