"""KGPL (Togashi et al., 2021): two graph networks, each of which labels unseen items for the other to learn from."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor, nn
from torch.nn import functional

from thawline.models.baselines.knowledge.pairs import PairScorer, sampled_edges
from thawline.models.baselines.knowledge.ripples import Walker
from thawline.models.baselines.pairwise import Baseline, ClickObjective
from thawline.models.neural.noise import Dropout
from thawline.models.neural.recommender import to_array, weights_of, with_weights
from thawline.models.neural.sampling import Adjacency
from thawline.models.tables import look_up, random_table
from thawline.warehouse.dataset import Dataset
from thawline.warehouse.settings import PositiveInt, Share

WALK = 4  # steps from a clicked item to one that is to be labelled
WALKED_SHARE = 0.5  # of those items; the others are drawn evenly


@dataclass(frozen=True, kw_only=True)
class Kgpl(Baseline):
    weight_decay: Share = 1e-6
    batch_size: PositiveInt = 512
    passes: PositiveInt = 8
    batches_an_epoch: PositiveInt = 200
    neighbours: PositiveInt = 4
    dropout: Share = 0.5

    def objective(self, dataset: Dataset, device: torch.device) -> "KgplObjective":
        return KgplObjective(self, dataset, device)


class Convolution(nn.Module):
    """An item and its neighbours, which count by how much the user cares for their relation."""

    def __init__(self, config: Kgpl, n_nodes: int, n_relations: int) -> None:
        super().__init__()
        self.nodes, self.relations = (
            random_table(n_nodes, config.dimensions),
            random_table(n_relations, config.dimensions),
        )
        self.out, self.dropout = nn.Linear(config.dimensions, config.dimensions), Dropout(config.dropout)

    def scoring(self, items: Tensor, edges: Tensor) -> Callable[[Tensor], Tensor]:
        relations, tails, exists = edges.unbind(2)
        keys, values = look_up(self.relations, relations), look_up(self.nodes, tails) * exists[..., None]

        def score(users: Tensor) -> Tensor:
            shares = (keys @ users.mT / users.shape[2]).softmax(dim=1).mT / edges.shape[1]
            vectors = self.out(self.dropout(items)[:, None] + self.dropout(shares @ values)).tanh()
            return torch.linalg.vecdot(vectors, self.dropout(users))  # type: ignore[no-any-return]

        return score


class Learner(nn.Module):
    def __init__(self, config: Kgpl, dataset: Dataset) -> None:
        super().__init__()
        self.users = random_table(dataset.n_users, config.dimensions)
        self.items = Convolution(config, dataset.graph.n_nodes, dataset.graph.n_relations)

    def forward(self, users: Tensor, items: Tensor, edges: Tensor) -> Tensor:
        score = self.items.scoring(look_up(self.items.nodes, items), edges[items])
        return score(look_up(self.users, users)[:, None])[:, 0]


class Learners(nn.Module):
    def __init__(self, config: Kgpl, dataset: Dataset) -> None:
        super().__init__()
        self.first, self.second = Learner(config, dataset), Learner(config, dataset)


@dataclass(frozen=True)
class KgplScorer(PairScorer):
    config: Kgpl

    def scoring(self, vectors: Tensor, edges: Tensor) -> Callable[[Tensor], Tensor]:
        return self._convolution.scoring(vectors, edges)

    @cached_property
    def _convolution(self) -> Convolution:
        sizes = len(self.weights["nodes"]), len(self.weights["relations"])
        return with_weights(lambda: Convolution(self.config, *sizes), self.weights)


class KgplObjective(ClickObjective[Learners]):
    def __init__(self, config: Kgpl, dataset: Dataset, device: torch.device) -> None:
        super().__init__(config, dataset, device, Learners(config, dataset))
        self.walker = Walker(dataset.graph, device)
        self.edges = sampled_edges(self.walker, torch.arange(dataset.n_items, device=device), config.neighbours)
        self.histories = Adjacency.of_matrix(dataset.events.strength, device)

    def loss(self, batch: Tensor) -> Tensor:
        first, second = self.network.first, self.network.second
        return self._loss(first, second, len(batch)) + self._loss(second, first, len(batch))

    def scorer(self, network: Learners) -> KgplScorer:
        learner, edges = network.first, to_array(self.edges)
        items = learner.items.nodes[: self.dataset.n_items]
        return KgplScorer.of(
            self.config, self.dataset, learner.users, items, weights=weights_of(learner.items), edges=edges
        )

    def _loss(self, learner: Learner, teacher: Learner, size: int) -> Tensor:
        """Users are drawn evenly. Each gives a clicked item, an unclicked one, and one that the teacher labels."""
        users = torch.randint(self.dataset.n_users, (size,), device=self.device)
        clicked, (drawn, is_unclicked) = self.histories.sample(users, 1)[0], self.clicks.negatives(users, 2)
        *_, end = self.walker.random_ripples(clicked, torch.ones_like(clicked, dtype=torch.bool), WALK)
        is_walked = end.exists & (end.tails < self.dataset.n_items) & (end.tails != clicked)
        is_walked &= torch.rand(size, 1, device=self.device) < WALKED_SHARE
        unlabelled = torch.where(is_walked, end.tails, drawn[:, 1:])[:, 0]
        with torch.no_grad():
            guesses = teacher.eval()(users, unlabelled, self.edges).sigmoid()
        logits = learner.train()(users.repeat(3), torch.cat([clicked[:, 0], drawn[:, 0], unlabelled]), self.edges)
        labels = torch.cat([torch.ones_like(guesses), (~is_unclicked[:, 0]).float(), guesses])
        return 3 * functional.binary_cross_entropy_with_logits(logits, labels)
