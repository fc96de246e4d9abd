"""The rules that only a whole log can settle: its window, and which ratings are dislikes."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import polars as pl

from thawline.warehouse.schema import Schema
from thawline.warehouse.settings import parse_span
from thawline.warehouse.tables import newest_time

STRAY_SHARE = 0.01  # of the ratings, at each end, may be mistyped
LONGEST_SCALE_OF_STARS = 10
UNRATED_SHARE = 0.75  # a 0 or -1 that is more of the poor ratings than this stands for none


@dataclass(frozen=True)
class LogRules:
    liked_from: float | None = None  # a lower rating hides its item, and teaches no liking
    unrated: float | None = None  # stands for no rating
    tests: dict[str, pl.Expr] = field(default_factory=dict)  # of the rows to keep, by the reason to leave others out

    @classmethod
    def of(cls, schema: Schema, log: pl.LazyFrame) -> Self:
        window, tests = schema.interactions.window, {}
        if window and (newest := newest_time(log)):
            tests["window"] = pl.col("time") >= newest - parse_span(window)
        return cls(*_scale(schema, log), tests)

    @classmethod
    def of_request(cls, schema: Schema) -> Self:
        """A request has no window, and its few ratings say nothing of the scale."""
        return cls(schema.interactions.liked_from, schema.interactions.unrated)

    @property
    def is_empty(self) -> bool:
        return self.liked_from is None and self.unrated is None and not self.tests

    def apply(self, rows: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, int]]:
        """Also says how many rows were left out, by reason."""
        left_out = Counter[str]()
        for reason, is_kept in self.tests.items():
            before, rows = len(rows), rows.filter(is_kept)
            left_out[reason] = before - len(rows)
        if self.unrated is not None:
            rows = rows.with_columns(pl.col("rating").replace(self.unrated, None))
        if self.liked_from is not None:
            is_liked = (pl.col("rating") >= self.liked_from).fill_null(True)
            weight, target, hide = pl.col("weight"), pl.col("target"), pl.col("hide")
            rows = rows.with_columns(weight * is_liked, target & is_liked, hide | ~is_liked)
        return rows, dict(+left_out)


def _scale(schema: Schema, log: pl.LazyFrame) -> tuple[float | None, float | None]:
    """`liked_from`, or else the middle of the scale, and `unrated`. None where every row counts as liking."""
    table, rating = schema.interactions, pl.col("rating")
    if schema.task != "ranking" or not table.rating:
        return None, None
    if table.liked_from is not None:
        return table.liked_from, table.unrated
    ratings = log.select(rating.filter(rating.ne_missing(table.unrated)).drop_nulls()).collect()["rating"].to_numpy()
    if not len(ratings):
        return None, table.unrated
    low = float(np.quantile(ratings, STRAY_SHARE, method="lower"))
    high, median = float(np.quantile(ratings, 1 - STRAY_SHARE, method="higher")), np.median(ratings)
    low = float(ratings.min()) if low == high else low  # nearly all are alike, but the few may be dislikes
    middle = (min(low, 1) + high) / 2  # a log of only fours and fives is still on a scale from 1
    # Counts, such as plays or quantities, crowd at their bottom and have no top.
    is_long = high > LONGEST_SCALE_OF_STARS and low >= 0 and median < middle / 2
    if low == high or is_long or (low >= 1 and high > 2 and median == low):
        return None, table.unrated
    is_common = np.sum(ratings == low) > max(len(ratings) / 20, UNRATED_SHARE * np.sum(ratings < middle))
    if table.unrated is None and low in (0, -1) and high > 2 and is_common:
        return _scale(schema.on_scale(None, low), log)
    return middle, table.unrated
