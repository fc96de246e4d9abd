"""What each process that `torchrun` starts does, in the job's folder."""

import itertools
import json
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import torch
from dagster_pipes import (
    PipesContext,
    PipesDefaultMessageWriter,
    PipesMappingParamsLoader,
    encode_param,
    open_dagster_pipes,
)
from torch import distributed, nn

from thawline.assets.checkpoints import CheckpointFile
from thawline.assets.distributed.job import (
    CAUSES,
    FAILURE,
    JOINED,
    MEMBERS,
    MESSAGES,
    POSTS,
    START,
    TO_JUDGE,
    BatchTask,
    FitTask,
    Job,
    figure_file,
    share_file,
)
from thawline.models.base import Epoch, Monitor
from thawline.models.neural.checkpoints import Weights, arrays_of
from thawline.models.neural.devices import choose_device
from thawline.models.neural.loop import Loop
from thawline.models.neural.recommender import NeuralRecommender
from thawline.models.registry import MODELS
from thawline.warehouse.dataset import Dataset
from thawline.warehouse.errors import UserError
from thawline.warehouse.storage.arrays import load_arrays, save_arrays
from thawline.warehouse.storage.home import replacing

RANK, SIZE = (int(os.environ.get(name, 0)) for name in ("RANK", "WORLD_SIZE"))


def train(job: Job, task: FitTask, pipes: PipesContext | None) -> None:
    config, deadline = MODELS[task.model](**task.settings), time.monotonic() + task.seconds
    assert isinstance(config, NeuralRecommender)
    _join(job, choose_device(config.device))
    share, checkpoints, numbers = (
        job.folder / share_file(RANK),
        CheckpointFile(job.folder / task.checkpoint),
        itertools.count(),
    )
    dataset = load_arrays(Dataset, share)
    start = checkpoints.load() or (load_arrays(Weights, job.folder / START) if (job.folder / START).exists() else None)

    def judge(network: nn.Module) -> float:
        """By the run. All wait on a file, since a group that waits in a collective call would time out."""
        asked = job.folder / f"{next(numbers)}{TO_JUDGE}"
        if RANK == 0:
            with replacing(asked) as draft:
                save_arrays(Weights(arrays_of(network), {}), draft)
        while figure_file(asked) not in job.folder.iterdir():  # NFS remembers for a minute that a name is missing
            time.sleep(0.02)
        return float(json.loads(figure_file(asked).read_text()))

    def on_epoch(epoch: Epoch) -> None:
        if pipes:
            pipes.log.info(f"Epoch {epoch.number}, in {SIZE} processes: loss {epoch.loss:.4f}")

    if pipes:
        pipes.log.info(f"The first process holds {len(dataset.events):,} rows, in {share.stat().st_size:,} bytes.")
    monitor = Monitor(on_epoch, _progress_through(pipes), checkpoints.offer, deadline)
    with config.seeded() as device:
        Loop(config, config.objective(dataset, device), judge if task.is_validated else None, monitor).run(start)
    distributed.destroy_process_group()


def recommend(job: Job, task: BatchTask, pipes: PipesContext | None) -> None:
    import polars as pl  # training does without all of these

    from thawline.serving.batch import lists_of
    from thawline.serving.live.journal import JournalCopy
    from thawline.serving.live.state import load_model
    from thawline.serving.registry.bundle import Bundle
    from thawline.warehouse.storage.parquet import ParquetFile

    model = load_model(Bundle.open(job.folder / task.bundle), task.version, JournalCopy(job.folder / POSTS))
    users = pl.read_parquet(job.folder / share_file(RANK), glob=False)["user"]
    with ParquetFile(job.folder / f"{share_file(RANK)}.parquet") as file:
        for block in lists_of(model, users, model.rules(task.k, placement=task.placement), _progress_through(pipes)):
            file.write(block)


def _join(job: Job, device: torch.device) -> None:
    if device.type == "cuda":
        if job.spec.processes > torch.cuda.device_count():
            raise UserError(f"training.processes is over this machine's {torch.cuda.device_count()} GPUs.")
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    store = distributed.FileStore(str(job.folder / MEMBERS), SIZE)  # type: ignore[attr-defined]
    backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"  # so that agreeing to go on stalls no GPU
    timeout = timedelta(seconds=job.spec.timeout_seconds)
    distributed.init_process_group(backend, store=store, rank=RANK, world_size=SIZE, timeout=timeout)


@contextmanager
def _leaders_pipes(job: Job) -> Iterator[PipesContext | None]:
    if RANK:
        yield None
        return
    messages = encode_param({PipesDefaultMessageWriter.FILE_PATH_KEY: str(job.folder / MESSAGES)})
    loader = PipesMappingParamsLoader(job.spec.pipes | {"DAGSTER_PIPES_MESSAGES": messages})
    with open_dagster_pipes(params_loader=loader) as pipes:
        yield pipes


def _progress_through(pipes: PipesContext | None) -> Callable[[float], None]:
    told = 0.0

    def on_progress(share_done: float) -> None:
        nonlocal told
        if pipes and time.monotonic() > told + 1:
            told = time.monotonic()
            pipes.report_custom_message(share_done)

    return on_progress


def _end_with_the_launcher(folder: Path) -> None:
    with Job.launchers_lock(folder).acquire(poll_interval=0.5):
        os._exit(1)


def main() -> None:
    threading.Thread(target=_end_with_the_launcher, args=(Path.cwd(),), daemon=True).start()
    job = Job.open(Path.cwd())
    (job.folder / JOINED).touch()
    try:
        with _leaders_pipes(job) as pipes:
            if isinstance(task := job.spec.task, FitTask):
                train(job, task, pipes)
            else:
                recommend(job, task, pipes)
    except CAUSES as error:
        with replacing(Path(FAILURE)) as draft:
            draft.write_text(json.dumps([[isinstance(error, kind) for kind in CAUSES].index(True), str(error)]))
        raise


if __name__ == "__main__":
    main()
