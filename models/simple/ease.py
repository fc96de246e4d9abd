"""EASE (Steck, 2019): item-to-item weights in closed form. Hard to beat for users with a history."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy.sparse import csr_array

from thawline.models.base import (
    NO_PARTS,
    SILENT,
    Monitor,
    Parts,
    Range,
    Recommender,
    Scorer,
    SearchSpace,
    Validation,
)
from thawline.models.simple.popularity import Popularity, PopularityScorer
from thawline.warehouse.dataset import Array, Dataset, NewItems, Queries, row_sizes, sparse
from thawline.warehouse.growing import appended_matrix
from thawline.warehouse.matrices import best_columns, blocks
from thawline.warehouse.settings import PositiveFloat, PositiveInt

PENALTIES = (10.0, 50.0, 250.0, 1250.0)
MOST_ITEMS_TRIED = 2_000  # to choose a penalty, since the time grows with the cube of their number
POPULARITY_WEIGHT = 1e-3  # orders the items that a history says nothing about


@dataclass(frozen=True, kw_only=True)
class Ease(Recommender):
    search_space: ClassVar[SearchSpace] = {"penalty": Range(1, 5000)}

    penalty: PositiveFloat | None = None  # default: the best of PENALTIES on validation
    max_items: PositiveInt = 5000  # the most popular ones get weights; memory grows with the square of this
    weights_an_item: PositiveInt = 500  # the largest are kept

    def fit(
        self, dataset: Dataset, validation: Validation | None = None, parts: Parts = NO_PARTS, monitor: Monitor = SILENT
    ) -> "EaseScorer":
        popularity = Popularity().fit(dataset)
        kept = np.argsort(-popularity.share, kind="stable")[: self.max_items]
        clicks = dataset.events.strength[:, kept]
        gram = (clicks.T @ clicks).toarray()

        def solve(penalty: float, size: int) -> EaseScorer:
            rows, columns, values = _largest(_weights(gram[:size, :size], penalty), self.weights_an_item)
            weights = sparse(kept[rows], kept[columns], (dataset.n_items, dataset.n_items), values)
            monitor.on_progress(sum(penalty >= tried for tried in PENALTIES) / len(PENALTIES))
            return EaseScorer(replace(self, penalty=penalty), weights, popularity)

        if self.penalty or not validation:
            return solve(self.penalty or PENALTIES[1], len(kept))
        best = max((solve(penalty, MOST_ITEMS_TRIED) for penalty in PENALTIES), key=validation.score)
        assert best.config.penalty
        return best if len(kept) <= MOST_ITEMS_TRIED else solve(best.config.penalty, len(kept))


def _weights(gram: Array, penalty: float) -> Array:
    from scipy.linalg import inv  # not needed to answer

    regularized = np.array(gram, order="F")
    regularized[np.diag_indices(len(gram))] += penalty
    inverse = inv(regularized, overwrite_a=True, check_finite=False, assume_a="pos").T  # its own transpose, by rows
    inverse /= -inverse.diagonal().copy()
    np.fill_diagonal(inverse, 0)
    return np.asarray(inverse)


def _largest(weights: Array, count: int) -> tuple[Array, Array, Array]:
    size = len(weights)
    count = min(count, size)
    columns = np.concatenate([best_columns(np.abs(weights[rows]), count)[1] for rows in blocks(size, 16 * size)])
    return np.repeat(np.arange(size), count), columns.ravel(), np.take_along_axis(weights, columns, 1).ravel()


@dataclass(frozen=True)
class EaseScorer(Scorer):
    config: Ease
    weights: csr_array  # [items, items]
    popularity: PopularityScorer

    @property
    def n_items(self) -> int:
        return self.popularity.n_items

    @cached_property
    def floor(self) -> Array:
        return POPULARITY_WEIGHT * self.popularity.share

    def scores(self, queries: Queries, items: Array | slice) -> Array:
        scores: Array = (queries.events.strength @ self.weights)[:, items].toarray()
        scores += self.floor[items]
        return scores

    def uses_history(self, queries: Queries) -> Array:
        return np.asarray(queries.events.strength @ row_sizes(self.weights) > 0)

    def with_items(self, new: NewItems) -> Self:
        weights = appended_matrix(self.weights, csr_array((len(new), self.n_items + len(new)), dtype=np.float32))
        return replace(self, weights=weights, popularity=self.popularity.with_items(new))
