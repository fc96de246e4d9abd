"""LightFM and implicit's ALS, each tuned on validation, on the working folder's files. Runs in their environment."""

import itertools
import json

import numpy as np
from implicit.als import AlternatingLeastSquares
from lightfm import LightFM
from scipy.sparse import csr_matrix, hstack, identity, load_npz

train, validation, test, attributes = (
    csr_matrix(load_npz(f"{name}.npz")) for name in ("train", "validation", "test", "attributes")
)


def recall(users: np.ndarray, items: np.ndarray, answers: csr_matrix) -> float:
    asked, found = np.flatnonzero(answers.getnnz(axis=1)), []
    for rows in np.array_split(asked, len(asked) // 500 + 1):
        scores = users[rows] @ items.T
        scores[train[rows].nonzero()] = -np.inf
        best, truth = np.argpartition(-scores, 10)[:, :10], answers[rows].toarray()
        found.append(np.take_along_axis(truth, best, 1).sum(axis=1) / truth.sum(axis=1))
    return float(np.concatenate(found).mean())


def als():
    for factors, confidence, penalty in itertools.product((16, 64), (5, 25), (10, 100)):
        model = AlternatingLeastSquares(factors, penalty, confidence, iterations=8, random_state=0, num_threads=1)
        model.fit(train, show_progress=False)
        yield model.user_factors, model.item_factors


def lightfm():
    described = attributes.multiply(1 / np.maximum(attributes.sum(axis=1), 1))
    for features, penalty in itertools.product(
        (None, hstack([identity(train.shape[1]), described]).tocsr()), (0, 1e-4)
    ):
        model = LightFM(no_components=64, loss="warp", item_alpha=penalty, user_alpha=penalty, random_state=0)
        for _ in range(3):
            model.fit_partial(train, item_features=features, epochs=8)
            (biases, items), users = model.get_item_representations(features), model.get_user_representations()[1]
            yield np.column_stack([users, np.ones(len(users))]), np.column_stack([items, biases])


best = {"implicit ALS": als(), "LightFM": lightfm()}
best = {name: max(tried, key=lambda vectors: recall(*vectors, validation)) for name, tried in best.items()}
print(json.dumps({name: recall(*vectors, test) for name, vectors in best.items()}))
