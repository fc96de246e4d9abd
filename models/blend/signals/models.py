"""The run's other models, as signals."""

from functools import partial

import numpy as np
import torch

from thawline.models.base import Scorer
from thawline.models.blend.scores import ProductScores, Scores, SparseScores
from thawline.models.blend.signals.base import Askers
from thawline.models.neural.products import ProductScorer
from thawline.models.simple.ease import EaseScorer
from thawline.models.simple.ridge import RidgeScorer
from thawline.warehouse.dataset import Array


def model_vectors(model: Scorer) -> Array | None:
    if isinstance(model, RidgeScorer):  # which orders the items alike for everyone
        return model.biases.of_items[:, None]
    return model.item_factors if isinstance(model, ProductScorer) else None


def model_scores(model: Scorer, askers: Askers) -> Scores:
    queries = askers.queries
    if isinstance(model, EaseScorer):
        return SparseScores.of(queries.events.strength @ model.weights, len(queries), model.floor)
    exact = partial(model.score, queries)
    if isinstance(model, ProductScorer):
        with torch.inference_mode():
            users = model.user_factors(queries).numpy()
        return ProductScores(users, model.item_factors, len(queries), None if model.is_plain_product else exact)
    return ProductScores(np.ones((len(queries), 1), np.float32), model_vectors(model), len(queries), exact)
