"""The checks' settings, and what a check returns."""

from dataclasses import dataclass

import polars as pl

from thawline.warehouse.settings import PositiveFloat, Settings, Share, parse_span


@dataclass(frozen=True, kw_only=True)
class CheckSettings(Settings):
    rejected: Share = 0.05  # the most of a table's rows, or of a load's, that may be rejected
    matched: Share = 0.1  # the least overlap of a side table with the log
    missing: Share = 0.05  # the most of the last good log that may be gone
    volume: Share = 0.7  # a day with a smaller share of the usual rows gets a warning
    surge: PositiveFloat = 4.0  # and so does one with more times as many
    lift: Share = 0.5  # the least of the usual fit between users and their new items
    max_age: str | None = None  # of the newest row, by the clock

    def __post_init__(self) -> None:
        if self.max_age:
            parse_span(self.max_age)


@dataclass(frozen=True)
class Finding:
    passed: bool
    message: str
    is_warning: bool = False  # it passed, but someone should look


def period_of(log: pl.DataFrame) -> pl.Expr:
    """Each row's day or, in a log with no times, its file."""
    return pl.col("time").dt.date() if log["time"].count() else pl.col("file").cast(pl.String)


def all_of(findings: list[Finding], otherwise: str) -> Finding:
    """The failures if there are any, else everything that was found."""
    shown = [finding for finding in findings if not finding.passed] or findings
    message = " ".join(finding.message for finding in shown) or otherwise
    return Finding(all(each.passed for each in findings), message, any(each.is_warning for each in shown))
