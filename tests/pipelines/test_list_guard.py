"""Runs and refreshes whose lists collapse onto a few new items."""

from dataclasses import replace

import polars as pl
from planted import two_genres, write_project

from thawline.models.simple.popularity import PopularityScorer
from thawline.serving import load

GIFT_CARDS = pl.DataFrame({"item": [f"gift-{index}" for index in range(10)], "title": "Gift card", "genre": "vouchers"})


def test_a_collapse_does_not_go_live_unless_it_is_accepted(home, thawline, tmp_path, monkeypatch):
    def rank_unclicked_items_first(scorer, trends):
        shares = trends.popularity(0, scorer.n_items)
        return replace(scorer, share=shares + (shares == 0))

    def count_gift_positions():
        return load("records").recommend(["jazz-fan-0"])["item"].str.starts_with("gift-").sum()

    monkeypatch.setattr(PopularityScorer, "refreshed", rank_unclicked_items_first)
    tables, settings = two_genres(users=300), {"models": {"popularity": {}}}
    thawline("run", write_project(tmp_path, tables, **settings))
    project = write_project(tmp_path, replace(tables, items=pl.concat([tables.items, GIFT_CARDS])), **settings)
    for command in ("refresh", "run"):
        assert "gift-7" in thawline(command, project, status=2).err
        assert (load("records").version, count_gift_positions()) == (1, 0)
    thawline("run", project, "--accept-data")
    assert count_gift_positions() == 10
