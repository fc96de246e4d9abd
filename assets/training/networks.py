"""A network's fits of one night: on the blend's fold, on the training part, and on all rows.

Each set of rows contains the one before, so each fit carries on from the last and sees nothing that it must not.
"""

import math
import shutil
import time
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from thawline.assets.checkpoints import CheckpointFile
from thawline.assets.distributed.launch import Launcher
from thawline.assets.facts import ModelFacts
from thawline.assets.memory import return_freed_memory
from thawline.assets.preparation import gpu_search
from thawline.assets.progress import say
from thawline.assets.training import warm_start
from thawline.assets.training.fitting import Fitter, carries_on, fold_copy, folds_key
from thawline.assets.training.time_limit import OutOfTimeError
from thawline.assets.training.warm_start import Lineage
from thawline.assets.workspace import WARM, code_version
from thawline.evaluation.evaluator import ValidationSet
from thawline.evaluation.metrics import select_cutoff
from thawline.evaluation.report import FEWEST_USERS
from thawline.evaluation.slices import QuerySet
from thawline.models.base import Monitor, Scorer, Validation
from thawline.models.blend.folds import Fold
from thawline.models.neural.checkpoints import Weights
from thawline.models.neural.recommender import NeuralRecommender
from thawline.serving.registry.bundle import EVALUATED, SERVED
from thawline.warehouse.dataset import Dataset, NewItems
from thawline.warehouse.graphs.pools import with_pools
from thawline.warehouse.storage.snapshots import Snapshot, fingerprint

HASTE = 2  # how much faster a network under the blend learns, since it is fitted three times
INHERITED_SHARE, CARRIED_EPOCHS = 0.5, 0.75  # of the last fit's weights, and of the epochs of a fit from nothing
FEWEST_ROWS_SEEN = 200_000  # by the served copy, since an epoch of a small log is too few steps to settle in
FOLD_USERS = 400  # about so many users' worth of a fold's answers say when to stop
UNGUIDED_EPOCHS = 8  # where it has too few
FIRST_FIT = 0.6  # its share of a network's time, where time is limited


class _Fitted(NamedTuple):
    """What one fit hands the next."""

    weights: Weights  # numbered as the training part is
    config: NeuralRecommender  # for the next


@dataclass
class NetworkFitter(Fitter):
    launcher: Launcher | None
    is_warm: bool  # it starts from last night's judged copy
    deadline: float  # by `time.monotonic`, for all of its fits
    _last: _Fitted | None = field(default=None, init=False)
    _last_seconds: float = field(default=0.0, init=False)

    def fit_judged(self, monitor: Monitor) -> Scorer:
        model, data = self._model, self.workspace.prepared
        dataset, vocabulary = data.dataset(model), data.encoded.encoder.vocabulary
        held_out = data.quick_validation.validation_set()
        if time.monotonic() > self.deadline:
            raise OutOfTimeError
        if (blend := self.workspace.built_on(self.name)) and folds_key(self.workspace, self.name):
            self._fit_folds(blend.folds_of(dataset, data.early_stopping), monitor)
        config, weights, monitor = model, None, self._within(1 / 2 if self._last else FIRST_FIT, monitor)
        if self._last:
            weights, config = self._last
        elif self._inheritance:
            weights = warm_start.inherited(self._inheritance[0].folder / EVALUATED, vocabulary)
        scorer = self._fit(EVALUATED, config, dataset, held_out, weights, monitor)
        if carries_on(self.workspace, self.name) or self._inheritance:
            # As many epochs as this fit had if it carried on too, unless validation shows that they were too many.
            is_overfitted = _epochs(scorer) <= config.epochs / 2
            epochs = config.epochs if self._last and not is_overfitted else math.ceil(CARRIED_EPOCHS * _epochs(scorer))
            self._last = _Fitted(self._weights(EVALUATED), replace(config, epochs=epochs))
        if self.is_warm:
            warm_start.keep_for_tomorrow(self._checkpoint(EVALUATED).path, vocabulary, self.folder / EVALUATED)
        return replace(scorer, config=replace(config, epochs=_epochs(scorer)))

    def fit_served(self, judged: Scorer, monitor: Monitor) -> Scorer:
        training, whole = self.workspace.prepared, self.workspace.prepared.on_all_rows
        config, weights = judged.config, None
        assert isinstance(config, NeuralRecommender)
        dataset = whole.dataset(config)
        if self._last:
            vocabularies = training.encoded.encoder.vocabulary, whole.encoded.encoder.vocabulary
            config, weights = self._last.config, warm_start.renumbered(self._last.weights, *vocabularies)
            enough = min(round(FEWEST_ROWS_SEEN / len(dataset.events)), 2 * config.epochs, self._model.epochs)
            config = replace(config, epochs=max(config.epochs, enough))
        # The judged copy's figures stand for this one, so it gets as long, even if that passes the deadline.
        monitor = replace(monitor, deadline=max(self.deadline, time.monotonic() + self._last_seconds))
        scorer = self._fit(SERVED, config, dataset, None, weights, monitor)
        return replace(scorer, config=judged.config)

    def finish(self) -> dict[str, Any] | None:
        """Returns the lineage, for the next night to carry on from."""
        shutil.rmtree(self._checkpoints.parent)
        return asdict(self._inheritance[1] if self._inheritance else self._first_night) if self.is_warm else None

    def _fit_folds(self, folds: list[Fold], monitor: Monitor) -> None:
        """Saves a copy for each. The first has the most rows, and is the one to carry on from."""
        model, settings = self._model, self.workspace.project.settings.pools
        hasty = _hastened(model)
        for number, fold in enumerate(folds):
            (dataset, new_items), copy = fold.visible(), fold_copy(self.workspace, self.name, number)
            dataset = with_pools(dataset, settings, gpu_search(settings)) if model.needs_pools else dataset
            followed = self._within(FIRST_FIT / (len(folds) - number), Monitor(on_progress=monitor.on_progress))
            answers = _answers_of(fold, new_items)
            config = hasty if answers else replace(hasty, epochs=min(hasty.epochs, UNGUIDED_EPOCHS))
            epochs = _epochs(self._saved(self._fit(copy, config, dataset, answers, None, followed), copy))
            if not self._last:
                carried = replace(hasty, epochs=round(CARRIED_EPOCHS * epochs), patience=model.patience)
                self._last = _Fitted(self._weights(copy).renumbered(fold.codes), carried if answers else model)

    def _fit(
        self,
        copy: str,
        config: NeuralRecommender,
        dataset: Dataset,
        held_out: ValidationSet | None,
        weights: Weights | None,
        monitor: Monitor,
    ) -> Scorer:
        checkpoints, validation = self._checkpoint(copy), Validation(held_out.selection_score) if held_out else None
        started = time.monotonic()
        return_freed_memory()
        if resume := checkpoints.load():
            say(f"{self.name:<20} resumes its {copy.partition('-')[0]} copy after epoch {len(resume.history)}")
        if self.launcher:
            if not (resume and resume.is_final):
                self.launcher.fit(self.name, config, dataset, validation, weights, monitor, checkpoints.path)
            # Only the scorer is left to make, and this process must not hold on to a GPU that the group needs.
            config, resume = replace(config, device="cpu"), checkpoints.load()
        monitor = replace(monitor, on_checkpoint=checkpoints.offer)
        scorer = config.fit(dataset, validation, monitor=monitor, start=resume or weights)
        self._last_seconds = time.monotonic() - started
        return scorer

    def _within(self, share: float, monitor: Monitor) -> Monitor:
        """For a fit that may take that share of the time that is left."""
        now = time.monotonic()
        return replace(monitor, deadline=now + share * (self.deadline - now))

    def _checkpoint(self, copy: str) -> CheckpointFile:
        return CheckpointFile(self._checkpoints / f"{copy}.safetensors")

    def _weights(self, copy: str) -> Weights:
        """For the next fit. It keeps them whole after a warm start, or when time is short: it could not regain them."""
        final = self._checkpoint(copy).load()
        assert final
        is_hurried = self.deadline - time.monotonic() < 3 * self._last_seconds
        return replace(final.best, share=1.0 if self._inheritance or is_hurried else INHERITED_SHARE)

    @cached_property
    def _model(self) -> NeuralRecommender:
        model = self.workspace.project.models[self.name]
        assert isinstance(model, NeuralRecommender)
        return model.settled(self.workspace.prepared.dataset(model))  # once, since each fit carries on from the last

    @cached_property
    def _checkpoints(self) -> Path:
        """On the training shelf, so that `forget` reaches them."""
        last_night = self._inheritance and self._inheritance[0].key
        folder = (
            self.workspace.warehouse.root / f"{self.name}-checkpoints" / fingerprint([self.folder.name, last_night])
        )
        if not folder.exists():
            shutil.rmtree(folder.parent, ignore_errors=True)
            folder.mkdir(parents=True)
        return folder

    @cached_property
    def _first_night(self) -> Lineage:
        project, split = self.workspace.project, self.workspace.prepared.split
        log = project.schema.interactions
        roles = [project.schema.task, log.user, log.item, log.time]
        recipe = fingerprint([project.models[self.name], split.settings, split.kind, roles, code_version()])
        return Lineage.begin(recipe, split)

    @cached_property
    def _inheritance(self) -> tuple[Snapshot, Lineage] | None:
        """Not when the data has just been accepted as changed, since the old weights are of other data."""
        last_night = self.workspace.warehouse.find(self.name, WARM)
        if not (self.is_warm and last_night) or self.workspace.accept_data:
            return None
        lineage = self._first_night.continuing(last_night.facts_as(ModelFacts).lineage, self.workspace.prepared.split)
        return (last_night, lineage) if lineage else None


def _hastened(model: NeuralRecommender) -> NeuralRecommender:
    """In the settings that were left at their defaults."""
    hasty: dict[str, Any] = {
        "learning_rate": model.learning_rate * HASTE,
        "batches_an_epoch": model.batches_an_epoch // HASTE,
        "patience": math.ceil(model.patience / HASTE),
        "least_gain": model.least_gain * HASTE**2,
    }
    defaults = type(model)()
    return replace(model, **{key: hasty[key] for key in hasty if getattr(model, key) == getattr(defaults, key)})


def _epochs(scorer: Scorer) -> int:
    assert isinstance(scorer.config, NeuralRecommender)
    return scorer.config.epochs


def _answers_of(fold: Fold, new_items: NewItems) -> ValidationSet | None:
    """A fold's own answers, which are training rows, as its validation. None if they are too few."""
    rounds, slices = fold.first_rounds(FOLD_USERS, np.random.default_rng(0)), {}
    for name, asked in zip(("warm", "new_users"), rounds, strict=True):
        if len(users := np.unique(asked.answers.user)) >= FEWEST_USERS:
            slices[name] = QuerySet(asked.queries[users], asked.answers.of_users(users))
    cutoff = select_cutoff(int(np.count_nonzero(np.bincount(fold.whole.events.item))))
    return ValidationSet(fold.whole.task, new_items, slices, cutoff) if slices else None
