"""CG-KGR (Chen et al., 2022): what clicks say of a user and an item guides the item's attention over its triples."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from thawline.models.base import SearchSpace
from thawline.models.baselines.knowledge.pairs import PairScorer, sampled_edges
from thawline.models.baselines.knowledge.ripples import FoldBaseline, RippleObjective
from thawline.models.baselines.pairwise import Baseline, log_loss
from thawline.models.neural.recommender import to_array, weights_of, with_weights
from thawline.models.neural.sampling import Adjacency, Batch, ClickFold
from thawline.models.tables import look_up, random_table
from thawline.warehouse.dataset import Dataset
from thawline.warehouse.settings import PositiveInt, Share

SERVED_DRAWS = 4  # times the clicks of a training step


@dataclass(frozen=True, kw_only=True)
class CgKgr(FoldBaseline):
    search_space: ClassVar[SearchSpace] = {**Baseline.search_space, "dimensions": (16, 32)}

    weight_decay: Share = 1e-4
    dimensions: PositiveInt = 16
    heads: PositiveInt = 4
    neighbours: PositiveInt = 8
    guide: Literal["max", "mean"] = "max"

    def __post_init__(self) -> None:
        if self.dimensions % self.heads:
            raise ValueError("dimensions must be a multiple of heads")

    def objective(self, dataset: Dataset, device: torch.device) -> "CgKgrObjective":
        return CgKgrObjective(self, dataset, device, CgKgrNetwork(self, dataset))


class GuidedAttention(nn.Module):
    def __init__(self, config: CgKgr, n_nodes: int, n_relations: int) -> None:
        super().__init__()
        self.config, width = config, config.dimensions
        self.nodes, self.relations = random_table(n_nodes, width), random_table(n_relations, width**2, width**-0.5)
        self.of_item, self.of_graph = nn.Linear(2 * width, width), nn.Linear(width, width, bias=False)
        self.summary = nn.Linear(2 * width, width)

    def scoring(self, items: Tensor, edges: Tensor) -> Callable[[Tensor], Tensor]:
        """An item is its own vector, then what it took from its users."""
        (relations, tails, exists), (count, size, _), heads = edges.unbind(2), edges.shape, self.config.heads
        own, guides, rest = items.chunk(2, dim=1)[0], self.summary(items).tanh()[:, None], self.of_item(items)[:, None]
        values = (look_up(self.nodes, tails) * exists[..., None]).unflatten(2, (heads, -1))
        matrices = look_up(self.relations, relations).view(*values.shape, -1)
        # The logit t . M (g * h) is linear in the guide g, so all the rest is worked out once for each item.
        keys = ((values[..., None] * matrices).sum(dim=3) * own[:, None, None]).flatten(1, 2) / values.shape[3] ** 0.5
        by_head = self.of_graph.weight.unflatten(1, (heads, -1))
        outputs = torch.einsum("ishw,dhw->ishd", values, by_head).flatten(1, 2)

        def score(users: Tensor) -> Tensor:
            guide = torch.maximum(users, guides) if self.config.guide == "max" else (users + guides) / 2
            shares = (keys @ guide.mT).view(count, size, -1).softmax(dim=1).view(count, size * heads, -1)
            return torch.linalg.vecdot(torch.baddbmm(rest, shares.mT, outputs).tanh(), users)  # type: ignore[no-any-return]

        return score


class CgKgrNetwork(nn.Module):
    def __init__(self, config: CgKgr, dataset: Dataset) -> None:
        super().__init__()
        self.heads, width = config.heads, config.dimensions
        self.users = random_table(dataset.n_users, width)
        self.graph = GuidedAttention(config, dataset.graph.n_nodes, dataset.graph.n_relations)
        self.of_clicks, self.summary = nn.Linear(width, width, bias=False), nn.Linear(2 * width, width)

    def of_users(self, fold: ClickFold, users: Tensor, size: int) -> Tensor:
        return torch.tanh(self.summary(self._attended(self.users, self.graph.nodes, fold.items_of_user, users, size)))

    def of_items(self, fold: ClickFold, items: Tensor, size: int) -> Tensor:
        return self._attended(self.graph.nodes, self.users, fold.users_of_item, items, size)

    def _attended(self, table: Tensor, others: Tensor, clicks: Adjacency, nodes: Tensor, size: int) -> Tensor:
        """Each node's own vector, then the attended ones of those that it shares a click with."""
        own, (drawn, weights) = look_up(table, nodes), clicks.sample(nodes, size)
        values = (look_up(others, drawn) * (weights > 0)[..., None]).unflatten(2, (self.heads, -1))
        logits = (self.of_clicks(own).unflatten(1, (1, self.heads, -1)) * values).sum(dim=3, keepdim=True)
        return torch.cat([own, ((logits / values.shape[3] ** 0.5).softmax(dim=1) * values).sum(dim=1).flatten(1)], 1)


@dataclass(frozen=True)
class CgKgrScorer(PairScorer):
    config: CgKgr

    def scoring(self, vectors: Tensor, edges: Tensor) -> Callable[[Tensor], Tensor]:
        return self._attention.scoring(vectors, edges)

    @cached_property
    def _attention(self) -> GuidedAttention:
        sizes = len(self.weights["nodes"]), len(self.weights["relations"])
        return with_weights(lambda: GuidedAttention(self.config, *sizes), self.weights)


class CgKgrObjective(RippleObjective[CgKgrNetwork]):
    config: CgKgr

    def loss(self, batch: Batch) -> Tensor:
        network, size = self.network, self.config.neighbours
        negatives, is_unclicked = self.clicks.negatives(batch.users[batch.rows], 1)
        items = torch.cat([batch.answers, negatives[:, 0]])
        users = functional.embedding(batch.rows.repeat(2), network.of_users(batch.fold, batch.users, size))
        score = network.graph.scoring(
            network.of_items(batch.fold, items, size), sampled_edges(self.walker, items, size)
        )
        return batch.mean(log_loss(*score(users[:, None]).view(2, -1)) * is_unclicked[:, 0])

    def scorer(self, network: CgKgrNetwork) -> CgKgrScorer:
        everything, size = (
            self.clicks.fold(torch.zeros_like(self.clicks.user, dtype=torch.bool)),
            self.config.neighbours,
        )
        users, items = (torch.arange(n, device=self.device) for n in (self.dataset.n_users, self.dataset.n_items))
        return CgKgrScorer.of(
            self.config,
            self.dataset,
            network.of_users(everything, users, SERVED_DRAWS * size),
            network.of_items(everything, items, SERVED_DRAWS * size),
            weights=weights_of(network.graph),
            edges=to_array(sampled_edges(self.walker, items, size)),
        )
