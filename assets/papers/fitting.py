"""One fit of a reproduction: tuned on its split's validation rows, judged on its test rows, and kept."""

import time
from collections.abc import Callable
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import optuna
import polars as pl

from thawline.assets.papers.plan import Fit, Plan
from thawline.assets.preparation import Prepared
from thawline.assets.progress import progress
from thawline.assets.training.search import search
from thawline.assets.workspace import INPUTS, Built, Workspace, announce, code_version
from thawline.models.base import Monitor, Recommender, Scorer, Validation
from thawline.models.neural.recommender import NeuralRecommender
from thawline.models.registry import MODELS, load_scorer
from thawline.warehouse.graphs.pools import PoolSettings
from thawline.warehouse.splits import Split, SplitSettings
from thawline.warehouse.storage.arrays import save_arrays
from thawline.warehouse.storage.snapshots import Facts, Snapshot, Warehouse, fingerprint, write_tables

SCORER = "scorer.safetensors"


@dataclass(frozen=True, kw_only=True)
class FitFacts(Facts):
    recipe: str  # a fingerprint of the data, the settings and the code
    settings: dict[str, Any]
    figures: dict[str, float]


@dataclass
class PaperFitter:
    plan: Plan
    workspaces: dict[str, Workspace]  # each data set's
    _prepared: dict[object, Prepared] = field(default_factory=dict, repr=False)

    @property
    def warehouse(self) -> Warehouse:
        return Warehouse(f"reproduce-{self.plan.paper.name}")

    def is_done(self, fit: Fit) -> bool:
        """By an earlier run, with the same data, settings and code."""
        snapshot = self.warehouse.find(str(fit))
        return snapshot is not None and snapshot.facts_as(FitFacts).recipe == self._recipe(fit)

    def build(self, fit: Fit) -> Built:
        sources = {name: self.build(replace(fit, entry=name))[0] for name in self._sources(fit.entry)}
        write = partial(self._fit, fit, sources)
        snapshot, is_reused = self.warehouse.build(str(fit), write, settings=self._recipe(fit))
        if not is_reused:
            announce(str(fit), snapshot, is_reused)
        return snapshot, is_reused

    def _recipe(self, fit: Fit) -> str:
        plan, entry = self.plan, self.plan.paper.entries[fit.entry]
        tables = [self.workspaces[fit.data_set].warehouse.require(asset).key for asset in INPUTS]
        sources = [self._recipe(replace(fit, entry=name)) for name in self._sources(fit.entry)]
        return fingerprint([tables, sources, entry.model, entry.settings, plan.trials, plan.epochs, code_version()])

    def _sources(self, name: str) -> list[str]:
        """The entries that must be fitted first."""
        base = self.plan.paper.entries[name].ablates
        return [base] if base else self._parts(name)

    def _parts(self, name: str) -> list[str]:
        entries = self.plan.paper.entries
        return [part for part in MODELS[entries[name].model]().builds_on if part in entries]

    def _fit(self, fit: Fit, sources: dict[str, Snapshot], folder: Path) -> FitFacts:
        entry, data, started = self.plan.paper.entries[fit.entry], self._prepared_for(fit), time.process_time()
        inherited = sources.pop(entry.ablates).facts_as(FitFacts).settings if entry.ablates else {}
        parts = {name: load_scorer(name, snapshot.folder / SCORER) for name, snapshot in sources.items()}
        model = MODELS[entry.model](**inherited | entry.settings)
        trials = self.plan.trials if isinstance(model, NeuralRecommender) and not entry.ablates else 1
        if isinstance(model, NeuralRecommender):
            model = replace(model, seed=fit.seed, epochs=self.plan.epochs or model.epochs)
        judged_on = self.plan.paper.splits[fit.split]
        validation = Validation(
            data.quick_validation.only("warm" if judged_on == "known_users" else judged_on).selection_score
        )
        test, dataset = data.test.only(judged_on), data.dataset(model)

        with progress(str(fit)) as advance:
            monitor = Monitor(on_progress=advance)
            scorer, chosen = _tuned(
                model,
                entry.settings,
                trials,
                lambda each: each.fit(dataset, validation, parts, monitor),
                validation,
                fit.seed,
            )
            report = test.evaluate(scorer)
        judged, users = report.slices[judged_on], test.slices[judged_on].users
        write_tables(folder, {"users": pl.DataFrame({"user": users, "figure": judged.headline.each()})})
        if any(fit.entry in self._parts(name) for name in self.plan.paper.entries):
            save_arrays(scorer, folder / SCORER)
        return FitFacts(
            summary=f"{report.headline_name} {judged.headline.value:.4f} on test rows",
            recipe=self._recipe(fit),
            settings=inherited | entry.settings | chosen,
            figures=judged.figures | {name: each.headline.value for name, each in report.slices.items()},
            details={
                "epochs": asdict(scorer.config).get("epochs"),
                "cpu_seconds": round(time.process_time() - started, 1),
            },
        )

    def _prepared_for(self, fit: Fit) -> Prepared:
        """The fits of one split come together, so only the last is kept."""
        key = (fit.data_set, fit.split, fit.seed)
        if key not in self._prepared:
            tables = self.workspaces[fit.data_set].current_tables()
            settings = SplitSettings(kind=fit.split, seed=fit.seed, ratios=self.plan.paper.ratios)
            split = Split.make(tables.interactions, settings)
            self._prepared = {key: Prepared(tables, split, PoolSettings())}
        return self._prepared[key]


def _tuned(
    model: Recommender,
    fixed: dict[str, Any],
    trials: int,
    fit: Callable[[Recommender], Scorer],
    validation: Validation,
    seed: int,
) -> tuple[Scorer, dict[str, Any]]:
    """Each split is tuned by itself, since its test rows are among another split's validation rows."""
    best: tuple[float, Scorer, dict[str, Any]] | None = None

    def try_out(settings: dict[str, Any]) -> float:
        nonlocal best
        scorer = fit(replace(model, **settings | fixed))
        score = validation.score(scorer) if trials > 1 else 0.0
        best = (score, scorer, settings | fixed) if best is None or score > best[0] else best
        return score

    search(optuna.create_study(sampler=optuna.samplers.RandomSampler(seed)), model, try_out, n_trials=trials)
    if best:
        return best[1:]
    # Seeds are fixed, so a fit that diverges would do so on every rerun, and hold back the tables.
    assert isinstance(model, NeuralRecommender)
    gentler = replace(model, learning_rate=model.learning_rate / 10)
    return fit(gentler), {"learning_rate": gentler.learning_rate}
