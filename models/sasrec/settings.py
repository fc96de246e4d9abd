"""SASRec's settings."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from thawline.models.base import LogShape, Range, SearchSpace
from thawline.models.neural.recommender import NeuralRecommender
from thawline.warehouse.settings import Bounds, PositiveFloat, PositiveInt, Share

FEWEST_STEPS_A_USER = 5  # of shorter histories, counted transitions learn as much, in a tenth of the time
MOST_ROWS_A_STEP = 2


@dataclass(frozen=True, kw_only=True)
class SasRecSettings(NeuralRecommender):
    describes_new_items: ClassVar[bool] = True
    search_space: ClassVar[SearchSpace] = {
        "learning_rate": Range(1e-3, 2e-2),
        "dimensions": (32, 64, 128),
        "layers": (1, 2),
        "dropout": Range(0, 0.6),
        "sharpness": Range(6, 20),
    }

    learning_rate: PositiveFloat = 5e-3
    weight_decay: Share = 1e-6
    patience: PositiveInt = 2
    dimensions: PositiveInt = 64
    layers: PositiveInt = 1
    heads: PositiveInt = 2
    length: Annotated[int, Bounds(ge=2)] = 32  # the most steps that are read
    dropout: Share = 0.3
    hide_items: Share = 0.1  # the share of each batch's items that play new ones, known by their attributes alone
    sharpness: PositiveFloat = 10.0  # scores are this times a cosine, plus a bias
    batch_size: PositiveInt = 1024  # clicks
    negatives: PositiveInt = 512

    def __post_init__(self) -> None:
        if self.dimensions % self.heads:
            raise ValueError("dimensions must be a multiple of heads")

    def reason_to_skip(self, log: LogShape) -> str | None:
        if log.steps < FEWEST_STEPS_A_USER * log.users:
            return "the histories have too few steps"
        return "the log is mostly baskets" if log.rows > MOST_ROWS_A_STEP * log.steps else None

    @property
    def can_be_sharded(self) -> bool:
        return True
