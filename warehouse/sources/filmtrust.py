"""FilmTrust: ratings of films, and whom each member trusts."""

from pathlib import Path

import polars as pl

from thawline.warehouse.sources.base import RawData
from thawline.warehouse.sources.raw import read_raw

RAW = RawData(
    title="FilmTrust",
    required=("ratings.txt", "trust.txt"),
    by_hand="https://guoguibing.github.io/librec/datasets.html",
)


def prepare(folder: Path, out: Path) -> None:
    files = RAW.find(folder)
    ratings = read_raw(files["ratings.txt"], ["user", "item", "rating"], separator=" ")
    ratings.unique(["user", "item"], keep="last", maintain_order=True).write_parquet(out / "interactions.parquet")
    trust = read_raw(files["trust.txt"], ["user", "friends", "strength"], separator=" ").drop("strength")
    # Everyone is in their own list, so that a member shares an attribute with each one whom they trust.
    named = pl.concat([trust, ratings.select("user", friends="user")]).unique().sort(pl.all())
    named.group_by("user", maintain_order=True).agg("friends").write_parquet(out / "users.parquet")
