"""Small generated data with an answer planted in it: everyone likes one of two genres, and their profile says which."""

from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import polars as pl
import yaml

from thawline.warehouse.schema import InteractionsTable, ItemsTable, NodesTable, Schema
from thawline.warehouse.tables import EVENT_COLUMNS, Tables

GENRES = ("jazz", "metal")
START = datetime(2025, 1, 1, tzinfo=UTC)


def events(rows, **columns):
    """Clean interactions from (user, item) pairs."""
    frame = pl.DataFrame(rows, schema={"user": pl.String, "item": pl.String}, orient="row")
    values = {"time": None, "rating": None, "weight": 1.0, "target": True, "hide": True} | columns
    return frame.with_columns(
        pl.Series(name, value if isinstance(value, list) else [value] * len(frame), EVENT_COLUMNS[name])
        for name, value in values.items()
    )


def two_genres(task="ranking", users=160, albums=20, each=8, timed=False):
    random = np.random.default_rng(0)
    pairs, ratings = [], []
    for user in range(users):
        liked, other = GENRES[user % 2], GENRES[1 - user % 2]
        heard = {liked: 5.0} | ({other: 1.0} if task == "rating" else {})
        for genre, rating in heard.items():
            pairs += [(f"{liked}-fan-{user}", f"{genre}-{album}") for album in random.choice(albums, each, False)]
            ratings += [rating] * each
    times = [START + timedelta(minutes=int(minute)) for minute in random.integers(60 * 24 * 30, size=len(pairs))]
    log = events(pairs, rating=ratings if task == "rating" else None, time=times if timed else None)
    schema = Schema(
        task=task,
        interactions=InteractionsTable(
            path="log.csv",
            user="user",
            item="item",
            rating="rating" if task == "rating" else None,
            time="time" if timed else None,
        ),
        users=NodesTable(path="users.csv", id="user", attributes=("club",)),
        items=ItemsTable(path="items.csv", id="item", name="title", attributes=("genre",)),
    )
    people = log.select("user").unique().sort("user").with_columns(club=pl.col("user").str.split("-").list.first())
    names = [(f"{genre}-{album}", genre, album) for genre in GENRES for album in range(albums)]
    catalogue = pl.DataFrame(
        [(item, f"Album {item}", genre) for item, genre, _ in names], ["item", "title", "genre"], orient="row"
    )
    knowledge = [(item, "label", f"{genre}-label-{album % 3}") for item, genre, album in names]
    knowledge += [(f"{genre}-label-{label}", "city", f"{genre}-city") for genre in GENRES for label in range(3)]
    return Tables(schema, log, people, catalogue, pl.DataFrame(knowledge, ["head", "relation", "tail"], orient="row"))


def box_sets(users=300, episodes=30, each=6):
    """Everyone watches some episodes in a row, a minute apart, so only order tells the next from the one before."""
    random = np.random.default_rng(0)
    starts = zip(random.integers(episodes, size=users), random.integers(60 * 24 * 30, size=users), strict=True)
    rows = [
        (f"viewer-{user}", f"episode-{(first + place) % episodes}", START + timedelta(minutes=int(minute) + place))
        for user, (first, minute) in enumerate(starts)
        for place in range(each)
    ]
    tables = two_genres(timed=True)
    log = events([row[:2] for row in rows], time=[row[2] for row in rows])
    schema = replace(tables.schema, users=None, items=None)
    return Tables(schema, log, tables.users.clear(), tables.items.clear(), tables.knowledge.clear())


def shuffled(tables):
    names = ("interactions", "users", "items", "knowledge")
    return replace(tables, **{name: getattr(tables, name).sample(fraction=1, shuffle=True, seed=1) for name in names})


def write_project(folder, tables, **settings):
    """The tables as CSV files, and the path of their project file."""
    folder.mkdir(parents=True, exist_ok=True)
    log = tables.schema.interactions
    roles = {role: role for role in ("user", "item", "time", "rating") if getattr(log, role)}
    tables.interactions.select(*roles).write_csv(folder / "log.csv")
    for name in ("users", "items", "knowledge"):
        getattr(tables, name).write_csv(folder / f"{name}.csv")
    project = {
        "name": "records",
        "task": tables.schema.task,
        "interactions": {"path": "log.csv", **roles},
        "users": {"path": "users.csv", "id": "user", "attributes": ["club"]},
        "items": {"path": "items.csv", "id": "item", "name": "title", "attributes": ["genre"]},
        "knowledge": {"path": "knowledge.csv"},
        "models": {"ease": {}},
    }
    project = {key: value for key, value in project.items() if len(getattr(tables, key, key))}
    for key, value in settings.items():
        project[key] = project[key] | value if key in ("interactions", "users", "items") else value
    (folder / "project.yaml").write_text(yaml.safe_dump(project))
    return folder / "project.yaml"


def stocked_shop(folder, tables=None, stock=None, **settings):
    """A project whose items are on offer while they are in stock. Each has 1, but for those that `stock` names."""
    tables = tables or two_genres(timed=True)
    items = tables.items.with_columns(stock=pl.col("item").replace_strict(stock or {"": 1}, default=1))
    return write_project(folder / "export", replace(tables, items=items), items={"available": "stock > 0"}, **settings)
