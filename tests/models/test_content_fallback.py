"""New items served by a model that cannot describe them."""

import numpy as np
import polars as pl
import pytest
from planted import two_genres, write_project

from thawline.models import content_fallback
from thawline.models.content_fallback import add_content_fallback
from thawline.models.registry import MODELS
from thawline.serving import load
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.warehouse.dataset import NewItems
from thawline.warehouse.encoding.encoded import EncodedState

LAUNCHES = pl.DataFrame({"item": ["new-jazz", "new-metal", "bare"], "genre": ["jazz", "metal", None]})
ENCODED = EncodedState.fit(two_genres())


@pytest.mark.parametrize(("name", "options"), [("popularity", {}), ("ease", {}), ("bpr", {"epochs": 2})])
def test_lists_agree_with_pair_scores_and_trained_items_keep_theirs(name, options):
    base = MODELS[name](**options).fit(ENCODED.dataset())
    plain, wrapped = (
        LoadedModel("", name, 1, Fitted.of(ENCODED, scorer).with_items(LAUNCHES))
        for scorer in (base, add_content_fallback(base, ENCODED.dataset()))
    )
    users = ["jazz-fan-0", "metal-fan-1", "stranger"]
    everything, top = (wrapped.recommend(users, k) for k in (100, 12))
    assert everything.group_by("user").len()["len"].sort().to_list() == [35, 35, 43]
    np.testing.assert_allclose(everything["score"], wrapped.predict(everything)["score"], atol=1e-6)
    np.testing.assert_allclose(everything.filter(pl.col("rank") <= 12)["score"], top["score"], atol=1e-6)
    unchanged = everything.filter(~pl.col("item").str.starts_with("new-"))
    np.testing.assert_allclose(unchanged["score"], plain.predict(unchanged)["score"], atol=1e-6)


def test_a_large_backlog_is_left_out(monkeypatch):
    monkeypatch.setattr(content_fallback, "MAX_BACKLOG_SIZE", 1)
    neighbors = content_fallback.ContentNeighbors.fit(ENCODED.dataset())
    new = NewItems(ENCODED.dataset().graph.of_heads(np.arange(3)), is_backlog=np.array([True, False, True]))
    np.testing.assert_allclose(neighbors.add_items(new).weights.sum(axis=1)[-3:], [0, 1, 0], atol=1e-6)


def test_an_ease_champion_serves_new_items_to_the_fans_of_their_genre(home, thawline, tmp_path):
    thawline("run", write_project(tmp_path, two_genres()))
    assert load("records").model == "ease"
    lists = load("records").recommend(items=LAUNCHES).filter(pl.col("item").is_in(LAUNCHES["item"].implode()))
    assert len(lists) >= 20
    assert (lists["item"] == "new-" + lists["user"].str.split("-").list.first()).all()
