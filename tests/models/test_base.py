"""Top-k and scoring in blocks, which every scorer shares."""

import tracemalloc
from dataclasses import replace

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from thawline.models.simple.ease import Ease
from thawline.warehouse.dataset import NewItems, Triples
from thawline.warehouse.matrices import best_columns


def test_scoring_works_in_blocks_of_bounded_size(dataset, monkeypatch):
    scorer, sizes = Ease().fit(dataset), []
    whole, scores = scorer.top_k(dataset.queries(), 5), type(scorer).scores
    monkeypatch.setattr("thawline.warehouse.matrices.CELLS_A_BLOCK", 400)
    monkeypatch.setattr(type(scorer), "scores", lambda *given: sizes.append(len(given[1])) or scores(*given))
    np.testing.assert_array_equal(scorer.top_k(dataset.queries(), 5).items, whole.items)
    assert max(sizes) * dataset.n_items <= 400


@given(st.integers(0, 1000), st.integers(1, 2000), st.integers(1, 12))
def test_best_columns_equal_a_full_sort(seed, width, k):
    scores, k = np.random.default_rng(seed).permutation(3 * width).reshape(3, width) - np.float32(width), min(k, width)
    np.testing.assert_array_equal(best_columns(scores, k)[1], np.argsort(-scores)[:, :k])


def test_ranking_a_few_items_of_a_large_catalogue_takes_little_memory(dataset):
    nothing = np.empty(0, np.int64)
    unclicked = NewItems(Triples(200_000, dataset.graph.n_nodes, 1, nothing, nothing, nothing), np.zeros(200_000, bool))
    scorer, queries = Ease().fit(dataset).with_items(unclicked), dataset.queries()
    queries = replace(queries, events=replace(queries.events, n_items=scorer.n_items))
    tracemalloc.start()
    scorer.top_k(queries, 1, among=np.array([0, 1]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < len(queries) * scorer.n_items / 2
