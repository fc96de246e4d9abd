"""TransR (Lin et al., 2015), which CKE and KGAT both learn beside their ranking loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from thawline.models.tables import look_up
from thawline.warehouse.dataset import Triples

WIDTH = 16  # of a relation's own space
TRIPLES_A_STEP = 1024


class TransR(nn.Module):
    """In each relation's own space, a head plus the relation should land on the tail."""

    def __init__(self, graph: Triples, dimensions: int) -> None:
        super().__init__()
        self.projections = nn.Parameter(torch.randn(graph.n_relations + 1, dimensions * WIDTH) / dimensions**0.5)
        self.relations = nn.Parameter(torch.randn(graph.n_relations + 1, WIDTH) * 0.1)
        self.triples: Tensor
        columns = [torch.tensor(column) for column in (graph.head, graph.relation, graph.tail)]
        self.register_buffer("triples", torch.stack(columns), persistent=False)

    def loss(self, nodes: Tensor) -> Tensor:
        """Random triples, each against a copy with a random tail."""
        if not self.triples.shape[1]:
            return nodes.new_zeros(())
        drawn = torch.randint(self.triples.shape[1], (TRIPLES_A_STEP,), device=nodes.device)
        head, relation, tail = self.triples[:, drawn]
        ends = look_up(nodes, torch.stack([head, tail, torch.randint_like(tail, len(nodes))], dim=1))
        projections = functional.embedding(relation, self.projections).unflatten(1, (-1, WIDTH))
        misses = (ends[:, :1] - ends[:, 1:]) @ projections + functional.embedding(relation, self.relations)[:, None]
        true, false = misses.square().sum(dim=2).unbind(1)
        return functional.softplus(true - false).mean()

    @torch.no_grad()
    def attention(self, nodes: Tensor) -> Tensor:
        """KGAT's logit for every triple (its Eq. 4)."""
        head, relation, tail = self.triples
        logits = nodes.new_zeros(len(head))
        for kind, (projection, shift) in enumerate(zip(self.projections, self.relations, strict=True)):
            own, matrix = (relation == kind).nonzero()[:, 0], projection.view(-1, WIDTH)
            logits[own] = (nodes[tail[own]] @ matrix * (nodes[head[own]] @ matrix + shift).tanh()).sum(dim=1)
        return logits
