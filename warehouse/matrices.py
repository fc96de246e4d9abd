"""Small pieces of array arithmetic that pools, models and checks share."""

from collections.abc import Iterator
from dataclasses import fields, replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from thawline.warehouse.dataset import Array, row_sizes
from thawline.warehouse.growing import appended, appended_matrix

CELLS_A_BLOCK = 4_000_000  # users times items scored at once, which bounds memory at any size
GROUP = 16  # of columns, in `best_columns`


def blocks(count: int, width: int) -> Iterator[Array]:
    """Consecutive row numbers, few enough at a time for a dense [rows, width] array."""
    size = max(1, CELLS_A_BLOCK // max(width, 1))
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))


def entry_rows(matrix: csr_array) -> Array:
    """The row of each stored entry."""
    return np.arange(matrix.shape[0]).repeat(row_sizes(matrix))


def row_sums(matrix: csr_array, values: Array) -> Array:
    """Of a value for each stored entry."""
    sums, is_filled = np.zeros(matrix.shape[0], values.dtype), row_sizes(matrix) > 0
    sums[is_filled] = np.add.reduceat(values, matrix.indptr[:-1][is_filled])
    return sums


def entries_of(matrix: csr_array, rows: Array) -> tuple[Array, Array]:
    """The given rows' offsets and entries, as `matrix[rows]` would have them. A row past the last is empty."""
    starts = matrix.indptr.take(rows, mode="clip")
    sizes, offsets = matrix.indptr.take(rows + 1, mode="clip") - starts, np.zeros(len(rows) + 1, np.int32)
    sizes.cumsum(out=offsets[1:])
    return offsets, np.arange(offsets[-1]) + (starts - offsets[:-1]).repeat(sizes)


def take_rows(matrix: csr_array, rows: Array) -> csr_array:
    offsets, entries = entries_of(matrix, rows)
    return csr_array((matrix.data[entries], matrix.indices[entries], offsets), shape=(len(rows), matrix.shape[1]))


def leading(scores: Array, count: int) -> Array:
    """The places of the highest scores, best first. Ties go to the earlier one, whatever the count."""
    count = min(count, len(scores))
    least = np.sort(scores)[-count] if count else 0  # a partition is far slower where most scores are equal
    places = np.append(np.flatnonzero(scores > least), np.flatnonzero(scores == least))[:count]
    return places[np.argsort(-scores[places], kind="stable")]


def best_columns(scores: Array, k: int) -> tuple[Array, Array]:
    """Each row's k highest scores and their columns, best first."""
    groups, width = scores.shape[1] // GROUP, scores.shape[1]
    columns = np.broadcast_to(np.arange(width), scores.shape)
    if groups >= 4 * k:
        # The best k lie in the k groups with the highest maxima, and a maximum costs far less than a top k.
        leaders = _highest(scores[:, : groups * GROUP].reshape(len(scores), GROUP, groups).max(axis=1), k)
        members = (leaders[:, :, None] + groups * np.arange(GROUP)).reshape(len(scores), k * GROUP)
        columns = np.concatenate([members, columns[:, groups * GROUP :]], axis=1)
        scores = scores.ravel().take(columns + width * np.arange(len(scores))[:, None])
    rows, places = np.arange(len(scores))[:, None], _highest(scores, k)
    return scores[rows, places], columns[rows, places]


def _highest(scores: Array, k: int) -> Array:
    """Their places, best first. Each is packed with its score into one integer, since ties slow a partition tenfold."""
    bits = np.asarray(scores, np.float32).view(np.int32)
    keys = (bits ^ ((bits >> 31) & 0x7FFFFFFF)).astype(np.int64)  # in the order of the floats
    keys *= -(2**31)
    keys += np.arange(scores.shape[1])
    keys.partition(max(k - 1, 0))
    return np.asarray(np.sort(keys[:, :k]) & 0x7FFFFFFF)


def scale_rows(matrix: csr_array, factors: Array) -> csr_array:
    data = matrix.data * factors.astype(np.float32).repeat(row_sizes(matrix))
    return csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def row_means(matrix: csr_array) -> csr_array:
    """Rows that sum to 1, so that a product with them is a weighted mean. Empty rows stay empty."""
    return scale_rows(matrix, 1 / np.maximum(row_sums(matrix, matrix.data), 1e-30))


def mean_rows(weights: csr_array, table: Array) -> Array:
    """`row_means(weights) @ table`, with no matrix made in between."""
    return np.asarray((weights @ table) / np.maximum(row_sums(weights, weights.data), 1e-30)[:, None])


def stack_rows[Record: Any](first: Record, second: Record) -> Record:
    """Two records of row-aligned arrays as one."""

    def stack(top: Any, bottom: Any) -> Any:
        return appended_matrix(top, bottom) if isinstance(top, csr_array) else appended(top, bottom)

    names = (field.name for field in fields(first))
    return replace(first, **{name: stack(getattr(first, name), getattr(second, name)) for name in names})


def unit_rows(matrix: csr_array) -> csr_array:
    """Rows of length 1, so that dot products are cosines."""
    return scale_rows(matrix, 1 / np.maximum(np.sqrt(row_sums(matrix, matrix.data**2)), 1e-30))


def scale_columns(matrix: csr_array, factors: Array) -> csr_array:
    data = matrix.data * factors.astype(np.float32)[matrix.indices]
    return csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def column_sizes(matrix: csr_array) -> Array:
    return np.bincount(matrix.indices, minlength=matrix.shape[1])


def idf(matrix: csr_array) -> Array:
    """Each column's inverse document frequency."""
    return np.asarray(np.log((1 + matrix.shape[0]) / column_sizes(matrix).clip(min=1)), np.float32)


def unit_vectors(vectors: Array) -> Array:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=1, keepdims=True).clip(min=1e-12))


def centred(vectors: Array, centre: Array) -> Array:
    """Unit vectors from the centre. A row of zeros, which stands for an unknown one, stays so."""
    return unit_vectors((vectors - centre) * vectors.any(axis=1, keepdims=True))


def low_rank(matrix: csr_array, rank: int, rounds: int = 4) -> Array:
    """[columns, rank]: the leading right singular vectors, strongest first, by a seeded randomized SVD.

    scikit-learn's also factorizes the users' side in each round, which on a tall matrix takes five times as long.
    """
    rank = min(rank, *matrix.shape)
    basis = np.random.default_rng(0).standard_normal((matrix.shape[1], min(rank + 8, *matrix.shape)), np.float32)
    for _ in range(rounds):
        basis = np.linalg.qr(matrix.T @ (matrix @ basis))[0]
    projected = matrix @ basis
    return np.asarray(basis @ np.linalg.eigh(projected.T @ projected)[1][:, ::-1][:, :rank])


def ridge(features: csr_array, targets: Array, penalty: float, rounds: int = 30) -> Array:
    """[features + 1, targets], the last row the intercept, by conjugate gradients on all targets at once.

    scikit-learn's solves one target at a time, which takes four times as long.
    """
    mean = targets.mean(axis=0)
    residual = features.T @ (targets - mean)
    weights, direction, size = np.zeros_like(residual), residual, (residual**2).sum(axis=0)
    for _ in range(rounds):
        pushed = features.T @ (features @ direction) + penalty * direction
        step = size / (direction * pushed).sum(axis=0).clip(min=1e-30)
        weights, residual = weights + step * direction, residual - step * pushed
        size, previous = (residual**2).sum(axis=0), size
        direction = residual + size / previous.clip(min=1e-30) * direction
    return np.vstack([weights, mean]).astype(np.float32)


def without_rows(matrix: csr_array, rows: Array) -> csr_array:
    """The same shape, with those rows empty."""
    kept = scale_rows(matrix, ~np.isin(np.arange(matrix.shape[0]), rows)).copy()
    kept.eliminate_zeros()
    return kept
