"""Some users or some items, trained or new, as the rating networks read them."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor
from torch.nn import functional

from thawline.models.agnn.neighbourhoods import AttributeIndex, padded
from thawline.models.baselines.spreading import SparseProduct
from thawline.warehouse.dataset import UNKNOWN, Array, row_sizes, sparse
from thawline.warehouse.graphs.nearest import largest_of_rows, nearest_others
from thawline.warehouse.matrices import entry_rows, row_means, scale_columns, scale_rows, unit_rows

NEIGHBOURS = 10
DAMPING = 0.75  # a mean, with 1, leaves too little of each neighbour to learn from


@dataclass(frozen=True, eq=False)
class Nodes:
    codes: Array  # UNKNOWN for a new one
    attributes: csr_array
    describer: AttributeIndex  # of its side
    ratings: csr_array  # [nodes, the other side's trained nodes], standardized; a 0 is stored too
    levels: Array  # the ratings that there are, likewise
    links: csr_array  # [nodes, its side's trained nodes]: a user's friends, or the items that share an item's raters
    device: torch.device
    whole: "Nodes | None" = None  # the same nodes with all their ratings, where these have only some

    def __len__(self) -> int:
        return len(self.codes)

    def own(self, table: Tensor) -> Tensor:
        """Zeros for a new node."""
        return table.index_select(0, self._codes.clamp(min=0)) * ~self.is_new

    def described(self, table: Tensor) -> Tensor:
        """The weighted sum of its attributes' rows."""
        return self._attributes(table[: self._attributes.matrix.shape[1]])

    def described_squares(self, table: Tensor) -> Tensor:
        """The sum of the squares of those terms."""
        return self._squares(table[: self._squares.matrix.shape[1]] ** 2)

    def over_rated(self, others: Tensor) -> Tensor:
        """The mean over all that it shares a rating with."""
        return self._rated(others)

    def over_ratings(self, others: Tensor) -> Tensor:
        """The same, each times its rating."""
        return self._ratings(others) / self.degree

    def by_level(self, others: Tensor) -> Tensor:
        """A damped sum for each level of rating, side by side, from `others` of [nodes, levels, d]."""
        return self._levels(others.flatten(0, 1)).view(len(self), -1) / self.degree**DAMPING

    def extremes(self, others: Tensor) -> Tensor:
        """The highest and then the lowest of each column, over all that it shares a rating with."""
        rated = self._rated.matrix
        both = torch.cat([others, -others], dim=1)
        high, low = functional.embedding_bag(rated.col_indices(), both, rated.crow_indices()[:-1], mode="max").chunk(
            2, 1
        )
        return torch.cat([high, -low], dim=1)

    def with_links(self, own: Tensor, peers: Tensor) -> Tensor:
        """The mean over itself and those that it links to."""
        return (own + self._links(peers)) / self._tensor(1.0 + row_sizes(self.links))[:, None].float()

    def circle(self, own: Tensor, peers: Tensor) -> tuple[Tensor, Tensor]:
        """[nodes, 1 + NEIGHBOURS, d]: itself, then its strongest links; and which of those exist."""
        members, exists = self._circle
        return torch.cat([own[:, None], functional.embedding(members, peers)], dim=1), exists

    def over_look_alikes(self, peers: Tensor) -> Tensor:
        """The mean over its nearest trained nodes by attributes."""
        return SparseProduct(row_means(self.describer.pools(self.attributes)), self.device)(peers)

    @cached_property
    def adjacency(self) -> SparseProduct:
        """Of all trained nodes, each joined to its nearest by attributes, with symmetric normalization."""
        if self.whole is not None:
            return self.whole.adjacency
        nearest = nearest_others(unit_rows(self.attributes), NEIGHBOURS)
        joined = csr_array(nearest + nearest.T).sign()
        scale = row_sizes(joined).clip(min=1) ** -0.5
        return SparseProduct(scale_rows(scale_columns(joined, scale), scale), self.device)

    @cached_property
    def is_new(self) -> Tensor:
        return (self._codes == UNKNOWN)[:, None]

    @cached_property
    def degree(self) -> Tensor:
        """[nodes, 1], and at least 1."""
        return self._tensor(row_sizes(self.ratings).clip(min=1))[:, None].float()

    @cached_property
    def _codes(self) -> Tensor:
        return self._tensor(self.codes).long()

    @cached_property
    def _attributes(self) -> SparseProduct:
        return SparseProduct(self.describer.shared_rows(self.attributes), self.device)

    @cached_property
    def _squares(self) -> SparseProduct:
        return SparseProduct(self.describer.shared_rows(self.attributes).power(2), self.device)

    @cached_property
    def _ratings(self) -> SparseProduct:
        return SparseProduct(self.ratings, self.device)

    @cached_property
    def _rated(self) -> SparseProduct:
        marks = sparse(entry_rows(self.ratings), self.ratings.indices, self.ratings.shape)
        return SparseProduct(row_means(marks), self.device)

    @cached_property
    def _levels(self) -> SparseProduct:
        count, level = len(self.levels), level_of(self.ratings.data, self.levels)
        rows, columns = (ends * count + level for ends in (entry_rows(self.ratings), self.ratings.indices))
        return SparseProduct(sparse(rows, columns, (len(self) * count, self.ratings.shape[1] * count)), self.device)

    @cached_property
    def _links(self) -> SparseProduct:
        return SparseProduct(self.links.sign(), self.device)

    @cached_property
    def _circle(self) -> tuple[Tensor, Tensor]:
        members, shares = padded(largest_of_rows(self.links, NEIGHBOURS), NEIGHBOURS)
        return members.to(self.device), functional.pad(shares > 0, (1, 0), value=True).to(self.device)

    def _tensor(self, array: Array) -> Tensor:
        return torch.tensor(array, device=self.device)


def level_of(ratings: Array, levels: Array) -> Array:
    """The nearest."""
    return np.searchsorted((levels[1:] + levels[:-1]) / 2, ratings)
