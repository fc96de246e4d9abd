"""The models with a closed form, against independent solutions."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import polars as pl
from planted import START, events, two_genres

from thawline.models.base import Validation
from thawline.models.simple.biases import ID_PENALTY
from thawline.models.simple.ease import Ease
from thawline.models.simple.popularity import Popularity
from thawline.models.simple.ridge import Ridge
from thawline.warehouse.encoding.encoded import EncodedState


def test_ease_equals_its_closed_form(dataset):
    clicks = dataset.events.strength.toarray().astype(float)
    inverse = np.linalg.inv(clicks.T @ clicks + 20 * np.eye(dataset.n_items))
    expected = np.eye(dataset.n_items) - inverse / np.diag(inverse)
    np.testing.assert_allclose(Ease(penalty=20).fit(dataset).weights.toarray(), expected, atol=1e-5)


def test_ease_gives_weights_only_to_its_most_popular_items(dataset):
    scorer = Ease(max_items=10).fit(dataset)
    weighted = np.unique(scorer.weights.nonzero()[1])
    assert len(weighted) == 10
    assert scorer.popularity.share[weighted].min() >= np.delete(scorer.popularity.share, weighted).max()


def test_ridge_equals_an_independent_ridge_regression():
    from sklearn.linear_model import Ridge as Reference

    rated = two_genres("rating", users=30)
    noise = np.random.default_rng(0).normal(size=len(rated.interactions)) / 4
    dataset = EncodedState.fit(rated.with_rows(rated.interactions.with_columns(pl.col("rating") + noise))).dataset()
    rows, scale = dataset.events, ID_PENALTY**-0.5
    sides = [
        (np.eye(dataset.n_users), dataset.attributes("user"), rows.user),
        (np.eye(dataset.n_items), dataset.attributes("item"), rows.item),
    ]
    design = np.hstack([np.hstack([ids * scale, attributes.toarray() / 3])[at] for ids, attributes, at in sides])
    mean = rows.rating.mean()
    expected = Reference(alpha=1, fit_intercept=False).fit(design, rows.rating - mean).predict(design) + mean
    scores = Ridge(penalty=9).fit(dataset).score(dataset.queries(), rows.user, rows.item)
    np.testing.assert_allclose(scores, expected, atol=1e-3)


def test_popularity_fades_with_the_half_life_that_validation_prefers():
    old = events([(f"u{n}", "old hit") for n in range(50)], time=START)
    new = events([(f"u{n}", "new hit") for n in range(10)], time=START + timedelta(days=20))
    encoded = EncodedState.fit(replace(two_genres(), interactions=pl.concat([old, new])))

    def leader(scorer):
        return encoded.items.ids[int(scorer.share.argmax())]

    assert leader(Popularity().fit(encoded.dataset())) == "old hit"
    chosen = Popularity().fit(encoded.dataset(), Validation(lambda scorer: leader(scorer) == "new hit"))
    assert (leader(chosen), chosen.config.half_life) == ("new hit", 8)
