"""Fits the blend's rankers on each fold's answers, from signals that have not seen them."""

from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from thawline.models.agnn.model import AgnnScorer
from thawline.models.base import SILENT, Monitor, Parts
from thawline.models.blend.features import features
from thawline.models.blend.folds import Fold, Round
from thawline.models.blend.ranker import Examples, LinearModel, Ranker
from thawline.models.blend.retrieval import Retrieval
from thawline.models.blend.settings import BlendSettings
from thawline.models.blend.signals.declarations import LIVE_SIGNALS, SIGNALS, Inputs
from thawline.models.blend.source import FeatureSource
from thawline.warehouse.dataset import Array, row_sizes
from thawline.warehouse.graphs.pools import PoolSettings, with_pools
from thawline.warehouse.state.trends import Trends

MISSES_KEPT, REPLAYED_MISSES_KEPT = 0.25, 0.1
MANY_ANSWERS, KEPT_OF_MANY = 30_000, 0.4  # a fold with more keeps only this share of those misses
REFRESHED_KEPT = 0.1  # of the examples from a state that is up to a step old, for the live ranker
# In the log-likelihood of a click: for the blend to keep a network, and for the live ranker to read the networks.
LEAST_GAIN, LEAST_LIVE_GAIN = 0.005, 0.01
RANDOM_CANDIDATES = 10  # so that the rankers also know what an unpromising item looks like


class Rankers(NamedTuple):
    names: tuple[str, ...]  # of the signals that they read
    trained_items: Ranker
    new_items: Ranker
    live: Ranker | None  # for every item, once the live state has moved on since training
    idle_when_live: tuple[str, ...]  # networks that add nothing to it


@dataclass
class RankerFitter:
    """Gathers each ranker's examples, a fold at a time."""

    config: BlendSettings
    fit_source: Callable[..., FeatureSource]  # from inputs, parts and `names`
    names: tuple[str, ...]  # of the source's signals
    horizon: float
    trained: list[Examples] = field(default_factory=list)
    new: list[Examples] = field(default_factory=list)
    live: list[Examples] = field(default_factory=list)
    replayed: int = 0  # clicks

    def fit(
        self,
        folds: list[Fold],
        earlier_folds: Iterator[Fold],
        parts: Parts,
        on_fold: Callable[[int], Parts],
        monitor: Monitor,
    ) -> Rankers:
        """`earlier_folds` are replayed only if the others are too short, and no network need be fitted on them."""

        def on_progress(folds_done: int, share_of_fold: float = 0) -> None:
            monitor.on_progress((folds_done + share_of_fold) / (len(folds) + 1))

        for number, fold in enumerate(folds):
            source, trends = self._source(fold, parts, on_fold(number), partial(on_progress, number))
            self._ask(fold, source, trends)
            self._replay(fold, source, trends, self.config.replayed * (number + 1) // len(folds))
        if not self.trained:
            raise ValueError("the training rows are too few, or too close in time, to make a fold; shorten split.test")
        on_progress(len(folds))

        is_rating, networks = source.is_rating, [name for name, part in parts.items() if part.config.is_network]
        del source
        linear = self._linear_models(is_rating)
        while networks and not is_rating:
            gains = {name: self._gain_a_click([name], *linear) for name in networks}
            if min(gains.values()) >= LEAST_GAIN:
                break
            networks.remove(weakest := min(gains, key=gains.__getitem__))
            self._drop(weakest)
            linear = self._linear_models(is_rating)

        config, rises = self.config, [SIGNALS[name].rises for name in self.names] * 2
        if folds[0].n_answers > MANY_ANSWERS and not is_rating:  # the trees would be half of what an answer costs
            config = replace(config, trees=-(-config.trees // 2), learning_rate=2 * config.learning_rate)
        for_trained, *for_new = (Ranker.fit(each, config, rises) for each in linear)
        quick = {name: part for name, part in parts.items() if not part.config.is_network}
        live, idle = self._live_model(tuple(networks), earlier_folds, quick) if self.live else (None, ())
        for_live = Ranker.fit(live, config, rises) if live else None
        return Rankers(self.names, for_trained, for_new[0] if for_new else for_trained, for_live, idle)

    def _linear_models(self, is_rating: bool) -> list[LinearModel]:
        """For trained items and, if there are any, for new ones."""
        return [LinearModel.fit(_joined(kind), is_rating=is_rating) for kind in (self.trained, self.new) if kind]

    def _gain_a_click(self, signals: Collection[str], *models: LinearModel) -> float:
        gain = sum(each.gain_from(_columns(self.names, signals)) for each in models)
        return gain / max(sum(each.clicks for each in models), 1)

    def _drop(self, network: str) -> None:
        """It adds nothing, and scoring it would slow every answer."""
        columns = _columns(self.names, [network])
        for kind in (self.trained, self.new, self.live):
            kind[:] = [replace(each, features=np.delete(each.features, columns, axis=1)) for each in kind]
        self.names = tuple(name for name in self.names if name != network)

    def _live_model(
        self, networks: tuple[str, ...], earlier_folds: Iterator[Fold], quick: Parts
    ) -> tuple[LinearModel, tuple[str, ...]]:
        """And the networks that it does not read."""
        if networks:
            linear = LinearModel.fit(_joined(self.live), is_rating=False)
            if self._gain_a_click(networks, linear) >= LEAST_LIVE_GAIN:
                return linear, ()
        while self.replayed < 0.9 * self.config.replayed and (earlier := next(earlier_folds, None)):
            self._replay(earlier, *self._source(earlier, quick, {}), self.config.replayed)
        return LinearModel.fit(_without(_joined(self.live), self.names, networks), is_rating=False), networks

    @cached_property
    def _random(self) -> np.random.Generator:
        return np.random.default_rng(self.config.seed)

    def _source(
        self, fold: Fold, parts: Parts, on_fold: Parts, on_progress: Callable[[float], None] = SILENT.on_progress
    ) -> tuple[FeatureSource, Trends]:
        """Any part that is not fitted on the fold already is fitted here."""
        (dataset, new_items), refitted = fold.visible(), dict(on_fold)
        if "agnn" not in on_fold and isinstance(agnn := parts.get("agnn"), AgnnScorer):
            dataset = with_pools(dataset, PoolSettings(cap=agnn.pool_size))
        for place, (name, model) in enumerate(parts.items()):
            on_progress(place / (len(parts) + 1))
            refitted[name] = on_fold.get(name) or model.refit(dataset)
        inputs = Inputs(dataset, self.horizon, self.config.learn_relations)
        return self.fit_source(inputs, refitted, names=self.names).with_items(new_items), inputs.trends

    def _ask(self, fold: Fold, source: FeatureSource, trends: Trends) -> None:
        for asked in fold.rounds(trends, self.config.users_a_fold, self._random):
            for is_new, examples in _examples(source, fold, asked, self._random):
                (self.new if is_new else self.trained).append(_without(examples, self.names, LIVE_SIGNALS))
                if asked.moments and self.config.replayed:
                    self.live.append(examples[self._random.random(len(examples.label)) < REFRESHED_KEPT])

    def _replay(self, fold: Fold, source: FeatureSource, trends: Trends, until_clicks: int) -> None:
        for asked in fold.replay(trends, until_clicks - self.replayed, self._random):
            self.live += [examples for _, examples in _examples(source, fold, asked, self._random)]
            self.replayed += len(asked.answers)


def _columns(names: tuple[str, ...], signals: Collection[str]) -> Array:
    """Of those signals' features."""
    return np.flatnonzero([name in signals for name in names] * 2)


def _without(examples: Examples, names: tuple[str, ...], signals: Collection[str]) -> Examples:
    """A ranker gives no weight to a feature that is always 0."""
    table = examples.features.copy()
    table[:, _columns(names, signals)] = 0
    return replace(examples, features=table)


def backlog_discount(fold: Fold) -> float:
    """Every new item of a fold gets clicked. When a catalogue has far more unclicked items, most never will be."""
    dataset, arrivals = fold.whole, fold.whole.n_items - len(fold.items)
    return float(np.log(max(1, (dataset.n_listed - dataset.n_items) / (2 * max(arrivals, 1)))))


def _examples(
    source: FeatureSource, fold: Fold, asked: Round, random: np.random.Generator
) -> Iterator[tuple[bool, Examples]]:
    """For trained items and for new ones: every rating, or the retrieved items and whether each was clicked."""
    exposure, kept = fold.exposure, REPLAYED_MISSES_KEPT if asked.is_replayed else MISSES_KEPT
    kept *= KEPT_OF_MANY if fold.n_answers > MANY_ANSWERS else 1
    for users, askers in source.blocks(asked.queries, asked.moments):
        answers, retrieval = asked.answers.of_users(users), Retrieval(source, askers)
        if source.is_rating:
            answers = answers[row_sizes(askers.events.strength)[answers.user] > 0]
            rows, items, label = answers.user, answers.item, answers.rating
            weight, offset = np.ones(len(rows)), np.zeros(len(rows))
        else:
            hidden, clicked = askers.events.hidden, answers.matrix()
            found = retrieval.candidates(k=1)
            rows = np.append(found.rows, np.repeat(np.arange(len(users)), RANDOM_CANDIDATES))
            items = np.append(found.items, random.integers(source.n_items, size=len(rows) - len(found)))
            label = clicked[rows, items]
            is_kept = ((label > 0) | (random.random(len(rows)) < kept)) & (hidden[rows, items] == 0)
            rows, items, label = rows[is_kept], items[is_kept], label[is_kept]
            # Metrics average over users, so the busiest must not drown out the rest.
            weight = np.where(label > 0, row_sizes(clicked)[rows].clip(min=1) ** -0.5, 1.0)
            offset = exposure[items] - np.log(kept)
        examples = Examples(features(retrieval, rows, items), label, weight, offset, fold.original_items[items])
        for is_new in (False, True):
            if (is_kind := (items >= source.n_trained) == is_new).any():
                yield is_new, examples[is_kind]


def _joined(parts: list[Examples]) -> Examples:
    """Which then takes their place in the list, so that the rows are held once."""
    parts[:] = [Examples(*(np.concatenate([getattr(each, name) for each in parts]) for name in vars(parts[0])))]
    return parts[0]


def contributions(names: tuple[str, ...], kind: str, ranker: Ranker) -> dict[str, float]:
    """Each signal's share of how far the scores move. The rest is the share of facts about the user and the item."""
    raw, relative, facts = np.split(ranker.influence, [len(names), 2 * len(names)], axis=1)
    moves = np.abs(np.column_stack([raw + relative, facts.sum(axis=1)])).mean(axis=0)
    shares = moves / max(moves.sum(), 1e-9)
    return {f"contribution/{kind}/{name}": float(share) for name, share in zip((*names, "facts"), shares, strict=True)}
