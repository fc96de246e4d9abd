"""Replays MIND's last day hour by hour: the champion frozen at midnight, refreshed hourly, and three-hour popularity.

python benchmarks/news_replay.py MIND_FOLDER [thawline run's options]

It counts the clicks that were among the ten items given to their user at the start of their hour.
"""

import os
import subprocess
import sys
import tempfile
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import polars as pl

from thawline.serving import load
from thawline.serving.model import LoadedModel
from thawline.warehouse.ingest.interactions import read_interactions
from thawline.warehouse.ingest.nodes import read_nodes
from thawline.warehouse.sources import SOURCES

HOUR = timedelta(hours=1)
PROJECT = """\
name: news
interactions: {path: so_far.parquet, user: user, item: item, time: time}
items: {path: listed.parquet, id: item, attributes: [category, subcategory], text: [title]}
split: {kind: time, test: 1d}
batch: {k: 0}
"""


def caught(model: LoadedModel, clicks: pl.DataFrame) -> int:
    return len(clicks.join(model.recommend(clicks["user"].unique()), on=["user", "item"], how="semi"))


def main() -> None:
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(os.environ.get("THAWLINE_REPLAY", scratch))  # a folder of your own keeps the trained models
        os.environ["THAWLINE_HOME"] = str(folder / "home")
        SOURCES["mind"].prepare(Path(sys.argv[1]), folder)
        log, articles = (pl.read_parquet(folder / f"{name}.parquet") for name in ("interactions", "items"))
        midnight = log["time"].max().replace(hour=0, minute=0, second=0)
        log.filter(pl.col("time") < midnight).write_parquet(folder / "so_far.parquet")

        def listed(by: object) -> pl.DataFrame:
            """An article is in the catalogue once it has been shown or read."""
            read = log.filter(pl.col("time") < by)["item"].implode()
            return articles.filter((pl.col("published") < by) | pl.col("item").is_in(read))

        listed(midnight).write_parquet(folder / "listed.parquet")
        (folder / "project.yaml").write_text(PROJECT)
        if not (folder / "home").exists():
            subprocess.run(
                [Path(sys.executable).with_name("thawline"), "run", folder / "project.yaml", *sys.argv[2:]], check=True
            )

        frozen, totals = load("news"), dict.fromkeys(("clicks", "frozen", "refreshed", "three-hour popularity"), 0)
        state, counted_until = frozen.fitted.encoded.state, midnight
        for start in (midnight + hour * HOUR for hour in range(24)):
            past = log.filter(pl.col("time") < start)
            clicks = log.filter(pl.col("time").is_between(start, start + HOUR, "left"))
            if clicks.is_empty():
                continue
            items = read_nodes(frozen.schema, "item", listed(start)).rows
            rows = read_interactions(frozen.schema, past.filter(pl.col("time") >= counted_until), request=True).rows
            state, counted_until = replace(state.advanced(rows), catalogue=replace(state.catalogue, items=items)), start
            refreshed = frozen.fitted.following(state)
            hot = (
                past.filter(pl.col("time") >= start - 3 * HOUR)
                .group_by("item")
                .len()
                .sort("len", "item", descending=True)
            )
            totals["clicks"] += len(clicks)
            totals["frozen"] += caught(frozen, clicks)
            totals["refreshed"] += caught(replace(frozen, fitted=refreshed), clicks)
            totals["three-hour popularity"] += len(clicks.join(hot.head(10), on="item", how="semi"))
        print(f"The champion is {frozen.model}.", totals)


if __name__ == "__main__":
    main()
