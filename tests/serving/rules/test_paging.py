"""A later page repeats no item of an earlier one, though the ranking changes in between."""

from dataclasses import replace
from datetime import timedelta
from functools import cache

import polars as pl
import pytest
from planted import START, events, two_genres

from thawline.models.simple.ease import Ease
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.serving.rules import paging
from thawline.serving.rules.paging import PageCache
from thawline.warehouse.encoding.encoded import EncodedState

USER = "jazz-fan-0"


@cache
def fit_model():
    encoded = EncodedState.fit(two_genres(albums=60, each=15, timed=True))
    return Fitted.of(encoded, Ease().fit(encoded.dataset())).with_unclicked()


def build_model(page_cache=None):
    return LoadedModel("records", "ease", 1, replace(fit_model(), page_cache=page_cache or PageCache()))


def get_items(model, user=USER, **options):
    return model.recommend([user], **{"k": 6} | options)["item"].to_list()


@pytest.mark.parametrize("is_posted", [True, False])
@pytest.mark.parametrize("rules", [{}, {"diversity": 0.3, "max_per": {"genre": 4}, "pin": ["metal-1"], "repeats": 1}])
def test_clicks_between_pages_neither_repeat_nor_skip_an_item(is_posted, rules):
    model, clicks, shown = build_model(), [], []
    for offset in range(0, 120, 6):
        page = get_items(model, offset=offset, events=None if is_posted else clicks or None, **rules)
        assert not set(page) & set(shown)
        assert len(page) == 6 or offset >= 60
        shown += page
        if page and is_posted:
            click = events([(USER, page[0])], time=START + timedelta(days=31))
            model = replace(model, fitted=model.fitted.with_events(click))
        elif page:
            clicks.append({"user": USER, "item": page[0]})
    assert rules or sorted(shown) == sorted(get_items(build_model(), k=120))


@pytest.mark.parametrize("rules", [{}, {"diversity": 0.3, "max_per": {"genre": 2}, "pin": ["metal-1"]}])
def test_an_unchanged_ranking_gives_the_same_pages_with_and_without_the_cache(rules):
    model = build_model()
    for offset in (0, 6, 18, 24, 12, 15, 3, 200):
        assert get_items(model, offset=offset, **rules) == get_items(build_model(), offset=offset, **rules)


def test_other_lists_do_not_replace_a_lists_pages():
    model, history = build_model(), [{"user": "guest", "item": "jazz-1"}]
    get_items(model, "guest", events=history)
    get_items(model, "guest", events=[{"user": "guest", "item": "metal-1"}])
    get_items(model, "guest", events=history, where="genre = 'metal'")
    get_items(model, "guest", events=history, among=["metal-2"])
    get_items(model, "metal-fan-1")
    expected = get_items(build_model(), "guest", events=history, offset=6)
    assert get_items(model, "guest", events=history, offset=6) == expected


def test_a_fixed_offset_follows_the_current_ranking():
    model, clicks = build_model(), [{"user": USER, "item": f"metal-{index}"} for index in range(30)]
    get_items(model, offset=6)
    assert get_items(model, offset=6, events=clicks) == get_items(build_model(), k=12, events=clicks)[6:]


def test_workers_share_pages_through_a_file_and_answer_without_it(tmp_path):
    first, second = (build_model(PageCache(tmp_path / "pages.sqlite")) for _ in range(2))
    page = get_items(first)
    clicks = pl.DataFrame({"user": USER, "item": page[:1]})
    assert not set(page) & set(get_items(second, offset=6, events=clicks))
    assert USER.encode() not in b"".join(path.read_bytes() for path in tmp_path.iterdir())
    unavailable = build_model(PageCache(tmp_path / "missing" / "pages.sqlite"))
    assert get_items(unavailable, offset=6) == get_items(build_model(), k=12)[6:]


def test_entries_expire_and_their_size_is_bounded(monkeypatch):
    monkeypatch.setattr(paging, "MAX_BYTES", 3 * (paging.ENTRY_OVERHEAD_BYTES + len('["a"]')))
    monkeypatch.setattr(paging, "EVICTION_INTERVAL_SECONDS", 0)
    page_cache = PageCache()
    for key in "abcde":
        page_cache.write_items({key: [key]})
    assert [page_cache.read_items([key]) for key in "abcde"] == [[], [], ["c"], ["d"], ["e"]]
    monkeypatch.setattr(paging, "TTL_SECONDS", -1)
    assert page_cache.read_items(["e"]) == []
