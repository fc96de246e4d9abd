"""A scorer for models that end with one vector for each trained user and item."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from thawline.models.neural.products import ProductScorer
from thawline.models.neural.recommender import NeuralRecommender, to_array
from thawline.warehouse.dataset import UNKNOWN, Array, Dataset, NewItems, Queries, row_sizes
from thawline.warehouse.growing import appended
from thawline.warehouse.matrices import column_sizes, row_means


@dataclass(frozen=True)
class VectorScorer(ProductScorer):
    """Such a model has no answer for an unseen ID, so a new user is like others who have their items."""

    users: Array  # [users + 1, d]; the last is the mean user, for a stranger
    vectors: Array  # [items, d]
    as_history: Array  # [items, d]: the mean of each item's users
    rare_item: Array  # [d]: what every new item gets

    @classmethod
    def of(cls, config: NeuralRecommender, dataset: Dataset, users: Tensor, items: Tensor, **more: Any) -> Self:
        of_users, of_items = to_array(users), to_array(items)
        as_history = row_means(dataset.events.strength.T.tocsr()) @ of_users
        of_users = np.vstack([of_users, of_users.mean(axis=0)])
        return cls(config, of_users, of_items, as_history, rare_mean(dataset, of_items), **more)

    @property
    def item_factors(self) -> Array:
        return self.vectors

    def item_vectors(self) -> Array:
        return self.vectors

    def user_factors(self, queries: Queries) -> Tensor:
        users, history = self.users[queries.user], queries.events.strength
        folded_in = np.flatnonzero((queries.user == UNKNOWN) & (row_sizes(history) > 0))
        users[folded_in] = row_means(history[folded_in]) @ self.as_history
        return torch.from_numpy(users)

    def with_items(self, new: NewItems) -> Self:
        return replace(
            self,
            vectors=with_copies(self.vectors, self.rare_item, len(new)),
            as_history=with_copies(self.as_history, self.users[-1], len(new)),
        )


def rare_mean(dataset: Dataset, items: Array) -> Array:
    """The mean vector of the items with the fewest users, which are the nearest thing to an item with none."""
    fans = column_sizes(dataset.events.strength)
    return np.asarray(items[fans == fans.min()].mean(axis=0))


def with_copies(table: Array, row: Array, count: int) -> Array:
    return appended(table, np.tile(row, (count, 1)))
