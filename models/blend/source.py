"""The fitted signals, their indexes and the facts about items: all that candidates and features are made from."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from thawline.models.base import Parts
from thawline.models.blend.indexes import MOST_SCANNED, Index
from thawline.models.blend.signals.base import Askers
from thawline.models.blend.signals.declarations import SIGNALS, Inputs, Signals
from thawline.models.blend.signals.trends import ItemFacts
from thawline.warehouse.dataset import Array, NewItems, Queries
from thawline.warehouse.growing import first_numbers
from thawline.warehouse.matrices import blocks
from thawline.warehouse.state.trends import Trends
from thawline.warehouse.storage.arrays import STORED_AS

NUMBERS_A_USER = 16_000  # that a user's candidates and their features take, about


@dataclass(frozen=True)
class FeatureSource:
    names: tuple[str, ...]  # of the signals, in the order of their features
    user_facts: tuple[str, ...]
    signals: Signals
    facts: ItemFacts
    n_trained: int
    is_rating: bool
    trained_until: float
    trends: Trends | None = field(default=None, kw_only=True, metadata={STORED_AS: None})  # of the live state
    depths: dict[str, int]  # how many candidates each signal offers: of trained items,
    new_depths: dict[str, int]  # of launches,
    backlog_depths: dict[str, int]  # and of items that were listed all along and never clicked
    indexes: dict[str, Index]
    backlog_indexes: dict[str, Index]
    idle_when_live: tuple[str, ...] = ()  # signals that the ranker for live events does not read
    # The last items that were added, where the idle signals have yet to be given them.
    put_off: NewItems | None = field(default=None, metadata={STORED_AS: None})

    @classmethod
    def fit(
        cls, inputs: Inputs, parts: Parts, names: tuple[str, ...], user_facts: tuple[str, ...], candidates: int
    ) -> Self:
        dataset, until = inputs.dataset, inputs.trends.now if "times" in inputs.meets else 0.0
        depths = {name: round(candidates * SIGNALS[name].offers) for name in names}
        new_depths = {name: depths[name] or candidates for name in names if SIGNALS[name].new_items}
        source = cls(
            names=names,
            user_facts=user_facts,
            signals=Signals.fit(inputs, parts, names),
            facts=ItemFacts.of(dataset, inputs.trends),
            n_trained=dataset.n_items,
            is_rating=dataset.task == "rating",
            trained_until=until,
            depths=depths,
            new_depths=new_depths,
            backlog_depths={name: candidates // 4 for name in new_depths if not SIGNALS[name].is_live},
            indexes={},
            backlog_indexes={},
        )
        return replace(source, indexes=source._indexes(source.trained_items, depths))

    @property
    def n_items(self) -> int:
        return len(self.facts.from_log)

    @property
    def trained_items(self) -> Array:
        return first_numbers(self.n_trained)

    @cached_property
    def all_signals(self) -> Signals:
        """With every item in the idle ones too."""
        return self.signals if self.put_off is None else self.signals.with_items(self.put_off, self.idle_when_live)

    @property
    def _is_live(self) -> bool:
        return bool(self.trends and self.trends.has_advanced_past(self.trained_until))

    def with_items(self, new: NewItems) -> Self:
        """An item that one request brings is seldom asked of the idle signals, so placing it there is put off."""
        idle = self.idle_when_live if self._is_live and not new.is_backlog.any() else ()
        signals = self.all_signals.with_items(new, self.signals.active.keys() - idle)
        source = replace(self, signals=signals, facts=self.facts.with_items(new), put_off=new if idle else None)
        if not new.is_backlog.any() or self.backlog_indexes:  # a later item is no part of the backlog
            return source
        return replace(
            source, backlog_indexes=source._indexes(np.flatnonzero(source.facts.is_backlog), self.backlog_depths)
        )

    def refreshed(self, trends: Trends) -> Self:
        return replace(self, signals=self.all_signals, put_off=None, facts=self.facts.refreshed(trends), trends=trends)

    def blocks(self, queries: Queries, moments: Sequence[Trends] = ()) -> Iterator[tuple[Array, Askers]]:
        """`moments` takes the place of its own trends: with one for all queries, or one for each."""
        moments = moments or ([self.trends] if self.trends else [])
        for rows in blocks(len(queries), width=max(self.n_items // 2, NUMBERS_A_USER)):
            trends = moments[rows[0] : rows[-1] + 1] if len(moments) > 1 else moments
            yield rows, Askers(queries if len(rows) == len(queries) else queries[rows], self.trained_until, trends)

    def _indexes(self, items: Array, depths: dict[str, int]) -> dict[str, Index]:
        if len(items) <= MOST_SCANNED:
            return {}
        retrievers = (next((name for name in family if depths.get(name)), None) for family in self.signals.families)
        vectors = {name: self.signals.item_vectors(name) for name in retrievers if name}
        prior = 1 + self.facts.from_log[:, 0] / 10
        return {name: Index.of(each, items, prior) for name, each in vectors.items() if each is not None}
