"""Signals for rating: each predicts what biases alone leave unexplained."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from thawline.models.blend.scores import ProductScores, Scores, SparseScores
from thawline.models.blend.signals.base import Askers, Signal
from thawline.models.blend.signals.collaborative import NEIGHBOURS
from thawline.models.blend.signals.content import SharedAttributes
from thawline.models.simple.biases import Biases
from thawline.warehouse.dataset import Array, Dataset, NewItems, Queries, row_sizes
from thawline.warehouse.graphs.nearest import nearest_others
from thawline.warehouse.growing import with_zeros
from thawline.warehouse.matrices import scale_rows, unit_rows


def residuals(biases: Biases, queries: Queries) -> csr_array:
    """[queries, items]: how far each rating lies from what biases alone expect."""
    rated = queries.events.pairs
    expected = biases.mean + biases.of_users(queries)[rated.user] + biases.of_items[rated.item]
    return rated.matrix(rated.rating - expected)


@dataclass(frozen=True)
class RatedAlike(Signal):
    """The user's residuals on the items whose ratings rise and fall with this one's."""

    biases: Biases
    weights: csr_array

    @classmethod
    def fit(cls, dataset: Dataset, biases: Biases) -> Self:
        by_item = residuals(biases, dataset.queries()).T.tocsr()
        shrunk = scale_rows(unit_rows(by_item), np.sqrt(row_sizes(by_item) / (row_sizes(by_item) + 25)))
        return cls(biases, csr_array(nearest_others(shrunk, 2 * NEIGHBOURS).power(2).T))

    def scores(self, askers: Askers, *others: Self) -> Scores:
        trained, queries = self.weights.shape[0], askers.queries
        errors, rated = residuals(self.biases, queries)[:, :trained], queries.events.pairs.matrix()[:, :trained]
        support = rated @ self.weights
        support.data = 1 / (support.data + 0.01)
        return SparseScores.of((errors @ self.weights) * support, len(askers))

    def with_items(self, new: NewItems) -> Self:
        return replace(self, biases=self.biases.with_items(new))


@dataclass(frozen=True)
class RatingFactors(Signal):
    """Matrix factorization of the residuals by alternating least squares. Any user is folded in by one solve."""

    biases: Biases
    of_items: Array

    RANK, PENALTY, ROUNDS = 16, 14.0, 8

    @classmethod
    def fit(cls, dataset: Dataset, biases: Biases) -> Self:
        errors = residuals(biases, dataset.queries())
        items = np.random.default_rng(0).standard_normal((dataset.n_items, cls.RANK), np.float32) / 10
        for _ in range(cls.ROUNDS):
            items = cls._solve(errors.T.tocsr(), cls._solve(errors, items))
        return cls(biases, items)

    @property
    def item_vectors(self) -> Array:
        return self.of_items

    def scores(self, askers: Askers, *others: Self) -> Scores:
        errors = residuals(self.biases, askers.queries)
        rated = np.unique(errors.indices)
        return ProductScores(self._solve(errors[:, rated], self.of_items[rated]), self.of_items, len(askers))

    def with_items(self, new: NewItems) -> Self:
        return type(self)(self.biases.with_items(new), with_zeros(self.of_items, len(new)))

    @classmethod
    def _solve(cls, errors: csr_array, others: Array) -> Array:
        """Each row's ridge regression on the factors of what it rated."""
        rated = csr_array((np.ones_like(errors.data), errors.indices, errors.indptr), shape=errors.shape)
        grams = np.stack([rated @ (others * others[:, [column]]) for column in range(cls.RANK)], axis=1)
        grams += np.eye(cls.RANK, dtype=np.float32) * cls.PENALTY
        return np.linalg.solve(grams, (errors @ others)[..., None])[..., 0]


@dataclass(frozen=True)
class RatedAttributes(Signal):
    """The user's residuals on items that share this one's attributes."""

    biases: Biases
    attributes: SharedAttributes

    def scores(self, askers: Askers, *others: Self) -> Scores:
        errors, vectors = residuals(self.biases, askers.queries), self.attributes.vectors
        return ProductScores(scale_rows(errors @ vectors, (row_sizes(errors) + 20) ** -0.5), vectors, len(askers))

    def with_items(self, new: NewItems) -> Self:
        return type(self)(self.biases.with_items(new), self.attributes.with_items(new))
