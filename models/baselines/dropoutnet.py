"""DropoutNet (Volkovs et al., 2017): learns to give a factorization's scores when the factors are hidden."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn
from torch.nn import functional

from thawline.models.baselines.pairwise import Baseline, ClickObjective
from thawline.models.blend.signals.collaborative import Factors
from thawline.models.neural.products import ProductScorer
from thawline.models.neural.recommender import to_array, weights_of, with_weights
from thawline.models.neural.sampling import Adjacency
from thawline.models.tables import random_table, weighted_sums
from thawline.warehouse.dataset import SIDES, Array, Dataset, NewItems, Queries
from thawline.warehouse.growing import appended
from thawline.warehouse.matrices import row_means, unit_rows
from thawline.warehouse.settings import PositiveFloat, PositiveInt, Share

ATTRIBUTE_DRAWS = 8


@dataclass(frozen=True, kw_only=True)
class DropoutNet(Baseline):
    uses_profiles: ClassVar[bool] = True
    describes_new_items: ClassVar[bool] = True

    learning_rate: PositiveFloat = 5e-3
    batch_size: PositiveInt = 512
    passes: PositiveInt = 2
    rank: PositiveInt = 16  # of the factorization, a truncated SVD
    dropout: Share = 0.3  # the chance that a user's, or an item's, factors are hidden

    def objective(self, dataset: Dataset, device: torch.device) -> "DropoutNetObjective":
        return DropoutNetObjective(self, dataset, device)


class Tower(nn.Module):
    def __init__(self, rank: int, n_attributes: int, width: int) -> None:
        super().__init__()
        self.attributes = random_table(n_attributes, width, 0.01)
        self.of_factors, self.out = nn.Linear(rank, width), nn.Linear(width, width)

    def forward(self, factors: Tensor, described: Tensor) -> Tensor:
        vectors: Tensor = self.out((self.of_factors(factors) + described).tanh())
        return vectors

    def exactly(self, factors: Array, attributes: csr_array) -> Tensor:
        described = row_means(attributes) @ self.attributes.numpy()[: attributes.shape[1]]
        return self.forward(torch.from_numpy(factors), torch.from_numpy(described))


class Towers(nn.Module):
    def __init__(self, rank: int, n_user_attributes: int, n_item_attributes: int, width: int) -> None:
        super().__init__()
        self.user, self.item = Tower(rank, n_user_attributes, width), Tower(rank, n_item_attributes, width)


@dataclass(frozen=True)
class DropoutNetScorer(ProductScorer):
    config: DropoutNet
    weights: dict[str, Array]
    of_history: Array  # [items, rank]: a user's factors are those of their history, summed
    vectors: Array

    @cached_property
    def towers(self) -> Towers:
        users, items = (len(self.weights[f"{side}.attributes"]) for side in SIDES)
        rank = self.of_history.shape[1]
        return with_weights(lambda: Towers(rank, users, items, self.config.dimensions), self.weights)

    @property
    def item_factors(self) -> Array:
        return self.vectors

    def user_factors(self, queries: Queries) -> Tensor:
        return self.towers.user.exactly(unit_rows(queries.events.strength) @ self.of_history, queries.attributes)

    def with_items(self, new: NewItems) -> Self:
        none = np.zeros((len(new), self.of_history.shape[1]), np.float32)
        vectors = to_array(self.towers.item.exactly(none, new.triples.attributes))
        return replace(self, of_history=appended(self.of_history, none), vectors=appended(self.vectors, vectors))


class DropoutNetObjective(ClickObjective[Towers]):
    config: DropoutNet
    can_be_recorded = True

    def __init__(self, config: DropoutNet, dataset: Dataset, device: torch.device) -> None:
        histories, attributes = unit_rows(dataset.events.strength), [dataset.attributes(side) for side in SIDES]
        teacher = Factors.fit(dataset, config.rank)
        self.of_items = teacher.of_items / _spread(teacher.of_items)
        self.of_history = teacher.of_history / _spread(histories @ teacher.of_history)
        towers = Towers(self.of_items.shape[1], attributes[0].shape[1], attributes[1].shape[1], config.dimensions)
        super().__init__(config, dataset, device, towers)
        self.inputs = [torch.tensor(side, device=device) for side in (histories @ self.of_history, self.of_items)]
        self.attributes = [Adjacency.of_matrix(side, device) for side in attributes]

    def loss(self, batch: Tensor) -> Tensor:
        """The batch's users against all of its items and as many random ones, so that popular misses count too."""
        users, clicked = self.clicks.user[batch], self.clicks.item[batch]
        items = torch.cat([clicked, torch.randint_like(clicked, self.dataset.n_items)])
        scores = self._encode(0, self.network.user, users) @ self._encode(1, self.network.item, items).T
        return functional.mse_loss(scores, self.inputs[0][users] @ self.inputs[1][items].T)

    def scorer(self, network: Towers) -> DropoutNetScorer:
        scorer = DropoutNetScorer(self.config, weights_of(network), self.of_history, np.empty(0))
        vectors = scorer.towers.item.exactly(self.of_items, self.dataset.attributes("item"))
        return replace(scorer, vectors=to_array(vectors))

    def _encode(self, side: int, tower: Tower, nodes: Tensor) -> Tensor:
        attributes, weights = self.attributes[side].sample(nodes, ATTRIBUTE_DRAWS)
        is_shown = torch.rand(len(nodes), 1, device=self.device) >= self.config.dropout
        described = weighted_sums(tower.attributes, attributes, weights / ATTRIBUTE_DRAWS)
        return tower.forward(self.inputs[side][nodes] * is_shown, described)


def _spread(factors: Array) -> float:
    """What to divide factors by, so that a tanh does not flatten them."""
    return 4 * float(np.sqrt((factors**2).mean()))
