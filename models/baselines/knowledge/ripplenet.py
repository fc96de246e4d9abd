"""RippleNet (Wang et al., 2018): an item attends, hop by hop, to the triples around a user's history."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import ClassVar, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from thawline.models.base import Scorer, SearchSpace
from thawline.models.baselines.knowledge.ripples import Ripple, RippleBaseline, RippleObjective, Walker
from thawline.models.baselines.pairwise import Baseline, log_loss
from thawline.models.baselines.vectors import rare_mean, with_copies
from thawline.models.neural.recommender import to_array
from thawline.models.neural.sampling import LEFT_OUT, Adjacency, Batch
from thawline.models.tables import look_up, random_table
from thawline.warehouse.dataset import Array, Dataset, NewItems, Queries, Triples
from thawline.warehouse.matrices import blocks
from thawline.warehouse.settings import PositiveInt

GRAPH_WEIGHT = 0.01  # λ2
GOLDEN = (5**0.5 - 1) / 2  # its multiples spread evenly, so fixed walks cover the graph as random ones would


@dataclass(frozen=True, kw_only=True)
class RippleNet(RippleBaseline):
    search_space: ClassVar[SearchSpace] = {**Baseline.search_space, "dimensions": (16, 32)}

    dimensions: PositiveInt = 16

    def objective(self, dataset: Dataset, device: torch.device) -> "RippleNetObjective":
        return RippleNetObjective(self, dataset, device, RippleNetwork(dataset.graph, self.dimensions))


@dataclass(frozen=True)
class Memory:
    """A ripple set, embedded."""

    keys: Tensor  # [users, size, d]: R h
    tails: Tensor  # [users, size, d], 0 where there is no triple
    absence: Tensor  # [users, size, 1]: added to the logits


def memories(nodes: Tensor, relations: Tensor, ripples: Iterable[Ripple]) -> list[Memory]:
    def embed(ripple: Ripple) -> Memory:
        matrices = functional.embedding(ripple.relations, relations).unflatten(2, (nodes.shape[1], -1))
        keys, exists = (matrices * look_up(nodes, ripple.heads)[:, :, None]).sum(dim=3), ripple.exists[..., None]
        return Memory(keys, look_up(nodes, ripple.tails) * exists, ~exists * LEFT_OUT)

    return list(map(embed, ripples))


def respond(hops: list[Memory], items: Tensor) -> Tensor:
    """Eq. 4-7 for `items` of [users, d, n] or [d, n], giving [users, n].

    A hop's response is its tails weighted by shares, so the next hop's logits follow from the shares alone.
    """
    shares = (hops[0].keys @ items + hops[0].absence).softmax(dim=1)
    scores = (shares * (hops[0].tails @ items)).sum(dim=1)
    for last, hop in pairwise(hops):
        shares = torch.baddbmm(hop.absence, hop.keys @ last.tails.mT, shares).softmax(dim=1)
        scores = scores + (shares * (hop.tails @ items)).sum(dim=1)
    return scores


@dataclass(frozen=True)
class RippleNetScorer(Scorer):
    config: RippleNet
    graph: Triples
    n_trained: int
    nodes: Array
    relations: Array  # [relations, d * d]
    vectors: Array  # [items, d]
    rare_item: Array

    @property
    def n_items(self) -> int:
        return len(self.vectors)

    def with_items(self, new: NewItems) -> Self:
        return replace(self, vectors=with_copies(self.vectors, self.rare_item, len(new)))

    def scores(self, queries: Queries, items: Array | slice) -> Array:
        histories = Adjacency.of_matrix(queries.events.strength[:, : self.n_trained])
        vectors, slots = torch.from_numpy(self.vectors[items]).T, torch.arange(self.config.triples) + 0.5
        scores = torch.empty(len(queries), vectors.shape[1])
        for rows in blocks(len(queries), width=16 * len(slots) * max(vectors.shape[1], self.relations.shape[1])):
            edges, exists = histories.pick(torch.from_numpy(rows)[:, None], slots / len(slots))
            ripples = self._walker.ripples(
                histories.nodes[edges], exists, self.config.hops, lambda hop: slots * GOLDEN * (hop + 1) % 1
            )
            hops = memories(torch.from_numpy(self.nodes), torch.from_numpy(self.relations), ripples)
            scores[rows] = respond(hops, vectors)
        return scores.numpy()

    @cached_property
    def _walker(self) -> Walker:
        return Walker(self.graph, "cpu")


class RippleNetwork(nn.Module):
    def __init__(self, graph: Triples, dimensions: int) -> None:
        super().__init__()
        self.nodes = random_table(graph.n_nodes, dimensions)
        self.relations = nn.Parameter(torch.randn(graph.n_relations + 1, dimensions**2) / dimensions**0.5)


class RippleNetObjective(RippleObjective[RippleNetwork]):
    config: RippleNet
    can_be_recorded = True

    def loss(self, batch: Batch) -> Tensor:
        network, config = self.network, self.config
        history, weights = batch.fold.items_of_user.sample(batch.users, config.triples)
        hops = memories(network.nodes, network.relations, self.walker.random_ripples(history, weights > 0, config.hops))
        negatives, is_unclicked = self.clicks.negatives(batch.users[batch.rows], 1)
        items = look_up(network.nodes, torch.cat([batch.answers[:, None], negatives], dim=1)).mT
        of_clicks = [Memory(*(part.index_select(0, batch.rows) for part in vars(hop).values())) for hop in hops]
        plausibility = torch.stack([(hop.keys * hop.tails).sum(dim=2).sigmoid().mean() for hop in hops]).sum()
        losses = log_loss(*respond(of_clicks, items).unbind(1)) * is_unclicked[:, 0]
        return batch.mean(losses) - GRAPH_WEIGHT * plausibility

    def scorer(self, network: RippleNetwork) -> RippleNetScorer:
        dataset, nodes = self.dataset, to_array(network.nodes)
        items, relations = nodes[: dataset.n_items], to_array(network.relations)
        return RippleNetScorer(
            self.config, dataset.graph, len(items), nodes, relations, items, rare_mean(dataset, items)
        )
