"""The GPU's code paths, run on the CPU, and the switches that the papers' ablations use."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from planted import two_genres
from torch.utils._python_dispatch import TorchDispatchMode

from thawline.assets.papers.plan import AGNN, KPER
from thawline.models.agnn.model import Agnn
from thawline.models.kper.model import Kper
from thawline.models.neural import devices
from thawline.models.neural.sampling import ClickBatches
from thawline.models.registry import MODELS
from thawline.models.sasrec.model import SasRec
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.errors import UserError
from thawline.warehouse.graphs.pools import PoolSettings, with_pools

CPU = torch.device("cpu")
NETWORKS = [
    (Kper(dimensions=16, seeds=8, users_a_batch=64, epochs=4, learning_rate=0.02), "ranking"),
    (Agnn(dimensions=16, users_a_batch=64, epochs=8, learning_rate=0.02), "ranking"),
    (Agnn(dimensions=16, batch_size=512, epochs=8, learning_rate=0.02), "rating"),
    (SasRec(dimensions=16, length=8, epochs=8, learning_rate=0.02), "ranking"),
]


def planted(task):
    encoded = EncodedState.fit(two_genres(task))
    return encoded, with_pools(encoded.dataset(), PoolSettings(percent=20))


class RoundTrips(TorchDispatchMode):
    """Notes each operation whose result the host would have to wait for."""

    def __init__(self):
        super().__init__()
        self.found = []

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        waits = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & set(operation.tags)
        if operation is torch.ops.aten.index.Tensor:
            waits = any(index is not None and index.dtype == torch.bool for index in args[1])
        if waits and "output_size" not in (kwargs or {}):
            self.found.append(operation)
        return operation(*args, **(kwargs or {}))


def round_trips_of_a_step(config, dataset):
    objective = config.settled(dataset).objective(dataset, CPU)
    batches = objective.batches(torch.Generator())
    next(batches)  # dealing a fold waits once
    with RoundTrips() as step:
        objective.loss(next(batches)[0]).backward()
    return step.found


@pytest.mark.parametrize(("config", "task"), NETWORKS)
def test_on_a_gpu_a_step_never_waits_for_the_host(config, task, monkeypatch):
    dataset = planted(task)[1]
    assert round_trips_of_a_step(config, dataset)
    monkeypatch.setattr(devices, "ACCELERATORS", ("cpu",))
    assert round_trips_of_a_step(config, dataset) == []


def test_a_gpus_batches_have_few_shapes_and_the_same_answers(monkeypatch):
    dataset, found = planted("ranking")[1], []
    for accelerators in ((), ("cpu",)):
        monkeypatch.setattr(devices, "ACCELERATORS", accelerators)
        batches = [each for each, _ in ClickBatches(dataset, CPU, 5, 20).epoch(torch.Generator().manual_seed(0))]
        columns = ([each.users[each.rows], each.answers, each.weights] for each in batches)
        answers = torch.cat([torch.stack(each, dim=1)[each[2] > 0] for each in columns])
        found.append((answers, len({(len(each.users), len(each.answers), each.n_hidden) for each in batches})))
    torch.testing.assert_close(found[0][0], found[1][0])
    assert found[1][1] < found[0][1] / 4


@pytest.mark.parametrize(("config", "task"), NETWORKS)
def test_the_gpus_paths_learn_in_mixed_precision(config, task, monkeypatch):
    monkeypatch.setattr(devices, "ACCELERATORS", ("cpu",))
    encoded, dataset = planted(task)
    best = encoded.items.ids[replace(config, precision="bfloat16").fit(dataset).top_k(dataset.queries(), 1).items[:, 0]]
    assert (encoded.encoder.vocabulary.users.str.head(4) == best.str.head(4)).mean() > 0.95


@pytest.fixture
def unusable_gpu(monkeypatch):
    """PyTorch reports a GPU, and raises its own error at the first kernel."""
    if torch.cuda.is_available() or not torch.version.cuda:
        pytest.skip("needs a CUDA build of PyTorch on a machine without a GPU")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    devices.probe_gpu.cache_clear()
    yield
    devices.probe_gpu.cache_clear()


def test_a_gpu_that_cannot_run_a_kernel_is_not_chosen(unusable_gpu, caplog):
    assert devices.choose_device("auto") == CPU
    assert "GPU is not used" in caplog.text
    with pytest.raises(UserError, match="`device` is cuda"):
        devices.choose_device("cuda")


def test_denormals_are_flushed_in_threads_that_started_before_training():
    script = """
import torch
from planted import two_genres
from thawline.models.baselines.bpr import Bpr
from thawline.warehouse.encoding.encoded import EncodedState
torch.set_num_threads(2)
def count_denormals():
    return (torch.full((1_000_000,), 1e-30) * 1e-10).view(torch.int32).count_nonzero().item()
before = count_denormals()
Bpr(epochs=1, device="cpu").fit(EncodedState.fit(two_genres()).dataset())
print(before, count_denormals())
"""
    output = subprocess.check_output([sys.executable, "-c", script], cwd=Path(__file__).parents[2], text=True)
    assert output.split() == ["1000000", "0"]


def test_a_model_trained_on_a_gpu_answers_without_one(monkeypatch):
    monkeypatch.setattr(devices, "probe_gpu", lambda: "none was found")
    dataset = EncodedState.fit(two_genres(users=300)).dataset()
    scorer = replace(NETWORKS[0][0], epochs=1).fit(dataset)
    moved = replace(scorer, config=replace(scorer.config, device="cuda"))
    np.testing.assert_array_equal(*(each.top_k(dataset.queries(), 3).items for each in (scorer, moved)))


@pytest.mark.parametrize(("paper", "task"), [(KPER, "ranking"), (AGNN, "rating")])
def test_every_ablation_changes_its_model(paper, task):
    dataset = planted(task)[1]

    def scores(entry):
        settings = (paper.entries[entry.ablates].settings if entry.ablates else {}) | entry.settings
        scorer = MODELS[entry.model](**settings | {"epochs": 1, "dimensions": 8}).fit(dataset)
        return scorer.score(dataset.queries(), np.arange(20), np.arange(20))

    ablations = {name: entry for name, entry in paper.entries.items() if entry.ablates}
    whole = scores(paper.entries[next(iter(ablations.values())).ablates])
    for name, entry in ablations.items():
        changed = scores(entry)
        assert np.isfinite(changed).all(), name
        assert not np.allclose(changed, whole, atol=1e-7, rtol=1e-6), name
