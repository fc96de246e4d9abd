"""sRMGCNN (Monti et al., 2017): a recurrent network diffuses fixed factors over a graph of users and one of items."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from thawline.models.baselines.ratings.base import RatingBaseline, RatingScorer
from thawline.models.baselines.ratings.network import RatingNetwork, Sizes, States, Tower
from thawline.models.baselines.ratings.nodes import Nodes
from thawline.models.simple.biases import shrunk_means
from thawline.warehouse.dataset import sparse
from thawline.warehouse.matrices import entry_rows, low_rank
from thawline.warehouse.settings import PositiveInt, Share

ORDERS = 5  # of the Chebyshev polynomials


@dataclass(frozen=True, kw_only=True)
class SRmgcnn(RatingBaseline):
    weight_decay: Share = 1e-5
    dimensions: PositiveInt = 5  # the rank
    hidden: PositiveInt = 32
    steps: PositiveInt = 3

    def network(self, users: Sizes, items: Sizes) -> "SRmgcnnNetwork":
        return SRmgcnnNetwork(DiffusionTower(self, users), DiffusionTower(self, items))

    @property
    def scorer_class(self) -> type["SRmgcnnScorer"]:
        return SRmgcnnScorer


@dataclass(frozen=True)
class SRmgcnnScorer(RatingScorer):
    config: SRmgcnn


class DiffusionTower(Tower):
    """Only trained nodes take part in the diffusion. A new one gets the mean of its look-alikes."""

    depth = 1

    def __init__(self, config: SRmgcnn, sizes: Sizes) -> None:
        super().__init__()
        self.config, width = config, config.dimensions + 1  # with a bias
        self.filters, self.cell = nn.Linear(ORDERS * width, config.hidden), nn.LSTMCell(config.hidden, config.hidden)
        self.change = nn.Linear(config.hidden, width)
        self.factors: Tensor
        self.register_buffer("factors", torch.zeros(sizes.nodes, width))

    def start(self, nodes: Nodes) -> Tensor:
        return nodes.own(self.factors)

    def step(self, layer: int, nodes: Nodes, own: Tensor, peers: Tensor, others: Tensor) -> Tensor:
        if not nodes.is_new.any():
            return nodes.own(peers)
        mean = peers.mean(dim=0)
        return torch.where(nodes.is_new, mean + nodes.over_look_alikes(peers - mean), nodes.own(peers))

    def diffused(self, nodes: Nodes) -> Tensor:
        factors, memory = self.factors, None
        for _ in range(self.config.steps):
            terms = [factors, -nodes.adjacency(factors)]  # the normalized Laplacian less the identity
            while len(terms) < ORDERS:
                terms.append(-2 * nodes.adjacency(terms[-1]) - terms[-2])
            memory = self.cell(self.filters(torch.cat(terms, dim=1)).relu(), memory)
            factors = factors + self.change(memory[1]).tanh()
        return factors


class SRmgcnnNetwork(RatingNetwork[DiffusionTower]):
    def prepare(self, users: Nodes, items: Nodes) -> None:
        """The SVD sees only half of the ratings, or the network would learn to trust it too far."""
        rows, whole = entry_rows(users.ratings), users.ratings
        of_items = shrunk_means(whole.indices, whole.data, len(items))
        of_users = shrunk_means(rows, whole.data - of_items[whole.indices], len(users))
        residuals, is_seen = whole.data - of_users[rows] - of_items[whole.indices], torch.rand(whole.nnz).numpy() < 0.5
        half = sparse(rows[is_seen], whole.indices[is_seen], whole.shape, residuals[is_seen])
        right = low_rank(half, self.user.config.dimensions)
        roots = np.linalg.norm(half @ right, axis=0).clip(min=1e-6) ** 0.5
        for tower, factors, biases in (
            (self.user, half @ right / roots, of_users),
            (self.item, right * roots, of_items),
        ):
            tower.factors[:, : factors.shape[1]], tower.factors[:, -1] = torch.tensor(factors), torch.tensor(biases)

    def states(self, users: Nodes, items: Nodes) -> States:
        return [(self.user.diffused(users), self.item.diffused(items))] * 2
