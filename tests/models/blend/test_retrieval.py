"""The first stage: what it offers under rules, and through indexes."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import two_genres

from thawline.models.blend import fitting, scores, source
from thawline.models.blend.model import Blend
from thawline.models.registry import MODELS, load_scorer
from thawline.warehouse.dataset import UNKNOWN, sparse
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.storage.arrays import save_arrays

USERS = pl.Series(["jazz-fan-0", "stranger", "metal-fan-1"])
ITEMS = 300


def fit():
    """With far more items than it retrieves, of which a third were never clicked."""
    tables = two_genres(users=300, albums=ITEMS // 2, timed=True)
    encoded = EncodedState.fit(
        replace(tables, interactions=tables.interactions.filter(~pl.col("item").str.contains("[123]$")))
    )
    sasrec = MODELS["sasrec"](epochs=3, dimensions=16, length=8, learning_rate=0.02).fit(encoded.dataset())
    scorer = Blend(folds=1, trees=5, candidates=4, shortlist=10).fit(encoded.dataset(), parts={"sasrec": sasrec})
    encoded, new = encoded.admit(tables.items["item"])
    return encoded, scorer.with_items(new)


fitted = cache(fit)
some_items = st.sets(st.integers(0, ITEMS - 1), max_size=ITEMS).map(lambda items: np.array(sorted(items), int))


@given(st.integers(1, 400), st.none() | some_items, some_items)
def test_a_list_is_as_full_as_its_rules_allow_and_its_scores_do_not_depend_on_them(k, among, excluded):
    encoded, scorer = fitted()
    queries, exclude = encoded.queries(USERS), sparse(np.zeros_like(excluded), excluded, (len(USERS), ITEMS))
    ranking = scorer.top_k(queries, k, among, exclude)
    is_open = (queries.events.hidden + exclude).toarray() == 0
    is_open &= among is None or np.isin(np.arange(ITEMS), among)
    rows, places = np.nonzero(ranking.items != UNKNOWN)
    items = ranking.items[rows, places]
    assert is_open[rows, items].all()
    assert [len(set(items[rows == row])) for row in range(len(USERS))] == is_open.sum(axis=1).clip(max=k).tolist()
    np.testing.assert_allclose(ranking.scores[rows, places], scorer.score(queries, rows, items), atol=1e-4)


def test_indexes_keep_the_lists_good_and_are_saved(monkeypatch, tmp_path):
    for module in (scores, source):
        monkeypatch.setattr(module, "MOST_SCANNED", 50)
    monkeypatch.setattr(fitting, "LEAST_GAIN", -np.inf)
    encoded, scorer = fit()
    assert {"sasrec", "attributes"} <= scorer.source.indexes.keys() & scorer.source.backlog_indexes.keys()
    save_arrays(scorer, tmp_path / "blend")
    queries = encoded.queries(pl.Series([f"jazz-fan-{user}" for user in range(0, 100, 2)]))
    lists = scorer.top_k(queries, 5).items
    assert encoded.items.ids[lists.ravel()].str.starts_with("jazz").mean() > 0.95
    assert load_scorer("blend", tmp_path / "blend").top_k(queries, 5).items == pytest.approx(lists)
