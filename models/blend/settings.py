"""The blend's settings."""

from dataclasses import dataclass
from typing import Annotated, ClassVar

from thawline.models.base import Range, Recommender, SearchSpace
from thawline.models.blend.signals.declarations import MODEL_SIGNALS, SIGNALS
from thawline.warehouse.errors import suggest
from thawline.warehouse.settings import Bounds, NonNegativeInt, PositiveFloat, PositiveInt


@dataclass(frozen=True, kw_only=True)
class BlendSettings(Recommender):
    tasks: ClassVar[tuple[str, ...]] = ("ranking", "rating")
    uses_profiles: ClassVar[bool] = True
    describes_new_items: ClassVar[bool] = True
    search_space: ClassVar[SearchSpace] = {
        "learning_rate": Range(0.02, 0.2),
        "leaves": (4, 7, 15, 31),
        "candidates": (10, 20, 40),
    }

    without: tuple[str, ...] = ()  # signals to switch off
    learn_relations: bool = False  # look-alikes go by how much each attribute matters, not by how rare it is
    folds: PositiveInt | None = None  # default: 2 for a small log, else 1
    users_a_fold: PositiveInt = 4_000
    replayed: NonNegativeInt = 10_000  # the most clicks that are asked about when the latest period is replayed
    candidates: PositiveInt = 20  # from each signal that retrieves; the strongest offer up to three times as many
    shortlist: PositiveInt = 60  # the candidates that the linear model hands on to the trees, unless a list is longer
    trees: PositiveInt = 300  # at most
    leaves: Annotated[int, Bounds(ge=2)] = 15
    learning_rate: PositiveFloat = 0.06
    seed: int = 0

    def __post_init__(self) -> None:
        for name in self.without:
            if name not in SIGNALS:
                raise ValueError(f"there is no signal '{name}'. {suggest(name, SIGNALS).rstrip('.')}")
        if "popularity" in self.without:
            raise ValueError("popularity cannot be switched off: it fills the lists that other signals leave short")

    @property
    def builds_on(self) -> tuple[str, ...]:
        return tuple(name for name in MODEL_SIGNALS if name not in self.without)
