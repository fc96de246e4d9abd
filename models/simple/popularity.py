"""The floor: the items that most users have lately or, for ratings, a bias for each user and item."""

from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
from scipy.sparse import csr_array

from thawline.models.base import NO_PARTS, SILENT, Monitor, Parts, Recommender, Scorer, Validation
from thawline.models.lists import Ranking
from thawline.models.simple.biases import Biases
from thawline.warehouse.dataset import UNKNOWN, Array, Dataset, NewItems, Queries, row_sizes
from thawline.warehouse.growing import with_zeros
from thawline.warehouse.settings import NonNegativeFloat
from thawline.warehouse.state.trends import Trends

HALF_LIVES = (0.0, 128.0, 32.0, 8.0, 2.0, 0.5, 0.125)


@dataclass(frozen=True, kw_only=True)
class Popularity(Recommender):
    tasks: ClassVar[tuple[str, ...]] = ("ranking", "rating")

    half_life: NonNegativeFloat | None = None  # in days, 0 for no decay; default: the best of HALF_LIVES on validation

    def fit(
        self, dataset: Dataset, validation: Validation | None = None, parts: Parts = NO_PARTS, monitor: Monitor = SILENT
    ) -> "PopularityScorer":
        trends = Trends.of(dataset.events)

        def count(half_life: float) -> PopularityScorer:
            return PopularityScorer(replace(self, half_life=half_life), trends.popularity(half_life, dataset.n_items))

        if dataset.task == "rating":
            return replace(count(0.0), biases=Biases.fit(dataset, attribute_penalty=None))
        if self.half_life is None and validation and dataset.events.has_times:
            return max(map(count, HALF_LIVES), key=validation.live_score or validation.score)
        return count(self.half_life or 0.0)


@dataclass(frozen=True)
class PopularityScorer(Scorer):
    config: Popularity
    share: Array
    biases: Biases | None = None

    @property
    def n_items(self) -> int:
        return len(self.share)

    def scores(self, queries: Queries, items: Array | slice) -> Array:
        return self.biases.scores(queries, items) if self.biases else np.tile(self.share[items], (len(queries), 1))

    def top_k(self, queries: Queries, k: int, among: Array | None = None, exclude: csr_array | None = None) -> Ranking:
        """Only the most popular items can be on a list: k, and as many more as one user has barred."""
        if self.biases:
            return super().top_k(queries, k, among, exclude)
        among = np.arange(self.n_items) if among is None else among
        barred = row_sizes(queries.events.hidden) + (0 if exclude is None else row_sizes(exclude))
        if (count := k + int(barred.max(initial=0))) < len(among):
            among = among[self.share[among] >= np.partition(self.share[among], -count)[-count]]
        places = np.zeros_like(self.share)  # so that ties fall alike, whoever else is asked
        places[among[np.argsort(-self.share[among], kind="stable")]] = -np.arange(len(among))
        items = Scorer.top_k(replace(self, share=places), queries, k, among, exclude).items
        return Ranking(items, np.where(items == UNKNOWN, -np.inf, self.share[items]))

    def with_items(self, new: NewItems) -> Self:
        biases = self.biases and self.biases.with_items(new)
        return replace(self, share=with_zeros(self.share, len(new)), biases=biases)

    def refreshed(self, trends: Trends) -> Self:
        return replace(self, share=trends.popularity(self.config.half_life or 0.0, self.n_items))

    def uses_history(self, queries: Queries) -> Array:
        return (row_sizes(queries.events.strength) > 0) & (self.biases is not None)
