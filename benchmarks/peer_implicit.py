"""Times implicit's `recommend` on the vectors in ./vectors.npz. Runs in its own environment.

Arguments: k, and the number of rounds.
"""

import json
import sys
import time

import numpy as np
from implicit.cpu.als import AlternatingLeastSquares
from scipy.sparse import csr_matrix
from threadpoolctl import threadpool_limits

k, rounds = map(int, sys.argv[1:])
stored = np.load("vectors.npz")
model = AlternatingLeastSquares()
model.user_factors, model.item_factors = stored["users"], stored["items"]
shape = len(model.user_factors), len(model.item_factors)
had = csr_matrix((np.ones(len(stored["indices"]), np.float32), stored["indices"], stored["indptr"]), shape)

seconds = []
for blas_threads in [1, None] * rounds:  # it advises one; it gets whichever is quicker
    with threadpool_limits(blas_threads, "blas"):
        started = time.perf_counter()
        lists, _ = model.recommend(np.arange(shape[0]), had, N=k)
        seconds.append(time.perf_counter() - started)
print(json.dumps({"seconds": min(seconds), "lists": lists[:100].tolist()}))
