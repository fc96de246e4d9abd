import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from sklearn.metrics import ndcg_score, roc_auc_score, root_mean_squared_error

from thawline.evaluation.impressions import impression_figures
from thawline.evaluation.metrics import CUTOFFS, PerUser, auc, ranking_figures, squared_error

seeds = st.integers(0, 10_000)


def test_a_worked_example():
    answers = csr_array(np.array([[1, 0, 0, 1, 0, 0], [0, 0, 0, 0, 0, 1]], np.float32))
    ranked, fans = np.array([[2, 0, 1, 4, 5], [1, 2, -1, -1, -1]]), np.array([1024, 1, 1, 1, 1, 1])
    figures = ranking_figures(ranked, answers, fans, n_allowed=6)
    assert figures["recall_at_1"] == 0
    assert figures["recall_at_5"] == 0.25  # the end of a short list is not item 5
    assert figures["precision_at_5"] == 0.1
    assert figures["ndcg_at_5"] == pytest.approx(0.6309 / 1.6309 / 2, abs=1e-4)
    assert figures["psr_at_5"] == pytest.approx(0.5 / 2.5)
    assert (figures["coverage_at_1"], figures["coverage_at_5"]) == (2 / 6, 5 / 6)


@given(seeds)
def test_list_metrics_agree_with_sets_and_with_scikit_learn(seed):
    random = np.random.default_rng(seed)
    scores, truth = random.random((6, 120)), random.random((6, 120)) < 0.1
    truth[:, 0] = True
    ranked = np.argsort(-scores)[:, :100]
    figures = ranking_figures(ranked, csr_array(truth.astype(np.float32)), np.ones(120), 120)
    for k in CUTOFFS:
        found = np.array([len(set(top[:k]) & set(np.flatnonzero(row))) for top, row in zip(ranked, truth, strict=True)])
        assert figures[f"recall_at_{k}"] == pytest.approx((found / truth.sum(axis=1)).mean())
        assert figures[f"precision_at_{k}"] == pytest.approx(found.mean() / k)
        assert figures[f"ndcg_at_{k}"] == pytest.approx(ndcg_score(truth, scores, k=k))


@given(st.lists(st.integers(0, 5), min_size=1), st.lists(st.integers(0, 5), min_size=1))
def test_auc_agrees_with_scikit_learn_on_ties(clicked, unclicked):
    expected = roc_auc_score([1] * len(clicked) + [0] * len(unclicked), clicked + unclicked)
    assert auc(np.array(clicked), np.array(unclicked)) == pytest.approx(expected)


@given(seeds)
def test_rmse_is_over_ratings_and_lies_in_its_interval(seed):
    random = np.random.default_rng(seed)
    errors = random.normal(size=50)
    rmse = squared_error(random.integers(8, size=50), errors)
    assert rmse.value == pytest.approx(root_mean_squared_error(errors, np.zeros(50)))
    assert rmse.interval()[0] < rmse.value < rmse.interval()[1]


def test_the_interval_covers_the_truth_95_times_in_100():
    samples = np.random.default_rng(0).random((1000, 300)) < 0.3
    bounds = np.array([PerUser(sample.astype(float), np.ones(300)).interval() for sample in samples])
    assert ((bounds[:, 0] < 0.3) & (bounds[:, 1] > 0.3)).mean() == pytest.approx(0.95, abs=0.02)


def test_impression_metrics_on_a_worked_example():
    shown = [
        ("a", "1", False, 0.9),
        ("a", "2", True, 0.5),
        ("a", "3", False, 0.1),
        ("b", "1", True, 2.0),
        ("b", "2", False, 1.0),
    ]
    figures = impression_figures(pl.DataFrame(shown, ["impression", "item", "clicked", "score"], orient="row"))
    ndcg = pytest.approx((0.6309 + 1) / 2, abs=1e-4)
    assert figures == {"impressions": 2, "auc": 0.75, "mrr": 0.75, "ndcg_at_5": ndcg, "ndcg_at_10": ndcg}
