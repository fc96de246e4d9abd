"""Signals from what items are. They work the same for an item that nobody has clicked."""

from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from thawline.models.blend.scores import ProductScores, Scores
from thawline.models.blend.signals.base import Askers, HistorySignal, Signal, histories, identity
from thawline.models.blend.signals.collaborative import Factors
from thawline.warehouse.dataset import Array, Dataset, NewItems
from thawline.warehouse.growing import appended, appended_matrix
from thawline.warehouse.matrices import (
    centred,
    column_sizes,
    idf,
    ridge,
    scale_columns,
    unit_rows,
    unit_vectors,
)
from thawline.warehouse.storage.arrays import STORED_AS

MOST_LINKS = 200  # an attribute with more neighbours than this is not followed further


@dataclass(frozen=True)
class SharedAttributes(HistorySignal):
    """A weighted overlap between an item's attributes and those of the user's items."""

    expand: csr_array  # [nodes, nodes]: from an attribute to the weighted ones that it stands for
    is_cosine: bool
    vectors: csr_array  # [items, nodes]

    @classmethod
    def by_tf_idf(cls, dataset: Dataset) -> Self:
        return cls._of(dataset, _diagonal(idf(dataset.attributes("item"))), is_cosine=True)

    @classmethod
    def by_rarest(cls, dataset: Dataset) -> Self:
        """The same author counts far more than the same genre."""
        sizes = column_sizes(dataset.attributes("item")).clip(min=1)
        return cls._of(dataset, _diagonal(sizes**-0.5), is_cosine=False)

    @classmethod
    def by_graph(cls, dataset: Dataset) -> Self | None:
        """What lies one step beyond the attributes, such as an author's genres."""
        graph = dataset.graph
        is_beyond = (graph.head >= dataset.n_items) & (graph.tail >= dataset.n_items)
        beyond = graph[is_beyond & (np.diff(graph.offsets)[graph.head] <= MOST_LINKS)].attributes
        if not beyond.nnz:
            return None
        step = unit_rows(beyond)
        return cls._of(dataset, scale_columns(step, idf(dataset.attributes("item") @ step)), is_cosine=True)

    @property
    def item_vectors(self) -> csr_array:
        return self.vectors

    @property
    def family(self) -> Hashable:
        return SharedAttributes, identity(self.expand.indptr)

    def scores(self, askers: Askers, *others: Self) -> Scores:
        tastes = askers.matrix(histories(askers, self, *others), self.vectors.shape[0]) @ self.vectors
        return ProductScores(unit_rows(tastes) if self.is_cosine else tastes, self.vectors, len(askers))

    def with_items(self, new: NewItems) -> Self:
        return replace(self, vectors=appended_matrix(self.vectors, self._weighed(new.triples.attributes)))

    @classmethod
    def _of(cls, dataset: Dataset, expand: csr_array, *, is_cosine: bool) -> Self:
        attributes = dataset.attributes("item")
        return cls(expand, is_cosine, cls(expand, is_cosine, attributes)._weighed(attributes))

    def _weighed(self, attributes: csr_array) -> csr_array:
        return unit_rows(attributes @ self.expand) if self.is_cosine else attributes @ self.expand


@dataclass(frozen=True)
class AttributeFactors(Signal):
    """A ridge map from attributes to the factors that clicks gave, so a new item gets factors too."""

    weights: Array  # [nodes + 1, rank]; the last row is the intercept
    root_idf: Array = field(metadata={STORED_AS: "rarity"})
    of_history: Array
    of_items: Array

    @classmethod
    def fit(cls, dataset: Dataset, factors: Factors) -> Self:
        attributes = dataset.attributes("item")
        root_idf = np.sqrt(idf(attributes))
        weights = ridge(unit_rows(scale_columns(attributes, root_idf)), factors.of_items, penalty=2.0)
        unplaced = cls(weights, root_idf, factors.of_history, factors.of_items)
        return replace(unplaced, of_items=unplaced._mapped(attributes))

    @property
    def item_vectors(self) -> Array:
        return self.of_items

    def scores(self, askers: Askers, *others: Self) -> Scores:
        means = askers.matrix(askers.as_means(np.log2(1 + askers.events.pairs.weight)[None]), len(self.of_history))
        return ProductScores(means @ self.of_history, self.of_items, len(askers))

    def with_items(self, new: NewItems) -> Self:
        return replace(self, of_items=appended(self.of_items, self._mapped(new.triples.attributes)))

    def _mapped(self, attributes: csr_array) -> Array:
        return np.asarray(unit_rows(scale_columns(attributes, self.root_idf)) @ self.weights[:-1] + self.weights[-1])


@dataclass(frozen=True)
class SimilarText(Signal):
    """The cosine between an item's text embedding and the mean of the user's, both measured from the average item."""

    centre: Array
    vectors: Array

    @classmethod
    def fit(cls, dataset: Dataset) -> Self:
        assert dataset.item_texts is not None
        centre = dataset.item_texts.mean(axis=0)
        return cls(centre, centred(dataset.item_texts, centre))

    @property
    def item_vectors(self) -> Array:
        return self.vectors

    def scores(self, askers: Askers, *others: Self) -> Scores:
        return ProductScores(unit_vectors(askers.events.strength @ self.vectors), self.vectors, len(askers))

    def with_items(self, new: NewItems) -> Self:
        texts = np.zeros((len(new), len(self.centre)), np.float32) if new.texts is None else new.texts
        return replace(self, vectors=appended(self.vectors, centred(texts, self.centre)))


def _diagonal(values: Array) -> csr_array:
    places = np.arange(len(values) + 1, dtype=np.int32)
    return csr_array((values.astype(np.float32), places[:-1], places), shape=(len(values),) * 2)
