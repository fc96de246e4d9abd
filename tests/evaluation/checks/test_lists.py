"""Which changes in a sample of lists count as a collapse."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

from thawline.evaluation.checks.lists import ListSample, describe_collapse

TRAINED = [f"item-{index}" for index in range(1_000)]
NEW = [f"new-{index}" for index in range(100)]


def build_sample(*item_groups, popular=TRAINED[:50], allowed=(*TRAINED, *NEW), launch_click_share=0.0):
    """Each group fills an equal share of 2,000 positions."""
    rng = np.random.default_rng(0)
    items = pl.Series("item", np.concatenate([rng.choice(group, 2_000 // len(item_groups)) for group in item_groups]))
    positions = items.to_frame().with_columns(is_new=items.is_in(NEW), is_popular=items.is_in(popular))
    return ListSample(positions, pl.Series(allowed), len(set(allowed) & set(NEW)), launch_click_share)


BASELINE = build_sample(TRAINED)


@pytest.mark.parametrize(
    ("sample", "named_item"),
    [
        (build_sample(NEW[:10]), "new-3"),
        (build_sample(NEW[:5], TRAINED), "new-3"),
        (build_sample(NEW), "new-"),
        (build_sample(TRAINED[500:505], TRAINED), "item-503"),
    ],
)
def test_a_collapse_names_its_items(sample, named_item):
    assert named_item in describe_collapse(sample, BASELINE)


@pytest.mark.parametrize(
    ("sample", "baseline"),
    [
        pytest.param(build_sample(NEW[:10], *[TRAINED] * 4), BASELINE, id="a successful launch"),
        pytest.param(build_sample(TRAINED[:10]), BASELINE, id="bestsellers"),
        pytest.param(build_sample(NEW[:10], launch_click_share=0.5), BASELINE, id="news"),
        pytest.param(build_sample(NEW[:10], allowed=NEW), BASELINE, id="a new season"),
        pytest.param(build_sample(TRAINED[500:510]), build_sample(TRAINED[600:615]), id="as concentrated before"),
        pytest.param(build_sample(NEW), replace(BASELINE, positions=BASELINE.positions.clear()), id="no lists before"),
    ],
)
def test_a_change_with_an_explanation_is_no_collapse(sample, baseline):
    assert describe_collapse(sample, baseline) is None
