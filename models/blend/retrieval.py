"""The first stage: a few signals each offer a short list, and those are the candidates."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.sparse import csr_array

from thawline.models.blend.indexes import Index
from thawline.models.blend.pairs import Cells, Choices, Pairs
from thawline.models.blend.scores import ProductScores, Scores
from thawline.models.blend.signals.base import Askers
from thawline.models.blend.signals.declarations import FILLER, LIVE_SIGNALS
from thawline.models.blend.signals.trends import TrendScores
from thawline.models.blend.source import FeatureSource
from thawline.models.lists import Wanted
from thawline.warehouse.dataset import UNKNOWN, Array, places_in
from thawline.warehouse.matrices import entry_rows

FEW = 20  # items, which are scored sooner than any could be retrieved
LONG_LIST = 100  # up to this length, lists are ranked from the same candidates


@dataclass(frozen=True, eq=False)
class Retrieval:
    """For a few users."""

    source: FeatureSource
    askers: Askers

    @cached_property
    def scores(self) -> dict[tuple[str, ...], Scores]:
        return self.source.signals.scores(
            self.askers, self.source.idle_when_live if self.askers.is_live else LIVE_SIGNALS
        )

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.askers.queries), self.source.n_items

    @cached_property
    def unrestricted(self) -> Pairs:
        """The trained items that are retrieved when a request has no rules. Features are relative to these."""
        return Pairs.of(self._offers(self._trained, self.source.depths, self.source.indexes), self.shape)

    def candidates_for(self, wanted: Wanted, exclude: csr_array | None) -> Pairs:
        """A user's own items, and a short `among`, need no retrieval."""
        barred = self._hidden if wanted.repeats is not False else self._hidden_or_had
        if exclude is not None:
            barred = Pairs.of([(barred.rows, barred.items), (entry_rows(exclude), exclude.indices)], self.shape)
        if wanted.repeats:
            own = self.askers.events.pairs
            is_allowed = places_in(wanted.among, own.item) != UNKNOWN
            rows, items = own.user[is_allowed], own.item[is_allowed]
        elif len(wanted.among) <= max(wanted.k, FEW):
            rows, items = np.arange(self.shape[0]).repeat(len(wanted.among)), np.tile(wanted.among, self.shape[0])
        else:
            return self.candidates(wanted.k, wanted.among, barred)
        is_open = barred.places(rows, items) < 0
        return Pairs(rows[is_open], items[is_open], self.shape)

    def candidates(self, k: int, among: Array | None = None, barred: Pairs | None = None) -> Pairs:
        """At least k for each user, as far as `among` (sorted; default: all items) has that many."""
        source, (n_users, n_items) = self.source, self.shape
        others = range(source.n_trained, n_items)
        barred = self._hidden if barred is None else barred
        if among is None or len(among) == n_items:
            trained, new = source.trained_items, np.arange(others.start, others.stop)
        else:
            trained, new = np.split(among, [among.searchsorted(source.n_trained)])
        is_backlog = source.facts.is_backlog[new]

        depths = _deepened(source.depths, k)
        if len(trained) == source.n_trained and barred is self._hidden and depths == source.depths:
            offers = [(self.unrestricted.rows, self.unrestricted.items)]
        else:
            offers = self._offers(Choices(trained, self._trained.span, barred), depths, source.indexes)
        # Each kind has places of its own, so that a large backlog cannot crowd out today's launches.
        offers += self._offers(Choices(new[~is_backlog], others, barred), _deepened(source.new_depths, k), {})
        if is_backlog.any():
            depths = {name: depth for name, depth in source.backlog_depths.items() if name not in self._trends}
            offers += self._offers(Choices(new[is_backlog], others, barred), depths, source.backlog_indexes)
        found = Pairs.of(offers, self.shape)

        if not (is_short := np.bincount(found.rows, minlength=n_users) < k).any():
            return found
        filler, counts = self.scores[self._trends], k * (np.array(self._trends) == FILLER)
        assert isinstance(filler, TrendScores)
        rows, fillers = filler.best(Choices(np.append(trained, new), range(n_items), barred), counts, unclicked=True)
        return Pairs.of([(found.rows, found.items), (rows[is_short[rows]], fillers[is_short[rows]])], self.shape)

    def log_totals(self, name: str) -> Array:
        """[users]: what turns a network's logits into log probabilities, among the trained items."""
        logits = self.scores[name,]
        assert isinstance(logits, ProductScores)
        return logits.log_totals(self._trained, self.source.indexes.get(name))

    def _offers(self, choices: Choices, depths: Mapping[str, int], indexes: Mapping[str, Index]) -> list[Cells]:
        offers = []
        for names, scores in self.scores.items() if len(choices.items) else ():
            if any(counts := [depths.get(name, 0) for name in names]):
                index = next((indexes[name] for name in names if name in indexes), None)
                offers.append(scores.best(choices, np.array(counts), index))
        return offers

    @cached_property
    def _trends(self) -> tuple[str, ...]:
        return next(names for names in self.scores if FILLER in names)

    @cached_property
    def _hidden(self) -> Pairs:
        events = self.askers.events
        return Pairs.of([(events.user[events.hide], events.item[events.hide])], self.shape)

    @cached_property
    def _hidden_or_had(self) -> Pairs:
        events = self.askers.events
        is_barred = events.hide | (events.weight > 0)
        return Pairs.of([(events.user[is_barred], events.item[is_barred])], self.shape)

    @cached_property
    def _trained(self) -> Choices:
        return Choices(self.source.trained_items, range(self.source.n_trained), self._hidden)


def _deepened(depths: dict[str, int], k: int) -> dict[str, int]:
    """For a long list, every signal offers more."""
    return depths if k <= LONG_LIST else {name: depth * -(-k // LONG_LIST) for name, depth in depths.items()}
