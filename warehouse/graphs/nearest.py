"""Each row's nearest rows by dot product: exactly, or through an approximate index."""

import os

import numpy as np
from scipy.sparse import csr_array, csr_matrix, vstack

from thawline.warehouse.dataset import Array, expand_ranges, row_sizes, sparse
from thawline.warehouse.matrices import best_columns, blocks, column_sizes, low_rank, row_sums, unit_vectors
from thawline.warehouse.openmp import limit_thread_count

ROWS_A_BLOCK = 20_000
LEAST_PROXIMITY = 1e-9
# The approximate index.
RANK, ROWS_FACTORED, ROWS_A_CELL, ROWS_TO_PLACE_A_CELL = 64, 200_000, 1_000, 40
FEWEST_CELLS_SEARCHED, MOST_CELLS_SEARCHED, WORK_AN_ENTRY = 2, 6, 600  # work is in multiplications
MOST_OF_A_CELL = 4 * ROWS_A_CELL  # equal rows all fall in one cell, where any of them will do
ROWS_CHECKED = 500


def nearest(rows: csr_array, others: csr_array, count: int) -> csr_array:
    """[rows, others]: each row's `count` largest positive dot products, best first."""
    from sparse_dot_topn import sp_matmul_topn  # not needed to train from pools that are already built

    columns = csr_matrix(others.T, dtype=np.float32)
    if not rows.nnz or not columns.nnz:
        return csr_array((rows.shape[0], others.shape[0]), dtype=np.float32)
    threads = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    parts = [
        sp_matmul_topn(
            csr_matrix(rows[start : start + ROWS_A_BLOCK], dtype=np.float32),
            columns,
            top_n=count,
            threshold=LEAST_PROXIMITY,
            sort=True,
            n_threads=limit_thread_count(threads or 1) if rows.shape[0] > 100 else 1,
        )
        for start in range(0, rows.shape[0], ROWS_A_BLOCK)
    ]
    return csr_array(vstack(parts, format="csr"))


def largest_of_rows(matrix: csr_array, count: int) -> csr_array:
    """Each row's `count` largest entries, but none of minus infinity. Ties fall alike whatever the other rows are."""
    from sparse_dot_topn import sp_matmul_topn

    if not matrix.nnz:
        return matrix
    places = np.arange(matrix.shape[0] + 1, dtype=np.int32)
    identity = csr_matrix((np.ones(matrix.shape[0], np.float32), places[:-1], places))
    return csr_array(sp_matmul_topn(identity, csr_matrix(matrix, dtype=np.float32), top_n=count, threshold=-1e30))


def nearest_others(rows: csr_array, count: int) -> csr_array:
    """As `nearest` among the rows themselves, but never a row itself."""
    return without_selves(nearest(rows, rows, count + 1), count)


def exact_work(rows: csr_array) -> float:
    """The multiplications that `nearest_others` takes."""
    return float(np.square(column_sizes(rows), dtype=float).sum())


def approximately_nearest_others(rows: csr_array, count: int) -> csr_array:
    """The rows are sorted into cells by their leading factors. Each is then compared exactly, in a few cells."""
    filled, random = np.flatnonzero(row_sizes(rows)), np.random.default_rng(0)
    n_cells = max(len(filled) // ROWS_A_CELL, 1)
    cells = _nearest_cells(rows[filled], n_cells, random)
    order = np.lexsort((random.random(len(filled)), cells[:, 0]))  # rows that are read together lie together
    filled, cells, own = filled[order], cells[order], rows[filled[order]]
    cells = cells[:, : _cells_worth_searching(own, cells[:, 0], n_cells)]

    best, proximity = (np.zeros((len(filled), count + 1), kind) for kind in (np.int32, np.float32))
    for members, askers in zip(_by_cell(cells[:, :1], n_cells), _by_cell(cells, n_cells), strict=True):
        others = members[:MOST_OF_A_CELL]
        for start in range(0, len(askers) if len(others) else 0, ROWS_A_BLOCK):
            asking = askers[start : start + ROWS_A_BLOCK]
            found = nearest(own[asking], own[others], count + 1)
            places = expand_ranges(np.full(len(asking), count + 1), row_sizes(found))
            both, values = (np.pad(kept[asking], ((0, 0), (0, count + 1))) for kept in (best, proximity))
            both[places], values[places] = filled[others][found.indices], found.data
            proximity[asking], order = best_columns(values, count + 1)
            best[asking] = np.take_along_axis(both, order, 1)
    every_best, every_proximity = (np.zeros((rows.shape[0], count + 1), kept.dtype) for kept in (best, proximity))
    every_best[filled], every_proximity[filled] = best, proximity
    return without_selves(as_matrix(every_best, every_proximity), count)


def _nearest_cells(rows: csr_array, n_cells: int, random: np.random.Generator) -> Array:
    """[rows, a few], nearest first. Faiss places the cells, among a sample of the rows."""
    import faiss  # not needed below a large size

    count, searched = rows.shape[0], min(MOST_CELLS_SEARCHED, n_cells)
    factors = low_rank(rows[np.arange(0, count, count // ROWS_FACTORED + 1)], RANK)
    index = faiss.Kmeans(factors.shape[1], n_cells, niter=6, spherical=True, seed=0, min_points_per_centroid=1)
    index.train(unit_vectors(rows[random.permutation(count)[: ROWS_TO_PLACE_A_CELL * n_cells]] @ factors))
    assert index.centroids is not None
    closeness = (rows[part] @ factors @ index.centroids.T for part in blocks(count, n_cells))
    return np.vstack([best_columns(each, searched)[1] for each in closeness])


def _cells_worth_searching(rows: csr_array, cells: Array, n_cells: int) -> int:
    """The more rows there are, the more alike a cell's are, and the dearer to compare. So fewer are searched."""
    shared = sparse(cells, np.arange(len(cells)), (n_cells, len(cells))) @ rows.sign()
    scale = np.minimum(MOST_OF_A_CELL / np.bincount(cells, minlength=n_cells).clip(min=1), 1)
    work_a_cell = row_sums(shared, np.square(shared.data, dtype=float)) @ scale / rows.nnz
    return max(round(WORK_AN_ENTRY / work_a_cell), FEWEST_CELLS_SEARCHED)


def recall_of(found: csr_array, rows: csr_array, count: int) -> float:
    """On a sample of rows, the share of exact neighbours that were found, or matched by one just as near."""
    sample = np.random.default_rng(0).permutation(rows.shape[0])[:ROWS_CHECKED]
    exact, ours = without_selves(nearest(rows[sample], rows, count + 1), count, sample), found[sample]
    furthest = np.append(np.float64(0), exact.data)[exact.indptr[1:]]
    return float((ours.data >= np.repeat(furthest, row_sizes(ours)) - 1e-6).sum() / exact.nnz) if exact.nnz else 1.0


def as_matrix(best: Array, proximity: Array, n_others: int | None = None) -> csr_array:
    """From [rows, count] neighbours, nearest first, where a proximity of 0 stands for none."""
    is_found = proximity > LEAST_PROXIMITY
    offsets = np.cumulative_sum(is_found.sum(axis=1), dtype=np.int32, include_initial=True)
    shape = len(best), n_others or len(best)
    return csr_array((proximity[is_found], best[is_found].astype(np.int32), offsets), shape=shape)


def without_selves(found: csr_array, count: int, selves: Array | None = None) -> csr_array:
    """Each row's first `count` entries that are not the row itself."""
    sizes = row_sizes(found)
    is_kept = found.indices != np.repeat(np.arange(len(sizes), dtype=np.int32) if selves is None else selves, sizes)
    others = sizes - np.bincount(np.searchsorted(found.indptr, np.flatnonzero(~is_kept), "right") - 1, None, len(sizes))
    is_kept[found.indptr[1:][others > count] - 1] = False
    offsets = np.cumulative_sum(others.clip(max=count), dtype=found.indices.dtype, include_initial=True)
    return csr_array((found.data[is_kept], found.indices[is_kept], offsets), shape=found.shape)


def _by_cell(cells: Array, n_cells: int) -> list[Array]:
    """The rows that name each cell."""
    order = np.argsort(cells, axis=None, kind="stable") // cells.shape[1]
    return np.split(order, np.bincount(cells.ravel(), minlength=n_cells).cumsum()[:-1])
