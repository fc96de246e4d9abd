"""Ripple sets: the triples met on walks out from a node's items."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from thawline.models.baselines.pairwise import Baseline, repeated
from thawline.models.neural.objective import Objective
from thawline.models.neural.sampling import Adjacency, Batch, ClickBatches
from thawline.warehouse.dataset import Dataset, Triples
from thawline.warehouse.settings import PositiveInt

FOLDS = 5


@dataclass(frozen=True, kw_only=True)
class FoldBaseline(Baseline):
    batch_size: PositiveInt = 256  # users
    passes: PositiveInt = 2


@dataclass(frozen=True, kw_only=True)
class RippleBaseline(FoldBaseline):
    hops: PositiveInt = 2
    triples: PositiveInt = 16  # in each hop's set


@dataclass(frozen=True)
class Ripple:
    """[nodes, size] triples, of which only some exist."""

    heads: Tensor
    relations: Tensor
    tails: Tensor
    exists: Tensor


class Walker:
    def __init__(self, graph: Triples, device: torch.device | str) -> None:
        head, relation, tail = (torch.tensor(part, device=device) for part in (graph.head, graph.relation, graph.tail))
        self.edges = Adjacency.of_edges(head, tail, torch.ones(len(tail), device=device), graph.n_nodes)
        self.relations = functional.pad(relation, (0, 1))

    def ripples(self, heads: Tensor, exists: Tensor, hops: int, quantiles: Callable[[int], Tensor]) -> Iterator[Ripple]:
        """`quantiles` gives, for each hop, where in its head's list of edges each walk goes."""
        for hop in range(hops):
            edges, has_edges = self.edges.pick(heads, quantiles(hop))
            ripple = Ripple(heads, self.relations[edges], self.edges.nodes[edges], exists & has_edges)
            yield ripple
            heads, exists = ripple.tails, ripple.exists

    def random_ripples(self, heads: Tensor, exists: Tensor, hops: int) -> Iterator[Ripple]:
        return self.ripples(heads, exists, hops, lambda hop: torch.rand(heads.shape, device=heads.device))


class RippleObjective[Network: nn.Module](Objective[Network, Batch]):
    """A batch is of users, whose ripples start from clicks other than those to be predicted."""

    def __init__(self, config: FoldBaseline, dataset: Dataset, device: torch.device, network: Network) -> None:
        self.config, self.dataset, self.device, self.network = config, dataset, device, network.to(device)
        self.clicks = ClickBatches(dataset, device, FOLDS, config.batch_size)
        self.walker = Walker(dataset.graph, device)

    def batches(self, generator: torch.Generator) -> Iterator[tuple[Batch, float]]:
        return repeated(lambda: self.clicks.epoch(generator), self.config.passes)
