"""Models that learn from order, on a log where nothing else tells the answer."""

from datetime import timedelta
from functools import cache

import polars as pl
import pytest
from planted import START, box_sets, events, write_project

from thawline.models.base import LogShape
from thawline.models.registry import MODELS
from thawline.serving import load
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.warehouse.encoding.encoded import EncodedState

QUICK = {"sasrec": {"epochs": 5, "dimensions": 16, "length": 8, "learning_rate": 0.02}, "blend": {"trees": 10}}


@cache
def loaded(name):
    encoded = EncodedState.fit(box_sets())
    return LoadedModel("shows", name, 1, Fitted.of(encoded, MODELS[name](**QUICK[name]).fit(encoded.dataset())))


def after(name, minutes_by_episode):
    now = START + timedelta(days=40)
    clicks = [
        {"user": "new", "item": f"episode-{episode}", "time": (now + timedelta(minutes=minute)).isoformat()}
        for episode, minute in minutes_by_episode
    ]
    return loaded(name).recommend(["new"], k=3, events=clicks)


@pytest.mark.parametrize("name", QUICK)
def test_the_latest_click_decides_what_comes_next(name):
    assert after(name, [(7, 0), (20, 1), (21, 2)])["item"][0] == "episode-22"
    assert after(name, [(20, 0), (6, 1), (7, 2)])["item"][0] == "episode-8"


@pytest.mark.parametrize("name", QUICK)
def test_clicks_of_one_instant_have_no_order(name):
    assert after(name, [(7, 0), (20, 0)]).equals(after(name, [(20, 0), (7, 0)]))


@pytest.mark.parametrize(
    ("rows", "steps", "reason"), [(8_000, 1_000, "few steps"), (80_000, 8_000, "baskets"), (8_000, 8_000, None)]
)
def test_sasrec_is_a_default_only_for_a_log_of_sequences(rows, steps, reason):
    found = MODELS["sasrec"]().reason_to_skip(LogShape(rows=rows, users=1_000, steps=steps))
    assert reason in found if reason else found is None


def test_guests_teach_what_goes_together_and_get_no_list(home, thawline, tmp_path):
    tables = box_sets()
    models = {"blend": {"without": ["kper", "agnn", "sasrec", "ease"], "trees": 5}}
    project = write_project(tmp_path, tables, models=models, interactions={"session": "visit"}, split={"kind": "last"})
    log = tables.interactions.select("item", "time", visit="user", user=pl.when(user="viewer-0").then("user"))
    log.write_csv(tmp_path / "log.csv")
    assert "next item" in thawline("run", project).out
    assert set(thawline("recommend", project).table["user"]) == {"viewer-0"}
    answer = load("records").recommend(["new"], k=1, events=[{"user": "new", "item": "episode-7"}])
    assert answer["item"].item() == "episode-8"


def test_a_blend_with_no_network_still_has_item_vectors():
    fitted = loaded("blend").fitted.knowing(pl.Series(["a new episode"]))
    assert len(fitted.scorer.item_vectors()) == len(fitted.encoded.items.ids)


@pytest.mark.parametrize(("recency", "heeds_order"), [(0.5, True), (0, False)])
def test_kper_weighs_later_clicks_more(recency, heeds_order):
    encoded = EncodedState.fit(box_sets())
    scorer = MODELS["kper"](epochs=3, dimensions=16, recency=recency).fit(encoded.dataset())

    def lead_of_episode_8(*episodes):
        times = [START, START + timedelta(minutes=1)]
        clicks = events([("new", f"episode-{each}") for each in episodes], time=times)
        scores = scorer.scores(encoded.queries(pl.Series(["new"]), events=clicks), slice(None))[0]
        by_item = dict(zip(encoded.items.ids, scores, strict=True))
        return by_item["episode-8"] - by_item["episode-21"]

    assert (lead_of_episode_8(20, 7) > lead_of_episode_8(7, 20)) == heeds_order
