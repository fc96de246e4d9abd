"""Which posted events are quarantined."""

from datetime import timedelta

import polars as pl
import pytest
from planted import START, events, two_genres

from thawline.warehouse.ingest.screening import screen_events

EXPORTED = two_genres(timed=True).interactions
CUSTOMERS = EXPORTED["user"].unique().sort().to_list()


def build_visits(prefix, count, *, seconds=60, day=40, items=20, events_each=1):
    """Return the events of `count` new IDs that arrive evenly over `seconds`, from noon of `day`."""
    pairs = [(f"{prefix}-{n}", f"jazz-{(n + step) % items}") for n in range(count) for step in range(events_each)]
    offsets = [timedelta(days=day, hours=12, seconds=seconds * index / len(pairs)) for index in range(len(pairs))]
    return events(pairs, time=[START + offset for offset in offsets])


def count_quarantined(*parts, exported=EXPORTED):
    """Return the number of quarantined events by user ID prefix and reason."""
    posted = pl.concat(parts)
    rows = posted.select(pl.col("user").str.split("-").list.first(), screen_events(posted, exported.lazy()))
    return {(prefix, reason): count for prefix, reason, count in rows.drop_nulls().group_by(pl.all()).len().rows()}


@pytest.mark.parametrize("events_each", [1, 5])
def test_a_burst_is_quarantined_without_the_customers_and_visitors_of_the_same_minute(events_each):
    customers = events([(user, "jazz-1") for user in CUSTOMERS], time=START + timedelta(days=40, hours=12))
    bots, visitors = build_visits("bot", 500, events_each=events_each), build_visits("visitor", 15, events_each=2)
    assert count_quarantined(customers, bots, visitors) == {("bot", "burst of new IDs"): 500 * events_each}


def test_a_busy_site_has_a_higher_limit():
    traffic = build_visits("visitor", 10_000, seconds=10 * 3_600)
    assert count_quarantined(traffic, build_visits("campaign", 500)) == {}


def test_a_daily_upload_is_typical():
    assert count_quarantined(*(build_visits(f"day{day}", 500, day=day) for day in range(40, 45))) == {}


def test_a_slow_bot_on_one_item_is_quarantined_until_an_id_has_a_second_item():
    bots = build_visits("bot", 300, seconds=10 * 3_600, items=1)
    later_event = events([("bot-0", "metal-1")], time=START + timedelta(days=41))
    assert count_quarantined(bots, later_event) == {("bot", "new IDs with one item"): 299}


def test_a_flood_keeps_as_many_events_as_an_active_user_has():
    def build_plays(user, count):
        return events([(user, "jazz-1")] * count, time=START + timedelta(days=40))

    assert count_quarantined(build_plays("flooder", 3_000), build_plays("fan", 150)) == {
        ("flooder", "flood by one user"): 2_998
    }
    assert count_quarantined(*(build_plays(f"listener-{n}", 300) for n in range(40))) == {}


def test_a_rating_on_another_scale_is_quarantined():
    exported = events([("ann", "jazz-1"), ("ann", "jazz-2")], rating=[4.0, 5.0])
    posted = events([("low", "jazz-1"), ("percent", "jazz-1")], rating=[1.0, 80.0], time=START)
    assert count_quarantined(posted, exported=exported) == {("percent", "rating out of range"): 1}
