"""Has a process group fit a network or make the batch, from within an asset, and follows it through Dagster Pipes."""

import json
import os
import shutil
import subprocess
import time
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import dagster as dg
import polars as pl

from thawline.assets.distributed.job import (
    ASSET,
    CAUSES,
    FAILURE,
    JOINED,
    MESSAGES,
    POSTS,
    START,
    TO_JUDGE,
    BatchTask,
    FitTask,
    Job,
    JobSpec,
    figure_file,
    share_file,
)
from thawline.assets.distributed.shards import shard_of
from thawline.assets.project.loading import Project
from thawline.assets.workspace import code_version
from thawline.models.base import Monitor, Validation
from thawline.models.neural.checkpoints import Weights, load_into
from thawline.models.neural.devices import choose_device
from thawline.models.neural.recommender import NeuralRecommender
from thawline.serving.live.journal import Journal, JournalCopy
from thawline.serving.live.state import posts_in, readings_for
from thawline.serving.registry.bundle import Bundle
from thawline.serving.registry.versions import Registry
from thawline.serving.rules.settings import Rules
from thawline.warehouse.dataset import Dataset
from thawline.warehouse.storage.arrays import load_arrays, save_arrays
from thawline.warehouse.storage.home import home, replacing
from thawline.warehouse.storage.snapshots import LIVE, TRAINING, Warehouse


class DistributedError(RuntimeError):
    """A process ended before its work did."""


@dataclass(frozen=True)
class Launcher:
    project: Project
    context: dg.AssetExecutionContext

    def fit(
        self,
        name: str,
        config: NeuralRecommender,
        dataset: Dataset,
        validation: Validation | None,
        start: Weights | None,
        monitor: Monitor,
        checkpoint: Path,
    ) -> None:
        """Leaves the final checkpoint in its file. Validation needs the whole log, so it is done here, on the CPU."""
        on_the_cpu, ranks = replace(config, device="cpu"), self.project.settings.training.ranks
        with self._folder(TRAINING) as folder, on_the_cpu.seeded() as cpu:
            for rank in range(ranks):
                if config.can_be_sharded or not rank:
                    save_arrays(
                        shard_of(dataset, rank, ranks) if config.can_be_sharded else dataset, folder / share_file(rank)
                    )
                else:
                    (folder / share_file(rank)).hardlink_to(folder / share_file(0))
            if start:
                save_arrays(start, folder / START)
            objective = validation and on_the_cpu.objective(dataset, cpu)

            def judge() -> None:
                for path in folder.glob(f"[!.]*{TO_JUDGE}"):
                    assert objective
                    assert validation
                    load_into(objective.network, load_arrays(Weights, path).arrays)
                    path.unlink()
                    scorer = on_the_cpu.scorer(objective, objective.network.eval().requires_grad_(False))
                    with replacing(figure_file(path)) as draft:
                        draft.write_text(json.dumps(validation.score(scorer)))

            settings = asdict(config) | {"device": choose_device(config.device).type}  # all must choose alike
            seconds = monitor.deadline - time.monotonic()
            task = FitTask(name, settings, os.path.relpath(checkpoint, folder), bool(validation), seconds)
            self._run(folder, task, monitor.on_progress, judge)

    def recommend(
        self, number: int, users: pl.Series, rules: Rules, on_progress: Callable[[float], None]
    ) -> Iterator[pl.DataFrame]:
        """The users' lists, in order, a block at a time. The group needs neither MLflow nor the journal."""
        ranks, version = self.project.settings.training.ranks, Registry(self.project.name).resolve(number)
        self.context.log.info(f"{ranks} processes share the batch.")
        with self._folder(LIVE) as folder, version.files() as files:
            bundle = files if files.is_relative_to(home()) else shutil.copytree(files, folder / "bundle")
            JournalCopy(folder / POSTS).write(Journal(self.project.name), posts_in(readings_for(Bundle.open(bundle))))
            for rank in range(ranks):
                own = users[rank * len(users) // ranks : (rank + 1) * len(users) // ranks]
                own.to_frame("user").write_parquet(folder / share_file(rank))
            self._run(folder, BatchTask(os.path.relpath(bundle, folder), number, rules.k, rules.placement), on_progress)
            for rank in range(ranks):
                yield from pl.scan_parquet(folder / f"{share_file(rank)}.parquet", glob=False).collect_batches()

    @contextmanager
    def _folder(self, shelf: str) -> Iterator[Path]:
        """On a shelf whose lock the caller holds."""
        folder = Warehouse(self.project.name, shelf).root / ASSET / uuid.uuid4().hex
        shutil.rmtree(folder.parent, ignore_errors=True)  # what a killed run left
        folder.mkdir(parents=True)
        try:
            yield folder
        finally:
            shutil.rmtree(folder, ignore_errors=True)

    def _run(
        self,
        folder: Path,
        task: FitTask | BatchTask,
        on_progress: Callable[[float], None],
        meanwhile: Callable[[], None] = lambda: None,
    ) -> None:
        settings, log = self.project.settings.training, folder / "torchrun.log"
        reader = dg.PipesFileMessageReader(str(folder / MESSAGES))
        with (
            Job.launchers_lock(folder),
            dg.open_pipes_session(self.context, dg.PipesEnvContextInjector(), reader) as session,
        ):
            pipes = dict(session.get_bootstrap_env_vars())
            job = Job(
                folder,
                JobSpec(task, settings.processes, settings.machines, settings.timeout_seconds, code_version(), pipes),
            )
            job.post()
            with log.open("wb") as output, job.start(output) as torchrun:
                try:
                    while torchrun.returncode is None:
                        with suppress(subprocess.TimeoutExpired):
                            torchrun.wait(timeout=0.05)
                        meanwhile()
                        for share_done in session.get_custom_messages()[-1:]:
                            on_progress(share_done)
                finally:
                    torchrun.terminate()
        if torchrun.returncode:
            self.context.log.error(log.read_text(errors="replace"))
            raise _cause_of_failure(job)


def _cause_of_failure(job: Job) -> Exception:
    if (failure := job.folder / FAILURE).exists():
        kind, message = json.loads(failure.read_text())
        return CAUSES[kind](message)
    if not (job.folder / JOINED).exists() and job.spec.machines > 1:
        return DistributedError("the other machines did not join. Start `thawline worker PROJECT` on each.")
    return DistributedError(
        "a training process was killed, failed, or lost its link to the others. "
        "The next run resumes from the last checkpoint."
    )
