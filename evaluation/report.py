"""A model's figures on one held-out part, and the numbers by which models and their settings are chosen."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from thawline.evaluation.metrics import DEFAULT_CUTOFF, PerUser, concatenate_metrics

ALL = "all"  # every user, once, on the whole catalogue
FEW_CLICKS_SLICE = "few_clicks"
VOTING_SLICES = ("warm", "new_users", FEW_CLICKS_SLICE, "new_items")
NEXT_ITEM = "next_item"  # one step of each user, asked for with all their earlier ones
SHOWN_SLICES = (ALL, *VOTING_SLICES, NEXT_ITEM)
FEWEST_USERS = 20  # a smaller slice is "too few": it is shown without a figure, and has no vote


@dataclass(frozen=True)
class SliceReport:
    users: int
    rows: int
    headline: PerUser  # Recall@k or RMSE
    figures: dict[str, float]
    is_chance: bool = False  # the model cannot tell these items apart
    is_saturated: bool = False  # one list holds every candidate item, so recall is 1 for any model
    traffic_weighted: PerUser | None = None  # of `few_clicks`: the headline with the row weights that `all` uses


@dataclass(frozen=True)
class Report:
    task: str
    slices: dict[str, SliceReport]
    cutoff: int = DEFAULT_CUTOFF  # the k of the headline Recall@k

    @property
    def headline_name(self) -> str:
        return "RMSE" if self.task == "rating" else f"Recall@{self.cutoff}"

    @property
    def headline_key(self) -> str:
        """The headline's key in `SliceReport.figures`."""
        return "rmse" if self.task == "rating" else f"recall_at_{self.cutoff}"

    @property
    def headlines(self) -> dict[str, PerUser]:
        return {name: part.headline for name, part in self.slices.items()}

    @property
    def selection_metric(self) -> PerUser:
        """The metric that orders models and that the gate compares: `all` pooled with `few_clicks`.

        `all` queries a new user once, usually before any click. `few_clicks` adds their later requests, which are most
        of the traffic in a log of anonymous sessions.
        """
        overall, few_clicks = self.slices[ALL].headline, self.slices.get(FEW_CLICKS_SLICE)
        if few_clicks is None:
            return overall
        return concatenate_metrics(overall, few_clicks.traffic_weighted or few_clicks.headline)

    @property
    def overall_score(self) -> float:
        """By which the champion is chosen. Errors are negated, so that higher is always better."""
        return self.selection_metric.value * (-1 if self.task == "rating" else 1)

    @property
    def selection_score(self) -> float:
        """By which a model's settings and epochs are chosen: the weighted mean of the voting slices, signed alike."""
        mean = sum(weight * self.slices[name].headline.value for name, weight in votes(self.headlines).items())
        return -mean if self.task == "rating" else mean

    @property
    def described(self) -> dict[str, str]:
        return {name: self.describe(name, interval=False) for name in SHOWN_SLICES if name in self.slices}

    def describe(self, name: str, *, interval: bool = True) -> str:
        """One slice's headline figure, as a table shows it."""
        part = self.slices.get(name)
        if part is None or part.users < FEWEST_USERS or (part.is_saturated and not part.is_chance):
            return "too few"
        if part.is_chance:
            return "cannot rank"
        return self.format_metric(part.headline, interval=interval)

    def format_metric(self, metric: PerUser, *, interval: bool = True) -> str:
        low, high = metric.interval()
        scale, digits = (1, 3) if self.task == "rating" else (100, 1)
        value = f"{scale * metric.value:.{digits}f}"
        return f"{value} ±{scale * (high - low) / 2:.{digits}f}" if interval else value


def votes(headlines: Mapping[str, PerUser]) -> dict[str, float]:
    """Each voting slice's weight. It grows with the root of the slice's size, so each adds the same noise."""
    sizes = {name: len(headlines[name].counts) for name in VOTING_SLICES if name in headlines}
    roots = {name: np.sqrt(size) for name, size in sizes.items() if size >= FEWEST_USERS}
    return {name: float(root / sum(roots.values())) for name, root in roots.items()}
