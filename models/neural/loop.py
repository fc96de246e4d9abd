"""The one training loop: seeds, weight averaging, early stopping, checkpoints and progress."""

import copy
import math
import time
from collections.abc import Callable
from functools import partial
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch
from torch import nn

from thawline.models.base import Epoch, Monitor
from thawline.models.neural.checkpoints import Arrays, Checkpoint, Weights, arrays_of, load_into
from thawline.models.neural.devices import flush_denormals
from thawline.models.neural.distributed import ProcessGroup
from thawline.models.neural.objective import Objective, TrainingSettings
from thawline.models.neural.optimizer import Optimizer
from thawline.models.neural.recording import RecordedStep

type Judge = Callable[[nn.Module], float]  # a network's validation figure

MOST_NUMBERS_AVERAGED = 50_000_000  # of a table; each row of a larger one is too seldom touched to repay a copy


class DivergedError(ArithmeticError):
    """The loss stopped being a number."""


class Loop:
    """Every epoch seeds itself, so a fit that resumes from a checkpoint ends exactly as an unbroken one would."""

    def __init__(
        self, config: TrainingSettings, objective: Objective[Any, Any], judge: Judge | None, monitor: Monitor
    ) -> None:
        self.config, self.objective, self.judge, self.monitor = config, objective, judge, monitor
        self.network, self.group = objective.network, ProcessGroup.current()
        huge = (each for each in self.network.parameters() if each.numel() > MOST_NUMBERS_AVERAGED)
        shared = {id(each): nn.Parameter(each.detach()) for each in huge}
        self.averaged: nn.Module = copy.deepcopy(self.network, shared).eval().requires_grad_(False)
        rate = config.learning_rate * self.group.size**0.5  # a group takes fewer steps, each with less noise
        self.optimizer = Optimizer(self.network.parameters(), rate, config.weight_decay, objective.touches_few_rows)
        loss = self.group.averaging(objective.loss, self.optimizer.small)
        is_recorded = objective.can_be_recorded and objective.device.type == "cuda" and self.group.size == 1
        step = partial(_take_step, loss, self.optimizer, self.group)
        self.step = RecordedStep(step) if is_recorded else step
        self.epochs: list[Epoch] = []
        self.best: Arrays = {}  # the averaged weights of the best epoch, if that may not be the last
        self._started, self._is_out_of_time = time.monotonic(), False

    def run(self, start: Checkpoint | Weights | None) -> nn.Module:
        """Returns the network to serve."""
        flush_denormals()
        if isinstance(start, Checkpoint):
            self._resume(start)
        elif start:
            start.copy_into(self.network, self.objective.owners())  # the first epoch replaces the average
        is_final = isinstance(start, Checkpoint) and start.is_final
        while not (is_final or self._is_over):
            self._train_and_validate()
            if self.group.is_leader and not self._is_over:
                self.monitor.on_checkpoint(self._checkpoint)
        if self.best:
            load_into(self.averaged, self.best)
        if self.group.is_leader and not is_final:
            self.monitor.on_checkpoint(self._final_checkpoint, is_final=True)
        return self.averaged

    @property
    def best_epoch(self) -> int:
        return int(np.argmax(self._figures)) + 1 if self._figures else len(self.epochs)

    @property
    def _figures(self) -> list[float]:
        return [epoch.validation for epoch in self.epochs if epoch.validation is not None]

    @property
    def _is_over(self) -> bool:
        figures, earlier = self._figures, self._figures[: -self.config.patience]
        has_stalled = bool(earlier) and max(figures) - max(earlier) <= self.config.least_gain * (
            max(figures) - figures[0]
        )
        return has_stalled or self._is_out_of_time or len(self.epochs) >= self.config.epochs

    def _train_and_validate(self) -> None:
        number, started = len(self.epochs) + 1, time.perf_counter()
        loss, self._is_out_of_time = self.group.broadcast((self._train(number), self._share_of_time >= 1))
        if not math.isfinite(loss) or not all(weights.sum().isfinite() for weights in self.network.parameters()):
            raise DivergedError(f"the loss became {loss} in epoch {number}; try a lower learning_rate")
        # Unlike AveragedModel's, this starts as a plain mean, so the first epoch does not dominate a short fit.
        for kept, latest in zip(self.averaged.parameters(), self.network.parameters(), strict=True):
            if kept.data_ptr() != latest.data_ptr():
                kept.lerp_(latest.detach(), max(1 - self.config.averaging, 1 / number))
        seconds = time.perf_counter() - started

        self.epochs.append(Epoch(number, loss, self.judge(self.averaged) if self.judge else None, seconds))
        if self._figures and self.best_epoch == number:
            self.best.clear()  # before the copy, which for a large table is gigabytes
            if not self._is_over:
                self.best = {name: array.copy() for name, array in arrays_of(self.averaged).items()}
        self.monitor.on_epoch(self.epochs[-1])

    @property
    def _share_of_time(self) -> float:
        return (time.monotonic() - self._started) / max(self.monitor.deadline - self._started, 1e-9)

    def _train(self, number: int) -> float:
        """A group's epoch ends when any process runs out of batches. Without rows of their own, all deal alike."""
        config, group, losses = self.config, self.group, []
        seeds = np.random.SeedSequence([config.seed % 2**32, number]).generate_state(1 + group.size).tolist()
        torch.manual_seed(seeds[1 + group.rank])
        # Two models of GPU draw different numbers from one seed.
        generator = torch.Generator(self.objective.device if group.size == 1 else "cpu").manual_seed(seeds[0])
        batches = self.objective.batches(generator)
        batches = batches if config.can_be_sharded else group.share_of(batches)
        most_steps = -(-config.batches_an_epoch // group.size)
        for step, ((batch, share_of_pass), following) in enumerate(pairwise(chain(batches, [None])), 1):  # type: ignore[misc]
            losses.append(self.step(batch))
            own_share = max(share_of_pass, step / most_steps, following is None)
            share_of_epoch, share_of_time = group.highest(own_share, self._share_of_time)
            self.monitor.on_progress(min(max((number - 1 + share_of_epoch) / config.epochs, share_of_time), 1))
            if share_of_time >= 1 or share_of_epoch >= 1:
                break
        return torch.stack(losses).mean().item()

    def _final_checkpoint(self) -> Checkpoint:
        history = np.array([(epoch.loss, epoch.validation, epoch.seconds) for epoch in self.epochs], float)
        return Checkpoint(history, Weights(self.best or arrays_of(self.averaged), self.objective.owners()))

    def _checkpoint(self) -> Checkpoint:
        history, best = self._final_checkpoint().history, Weights(self.best, {})
        return Checkpoint(history, best, arrays_of(self.network), arrays_of(self.averaged), self.optimizer.arrays())

    def _resume(self, checkpoint: Checkpoint) -> None:
        for number, (loss, figure, seconds) in enumerate(checkpoint.history.tolist(), 1):
            self.epochs.append(Epoch(number, loss, None if math.isnan(figure) else figure, seconds))
            self.monitor.on_epoch(self.epochs[-1])
        self.best = dict(checkpoint.best.arrays)
        if not checkpoint.is_final:
            load_into(self.network, checkpoint.latest)
            load_into(self.averaged, checkpoint.averaged)
            self.optimizer.load(checkpoint.optimizer)


def _take_step(
    loss_of: Callable[[Any], torch.Tensor], optimizer: Optimizer, group: ProcessGroup, batch: Any
) -> torch.Tensor:
    loss = loss_of(batch)
    loss.backward()
    group.average_rows(optimizer.large)
    optimizer.step()
    return loss.detach()
