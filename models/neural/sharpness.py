"""How sharp a model's scores must be able to get, by how well one of a user's items foretells another."""

import numpy as np

from thawline.warehouse.dataset import Dataset, row_sizes

LEAST_SHARPNESS = 5.0
USUAL_COSINE = 0.5  # between a user and an item that suits them, above that with a random item
PAIRS, MOST_CLICKS = 2_000, 1_000_000


def sharpness_for(dataset: Dataset) -> float:
    """Scores are a sharpness times a cosine, so it caps how far a model can lift an item over its popularity.

    In shopping sessions, a neighbour of the last item is a thousand times likelier than usual. In a sparse log of
    tastes it is a few times likelier, and more room would only be used to learn the training rows by heart. So this
    draws pairs of one user's items, and asks of the other users how much the first lifts the second.
    """
    clicks, random = dataset.events.strength, np.random.default_rng(0)
    clicks = clicks[:: 1 + clicks.nnz // MOST_CLICKS].sign()
    sizes = row_sizes(clicks)
    if not (chances := np.sqrt(sizes) * (sizes > 1)).any():
        return LEAST_SHARPNESS
    users = random.choice(len(sizes), PAIRS, p=chances / chances.sum())
    places = random.integers(sizes[users])
    others = (places + random.integers(1, sizes[users])) % sizes[users]
    first, second = (clicks.indices[clicks.indptr[users] + each] for each in (places, others))

    fans, step = clicks.T.tocsr(), 1 / (sizes - 1).clip(min=1)
    degrees = row_sizes(fans)
    walks = (fans[first].multiply(fans[second]) @ step - step[users]) / (degrees[first] - 1).clip(min=1)
    lifts = walks.clip(min=0) / (degrees[second] / degrees.sum())
    return max(LEAST_SHARPNESS, round(float(np.log1p(np.quantile(lifts, 0.9))) / USUAL_COSINE, 1))
