"""What KPER's training and its scorer both take from the log and the graph."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from thawline.models.kper.settings import KperSettings
from thawline.models.neural.sampling import clicks_of
from thawline.warehouse.dataset import Array, Dataset, Events, Triples, row_sizes, sparse
from thawline.warehouse.matrices import entry_rows, row_means
from thawline.warehouse.sequences import sequences_of


def tail_weights(graph: Triples) -> Array:
    """Something that most items point at, such as the word 'the', says little about any of them."""
    return np.asarray(np.log1p(graph.n_nodes / row_sizes(graph.attributes).clip(min=1)), np.float32)


@dataclass(frozen=True)
class Connections:
    """What a scorer needs of the log. Worked out once, since every epoch's validation makes a scorer."""

    fans: csr_array  # [items, users]
    fan_shares: csr_array
    item_degree: Array
    user_seed: Array  # each one's place among the most popular of its side; -1 for the rest
    item_seed: Array

    @classmethod
    def of(cls, dataset: Dataset, config: KperSettings) -> Self:
        def places(degree: Array) -> Array:
            rank = np.argsort(np.argsort(-degree, kind="stable"))
            return np.where(rank < config.seeds, rank, -1)

        history = history_of(dataset.events, dataset.repeats)
        fans, clicks = history.T.tocsr(), clicks_of(dataset.events, dataset.repeats)[0]
        degree = np.bincount(clicks.item, minlength=dataset.n_items)
        return cls(fans, row_means(fans), degree, places(dataset.degrees("user")), places(dataset.degrees("item")))


def history_of(events: Events, repeats: bool) -> csr_array:
    clicks, weights = clicks_of(events, repeats)
    return clicks.matrix(weights) if repeats else events.strength


def recent_history_of(events: Events, repeats: bool, recency: float) -> csr_array:
    """The item of n steps ago counts (1 + n) to the power of minus `recency`."""
    if not (recency and events.has_times):
        return history_of(events, repeats)
    steps = sequences_of(events)
    rows = entry_rows(steps.items)
    weights = steps.marks.data * (1.0 + steps.back[rows]) ** -recency
    return sparse(steps.user[rows], steps.items.indices, (events.n_users, events.n_items), weights)
