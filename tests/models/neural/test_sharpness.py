"""The sharpness that a log settles for KPER and AGNN."""

from dataclasses import replace

import numpy as np
import pytest
from planted import box_sets, events, two_genres, write_project

from thawline.models.agnn.model import Agnn
from thawline.models.kper.model import Kper
from thawline.models.neural.sharpness import LEAST_SHARPNESS, sharpness_for
from thawline.serving import load
from thawline.warehouse.encoding.encoded import EncodedState


def dataset_of(tables):
    return EncodedState.fit(tables).dataset()


def test_it_rises_with_how_well_one_item_foretells_another():
    few, many = (sharpness_for(dataset_of(box_sets(users=5 * count, episodes=count, each=3))) for count in (100, 2_000))
    assert LEAST_SHARPNESS == sharpness_for(dataset_of(two_genres())) < few < many


@pytest.mark.parametrize("each", [1, 3])
def test_a_pair_that_only_one_user_has_foretells_nothing(each):
    items = np.random.default_rng(0).integers(5_000, size=(2_000, each))
    log = events([(str(user), str(item)) for user, own in enumerate(items) for item in own])
    assert sharpness_for(dataset_of(replace(box_sets(), interactions=log))) == LEAST_SHARPNESS


def test_a_setting_is_kept_and_ratings_have_none():
    assert Kper(sharpness=0).settled(dataset_of(box_sets())).sharpness == 0
    assert Agnn().settled(dataset_of(two_genres("rating"))).sharpness == 0


def test_a_run_serves_with_the_sharpness_that_it_trained_with(home, thawline, tmp_path):
    project = write_project(tmp_path, two_genres(), models={"agnn": {"epochs": 1}})
    thawline("run", project)
    scorer = load("records", model="agnn").fitted.scorer
    assert scorer.config.sharpness == LEAST_SHARPNESS
    assert np.square(scorer.vectors).sum(axis=1) == pytest.approx(LEAST_SHARPNESS, 1e-3)
