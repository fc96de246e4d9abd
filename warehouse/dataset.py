"""What models see: integer-coded arrays. Light to import, so that training needs no database."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import numpy.typing as npt
from scipy.sparse import csr_array

type Array = npt.NDArray[Any]
Side = Literal["user", "item"]
SIDES: tuple[Side, Side] = ("user", "item")
UNKNOWN = -1
FEWEST_ROWS_COMPACTED = 100_000


def sparse(rows: Array, columns: Array, shape: tuple[int, int], values: Array | None = None) -> csr_array:
    """A matrix that sums the values of repeated cells or, without values, marks each cell with a 1."""
    data = np.ones(len(rows), np.float32) if values is None else values.astype(np.float32)
    cells = rows.astype(np.int64) * shape[1] + columns
    if (cells[1:] > cells[:-1]).all():  # as most come, and SciPy's way costs a request three times as much
        return csr_array((data, columns.astype(np.int32), offsets_of(rows, shape[0])), shape=shape)
    matrix = csr_array((data, (rows.astype(np.int32), columns.astype(np.int32))), shape=shape)
    if values is None:
        matrix.data[:] = 1
    return matrix


def row_sizes(matrix: csr_array) -> Array:
    return np.asarray(matrix.indptr[1:] - matrix.indptr[:-1])


def offsets_of(rows: Array, n_rows: int) -> Array:
    """Where each row's entries start, and where the last one's end."""
    return np.bincount(rows + 1, minlength=n_rows + 1).cumsum(dtype=np.int32)


def starts_run(values: Array) -> Array:
    """Whether each value differs from the one before it."""
    is_first = np.ones(len(values), bool)
    is_first[1:] = values[1:] != values[:-1]
    return is_first


def places_in(known: Array, values: Array) -> Array:
    """Each value's place among the sorted known ones, or UNKNOWN, which as an index is a table's spare last entry."""
    if not len(known):
        return np.full(values.shape, UNKNOWN)
    places = known.searchsorted(values)
    return np.where(known.take(places, mode="clip") == values, places, UNKNOWN)


def expand_ranges(starts: Array, sizes: Array) -> tuple[Array, Array]:
    """For every position in the given ranges: which range it is in, and the position."""
    owner = np.arange(len(sizes)).repeat(sizes)
    return owner, np.arange(len(owner)) + (starts - sizes.cumsum() + sizes).repeat(sizes)


def compact(column: Array) -> Array:
    """A long column of one value, as most logs' weights are, as a read-only view that takes no memory."""
    bits = column.view(f"u{column.itemsize}")  # so that NaN equals itself
    is_constant = len(column) >= FEWEST_ROWS_COMPACTED and bits.min() == bits.max()
    return np.broadcast_to(column[:1].copy(), column.shape) if is_constant else column


def is_compact(column: Array) -> bool:
    return column.strides == (0,) and len(column) > 1


@dataclass(frozen=True)
class Events:
    """Rows of the log, sorted by user, item and time."""

    n_users: int
    n_items: int
    user: Array
    item: Array
    weight: Array
    time: Array  # days since 1970; NaN when the log has no times
    rating: Array  # NaN when it has no ratings
    target: Array  # counted by metrics
    hide: Array  # not to be recommended to this user again
    session: Array | None = None  # a hash of the visit or basket, or 0; None when the log has no sessions

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: Array | slice) -> Self:
        user = self.user[rows]

        def taken(column: Array) -> Array:
            stays_compact = len(user) >= FEWEST_ROWS_COMPACTED and is_compact(column)
            return np.broadcast_to(column[:1], user.shape) if stays_compact else column[rows]

        columns: dict[str, Any] = {
            name: user if name == "user" else taken(each) for name, each in self._columns.items()
        }
        return type(self)(self.n_users, self.n_items, **columns)

    @property
    def _columns(self) -> dict[str, Array]:
        return {name: value for name, value in vars(self).items() if isinstance(value, np.ndarray)}

    @cached_property
    def has_times(self) -> bool:
        return bool(np.isfinite(self.time).any())

    @property
    def pair_codes(self) -> Array:
        """A number for each row's user and item together."""
        return self.user.astype(np.int64) * self.n_items + self.item

    @property
    def session_codes(self) -> Array:
        """A number for each row's user and session together. A user's rows with no session share one."""
        return (self.user.astype(np.int64) << 32) + (0 if self.session is None else self.session)

    def joined(self, other: "Events") -> Self:
        return self.stacked(other).sorted()

    def merged_by_user(self, other: "Events") -> Self:
        """Sorted by user alone, which takes one pass."""
        both = self.stacked(other)
        return both[np.argsort(both.user, kind="stable")]

    def stacked(self, other: "Events") -> Self:
        both: dict[str, Any] = {
            name: np.concatenate([each._columns.get(name, np.zeros(len(each), kind.dtype)) for each in (self, other)])
            for name, kind in (self._columns | other._columns).items()
        }
        return replace(self, **both)

    def sorted(self) -> Self:
        pairs, count = self.pair_codes, max(len(self), 1)
        if self.n_users * self.n_items * count < 2**63:  # a stable sort, several times quicker than NumPy's own
            order = np.sort(pairs * count + np.arange(len(self))) % count
        else:
            order = np.argsort(pairs)
        # Only the repeats that are not in order of time already need the slow sort by every column.
        if not (is_repeat := ~starts_run(pairs[order])).any():
            return self[order]
        if all(is_compact(column) for name, column in self._columns.items() if name not in SIDES):
            return self[order]
        group, is_early = np.cumsum(~is_repeat), ~(np.diff(self.time[order], prepend=0) > 0)
        tied = np.flatnonzero(np.bincount(group[is_repeat & is_early], minlength=count + 1)[group])
        keys = (
            *([] if self.session is None else [self.session]),
            self.hide,
            self.target,
            self.weight,
            self.rating,
            self.time,
            pairs,
        )
        order[tied] = order[tied[np.lexsort([key[order[tied]] for key in keys])]]
        return self[order]

    def rows_of(self, users: Array) -> tuple[Array, Array]:
        """For each row of the given users: its user's place among them, and the row."""
        users = users.astype(self.user.dtype, copy=False)  # or NumPy would convert the whole column instead
        starts = self.user.searchsorted(users)
        return expand_ranges(starts, self.user.searchsorted(users, side="right") - starts)

    def of_users(self, users: Array) -> Self:
        """The given users' rows, with the users numbered in the given order."""
        owner, rows = self.rows_of(users)
        return replace(self[rows], user=owner, n_users=len(users))

    def matrix(self, values: Array | None = None) -> csr_array:
        return sparse(self.user, self.item, (self.n_users, self.n_items), values)

    @cached_property
    def pairs(self) -> Self:
        """Each user and item's last row that has weight, carrying their summed weight. Pairs of none are left out."""
        if not len(self):
            return self
        first = np.flatnonzero(starts_run(self.user) | starts_run(self.item))
        if len(first) == len(self) and (self.weight > 0).all():
            return replace(self)
        last = np.maximum.reduceat(np.arange(len(self)) * (self.weight > 0), first)
        merged = replace(
            self[last],
            weight=np.add.reduceat(self.weight, first),
            target=compact(np.logical_or.reduceat(self.target, first)),
            hide=compact(np.logical_or.reduceat(self.hide, first)),
        )
        return merged if (merged.weight > 0).all() else merged[merged.weight > 0]

    @cached_property
    def strength(self) -> csr_array:
        """[users, items]: 1 for a single click, growing slowly with repeats and heavier events."""
        return self.pairs.matrix(np.log2(1 + self.pairs.weight))

    @cached_property
    def hidden(self) -> csr_array:
        return sparse(self.user[self.hide], self.item[self.hide], (self.n_users, self.n_items))


@dataclass(frozen=True)
class Triples:
    """Edges from `n_heads` nodes into the graph's `n_nodes`, sorted by head."""

    n_heads: int
    n_nodes: int
    n_relations: int
    head: Array
    relation: Array
    tail: Array

    def __len__(self) -> int:
        return len(self.head)

    def __getitem__(self, rows: Array | slice) -> Self:
        return replace(self, head=self.head[rows], relation=self.relation[rows], tail=self.tail[rows])

    def of_heads(self, heads: Array) -> Self:
        """The given nodes' edges, with the nodes numbered in the given order."""
        owner, rows = expand_ranges(self.offsets[heads], self.offsets[heads + 1] - self.offsets[heads])
        return replace(self[rows], head=owner, n_heads=len(heads))

    @cached_property
    def offsets(self) -> Array:
        return np.searchsorted(self.head, np.arange(self.n_heads + 1))

    @cached_property
    def attributes(self) -> csr_array:
        """[heads, nodes], multi-hot: whatever a node points at is one of its attributes."""
        return sparse(self.head, self.tail, (self.n_heads, self.n_nodes))


@dataclass(frozen=True, eq=False)
class NewItems:
    """Items that training never saw, described by their edges into the trained graph."""

    triples: Triples
    is_backlog: Array  # listed all along and never clicked, which bodes less well than having just arrived
    texts: Array | None = None  # as in Dataset

    def __len__(self) -> int:
        return self.triples.n_heads


@dataclass(frozen=True)
class Pools:
    """For each node, its nearest trained nodes and their proximity, as [nodes, nodes] matrices."""

    size: int
    by_both: csr_array  # preferences plus attributes
    by_attributes: csr_array  # what the node's pool would be if it were new
    recall: float | None = None  # of an approximate index; None for exact pools


@dataclass(frozen=True)
class Queries:
    """Who is asking: each one's history and attributes, whether training knew them or not."""

    user: Array  # the code that training gave the user, or UNKNOWN
    events: Events  # numbered by query, over every item the scorer has
    attributes: csr_array

    def __len__(self) -> int:
        return len(self.user)

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(self.user[rows], self.events.of_users(rows), self.attributes[rows])


@dataclass(frozen=True)
class Dataset:
    """The training rows, and what is known of the users and items in them."""

    task: str
    repeats: bool
    events: Events
    user_attributes: csr_array
    graph: Triples  # the first nodes are the items; every edge comes with its inverse
    n_listed: int = 0  # items in the catalogue, clicked or not
    item_texts: Array | None = None  # [items, d]: text embeddings, 0 for an item with no text
    user_pools: Pools | None = None
    item_pools: Pools | None = None
    whole_degrees: dict[str, Array] | None = None  # by side, where it has only some users' rows
    friends: csr_array | None = None  # [profile values, users]: whom each entry of the users' `friends` lists names

    @property
    def n_users(self) -> int:
        return self.events.n_users

    @property
    def n_items(self) -> int:
        return self.events.n_items

    @cached_property
    def item_triples(self) -> Triples:
        return self.graph.of_heads(np.arange(self.n_items))

    def attributes(self, side: Side) -> csr_array:
        return self.user_attributes if side == "user" else self.item_triples.attributes

    def degrees(self, side: Side) -> Array:
        """How many items each user has, or users each item, in the whole log."""
        if self.whole_degrees:
            return self.whole_degrees[side]
        return np.bincount(getattr(self.events.pairs, side), minlength=getattr(self, f"n_{side}s"))

    def queries(self) -> Queries:
        """Every trained user."""
        return Queries(np.arange(self.n_users), self.events, self.user_attributes)
