"""Moves the live state through a held-out period, as refreshes and nights move it under a served model."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import polars as pl

from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.splits import draw
from thawline.warehouse.state.trends import Trends

FEWEST_STEPS, MOST_STEPS = 4, 24  # between these, a step for each day
MOST_WORK = 1_000_000  # steps times rows
BEFORE = -1  # the step of rows that came after training, but before the period


@dataclass(frozen=True)
class Timeline:
    rows: pl.DataFrame  # each with its `step`
    trends: tuple[Trends, ...] = ()  # as each step begins; none if the state stands still

    @classmethod
    def frozen(cls, period: pl.DataFrame, before: pl.DataFrame | None = None) -> Self:
        return cls(_stepped(period.clear() if before is None else before, period, pl.lit(0, pl.Int64)))

    @classmethod
    def moving(cls, encoded: EncodedState, before: pl.DataFrame, period: pl.DataFrame) -> Self:
        """Steps hold about as many rows each, and rows of one instant stay together."""
        if period.is_empty():
            return cls.frozen(period)
        time = pl.col("time")
        days = period.select(time.max() - time.min()).item() // timedelta(days=1)
        count = max(min(days, MOST_STEPS, MOST_WORK // len(period)), FEWEST_STEPS)
        step = (time.rank("min").cast(pl.Int64) - 1) * count // pl.len()
        rows = _stepped(before, period, step)

        trends = []
        for earlier in range(BEFORE, period.select(step.max()).item()):
            encoded = encoded.advanced(rows.filter(step=earlier))
            trends.append(encoded.trends)
        return cls(rows, tuple(trends))

    @property
    def period(self) -> pl.DataFrame:
        return self.rows.filter(pl.col("step") != BEFORE)

    def moments(self, answers: pl.DataFrame, *, first: bool) -> pl.DataFrame:
        """The `moment` at which each user is asked: their first step with an answer, or one drawn among those."""
        steps = answers.select("user", "step").unique()
        lots = steps["step"] if first or not self.trends else draw(steps, ("user", "step"), "moment")
        return steps.with_columns(lot=lots).group_by("user").agg(moment=pl.col("step").sort_by("lot").first())

    def known_at(self, moments: pl.DataFrame) -> pl.DataFrame:
        """The rows that these users had added by their moments."""
        return self.rows.join(moments, on="user").filter(pl.col("step") < pl.col("moment"))


def _stepped(before: pl.DataFrame, period: pl.DataFrame, step: pl.Expr) -> pl.DataFrame:
    return pl.concat([before.with_columns(step=pl.lit(BEFORE, pl.Int64)), period.with_columns(step=step)])
