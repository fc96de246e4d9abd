"""The social baselines read the users' `friends` lists as a graph."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from planted import two_genres

from thawline.models.baselines.ratings.base import Reader
from thawline.models.registry import MODELS
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.schema import NodesTable


@pytest.fixture(scope="module")
def befriended():
    """Each fan is named by the one two places before, and so by nobody else: a friend is no shared attribute."""
    tables = two_genres("rating")
    genre, number = (pl.col("user").str.split("-fan-").list.get(place) for place in (0, 1))
    friend = pl.format("{}-fan-{}", genre, (number.cast(int) + 2) % 160)
    schema = replace(tables.schema, users=NodesTable(path="users.csv", id="user", lists={"friends": "|"}))
    return EncodedState.fit(
        replace(tables, schema=schema, users=tables.users.select("user", friends=pl.concat_list(friend)))
    )


def test_a_list_of_friends_names_trained_users(befriended):
    dataset, users = befriended.dataset(), befriended.encoder.vocabulary.users
    named = users.gather((dataset.user_attributes @ dataset.friends).indices)
    assert dict(zip(users, named, strict=True))["metal-fan-159"] == "metal-fan-1"
    assert not len(Reader.fit(dataset).users.shared)


def newcomers_ratings(encoded, name):
    """[the jazz fans' friend, the metal fans' friend] by [a jazz album, a metal album]"""
    scorer = MODELS[name](epochs=4, dimensions=8, learning_rate=0.03).fit(encoded.dataset())
    newcomers = pl.DataFrame({"user": ["a", "b"], "friends": ["jazz-fan-0|jazz-fan-2", "metal-fan-1|metal-fan-3"]})
    pairs = pl.DataFrame({"user": ["a", "a", "b", "b"], "item": ["jazz-1", "metal-1"] * 2})
    model = LoadedModel("records", name, 1, Fitted.of(encoded, scorer))
    return model.predict(pairs, users=newcomers)["score"].to_numpy().reshape(2, 2)


def test_a_newcomer_takes_after_their_friends(befriended):
    (jazz, metal), (other_jazz, other_metal) = newcomers_ratings(befriended, "diffnet")
    assert jazz > metal + 1
    assert other_metal > other_jazz + 1


@pytest.mark.parametrize(("name", "is_social"), [("danser", True), ("gcmc", False)])
def test_only_a_social_model_tells_two_newcomers_apart(befriended, name, is_social):
    first, second = newcomers_ratings(befriended, name)
    assert np.array_equal(first, second) != is_social


def test_an_erased_user_leaves_no_state_or_friends_behind(befriended):
    scorer = MODELS["danser"](epochs=1).fit(befriended.dataset()).without_users(np.array([3]))
    for state in scorer.user_states.values():
        assert np.flatnonzero(~state.any(axis=1)).tolist() == [3]
        assert not np.signbit(state[3]).any()
    assert np.flatnonzero(scorer.reader.friends.sum(axis=0) == 0).tolist() == [3]
    assert np.flatnonzero(scorer.reader.users.trained.sum(axis=1) == 0).tolist() == [3]


def test_an_erased_user_is_named_nowhere_in_the_vocabulary(befriended):
    before = befriended.encoder.vocabulary
    after = before.without_users(before.users == "jazz-fan-4")
    assert set(before.users) - set(after.users) == {"jazz-fan-4"}
    assert set(before.profile_values) - set(after.profile_values) == {"friends=jazz-fan-4"}
