"""Whether tonight's new rows are unusual in number or mix. They are learned all the same, so these only warn."""

import math
from datetime import date, timedelta

import numpy as np
import polars as pl

from thawline.evaluation.checks.base import CheckSettings, Finding, all_of, period_of
from thawline.evaluation.checks.tables import time_range
from thawline.warehouse.dataset import Array
from thawline.warehouse.storage.redaction import redact
from thawline.warehouse.tables import Tables, rows_not_in

SAME_WEEKDAYS, LAST_FILES = (7, 14, 21, 28), (1, 2, 3, 4, 5, 6)  # the periods back that set the usual number
PERIODS_OF_SWINGS, PERIODS_OF_LEVEL = 56, 3
MOST_SHOWN = 3
FEWEST_ACCOUNTS = 30


def check_new_rows(tables: Tables, good: Tables, settings: CheckSettings, *, has_gaps: bool = False) -> Finding:
    """`has_gaps` says that a load is set aside, which explains an empty day."""
    log, old = tables.interactions, good.interactions
    new = rows_not_in(log, old)
    if new.is_empty():
        return Finding(True, "No new rows.")
    is_timed = old["time"].count() and new["time"].count()
    warnings = _odd_days(log, old, new, settings, has_gaps) if is_timed else _odd_files(log, old, new, settings)
    warnings = [*warnings[-MOST_SHOWN:], *_one_click_accounts(log, new, [old, tables.items])]
    return all_of(
        [Finding(True, each, is_warning=True) for each in warnings], f"{len(new):,} new rows, about as usual."
    )


def _odd_days(
    log: pl.DataFrame, old: pl.DataFrame, new: pl.DataFrame, settings: CheckSettings, has_gaps: bool
) -> list[str]:
    time, end, old_end = pl.col("time"), time_range(log)[1], time_range(old)[1]
    first = max(time_range(log)[0].date(), old_end.date() - timedelta(days=PERIODS_OF_SWINGS + SAME_WEEKDAYS[-1]))
    recent = log.select("time", "file").filter(time.dt.date().is_between(first, end.date()))
    # Unless each file is one day, the newest day is still under way, and is compared with others up to the same hour.
    days_a_file = recent.group_by("file").agg(time.dt.date().n_unique())["time"]
    is_whole = (days_a_file == 1).all() and len(days_a_file) == recent["time"].dt.date().n_unique()
    whole = _counts(recent, first, end.date())
    so_far = whole if is_whole else _counts(recent.filter(time.dt.time() <= end.time()), first, end.date())

    warnings, late = [], len(new.filter(time.dt.date() < old_end.date() - timedelta(days=1)))
    if late > len(old) / 20:
        warnings.append(f"{late:,} rows were added to earlier days.")
    if np.count_nonzero(whole[-SAME_WEEKDAYS[-1] :]) < min(len(whole), SAME_WEEKDAYS[-1]) / 2:
        return warnings  # times by the week or the month
    start = (old_end.date() - first).days + int(is_whole or old_end.date() not in new["time"].dt.date())
    for day in range(max(start, 0), len(whole)):
        counts = so_far if day == len(whole) - 1 else whole
        if (counts[day] or not has_gaps) and (oddity := _oddity(counts, day, SAME_WEEKDAYS, settings)):
            warnings.append(f"{first + timedelta(days=day):%A %Y-%m-%d} has {oddity}")
    return warnings


def _odd_files(log: pl.DataFrame, old: pl.DataFrame, new: pl.DataFrame, settings: CheckSettings) -> list[str]:
    """With no times, only separate files say what one period is."""
    sizes = log.group_by(pl.col("file").cast(pl.String)).len().sort("file")
    arrived, counts = set(new["file"].unique()) - set(old["file"].unique()), sizes["len"].cast(int).to_numpy()
    found = {
        name: _oddity(counts, place, LAST_FILES, settings)
        for place, name in enumerate(sizes["file"])
        if name in arrived
    }
    return [f"{name} has {oddity}" for name, oddity in found.items() if oddity]


def _counts(rows: pl.DataFrame, first: date, last: date) -> Array:
    return np.bincount((rows["time"].dt.date() - first).dt.total_days(), minlength=(last - first).days + 1)


def _oddity(counts: Array, period: int, lags: tuple[int, ...], settings: CheckSettings) -> str | None:
    """A count is odd if it is far both from the usual one, by this log's own swings, and from the latest level."""
    if period < lags[1]:
        return None
    periods = np.arange(max(period - PERIODS_OF_SWINGS, lags[1]), period + 1)
    usual = np.array([np.median([counts[each - lag] for lag in lags if lag <= each]) for each in periods])
    ratios = np.log((counts[periods] + 5) / (usual + 5))  # the 5 steadies a day that is nearly closed
    earlier = ratios[:-1][usual[:-1] >= usual.max() / 5]
    swing = 3 * 1.4826 * np.median(np.abs(earlier)) if len(earlier) >= lags[-1] / 2 else 0  # three standard deviations
    level = np.median(earlier[-PERIODS_OF_LEVEL:]) if len(earlier) else 0
    low, high = min(math.log(max(settings.volume, 1e-9)), -swing), max(math.log(settings.surge), swing)
    is_odd = max(ratios[-1], ratios[-1] - level) < low or min(ratios[-1], ratios[-1] - level) > high
    if not is_odd or abs(counts[period] - usual[-1]) <= 3 * math.sqrt(
        usual[-1] + 10
    ):  # as small counts swing by chance
        return None
    return f"{counts[period]:,} rows, where {usual[-1]:,.0f} is usual."


def _one_click_accounts(log: pl.DataFrame, new: pl.DataFrame, known_tables: list[pl.DataFrame]) -> list[str]:
    """Many new accounts that have one and the same item, and nothing else, can make it first for strangers."""
    accounts = (
        log.select("user", "item", period=period_of(log))
        .group_by("user")
        .agg(pl.col("item").first(), pl.col("period").min(), is_single=(pl.col("item") == pl.col("item").first()).all())
        .filter("is_single")
        .with_columns(is_new=pl.col("user").is_in(new["user"].unique().implode()))
    )
    crowds = accounts.group_by("item", "period", "is_new").len().sort("len", "item", descending=True)
    tonight, before = crowds.filter("is_new"), crowds.filter(~pl.col("is_new"))
    if tonight.is_empty() or tonight["len"][0] < max(FEWEST_ACCOUNTS, 3 * before["len"].head(1).sum()):
        return []
    item, accounts_have = tonight["item"][0], f"{tonight['len'][0]:,} new accounts have only"
    warning = f"{accounts_have} the item {item!r}. Are they real?"
    # An ID that none of `known_tables` has as an item may be a cell of another column.
    is_known = any(item in table["item"] for table in known_tables)
    return [warning if is_known else redact(warning, f"{accounts_have} the same new item. Are they real?")]
