"""Requests and posts are parsed as the project's files were."""

from datetime import UTC, datetime

import polars as pl
from planted import two_genres, write_project

from thawline.serving import load
from thawline.serving.live.journal import Journal
from thawline.serving.live.posts import read_post
from thawline.serving.live.stored_posts import posted_events
from thawline.serving.rows import are_clean_ids
from thawline.warehouse.storage.forgotten import Forgotten


def write_german_export(directory):
    """Write a log with day-first dates and float IDs, and a catalogue with decimal commas except in `kilos`."""
    tables = two_genres(timed=True)
    items = {"numbers": ["price", "kilos"], "available": "stock > 2"}
    project = write_project(directory, tables, interactions={"float_ids": True}, items=items, models={"popularity": {}})
    user_number = pl.col("user").str.extract(r"(\d+)$")
    item_number = pl.col("item").str.replace("jazz-", "1").str.replace("metal-", "2")
    log = tables.interactions.select(
        user_number + ".0", item_number + ".0", pl.col("time").dt.strftime("%d.%m.%Y %H:%M")
    )
    log.write_csv(directory / "log.csv")
    tables.users.with_columns(user_number).write_csv(directory / "users.csv")
    tables.knowledge.with_columns(head=tables.knowledge.select(item="head").select(item_number)["item"]).write_csv(
        directory / "knowledge.csv"
    )
    values = {"price": "25,50", "kilos": "0.75", "stock": "3,5", "list_price": "1.030,00"}
    tables.items.with_columns(item_number, **{name: pl.lit(value) for name, value in values.items()}).write_csv(
        directory / "items.csv"
    )
    return project


def test_requests_and_posts_use_the_number_date_and_id_formats_of_the_files(home, thawline, tmp_path):
    def build_item(item, value):
        numbers = dict.fromkeys(("price", "kilos", "stock", "list_price"), value)
        return {"item": item, "genre": "jazz", **numbers}

    def find_items(model, where, **rows):
        return set(model.recommend(["stranger"], k=50, where=where, **rows)["item"])

    project = write_german_export(tmp_path / "export")
    thawline("run", project)
    model = load("records")

    text, number = build_item("text", "1.299"), build_item("number", 2.125)
    for items in ([text], [number], [text, number]):
        names = {item["item"] for item in items}
        assert find_items(model, "price < 20", items=items) == names - {"text"}
        assert find_items(model, "list_price < 20", items=items) == names - {"text"}
        assert find_items(model, "kilos between 1 and 3", items=items) == names

    known_user = model.recommend(["15"], k=5, pin=["17"], exclude=["18"])
    assert model.recommend(["15.0"], k=5, pin=["17.0"], exclude=["18.0"]).equals(known_user)
    assert model.recommend(["stranger"], among=["17.0"])["item"].to_list() == ["17"]
    assert model.recommend(["stranger"], k=1, pin=["219.0"])["item"].to_list() == ["219"]
    assert model.similar("17.0").equals(model.similar("17"))
    assert not are_clean_ids(["15.0"])  # which would let the server skip the normalization

    event = {"user": "15.0", "item": "17.0", "time": "03.04.2025 10:00"}
    post = {"events": [event], "items": [text, number], "users": [{"user": "900.0", "club": "jazz"}]}
    Journal("records").append(read_post(model.fitted, post), Forgotten.load())
    assert posted_events("records").select("user", "item", "time").rows() == [
        ("15", "17", datetime(2025, 4, 3, 10, tzinfo=UTC))
    ]
    assert "900" in load("records").fitted.encoded.known_users()
    assert find_items(load("records"), "price < 20") == {"number"}
    thawline("refresh", project)
    assert find_items(load("records"), "price < 20") == {"number"}
    assert find_items(load("records"), "price > 1000") == {"text"}
