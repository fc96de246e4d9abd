"""A trained SASRec. It holds nothing of any user: a history in a request counts as one in the log does."""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
import torch
from torch import Tensor

from thawline.models.base import with_cached
from thawline.models.neural.products import ProductScorer
from thawline.models.neural.recommender import to_array, weights_of, with_weights
from thawline.models.sasrec.network import SasRecNetwork, Transformer
from thawline.models.sasrec.objective import ItemInputs, SasRecObjective, weighed
from thawline.models.sasrec.settings import SasRecSettings
from thawline.warehouse.dataset import UNKNOWN, Array, Dataset, NewItems, Queries
from thawline.warehouse.growing import appended
from thawline.warehouse.matrices import mean_rows, unit_vectors
from thawline.warehouse.sequences import sequences_of


@dataclass(frozen=True, kw_only=True)
class SasRec(SasRecSettings):
    def objective(self, dataset: Dataset, device: torch.device) -> SasRecObjective:
        return SasRecObjective(self, dataset, device, partial(SasRecScorer.of, self))


@dataclass(frozen=True)
class SasRecScorer(ProductScorer):
    config: SasRec
    transformer_weights: dict[str, Array]
    attribute_weights: Array  # [nodes]
    attribute_vectors: Array  # [nodes, d]
    popularity: float
    vectors: Array  # [items, d + 1]: a unit vector, and the log number of clicks

    @classmethod
    def of(cls, config: SasRec, network: SasRecNetwork, inputs: ItemInputs) -> Self:
        attribute_vectors = to_array(network.attributes)
        vectors = unit_vectors(inputs.attributes @ attribute_vectors + to_array(network.items))
        return cls(
            config=config,
            transformer_weights=weights_of(network.transformer),
            attribute_weights=inputs.attribute_weights,
            attribute_vectors=attribute_vectors,
            popularity=network.popularity.item(),
            vectors=np.column_stack([vectors, inputs.log_clicks]),
        )

    @cached_property
    def transformer(self) -> Transformer:
        return with_weights(lambda: Transformer(self.config), self.transformer_weights)

    @property
    def item_factors(self) -> Array:
        return self.vectors

    def item_vectors(self) -> Array:
        return self.vectors[:, :-1]

    def with_items(self, new: NewItems) -> Self:
        vectors = unit_vectors(weighed(new.triples.attributes, self.attribute_weights) @ self.attribute_vectors)
        vectors = appended(self.vectors, np.column_stack([vectors, np.zeros(len(new))]))
        return with_cached(replace(self, vectors=vectors), transformer=self.transformer)

    def user_factors(self, queries: Queries) -> Tensor:
        """A user with no clicks gets the popular items."""
        sequences = sequences_of(queries.events)
        ends, lengths = sequences.lengths.cumsum(), sequences.lengths.clip(max=self.config.length)
        steps = torch.from_numpy(mean_rows(sequences.marks, self.vectors))[:, :-1]
        factors = torch.zeros(len(queries), self.vectors.shape[1])
        factors[:, -1] = torch.from_numpy(np.where(lengths > 0, self.popularity, 1.0))
        sizes = np.frexp(lengths)[1]  # histories of like length go together, so that little is padded
        for size in np.unique(sizes[lengths > 0]):
            users = np.flatnonzero(sizes == size)
            back = np.arange(lengths[users].max(), 0, -1)
            owners = np.where(back <= lengths[users, None], users[:, None], UNKNOWN)
            rows = (ends[users, None] - back).clip(min=0)
            factors[torch.from_numpy(users), :-1] = self.transformer(steps[rows], torch.from_numpy(owners))[:, -1]
        return factors
