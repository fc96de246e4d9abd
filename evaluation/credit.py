"""Credits events to the served lists that led to them."""

from collections.abc import Iterable
from datetime import timedelta

import polars as pl

WINDOW = timedelta(days=1)  # after a list, within which an event that names no request can be credited to it
GROUP = ("user", "placement", "design", "arm")
_TOTALS = {**dict.fromkeys(GROUP, pl.String), "lists": pl.UInt32, "clicked": pl.UInt32}


def credit(served: Iterable[pl.DataFrame], events: pl.DataFrame) -> pl.DataFrame:
    """For each `GROUP`, its `lists`, and how many of them were `clicked`: credited with an event.

    An event goes to the list of its `request_id` that has its item or, if there is none, to the last list that showed
    its item to its user. `served` comes in order of time, some lists at a time.
    """
    events = events.sort("time").with_row_index("event")
    totals, claims, count = [pl.DataFrame(schema=_TOTALS)], [], 0
    for lists in filter(len, served):
        lists, count = lists.with_row_index("list", count), count + len(lists)
        totals.append(lists.group_by(GROUP).agg(lists=pl.len(), clicked=pl.lit(0, pl.UInt32)))
        near = events.filter(pl.col("time").is_between(lists["time"][0], lists["time"][-1] + WINDOW))
        named = events.filter(pl.col("request_id").is_in(lists["request_id"].unique().implode()))
        claims.append(_claims(lists, named, near).join(lists.select("list", *GROUP), on="list"))
    if claims:
        best = pl.concat(claims).sort("strength", "list").unique("event", keep="last").unique("list")
        totals.append(best.group_by(GROUP).agg(lists=pl.lit(0, pl.UInt32), clicked=pl.len()))
    return pl.concat(totals).group_by(GROUP).sum()


def _claims(lists: pl.DataFrame, named: pl.DataFrame, near: pl.DataFrame) -> pl.DataFrame:
    shown = lists.select("list", "time", "request_id", "user", item="items").explode("item")
    # A guest's events may carry another ID than their request did.
    named = named.join(shown, on=("request_id", "item"), suffix="_shown")
    named = named.select("event", "list", strength=1 + pl.col("user").eq_missing(pl.col("user_shown")).cast(pl.Int32))
    latest = near.join_asof(
        shown.drop_nulls("user"), on="time", by=("user", "item"), tolerance=WINDOW, check_sortedness=False
    )
    return pl.concat([named, latest.drop_nulls("list").select("event", "list", strength=pl.lit(0, pl.Int32))])
