"""The part of a data set that one process of a group trains on."""

from dataclasses import replace

import numpy as np

from thawline.warehouse.dataset import SIDES, Array, Dataset
from thawline.warehouse.matrices import without_rows


def shard_of(dataset: Dataset, rank: int, size: int) -> Dataset:
    """The rows and pools of every `size`th user. All keep their numbers, and the graph stays whole."""
    events, pools = dataset.events, dataset.user_pools
    others = np.flatnonzero(np.arange(dataset.n_users) % size != rank)
    if pools:
        pools = replace(
            pools, **{name: without_rows(getattr(pools, name), others) for name in ("by_both", "by_attributes")}
        )
    degrees: dict[str, Array] = {side: dataset.degrees(side).astype(np.int32) for side in SIDES}
    return replace(dataset, events=events[events.user % size == rank], user_pools=pools, whole_degrees=degrees)
