"""Which relations matter: how alike the audiences of two items are when they share an attribute."""

from typing import Any

import numpy as np

from thawline.warehouse.dataset import Array, Dataset, row_sizes
from thawline.warehouse.matrices import column_sizes, scale_rows, unit_rows

MOST_PRODUCTS = 20_000_000  # of a click and an attribute; past this, a sample of the users speaks for all
SIZE_CLASSES = 32  # powers of two
RELATION_PRIOR, ATTRIBUTE_PRIOR = 10, 8  # the attributes, and the items, that count as much as the wider group's mean
CHANCE_REMOVED = 0.9  # not all, so that an attribute of no proven worth still breaks ties


def attribute_relevance(dataset: Dataset) -> Array:
    """[nodes]: the mean cosine between the users of two items that share the attribute, above that of any two.

    Most attributes have too few items to tell. So each leans on the mean of those with its relation and about as many
    items, which in turn leans on all attributes of that size.
    """
    attributes, clicks, triples = dataset.attributes("item"), dataset.events.strength, dataset.item_triples
    clicks = clicks[:: 1 + int(column_sizes(clicks) @ row_sizes(attributes)) // MOST_PRODUCTS]
    audiences = unit_rows(scale_rows(clicks, row_sizes(clicks).clip(min=1) ** -0.25).T.tocsr())
    is_clicked = (row_sizes(audiences) > 0).astype(np.float32)

    # The square of a sum of unit vectors is their number, plus the cosines of all their pairs.
    def mean_cosine(squares: Array, count: Any) -> Array:
        pair_count = np.maximum(count * (count - 1), 1)
        cosine_sum = squares - count
        return np.asarray(cosine_sum / pair_count)

    holders = attributes.T @ is_clicked
    own = mean_cosine((attributes.T @ audiences).power(2).sum(axis=1), holders)
    by_chance = mean_cosine(np.square(audiences.sum(axis=0)).sum(), is_clicked.sum())

    def pooled(groups: Array, prior: Array | float, strength: float) -> Array:
        sums, counts = (np.bincount(groups, (holders > 1) * values)[groups] for values in (own, 1.0))
        prior_sums = strength * prior
        sums, counts = sums + prior_sums, counts + strength
        return np.asarray(sums / counts)

    relations, sizes = np.zeros(len(holders), np.int64), np.log2(holders.clip(min=2)).astype(np.int64)
    relations[triples.tail] = triples.relation
    of_relation = pooled(relations * SIZE_CLASSES + sizes, pooled(sizes, 0.0, 1e-6), RELATION_PRIOR)
    others = (holders - 1).clip(min=0)
    relevance = (others * own + ATTRIBUTE_PRIOR * of_relation) / (others + ATTRIBUTE_PRIOR)
    excess = (relevance - CHANCE_REMOVED * by_chance).clip(min=1e-6)
    return np.asarray(excess / excess.max(initial=1e-6), np.float32)
