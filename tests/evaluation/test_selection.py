"""Model selection on small catalogues, skewed catalogues, anonymous sessions and the mixed split."""

from dataclasses import asdict, replace

import numpy as np
import polars as pl
import pytest
from planted import box_sets, events, two_genres, write_project

from thawline.assets.training.warm_start import Lineage
from thawline.evaluation.evaluator import Evaluator
from thawline.evaluation.metrics import PerUser
from thawline.evaluation.report import Report, SliceReport
from thawline.evaluation.selection import GateSettings, choose, gate
from thawline.models.simple.ease import Ease
from thawline.models.simple.popularity import Popularity
from thawline.serving.registry.versions import Registry
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.splits import Split, SplitSettings, draw


def build_tables(pairs):
    tables = box_sets(users=1)
    schema = replace(tables.schema, interactions=replace(tables.schema.interactions, time=None))
    return replace(tables, schema=schema).with_rows(events(pairs))


def generate_bundle_pairs(bundle_count, user_count=400):
    """Each user has both items of one bundle."""
    return [(f"user-{user}", f"{kind}-{user % bundle_count}") for user in range(user_count) for kind in ("a", "b")]


def encode_training_rows(tables, settings):
    split = Split.make(tables.interactions, settings)
    return EncodedState.fit(tables.with_rows(split.part("train")), split.rows["item"].unique()), split


def find_hash_selected_item():
    """Return an item ID that the default mixed split's hash assigns to validation."""
    candidates = pl.DataFrame({"item": [f"hit-{index}" for index in range(200)]})
    return candidates.filter(draw(candidates, ("item",), "0 item").is_between(0.05, 0.1))["item"][0]


def build_report(**recalls):
    metrics = {name: PerUser(values, np.ones(len(values))) for name, values in recalls.items()}
    return Report("ranking", {name: SliceReport(len(m.counts), 0, m, {}) for name, m in metrics.items()})


@pytest.mark.parametrize(("bundle_count", "metric_name"), [(4, "Recall@1"), (9, "Recall@5"), (30, "Recall@10")])
def test_the_cutoff_separates_models_on_any_catalogue_size(bundle_count, metric_name):
    encoded, split = encode_training_rows(build_tables(generate_bundle_pairs(bundle_count)), SplitSettings())
    evaluator = Evaluator.of(encoded, split, "validation")
    scorers = {"popularity": Popularity().fit(encoded.dataset()), "ease": Ease().fit(encoded.dataset())}
    reports = {name: evaluator.summarize(scorer) for name, scorer in scorers.items()}
    assert choose(reports, {}).model == "ease"
    assert reports["ease"].headline_name == metric_name
    assert reports["popularity"].overall_score < 0.4
    full_report = evaluator.evaluate(scorers["ease"])
    assert full_report.slices["all"].figures[full_report.headline_key] == reports["ease"].headlines["all"].value


def test_requests_after_the_first_click_count_in_the_choice_and_in_the_gate():
    first_request = np.random.default_rng(0).random(200) / 4
    popularity = build_report(all=first_request * 1.2, few_clicks=first_request)
    ease = build_report(all=first_request, few_clicks=np.ones(200))
    assert choose({"popularity": popularity, "ease": ease}, {}).model == "ease"
    assert gate(ease, popularity, GateSettings())[1] == []
    assert "all" in gate(popularity, ease, GateSettings())[1]


def test_a_bestseller_is_not_held_out_whole_and_its_reassignment_prevents_a_warm_start():
    bestseller, pairs = find_hash_selected_item(), generate_bundle_pairs(30)
    before, after = (
        Split.make(events(pairs + [(f"user-{user}", bestseller) for user in range(buyer_count)]), SplitSettings())
        for buyer_count in (20, 300)
    )
    assert bestseller not in before.trained_items
    assert (after.rows.filter(item=bestseller)["part"] == "train").mean() > 0.6
    assert after.launches(pl.Series([bestseller])).is_empty()
    for earlier, later in ((before, after), (after, before)):
        assert later.find_reassigned_items(earlier.trained_items).to_list() == [bestseller]
        earlier_lineage = asdict(Lineage.begin("recipe", earlier))
        assert Lineage.begin("recipe", earlier).continuing(earlier_lineage, earlier)
        assert Lineage.begin("recipe", later).continuing(earlier_lineage, later) is None


@pytest.mark.parametrize("task", ["ranking", "rating"])
def test_all_matches_a_uniform_sample_of_the_same_rows(task):
    """The reference thins the rows of new users and items to the rate at which the split sampled the other rows."""
    encoded, split = encode_training_rows(two_genres(task, users=3_000, albums=40), SplitSettings(new=0.3))
    scorer = (Ease() if task == "ranking" else Popularity()).fit(encoded.dataset())
    rows = split.part("validation")
    if task == "rating":  # so that the errors on new items differ from the others
        rows = rows.with_columns(pl.col("rating") + 5 * pl.col("new_item"))
    sample = rows.filter(~(pl.col("new_user") | pl.col("new_item")) | (draw(rows, ("user", "item"), "sample") < 0.1))
    unweighted_split = Split(split.scan, SplitSettings(kind="clicks"))
    expected = Evaluator.of(encoded, unweighted_split, "validation", sample).evaluate(scorer).slices["all"].figures
    actual = Evaluator.of(encoded, split, "validation", rows).evaluate(scorer).slices["all"].figures
    for key in ("recall_at_10", "precision_at_10", "ndcg_at_10", "auc") if task == "ranking" else ("rmse", "mae"):
        assert actual[key] == pytest.approx(expected[key], rel=0.07), key


def test_the_gate_compares_with_a_champion_of_another_cutoff_and_another_bestseller(home, tmp_path, thawline):
    bestseller_pairs = [(f"user-{user}", find_hash_selected_item()) for user in range(60)]
    first_pairs = generate_bundle_pairs(4) + bestseller_pairs
    project = write_project(tmp_path / "export", build_tables(first_pairs))
    thawline("run", project)
    first_champion = Registry("records").resolve()
    assert (first_champion.model, first_champion.tags["metric"]) == ("ease", "Recall@1")

    # The catalogue grows, and the bestseller falls under 5% of the rows, so it is now held out whole.
    added_pairs = [(f"later-{user}", f"later-{item}") for user, item in generate_bundle_pairs(8, user_count=400)]
    launches = set(
        Split.make(events(added_pairs), SplitSettings(kind="items", ratios=(18, 1, 1))).rows.filter("new_item")["item"]
    )
    added_pairs = [(user, item) for user, item in added_pairs if item not in launches]
    write_project(tmp_path / "export", build_tables(first_pairs + added_pairs))
    thawline("run", project, "--accept-data")
    tags = Registry("records").resolve().tags
    assert tags["metric"] == "Recall@5"
    assert f"not clearly worse than {first_champion}" in tags["gate"]
    assert "new_items" not in tags["gate_figures"]  # the bestseller is the only new item, and its rows are left out
