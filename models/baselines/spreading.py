"""Passing vectors along every edge of a graph, for the models that do so at each step."""

from typing import Any

import torch
from scipy.sparse import csr_array
from torch import Tensor

from thawline.models.neural.devices import sparse_tensor


class SparseProduct:
    """Multiplies by a fixed sparse matrix. PyTorch's own backward pass would transpose it anew at every step."""

    def __init__(self, matrix: csr_array, device: torch.device) -> None:
        self.matrix, self.transposed = sparse_tensor(matrix, device), sparse_tensor(matrix.T.tocsr(), device)

    def __call__(self, vectors: Tensor) -> Tensor:
        spread: Tensor = _Product.apply(vectors, self)
        return spread


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, vectors: Tensor, product: SparseProduct) -> Tensor:
        context.product = product
        return product.matrix @ vectors

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor, None]:
        return context.product.transposed @ gradients[0], None
