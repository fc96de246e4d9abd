"""A rating as a sum: the mean, a bias for the user, one for the item, and one for each of their attributes."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.sparse import csr_array, hstack, identity
from scipy.sparse.linalg import LinearOperator, lsqr

from thawline.warehouse.dataset import Array, Dataset, NewItems, Queries
from thawline.warehouse.growing import appended

ID_PENALTY = 5.0


@dataclass(frozen=True)
class Biases:
    mean: float
    lowest: float
    highest: float
    of_items: Array  # with their attributes' biases
    of_item_attributes: Array
    of_user_attributes: Array

    @classmethod
    def fit(cls, dataset: Dataset, attribute_penalty: float | None) -> Self:
        """Ridge regression. With no penalty given, attributes are left out."""
        rated = dataset.events.pairs
        mean, scale = float(rated.rating.mean()), attribute_penalty**-0.5 if attribute_penalty else 0.0

        def features(count: int, attributes: csr_array) -> csr_array:
            return csr_array(hstack([identity(count) * ID_PENALTY**-0.5, attributes * scale], format="csr"))

        users = features(dataset.n_users, dataset.attributes("user"))
        items = features(dataset.n_items, dataset.attributes("item"))
        cut = users.shape[1]
        design = LinearOperator(  # one row a rating, never built
            (len(rated), cut + items.shape[1]),
            matvec=lambda weights: (users @ weights[:cut])[rated.user] + (items @ weights[cut:])[rated.item],
            rmatvec=lambda errors: np.append(
                users.T @ np.bincount(rated.user, errors, dataset.n_users),
                items.T @ np.bincount(rated.item, errors, dataset.n_items),
            ),
            dtype=np.float64,
        )
        weights = lsqr(design, rated.rating.astype(np.float64) - mean, damp=1.0, iter_lim=300)[0]
        return cls(
            mean=mean,
            lowest=float(rated.rating.min()),
            highest=float(rated.rating.max()),
            of_items=items @ weights[cut:],
            of_item_attributes=weights[cut + dataset.n_items :] * scale,
            of_user_attributes=weights[dataset.n_users : cut] * scale,
        )

    def of_users(self, queries: Queries) -> Array:
        """From each user's ratings as they stand now. For a trained user this is the ridge solution again."""
        rated, from_profile = queries.events.pairs, queries.attributes @ self.of_user_attributes
        errors = rated.rating - self.mean - from_profile[rated.user] - self.of_items[rated.item]
        return np.asarray(from_profile + shrunk_means(rated.user, errors, len(queries)))

    def scores(self, queries: Queries, items: Array | slice) -> Array:
        ratings = np.add.outer(self.mean + self.of_users(queries), self.of_items[items], dtype=np.float32)
        return np.asarray(ratings.clip(self.lowest, self.highest))

    def with_items(self, new: NewItems) -> Self:
        return replace(self, of_items=appended(self.of_items, new.triples.attributes @ self.of_item_attributes))


def shrunk_means(groups: Array, values: Array, count: int, penalty: float = ID_PENALTY) -> Array:
    """Each group's mean, pulled toward 0 when it has few values."""
    return np.bincount(groups, values, count) / (np.bincount(groups, minlength=count) + penalty)
