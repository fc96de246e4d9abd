"""Proximity pools: each node's nearest trained nodes, from which AGNN draws its neighbours."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Literal

from scipy.sparse import csr_array, hstack

from thawline.warehouse.dataset import SIDES, Dataset, Pools, Side
from thawline.warehouse.graphs.nearest import approximately_nearest_others, exact_work, nearest_others, recall_of
from thawline.warehouse.matrices import unit_rows
from thawline.warehouse.settings import PositiveFloat, PositiveInt, Settings

type Search = Callable[[csr_array, int], csr_array]  # as `nearest_others`

USUAL_CAP, SMALLEST_CAP, MOST_ENTRIES = 50, 10, 25_000_000
LEAST_WORK_FOR_A_GPU = 1e9
MOST_NODES_FOR_A_GPU = 1_000_000  # it compares every pair


@dataclass(frozen=True, kw_only=True)
class PoolSettings(Settings):
    percent: PositiveFloat = 5.0  # p
    cap: PositiveInt | None = None  # since p% of n nodes for each of n would be quadratic; default: by their number
    exact_up_to: PositiveFloat = 2e9  # multiplications; past this, pools come from an approximate index
    device: Literal["auto", "cpu", "cuda"] = "auto"

    def size(self, nodes: int) -> int:
        cap = self.cap or min(max(MOST_ENTRIES // max(nodes, 1), SMALLEST_CAP), USUAL_CAP)
        return min(cap, math.ceil(nodes * self.percent / 100))


def with_pools(dataset: Dataset, settings: PoolSettings, on_a_gpu: Search | None = None) -> Dataset:
    user_pools, item_pools = (build_pools(dataset, side, settings, on_a_gpu=on_a_gpu) for side in SIDES)
    return replace(dataset, user_pools=user_pools, item_pools=item_pools)


def build_pools(
    dataset: Dataset, side: Side, settings: PoolSettings, proximity: str = "both", on_a_gpu: Search | None = None
) -> Pools:
    """Proximity is the cosine of two nodes' interactions plus the cosine of their attributes.

    The paper scales each by its minimum and maximum. Those are 0 and 1 here, since no entry is negative.
    """
    clicks = dataset.events.strength
    preferences = unit_rows(clicks if side == "user" else clicks.T.tocsr())
    attributes, size = unit_rows(dataset.attributes(side)), settings.size(preferences.shape[0])
    parts = {"both": [preferences, attributes], "preferences": [preferences], "attributes": [attributes]}[proximity]

    def search(rows: csr_array) -> tuple[csr_array, float | None]:
        work = exact_work(rows)
        if on_a_gpu and work > LEAST_WORK_FOR_A_GPU and rows.shape[0] <= MOST_NODES_FOR_A_GPU:
            return on_a_gpu(rows, size), None
        if work <= settings.exact_up_to:
            return nearest_others(rows, size), None
        found = approximately_nearest_others(rows, size)
        return found, recall_of(found, rows, size)

    (by_both, recall), (by_attributes, other_recall) = search(hstack(parts, format="csr")), search(attributes)
    return Pools(size, by_both, by_attributes, other_recall if recall is None else recall)
