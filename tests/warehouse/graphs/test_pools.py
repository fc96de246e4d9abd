import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from planted import two_genres
from scipy.sparse import csr_array
from sklearn.metrics.pairwise import cosine_similarity

from thawline.models.neural import nearest as dense
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.graphs import nearest
from thawline.warehouse.graphs.pools import PoolSettings, build_pools


def assert_are_the_nearest(found, proximity, size):
    """Ties may go either way, so each member's proximity is checked, and then the proximities themselves."""
    np.fill_diagonal(proximity, 0)
    for node, row in enumerate(proximity):
        members = slice(*found.indptr[node : node + 2])
        best = np.sort(row[row > 1e-6])[::-1][:size]
        assert len(set(found.indices[members]) - {node}) == len(best)
        np.testing.assert_allclose(found.data[members], row[found.indices[members]], atol=1e-5)
        np.testing.assert_allclose(found.data[members], best, atol=1e-5)


@pytest.mark.parametrize("side", ["user", "item"])
def test_pools_equal_a_brute_force_computation(side, monkeypatch):
    monkeypatch.setattr(nearest, "ROWS_A_BLOCK", 17)
    dataset = EncodedState.fit(two_genres()).dataset()
    clicks = dataset.events.strength.toarray()

    def scaled_cosines(rows):
        cosines = cosine_similarity(rows)
        return (cosines - cosines.min()) / (cosines.max() - cosines.min())

    by_attributes = scaled_cosines(dataset.attributes(side).toarray())
    built = build_pools(dataset, side, PoolSettings(percent=20, cap=12))
    assert built.size == {"user": 12, "item": 8}[side]
    assert_are_the_nearest(
        built.by_both, scaled_cosines(clicks if side == "user" else clicks.T) + by_attributes, built.size
    )
    assert_are_the_nearest(built.by_attributes, by_attributes, built.size)


@given(st.integers(0, 1000), st.integers(1, 15), st.integers(1, 20))
def test_nearest_others_on_any_sparse_rows(seed, nodes, size):
    rows = (np.random.default_rng(seed).random((nodes, 6)) < 0.3).astype(np.float32)
    assert_are_the_nearest(nearest.nearest_others(csr_array(rows), size), rows @ rows.T, size)
    assert_are_the_nearest(dense.nearest_others_on(torch.device("cpu"), csr_array(rows), size), rows @ rows.T, size)


def test_past_the_stated_work_pools_are_approximate_and_report_their_true_recall(monkeypatch):
    monkeypatch.setattr(nearest, "ROWS_A_CELL", 40)
    monkeypatch.setattr(nearest, "MOST_CELLS_SEARCHED", 2)
    dataset = EncodedState.fit(two_genres(users=480)).dataset()
    exact, approximate = (build_pools(dataset, "user", PoolSettings(cap=10, exact_up_to=work)) for work in (1e9, 1))
    furthest = exact.by_both.data.reshape(480, 10)[:, -1:]
    assert exact.recall is None
    assert not approximate.by_both.diagonal().any()
    assert approximate.recall == pytest.approx((approximate.by_both.toarray() >= furthest - 1e-6).sum() / 4800)
    assert 0.5 < approximate.recall < 1


def test_pools_shrink_past_half_a_million_nodes_unless_a_cap_is_given():
    assert [PoolSettings().size(nodes) for nodes in (100, 500_000, 1_000_000, 10**8)] == [5, 50, 25, 10]
    assert PoolSettings(cap=50).size(10**8) == 50
