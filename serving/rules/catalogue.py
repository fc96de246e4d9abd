"""What rules read of the catalogue. Results are kept, and a posted item costs only the work on what was posted."""

import zlib
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from thawline.serving.rules.conditions import ItemColumns
from thawline.serving.rules.diversity import TERMS, TermWeights
from thawline.serving.rules.settings import MOST_BOOST, Boost, Policy, Where
from thawline.warehouse.dataset import UNKNOWN, Array, sparse
from thawline.warehouse.encoding.encoded import EncodedItems, EncodedState
from thawline.warehouse.encoding.encoder import Encoder
from thawline.warehouse.errors import UserError
from thawline.warehouse.growing import appended_matrix
from thawline.warehouse.readers.conditions import parse_condition

MOST_KEPT = 64  # results


class _Results(dict[Hashable, Any]):
    def of[Kept](self, key: Hashable, make: Callable[[], Kept]) -> Kept:
        found: Kept | None = self.get(key)
        if found is None:
            if len(self) >= MOST_KEPT:
                self.clear()
            found = self[key] = make()
        return found


@dataclass(frozen=True)
class _Stored:
    """The items that a version was loaded with, as the files list them."""

    ids: pl.Series
    listed: pl.DataFrame
    columns: ItemColumns
    results: _Results = field(default_factory=_Results)


_STORED: WeakKeyDictionary[Encoder, _Stored] = WeakKeyDictionary()
_CATALOGUES: WeakKeyDictionary[EncodedItems, "Catalogue"] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False)
class Catalogue:
    stored: _Stored
    later: ItemColumns  # the items that were posted or brought since, or changed
    places: Array  # of each item, among the rows of both
    results: _Results = field(default_factory=_Results)

    @classmethod
    def of(cls, encoded: EncodedState) -> "Catalogue":
        items = encoded.items
        if (found := _CATALOGUES.get(items)) is not None:
            return found
        first, listing, stored = items.index.first, items.listing, _STORED.get(encoded.encoder)
        is_kept = stored and stored.ids is first and stored.listed is listing.stored
        if not (stored and is_kept and stored.columns.rows.schema == listing.later.schema):
            listed = pl.concat([listing.later.clear(), listing.stored], how="diagonal_relaxed")
            columns = ItemColumns(encoded.state.schema.nodes("item"), _rows_for(first, listed))
            stored = _Stored(first, listing.stored, columns)
            if not is_kept:  # a request that brings a column of its own must not displace what all others use
                _STORED[encoded.encoder] = stored
        changed = items.index.codes(listing.later["item"])
        later = np.union1d(changed[changed != UNKNOWN], np.arange(len(first), len(items.index)))
        ids, places = items.ids.gather(later), np.arange(len(items.index))
        places[later] = len(first) + np.arange(len(later))
        rows = _rows_for(
            ids, pl.concat([listing.later.clear(), listing.rows_of(ids.drop_nulls())], how="diagonal_relaxed")
        )
        found = _CATALOGUES[items] = cls(stored, replace(stored.columns, rows=rows, others=stored.columns), places)
        return found

    def passing(self, where: Where, rule: str) -> Array:
        """[items]"""
        key = _key(where, rule)

        def judge() -> Array:
            stored = self.stored.results.of(key, lambda: self.stored.columns.passing(where, rule))
            return np.append(stored, self.later.passing(where, rule))[self.places] if len(self.later.rows) else stored

        return self.results.of(key, judge)

    def boosts(self, boosts: Sequence[Boost]) -> Array:
        """[items]: the product of those that each one passes."""

        def multiply() -> Array:
            factors = np.ones(len(self.places), np.float32)
            for boost in boosts:
                factors *= np.where(self.passing(boost.where, "boost"), np.float32(boost.by), np.float32(1))
            return factors.clip(1 / MOST_BOOST, MOST_BOOST)

        return self.results.of(("boost", *((_key(each.where, "boost"), each.by) for each in boosts)), multiply)

    def groups(self, max_per: Mapping[str, int]) -> csr_array:
        """[rows, groups], where a group is one value of a limited column. Each entry is its group's limit."""
        return self._stacked(("max_per", *max_per.items()), lambda columns: _groups(columns, max_per))

    def terms(self) -> csr_array:
        """[rows, terms], of length 1."""
        weights = self.stored.results.of("weights", lambda: TermWeights.of(self.stored.columns))
        return self._stacked("terms", weights.vectors)

    def _stacked(self, key: Hashable, make: Callable[[ItemColumns], csr_array]) -> csr_array:
        def stack() -> csr_array:
            stored = self.stored.results.of(key, lambda: make(self.stored.columns))
            return appended_matrix(stored, make(self.later)) if len(self.later.rows) else stored

        return self.results.of(key, stack)


def check_policy(policy: Policy, columns: ItemColumns) -> None:
    """So that a mistake stops the run, and not each request."""
    for name, placement in policy.placements.items():
        try:
            columns.passing(placement.where or (), "where")
            for boost in placement.boost:
                columns.passing(boost.where, "boost")
            _groups(columns, placement.max_per)
        except UserError as error:
            raise UserError(f"In the placement '{name}', {error}") from None


def _rows_for(ids: pl.Series, listed: pl.DataFrame) -> pl.DataFrame:
    """Empty but for the ID where the item is not listed."""
    return ids.to_frame("item").join(listed, on="item", how="left", maintain_order="left")


def _groups(columns: ItemColumns, max_per: Mapping[str, int]) -> csr_array:
    rows, groups, limits = ([np.empty(0, np.int64)] for _ in range(3))
    for name, limit in max_per.items():
        cells = columns.column(name, "max_per").to_frame("value").with_row_index("row")
        cells = (cells.explode("value").unique() if cells.schema["value"] == pl.List else cells).drop_nulls()
        rows.append(cells["row"].to_numpy())
        groups.append((cells["value"].hash(zlib.crc32(name.encode())) % TERMS).cast(pl.Int64).to_numpy())
        limits.append(np.full(len(cells), min(limit, 2**24)))
    return sparse(np.concatenate(rows), np.concatenate(groups), (len(columns.rows), TERMS), np.concatenate(limits))


def _key(where: Where, rule: str) -> Hashable:
    return (where, parse_condition(where, rule).moment) if isinstance(where, str) else repr(where)
