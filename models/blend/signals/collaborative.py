"""Signals from who had what: neighbours, random walks and factors."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from thawline.models.blend.scores import ProductScores, Scores, SparseScores
from thawline.models.blend.signals.base import Askers, HistorySignal, Signal, histories, identity
from thawline.warehouse.dataset import Array, Dataset
from thawline.warehouse.graphs.nearest import nearest_others
from thawline.warehouse.matrices import column_sizes, entries_of, low_rank, row_means, scale_columns, scale_rows

NEIGHBOURS = 100
RANK = 64


@dataclass(frozen=True)
class ItemNeighbours(HistorySignal):
    """Each of a user's items votes for its nearest others."""

    weights: csr_array  # [trained items, trained items]

    @classmethod
    def by_cosine(cls, dataset: Dataset) -> Self:
        fans = dataset.events.strength.T.tocsr()
        return cls(nearest_others(scale_rows(fans, (fans.sum(axis=1) + 10) ** -0.5), NEIGHBOURS))

    @classmethod
    def by_walk(cls, dataset: Dataset) -> Self:
        """The chance of stepping from an item to one of its users, and on to another of their items."""
        clicks = dataset.events.strength
        shared = nearest_others(scale_rows(clicks, clicks.sum(axis=1) ** -0.5).T.tocsr(), NEIGHBOURS)
        return cls(scale_rows(shared, 1 / clicks.sum(axis=0)))

    @property
    def family(self) -> Hashable:
        return ItemNeighbours

    def scores(self, askers: Askers, *others: Self) -> Scores:
        """By one product, with the rows that these users need of all the tables, stacked."""
        signals, (items, places) = (self, *others), np.unique(askers.events.pairs.item, return_inverse=True)
        keys = [each._table for each in signals]
        tables = {key: each.weights for key, each in zip(keys, signals, strict=True)}
        values, neighbours, offsets = [], [], [np.zeros(1, np.int32)]
        for table in tables.values():
            ends, entries = entries_of(table, items)
            values.append(table.data[entries])
            neighbours.append(table.indices[entries])
            offsets.append(ends[1:] + (offsets[-1][-1] if len(items) else 0))
        shape = len(tables) * len(items), self.weights.shape[1]
        stacked = csr_array((np.concatenate(values), np.concatenate(neighbours), np.concatenate(offsets)), shape)
        columns = np.array([[list(tables).index(key) * len(items)] for key in keys]) + places
        votes = askers.stacked(askers.as_means(histories(askers, *signals)), columns)
        return SparseScores.of(csr_array(votes, (len(signals) * len(askers), shape[0])) @ stacked, len(askers))

    @cached_property
    def _table(self) -> int:
        return identity(self.weights.indptr)


@dataclass(frozen=True)
class Factors(HistorySignal):
    """Dense vectors of items. Any history is folded in by one product."""

    of_history: Array  # [items, rank]
    of_items: Array

    @classmethod
    def fit(cls, dataset: Dataset, rank: int = RANK) -> Self:
        """A truncated SVD of the normalized clicks."""
        clicks = dataset.events.strength
        degree = clicks.sum(axis=0)[:, None]
        normalized = scale_columns(scale_rows(clicks, clicks.sum(axis=1) ** -0.5), (degree[:, 0] + 10) ** -0.25)
        vectors = low_rank(normalized, rank)
        strengths = np.linalg.norm(normalized @ vectors, axis=0)
        return cls(vectors * (degree + 10) ** -0.25, vectors * (degree + 10) ** 0.25 * strengths / strengths[0])

    @property
    def item_vectors(self) -> Array:
        return self.of_items

    @property
    def family(self) -> Hashable:
        return Factors, identity(self.of_items)

    def scores(self, askers: Askers, *others: Self) -> Scores:
        means = askers.matrix(askers.as_means(histories(askers, self, *others)), len(self.of_history))
        return ProductScores(means @ self.of_history, self.of_items, len(askers))


@dataclass(frozen=True)
class LikeProfiles(Signal):
    """How much more popular an item is among users who share the asker's attributes."""

    lifts: csr_array  # [profile values, trained items]

    @classmethod
    def fit(cls, dataset: Dataset) -> Self:
        profiles = dataset.user_attributes
        # The counts of a value that one or two users have would be a copy of their histories.
        profiles = scale_columns(profiles, column_sizes(profiles) > 2)
        counts = csr_array(profiles.T @ dataset.events.strength)
        return cls(scale_rows(counts, 1 / (column_sizes(profiles) + 20)))

    def scores(self, askers: Askers, *others: Self) -> Scores:
        return ProductScores(row_means(askers.queries.attributes), self.item_vectors, len(askers))

    @cached_property
    def item_vectors(self) -> csr_array:
        return self.lifts.T.tocsr()
