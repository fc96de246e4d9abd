"""Which of a night's models is best, and whether it may replace the champion. Both go by paired bootstraps."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from thawline.evaluation.metrics import PerUser
from thawline.evaluation.report import ALL, FEWEST_USERS, Report
from thawline.warehouse.dataset import Array
from thawline.warehouse.settings import Settings, Share

RESAMPLES = 1_000
COLD_SLICES = ("new_users", "few_clicks", "new_items")


@dataclass(frozen=True, kw_only=True)
class GateSettings(Settings):
    margin: Share | None = None  # how much worse, relatively, a candidate may be; default: 0.05, or 0.01 for RMSE


@dataclass(frozen=True)
class Comparison:
    name: str  # of the slice, or of the model compared with
    candidate: float
    baseline: float
    low: float  # this and `high` bound the candidate's gain, as a share of the baseline's figure, with 95% confidence
    high: float

    def __str__(self) -> str:
        return f"{self.name} {self.candidate:.4f} against {self.baseline:.4f} ({self.gain})"

    @property
    def gain(self) -> str:
        return f"{self.low:+.1%} to {self.high:+.1%}" if self.high < 100 else "far ahead"  # of a baseline near 0


@dataclass(frozen=True)
class Choice:
    model: str
    reason: str


def choose(reports: Mapping[str, Report], preferred: Mapping[str, str]) -> Choice:
    """The best model, or the first preferred model that no other clearly beats. `preferred` says what each is."""
    best = max(reports, key=lambda name: reports[name].overall_score)
    figure = f"{reports[best].headline_name} over all users on validation"

    def is_beaten(name: str) -> bool:
        return any(_clearly_beats(reports[other], reports[name]) for other in reports if other != name)

    for name, what in preferred.items():
        if name in reports and name != best and not is_beaten(name):
            return Choice(name, f"{best} has the best {figure}, but not clearly, and {name} is {what}.")
        if name == best:
            break
    return Choice(best, f"{best} has the best {figure}.")


def _clearly_beats(winner: Report, loser: Report) -> bool:
    result = compare(ALL, loser.selection_metric, winner.selection_metric)
    return result is not None and result.high < 0


def gate(candidate: Report, baseline: Report, settings: GateSettings) -> tuple[list[Comparison], list[str]]:
    """The comparisons, and the slices that bar the candidate. Fresh data is worth having, so it must be clearly worse.

    The cold slices are guards: they cannot outvote a clear gain over all users.
    """
    margin = settings.margin if settings.margin is not None else 0.01 if candidate.task == "rating" else 0.05
    shared_slices = candidate.slices.keys() & baseline.slices.keys()
    overall = compare(ALL, candidate.selection_metric, baseline.selection_metric) if ALL in shared_slices else None
    if overall is None:
        return [], []
    names = (name for name in COLD_SLICES if name in shared_slices)
    results = [
        overall,
        *filter(None, (compare(name, candidate.headlines[name], baseline.headlines[name]) for name in names)),
    ]
    return results, [] if results[0].low > 0 else [each.name for each in results if each.high < -margin]


def compare(name: str, candidate: PerUser, baseline: PerUser) -> Comparison | None:
    """A paired bootstrap over users. None if they are too few.

    Users who are asked at one moment share its hits. So steps are resampled too, and the wider bounds hold.
    """
    if len(candidate.counts) < FEWEST_USERS:
        return None
    bounds = [_bounds(candidate, baseline)]
    if (moments := candidate.moments) is not None and len(np.unique(moments)) > 1:
        bounds.append(_bounds(candidate.by_moment(moments), baseline.by_moment(moments)))
    return Comparison(name, candidate.value, baseline.value, float(np.min(bounds)), float(np.max(bounds)))


def _bounds(candidate: PerUser, baseline: PerUser) -> Array:
    from scipy.stats import bootstrap  # slow to import, and a project file needs only this module's settings

    def figures(*sums: Array, axis: int = -1) -> Array:
        totals = np.stack([each.sum(axis=axis) for each in sums])
        return candidate.finish(totals[::2] / totals[1::2])

    sums, random = (candidate.amounts, candidate.counts, baseline.amounts, baseline.counts), np.random.default_rng(0)
    drawn = bootstrap(sums, figures, n_resamples=RESAMPLES, batch=50, paired=True, method="percentile", rng=random)
    ours, theirs = drawn.bootstrap_distribution
    gains = (theirs - ours if candidate.is_squared_error else ours - theirs) / max(baseline.value, 1e-9)
    return np.asarray(np.quantile(gains, [0.025, 0.975]))
