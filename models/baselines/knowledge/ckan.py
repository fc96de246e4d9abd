"""CKAN (Wang et al., 2020): users and items alike are the attended triples around the items that they touch."""

from dataclasses import dataclass
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from thawline.models.base import SearchSpace
from thawline.models.baselines.knowledge.ripples import Ripple, RippleBaseline, RippleObjective
from thawline.models.baselines.pairwise import Baseline, log_loss, products
from thawline.models.baselines.vectors import VectorScorer
from thawline.models.neural.sampling import LEFT_OUT, Batch, ClickFold
from thawline.models.tables import look_up, random_table, weighted_sums
from thawline.warehouse.dataset import Dataset, Triples
from thawline.warehouse.settings import PositiveInt

ATTENTION_WIDTH = 16
SERVED_DRAWS = 2  # times the triples of a training step
NODES_AT_ONCE = 2048


@dataclass(frozen=True, kw_only=True)
class Ckan(RippleBaseline):
    search_space: ClassVar[SearchSpace] = {**Baseline.search_space, "hops": (1, 2)}

    hops: PositiveInt = 1

    def objective(self, dataset: Dataset, device: torch.device) -> "CkanObjective":
        return CkanObjective(self, dataset, device, CkanNetwork(dataset.graph, self.dimensions))


@dataclass(frozen=True)
class CkanScorer(VectorScorer):
    config: Ckan


class CkanNetwork(nn.Module):
    def __init__(self, graph: Triples, dimensions: int) -> None:
        super().__init__()
        self.nodes = random_table(graph.n_nodes, dimensions)
        # The first layer of mlp(h || r) in two halves, the relation's as a table.
        self.of_head = nn.Linear(dimensions, ATTENTION_WIDTH, bias=False)
        self.of_relation = nn.Parameter(torch.randn(graph.n_relations + 1, ATTENTION_WIDTH) * 0.1)
        self.rest = nn.Sequential(
            nn.ReLU(),
            nn.Linear(ATTENTION_WIDTH, ATTENTION_WIDTH),
            nn.ReLU(),
            nn.Linear(ATTENTION_WIDTH, 1),
            nn.Sigmoid(),
        )

    def attend(self, ripple: Ripple) -> Tensor:
        of_relations = functional.embedding(ripple.relations, self.of_relation)
        hidden = self.of_head(look_up(self.nodes, ripple.heads)) + of_relations
        shares = self.rest(hidden).squeeze(2).masked_fill(~ripple.exists, LEFT_OUT).softmax(dim=1)
        return weighted_sums(self.nodes, ripple.tails, shares * ripple.exists)


class CkanObjective(RippleObjective[CkanNetwork]):
    config: Ckan
    can_be_recorded = True

    def loss(self, batch: Batch) -> Tensor:
        negatives, is_unclicked = self.clicks.negatives(batch.users[batch.rows], 1)
        items, size = torch.cat([batch.answers[:, None], negatives], dim=1), self.config.triples
        users = self._users(self.network, batch.fold, batch.users, size).index_select(0, batch.rows)
        scores = products(users, self._items(self.network, batch.fold, items.flatten(), size).unflatten(0, (-1, 2)))
        return batch.mean(log_loss(*scores.unbind(1)) * is_unclicked[:, 0])

    def scorer(self, network: CkanNetwork) -> CkanScorer:
        everything = self.clicks.fold(torch.zeros_like(self.clicks.user, dtype=torch.bool))
        users, items = (
            torch.cat(
                [
                    encode(network, everything, nodes, SERVED_DRAWS * self.config.triples)
                    for nodes in torch.arange(count, device=self.device).split(NODES_AT_ONCE)
                ]
            )
            for encode, count in ((self._users, self.dataset.n_users), (self._items, self.dataset.n_items))
        )
        return CkanScorer.of(self.config, self.dataset, users, items)

    def _users(self, network: CkanNetwork, fold: ClickFold, users: Tensor, size: int) -> Tensor:
        history, weights = fold.items_of_user.sample(users, size)
        return self._around(network, history, weights > 0)

    def _items(self, network: CkanNetwork, fold: ClickFold, items: Tensor, size: int) -> Tensor:
        """An item starts from the items that its users have or, with no user in the fold, from itself."""
        fans, weights = fold.users_of_item.sample(items, size)
        peers = fold.items_of_user.sample(fans.flatten(), 1)[0].view_as(fans)
        starts = torch.where(weights > 0, peers, items[:, None])
        return look_up(network.nodes, items) + self._around(network, starts, torch.ones_like(starts, dtype=torch.bool))

    def _around(self, network: CkanNetwork, starts: Tensor, exists: Tensor) -> Tensor:
        """The paper's sum aggregator."""
        hops = map(network.attend, self.walker.random_ripples(starts, exists, self.config.hops))
        return sum(hops, weighted_sums(network.nodes, starts, exists / starts.shape[1]))
