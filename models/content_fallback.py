"""Lets a model that cannot describe new items serve them, with the scores of the most similar trained items."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from thawline.models.base import Scorer
from thawline.models.lists import Ranking, Wanted
from thawline.warehouse.dataset import UNKNOWN, Array, Dataset, NewItems, Queries, places_in, row_sizes
from thawline.warehouse.graphs.nearest import largest_of_rows, nearest
from thawline.warehouse.growing import appended_matrix, first_numbers
from thawline.warehouse.matrices import idf, row_means, scale_columns, take_rows, unit_rows
from thawline.warehouse.state.trends import Trends

NEIGHBOR_COUNT = 5
MAX_ITEMS_PER_ATTRIBUTE = 500  # bounds the work of finding one item's neighbors
MAX_BACKLOG_SIZE = 2_000  # more unclicked items than this are dead stock, and scoring them would slow every list


@dataclass(frozen=True)
class ContentNeighbors:
    """Each untrained item's nearest trained items, by the TF-IDF cosine of their attributes."""

    attribute_weights: Array  # [nodes]
    items_by_attribute: csr_array  # [nodes, trained items]
    weights: csr_array  # [items, trained items]; a row sums to 1, or is empty

    @classmethod
    def fit(cls, dataset: Dataset) -> Self:
        attributes = dataset.attributes("item")
        attribute_weights = idf(attributes)
        items_by_attribute = unit_rows(scale_columns(attributes, attribute_weights)).T.tocsr()
        no_weights = csr_array((dataset.n_items, dataset.n_items), dtype=np.float32)
        return cls(attribute_weights, largest_of_rows(items_by_attribute, MAX_ITEMS_PER_ATTRIBUTE), no_weights)

    def add_items(self, new: NewItems) -> Self:
        triples = new.triples
        if new.is_backlog.sum() > MAX_BACKLOG_SIZE:
            triples = triples[~new.is_backlog[triples.head]]
        vectors = unit_rows(scale_columns(triples.attributes, self.attribute_weights))
        cosines = nearest(vectors, self.items_by_attribute.T, NEIGHBOR_COUNT)
        return replace(self, weights=appended_matrix(self.weights, row_means(cosines.power(2))))


@dataclass(frozen=True)
class ContentFallbackScorer(Scorer):
    """Scores an untrained item as the weighted mean of its neighbors' scores, unless `base` scores it higher."""

    base: Scorer
    neighbors: ContentNeighbors

    @property
    def n_items(self) -> int:
        return self.base.n_items

    @property
    def scores_new_items(self) -> bool:
        return True

    def scores(self, queries: Queries, items: Array | slice) -> Array:
        items = first_numbers(self.n_items)[items]
        weights = take_rows(self.neighbors.weights, items)
        has_neighbors, scores = row_sizes(weights) > 0, self.base.scores(queries, items)
        if has_neighbors.any():
            neighbors = np.unique(weights.indices)
            borrowed = self.base.scores(queries, neighbors) @ weights[has_neighbors][:, neighbors].T
            scores[:, has_neighbors] = np.maximum(scores[:, has_neighbors], borrowed)
        return scores

    def top_k(self, queries: Queries, k: int, among: Array | None = None, exclude: csr_array | None = None) -> Ranking:
        return self.top_lists(queries, [Wanted(k, first_numbers(self.n_items) if among is None else among)], exclude)[0]

    def top_lists(self, queries: Queries, wanted: Sequence[Wanted], exclude: csr_array | None = None) -> list[Ranking]:
        """Rank the two kinds of item separately, so that `base` keeps its own fast search, and merge the lists."""
        trained_count = self.neighbors.weights.shape[1]
        untrained = trained_count + np.flatnonzero(np.diff(self.neighbors.weights.indptr[trained_count:]))
        if not len(untrained):
            return self.base.top_lists(queries, wanted, exclude)
        base_specs, own_specs = [], []
        for spec in wanted:
            indices = places_in(spec.among, untrained)
            base_specs.append(replace(spec, among=np.delete(spec.among, indices[indices != UNKNOWN])))
            own_specs.append(replace(spec, among=untrained[indices != UNKNOWN]))
        rankings = self.base.top_lists(queries, base_specs, exclude), self._by_scores(queries, own_specs, exclude)
        return list(map(_merge_rankings, *rankings, (spec.length for spec in wanted)))

    def with_items(self, new: NewItems) -> Self:
        return replace(self, base=self.base.with_items(new), neighbors=self.neighbors.add_items(new))

    def refreshed(self, trends: Trends) -> Self:
        return replace(self, base=self.base.refreshed(trends))

    def without_users(self, users: Array) -> Self:
        return replace(self, base=self.base.without_users(users))

    def uses_history(self, queries: Queries) -> Array:
        return self.base.uses_history(queries)

    def item_vectors(self) -> Array | None:
        return self.base.item_vectors()


def add_content_fallback(scorer: Scorer, dataset: Dataset) -> Scorer:
    """Wrap a scorer that was fitted on `dataset`, unless the items have no attributes."""
    if not dataset.attributes("item").nnz:
        return scorer
    return ContentFallbackScorer(scorer.config, scorer, ContentNeighbors.fit(dataset))


def _merge_rankings(first: Ranking, second: Ranking, length: int) -> Ranking:
    items, scores = np.hstack([first.items, second.items]), np.hstack([first.scores, second.scores])
    order = np.argsort(-scores, axis=1, kind="stable")[:, :length]
    return Ranking(np.take_along_axis(items, order, 1), np.take_along_axis(scores, order, 1))
