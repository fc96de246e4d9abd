"""KPER's layers. Equation numbers are the paper's."""

import math
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor, nn
from torch.nn import functional

from thawline.models.kper.settings import KperSettings
from thawline.models.neural.noise import dropout, uniform_like
from thawline.models.neural.sampling import LEFT_OUT
from thawline.models.tables import SPREAD, is_large, look_up, random_table, weighted_sums

ATTENTION_WIDTH = 16
CLUSTERS, CLUSTERING_ROUNDS = 8, 5  # of seeds, for `probing: k-means`


@dataclass(frozen=True)
class Context:
    """What a batch of users, or of items, gathered from the collaborative graph."""

    own: Tensor  # [batch, d]: a user's profile, or an item's ID embedding
    interactions: Tensor  # [batch, d]: Eq. 1
    hops: list[Tensor]  # K of [batch, d]: Eq. 6
    degree: Tensor  # [batch]
    seed: Tensor  # [batch]: the node's place in the seed pool, or -1


def pool(table: Tensor, members: Tensor, weights: Tensor, logits: Tensor | float = 0.0) -> Tensor:
    """A softmax-weighted mean of each row's members. A member of weight 0 is absent, and an empty set gives zeros."""
    shares = (weights.log().clamp(min=LEFT_OUT) + logits).softmax(dim=1) * (weights > 0)
    return weighted_sums(table, members, shares)


def attend(table: Tensor, members: Tensor, weights: Tensor, target: Tensor) -> Tensor:
    """Neighbours weighted by their match with the other end of the pair (Eq. 1-2)."""
    return pool(table, members, weights, torch.einsum("bld,bd->bl", look_up(table, members), target))


class TripleAttention(nn.Module):
    """How much a triple's tail matters, judged from its head and relation (Eq. 7)."""

    def __init__(self, n_relations: int, dimensions: int) -> None:
        super().__init__()
        self.relations = nn.Parameter(torch.randn(n_relations + 1, dimensions) * SPREAD)  # one spare, as in Adjacency
        # The first layer of mlp(h || r) in two halves, so that each runs once for each distinct input.
        self.of_head = nn.Linear(dimensions, ATTENTION_WIDTH, bias=False)
        self.of_relation = nn.Linear(dimensions, ATTENTION_WIDTH)
        self.out = nn.Linear(ATTENTION_WIDTH, 1, bias=False)

    def forward(self, nodes: Tensor, heads: Tensor, relations: Tensor) -> Tensor:
        if len(nodes) < heads.numel() and not (is_large(nodes) and self.training):
            from_head = look_up(self.of_head(nodes), heads)
        else:
            from_head = self.of_head(look_up(nodes, heads))
        hidden = from_head + look_up(self.of_relation(self.relations), relations)
        logits: Tensor = self.out(hidden.relu()).squeeze(-1)
        return logits

    def of_relations_alone(self) -> Tensor:
        """Each relation's logit when the head is a new item, which has no embedding."""
        logits: Tensor = self.out(self.of_relation(self.relations).relu()).squeeze(-1)
        return logits


class NoAttention(TripleAttention):
    """Every triple counts alike."""

    def forward(self, nodes: Tensor, heads: Tensor, relations: Tensor) -> Tensor:
        return nodes.new_zeros(heads.shape)

    def of_relations_alone(self) -> Tensor:
        return self.relations.new_zeros(len(self.relations))


class Referencing(nn.Module):
    """Lets a sparse node borrow features from a few popular ones, the seeds (Eq. 9-17)."""

    def __init__(self, config: KperSettings) -> None:
        super().__init__()
        self.config, width = config, config.dimensions
        self.seeds = nn.Parameter(torch.randn(config.seeds, 2 * width) * SPREAD)
        self.probe = nn.Linear(2 * width, config.seeds)
        self.gate = nn.Sequential(nn.Linear(2 * width, width), nn.Sigmoid(), nn.Linear(width, 1, bias=False))

    def forward(self, node: Tensor, seed: Tensor) -> tuple[Tensor, Tensor]:  # [batch, 2d] -> the same, and Eq. 21
        source = self.config.probe_from
        seen = node if source == "both" else node.chunk(2, dim=1)[source == "graph"].repeat(1, 2)
        probe = self._adaptive if self.config.probing == "adaptive" else self._unlearned
        chosen, open_gates = probe(seen)
        if self.config.seed_mixing == "softmax":
            shares = chosen.softmax(dim=1)
        else:
            shares = chosen * chosen.sum(dim=1, keepdim=True).clamp(min=1).reciprocal()
        own = look_up(self.seeds, seed.clamp(min=0))
        borrowed = torch.lerp(shares @ self.seeds, own, (seed[:, None] >= 0).float())  # Eq. 15
        keep = torch.sigmoid(self.gate(node) - self.gate(borrowed))  # Eq. 16-17: a softmax over two
        return torch.lerp(borrowed, node, keep), open_gates

    def _adaptive(self, node: Tensor) -> tuple[Tensor, Tensor]:
        temperature, floor = self.config.temperature, self.config.floor
        log_beta = self.probe(node)  # Eq. 11
        noise = uniform_like(log_beta).logit_() if self.training else 0.0
        chosen = ((1 - floor) * torch.sigmoid((log_beta + noise) / temperature) + floor).relu()  # Eq. 12-14
        return chosen, torch.sigmoid(log_beta - temperature * math.log(-floor)).sum(dim=1).mean()

    @torch.no_grad()
    def _unlearned(self, node: Tensor) -> tuple[Tensor, Tensor]:
        """The paper's ablations of probing. Random seeds are served as their mean, so that answers never vary."""
        chosen = node.new_ones(len(node), len(self.seeds))
        if self.config.probing == "random" and self.training:
            chosen = chosen.bernoulli_(0.5)
        elif self.config.probing == "k-means":
            seeds = functional.normalize(self.seeds)
            centres = seeds[:CLUSTERS]
            for _ in range(CLUSTERING_ROUNDS):
                cluster = (seeds @ centres.T).argmax(dim=1)
                centres = functional.normalize(torch.zeros_like(centres).index_add_(0, cluster, seeds))
            chosen = chosen * ((node @ centres.T).argmax(dim=1, keepdim=True) == cluster)
        return chosen, node.new_zeros(())


class Tower(nn.Module):
    """One side's final vectors (Eq. 8 and 18)."""

    def __init__(self, config: KperSettings, is_user: bool) -> None:
        super().__init__()
        assert config.sharpness is not None, "the settings are not settled"
        self.config, self.is_user = config, is_user
        self.referencing = Referencing(config) if config.seeds else None
        # A mean forgets how much evidence it holds, so each part's scale, and a bias, follow the node's degree.
        self.by_degree = nn.Parameter(torch.zeros(3, config.hops + 2))

    def forward(self, context: Context) -> tuple[Tensor, Tensor]:  # -> [batch, width], and the sparsity penalty
        degree = context.degree.float()
        learned = torch.stack([torch.ones_like(degree), degree.log1p(), (degree == 0).float()], dim=1) @ self.by_degree
        bias, gains = learned[:, :1], learned[:, 1:].exp().split(1, dim=1)
        interactions = context.own + gains[0] * context.interactions
        hops = [gain * hop for gain, hop in zip(gains[1:], context.hops, strict=True)]
        parts, penalty = [interactions, *hops], bias.new_zeros(())
        if self.referencing:
            knowledge = reduce(torch.add, hops) / len(hops) if hops else torch.zeros_like(interactions)
            enriched, penalty = self.referencing(torch.cat([interactions, knowledge], dim=1), context.seed)
            parts += enriched.chunk(2, dim=1)
        vectors = reduce(torch.add, parts) if self.config.combine == "sum" else torch.cat(parts, dim=1)
        vectors = dropout(vectors, self.config.dropout, self.training)
        if self.config.sharpness:
            vectors = (
                vectors * (vectors.square().sum(dim=1, keepdim=True).clamp(min=1e-24) / self.config.sharpness).rsqrt()
            )
        one = torch.ones_like(bias)
        return torch.cat([vectors, *((bias, one) if self.is_user else (one, bias))], dim=1), penalty


class Head(nn.Module):
    """The layers that serving needs besides the cached neighbourhoods."""

    def __init__(self, config: KperSettings, n_relations: int) -> None:
        super().__init__()
        self.attention = (TripleAttention if config.graph_attention else NoAttention)(n_relations, config.dimensions)
        self.user_tower = Tower(config, is_user=True)
        self.item_tower = Tower(config, is_user=False)
        self.anyone = nn.Parameter(torch.zeros(config.dimensions))  # the taste of a user of whom nothing is known


class KperNetwork(nn.Module):
    def __init__(self, config: KperSettings, n_users: int, n_nodes: int, n_relations: int, n_values: int) -> None:
        super().__init__()
        self.users = random_table(n_users, config.dimensions)
        self.nodes = random_table(n_nodes, config.dimensions)
        self.profile_values = random_table(n_values, config.dimensions, 0.0)
        self.head = Head(config, n_relations)
