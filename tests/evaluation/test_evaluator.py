from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
from planted import START, box_sets, events, two_genres

from thawline.evaluation.evaluator import Evaluator
from thawline.evaluation.metrics import PerUser
from thawline.evaluation.report import Report, SliceReport
from thawline.evaluation.selection import GateSettings, choose, compare, gate
from thawline.evaluation.slices import USER_GROUPS
from thawline.evaluation.timeline import Timeline
from thawline.models.simple.ease import Ease
from thawline.models.simple.popularity import Popularity
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.splits import Split, SplitSettings


def prepared(tables, **settings):
    split = Split.make(tables.interactions, SplitSettings(**settings))
    return EncodedState.fit(tables.with_rows(split.part("train")), split.rows["item"].unique()), split


def recalls(*values):
    return PerUser(np.array(values, float), np.ones(len(values)))


def compute_expected_recall(slice_name, hits, split):
    is_weighted = split.kind == "mixed" and slice_name in ("all", "known_users")
    weight = pl.col("traffic_weight")
    hits = hits.with_columns(traffic_weight=1 - 0.9 * is_weighted * (pl.col("new_user") | pl.col("new_item")))
    by_user = hits.group_by("user").agg(
        recall=(weight * pl.col("rank").is_not_null()).sum() / weight.sum(), weight=1 - (1 - weight).log().sum().exp()
    )
    return np.average(by_user["recall"], weights=by_user["weight"])


def test_figures_equal_those_of_the_served_lists_and_repeat_exactly():
    encoded, split = prepared(two_genres(users=400, albums=60), new=0.3)
    scorer, evaluator = Ease().fit(encoded.dataset()), Evaluator.of(encoded, split, "test")
    report, test = evaluator.evaluate(scorer), split.part("test")
    model = LoadedModel("records", "ease", 1, Fitted.of(encoded, scorer).with_unclicked())
    answers = {
        "all": test,
        "known_users": test.filter(~pl.col("new_user")),
        "warm": test.filter(~pl.col("new_user"), ~pl.col("new_item")),
        "new_users": test.filter("new_user"),
        "new_items_in_catalogue": test.filter(~pl.col("new_user"), "new_item"),
    }
    for name, rows in answers.items():
        hits = rows.join(model.recommend(rows["user"].unique()), on=["user", "item"], how="left")
        expected = compute_expected_recall(name, hits, split)
        assert (report.slices[name].users, report.slices[name].rows) == (rows["user"].n_unique(), len(rows))
        assert report.slices[name].figures["recall_at_10"] == pytest.approx(expected, abs=0.01)
    assert sum(report.slices[name].users for name in USER_GROUPS) == report.slices["known_users"].users
    assert report.slices["new_items"].headline.value > report.slices["new_items_in_catalogue"].headline.value
    assert [part.figures for part in evaluator.evaluate(scorer).slices.values()] == [
        part.figures for part in report.slices.values()
    ]


def test_a_new_users_first_clicks_are_history_and_never_answers():
    encoded, split = prepared(two_genres(), kind="users")
    evaluator = Evaluator.of(encoded, split, "test")
    few = evaluator.slices["few_clicks"]
    assert set(np.bincount(few.queries.events.user)) == {3}
    assert set(np.bincount(few.answers.user)) == {5}
    assert not len(evaluator.slices["new_users"].queries.events)


def test_nothing_after_the_cut_reaches_training_or_validation():
    tables = two_genres(timed=True)
    late = events([(f"jazz-fan-{2 * n}", "late hit") for n in range(50)], time=START + timedelta(days=40))
    encoded, split = prepared(tables.with_rows(pl.concat([tables.interactions, late])))
    assert "late hit" not in Evaluator.of(encoded, split, "validation").item_ids
    assert encoded.dataset().events.time.max() * 86_400 < split.part("validation")["time"].min().timestamp()


def test_a_small_slice_says_too_few_and_has_no_vote():
    parts = {"warm": recalls(*[0.2] * 400), "new_items": recalls(*[0.5] * 100), "new_users": recalls(*[1] * 19)}
    report = Report("ranking", {name: SliceReport(len(part.counts), 0, part, {}) for name, part in parts.items()})
    assert report.describe("new_users") == "too few"
    assert report.selection_score == pytest.approx((2 * 0.2 + 0.5) / 3)


def report_of(task="ranking", **parts):
    return Report(task, {name: SliceReport(len(part.counts), 0, part, {}) for name, part in parts.items()})


VALUES = np.random.default_rng(0).random(300) / 2


@pytest.mark.parametrize(
    ("overall", "new_users", "worse"),
    [(1, 1, []), (0.98, 1, []), (0.5, 1, ["all"]), (1, 0.5, ["new_users"]), (1.3, 0.5, []), (2, 2, [])],
)
def test_the_gate_stops_only_a_candidate_that_is_clearly_worse(overall, new_users, worse):
    champion = report_of(all=recalls(*VALUES), new_users=recalls(*VALUES[:60]))
    candidate = report_of(all=recalls(*VALUES * overall), new_users=recalls(*VALUES[:60] * new_users))
    assert gate(candidate, champion, GateSettings())[1] == worse


def test_one_hit_that_many_users_shared_at_one_moment_is_no_clear_lead():
    moments = np.repeat(np.arange(10), 30)
    lucky, other = recalls(*(moments == 0)), recalls(*(np.arange(300) % 60 == 0))
    assert compare("all", lucky, other).low > 0
    assert compare("all", replace(lucky, moments=moments), other).low < 0


def test_the_gate_takes_a_larger_error_as_worse():
    low, high = (report_of("rating", all=PerUser(np.full(50, error), np.ones(50), True)) for error in (1.0, 1.2))
    assert (gate(high, low, GateSettings())[1], gate(low, high, GateSettings())[1]) == (["all"], [])


@pytest.mark.parametrize(
    ("preferred", "chosen"),
    [([], "best"), (["close"], "close"), (["far", "close"], "close"), (["far"], "best"), (["best", "close"], "best")],
)
def test_a_preferred_model_is_chosen_unless_another_clearly_beats_it(preferred, chosen):
    figures = {"far": VALUES / 2, "best": VALUES, "close": VALUES[::-1] - 0.001}
    # The cold slices have no vote.
    reports = {name: report_of(all=recalls(*each), new_users=recalls(*1 - each)) for name, each in figures.items()}
    assert choose(reports, dict.fromkeys(preferred, "preferred")).model == chosen


@pytest.mark.parametrize(("strangers", "chosen"), [(len(VALUES), "blend"), (2, "popularity")])
def test_a_small_win_for_strangers_does_not_outweigh_being_deaf_to_their_clicks(strangers, chosen):
    reports = {
        "popularity": report_of(all=recalls(*VALUES / 5), few_clicks=recalls(*VALUES[:strangers] / 5)),
        "blend": report_of(all=recalls(*VALUES / 10), few_clicks=recalls(*VALUES[:strangers])),
    }
    assert choose(reports, {"blend": "preferred"}).model == chosen


@pytest.mark.parametrize("model", [Ease(), Popularity(half_life=1.0)], ids=["ease", "popularity"])
@pytest.mark.parametrize("settings", [{}, {"test": "3d"}])
def test_by_time_each_user_gets_what_serving_gives_with_every_earlier_row_live(model, settings):
    tables = two_genres(users=300, timed=True)
    encoded, split = prepared(tables, **settings)
    scorer, evaluator = model.fit(encoded.dataset()), Evaluator.of(encoded, split, "test")
    everyone, recall = evaluator.slices["all"], evaluator.overall(scorer).each()
    assert sorted(everyone.users) == sorted(split.part("test")["user"].unique())
    steps = Timeline.moving(encoded, split.part("validation"), split.part("test")).rows
    for step in np.unique(everyone.moments):
        state = encoded.state.advanced(steps.filter(pl.col("step") < step))
        served = LoadedModel("records", "any", 1, Fitted.of(encoded, scorer).following(state))
        users = everyone.users.filter(everyone.moments == step)
        answers = steps.filter(pl.col("user").is_in(users.implode()), step=step)
        hits = answers.join(served.recommend(users), on=["user", "item"], how="left")
        by_user = hits.group_by("user").agg(pl.col("rank").is_not_null().mean())["rank"]
        assert recall[everyone.moments == step].mean() == pytest.approx(by_user.mean())


def test_by_time_popularity_follows_a_hit_that_came_after_training():
    tables = two_genres(timed=True)
    rows = [(f"reader-{number}", "late hit") for number in range(400)]
    late = events(rows, time=[START + timedelta(days=40, minutes=number) for number in range(400)])
    encoded, split = prepared(tables.with_rows(pl.concat([tables.interactions, late])))
    assert Evaluator.of(encoded, split, "test").overall(Popularity().fit(encoded.dataset())).value == 1


@pytest.mark.parametrize("kind", ["mixed", "clicks", "users", "items"])
def test_a_split_by_hash_asks_for_each_held_out_row_once_and_gets_what_serving_gives(kind):
    encoded, split = prepared(two_genres(users=300, timed=True), kind=kind)
    scorer = Ease().fit(encoded.dataset())
    model = LoadedModel("records", "ease", 1, Fitted.of(encoded, scorer).with_unclicked())
    slices, held_out = Evaluator.of(encoded, split, "test").evaluate(scorer).slices, split.part("test")
    for name, is_new in (("known_users", False), ("new_users", True)):
        answers = held_out.filter(new_user=is_new)
        assert (slices[name].rows if name in slices else 0) == len(answers)
        if len(answers):
            lists = model.recommend(answers["user"], k=100).filter(pl.col("rank") <= 10)
            expected = compute_expected_recall(name, answers.join(lists, on=["user", "item"], how="left"), split)
            assert slices[name].figures["recall_at_10"] == pytest.approx(expected, abs=0.02)  # but for ties


def test_two_nights_of_a_model_that_cannot_tell_new_items_apart_tie_on_them():
    tables = two_genres(users=400, albums=100)
    tonight, split = prepared(tables, new=0.4)
    earlier = EncodedState.fit(two_genres().with_rows(split.part("train").head(300)), split.rows["item"].unique())
    ours, theirs = (
        Evaluator.of(EncodedState.of(encoded.encoder, tonight.state), split, "validation").summarize(
            Ease().fit(encoded.dataset())
        )
        for encoded in (tonight, earlier)
    )
    assert ours.slices["new_items"].headline.value == theirs.slices["new_items"].headline.value


@pytest.mark.parametrize("seed", range(4))
def test_a_model_that_cannot_tell_new_items_apart_scores_as_chance_even_when_one_is_a_hit(seed):
    tables = two_genres(users=400, albums=100)
    encoded, split = prepared(tables, kind="items", seed=seed)
    launches = split.part("test")["item"].unique().sort()
    rush = events([(user, launches[0]) for user in tables.users["user"]])
    evaluator = Evaluator.of(encoded, split, "test", pl.concat([split.part("test").select(rush.columns), rush]))
    recall = evaluator.summarize(Ease().fit(encoded.dataset())).slices["new_items"].headline.value
    assert recall == pytest.approx(10 / len(launches), abs=0.06)


@pytest.mark.parametrize("kind", ["time", "last"])
def test_the_next_item_is_asked_for_with_all_earlier_clicks_and_no_later_one(kind):
    tables = box_sets()
    encoded, split = prepared(tables, kind=kind)
    evaluator = Evaluator.of(encoded, split, "test")
    part, items = evaluator.slices["next_item"], evaluator.item_ids
    assert len(part.users) == len(part.answers) == split.part("test")["user"].n_unique()
    for row, user in enumerate(part.users):
        watched = tables.interactions.filter(user=user).sort("time")["item"].to_list()
        known = set(items[part.queries.events.item[part.queries.events.user == row]])
        assert known == set(watched[: len(known)]) != set()
        assert items[part.answers.item[part.answers.user == row]].to_list() == [watched[len(known)]]
        assert kind == "time" or len(known) == len(watched) - 1
