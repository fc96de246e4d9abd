"""Finds a user's likeliest items among many, without scoring them all."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from thawline.warehouse.dataset import Array, row_sizes, sparse
from thawline.warehouse.graphs.nearest import largest_of_rows
from thawline.warehouse.matrices import column_sizes, entries_of, scale_columns

MOST_SCANNED = 16_000  # items; more get an index
CELLS_SEARCHED = 16
ATTRIBUTES_SEARCHED, ITEMS_AN_ATTRIBUTE = 24, 200


@dataclass(frozen=True, eq=False)
class Index:
    """An inverted file. Dense vectors are filed under their k-means cell, and sparse ones under their attributes."""

    members: csr_array  # [cells or attributes, items]
    centres: Array | None  # [cells, d]

    @classmethod
    def of(cls, vectors: Array | csr_array, items: Array, prior: Array) -> Self:
        """Of the given items. A common attribute keeps those for which it, and the `prior`, are highest."""
        if isinstance(vectors, csr_array):
            filed = scale_columns(csr_array(vectors[items].T), prior[items])
            kept = largest_of_rows(filed, ITEMS_AN_ATTRIBUTE)
            return cls(
                csr_array((kept.data, items[kept.indices].astype(np.int32), kept.indptr), vectors.shape[::-1]), None
            )
        import faiss  # not needed to answer

        points, n_cells = np.ascontiguousarray(vectors[items], np.float32), 2 * round(len(items) ** 0.5)
        means = faiss.Kmeans(points.shape[1], n_cells, niter=8, seed=0, min_points_per_centroid=1)
        means.train(points)
        assert means.centroids is not None
        members = sparse(means.index.search(points, 1)[1][:, 0], items, (n_cells, len(vectors)))
        is_filled = column_sizes(csr_array(members.T)) > 0
        return cls(members[np.flatnonzero(is_filled)], means.centroids[is_filled])

    def search(self, users: Array | csr_array, rows: Array, vectors: Array | csr_array) -> tuple[Array, Array, Array]:
        """For some rows of users, the products with the members of their best cells, or over their main attributes.

        They come as the values, columns and offsets of a [rows, items] matrix.
        """
        if isinstance(users, csr_array):
            counts = np.zeros(users.shape[0], np.int64)
            counts[rows] = ATTRIBUTES_SEARCHED
            main, offsets = largest_entries(users.data, users.indptr, counts), np.zeros(len(rows) + 1, np.int32)
            np.minimum(row_sizes(users), counts)[rows].cumsum(out=offsets[1:])
            found = (
                csr_array((users.data[main], users.indices[main], offsets), (len(rows), users.shape[1])) @ self.members
            )
            return found.data, found.indices, found.indptr
        assert self.centres is not None
        users, searched = users[rows], min(CELLS_SEARCHED, len(self.centres))
        cells = np.sort((users @ self.centres.T).argpartition(-searched)[:, -searched:])
        offsets, entries = entries_of(self.members, cells.ravel())
        items, offsets = self.members.indices[entries], offsets[::searched]
        spans = zip(users, pairwise(offsets.tolist()), strict=True)
        return (
            np.concatenate([vectors.take(items[start:end], 0) @ user for user, (start, end) in spans]),
            items,
            offsets,
        )


def largest_entries(values: Array, offsets: Array, counts: Array) -> Array:
    """The places of each row's so many largest values. Ties fall alike whatever the other rows are."""
    places = [np.empty(0, np.int64)]
    for (start, end), count in zip(pairwise(offsets.tolist()), counts.tolist(), strict=True):
        if end - start > count > 0:
            places.append(start + values[start:end].argpartition(-count)[-count:])
        elif count:
            places.append(np.arange(start, end))
    return np.concatenate(places)
