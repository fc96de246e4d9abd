"""A generated shop's log, as it stands after each day."""

from dataclasses import replace
from functools import cache

import polars as pl
from planted import events, two_genres

from thawline.warehouse.sources.demo import generate_shop


@cache
def shop_log():
    orders = generate_shop(orders_each=16).orders
    times = orders["ordered_at"]
    times = times.str.to_datetime(time_zone="UTC") if times.dtype == pl.String else times.dt.replace_time_zone("UTC")
    log = events(orders.select("customer_id", "sku").rows(), time=times.to_list())
    return log.with_columns(day=orders["day"], file=orders["day"].cast(pl.String).str.zfill(3))


@cache
def _tables():
    return two_genres()


def night(day, change=lambda rows: rows, days=(), one_file=False):
    """The export after `day`, with the rows of each of `days` changed."""
    log = shop_log().filter(pl.col("day") <= day)
    log = pl.concat([log.filter(~pl.col("day").is_in(list(days))), *(change(log.filter(day=each)) for each in days)])
    return replace(_tables(), interactions=log.with_columns(file=pl.lit("all")) if one_file else log)
