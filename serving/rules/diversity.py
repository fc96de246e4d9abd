"""How alike two items look to a user: by the words of their names and text, and by their attributes."""

from dataclasses import dataclass
from typing import Self
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from thawline.serving.rules.conditions import ItemColumns
from thawline.warehouse.dataset import UNKNOWN, Array, expand_ranges, places_in, row_sizes, sparse
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.graphs.tokens import tokenize
from thawline.warehouse.matrices import entries_of, unit_rows
from thawline.warehouse.schema import NodesTable, stored_name
from thawline.warehouse.state.histories import IndexedLog

TERMS = 2**31 - 1  # into which words and values are hashed
MOST_WORDS, MOST_USERS = 40, 64  # of a cell, and of an item
STEEPNESS = 6  # at a diversity of 0.3, a cosine of 0.8 then multiplies an item's place by 6, and one of 0.3 by 1.2
MOST_ALIKE = 0.98  # of a squared cosine, so that a small diversity has a small effect even on twins

_USERS: WeakKeyDictionary[IndexedLog, csr_array] = WeakKeyDictionary()


@dataclass(frozen=True)
class TermWeights:
    """TF-IDF. A posted item is weighed by the stored catalogue's counts."""

    terms: Array  # sorted
    idf: Array  # the last is for a term that the stored catalogue lacks

    @classmethod
    def of(cls, items: ItemColumns) -> Self:
        terms, counts = np.unique(_terms(items.rows, items.table)["term"].to_numpy(), return_counts=True)
        return cls(terms, np.log((1 + len(items.rows)) / np.append(counts, 1)))

    def vectors(self, items: ItemColumns) -> csr_array:
        rows, terms = (each.to_numpy() for each in _terms(items.rows, items.table))
        return unit_rows(sparse(rows, terms, (len(items.rows), TERMS), self.idf[places_in(self.terms, terms)]))


def is_described(table: NodesTable) -> bool:
    return bool(table.name or table.attributes or table.lists or table.text)


def by_users(encoded: EncodedState) -> tuple[csr_array, Array]:
    """For a project that describes no items: vectors of their first users by ID, and each item's row."""
    log = encoded.likings.snapshot
    if (vectors := _USERS.get(log)) is None:
        rows, entries = expand_ranges(log.audiences.indptr[:-1], row_sizes(log.audiences).clip(max=MOST_USERS))
        vectors = _USERS[log] = unit_rows(sparse(rows, log.audiences.indices[entries], log.audiences.shape))
    places = encoded.items.places_in(log.items)
    return vectors, np.where(places == UNKNOWN, vectors.shape[0], places)


class Penalties:
    """Among a page's candidates, the factor by which each one's place grows once another is on the list."""

    def __init__(self, vectors: csr_array, rows: Array, diversity: float) -> None:
        offsets, entries = entries_of(vectors, rows)
        self._offsets, self._owners = offsets.tolist(), np.arange(len(rows)).repeat(offsets[1:] - offsets[:-1])
        terms, self._weights = vectors.indices[entries], vectors.data[entries]
        self._terms, self._power = np.sort(terms).searchsorted(terms), -STEEPNESS * diversity

    def after(self, place: int) -> Array:
        own, weights = slice(*self._offsets[place : place + 2]), np.zeros(len(self._terms), np.float32)
        weights[self._terms[own]] = self._weights[own]
        cosines = np.bincount(self._owners, weights[self._terms] * self._weights, len(self._offsets) - 1)
        return np.asarray((1 - np.minimum(cosines * cosines, MOST_ALIKE)) ** self._power)


def _terms(rows: pl.DataFrame, table: NodesTable) -> pl.DataFrame:
    """The distinct terms of each row, as hashes."""
    texts = {stored_name(name, "item") for name in (table.name, *table.text) if name}
    parts = [pl.DataFrame(schema={"row": pl.UInt32, "term": pl.UInt64})]
    for seed, name in enumerate(
        sorted({stored_name(name, "item") for name in (*table.attributes, *table.lists)} | texts)
    ):
        if name in rows.columns:
            cells = rows[name]
            if name in texts and rows.schema[name] != pl.List:
                cells = tokenize(cells.cast(pl.String), min_length=1, limit=MOST_WORDS)
            terms = cells.to_frame("term").with_row_index("row")
            terms = (terms.explode("term") if terms.schema["term"] == pl.List else terms).drop_nulls()
            parts.append(terms.with_columns(pl.col("term").hash(0 if name in texts else seed + 1)))
    return pl.concat(parts).with_columns((pl.col("term") % TERMS).cast(pl.Int64)).unique().sort("row", "term")
