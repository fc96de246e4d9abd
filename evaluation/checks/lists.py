"""Detects a collapse of recommendation lists, by comparing a sample of them with the last good ones."""

from dataclasses import dataclass
from typing import Self

import polars as pl

LEADER_COUNT = 10
MIN_COLLAPSED_SHARE = 1 / 3  # of all positions
MIN_GROWTH_FACTOR = 3  # over the share that the same measure had before, or that chance or recent clicks would give
MAX_COVERAGE_RATIO = 0.5


@dataclass(frozen=True)
class ListSample:
    """The lists of a sample of users, from one model version on one state."""

    positions: pl.DataFrame  # one row per list position: item, is_new (no clicks), is_popular (among the most clicked)
    allowed_items: pl.Series
    allowed_new_count: int
    launch_click_share: float  # of the recent clicks, the fraction on items that had only just got their first


@dataclass(frozen=True)
class ListStatistics:
    leaders: list[str]  # the most listed items, other than popular ones
    concentration: float  # their share of the positions
    coverage: int  # the number of distinct items
    new_item_share: float

    @classmethod
    def from_sample(cls, sample: ListSample) -> Self:
        positions, total = sample.positions, max(len(sample.positions), 1)
        counts = positions.filter(~pl.col("is_popular")).group_by("item").len()
        leaders = counts.sort("len", "item", descending=[True, False]).head(LEADER_COUNT)
        concentration, new_item_share = int(leaders["len"].sum()) / total, int(positions["is_new"].sum()) / total
        return cls(leaders["item"].to_list(), concentration, positions["item"].n_unique(), new_item_share)


def describe_collapse(current: ListSample, baseline: ListSample) -> str | None:
    """Return a message if a few items, or new items, have taken over the lists and nothing accounts for it.

    Popularity accounts for it, as do a small catalogue, positions that unavailable items vacated, and traffic that
    goes mostly to launches, as on a news site.
    """
    if current.positions.is_empty() or baseline.positions.is_empty():
        return None
    now, before = ListStatistics.from_sample(current), ListStatistics.from_sample(baseline)
    vacated_share = 1 - baseline.positions["item"].is_in(current.allowed_items.implode()).to_numpy().mean()

    def is_unexplained(share: float, previous_share: float, item_count: int) -> bool:
        expected_share = max(previous_share, item_count / len(current.allowed_items), current.launch_click_share)
        return bool(share - vacated_share > max(MIN_COLLAPSED_SHARE, MIN_GROWTH_FACTOR * expected_share))

    is_concentrated = is_unexplained(now.concentration, before.concentration, len(now.leaders))
    is_flooded = is_unexplained(now.new_item_share, before.new_item_share, current.allowed_new_count)
    if not (is_concentrated or (is_flooded and now.coverage < MAX_COVERAGE_RATIO * before.coverage)):
        return None
    return (
        f"{', '.join(now.leaders)} take {now.concentration:.0%} of the positions in a sample of lists, where the "
        f"leading items took {before.concentration:.0%}. Distinct items go from {before.coverage:,} to "
        f"{now.coverage:,}, and the share of new items from {before.new_item_share:.0%} to {now.new_item_share:.0%}."
    )
