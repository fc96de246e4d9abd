"""Signals that give a new item what clicks taught of the trained items that it resembles."""

from abc import abstractmethod
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array, vstack

from thawline.models.blend.scores import ProductScores, Scores, SparseScores
from thawline.models.blend.signals.base import Askers, HistorySignal, histories
from thawline.models.blend.signals.collaborative import Factors, ItemNeighbours
from thawline.warehouse.dataset import Array, Dataset, NewItems
from thawline.warehouse.graphs.nearest import as_matrix, largest_of_rows, nearest
from thawline.warehouse.growing import appended, appended_matrix
from thawline.warehouse.matrices import best_columns, blocks, ridge, row_means, scale_columns, unit_rows, unit_vectors
from thawline.warehouse.storage.arrays import STORED_AS

LOOK_ALIKES = 50
LINKED_WEIGHT = 1.5  # of the attributes of the items that an item links to, against its own
MOST_ATTRIBUTES, MOST_HOLDERS = 100, 500  # of an item and of an attribute, which bound the work of placing an item
RANKS, MOST_NUMBERS, CLICKS_AS_DEAR_AS_A_NODE = (16, 192), 10_000_000, 20  # a large log gets a lower rank
MOST_LENDERS, MOST_COMPARISONS = 20_000, 400_000_000  # the second bounds the work of placing a large backlog


@dataclass(frozen=True)
class Descriptions:
    """Weighted attributes. An item that links to trained ones, as an article cites others, takes on theirs too."""

    weights: Array = field(metadata={STORED_AS: "rarity"})  # [nodes]
    own: csr_array  # [trained items, nodes], without what they take on

    @classmethod
    def fit(cls, dataset: Dataset, weights: Array) -> Self:
        return cls(weights, unit_rows(scale_columns(dataset.attributes("item"), weights)))

    def of(self, attributes: csr_array) -> csr_array:
        own, links = unit_rows(scale_columns(attributes, self.weights)), attributes[:, : self.own.shape[0]]
        if not links.nnz:
            return own
        return unit_rows(largest_of_rows(own + LINKED_WEIGHT * unit_rows(links @ self.own), MOST_ATTRIBUTES))


@dataclass(frozen=True)
class BorrowedScores(HistorySignal):
    """A new item gets a weighted mean of some trained items' scores."""

    walk: csr_array | None  # [trained items, trained items]; without one, only the user's own items have a score
    shares: csr_array  # [items, trained items]; a trained item has none, since its own clicks score it

    @property
    def item_vectors(self) -> csr_array:
        return self.shares

    def scores(self, askers: Askers, *others: Self) -> Scores:
        signals = self, *others
        if not self.shares.nnz:
            nothing = np.zeros(len(signals) * len(askers) + 1, np.int32)
            return SparseScores(np.empty(0, np.float32), nothing[:0], nothing, len(askers))
        own = askers.matrix(askers.as_means(histories(askers, self)), self.shares.shape[1])
        lent = [own if each.walk is None else unit_rows(own @ each.walk) for each in signals]
        return ProductScores(vstack(lent, format="csr") if others else lent[0], self.shares, len(askers))

    def with_items(self, new: NewItems) -> Self:
        return replace(self, shares=appended_matrix(self.shares, row_means(self._likeness(new.triples.attributes))))

    @abstractmethod
    def _likeness(self, attributes: csr_array) -> csr_array:
        """[new items, trained items]"""


@dataclass(frozen=True)
class LookAlikes(BorrowedScores):
    """From the items that share most attributes with it."""

    descriptions: Descriptions
    holders: csr_array  # [nodes, trained items]

    @classmethod
    def fit(cls, dataset: Dataset, descriptions: Descriptions, walk: ItemNeighbours) -> Self:
        holders = largest_of_rows(descriptions.of(dataset.attributes("item")).T.tocsr(), MOST_HOLDERS)
        return cls(walk.weights, _no_shares(dataset), descriptions, holders)

    def _likeness(self, attributes: csr_array) -> csr_array:
        return nearest(self.descriptions.of(attributes), self.holders.T, LOOK_ALIKES).power(2)


@dataclass(frozen=True)
class EncodedContent(HistorySignal):
    """Cosines among the directions of fine factors. A ridge map from descriptions gives a new item its direction."""

    descriptions: Descriptions
    weights: Array  # [nodes, rank]
    directions: Array  # [items, rank]

    @classmethod
    def fit(cls, dataset: Dataset, descriptions: Descriptions) -> Self:
        size = dataset.graph.n_nodes + len(dataset.events) // CLICKS_AS_DEAR_AS_A_NODE
        directions = unit_vectors(Factors.fit(dataset, int(np.clip(MOST_NUMBERS // size, *RANKS))).of_items)
        weights = ridge(descriptions.of(dataset.attributes("item")), directions, penalty=2.0, rounds=15)
        return cls(descriptions, weights[:-1], directions.astype(np.float32))

    @property
    def item_vectors(self) -> Array:
        return self.directions

    def scores(self, askers: Askers, *others: Self) -> Scores:
        tastes = askers.matrix(histories(askers, self), len(self.directions)) @ self.directions
        return ProductScores(unit_vectors(tastes), self.directions, len(askers))

    def with_items(self, new: NewItems) -> Self:
        return replace(self, directions=appended(self.directions, self.encode(new.triples.attributes)))

    def encode(self, attributes: csr_array) -> Array:
        return unit_vectors(self.descriptions.of(attributes) @ self.weights)


@dataclass(frozen=True)
class EncodedLookAlikes(BorrowedScores):
    """From the items that are encoded most like it, as some are that share no attribute with it."""

    content: EncodedContent
    lenders: Array  # the trained items that it is compared with: the most clicked
    encodings: Array  # [lenders, rank]

    @classmethod
    def fit(cls, dataset: Dataset, content: EncodedContent) -> Self:
        affordable = MOST_COMPARISONS // max(dataset.n_listed - dataset.n_items, 1)
        lenders = np.argsort(-dataset.degrees("item"), kind="stable")[: np.clip(affordable, LOOK_ALIKES, MOST_LENDERS)]
        encodings = _rounded(content.encode(dataset.attributes("item")[lenders]))
        return cls(None, _no_shares(dataset), content, lenders, encodings)

    @property
    def family(self) -> Hashable:
        return EncodedLookAlikes

    def _likeness(self, attributes: csr_array) -> csr_array:
        encodings, count = _rounded(self.content.encode(attributes)), min(LOOK_ALIKES, len(self.lenders))
        best, cosines = np.zeros((len(encodings), count), np.int32), np.zeros((len(encodings), count), np.float32)
        for rows in blocks(len(encodings), len(self.lenders)):
            cosines[rows], best[rows] = best_columns(encodings[rows] @ self.encodings.T, count)
        return as_matrix(self.lenders[best], cosines**3, n_others=self.shares.shape[1])


def _no_shares(dataset: Dataset) -> csr_array:
    return csr_array((dataset.n_items, dataset.n_items), dtype=np.float32)


def _rounded(directions: Array) -> Array:
    """To ten bits, so that their products are exact, and ties fall alike whichever items are placed together."""
    return np.asarray(np.round(directions * 1024) / 1024, np.float32)
