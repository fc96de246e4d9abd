"""Weighs the features: a linear model, which is steady on little data, and boosted trees on what it misses."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np
import torch
from scipy.special import expit

from thawline.models.blend.settings import BlendSettings
from thawline.warehouse.dataset import Array
from thawline.warehouse.matrices import blocks
from thawline.warehouse.openmp import limit_thread_count

if TYPE_CHECKING:
    from lightgbm import Booster

PENALTY, MOST_RATING_PENALTY = 10.0, 300.0  # a rating bends the loss far more than an unlikely click does
MOST_LINEAR_ROWS = 400_000
FEWEST_ROWS_FOR_TREES = 2_000
MOST_CLICKS_CONSTRAINED = 5_000  # with more, the trees can be trusted to find where a signal misleads
PATIENCE = 25
EXPLAINED_ROWS = 1_000


@dataclass(frozen=True)
class Examples:
    features: Array
    label: Array  # a click, or a rating
    weight: Array
    offset: Array  # what the way the fold was made adds to the logit, and serving must not
    item: Array  # early stopping holds out whole items, or the trees would learn each item's luck in the fold

    def __getitem__(self, rows: Array) -> Self:
        return type(self)(*(part[rows] for part in (self.features, self.label, self.weight, self.offset, self.item)))

    def sample(self, most: int) -> Self:
        return self[np.arange(0, len(self.label), len(self.label) // most + 1)]


@dataclass(frozen=True)
class Ranker:
    weights: Array  # the last is the intercept
    trees: str | None  # in LightGBM's text format
    influence: Array  # how far each feature moves the score, on average
    bounds: Array | None = None  # [2, features]: each one's minimum and maximum among the training examples

    @classmethod
    def fit(cls, linear: "LinearModel", config: BlendSettings, rises: list[bool]) -> Self:
        """`rises` says of the first features whether, on little data, a higher one must never lower the score."""
        examples, weights, is_rating = linear.examples, linear.weights, linear.is_rating
        terms = examples.sample(EXPLAINED_ROWS).features
        moves = (terms - terms.mean(axis=0)) * weights[:-1]
        bounds = np.stack([examples.features.min(axis=0), examples.features.max(axis=0)])
        is_held = examples.item % 5 == 0
        if len(examples.label) < FEWEST_ROWS_FOR_TREES or is_held.all() or not is_held.any():
            return cls(weights, None, moves, bounds)
        start = examples.features @ weights[:-1].astype(np.float32) + weights[-1] + examples.offset
        rises = rises if is_rating or examples.label.sum() <= MOST_CLICKS_CONSTRAINED else []
        booster = _boost(examples, start, is_held, config, rises, is_rating)
        contributions = np.asarray(booster.predict(terms, pred_contrib=True, num_threads=_get_thread_count()))
        return cls(weights, booster.model_to_string(), moves + contributions[:, :-1], bounds)

    def to_store(self) -> Self:
        return replace(self, influence=np.empty(0))

    def estimate(self, features: Array) -> Array:
        """Score with the linear model alone. Like the trees, it is constant outside the range that it was fitted on."""
        features = features if self.bounds is None else features.clip(*self.bounds)
        return np.asarray(features @ self.weights[:-1].astype(np.float32) + self.weights[-1])

    def correction(self, features: Array) -> Array:
        if not (self.trees and len(features)):
            return np.zeros(len(features))
        return np.asarray(self._booster.predict(features, raw_score=True, num_threads=_get_thread_count()))

    @cached_property
    def _booster(self) -> "Booster":
        from lightgbm import Booster

        return Booster(model_str=self.trees)


@dataclass(frozen=True)
class LinearModel:
    """Penalized logistic or least-squares regression."""

    examples: Examples
    is_rating: bool
    weights: Array  # the last is the intercept
    covariance: Array  # of the others
    clicks: float  # that it was fitted on

    @classmethod
    def fit(cls, examples: Examples, *, is_rating: bool) -> Self:
        """By Newton's method."""
        sample = examples.sample(MOST_LINEAR_ROWS)
        mean = sample.features.mean(axis=0, dtype=np.float64).astype(np.float32)
        design = np.ones((len(sample.label), len(mean) + 1), np.float32)
        np.subtract(sample.features, mean, out=design[:, :-1])
        spread = np.sqrt(np.einsum("rf,rf->f", design, design)[:-1] / len(design)).clip(min=0.05)
        design[:, :-1] /= spread
        strength = np.clip(len(design) / 30, PENALTY, MOST_RATING_PENALTY) if is_rating else PENALTY
        penalty, weights = np.diag(np.append(np.full(len(mean), strength), 1e-3)), np.zeros(design.shape[1])
        for _ in range(25):
            linear = design @ weights.astype(np.float32) + sample.offset
            expected = linear if is_rating else expit(linear)
            curvature = sample.weight * (1.0 if is_rating else expected * (1 - expected))
            gradient = (sample.weight * (sample.label - expected)).astype(np.float32) @ design - penalty @ weights
            hessian = sum((_gram(design, curvature, rows) for rows in blocks(len(design), 16 * len(mean))), penalty)
            step = np.linalg.solve(hessian, gradient)
            weights += step if is_rating else step / max(1.0, np.abs(step).max() / 2)
            if np.abs(step).max() < 0.01:
                break
        weights = np.append(weights[:-1] / spread, weights[-1] - weights[:-1] @ (mean / spread))
        covariance = np.linalg.inv(hessian)[:-1, :-1] / np.outer(spread, spread)
        return cls(examples, is_rating, weights, covariance, float(sample.weight @ sample.label))

    def gain_from(self, columns: Array) -> float:
        """How much those features raise the log-likelihood, beyond chance: half of Wald's statistic."""
        weights = self.weights[columns]
        statistic = weights @ np.linalg.solve(self.covariance[np.ix_(columns, columns)], weights)
        return float(statistic - len(columns)) / 2


def _get_thread_count() -> int:
    return limit_thread_count(torch.get_num_threads())


def _gram(design: Array, weights: Array, rows: Array) -> Array:
    scaled = design[rows[0] : rows[-1] + 1] * np.sqrt(weights[rows, None], dtype=np.float32)
    return np.asarray(scaled.T @ scaled)


def _boost(
    examples: Examples, start: Array, is_held: Array, config: BlendSettings, rises: list[bool], is_rating: bool
) -> "Booster":
    import lightgbm

    def rows(mask: Array) -> lightgbm.Dataset:
        part = examples[mask]
        return lightgbm.Dataset(part.features, part.label, weight=part.weight, init_score=start[mask])

    settings = {
        "objective": "regression" if is_rating else "binary",
        "learning_rate": config.learning_rate,
        "num_leaves": config.leaves,
        "min_sum_hessian_in_leaf": 100 if is_rating else 5,
        "lambda_l2": 30,
        "feature_fraction": 0.5,
        "max_bin": 63,
        "monotone_constraints": [*map(int, rises), *[0] * (examples.features.shape[1] - len(rises))],
        "seed": config.seed,
        "deterministic": True,
        "force_col_wise": True,
        "num_threads": _get_thread_count(),
        "verbose": -1,
    }
    stop = lightgbm.early_stopping(PATIENCE, verbose=False)
    return lightgbm.train(settings, rows(~is_held), config.trees, valid_sets=[rows(is_held)], callbacks=[stop])
