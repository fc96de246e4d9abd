"""Tables of what comes after what, and of what goes together in a session."""

import numpy as np
from scipy.sparse import csr_array

from thawline.models.blend.signals.collaborative import NEIGHBOURS, Factors, ItemNeighbours
from thawline.warehouse.dataset import Events, row_sizes, sparse
from thawline.warehouse.graphs.nearest import largest_of_rows, nearest, nearest_others, without_selves
from thawline.warehouse.matrices import column_sizes, row_means, scale_columns, scale_rows, unit_vectors
from thawline.warehouse.sequences import Sequences
from thawline.warehouse.state.trends import decay

FURTHEST_STEP = 5
NEAREST = 50  # of an item's neighbours, those that two steps go through
DIMENSIONS = 128
DAMPING = 5  # clicks added to each item's, so that one chance pair of rare items counts little


def transitions(sequences: Sequences) -> tuple[ItemNeighbours, ItemNeighbours]:
    """The items that follow each item, and those that precede it."""
    steps, closeness = _damped(sequences.marks), _closeness(sequences)
    later = closeness @ steps
    return _table(steps, later), _table(later, steps)


def recent_transitions(sequences: Sequences, half_life: float) -> ItemNeighbours:
    """Either way, with each pair fading by its age."""
    steps = _damped(sequences.marks)
    closeness = scale_rows(_closeness(sequences), decay(sequences.time.max() - sequences.time, half_life))
    return _table(steps, (closeness + closeness.T) @ steps)


def either_way(follows: ItemNeighbours, precedes: ItemNeighbours) -> ItemNeighbours:
    return ItemNeighbours(follows.weights + precedes.weights)


def two_steps(neighbours: ItemNeighbours) -> ItemNeighbours:
    """What lies near an item's own neighbours. It reaches items that were never seen beside it."""
    near = largest_of_rows(row_means(neighbours.weights), NEAREST)
    return _table(near.T, near)


def diffusion(neighbours: ItemNeighbours, rounds: int) -> Factors:
    """Random vectors, averaged over neighbours again and again, as in Cleora. Those of one cluster end up alike."""
    near = row_means(neighbours.weights)
    vectors = np.random.default_rng(0).standard_normal((near.shape[0], DIMENSIONS), np.float32)
    for _ in range(rounds):
        vectors = near @ vectors
        vectors = unit_vectors(vectors - vectors.mean(axis=0))
    return Factors(vectors, vectors)


def same_session(events: Events) -> ItemNeighbours:
    assert events.session is not None
    clicks = events[(events.weight > 0) & (events.session != 0)]
    sessions, rows = np.unique(clicks.session_codes, return_inverse=True)
    members = _damped(sparse(rows, clicks.item, (len(sessions), events.n_items)))
    return ItemNeighbours(nearest_others(members.T.tocsr(), NEIGHBOURS), in_session=True)


def _closeness(sequences: Sequences) -> csr_array:
    """[steps, steps]: 1 / the gap from a step to each of its user's next few."""
    gaps = np.arange(1, FURTHEST_STEP + 1)
    earlier, gap = np.nonzero(sequences.back[:, None] >= gaps)
    return sparse(earlier, earlier + gaps[gap], (len(sequences),) * 2, 1 / gaps[gap])


def _table(rows: csr_array, columns: csr_array) -> ItemNeighbours:
    return ItemNeighbours(without_selves(nearest(rows.T.tocsr(), columns.T, NEIGHBOURS + 1), NEIGHBOURS))


def _damped(baskets: csr_array) -> csr_array:
    """A large basket says less of each pair in it, and a popular item less of its neighbours."""
    return scale_columns(scale_rows(baskets, row_sizes(baskets) ** -0.5), (column_sizes(baskets) + DAMPING) ** -0.5)
