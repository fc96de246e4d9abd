"""The finished fits of one data set and kind of split, summed up over seeds."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean
from typing import Self

import numpy as np
import polars as pl
from scipy.stats import wilcoxon

from thawline.assets.papers.fitting import FitFacts
from thawline.warehouse.dataset import Array
from thawline.warehouse.storage.snapshots import Snapshot


@dataclass(frozen=True)
class Difference:
    gain: float  # relative, in the mean over the seeds that both have
    p: float

    def __str__(self) -> str:
        return f"{self.gain:+.1%} ({'p < 0.001' if self.p < 0.001 else f'p = {self.p:.3f}'})"


@dataclass(frozen=True)
class Results:
    fits: Mapping[str, Mapping[int, Snapshot]]  # by entry and seed

    def among_ablations(self, ablations: Iterable[str]) -> Self:
        """Only the splits that these have, so that the whole model's row can be compared with theirs."""
        seeds = {seed for name in ablations for seed in self.fits.get(name, ())}
        kept = {name: {seed: fit for seed, fit in fits.items() if seed in seeds} for name, fits in self.fits.items()}
        return type(self)(kept)

    def values(self, entry: str, metric: str) -> Array:
        return np.array([each.facts_as(FitFacts).figures.get(metric, np.nan) for each in self.fits[entry].values()])

    def spread(self, entry: str, metric: str, scale: float = 100, digits: int = 2) -> str:
        """The mean and the standard deviation between splits."""
        values = scale * self.values(entry, metric)
        return f"{values.mean():.{digits}f}" + (f" ± {values.std(ddof=1):.{digits}f}" if len(values) > 1 else "")

    def difference(self, entry: str, baseline: str, metric: str) -> Difference:
        """Wilcoxon's signed-rank test over users. One who is tested in several splits counts once, with their mean."""
        seeds = sorted(self.fits[entry].keys() & self.fits[baseline].keys())
        fits = [[self.fits[name][seed] for seed in seeds] for name in (entry, baseline)]
        ours, theirs = (fmean(fit.facts_as(FitFacts).figures[metric] for fit in side) for side in fits)
        by_user = [pl.concat(fit.table("users") for fit in side).group_by("user").mean() for side in fits]
        paired = by_user[0].join(by_user[1], on="user")
        changes = (paired["figure"] - paired["figure_right"]).round(9).to_numpy()  # rounding errors would break ties
        return Difference(ours / max(theirs, 1e-12) - 1, float(wilcoxon(changes).pvalue) if changes.any() else 1.0)
