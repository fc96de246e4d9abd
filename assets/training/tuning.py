"""`thawline tune`: searches for one model's settings on validation rows, within a time budget."""

import math
import time
from dataclasses import dataclass, replace
from typing import Any

import optuna
from optuna.trial import TrialState

from thawline.assets.progress import progress, say
from thawline.assets.training.fitting import fit_on_parts
from thawline.assets.training.search import rounded, search
from thawline.assets.workspace import Workspace, code_version
from thawline.models.base import Monitor
from thawline.serving.registry.tracking import start_run
from thawline.warehouse.addresses import build_sqlite_url
from thawline.warehouse.errors import UserError
from thawline.warehouse.storage.snapshots import fingerprint


@dataclass(frozen=True)
class Tuned:
    settings: dict[str, Any]  # empty when nothing beat the present ones
    figure: float
    present_figure: float  # NaN if the present settings diverge
    trials: int


class _OutOfTimeError(Exception):
    pass


def tune(workspace: Workspace, name: str, seconds: float, most_trials: int | None) -> Tuned:
    """The study is stored under the data and the present settings, so the same call again carries on."""
    present, deadline = workspace.project.models[name], time.monotonic() + seconds
    keys = [workspace.warehouse.require(asset).key for asset in workspace.project.model_inputs(name)]
    storage = build_sqlite_url(workspace.warehouse.root.with_name("tuning.db"))
    study_name = f"{name}-{fingerprint([keys, present, code_version()])}"
    study = optuna.create_study(storage=storage, study_name=study_name, direction="maximize", load_if_exists=True)
    study.sampler = optuna.samplers.TPESampler(seed=len(study.trials), n_startup_trials=6)

    def tick(share_done: float) -> None:
        advance(1 - (deadline - time.monotonic()) / seconds)
        if time.monotonic() > deadline:
            raise _OutOfTimeError

    def try_out(settings: dict[str, Any]) -> float:
        number = len(study.trials) - 1
        with start_run(workspace.registry, f"{name} trial {number}", {"tuning": study_name}, parent) as run:
            run.log_settings({"model": name, **settings})
            scorer = fit_on_parts(workspace, name, replace(present, **settings), Monitor(on_progress=tick))
            score = workspace.prepared.validation.selection_score(scorer)
            run.log_figures({"validation/merit": abs(score)})
        say(f"trial {number}: {abs(score):.4f} with {settings or 'the present settings'}")
        return score

    with start_run(workspace.registry, f"tune {name}", {"tuning": study_name}) as parent, progress("tuning") as advance:
        search(study, present, try_out, n_trials=most_trials, timeout=seconds, catch=_OutOfTimeError)
        if _finished(study):
            parent.log_settings({"model": name, **study.best_params})
            parent.log_figures({"validation/merit": abs(study.best_value)})
    if not (finished := _finished(study)):
        raise UserError(f"No trial of {name} finished in {seconds / 60:g} minutes. Give it more with --minutes.")
    best = {key: rounded(value) for key, value in study.best_params.items()}
    present_figure = math.nan if finished[0].params else abs(finished[0].values[0])
    return Tuned(best, abs(study.best_value), present_figure, len(finished))


def _finished(study: optuna.Study) -> list[optuna.trial.FrozenTrial]:
    return study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
