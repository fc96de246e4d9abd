"""Takes every network, the pools and top-k through a GPU: whether it agrees with the CPU, and how fast each is.

The data is generated. It needs only torch, numpy, scipy, safetensors and sparse-dot-topn, and runs from a checkout in
which Thawline is not installed:

    python benchmarks/devices.py

With no GPU, it runs the GPU's code paths on the CPU. That checks their arithmetic, and says nothing of their speed.
"""

import argparse
import sys
import time
import types
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

sys.modules["thawline"] = types.ModuleType("thawline")
sys.modules["thawline"].__path__ = [str(Path(__file__).parents[1])]

import numpy as np  # noqa: E402
import torch  # noqa: E402
from generated import RELATIONS, SHAPES, Shape, clicks, facts  # noqa: E402
from scipy.sparse import csr_array  # noqa: E402

from thawline.models.base import Monitor  # noqa: E402
from thawline.models.neural import devices, loop  # noqa: E402
from thawline.models.neural.nearest import nearest_others_on  # noqa: E402
from thawline.models.neural.products import best_products  # noqa: E402
from thawline.models.neural.recommender import NeuralRecommender  # noqa: E402
from thawline.models.registry import MODELS  # noqa: E402
from thawline.warehouse.dataset import Dataset, Events, Pools, row_sizes  # noqa: E402
from thawline.warehouse.graphs.edges import both_ways  # noqa: E402
from thawline.warehouse.graphs.nearest import nearest_others  # noqa: E402
from thawline.warehouse.matrices import unit_rows  # noqa: E402

CPU, GPU = torch.device("cpu"), devices.available_device("auto")
NETWORKS = [name for name, model in MODELS.items() if issubclass(model, NeuralRecommender) and "ranking" in model.tasks]
SMALL = Shape(users=4_000, items=1_500, rows=60_000, triples=10_000, entities=1_500)
TOLERANCE = 0.1  # of Recall@10, relative: the two devices draw different random numbers
POOL = 20


class Finding(NamedTuple):
    cells: list[str]
    agrees: bool


def generate(shape: Shape) -> tuple[Dataset, csr_array]:
    """Training rows with their pools, and a tenth of the pairs held out."""
    random = np.random.default_rng(0)
    users, items = clicks(random, shape)
    ones, times, none = np.ones(len(users), np.float32), random.random(len(users)), np.full(len(users), np.nan)
    pairs = Events(shape.users, shape.items, users, items, ones, times, none, ones > 0, ones > 0).sorted().pairs
    is_held_out = random.random(len(pairs)) < 0.1
    heads, relations, tails = facts(random, shape)
    graph = both_ways(heads, relations, tails + shape.items, shape.items + shape.entities, RELATIONS)
    events = pairs[~is_held_out]

    def pools(rows: csr_array) -> Pools:
        found = nearest_others_on(GPU, unit_rows(rows), POOL)
        return Pools(POOL, found, csr_array(found.shape, dtype=np.float32))

    both = {"user_pools": pools(events.strength), "item_pools": pools(events.strength.T.tocsr())}
    no_profiles = csr_array((shape.users, 0), dtype=np.float32)
    return Dataset("ranking", False, events, no_profiles, graph, **both), pairs[is_held_out].matrix()


@contextmanager
def paths_of(is_gpu: bool) -> Iterator[torch.device]:
    with patch.object(devices, "ACCELERATORS", (GPU.type,) if is_gpu else ()):
        yield GPU if is_gpu else CPU


def timed(work: Callable[[torch.device], object], is_gpu: bool) -> tuple[object, str]:
    with paths_of(is_gpu) as device:
        started = time.perf_counter()
        return work(device), f"{time.perf_counter() - started:.2f} s"


def searches(dataset: Dataset) -> Iterator[Finding]:
    rows = unit_rows(dataset.events.strength.T.tocsr())
    ours, on_cpu = timed(lambda _: nearest_others(rows, POOL), is_gpu=False)
    theirs, on_gpu = timed(lambda device: nearest_others_on(device, rows, POOL), is_gpu=True)
    gap = np.abs(ours.sum(axis=1) - theirs.sum(axis=1)).max()
    yield Finding(["Item pools", on_cpu, on_gpu, f"Proximities differ by {gap:.0e}"], gap < 1e-3)

    users, items, had = torch.randn(dataset.n_users, 64), torch.randn(dataset.n_items, 64), dataset.events.hidden
    (ours, on_cpu), (theirs, on_gpu) = (
        timed(lambda on: best_products(users.to(on), items.to(on), had, 10), gpu) for gpu in (0, 1)
    )
    same = (ours.items == theirs.items).mean()
    yield Finding(["Top 10 for all", on_cpu, on_gpu, f"{same:.2%} of places agree"], same > 0.999)


def recall(config: NeuralRecommender, dataset: Dataset, held_out: csr_array, is_gpu: bool) -> float:
    """Trained and answered on that device."""
    users = np.flatnonzero(row_sizes(held_out))
    with paths_of(is_gpu) as device:
        lists = replace(config, device=device.type).fit(dataset).top_k(dataset.queries()[users], 10).items
    hits = held_out[users.repeat(10), lists.ravel()].reshape(-1, 10)
    return float((hits.sum(axis=1) / row_sizes(held_out)[users]).mean())


class _EnoughStepsError(Exception):
    pass


def step_time(config: NeuralRecommender, dataset: Dataset, is_gpu: bool, steps: int) -> str:
    """The mean of the later half of so many steps, with the making of their batches."""
    ticks = []

    def on_progress(_: float) -> None:
        ticks.append(None)
        if len(ticks) in (steps // 2, steps):
            torch.ones(1, device=device).item()  # waits for the device
            ticks[-1] = time.perf_counter()
        if len(ticks) == steps:
            raise _EnoughStepsError

    with paths_of(is_gpu) as device:
        try:
            replace(config, device=device.type).fit(dataset, monitor=Monitor(on_progress=on_progress))
        except _EnoughStepsError:
            [(start, end)] = pairwise(filter(None, ticks))
    return f"{(end - start) / (steps - steps // 2) * 1000:.1f} ms"


def training(name: str, large: Dataset, small: tuple[Dataset, csr_array], epochs: int) -> Finding:
    config = MODELS[name](epochs=epochs)
    ours, theirs = (recall(config, *small, is_gpu) for is_gpu in (False, True))
    with patch.object(loop, "RecordedStep", lambda step: step):
        unrecorded = step_time(config, large, is_gpu=True, steps=60)
    on_cpu, on_gpu = step_time(config, large, is_gpu=False, steps=8), step_time(config, large, is_gpu=True, steps=300)
    cells = [name, on_cpu, unrecorded, on_gpu, f"{ours:.2%}", f"{theirs:.2%}"]
    return Finding(cells, abs(theirs / ours - 1) < TOLERANCE)


def show(headings: list[str], findings: Iterator[Finding]) -> list[str]:
    """Prints a table, and returns the work in which the devices disagree."""
    print(f"\n| {' | '.join(headings)} |\n|{'---|' * len(headings)}")
    failed = []
    for cells, agrees in findings:
        print(f"| {' | '.join(cells)} |", flush=True)
        failed += [] if agrees else cells[:1]
    return failed


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--scale", type=float, default=1, help="of MIND's size, for the timings; default: %(default)s")
    parser.add_argument("--epochs", type=int, default=4, help="for the agreement; default: %(default)s")
    parser.add_argument("--models", nargs="+", default=NETWORKS, choices=NETWORKS)
    arguments = parser.parse_args()
    shape, name = SHAPES["mind"].scaled(arguments.scale), torch.cuda.get_device_name() if GPU != CPU else "no GPU"
    print(f"{name}; {torch.get_num_threads()} CPU threads; PyTorch {torch.__version__}.")
    print(f"Timed on {shape}. Recall on {SMALL}.")
    large, small = generate(shape)[0], generate(SMALL)
    failed = show(["Work", "CPU", "GPU", "Agreement"], searches(large))
    headings = ["Network", "CPU step", "GPU step, not recorded", "GPU step", "CPU Recall@10", "GPU Recall@10"]
    failed += show(headings, (training(model, large, small, arguments.epochs) for model in arguments.models))
    sys.exit(f"The devices disagree in: {', '.join(failed)}." if failed else 0)
