"""The baseline for ratings: biases plus attributes. It has no interactions, and is hard to beat on new users."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

from thawline.models.base import NO_PARTS, SILENT, Monitor, Parts, Range, Recommender, Scorer, SearchSpace, Validation
from thawline.models.simple.biases import Biases
from thawline.warehouse.dataset import Array, Dataset, NewItems, Queries
from thawline.warehouse.settings import PositiveFloat

PENALTIES = (30.0, 100.0, 300.0, 1000.0)


@dataclass(frozen=True, kw_only=True)
class Ridge(Recommender):
    tasks: ClassVar[tuple[str, ...]] = ("rating",)
    uses_profiles: ClassVar[bool] = True
    describes_new_items: ClassVar[bool] = True
    search_space: ClassVar[SearchSpace] = {"penalty": Range(3, 5000)}

    penalty: PositiveFloat | None = None  # on attributes; default: the best of PENALTIES on validation

    def fit(
        self, dataset: Dataset, validation: Validation | None = None, parts: Parts = NO_PARTS, monitor: Monitor = SILENT
    ) -> "RidgeScorer":
        def solve(penalty: float) -> RidgeScorer:
            return RidgeScorer(replace(self, penalty=penalty), Biases.fit(dataset, penalty))

        if self.penalty is None and validation:
            return max(map(solve, PENALTIES), key=validation.score)
        return solve(self.penalty or PENALTIES[1])


@dataclass(frozen=True)
class RidgeScorer(Scorer):
    config: Ridge
    biases: Biases

    @property
    def n_items(self) -> int:
        return len(self.biases.of_items)

    def scores(self, queries: Queries, items: Array | slice) -> Array:
        return self.biases.scores(queries, items)

    def with_items(self, new: NewItems) -> Self:
        return replace(self, biases=self.biases.with_items(new))
