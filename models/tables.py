"""Embedding tables whose training cost follows the batch, however many rows they have."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from thawline.models.neural.devices import is_accelerator

SPREAD = 0.1  # of an embedding's random start
MOST_DENSE_ROWS = 50_000  # up to here, updating every row is quicker than finding the touched ones


def is_large(table: Tensor) -> bool:
    """Never on a GPU, where finding the touched rows would stall each step."""
    return len(table) > MOST_DENSE_ROWS and not is_accelerator(table.device)


def random_table(rows: int, width: int, spread: float = SPREAD) -> nn.Parameter:
    return nn.Parameter(torch.randn(max(rows, 1), width).mul_(spread))


def look_up(table: Tensor, rows: Tensor) -> Tensor:
    if not table.requires_grad:
        return functional.embedding(rows, table)
    found: Tensor = _LookUp.apply(table, rows)
    return found


def weighted_sums(table: Tensor, rows: Tensor, weights: Tensor, offsets: Tensor | None = None) -> Tensor:
    """One sum for each row of `rows`, or for each run of it that starts at an offset."""
    sums: Tensor = _WeightedSums.apply(table, rows, weights, offsets)
    return sums


def distinct_rows(rows: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """As `unique` with its inverse, for numbers below `count`. Marking them is quicker than sorting, unless few."""
    if count > 32 * rows.numel():
        return rows.unique(return_inverse=True)  # type: ignore[no-any-return]
    is_present = torch.zeros(count, dtype=torch.bool).index_fill_(0, rows.flatten(), value=True)
    return is_present.nonzero()[:, 0], is_present.cumsum(0).take(rows) - 1


class _LookUp(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, rows: Tensor) -> Tensor:
        context.save_for_backward(table, rows)
        return functional.embedding(rows, table)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, None]:
        table, rows = context.saved_tensors
        return _gradient_of(table, rows, gradients[0]), None


class _WeightedSums(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, rows: Tensor, weights: Tensor, offsets: Tensor | None) -> Tensor:
        context.save_for_backward(table, rows, weights, offsets)
        return functional.embedding_bag(rows, table.detach(), offsets, per_sample_weights=weights.detach(), mode="sum")

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, None, Tensor | None, None]:
        (table, rows, weights, offsets), (needs_table, _, needs_weights, _) = (
            context.saved_tensors,
            context.needs_input_grad,
        )
        if offsets is None:
            of_rows = gradients[0][:, None]
        else:
            places = torch.arange(len(rows), device=rows.device)
            of_rows = gradients[0].index_select(0, torch.searchsorted(offsets, places, right=True) - 1)
        of_weights = functional.embedding(rows, table).mul_(of_rows).sum(dim=-1) if needs_weights else None
        return _gradient_of(table, rows, of_rows * weights[..., None]) if needs_table else None, None, of_weights, None


def _gradient_of(table: Tensor, rows: Tensor, of_rows: Tensor) -> Tensor | None:
    """PyTorch's own would sort the rows, and then fill and add a whole table for each look-up of a step."""
    rows, of_rows = rows.flatten(), of_rows.reshape(-1, table.shape[1])
    if not table.is_leaf:
        return torch.zeros_like(table).index_add_(0, rows, of_rows)
    if is_large(table):
        return torch.sparse_coo_tensor(rows[None], of_rows, table.shape, check_invariants=False)
    table.grad = (torch.zeros_like(table) if table.grad is None else table.grad).index_add_(0, rows, of_rows)
    return None
