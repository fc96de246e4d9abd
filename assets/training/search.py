"""The search over a model's settings that `tune` and `reproduce` share."""

import math
from collections.abc import Callable
from typing import Any

import optuna
from optuna.trial import TrialState

from thawline.models.base import Choice, Range, Recommender
from thawline.models.neural.loop import DivergedError

optuna.logging.set_verbosity(optuna.logging.ERROR)


def search(study: optuna.Study, model: Recommender, score: Callable[[dict[str, Any]], float], **limits: Any) -> None:
    """`score` takes changes to the model's settings. The first trial has none. `limits` go to `Study.optimize`."""
    spaces = model.search_space.items()

    def objective(trial: optuna.Trial) -> float:
        is_first = not study.get_trials(deepcopy=False, states=[TrialState.COMPLETE, TrialState.PRUNED])
        try:
            return score({} if is_first else {name: _suggest(trial, name, space) for name, space in spaces})
        except DivergedError:
            raise optuna.TrialPruned from None

    study.optimize(objective, **limits)


def rounded(value: Any) -> Any:
    """To two digits, so that what is tried is what is printed."""
    return round(value, 1 - math.floor(math.log10(value))) if isinstance(value, float) and value > 0 else value


def _suggest(trial: optuna.Trial, name: str, space: Range | Choice) -> Any:
    if isinstance(space, Range):
        return rounded(trial.suggest_float(name, space.low, space.high, log=space.low > 0))
    return trial.suggest_categorical(name, space)
