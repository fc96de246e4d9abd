"""Each user's clicks in order of time. Clicks of one instant are one step, so a basket or a date invents no order."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from thawline.warehouse.dataset import Array, Events, sparse, starts_run


@dataclass(frozen=True)
class Sequences:
    """Steps, sorted by user and time. Without times, all of a user's clicks are one step."""

    n_users: int
    user: Array  # [steps]
    time: Array
    items: csr_array  # [steps, items]: the weight of the clicks

    @classmethod
    def of(cls, events: Events) -> Self:
        rows = np.flatnonzero(events.weight > 0)
        time = np.fmin(events.time[rows], 1e9)  # a request's row with no time has only just happened
        order = np.lexsort((time, events.user[rows]))
        rows, time = rows[order], time[order]
        is_first = starts_run(events.user[rows]) | starts_run(time)
        first = rows[is_first]
        items = sparse(is_first.cumsum() - 1, events.item[rows], (len(first), events.n_items), events.weight[rows])
        return cls(events.n_users, events.user[first], events.time[first], items)

    def __len__(self) -> int:
        return len(self.user)

    @cached_property
    def lengths(self) -> Array:
        """[users]"""
        return np.bincount(self.user, minlength=self.n_users)

    @cached_property
    def back(self) -> Array:
        """[steps]: how many of the user's steps come later."""
        return np.asarray(self.lengths.cumsum()[self.user] - 1 - np.arange(len(self)))

    @cached_property
    def marks(self) -> csr_array:
        """As `items`, with 1 for a single click, and growing slowly with more."""
        items = self.items
        return csr_array((np.log2(1 + items.data), items.indices, items.indptr), shape=items.shape)


def sequences_of(events: Events) -> Sequences:
    """Kept with the events, as their own cached properties are, since several scorers read one request."""
    if "sequences" not in vars(events):
        vars(events)["sequences"] = Sequences.of(events)
    sequences: Sequences = vars(events)["sequences"]
    return sequences
