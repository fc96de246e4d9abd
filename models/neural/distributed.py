"""The processes that train one network together. A process that `torchrun` did not start is a group of one."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from typing import Any, Self

import torch
from torch import Tensor, distributed, nn
from torch.nn.parallel import DistributedDataParallel


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> Self:
        is_joined = distributed.is_available() and distributed.is_initialized()
        return cls(distributed.get_rank(), distributed.get_world_size()) if is_joined else cls()

    @property
    def is_leader(self) -> bool:
        return self.rank == 0

    def share_of[T](self, batches: Iterable[T]) -> Iterator[T]:
        """One of every `size` batches. All must take equally many steps, so the last few may be taken twice."""
        remaining = iter(batches)
        while taken := list(islice(remaining, self.size)):
            yield taken[self.rank % len(taken)]

    def averaging(self, loss: Callable[[Any], Tensor], parameters: Sequence[nn.Parameter]) -> Callable[[Any], Tensor]:
        """The same loss, whose backward pass leaves those parameters with the group's mean gradient."""
        if self.size == 1:
            return loss
        return DistributedDataParallel(_Loss(loss, parameters), find_unused_parameters=True)

    def average_rows(self, tables: Sequence[nn.Parameter]) -> None:
        """Sparse gradients travel as the rows that were touched, which DistributedDataParallel does only for gloo."""
        for table in tables if self.size > 1 else ():
            if table.grad is None:
                continue
            own = table.grad.coalesce()
            counts = self._gather(torch.tensor([own.values().shape[0]], device=table.device))
            spare = int(counts.max()) - own.values().shape[0]
            rows = self._gather(nn.functional.pad(own.indices()[0], (0, spare)))
            values = self._gather(nn.functional.pad(own.values(), (0, 0, 0, spare))) / self.size
            is_real = torch.arange(rows.shape[1], device=table.device) < counts
            table.grad = torch.sparse_coo_tensor(
                rows[is_real][None], values[is_real], table.shape, check_invariants=False
            )

    def broadcast[T](self, value: T) -> T:
        """The leader's value, so that all decide alike."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def highest(self, *figures: float) -> Sequence[float]:
        """Each figure's highest value in the group."""
        if self.size == 1:
            return figures
        distributed.all_reduce(shared := torch.tensor(figures, dtype=torch.float64), distributed.ReduceOp.MAX)
        return shared.tolist()

    def _gather(self, own: Tensor) -> Tensor:
        parts = [torch.empty_like(own) for _ in range(self.size)]
        distributed.all_gather(parts, own)
        return torch.stack(parts)


class _Loss(nn.Module):
    def __init__(self, loss: Callable[[Any], Tensor], parameters: Sequence[nn.Parameter]) -> None:
        super().__init__()
        self.loss, self.averaged = loss, nn.ParameterList(parameters)

    def forward(self, batch: Any) -> Tensor:
        return self.loss(batch)
