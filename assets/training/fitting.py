"""Fits one model twice: a copy to evaluate on held-out rows, and a copy on all rows, to serve."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from thawline.assets.memory import return_freed_memory
from thawline.assets.progress import progress
from thawline.assets.workspace import Workspace, code_version
from thawline.evaluation.report import Report
from thawline.models.base import Monitor, Parts, Recommender, Scorer
from thawline.models.content_fallback import add_content_fallback
from thawline.models.registry import BLEND, load_scorer
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.serving.registry.bundle import EVALUATED, SERVED
from thawline.warehouse.storage.arrays import load_arrays, save_arrays
from thawline.warehouse.storage.snapshots import Warehouse, fingerprint

REPORTS = "reports.safetensors"


@dataclass(frozen=True)
class Reports:
    validation: Report
    test: Report
    impressions: dict[str, float]


def load_reports(warehouse: Warehouse, model: str) -> Reports:
    return load_arrays(Reports, warehouse.require(model).folder / REPORTS)


def load_fitted(workspace: Workspace, name: str, copy: str) -> Scorer:
    """As it was before any unclicked item was added."""
    return load_scorer(name, workspace.warehouse.require(name).folder / f"{copy}.safetensors")


def load_parts(workspace: Workspace, name: str, copy: str) -> Parts:
    """The models that this one builds on."""
    return {
        part: load_fitted(workspace, part, copy)
        for part in workspace.project.models[name].builds_on
        if part in workspace.models and part not in workspace.failures
    }


def carries_on(workspace: Workspace, name: str) -> bool:
    """From one of a night's fits to the next. On ratings, AGNN learns tastes only after many unbroken epochs."""
    return workspace.models[name].can_start_warm and workspace.project.schema.task == "ranking"


def folds_key(workspace: Workspace, name: str) -> str | None:
    """What decides the folds that a network is fitted on first, if the blend builds on it."""
    blend = workspace.built_on(name)
    return fingerprint([blend.folding, code_version()]) if blend and carries_on(workspace, name) else None


def fold_copy(workspace: Workspace, name: str, number: int) -> str:
    """A copy from other folds may have seen the answers of these, so its name says which they were."""
    return f"fold{number}-{folds_key(workspace, name)}"


def fit_on_parts(workspace: Workspace, name: str, model: Recommender, monitor: Monitor) -> Scorer:
    """On the training part, given the models that it builds on."""
    data, parts = workspace.prepared, load_parts(workspace, name, EVALUATED)
    folders = {part: workspace.warehouse.require(part).folder for part in parts}

    def on_fold(number: int) -> Parts:
        paths = {part: folders[part] / f"{fold_copy(workspace, part, number)}.safetensors" for part in parts}
        return {part: load_scorer(part, path) for part, path in paths.items() if path.exists()}

    options = {"on_fold": on_fold} if name == BLEND else {}
    return model.fit(data.dataset(model), data.early_stopping, parts, monitor, **options)


@dataclass
class Fitter:
    workspace: Workspace
    name: str
    folder: Path  # of the model's snapshot, whose name is a fingerprint of the data, the settings and the code

    def fit(self, monitor: Monitor) -> Scorer:
        return self._saved(self.fit_judged(monitor), EVALUATED)

    def fit_judged(self, monitor: Monitor) -> Scorer:
        return fit_on_parts(self.workspace, self.name, self.workspace.project.models[self.name], monitor)

    def fit_served(self, judged: Scorer, monitor: Monitor) -> Scorer:
        dataset = self.workspace.prepared.on_all_rows.dataset(judged.config)
        return judged.refit(dataset, load_parts(self.workspace, self.name, SERVED), monitor)

    def finish(self) -> dict[str, Any] | None:
        """Returns what the next night needs to carry on."""
        return None

    def _saved(self, scorer: Scorer, copy: str) -> Scorer:
        """As the file has it, whose large arrays the system can take out of memory."""
        save_arrays(scorer, path := self.folder / f"{copy}.safetensors")
        del scorer
        return_freed_memory()
        return load_scorer(self.name, path)

    def evaluate(self, scorer: Scorer) -> Reports:
        data = self.workspace.prepared
        with progress(f"{self.name}: evaluating"):
            impressions = data.impressions.evaluate(scorer) if self.workspace.project.settings.impressions else {}
            reports = Reports(data.validation.summarize(scorer), data.test.evaluate(scorer), impressions)
        save_arrays(reports, self.folder / REPORTS)
        return reports

    def refit(self, evaluated: Scorer, monitor: Monitor) -> Fitted:
        """On all rows, so that yesterday's clicks count."""
        data, scorer = self.workspace.prepared.on_all_rows, self._saved(self.fit_served(evaluated, monitor), SERVED)
        if not scorer.config.describes_new_items:
            scorer = add_content_fallback(scorer, data.dataset(scorer.config))
        served = Fitted.of(data.encoded, scorer).with_unclicked()
        # No rows are left to evaluate it on, so it gets a smoke test.
        users, items = data.encoded.encoder.vocabulary.users.head(20), served.encoded.items.ids.tail(5)
        pairs = [{"user": user, "item": item} for user in [*users, "a stranger"] for item in items]
        if not np.isfinite(LoadedModel("", self.name, None, served).predict(pairs)["score"].to_numpy()).all():
            raise ArithmeticError("the copy fitted on all rows gives scores that are not numbers")
        return served
