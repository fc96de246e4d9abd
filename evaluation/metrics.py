"""Metrics, kept user by user so that intervals and paired tests can resample users."""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csr_array

from thawline.warehouse.dataset import UNKNOWN, Array, row_sizes

CUTOFFS = (1, 5, 10, 20, 50, 100)
DEFAULT_CUTOFF = 10
MIN_ITEMS_PER_POSITION = 3  # so that a random list recalls at most a third of the answers
PSR_EXPONENT = 0.1  # β in the KPER paper


@dataclass(frozen=True)
class PerUser:
    """A figure that is one sum over users divided by another, such as squared errors by ratings."""

    amounts: Array
    counts: Array
    is_squared_error: bool = False
    moments: Array | None = None  # the step at which each user was asked

    @property
    def value(self) -> float:
        return float(self.finish(self.amounts.sum() / self.counts.sum()))

    def head(self, users: int) -> "PerUser":
        return PerUser(self.amounts[:users], self.counts[:users], self.is_squared_error)

    def by_moment(self, moments: Array) -> "PerUser":
        """With the users of each step taken as one."""
        steps = np.unique(moments, return_inverse=True)[1]
        return PerUser(np.bincount(steps, self.amounts), np.bincount(steps, self.counts), self.is_squared_error)

    def each(self) -> Array:
        return self.finish(self.amounts / self.counts)

    def finish(self, ratio: Array) -> Array:
        return np.sqrt(ratio.clip(min=0)) if self.is_squared_error else ratio

    @property
    def standard_error(self) -> float:
        """Of the ratio, from the spread between users."""
        ratio, users = self.amounts.sum() / self.counts.sum(), len(self.counts)
        spread = np.sqrt(((self.amounts - ratio * self.counts) ** 2).sum() * users / max(users - 1, 1))
        return float(spread / self.counts.sum())

    def interval(self) -> tuple[float, float]:
        """95%."""
        ratio = self.amounts.sum() / self.counts.sum()
        low, high = self.finish((ratio + np.array([-1.96, 1.96]) * self.standard_error).clip(min=0))
        return float(low), float(high if self.is_squared_error else min(high, 1))


def select_cutoff(item_count: int) -> int:
    """Return the k of the headline Recall@k: 10, or less if `item_count` is too small to separate models."""
    max_cutoff = min(DEFAULT_CUTOFF, item_count // MIN_ITEMS_PER_POSITION)
    return max((k for k in CUTOFFS if k <= max_cutoff), default=1)


def concatenate_metrics(first: PerUser, second: PerUser) -> PerUser:
    """Return one metric over the queries of both arguments."""
    moments = None if first.moments is None or second.moments is None else np.append(first.moments, second.moments)
    amounts, counts = np.append(first.amounts, second.amounts), np.append(first.counts, second.counts)
    return PerUser(amounts, counts, first.is_squared_error, moments)


def gains(ranked: Array, answers: csr_array) -> Array:
    """[users, k]: the value in `answers` of each ranked item, and 0 for a miss."""
    rows, places = np.nonzero(ranked != UNKNOWN)
    found = np.zeros(ranked.shape)
    if len(rows):
        found[rows, places] = answers[rows, ranked[rows, places]]
    return found


def recall(hits: Array, answers: csr_array, k: int) -> PerUser:
    """Return Recall@k. Each value in `answers` is the probability that one period of traffic contains that pair.

    A user's weight is the probability that the period contains at least one of their pairs.
    """
    user_weights = 1 - np.multiply.reduceat(1 - answers.data.astype(np.float64), answers.indptr[:-1])
    return PerUser(user_weights * hits[:, :k].sum(axis=1) / answers.sum(axis=1, dtype=np.float64), user_weights)


def ranking_figures(ranked: Array, answers: csr_array, fans: Array, n_allowed: int) -> dict[str, float]:
    """Every list metric at every cutoff. `fans` is how many users each item has, in all parts of the split."""
    hits = gains(ranked, answers)
    tail_weights = fans.clip(min=1) ** -PSR_EXPONENT
    discounts = 1 / np.log2(np.arange(max(CUTOFFS)) + 2)
    user_indices = np.repeat(np.arange(len(ranked)), row_sizes(answers))
    sorted_weights = answers.data[np.lexsort((-answers.data, user_indices))]
    ideal_ranks = np.arange(len(user_indices)) - answers.indptr[user_indices]
    ideal_gains = sorted_weights / np.log2(ideal_ranks + 2)
    figures: dict[str, float] = {}
    for k in CUTOFFS:
        top, shown = hits[:, :k], ranked[:, :k]
        ideal = np.bincount(user_indices, ideal_gains * (ideal_ranks < k))
        user_recall = recall(hits, answers, k)
        figures |= {
            f"recall_at_{k}": user_recall.value,
            f"precision_at_{k}": top.sum() / user_recall.counts.sum() / k,
            f"ndcg_at_{k}": np.average(top @ discounts[: top.shape[1]] / ideal, weights=user_recall.counts),
            f"psr_at_{k}": (top * tail_weights[shown]).sum() / (answers.data @ tail_weights[answers.indices]),
            f"coverage_at_{k}": len(np.unique(shown[shown != UNKNOWN])) / n_allowed,
        }
    return {name: float(value) for name, value in figures.items()}


def auc(clicked: Array, unclicked: Array, weights: Array | None = None) -> float:
    """The chance that a clicked pair outscores an unclicked one, over all users together. A tie counts half."""
    negatives = np.sort(unclicked)
    beaten = np.searchsorted(negatives, clicked, side="left") + np.searchsorted(negatives, clicked, side="right")
    return float(np.average(beaten, weights=weights) / 2 / len(negatives))


def squared_error(rows: Array, errors: Array, weights: Array | None = None) -> PerUser:
    weights = np.ones(len(rows)) if weights is None else weights
    return PerUser(np.bincount(rows, weights * errors.astype(np.float64) ** 2), np.bincount(rows, weights), True)
