"""Pools beside scikit-learn, AGNN's step at two sizes, and its epoch on ML-100K. The first two use generated data.

python benchmarks/agnn_speed.py ML_100K_FOLDER
"""

import sys
import time
from dataclasses import replace
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from common import built_in_tables, peak_gibibytes
from generated import long_tail
from scipy.sparse import csr_matrix, hstack
from sklearn.neighbors import NearestNeighbors

from thawline.models.agnn.model import Agnn
from thawline.models.base import Monitor
from thawline.models.neural.optimizer import Optimizer
from thawline.warehouse.dataset import Dataset, Events, Pools, sparse
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.graphs.edges import both_ways
from thawline.warehouse.graphs.nearest import nearest_others
from thawline.warehouse.graphs.pools import PoolSettings, build_pools, with_pools
from thawline.warehouse.matrices import unit_rows
from thawline.warehouse.splits import Split, SplitSettings

NODES, PEER_SAMPLE = 100_000, 10_000


def generated(nodes: int) -> Dataset:
    """As many users as items, with ten ratings a user and three attributes each, all long-tailed."""
    random, rows = np.random.default_rng(0), 10 * nodes
    ones, owners = np.ones(rows, np.float32), np.repeat(np.arange(nodes), 3)
    ends = np.repeat(np.arange(nodes), 10), long_tail(random, nodes, rows)
    events = Events(nodes, nodes, *ends, ones, ones * np.nan, ones * random.integers(1, 6, rows), ones > 0, ones > 0)
    profiles = sparse(owners, long_tail(random, 5_000, len(owners)), (nodes, 5_000))
    graph = both_ways(owners, owners * 0, nodes + long_tail(random, 5_000, len(owners)), nodes + 5_000, 1)
    return Dataset("rating", False, replace(events, rating=events.rating.astype(np.float32)).sorted(), profiles, graph)


def compare_pools() -> None:
    dataset, size = generated(NODES), PoolSettings().size(NODES)
    rows = hstack([unit_rows(dataset.events.strength), unit_rows(dataset.user_attributes)], format="csr")
    started = time.perf_counter()
    nearest_others(rows, size)
    one = time.perf_counter() - started
    build_pools(dataset, "user", PoolSettings())
    both, peak = time.perf_counter() - started - one, peak_gibibytes()

    peer = NearestNeighbors(n_neighbors=size + 1, metric="cosine", algorithm="brute", n_jobs=-1).fit(csr_matrix(rows))
    started = time.perf_counter()
    peer.kneighbors(csr_matrix(rows[:PEER_SAMPLE]))
    theirs = (time.perf_counter() - started) * NODES / PEER_SAMPLE
    print(f"{size} neighbours for {NODES:,} nodes: {one:.1f} s, and {both:.1f} s with the attribute-only pools too")
    print(
        f"scikit-learn, one set, scaled from {PEER_SAMPLE:,} nodes: {theirs:.0f} s, or {theirs / one:.1f} times as long"
    )
    print(f"Our peak memory: {peak:.2f} GiB")


def seconds_a_step(nodes: int, steps: int = 15) -> float:
    """With random pools, whose quality does not change the work."""
    members = np.random.default_rng(0).integers(nodes, size=nodes * 10)
    pool = sparse(np.repeat(np.arange(nodes), 10), members, (nodes, nodes))
    pools = Pools(10, pool, pool)
    objective = Agnn(sharpness=0).objective(
        replace(generated(nodes), user_pools=pools, item_pools=pools), torch.device("cpu")
    )
    optimizer, ends = Optimizer(objective.network.parameters(), 1e-3, 1e-4), []
    for batch, _ in islice(objective.batches(torch.Generator()), steps):
        objective.loss(batch).backward()
        optimizer.step()
        ends.append(time.perf_counter())
    return float(np.median(np.diff(ends)))


def seconds_an_epoch(folder: Path) -> float:
    """CPU seconds on one thread, for 80,000 ratings."""
    torch.set_num_threads(1)
    tables = built_in_tables("ml-100k", folder)
    split = Split.make(tables.interactions, SplitSettings(kind="clicks", ratios=(8, 1, 1)))
    dataset, epochs = with_pools(EncodedState.fit(tables.with_rows(split.part("train"))).dataset(), PoolSettings()), []
    Agnn(epochs=4).fit(dataset, monitor=Monitor(on_epoch=lambda epoch: epochs.append(time.process_time())))
    return float(np.median(np.diff(epochs)))


if __name__ == "__main__":
    compare_pools()
    for count in (100_000, 1_000_000):
        print(f"A step with {count:,} users and as many items: {1000 * seconds_a_step(count):.0f} ms")
    print(f"An epoch on ML-100K: {seconds_an_epoch(Path(sys.argv[1])):.2f} CPU seconds")
