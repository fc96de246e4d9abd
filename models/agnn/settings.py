"""AGNN's settings. Where a default departs from the paper, the comment gives the paper's form."""

from dataclasses import dataclass, replace
from typing import ClassVar, Literal, Self

from thawline.models.base import Range, SearchSpace
from thawline.models.neural.recommender import NeuralRecommender
from thawline.models.neural.sharpness import sharpness_for
from thawline.warehouse.dataset import Dataset
from thawline.warehouse.settings import NonNegativeFloat, PositiveFloat, PositiveInt, Share


@dataclass(frozen=True, kw_only=True)
class AgnnSettings(NeuralRecommender):
    tasks: ClassVar[tuple[str, ...]] = ("ranking", "rating")
    uses_profiles: ClassVar[bool] = True
    describes_new_items: ClassVar[bool] = True
    needs_pools: ClassVar[bool] = True
    can_start_warm: ClassVar[bool] = True
    search_space: ClassVar[SearchSpace] = {
        "learning_rate": Range(2e-3, 2e-2),
        "weight_decay": Range(3e-5, 1e-3),
        "dimensions": (16, 32, 64),
        "attribute_dropout": Range(0, 0.7),
        "evae_weight": Range(1e-3, 0.1),
    }

    learning_rate: PositiveFloat = 8e-3
    weight_decay: Share = 2e-4
    averaging: Share = 0.75
    patience: PositiveInt = 4
    dimensions: PositiveInt = 32  # D
    neighbours: PositiveInt = 10  # drawn from the pool at each step
    evae_weight: Share = 0.01
    kl_weight: Share = 0.01  # within the eVAE's loss

    aggregate_gate: bool = True
    filter_gate: bool = True
    proximity: Literal["both", "preferences", "attributes"] = "both"  # a new node has only attributes
    fixed_neighbours: bool = False  # true: always the nearest, as in a k-NN graph
    evae: bool = True  # without it, a new node has no preference embedding

    history: bool = True  # a user's items add to their embedding, so new events count; the paper: false
    hide: Share = 0.25  # the share of each batch's nodes that play new ones; the paper: 0
    attribute_dropout: Share = 0.5  # or rare attributes would name a node that is playing a new one; the paper: 0

    batch_size: PositiveInt = 2048  # ratings
    users_a_batch: PositiveInt = 256  # for ranking
    negatives: PositiveInt = 256
    sharpness: NonNegativeFloat | None = None  # as KPER's; 0 gives the paper's rectified vectors, which ratings use

    def settled(self, dataset: Dataset) -> Self:
        if dataset.task == "rating":
            return replace(self, sharpness=0.0)
        return replace(self, sharpness=sharpness_for(dataset)) if self.sharpness is None else self

    @property
    def can_be_sharded(self) -> bool:
        return self.proximity == "both" and not self.fixed_neighbours  # other pools are made from the rows
