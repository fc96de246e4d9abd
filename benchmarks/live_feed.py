"""Four weeks of CI&T's Deskdrop feed against a real server: ask for a user's ten articles, then post what they read.

python benchmarks/live_feed.py DATA

The figure is the share of a user's first events on an article that were in the list. An article's own first event,
with which it is posted, is not scored. Then the same rows go into the files, and the two states are compared.
"""

import asyncio
import os
import shutil
import sys
import tempfile
from datetime import UTC, datetime
from pathlib import Path

import httpx
import numpy as np
import polars as pl
from releases import Release
from servers import serving

from thawline.serving import load

START, END = (int(datetime(2016, 8, day, tzinfo=UTC).timestamp()) for day in (1, 29))
HALF_LIFE = 7_200  # seconds, of the trending list
PROJECT = """name: feed
interactions: {path: log.csv, user: user, item: item, time: time}
items: {path: items.csv, id: item, text: [title]}
"""


def export(folder: Path, log: pl.DataFrame, titles: pl.DataFrame) -> Path:
    log.write_csv(folder / "log.csv")
    titles.join(log, on="item", how="semi").write_csv(folder / "items.csv")
    (folder / "project.yaml").write_text(PROJECT)
    return folder / "project.yaml"


def replay(client: httpx.Client, log: pl.DataFrame, titles: pl.DataFrame) -> None:
    rows, hits = {row["item"]: row for row in titles.to_dicts()}, []
    heat, had = dict[str, float](), dict[str, set[str]]()  # an article's heat is the log2 of its decayed readers
    for event in log.to_dicts():
        user, item, time = event.values()
        own = had.setdefault(user, set())
        if time >= START:
            if item in heat and item not in own:
                ours = [row["item"] for row in client.post("/recommend", json={"users": [user]}).json()["results"]]
                hits.append((item in ours, item in sorted(heat.keys() - own, key=heat.__getitem__)[-10:]))
            launch = [rows[item]] if item not in heat and item in rows else []
            client.post("/events", json={"events": [event], "items": launch}).raise_for_status()
        if item not in own:
            heat[item] = np.logaddexp2(heat.get(item, -np.inf), time / HALF_LIFE)
        own.add(item)
    ours, trending = 100 * np.mean(hits, axis=0)
    print(f"Hit rate at 10 on {len(hits):,} events: {ours:.1f}. The trending list: {trending:.1f}.")


def lists_from(home: Path) -> pl.DataFrame:
    os.environ["THAWLINE_HOME"] = str(home)
    return load("feed").recommend()


async def main(data: Path) -> None:
    log = pl.read_csv(data / "deskdrop/users_interactions.csv", infer_schema=False)
    log = log.select(user="personId", item="contentId", time=pl.col("timestamp").cast(int))
    log = log.filter(pl.col("time") < END).sort("time", "user", "item")
    titles = pl.read_csv(data / "deskdrop/titles.csv", infer_schema=False).select(item="contentId", title="title")
    titles = titles.unique("item", keep="first")
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        release = Release(folder / "home")
        release.start("run", export(folder, log.filter(pl.col("time") < START), titles)).wait()
        async with serving(release, project="feed") as server:
            with httpx.Client(base_url=f"http://127.0.0.1:{server.port}", trust_env=False, timeout=60) as client:
                replay(client, log, titles)
            posted = lists_from(shutil.copytree(server.home, folder / "posted"))
        release.start("refresh", export(folder, log, titles)).wait()
        same = posted.join(lists_from(release.home), on=["user", "rank", "item"])
        gap = (same["score"] - same["score_right"]).abs().max()
        print(f"{len(same):,} of {len(posted):,} places are the same from files, with scores at most {gap:.1g} apart.")


if __name__ == "__main__":
    asyncio.run(main(Path(sys.argv[1])))
