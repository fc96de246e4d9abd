"""Adam, with sparse updates for large embedding tables."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim.adam import adam  # its class would import the compiler, which takes as long as a small fit

from thawline.models.neural.checkpoints import Arrays
from thawline.models.tables import distinct_rows, is_large

BETAS, EPSILON = (0.9, 0.999), 1e-8


class _State(NamedTuple):
    weights: nn.Parameter
    means: Tensor
    squares: Tensor
    steps: Tensor  # taken or, of a large table, the one at which each row was last touched


class Optimizer:
    """Adam. A large table is updated only in the rows that the batch touched."""

    def __init__(
        self, parameters: Iterable[nn.Parameter], learning_rate: float, weight_decay: float, is_sparse: bool = True
    ) -> None:
        def state(weights: nn.Parameter, *steps: int) -> _State:
            return _State(weights, torch.zeros_like(weights), torch.zeros_like(weights), weights.new_zeros(steps))

        everything = list(parameters)
        self.learning_rate, self.weight_decay, self.steps = learning_rate, weight_decay, 0
        self.small = [weights for weights in everything if not (is_sparse and is_large(weights))]
        self.large = [weights for weights in everything if is_sparse and is_large(weights)]
        self._dense = [state(weights) for weights in self.small]
        self._sparse = [state(table, len(table), 1) for table in self.large]

    def arrays(self) -> Arrays:
        """All of its state. On a CPU the arrays share its memory."""
        tensors = self._tensors() | {"steps": torch.tensor(self.steps)}
        return {name: tensor.cpu().numpy() for name, tensor in tensors.items()}

    def load(self, arrays: Arrays) -> None:
        for name, tensor in self._tensors().items():
            tensor.copy_(torch.from_numpy(arrays[name]))
        self.steps = arrays["steps"].item()

    def _tensors(self) -> dict[str, Tensor]:
        tensors = (tensor for state in (*self._dense, *self._sparse) for tensor in state[1:])
        return {str(place): tensor for place, tensor in enumerate(tensors)}

    @torch.no_grad()
    def step(self) -> None:
        """Applies the gradients, and clears them."""
        self.steps += 1
        if used := [state for state in self._dense if state.weights.grad is not None]:
            weights, means, squares, steps = map(list, zip(*used, strict=True))
            self._adam(weights, [each.grad for each in weights], means, squares, steps, self.weight_decay)
        for state in self._sparse:
            if state.weights.grad is not None:
                self._update_rows(state, state.weights.grad)
        for each in (*self.small, *self.large):
            each.grad = None

    def _update_rows(self, state: _State, sparse: Tensor) -> None:
        rows, places = distinct_rows(sparse._indices()[0], len(state.weights))
        weights, means, squares, last_touched = (part.index_select(0, rows) for part in state)
        missed_decay = weights * (self.weight_decay * (self.steps - last_touched))
        gradient = missed_decay.index_add_(0, places, sparse._values())
        self._adam([weights], [gradient], [means], [squares], [torch.tensor(self.steps - 1.0)], weight_decay=0)
        for whole, part in zip(state, (weights, means, squares, self.steps), strict=True):
            whole.detach().numpy()[rows.numpy()] = part  # NumPy copies a row at once, and PyTorch a number at a time

    def _adam(
        self,
        weights: list[Tensor],
        gradients: list[Tensor],
        means: list[Tensor],
        squares: list[Tensor],
        steps: list[Tensor],
        weight_decay: float,
    ) -> None:
        adam(
            *(weights, gradients, means, squares, [], steps),
            fused=True,
            amsgrad=False,
            maximize=False,
            beta1=BETAS[0],
            beta2=BETAS[1],
            lr=self.learning_rate,
            weight_decay=weight_decay,
            eps=EPSILON,
        )
