"""Numbering text IDs, and looking their numbers up."""

import hashlib
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl

from thawline.warehouse.dataset import UNKNOWN, Array

MOST_LOOKED_UP = 5_000  # IDs; more are joined
MOST_IN_A_DICTIONARY = 200_000  # which is the quickest, but takes 100 bytes an ID
MOST_NEWEST = 1_000
ROUNDED = r"^\d([.,]\d+)?E\+\d\d$"  # a long number, as a spreadsheet saves it
_NO_USER = r"(?i)^(null|\\N|nan|none|n/?a|#n/a|undefined|unknown|guest|anonymous|\(not set\))$"
_NO_NUMBER = r"^(0+|-1|0\.0|-1\.0|-|0{8}-[0-]+)$"


def numbered(ids: pl.Series) -> pl.Series:
    """Distinct IDs in a fixed but meaningless order, so that neither row order nor spelling breaks a tie."""
    distinct = ids.unique().sort()
    return distinct.gather(np.random.default_rng(0).permutation(len(distinct)))


def in_hash_order(ids: pl.Series) -> pl.Series:
    """Distinct IDs in an order that other IDs do not change, so two models that cannot tell them apart tie alike."""
    distinct = sorted(set(ids.to_list()), key=lambda each: hashlib.sha256(each.encode()).digest())
    return pl.Series(ids.name, distinct, pl.String)


def stand_in_for_guests(users: pl.Series) -> str | None:
    """An ID such as NULL, or such as 0 with far more rows than any other, that an export writes for nobody."""
    counts = users.rename("user").drop_nulls().value_counts().top_k(20, by="count").sort("count", descending=True)
    is_wordy, is_zero = (counts["user"].str.contains(each) for each in (_NO_USER, _NO_NUMBER))
    usual = counts["count"].filter(~is_wordy & ~is_zero).head(5).to_numpy()
    is_outsized = counts["count"] > np.where(is_wordy, 1, 3) * (usual.mean() if len(usual) else 0)
    return next(iter(counts["user"].filter((is_wordy | is_zero) & is_outsized)), None)


def blanked(ids: pl.Series, mask: pl.Series) -> pl.Series:
    """Without the marked IDs, while every other one keeps its number."""
    return pl.select(pl.when(~mask).then(ids)).to_series()


def codes(ids: pl.Series, known: pl.Series) -> Array:
    """Each ID's position among the known ones, or UNKNOWN."""
    positions = known.rename("id").to_frame().with_row_index("code")
    found = ids.rename("id").to_frame().join(positions, on="id", how="left", maintain_order="left")
    return found["code"].cast(pl.Int64).fill_null(UNKNOWN).to_numpy(writable=True)


class Index:
    """`codes` for IDs that are asked about again and again. A join would cost each request as much as all the IDs."""

    def __init__(self, known: pl.Series) -> None:
        self.known, self._length, self._first = known, len(known), _Lookup(known)
        # The numbers of IDs that were added. Each addition copies only the second, small dictionary.
        self._added, self._newest = dict[str, int](), dict[str, int]()

    def __len__(self) -> int:
        return self._length

    @property
    def first(self) -> pl.Series:
        """The IDs that it was made with. An index that was extended from it has the very same."""
        return self._first.known

    def codes(self, ids: pl.Series) -> Array:
        if len(ids) > MOST_LOOKED_UP and 20 * len(ids) >= len(self):
            return codes(ids, self.known)
        found = self._first.codes(ids)
        if self._added or self._newest:
            pairs = zip(ids.to_list(), found.tolist(), strict=True)
            found = np.array([self._newest.get(each, self._added.get(each, code)) for each, code in pairs], np.int64)
        return found

    def unknown(self, ids: pl.Series) -> pl.Series:
        places = np.flatnonzero(self.codes(ids) == UNKNOWN)
        return ids.gather(places) if len(places) else ids.clear()

    def including(self, ids: pl.Series) -> Self:
        """With any of these that it lacks."""
        return self.extended(unknown.unique(maintain_order=True)) if len(unknown := self.unknown(ids)) else self

    def extended(self, ids: pl.Series) -> Self:
        """With these distinct IDs numbered after all others. One that it had leaves a null at its old number."""
        known, before = self.known, self.codes(ids)
        if (before != UNKNOWN).any():
            known = known.clone().scatter(before[before != UNKNOWN], None)
        if len(ids) > max(MOST_LOOKED_UP, len(self) // 4):
            return type(self)(pl.concat([known, ids.rename(known.name)], rechunk=True))
        index, first = copy(self), len(self._first.known)
        index.known = known.slice(0, first).append(known.slice(first).append(ids).rechunk())
        index._length = len(self) + len(ids)
        index._newest = self._newest | {each: code for code, each in enumerate(ids.to_list(), len(self))}
        if len(index._newest) > MOST_NEWEST:
            index._added, index._newest = self._added | index._newest, {}
        return index


class _Lookup:
    def __init__(self, known: pl.Series) -> None:
        self.known = known

    def codes(self, ids: pl.Series) -> Array:
        if len(self.known) <= MOST_IN_A_DICTIONARY:
            positions = self._positions
            return np.array([positions.get(each, UNKNOWN) for each in ids.to_list()], np.int64)
        in_order, places = self._sorted
        nearest = in_order.search_sorted(ids).to_numpy().clip(max=len(in_order) - 1)
        return np.where(in_order.gather(nearest).eq_missing(ids), places[nearest], UNKNOWN)

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {each: code for code, each in enumerate(self.known.to_list()) if each is not None}

    @cached_property
    def _sorted(self) -> tuple[pl.Series, Array]:
        order = self.known.arg_sort(nulls_last=True).head(self.known.count())
        return self.known.gather(order).rechunk(), order.cast(pl.Int64).to_numpy()
