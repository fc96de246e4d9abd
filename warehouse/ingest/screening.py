"""Row-level screening of posted events.

A quarantined event stays in its user's history, but is excluded from training and from the signals that other users
read. Every run screens all unexported events again, so a decision can be reversed by later evidence.
"""

from datetime import timedelta

import polars as pl

from thawline.warehouse.tables import among, distinct

QUARANTINE_REASON = "quarantine_reason"  # a column of the stored posts; null for an accepted event

OUTLIER_FACTOR = 10  # a count is an outlier only if it exceeds this multiple of the typical count
MIN_FLOOD_EVENTS = 200  # per user and day
ACTIVE_USER_QUANTILE = 0.99
MIN_BURST_VISITORS = 100  # per BURST_WINDOW
BURST_WINDOW = timedelta(minutes=10)
TYPICAL_WINDOW_RANK = 12  # a rate that is reached in two hours of a day is typical for that day
MIN_SINGLE_ITEM_VISITORS = 50  # per item and day
TYPICAL_ITEM_RANK = 3
MIN_BASELINE_DAYS = 7  # a daily peak is typical once it recurs on most of at least this many days

_DAY = pl.col("time").dt.date().alias("day")


def screen_events(posted: pl.DataFrame, exported: pl.LazyFrame) -> pl.Series:
    """Return the reason to quarantine each posted event, or null to accept it.

    Args:
        posted: Unexported events in journal order, with `user`, `item`, `rating` and a non-null `time`.
        exported: The rows of the log's files.
    """
    if posted.is_empty():
        return pl.Series(QUARANTINE_REASON, [], pl.String)
    visitors = _summarize_visitors(posted, exported)
    masks = {
        "rating out of range": _find_invalid_ratings(posted, exported),
        "flood by one user": _find_floods(posted, exported),
        "burst of new IDs": among("user", _find_burst_users(visitors)),
        "new IDs with one item": among("user", _find_single_item_users(visitors)),
    }
    reason = pl.coalesce(pl.when(mask).then(pl.lit(name)) for name, mask in masks.items())
    return posted.with_columns(reason.alias(QUARANTINE_REASON))[QUARANTINE_REASON]


def _find_invalid_ratings(posted: pl.DataFrame, exported: pl.LazyFrame) -> pl.Expr:
    """Match the ratings above the files' maximum, or below both their minimum and zero."""
    if not posted["rating"].count():
        return pl.lit(False)
    rating = pl.col("rating")
    low, high = exported.select(low=rating.min(), high=rating.max()).collect(engine="streaming").row(0)
    return pl.lit(False) if low is None else ~rating.is_between(min(low, 0), high)


def _find_floods(posted: pl.DataFrame, exported: pl.LazyFrame) -> pl.Expr:
    """Match an outlier user's events of a day, except for as many as an active user has."""
    posted_counts = posted.group_by("user", _DAY).len()["len"]
    if not (posted_counts > MIN_FLOOD_EVENTS).any():
        return pl.lit(False)
    exported_counts = exported.group_by("user", _DAY).len().select("len").collect(engine="streaming")["len"]
    typical_count = pl.concat([exported_counts, posted_counts]).quantile(ACTIVE_USER_QUANTILE, "lower") or 1
    is_outlier = pl.len().over("user", _DAY) > max(MIN_FLOOD_EVENTS, OUTLIER_FACTOR * typical_count)
    return is_outlier & (pl.int_range(pl.len()).over("user", _DAY) >= typical_count)


def _summarize_visitors(posted: pl.DataFrame, exported: pl.LazyFrame) -> pl.DataFrame:
    """Return one row for each posting user that no file has, with the `time` and `day` of their first event."""
    known_users = distinct(exported.filter(among("user", posted["user"].unique())), "user")
    return (
        posted.filter(~among("user", known_users))
        .group_by("user")
        .agg(pl.col("time").min(), pl.col("item").first(), event_count=pl.len(), item_count=pl.col("item").n_unique())
        .with_columns(_DAY)
    )


def _find_burst_users(visitors: pl.DataFrame) -> pl.Series:
    """Return the visitors who arrive at an outlier rate with equal event counts, which spares others at that time."""
    windows = visitors.group_by("day", window=pl.col("time").dt.truncate(BURST_WINDOW)).len()
    limits = _compute_daily_limits(windows, TYPICAL_WINDOW_RANK, MIN_BURST_VISITORS)
    time = pl.col("time")
    peer_count = time.search_sorted(time + BURST_WINDOW / 2, "right") - time.search_sorted(time - BURST_WINDOW / 2)
    ordered = visitors.join(limits, on="day").sort("time")
    return ordered.filter(peer_count.over("event_count") > pl.col("limit"))["user"]


def _find_single_item_users(visitors: pl.DataFrame) -> pl.Series:
    """Return the visitors who have only one item, if an outlier number of the day's visitors have only that item."""
    single_item = visitors.filter(item_count=1)
    counts = single_item.group_by("day", "item").len()
    limits = _compute_daily_limits(counts, TYPICAL_ITEM_RANK, MIN_SINGLE_ITEM_VISITORS)
    outliers = counts.join(limits, on="day").filter(pl.col("len") > pl.col("limit"))
    return single_item.join(outliers, on=["day", "item"], how="semi")["user"]


def _compute_daily_limits(counts: pl.DataFrame, rank: int, min_limit: int) -> pl.DataFrame:
    """Return each `day` with the `limit` above which one of its counts (`len`) is an outlier.

    The typical count is the larger of the day's `rank`-th highest count and the median of all days' highest counts.
    """
    count = pl.col("len")
    days = counts.group_by("day").agg(peak=count.max(), typical=count.top_k(rank).min() * (pl.len() >= rank))
    peaks = days["peak"].extend_constant(0, max(MIN_BASELINE_DAYS - len(days), 0))
    typical_count = pl.max_horizontal("typical", peaks.quantile(0.5, "lower"))
    return days.select("day", limit=(OUTLIER_FACTOR * typical_count).clip(min_limit))
