"""What every model must do, on a log with times and on one without."""

from dataclasses import replace
from functools import cache

import numpy as np
import polars as pl
import pytest
from planted import START, events, shuffled, two_genres

from thawline.evaluation.evaluator import Evaluator
from thawline.models.baselines.ratings.base import RatingBaseline
from thawline.models.registry import MODELS, load_scorer
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.warehouse.dataset import UNKNOWN
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.graphs.pools import PoolSettings, with_pools
from thawline.warehouse.splits import Split, SplitSettings
from thawline.warehouse.state.live_state import LiveState
from thawline.warehouse.storage.arrays import save_arrays

pytestmark = pytest.mark.slow

QUICK_BASELINE = {"epochs": 5, "dimensions": 16, "batch_size": 256, "learning_rate": 0.03}
QUICK_ON_RATINGS = {"epochs": 3, "dimensions": 8, "learning_rate": 0.03}
QUICK = {
    "kper": {"epochs": 4, "dimensions": 16, "seeds": 8, "users_a_batch": 64, "learning_rate": 0.02},
    "agnn": {"epochs": 8, "dimensions": 16, "batch_size": 512, "learning_rate": 0.02},
    "sasrec": {"epochs": 3, "dimensions": 16, "length": 8, "learning_rate": 0.02},
    "blend": {"folds": 1, "trees": 10},
    **{name: QUICK_BASELINE for name, model in MODELS.items() if not model.is_default},
    **{name: QUICK_ON_RATINGS for name, model in MODELS.items() if issubclass(model, RatingBaseline)},
    "dropoutnet": QUICK_BASELINE | {"rank": 4, "learning_rate": 0.01},  # 16 factors would learn 40 items by heart
}
AS_IN_THE_PAPER = {
    "loss": "pointwise",
    "combine": "concatenate",
    "seed_mixing": "softmax",
    "target_attention": True,
    "own_embedding": False,
    "peer_share": 0.5,
    "sharpness": 0,
}
CASES = [(name, task) for name, model in MODELS.items() for task in model.tasks] + [("kper:paper", "ranking")]
NEW_ALBUMS = pl.DataFrame({"item": ["new-jazz", "new-metal"], "title": ["J", "M"], "genre": ["jazz", "metal"]})


@pytest.fixture(params=[False, True], ids=["untimed", "timed"])
def timed(request):
    return request.param


def config_of(case):
    name, _, form = case.partition(":")
    return MODELS[name](**QUICK.get(name, {}), **(AS_IN_THE_PAPER if form else {}))


def cases(condition):
    """Biases have no notion of taste, so the planted answers are not for them."""
    has_taste = [(name, task) for name, task in CASES if name not in ("popularity", "ridge")]
    return [(name, task) for name, task in has_taste if condition(config_of(name), task)]


def fit(case, tables, held_out=None):
    encoded, config = EncodedState.fit(tables, held_out), config_of(case)
    dataset = with_pools(encoded.dataset(), PoolSettings(percent=20))
    parts = {name: config_of(name).fit(dataset) for name in config.builds_on if dataset.task in MODELS[name].tasks}
    return Fitted.of(encoded, config.fit(dataset, parts=parts))


@cache
def loaded(case, task, timed):
    return LoadedModel("records", case, 1, fit(case, two_genres(task, timed=timed)))


def all_scores(fitted):
    users, items = (
        fitted.encoded.encoder.vocabulary.users.sort().head(12),
        np.argsort(fitted.encoded.items.ids.to_numpy()),
    )
    rows = np.repeat(np.arange(len(users)), len(items))
    return fitted.scorer.score(fitted.encoded.queries(users), rows, np.tile(items, len(users)))


def share_of_own_genre(answers):
    genre = pl.col("user").str.extract("(jazz|metal)")
    return answers.select(pl.col("item").str.contains(genre).mean()).item()


@pytest.mark.parametrize(("case", "task"), cases(lambda model, task: True))
def test_fans_get_their_own_genre(case, task, timed):
    assert share_of_own_genre(loaded(case, task, timed).recommend(k=3)) > 0.95


@pytest.mark.parametrize(("case", "task"), cases(lambda model, task: model.describes_new_items))
def test_new_item_reaches_the_fans_of_its_genre(case, task, timed):
    answers = loaded(case, task, timed).recommend(k=1, items=NEW_ALBUMS, among=NEW_ALBUMS["item"])
    assert share_of_own_genre(answers) > 0.95


@pytest.mark.parametrize(("case", "task"), cases(lambda model, task: model.describes_new_items and task == "ranking"))
def test_new_item_is_placed_by_its_triples_alone(case, task, timed):
    triples = [{"head": f"new-{genre}", "relation": "label", "tail": f"{genre}-label-1"} for genre in ("jazz", "metal")]
    answers = loaded(case, task, timed).recommend(k=1, knowledge=triples, among=NEW_ALBUMS["item"])
    assert share_of_own_genre(answers) > 0.9


@pytest.mark.parametrize(("case", "task"), cases(lambda model, task: model.uses_profiles))
def test_new_user_gets_the_genre_of_their_profile(case, task, timed):
    newcomers = pl.DataFrame({"user": ["new-jazz-fan", "new-metal-fan"], "club": ["jazz", "metal"]})
    answers = loaded(case, task, timed).recommend(newcomers, k=3)
    assert share_of_own_genre(answers) == 1
    assert set(answers["route"]) == {"profile"}


@pytest.mark.parametrize(("case", "task"), cases(lambda model, task: task == "ranking"))
def test_first_clicks_shape_the_answer_at_once(case, task, timed):
    clicks = [{"user": f"new-{genre}-fan", "item": f"{genre}-{n}"} for genre in ("jazz", "metal") for n in range(3)]
    answers = loaded(case, task, timed).recommend(["new-jazz-fan", "new-metal-fan"], k=3, events=clicks)
    assert share_of_own_genre(answers) == 1
    assert set(answers["route"]) == {"history"}
    assert answers.join(pl.DataFrame(clicks), on=["user", "item"]).is_empty()


@pytest.mark.parametrize(("case", "task"), CASES)
def test_empty_and_unseen_values_work_from_what_is_known(case, task, timed):
    model = loaded(case, task, timed)
    users = pl.DataFrame({"user": ["blank", "odd"], "club": [None, "polka"]})
    items = pl.DataFrame({"item": ["blank", "odd"], "title": [None, "O"], "genre": [None, "polka"]})
    answers = model.recommend(users, k=100, items=items)
    assert answers.group_by("user").agg(pl.col("item").n_unique())["item"].to_list() == [42, 42]
    assert answers["score"].is_finite().all()
    assert set(answers["route"]) == {"popular"}


@pytest.mark.parametrize(("case", "task"), CASES)
def test_same_scores_after_save_and_load(case, task, timed, tmp_path):
    fitted = loaded(case, task, timed).fitted
    save_arrays(fitted.scorer, tmp_path / "scorer")
    restored = replace(fitted, scorer=load_scorer(case.partition(":")[0], tmp_path / "scorer"))
    assert restored.scorer.config == fitted.scorer.config
    before, after = (all_scores(each.with_items(NEW_ALBUMS, None)) for each in (fitted, restored))
    np.testing.assert_array_equal(before, after)


@pytest.mark.parametrize(("case", "task"), CASES)
def test_a_batch_equals_its_single_rows(case, task, timed):
    model, users = loaded(case, task, timed), ["jazz-fan-0", "stranger", "metal-fan-1"]
    together = model.recommend(users, k=5)
    singly = pl.concat(model.recommend([user], k=5) for user in users)
    np.testing.assert_allclose(together["score"], singly["score"], atol=1e-4)
    np.testing.assert_allclose(together["score"], model.predict(together.select("user", "item"))["score"], atol=1e-4)


@pytest.mark.parametrize(("case", "task"), CASES)
def test_same_seed_gives_the_same_model_whatever_the_order_of_rows(case, task, timed):
    again = fit(case, shuffled(two_genres(task, timed=timed)))
    np.testing.assert_array_equal(all_scores(again), all_scores(loaded(case, task, timed).fitted))


@pytest.mark.parametrize(("case", "task"), CASES)
def test_held_out_rows_change_nothing_that_was_fitted(case, task, timed, tmp_path):
    tables, settings = two_genres(task, users=80, timed=timed), SplitSettings(new=0.3)
    split = Split.make(tables.interactions, settings)
    new_users, new_items = (split.rows.filter(f"new_{side}")[side].unique().implode() for side in ("user", "item"))
    is_trained = pl.col("part") == "train"
    if timed:  # the same times, so that the cut stays where it is
        kept = split.rows.with_columns(item=pl.when(is_trained).then("item").otherwise(pl.lit("jazz-0")))
    else:
        kept = split.rows.filter(is_trained | (pl.int_range(pl.len()) % 2 == 0))
    changed = replace(
        tables,
        interactions=kept.with_columns(rating=pl.when(is_trained).then("rating").otherwise(pl.col("rating") * 0 + 3)),
        users=tables.users.with_columns(
            club=pl.when(pl.col("user").is_in(new_users)).then(pl.lit("x")).otherwise("club")
        ),
        items=tables.items.with_columns(
            genre=pl.when(pl.col("item").is_in(new_items)).then(pl.lit("x")).otherwise("genre")
        ),
        knowledge=tables.knowledge.filter(~pl.col("head").is_in(new_items)),
    )
    for name, each in {"before": tables, "after": changed}.items():
        parts = Split.make(each.interactions, settings)
        fitted = fit(case, each.with_rows(parts.part("train")), parts.rows["item"].unique())
        save_arrays(fitted.scorer, tmp_path / name)  # every weight and, for AGNN, every pool
    assert (tmp_path / "before").read_bytes() == (tmp_path / "after").read_bytes()


@pytest.mark.parametrize(("case", "task"), CASES)
def test_held_out_nodes_score_the_same_in_evaluation_as_in_a_request(case, task, timed):
    tables = two_genres(task, users=80, timed=timed)
    split = Split.make(tables.interactions, SplitSettings(kind="mixed", new=0.4))
    fitted = fit(case, tables.with_rows(split.part("train")), split.rows["item"].unique())
    evaluator = Evaluator.of(fitted.encoded, split, "test")
    newcomers = evaluator.slices["new_users"]
    assert (newcomers.answers.item >= fitted.scorer.n_items).any()
    in_exam = fitted.scorer.with_items(evaluator.new_items).score(
        newcomers.queries, newcomers.answers.user, newcomers.answers.item
    )

    vocabulary = fitted.encoded.encoder.vocabulary
    ignorant = replace(
        tables.with_rows(split.part("train")),
        users=tables.users.filter(pl.col("user").is_in(vocabulary.users.implode())),
        items=tables.items.filter(pl.col("item").is_in(vocabulary.items.implode())),
        knowledge=tables.knowledge.clear(),
    )
    model = LoadedModel(
        "records", case, 1, Fitted.of(EncodedState.of(fitted.encoded.encoder, LiveState.of(ignorant)), fitted.scorer)
    )
    pairs = pl.DataFrame(
        {"user": newcomers.users[newcomers.answers.user], "item": evaluator.item_ids[newcomers.answers.item]}
    )
    in_request = model.predict(pairs, users=tables.users, items=tables.items, knowledge=tables.knowledge)
    np.testing.assert_allclose(in_request["score"], in_exam, atol=1e-4)


@pytest.mark.parametrize("case", [name for name, task in CASES if task == "ranking"])
def test_a_user_who_has_everything_gets_an_empty_list_even_with_no_side_tables(case, timed):
    tables = two_genres(users=40, albums=5, each=3, timed=timed)
    collector = events([("collector", item) for item in tables.items["item"]], time=START if timed else None)
    bare = replace(
        tables,
        schema=replace(tables.schema, users=None, items=None),
        interactions=pl.concat([tables.interactions, collector]),
        users=tables.users.clear(),
        items=tables.items.clear(),
        knowledge=tables.knowledge.clear(),
    )
    fitted = fit(case, bare)
    ranking = fitted.scorer.top_k(fitted.encoded.queries(pl.Series(["collector", "jazz-fan-0"])), k=50)
    assert (ranking.items != UNKNOWN).sum(axis=1).tolist() == [0, 7]
