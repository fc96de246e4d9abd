"""A model that is fitted by the training loop, and the passing of its weights to a scorer."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, nn

from thawline.models.base import NO_PARTS, SILENT, Monitor, Parts, Scorer, Validation
from thawline.models.neural.checkpoints import Checkpoint, Weights
from thawline.models.neural.devices import choose_device
from thawline.models.neural.loop import Loop
from thawline.models.neural.objective import Objective, TrainingSettings
from thawline.warehouse.dataset import Array, Dataset


@dataclass(frozen=True, kw_only=True)
class NeuralRecommender(TrainingSettings):
    @abstractmethod
    def objective(self, dataset: Dataset, device: torch.device) -> Objective[Any, Any]: ...

    def settled(self, dataset: Dataset) -> Self:
        """With a value for each setting that is left to the data."""
        return self

    def fit(
        self,
        dataset: Dataset,
        validation: Validation | None = None,
        parts: Parts = NO_PARTS,
        monitor: Monitor = SILENT,
        start: Checkpoint | Weights | None = None,
    ) -> Scorer:
        """`start` is a checkpoint to resume from, or weights for a warm start."""
        config = self.settled(dataset)
        with self.seeded() as device:
            objective = config.objective(dataset, device)
            judge = (lambda network: validation.score(self.scorer(objective, network))) if validation else None
            loop = Loop(self, objective, judge, monitor)
            network, config = loop.run(start), replace(config, epochs=loop.best_epoch)
            del loop  # whose optimizer is twice the size of the network
            return replace(self.scorer(objective, network), config=config)

    @contextmanager
    def seeded(self) -> Iterator[torch.device]:
        """Yields its device. The caller's own random numbers are left alone."""
        device = choose_device(self.device)
        with torch.random.fork_rng(devices=[torch.cuda.current_device()] if device.type == "cuda" else []):
            torch.manual_seed(self.seed)
            yield device

    def scorer(self, objective: Objective[Any, Any], network: nn.Module) -> Scorer:
        torch.manual_seed(self.seed)
        return objective.scorer(network)


def to_array(tensor: Tensor) -> Array:
    return tensor.detach().cpu().numpy().copy()


def weights_of(module: nn.Module) -> dict[str, Array]:
    return {name: to_array(tensor) for name, tensor in module.state_dict().items()}


def with_weights[Network: nn.Module](build: Callable[[], Network], weights: dict[str, Array]) -> Network:
    """A module that is ready for inference. Building it leaves the random numbers of a running fit alone."""
    with torch.random.fork_rng(devices=[]):
        module = build()
    module.load_state_dict({name: torch.from_numpy(array) for name, array in weights.items()}, assign=True)
    return module.eval().requires_grad_(False)
