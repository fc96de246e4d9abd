"""The blend: how its parts are fitted, and how it answers."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from thawline.models.base import NO_PARTS, SILENT, Monitor, Parts, Scorer, Validation, with_cached
from thawline.models.blend.features import features, usable_facts
from thawline.models.blend.fitting import RankerFitter, backlog_discount, contributions
from thawline.models.blend.folds import Fold, default_horizon, fold_of_last_steps, folds_by_time, random_folds
from thawline.models.blend.pairs import Pairs
from thawline.models.blend.ranker import Ranker
from thawline.models.blend.retrieval import Retrieval
from thawline.models.blend.settings import BlendSettings
from thawline.models.blend.signals.base import Askers
from thawline.models.blend.signals.declarations import LIVE_SIGNALS, MODEL_SIGNALS, Inputs, usable_signals
from thawline.models.blend.source import FeatureSource
from thawline.models.lists import Ranking, Wanted
from thawline.warehouse.dataset import UNKNOWN, Array, Dataset, NewItems, Queries, row_sizes
from thawline.warehouse.growing import first_numbers, with_zeros
from thawline.warehouse.matrices import take_rows
from thawline.warehouse.state.trends import Trends
from thawline.warehouse.storage.arrays import STORED_AS

PAIRS_AT_ONCE = 200_000
ROWS_FOR_ONE_FOLD = 10_000
MOST_REPLAYED_FOLDS = 5


@dataclass(frozen=True, kw_only=True)
class Blend(BlendSettings):
    def fit(
        self,
        dataset: Dataset,
        validation: Validation | None = None,
        parts: Parts = NO_PARTS,
        monitor: Monitor = SILENT,
        on_fold: Callable[[int], Parts] = lambda number: NO_PARTS,
    ) -> "BlendScorer":
        """Rankers on the folds' answers, then signals on everything. `on_fold` has parts fitted on `folds_of`."""
        is_rating, inputs = dataset.task == "rating", _inputs(self, dataset, validation)
        horizon, parts = inputs.horizon, {name: parts[name] for name in self.builds_on if name in parts}
        has_replay = self.replayed and not (validation and validation.leaves_one_out)
        unwanted = {*self.without, *(() if has_replay else LIVE_SIGNALS)}
        names = tuple(name for name in usable_signals(inputs, parts) if name not in unwanted)
        fit_source = partial(FeatureSource.fit, user_facts=usable_facts(inputs.meets), candidates=self.candidates)
        config, usable = replace(self, folds=self._n_folds(dataset)), self._usable_folds(inputs, validation)
        folds = list(islice(usable, config.folds))
        rankers = RankerFitter(config, fit_source, names, horizon).fit(folds, usable, parts, on_fold, monitor)
        names, ratings = rankers.names, dataset.events.pairs.rating if is_rating else np.empty(0)
        kinds = {"trained_items": rankers.trained_items, "new_items": rankers.new_items, "live": rankers.live}
        shares = [contributions(names, kind, each) for kind, each in kinds.items() if each]
        scorer = BlendScorer(
            config=config,
            source=replace(fit_source(inputs, parts, names=names), idle_when_live=rankers.idle_when_live),
            for_trained=rankers.trained_items.to_store(),
            for_new=rankers.new_items.to_store(),
            for_live=rankers.live and rankers.live.to_store(),
            horizon=horizon,
            backlog_discount=0.0 if is_rating else backlog_discount(folds[-1]),
            limits=np.array([ratings.min(), ratings.max()]) if is_rating else None,
            contributions={name: share for each in shares for name, share in each.items()},
        )
        if is_rating and validation:  # on ratings, trees can learn the habits of a fold's users and nothing more
            without_trees = {name: replace(getattr(scorer, name), trees=None) for name in ("for_trained", "for_new")}
            return max(scorer, replace(scorer, **without_trees), key=validation.score)
        return scorer

    def folds_of(self, dataset: Dataset, validation: Validation | None) -> list[Fold]:
        """Those that `fit` makes."""
        return list(islice(self._usable_folds(_inputs(self, dataset, validation), validation), self._n_folds(dataset)))

    @property
    def folding(self) -> tuple[int | None, int]:
        """The settings that decide them."""
        return self.folds, self.seed

    def _n_folds(self, dataset: Dataset) -> int:
        return self.folds or (1 if len(dataset.events) >= ROWS_FOR_ONE_FOLD else 2)

    def _usable_folds(self, inputs: Inputs, validation: Validation | None) -> Iterator[Fold]:
        """They hide rows as the split does."""
        dataset, count = inputs.dataset, self._n_folds(inputs.dataset)
        folds: Iterable[Fold]
        if validation and validation.leaves_one_out:
            folds = [fold_of_last_steps(dataset)]
        elif inputs.horizon:
            folds = folds_by_time(dataset, max(count, MOST_REPLAYED_FOLDS), inputs.trends.now, inputs.horizon)
        else:
            folds = random_folds(dataset, count, np.random.default_rng(self.seed))
        sampled = (fold.sampled(self.seed) for fold in folds)
        return (fold for fold in sampled if len(fold.items) > 1 and fold.n_answers)


@dataclass(frozen=True)
class BlendScorer(Scorer):
    """Both rankers give the log-odds of a click in the same period, so trained and new items share one list."""

    config: Blend
    source: FeatureSource = field(metadata={STORED_AS: "evidence"})
    for_trained: Ranker
    for_new: Ranker
    horizon: float
    backlog_discount: float
    limits: Array | None  # of ratings
    contributions: dict[str, float]
    for_live: Ranker | None = None  # takes the place of both once the live state has moved on since training

    @property
    def n_items(self) -> int:
        return self.source.n_items

    def refit(self, dataset: Dataset, parts: Parts = NO_PARTS, monitor: Monitor = SILENT) -> Self:
        """Only the signals are fitted again: more rows do not change how to weigh them."""
        inputs = Inputs(dataset, self.horizon, self.config.learn_relations)
        source = FeatureSource.fit(inputs, parts, self.source.names, self.source.user_facts, self.config.candidates)
        return replace(self, source=replace(source, idle_when_live=self.source.idle_when_live))

    def with_items(self, new: NewItems) -> Self:
        return replace(self, source=self.source.with_items(new))

    def refreshed(self, trends: Trends) -> Self:
        return replace(self, source=self.source.refreshed(trends))

    def without_users(self, users: Array) -> Self:
        return replace(self, source=replace(self.source, signals=self.source.signals.without_users(users)))

    def diagnostics(self) -> dict[str, float]:
        return self.contributions

    def item_vectors(self) -> Array | None:
        signals = self.source.all_signals
        if network := signals.kper or signals.agnn or signals.sasrec:
            return network.item_vectors()
        factors = signals.factors
        return with_zeros(factors.of_items, self.n_items - len(factors.of_items)) if factors else None

    def scores(self, queries: Queries, items: Array | slice) -> Array:
        asked = np.arange(self.n_items)[items]
        rows = np.repeat(np.arange(len(queries)), len(asked))
        return self.score(queries, rows, np.tile(asked, len(queries))).reshape(len(queries), len(asked))

    def score(self, queries: Queries, rows: Array, items: Array) -> Array:
        distinct, stands_for = _distinct(queries, np.zeros(len(queries), bool))
        rows, scores = stands_for[rows], np.empty(len(rows), np.float32)
        order = np.argsort(rows, kind="stable")
        in_order = rows[order]
        for users, askers in self.source.blocks(queries[distinct]):
            retrieval = Retrieval(self.source, askers)
            first, last = np.searchsorted(in_order, [users[0], users[-1] + 1])
            for pairs in np.split(order[first:last], range(PAIRS_AT_ONCE, last - first, PAIRS_AT_ONCE)):
                asked = rows[pairs] - users[0], items[pairs]
                scores[pairs] = self._rank(askers, *asked, features(retrieval, *asked))
        return scores

    def top_k(self, queries: Queries, k: int, among: Array | None = None, exclude: csr_array | None = None) -> Ranking:
        return self.top_lists(queries, [Wanted(k, first_numbers(self.n_items) if among is None else among)], exclude)[0]

    def top_lists(self, queries: Queries, wanted: Sequence[Wanted], exclude: csr_array | None = None) -> list[Ranking]:
        distinct, stands_for = _distinct(
            queries, np.zeros(len(queries), bool) if exclude is None else row_sizes(exclude) > 0
        )
        rankings = [Ranking.empty(len(distinct), each.length) for each in wanted]
        asked = queries if len(distinct) == len(queries) else queries[distinct]
        for users, askers in self.source.blocks(asked) if wanted[0].length else ():
            excluded = None if exclude is None else take_rows(exclude, distinct[users])
            for best, (rows, places, items, scores) in zip(rankings, self._best(askers, wanted, excluded), strict=True):
                best.items[users[rows], places], best.scores[users[rows], places] = items, scores
        return [Ranking(each.items[stands_for], each.scores[stands_for]) for each in rankings]

    def _best(self, askers: Askers, wanted: Sequence[Wanted], exclude: csr_array | None) -> Iterator[tuple[Array, ...]]:
        """The rows, places, items and scores of each list. All share their features, and one call to the trees."""
        retrieval = Retrieval(self.source, askers)
        found = [retrieval.candidates_for(each, exclude) for each in wanted]
        pairs = Pairs.of([(each.rows, each.items) for each in found], retrieval.shape) if found[1:] else found[0]
        table = features(retrieval, pairs.rows, pairs.items)
        estimates, shortlists = self._estimate(askers, pairs.items, table), list[Array]()
        for each, want in zip(found, wanted, strict=True):
            own = pairs.places(each.rows, each.items) if found[1:] else np.arange(len(pairs))
            length = want.length if shortlists else max(want.length, self.config.shortlist)
            shortlists.append(own[_best_of_rows(each.rows, estimates[own], length)[0]])
        kept = np.concatenate(shortlists)
        ranked = self._rank(askers, pairs.rows[kept], pairs.items[kept], table[kept])
        starts = np.cumsum([0, *map(len, shortlists)])
        for own, start, want in zip(shortlists, starts, wanted, strict=False):
            rows, scores = pairs.rows[own], ranked[start : start + len(own)]
            shown, places = _best_of_rows(rows, scores, want.length)
            yield rows[shown], places, pairs.items[own[shown]], scores[shown]

    def _estimate(self, askers: Askers, items: Array, table: Array) -> Array:
        if self.for_live and askers.is_live:
            scores = self.for_live.estimate(table)
        else:
            scores = np.where(
                items >= self.source.n_trained, self.for_new.estimate(table), self.for_trained.estimate(table)
            )
        if self.source.is_rating:
            return scores
        facts, log_user_counts = self.source.facts, table[:, 2 * len(self.source.names)]  # the first of the facts
        penalty = self.backlog_discount * facts.is_backlog[items] + facts.compute_outlier_penalty(
            items, log_user_counts
        )
        return np.asarray(scores - penalty)

    def _rank(self, askers: Askers, rows: Array, items: Array, table: Array) -> Array:
        scores, is_new = self._estimate(askers, items, table), items >= self.source.n_trained
        if self.for_live and askers.is_live:
            return np.asarray(scores + self.for_live.correction(table))
        scores[is_new] += self.for_new.correction(table[is_new])
        scores[~is_new] += self.for_trained.correction(table[~is_new])
        if self.limits is None:
            return scores
        if models := [place for place, name in enumerate(self.source.names) if name in MODEL_SIGNALS]:
            # A fold hides too few users to learn how generous a stranger is, so they get the models' plain mean.
            is_stranger = askers.n_items[rows] == 0
            scores[is_stranger] = table[is_stranger][:, models].mean(axis=1)
        return scores.clip(*self.limits)


def _inputs(config: Blend, dataset: Dataset, validation: Validation | None) -> Inputs:
    inputs = Inputs(dataset, 0.0, config.learn_relations)
    if not dataset.events.has_times or dataset.task == "rating":
        return inputs
    span = (validation and validation.horizon) or default_horizon(dataset.events, inputs.trends.now)
    return with_cached(replace(inputs, horizon=span), trends=inputs.trends)


def _best_of_rows(rows: Array, scores: Array, count: int) -> tuple[Array, Array]:
    """Of pairs sorted by row: the positions of each row's highest scores, best first, and their places in the row."""
    order, places = np.lexsort((-scores, rows)), np.arange(len(rows)) - np.searchsorted(rows, rows)
    return order[places < count], places[places < count]


def _distinct(queries: Queries, is_special: Array) -> tuple[Array, Array]:
    """The rows to compute, and each row's place among them. All users of whom nothing is known get one answer."""
    if len(queries) == 1:
        return np.zeros(1, np.int64), np.zeros(1, np.int64)
    is_blank = (queries.user == UNKNOWN) & (row_sizes(queries.attributes) == 0) & ~is_special
    is_blank[queries.events.user] = False
    return np.unique(
        np.where(is_blank, is_blank.argmax() if len(queries) else 0, np.arange(len(queries))), return_inverse=True
    )
