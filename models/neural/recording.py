"""Training steps as CUDA graphs. A step is hundreds of small kernels, which take far longer to launch than to run."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, is_dataclass, replace
from typing import Any

import torch
from torch import Tensor

type Path = tuple[str, ...]  # of field names, from a batch to one of its parts


@dataclass
class _Input:
    """Where recorded kernels read a part of the batch."""

    buffer: Tensor
    source: Tensor  # what it holds a copy of; a fold's large arrays stay the same for many steps


class RecordedStep:
    """Runs `step` the first time that it meets a shape of batch, records it the second, and then replays it."""

    def __init__(self, step: Callable[[Any], Tensor]) -> None:
        self._step, self._stream = step, torch.cuda.Stream()
        self._memory = torch.cuda.graph_pool_handle()  # shared, since only one recording runs at a time
        self._inputs: dict[Hashable, _Input] = {}
        self._recordings: dict[Hashable, tuple[torch.cuda.CUDAGraph, Tensor] | None] = {}

    def __call__(self, batch: Any) -> Tensor:
        shapes: list[Hashable] = []
        batch = self._in_buffers(batch, (), shapes)
        if (shape := tuple(shapes)) not in self._recordings:
            self._recordings[shape] = None
            return self._warm_up(batch)
        graph, loss = self._recordings[shape] = self._recordings[shape] or self._record(batch)
        graph.replay()
        return loss.clone()

    def _warm_up(self, batch: Any) -> Tensor:
        """Libraries and the optimizer allocate on first use, which must not be recorded."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            loss = self._step(batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return loss

    def _record(self, batch: Any) -> tuple[torch.cuda.CUDAGraph, Tensor]:
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, self._memory, self._stream):
            loss = self._step(batch)
        return graph, loss

    def _in_buffers(self, part: Any, path: Path, shapes: list[Hashable]) -> Any:
        """The same part of a batch, at fixed addresses. All that a recording depends on is added to `shapes`."""
        if is_dataclass(part) and not isinstance(part, type):
            fields = {name: self._in_buffers(field, (*path, name), shapes) for name, field in vars(part).items()}
            return replace(part, **fields)
        if not isinstance(part, Tensor):
            shapes.append(part)
            return part
        shapes.append(part.shape)
        if (held := self._inputs.get((path, part.shape))) is None:
            held = self._inputs[path, part.shape] = _Input(part.clone(), part)
        elif held.source is not part:
            held.buffer.copy_(part)
            held.source = part
        return held.buffer
