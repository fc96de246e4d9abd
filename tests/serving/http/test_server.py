"""A real server on loopback, while the model behind it is promoted, refreshed and erased from."""

import threading
from dataclasses import replace
from pathlib import Path

import polars as pl
import pytest
from observe import ask, eventually, files_that_mention, served
from planted import events, stocked_shop, two_genres

from thawline.serving import load
from thawline.serving.batch import batch_path
from thawline.serving.registry.versions import Registry
from thawline.warehouse.storage.forgotten import Forgotten


def export(folder, tables=None, sold_out=("jazz-0",), **settings):
    return stocked_shop(folder, tables or two_genres(), dict.fromkeys(sold_out, 0), **settings)


@pytest.mark.server
def test_four_routes_agree_and_no_request_fails_while_the_model_changes(home, thawline, tmp_path):
    project = export(tmp_path)
    thawline("run", project)
    first, floor = Registry("records").find().number, Registry("records").resolve(model="popularity").number

    with served(project) as client:
        in_python = load("records").recommend(["jazz-fan-0"])["item"].to_list()
        assert "jazz-0" not in in_python
        assert thawline("recommend", project, "--user", "jazz-fan-0").table["item"].to_list() == in_python
        assert (
            pl.read_parquet(batch_path("records"), glob=False).filter(user="jazz-fan-0")["item"].to_list() == in_python
        )
        assert [row["item"] for row in ask(client, users=["jazz-fan-0"])["results"]] == in_python

        described = client.get("/openapi.json").json()["paths"]
        for path in ("/recommend", "/predict", "/similar"):
            example = described[path]["post"]["requestBody"]["content"]["application/json"]["example"]
            assert client.post(path, json=example).json()["results"]

        answers, done = [], threading.Event()

        def keep_asking():
            while not done.wait(0.005) and len(answers) < 20_000:
                answers.append(client.post("/recommend", json={"users": ["metal-fan-1"]}))

        askers = [threading.Thread(target=keep_asking) for _ in range(2)]
        for asker in askers:
            asker.start()
        try:
            thawline("promote", project, floor)
            eventually(lambda: ask(client, users=["x"])["version"] == floor)
            assert ask(client, users=["x"], alias=str(first))["model"] == "ease"

            tables = two_genres()
            launch = pl.DataFrame({"item": ["launch"], "title": ["L"], "genre": ["jazz"]})
            rush = events([(f"visitor-{n}", "launch") for n in range(100)])
            later = replace(
                tables, items=pl.concat([tables.items, launch]), interactions=pl.concat([tables.interactions, rush])
            )
            thawline("refresh", export(tmp_path, later, sold_out=in_python[:1]))
            eventually(lambda: ask(client, users=["x"])["results"][0]["item"] == "launch")
            assert ask(client, users=["visitor-1"])["results"][0]["item"] != "launch"

            thawline("promote", project, first)
            eventually(lambda: ask(client, users=["x"])["version"] == first)
            assert in_python[0] not in [row["item"] for row in ask(client, users=["x"], k=50)["results"]]
        finally:
            done.set()
            for asker in askers:
                asker.join()
        assert {answer.status_code for answer in answers} == {200}
        assert {answer.json()["version"] for answer in answers} == {first, floor}
        assert len(Registry("records").versions()) == 2

        Path("gone.csv").write_text("user\njazz-fan-0\n")
        thawline("forget", project, "--users", "gone.csv")
        eventually(lambda: ask(client, users=["jazz-fan-0"])["results"][0]["route"] == "popular")
        assert client.get("/health", headers={"Host": "elsewhere.example"}).status_code == 400


@pytest.mark.server
def test_bad_requests_get_a_4xx_that_names_the_field(home, thawline, tmp_path):
    project = export(tmp_path)
    thawline("run", project)
    assert "THAWLINE_TOKEN" in thawline("serve", project, "--host", "0.0.0.0", status=2).err
    with served(project, token="secret") as client:
        assert client.post("/recommend", json={"users": ["x"]}).status_code == client.get("/metrics").status_code == 401
        client.headers["Authorization"] = "Bearer secret"
        bad = [
            ({}, 422, "users"),
            ({"users": ["x"], "k": 0}, 422, "k"),
            ({"users": ["x"] * 1001}, 422, "users"),
            ({"users": ["x"] * 1000, "k": 1000}, 422, "users"),
            ({"users": [{"name": "x"}]}, 422, "user"),
            ({"users": [{}]}, 422, "users"),
            ({"users": ["x"], "at": "0001-01-01T00:00:00+14:00"}, 422, "at"),
            ({"users": ["x"], "colour": 1}, 422, "colour"),
            ({"users": ["x"], "where": "1=1"}, 422, "where"),
            ({"users": ["x"], "where": [{"column": "nope", "value": 1}]}, 422, "nope"),
            ({"users": ["x"], "where": [{"column": "genre", "op": "in", "value": 1}]}, 422, "where"),
            ({"users": ["x"], "events": [{"user": "x"}]}, 422, "item"),
            ({"users": ["x"], "alias": "nope"}, 404, "alias"),
            ({"users": ["x" * 3_000_000]}, 413, "body"),
        ]
        for question, status, field in bad:
            answer = client.post("/recommend", json=question)
            assert (answer.status_code, field in answer.json()["detail"]) == (status, True), answer.text
        as_json = {"Content-Type": "application/json"}
        for body in (b"{", b"\xff", b'{"users": ["\\ud800"]}', b"[" * 100_000, b'{"users": [{"user": NaN}]}'):
            assert 400 <= client.post("/recommend", content=body, headers=as_json).status_code < 500

        new = {"items": [{"item": 7, "genre": "jazz"}]}
        answer = ask(client, users=[{"user": "007", "club": "jazz"}, 8], among=[7], explain=True, **new)
        assert [(row["user"], row["item"]) for row in answer["results"]] == [("007", "7"), ("8", "7")]
        nearest = client.post("/similar", json={"item": 7, "k": 3, **new}).json()["results"]
        assert [row["similar"][:4] for row in nearest] == ["jazz"] * 3
        scores = client.post(
            "/predict", json={"pairs": [{"user": "jazz-fan-0", "item": f"{genre}-1"} for genre in ("jazz", "metal")]}
        )
        assert scores.json()["results"][0]["score"] > scores.json()["results"][1]["score"]
        assert 'thawline_requests_total{path="/similar",status="200"} 1.0' in client.get("/metrics").text
        assert "/predict" in client.get("/openapi.json").json()["paths"]


def test_forgotten_users_leave_every_file_and_every_later_run(home, thawline, tmp_path):
    tables = two_genres()
    secret = pl.when(pl.col("user") == "jazz-fan-158").then(pl.lit("secret society")).otherwise("club")
    project = export(
        tmp_path, replace(tables, users=tables.users.with_columns(club=secret)), models={"agnn": {"epochs": 2}}
    )
    log = project.with_name("log.csv")
    log.write_text(log.read_text() + "jazz-fan-158,\n")
    thawline("run", project)
    thawline("refresh", project)
    assert len(files_that_mention(home, "jazz-fan-158")) > 10
    others = load("records", model="agnn").recommend(["jazz-fan-0", "metal-fan-1"])
    code = load("records", model="agnn").fitted.encoded.encoder.vocabulary.users.index_of("jazz-fan-158")

    Path("gone.csv").write_text("user\njazz-fan-158\n")
    assert set(thawline("forget", project, "--users", "gone.csv").table["model"]) == {"popularity", "agnn"}
    Path("typo.csv").write_text("user\njazz-fan-0.0\n")
    assert "never knew 1 of the IDs" in thawline("forget", project, "--users", "typo.csv").err
    assert files_that_mention(home, "jazz-fan-158") == files_that_mention(home, "secret society") == []
    after = load("records", model="agnn")
    assert after.fitted.scorer.user_describer.trained[[code]].nnz == 0
    assert after.recommend(["jazz-fan-0", "metal-fan-1"]).equals(others)
    assert set(after.recommend(["jazz-fan-158"])["route"]) == {"popular"}

    assert "8 left out (forgotten)" in thawline("run", project).err
    assert files_that_mention(home, "jazz-fan-158") == []


def test_a_version_answers_from_the_newer_of_its_own_catalogue_and_the_live_one(home, thawline, tmp_path):
    def on_offer(version):
        return set(load("records", version).recommend(["x"], k=50)["item"])

    thawline("run", export(tmp_path, sold_out=["jazz-0"]))
    first = Registry("records").find().number
    thawline("run", export(tmp_path, sold_out=["jazz-1"]), "--no-promote")
    second = Registry("records").resolve(model="ease").number
    assert (on_offer(first) - on_offer(second), on_offer(second) - on_offer(first)) == ({"jazz-1"}, {"jazz-0"})
    thawline("run", export(tmp_path, sold_out=["jazz-1"]))
    thawline("run", export(tmp_path, sold_out=["jazz-0"]))
    assert on_offer(first) == on_offer(second)
    assert "jazz-0" not in on_offer(second)


def test_a_forgotten_id_takes_no_other_users_cell_with_it(home):
    forgotten = Forgotten.add(["1"])
    users = pl.DataFrame({"user": ["1", "2"], "interests": [["5"], ["1", "5"]]})
    assert forgotten.drop_from(users).rows() == [("2", ["1", "5"])]
    rejects = pl.DataFrame({"cells": ['{"user": "1", "rating": "x"}', '{"user": "2", "rating": "1"}']})
    assert forgotten.drop_rejects(rejects).equals(rejects.tail(1))
