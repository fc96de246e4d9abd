"""NFM (He and Chua, 2017): a hidden layer over the product of a user's and an item's embeddings."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from thawline.models.baselines.pairwise import Baseline, PairwiseObjective, log_loss
from thawline.models.baselines.vectors import VectorScorer
from thawline.models.neural.recommender import to_array
from thawline.models.tables import look_up, random_table
from thawline.warehouse.dataset import Array, Dataset, Queries
from thawline.warehouse.matrices import blocks
from thawline.warehouse.settings import PositiveInt, Share


@dataclass(frozen=True, kw_only=True)
class Nfm(Baseline):
    hidden: PositiveInt = 16
    dropout: Share = 0.3

    def objective(self, dataset: Dataset, device: torch.device) -> "NfmObjective":
        return NfmObjective(self, dataset, device, NfmNetwork(self, dataset))


@dataclass(frozen=True)
class NfmScorer(VectorScorer):
    config: Nfm
    hidden_weights: Array  # [hidden, d]
    hidden_biases: Array
    out_weights: Array

    def scores(self, queries: Queries, items: Array | slice) -> Array:
        users, vectors = self.user_factors(queries), torch.from_numpy(self.vectors[items])
        weights, biases, out = map(torch.from_numpy, (self.hidden_weights, self.hidden_biases, self.out_weights))
        scores: Array = (users[:, -1:] + vectors[:, -1]).numpy()
        for rows in blocks(len(users), width=8 * len(vectors) * len(out)):
            hidden = (users[rows, None, :-1] * weights) @ vectors[:, :-1].T  # [users, hidden, items]
            scores[rows] += (out @ hidden.add_(biases[:, None]).relu_()).numpy()
        return np.asarray(scores)

    @property
    def is_plain_product(self) -> bool:
        return False


class NfmNetwork(nn.Module):
    def __init__(self, config: Nfm, dataset: Dataset) -> None:
        super().__init__()
        # Each row is an embedding, then a bias.
        self.users = random_table(dataset.n_users, config.dimensions + 1)
        self.items = random_table(dataset.n_items, config.dimensions + 1)
        self.hidden, self.out = nn.Linear(config.dimensions, config.hidden), nn.Linear(config.hidden, 1, bias=False)


class NfmObjective(PairwiseObjective[NfmNetwork]):
    config: Nfm
    can_be_recorded = True

    def scores(self, users: Tensor, items: Tensor) -> Tensor:
        network = self.network
        user, item = look_up(network.users, users)[:, None], look_up(network.items, items)
        pooled = functional.dropout(user[..., :-1] * item[..., :-1], self.config.dropout)  # bi-interaction of two IDs
        scores: Tensor = network.out(network.hidden(pooled).relu()).squeeze(2) + user[..., -1] + item[..., -1]
        return scores

    def pair_loss(self, clicked: Tensor, unclicked: Tensor) -> Tensor:
        return log_loss(clicked, unclicked)

    def scorer(self, network: NfmNetwork) -> NfmScorer:
        hidden = {"hidden_weights": to_array(network.hidden.weight), "hidden_biases": to_array(network.hidden.bias)}
        out = to_array(network.out.weight[0])
        return NfmScorer.of(self.config, self.dataset, network.users, network.items, **hidden, out_weights=out)
