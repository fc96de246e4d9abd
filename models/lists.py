"""Lists of each user's best items, and how to pick them from a table of scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from thawline.warehouse.dataset import UNKNOWN, Array, places_in
from thawline.warehouse.growing import first_numbers
from thawline.warehouse.matrices import best_columns, blocks, entries_of


@dataclass(frozen=True)
class Ranking:
    """[queries, k], best first. A list that ran out of allowed items ends in UNKNOWN."""

    items: Array
    scores: Array

    @classmethod
    def empty(cls, count: int, k: int) -> Self:
        return cls(np.full((count, k), UNKNOWN), np.full((count, k), -np.inf, np.float32))


@dataclass(frozen=True)
class Wanted:
    """A list for each user. Where several are wanted at once, the first one's `among` holds all the others'."""

    k: int
    among: Array  # sorted
    repeats: bool | None = None  # only items that the user has had, or none of them

    @property
    def length(self) -> int:
        return min(self.k, len(self.among))


def best_lists(
    score: Callable[[Array, Array | slice], Array],
    shape: tuple[int, int],
    wanted: Sequence[Wanted],
    barred: Sequence[csr_array | None],
    had: csr_array | None = None,
    numbers_a_row: int = 0,
) -> list[Ranking]:
    """`score` gives a new [users, items] array, for some users at a time."""
    (count, n_items), allowed = shape, wanted[0].among
    rankings = [Ranking.empty(count, each.length) for each in wanted]
    # Picking most of the items costs more than scoring them all.
    scored = first_numbers(n_items) if 2 * len(allowed) > n_items else allowed
    is_whole = len(scored) == n_items

    def cells(matrix: csr_array, rows: Array) -> tuple[Array, Array]:
        offsets, entries = entries_of(matrix, rows)
        owners, items = np.arange(len(rows)).repeat(offsets[1:] - offsets[:-1]), matrix.indices[entries]
        if is_whole:
            return owners, items
        columns = places_in(scored, items)
        return owners[columns != UNKNOWN], columns[columns != UNKNOWN]

    for rows in blocks(count if len(allowed) else 0, width=max(len(scored), numbers_a_row)):
        scores = score(rows, slice(None) if is_whole else scored)
        for matrix in barred:
            if matrix is not None:
                scores[cells(matrix, rows)] = -np.inf
        by_repeats: dict[bool | None, Array] = {None: scores}
        if had is not None and any(each.repeats is not None for each in wanted):
            own, by_repeats[False], by_repeats[True] = cells(had, rows), scores.copy(), np.full_like(scores, -np.inf)
            by_repeats[False][own], by_repeats[True][own] = -np.inf, scores[own]
        for each, ranking in zip(wanted, rankings, strict=True):
            table = by_repeats[each.repeats]
            if len(each.among) < len(scored):
                table = table.take(each.among if is_whole else scored.searchsorted(each.among), axis=1)
            if each.length:
                best_scores, best = best_columns(table, each.length)
                ranking.scores[rows] = best_scores
                ranking.items[rows] = np.where(best_scores > -np.inf, each.among[best], UNKNOWN)
    return rankings
