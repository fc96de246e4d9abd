"""Nearest items, by content, by shared users and, where the model has them, by its own item vectors."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self
from weakref import ReferenceType, WeakKeyDictionary, ref

import numpy as np
from scipy.sparse import csr_array

from thawline.serving.fitted import Fitted
from thawline.serving.request import route_names
from thawline.warehouse.dataset import UNKNOWN, Array, row_sizes, sparse
from thawline.warehouse.graphs.embeddings import vectors_of
from thawline.warehouse.ids import Index
from thawline.warehouse.matrices import centred, column_sizes, idf, scale_columns, unit_rows, unit_vectors
from thawline.warehouse.state.histories import IndexedLog

# Of each cosine. A model's vectors are trained to predict clicks, and alone they put popular items near everything.
WEIGHTS = {"users": 1.0, "attributes": 1.0, "text": 1.0, "model": 0.1}
POPULARITY_WEIGHT = 1e-3  # orders the items that are equally near
SHARED_USER_SHRINKAGE = 5  # the cosine of two items' users counts half when they share this many

_SPACES: WeakKeyDictionary[Index, tuple[ReferenceType[IndexedLog], "ItemSpace"]] = WeakKeyDictionary()


@dataclass(frozen=True)
class ItemSpace:
    """Similarity is a weighted mean of cosines, over the parts that the query item has.

    A candidate's own parts do not enter the denominator, and the parts that it gains from interactions are never
    negative. So interactions can only raise a candidate's similarity.
    """

    parts: dict[str, Array | csr_array]  # unit rows, or 0 where nothing is known; "users" is binary, not normalized
    weight_sums: Array  # of the parts that each item has
    inverse_user_norms: Array  # 1 / sqrt(number of users), or 0 without users
    has_history: Array
    has_profile: Array
    popularity: Array

    @classmethod
    def of(cls, fitted: Fitted) -> "ItemSpace":
        """Made again only when an item has been described, which makes a new index, or the log has been replaced."""
        index, log = fitted.encoded.items.index, fitted.encoded.state.histories.snapshot
        if index not in _SPACES or _SPACES[index][0]() is not log:
            _SPACES[index] = ref(log), cls._make(fitted)
        return replace(_SPACES[index][1], popularity=fitted.encoded.trends.popularity(0, len(index)))

    def routes(self, items: Array) -> Array:
        return route_names(self.has_history[items], self.has_profile[items])

    def cosines(self, items: Array) -> Array:
        """[these, all items]. A row of zeros for an item of which nothing is known."""
        return np.asarray(sum(contribution for _, contribution in self.iter_contributions(items)))

    def iter_contributions(self, items: Array) -> Iterator[tuple[str, Array]]:
        """Yield the name of each part, and its [items, all items] term of `cosines`."""
        scales = (self.has_history | self.has_profile)[items] / self.weight_sums[items]
        for name in self.parts:
            yield name, self._compute_part_cosines(name, items) * (WEIGHTS[name] * scales[:, None])

    def scores(self, items: Array) -> Array:
        return np.asarray(self.cosines(items) + POPULARITY_WEIGHT * np.sqrt(self.popularity))  # above float32 rounding

    def _compute_part_cosines(self, name: str, items: Array) -> Array:
        """Return the [items, all items] cosines of the part `name`."""
        products = _products(self.parts[name], items)
        if name == "users":
            products *= products / (products + SHARED_USER_SHRINKAGE)
            products *= self.inverse_user_norms
            products *= self.inverse_user_norms[items, None]
        elif name == "model":  # without interactions, a model's vector only repeats the item's content
            products = products.clip(min=0) * self.has_history
        return products

    @classmethod
    def _make(cls, fitted: Fitted) -> Self:
        items, log = fitted.encoded.items, fitted.encoded.likings.snapshot
        # Values that training never saw count too. Otherwise an unsold item has a shorter vector and a higher cosine.
        catalogue = replace(items.tables, items=items.listing.rows_of(items.ids))
        codes, attributes = log.item_codes(items.index), items.encoder.build_attribute_matrix(catalogue, items.ids)
        logged = np.flatnonzero(codes != UNKNOWN)
        # An item that others link to has itself as an attribute, so that it is near those that do.
        linked = np.flatnonzero(column_sizes(attributes)[: items.n_trained])
        attributes = (attributes + sparse(linked, linked, attributes.shape)).sign()
        is_matchable = column_sizes(attributes) > 1
        is_matchable[: len(items.encoder.vocabulary.nodes)] = True
        users = (sparse(codes[logged], logged, (len(items.ids), len(codes))) @ log.audiences).sign()
        parts: dict[str, Array | csr_array] = {
            "users": users,
            "attributes": unit_rows(scale_columns(attributes, idf(attributes))),
        }
        if (texts := vectors_of(items.ids, items.catalogue, items.encoder.schema)) is not None:
            parts["text"] = centred(texts, texts[: items.n_trained].mean(axis=0))
        if (vectors := fitted.scorer.item_vectors()) is not None:
            parts["model"] = unit_vectors(vectors)
        is_known = {name: np.asarray(abs(part).sum(axis=1)) > 0 for name, part in parts.items()}
        is_known["attributes"] = attributes @ is_matchable > 0
        weight_sums = np.asarray(sum(WEIGHTS[name] * mask for name, mask in is_known.items()), np.float32).clip(
            min=1e-6
        )
        inverse_user_norms = np.asarray(is_known["users"] / np.sqrt(row_sizes(users).clip(min=1)), np.float32)
        has_profile = is_known["attributes"] | is_known.get("text", False)
        return cls(parts, weight_sums, inverse_user_norms, is_known["users"], has_profile, popularity=np.empty(0))


def _products(vectors: Array | csr_array, asked: Array) -> Array:
    products = (vectors @ vectors[asked].T).T
    return products if isinstance(products, np.ndarray) else np.asarray(products.toarray())
