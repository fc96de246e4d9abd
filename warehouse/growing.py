"""Arrays that take more rows without being copied, so that one new item costs the same in any catalogue."""

import threading
from dataclasses import dataclass, field
from functools import cache
from typing import Any
from weakref import ref

import numpy as np
from scipy.sparse import csr_array

from thawline.warehouse.dataset import Array

MOST_BYTES_COPIED = 100_000
SPARE_SHARE = 8  # one row in so many is left free behind a copy


@dataclass(frozen=True)
class _Buffer:
    rows: Array
    claims: list[ref["_Claim"]] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)


class _Claim:
    """On a buffer's first rows. NumPy keeps it alive for as long as any array can still read them."""

    def __init__(self, buffer: _Buffer, length: int) -> None:
        self.buffer, self.length = buffer, length
        self.__array_interface__ = buffer.rows[:length].__array_interface__
        buffer.claims.append(ref(self))


def first_rows(rows: Array, length: int) -> Array:
    """The others are room for `appended` to write in."""
    return np.asarray(_Claim(_Buffer(rows), length))


def appended(top: Array, bottom: Array) -> Array:
    """In the type of `top`, which stays as it is. Rows go into the room behind it, unless another array has that."""
    start, end = len(top), len(top) + len(bottom)
    if buffer := _buffer_of(top):
        with buffer.lock:
            claims = [claim for each in buffer.claims if (claim := each())]
            buffer.claims[:] = map(ref, claims)
            if end <= len(buffer.rows) and all(claim.length <= start for claim in claims):
                buffer.rows[start:end] = bottom
                return np.asarray(_Claim(buffer, end))
    is_small = top.nbytes + bottom.nbytes <= MOST_BYTES_COPIED
    rows = np.empty((end if is_small else end + end // SPARE_SHARE, *top.shape[1:]), top.dtype)
    rows[:start], rows[start:end] = top, bottom
    return rows if is_small else first_rows(rows, end)


def with_zeros(top: Array, count: int) -> Array:
    return appended(top, np.zeros((count, *top.shape[1:]), top.dtype))


def appended_matrix(top: csr_array, bottom: csr_array) -> csr_array:
    """As wide as `bottom`."""
    parts = appended(top.data, bottom.data), appended(top.indices, bottom.indices)
    offsets = appended(top.indptr, bottom.indptr[1:] + top.indptr[-1])
    return csr_array((*parts, offsets), shape=(top.shape[0] + bottom.shape[0], bottom.shape[1]))


def first_numbers(count: int) -> Array:
    """As `np.arange`, but shared, and so not to be changed."""
    return _numbers(count.bit_length())[:count]


@cache
def _numbers(bits: int) -> Array:
    numbers = np.arange(2**bits)
    numbers.flags.writeable = False
    return numbers


def _buffer_of(array: Array) -> _Buffer | None:
    owner: Any = array
    while isinstance(owner, np.ndarray):
        owner = owner.base
    is_whole = isinstance(owner, _Claim) and owner.__array_interface__ == array.__array_interface__
    return owner.buffer if is_whole else None
