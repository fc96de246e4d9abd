"""AGNN's layers. Users and items each have their own copy of everything but the prediction layer."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from thawline.models.agnn.settings import AgnnSettings
from thawline.models.neural.noise import dropout
from thawline.models.neural.sampling import Adjacency
from thawline.models.tables import SPREAD, look_up, random_table


class AttributeEncoder(nn.Module):
    """Bi-interaction pooling: a node's attributes, singly and in pairs, as one vector x."""

    def __init__(self, n_attributes: int, width: int, dropout: float) -> None:
        super().__init__()
        self.table = random_table(n_attributes, width)
        self.of_pairs = nn.Linear(width, width, bias=False)
        self.of_singles = nn.Linear(width, width)
        self.dropout = dropout

    def forward(self, attributes: Adjacency, nodes: Tensor, n_edges: int | None = None) -> Tensor:  # -> [nodes, d]
        rows, edges = attributes.all_of(nodes, n_edges)
        weights = dropout(attributes.weights[edges, None], self.dropout, self.training)
        if n_edges is not None:  # which may be more than they have
            weights = (
                weights * (torch.arange(len(edges), device=nodes.device) < attributes.degree(nodes).sum())[:, None]
            )
        embedded = look_up(self.table, attributes.nodes[edges]) * weights
        zeros = embedded.new_zeros(len(nodes), self.table.shape[1])
        return self.of_sums(zeros.index_add(0, rows, embedded), zeros.index_add(0, rows, embedded.square()))

    def of_sums(self, singles: Tensor, squares: Tensor) -> Tensor:
        return functional.leaky_relu(self.of_pairs((singles.square() - squares) / 2) + self.of_singles(singles))


class ExtendedVae(nn.Module):
    """Generates a preference embedding m from an attribute embedding x."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.infer = nn.Linear(width, 2 * width)
        self.generate = nn.Sequential(nn.Linear(width, width), nn.LeakyReLU(), nn.Linear(width, width))

    def forward(self, described: Tensor) -> Tensor:
        generated: Tensor = self.generate(self.infer(described).chunk(2, dim=1)[0])
        return generated

    def loss(self, described: Tensor, preference: Tensor, kl_weight: float) -> Tensor:
        mean, log_variance = self.infer(described).chunk(2, dim=1)
        generated = self.generate(mean + torch.randn_like(mean) * (log_variance / 2).exp())
        divergence = (mean.square() + log_variance.exp() - 1 - log_variance).sum(dim=1) / 2
        reconstruction = (generated - described).square().sum(dim=1) / 2
        approximation = torch.linalg.vector_norm(generated - preference, dim=1)
        loss: Tensor = (kl_weight * divergence + reconstruction + approximation).mean()
        return loss


class GatedGraph(nn.Module):
    """One gate lets in what neighbours add; the other filters out what they contradict."""

    def __init__(self, config: AgnnSettings) -> None:
        super().__init__()
        self.config, width = config, config.dimensions
        # W_a [p_u; p_v] in two halves, so that each runs once for each node.
        self.admit_for, self.admit_from = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.filter = nn.Linear(2 * width, width)

    def forward(self, node: Tensor, others: Tensor, neighbours: Tensor, shares: Tensor) -> Tensor:
        """`neighbours` [batch, n] are rows of `others`; their `shares` sum to 1, or to 0 for a node with none."""
        around = look_up(others, neighbours) * shares[..., None]
        admitted = around
        if self.config.aggregate_gate:
            gate = self.admit_for(node)[:, None] + look_up(self.admit_from(others), neighbours)
            admitted = around * gate.sigmoid()
        if self.config.filter_gate:
            node = node * (1 - self.filter(torch.cat([node, around.sum(dim=1)], dim=1)).sigmoid())
        if self.config.sharpness:  # a cosine outlasts the weight decay of a rare node
            return functional.normalize(node + admitted.sum(dim=1), dim=1) * float(self.config.sharpness**0.5)
        return functional.leaky_relu(node + admitted.sum(dim=1))


class Tower(nn.Module):
    """A side's layers, without the tables that have a row for each node."""

    def __init__(self, config: AgnnSettings, n_attributes: int) -> None:
        super().__init__()
        self.attributes = AttributeEncoder(n_attributes, config.dimensions, config.attribute_dropout)
        self.evae = ExtendedVae(config.dimensions) if config.evae else None
        self.fuse = nn.Linear(2 * config.dimensions, config.dimensions)
        self.graph = GatedGraph(config)
        with torch.no_grad():  # starts as a multiple of m + x; from a random mix, ranking sits for epochs at popularity
            self.fuse.weight.copy_(1.5 * torch.eye(config.dimensions).repeat(1, 2))

    def node(self, preference: Tensor, described: Tensor) -> Tensor:
        node: Tensor = self.fuse(torch.cat([preference, described], dim=1))
        return node

    def guess_preference(self, described: Tensor) -> Tensor:
        return self.evae(described) if self.evae else torch.zeros_like(described)


class RatingMlp(nn.Module):
    """MLP([P; Q]), with its first layer in two halves so that users and items can broadcast."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.of_user, self.of_item = nn.Linear(width, width), nn.Linear(width, width, bias=False)
        self.out = nn.Linear(width, 1)

    def forward(self, users: Tensor, items: Tensor) -> Tensor:
        extra: Tensor = self.out(functional.leaky_relu(self.of_user(users) + self.of_item(items))).squeeze(-1)
        return extra


class Head(nn.Module):
    def __init__(self, config: AgnnSettings, n_user_attributes: int, n_item_attributes: int) -> None:
        super().__init__()
        self.user, self.item = Tower(config, n_user_attributes), Tower(config, n_item_attributes)
        self.rating = RatingMlp(config.dimensions)


class AgnnNetwork(nn.Module):
    def __init__(self, config: AgnnSettings, head: Head, n_users: int, n_items: int) -> None:
        super().__init__()
        self.head = head
        # Each row is a preference embedding, then a bias.
        self.users = random_table(n_users, config.dimensions + 1, SPREAD / 10)
        self.items = random_table(n_items, config.dimensions + 1)
        self.as_history = random_table(n_items, config.dimensions, SPREAD / 10)
