"""Evaluates a scorer on a held-out part, ranking the whole catalogue."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from thawline.evaluation import metrics
from thawline.evaluation.metrics import PerUser
from thawline.evaluation.report import ALL, FEW_CLICKS_SLICE, VOTING_SLICES, Report, SliceReport
from thawline.evaluation.slices import (
    MOST_USERS,
    TRAFFIC_WEIGHTED_SLICES,
    USER_GROUPS,
    QuerySet,
    Slice,
    apply_traffic_weights,
    make_slices,
    next_item_slice,
)
from thawline.evaluation.timeline import Timeline
from thawline.models.base import Scorer
from thawline.warehouse.dataset import UNKNOWN, Array, NewItems
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.ids import Index, codes
from thawline.warehouse.splits import Part, Split
from thawline.warehouse.tables import among, distinct

QUICK_USERS = 2_000  # a slice
AUC_USERS = 2_000  # a slice; scoring a pair costs the blend as much as a list does
AUC_DRAWS = 20  # tries at an item that the user does not have


@dataclass(frozen=True)
class ValidationSet:
    """An evaluator's voting slices as arrays alone, which can be saved for another process."""

    task: str
    new_items: NewItems
    slices: dict[str, QuerySet]
    cutoff: int = metrics.DEFAULT_CUTOFF

    def selection_score(self, scorer: Scorer) -> float:
        return _report(self, scorer, self.slices, _rate if self.task == "rating" else _recall).selection_score


@dataclass(frozen=True)
class Evaluator:
    task: str
    new_items: NewItems
    slices: dict[str, Slice]
    log: pl.LazyFrame  # held out or not; only PSR and AUC read it
    item_ids: pl.Series
    cutoff: int  # the k of the headline Recall@k; the same for every model and part of one split

    @classmethod
    def of(
        cls,
        encoded: EncodedState,
        split: Split,
        part: Part,
        rows: pl.DataFrame | None = None,
        *,
        quick: bool = False,
        users: int = MOST_USERS,
    ) -> Self:
        """For a part, or for some of its rows. `encoded` is as training left it. Fewer `users` are the first of more.

        Under a split by time, the live state moves through the part. A quick one, for early stopping, holds it still,
        samples the users, and leaves out listed items that are in no row of the log.
        """
        log = split.scan if part == "test" else split.scan.filter(pl.col("part") != "test")
        listed, logged = encoded.items.listed_at_training.known, distinct(log, "item")
        backlog = listed.filter(~listed.is_in(split.launches(listed).implode()))
        encoded = replace(encoded, items=replace(encoded.items, listed_at_training=Index(backlog)))
        encoded, new_items = encoded.admit(logged if quick else pl.concat([listed, logged]))
        training = split.scan.filter(pl.col("part") == "train")
        period = split.part(part) if rows is None else rows
        before = split.part("validation") if part == "test" else period.clear()
        if split.kind == "time" and not quick:
            timeline = Timeline.moving(encoded, before, period)
        else:
            timeline = Timeline.frozen(period, before if split.kind == "last" else None)
        slices = make_slices(encoded, training, timeline, users)
        if encoded.schema.task == "ranking" and part == "test" and split.kind in ("time", "last"):
            slices |= next_item_slice(encoded, training, timeline, users)
        for name in slices.keys() & {ALL, FEW_CLICKS_SLICE}:
            slices[name] = apply_traffic_weights(slices[name], encoded.items.ids, split, part)
        cutoff = metrics.select_cutoff(len(split.trained_items))
        evaluator = cls(encoded.schema.task, new_items, slices, log, encoded.items.ids, cutoff)
        if not quick:
            return evaluator
        samples = {name: each.sample(QUICK_USERS) for name, each in evaluator.voting_slices.items()}
        return replace(evaluator, slices=samples)

    @cached_property
    def voting_slices(self) -> dict[str, Slice]:
        viewed = {name: part.view(mask)[0] for part in self.slices.values() for name, mask in part.views.items()}
        return {name: part for name, part in (viewed | self.slices).items() if name in VOTING_SLICES}

    def only(self, name: str) -> Self:
        """A slice that is a view of `all` keeps the views within it."""
        whole = self.slices.get(ALL)
        if name in self.slices or whole is None:
            return replace(self, slices={name: self.slices[name]})
        views = {view: mask[whole.views[name]] for view, mask in whole.views.items() if view in USER_GROUPS}
        return replace(self, slices={name: replace(whole.view(whole.views[name])[0], views=views)})

    def validation_set(self) -> ValidationSet:
        slices = {name: QuerySet(part.queries, part.answers, part.among) for name, part in self.voting_slices.items()}
        return ValidationSet(self.task, self.new_items, slices, self.cutoff)

    def selection_score(self, scorer: Scorer) -> float:
        return self.summarize(scorer).selection_score

    def summarize(self, scorer: Scorer) -> Report:
        """Only Recall@k or RMSE, and only on `all` and the voting slices."""
        slices = {
            name: replace(part, views={view: mask for view, mask in part.views.items() if view in VOTING_SLICES})
            for name, part in self.slices.items()
            if name in (ALL, *VOTING_SLICES) or part.views.keys() & VOTING_SLICES
        }
        return _report(self, scorer, slices, _rate if self.task == "rating" else _recall)

    def overall(self, scorer: Scorer) -> PerUser:
        """Only Recall@k or RMSE, on `all`."""
        return self._on(self.slices[ALL]).summarize(scorer).headlines[ALL]

    def overall_score(self, scorer: Scorer) -> float:
        """On a sample of `all`."""
        return self._on(self.slices[ALL].sample(QUICK_USERS)).summarize(scorer).overall_score

    def evaluate(self, scorer: Scorer) -> Report:
        """Every metric on every slice."""
        return _report(self, scorer, self.slices, _rate if self.task == "rating" else self._rank)

    def _on(self, everyone: Slice) -> Self:
        return replace(self, slices={ALL: replace(everyone, views={})})

    @property
    def _clicks(self) -> pl.LazyFrame:
        return self.log.filter(pl.col("weight") > 0).select("user", "item")

    @cached_property
    def _fans(self) -> Array:
        counts = self._clicks.group_by("item").agg(pl.col("user").hash().n_unique()).collect(engine="streaming")
        return np.bincount(codes(counts["item"], self.item_ids), counts["user"], len(self.item_ids))

    def _rank(self, scorer: Scorer, name: str, whole: Slice, cutoff: int) -> Iterator[tuple[str, SliceReport]]:
        allowed = np.flatnonzero(self.item_ids.is_not_null()) if whole.among is None else whole.among
        ranked = _lists(scorer, whole, max(metrics.CUTOFFS))
        drawn = whole.sample(AUC_USERS)  # whose answers are the first of all
        negatives, scores = np.full(len(whole.answers), UNKNOWN), np.zeros((2, len(whole.answers)))
        negatives[: len(drawn.answers)] = unclicked = self._unclicked(drawn, allowed)
        pairs = np.tile(drawn.answers.user, 2), np.append(drawn.answers.item, unclicked.clip(min=0))
        scores[:, : len(drawn.answers)] = drawn.score(scorer, *pairs).reshape(2, -1)
        for view, mask in _views(name, whole).items():
            part, rows = whole.view(mask)
            figures = metrics.ranking_figures(ranked[rows], _build_answer_matrix(view, part), self._fans, len(allowed))
            if (scored_mask := mask & (negatives != UNKNOWN)).any():
                weights = _get_answer_weights(view, whole)[scored_mask]
                figures["auc"] = metrics.auc(scores[0, scored_mask], scores[1, scored_mask], weights)
            report = _report_recall(view, ranked[rows], part, cutoff)
            yield view, replace(report, figures=figures, is_chance=_is_chance(scorer, part))

    def _unclicked(self, part: Slice, allowed: Array) -> Array:
        """For each answer, one item that its user never clicked. A user who has every item gets UNKNOWN."""
        rows, n_items = part.answers.user, len(self.item_ids)
        clicked = self._clicks.filter(among("user", part.users)).collect(engine="streaming")
        had = codes(clicked["user"], part.users) * n_items + codes(clicked["item"], self.item_ids)
        drawn = np.random.default_rng(0).choice(allowed, (len(rows), AUC_DRAWS))
        is_free = ~np.isin(rows[:, None] * n_items + drawn, had)
        return np.where(is_free.any(axis=1), drawn[np.arange(len(rows)), is_free.argmax(axis=1)], UNKNOWN)


def _report[Asked: QuerySet](
    evaluator: Evaluator | ValidationSet,
    scorer: Scorer,
    slices: dict[str, Asked],
    evaluate: Callable[[Scorer, str, Asked, int], Iterator[tuple[str, SliceReport]]],
) -> Report:
    scorer = scorer.with_items(evaluator.new_items)
    reports = (report for name, part in slices.items() for report in evaluate(scorer, name, part, evaluator.cutoff))
    return Report(evaluator.task, dict(reports), evaluator.cutoff)


def _lists(scorer: Scorer, part: QuerySet, k: int) -> Array:
    """A model that cannot tell new items apart gets a fresh draw for each user, which scores as chance does.

    Its own order is one draw for everyone. If that happened to start with a hit, luck would make it the champion.
    """
    if part.among is None or not _is_chance(scorer, part):
        return part.top_k(scorer, k)
    random, length = np.random.default_rng(0), min(k, len(part.among))
    return np.array([random.choice(part.among, length, replace=False) for _ in range(len(part))])


def _is_chance(scorer: Scorer, part: QuerySet) -> bool:
    return part.among is not None and not scorer.config.describes_new_items


def _views(name: str, whole: QuerySet) -> dict[str, Array]:
    return {name: np.ones(len(whole.answers), bool), **whole.views}


def _get_answer_weights(slice_name: str, part: QuerySet) -> Array:
    return part.answers.weight if slice_name in TRAFFIC_WEIGHTED_SLICES else np.ones(len(part.answers))


def _build_answer_matrix(slice_name: str, part: QuerySet) -> csr_array:
    return part.answers.matrix(_get_answer_weights(slice_name, part))


def _report_recall(slice_name: str, ranked: Array, part: QuerySet, cutoff: int) -> SliceReport:
    def compute_recall(answers: csr_array) -> PerUser:
        recall = metrics.recall(metrics.gains(ranked[:, :cutoff], answers), answers, cutoff)
        return replace(recall, moments=part.moments) if isinstance(part, Slice) and part.trends else recall

    headline = compute_recall(_build_answer_matrix(slice_name, part))
    return SliceReport(
        len(part),
        len(part.answers),
        headline,
        {f"recall_at_{cutoff}": headline.value},
        is_saturated=part.among is not None and len(part.among) <= cutoff,
        traffic_weighted=compute_recall(_build_answer_matrix(ALL, part)) if slice_name == FEW_CLICKS_SLICE else None,
    )


def _recall(scorer: Scorer, name: str, whole: QuerySet, cutoff: int) -> Iterator[tuple[str, SliceReport]]:
    ranked = _lists(scorer, whole, cutoff)
    for view, mask in _views(name, whole).items():
        part, rows = whole.view(mask) if view != name and isinstance(whole, Slice) else (whole, slice(None))
        yield view, _report_recall(view, ranked[rows], part, cutoff)


def _rate(scorer: Scorer, name: str, whole: QuerySet, _cutoff: int) -> Iterator[tuple[str, SliceReport]]:
    errors = whole.score(scorer, whole.answers.user, whole.answers.item) - whole.answers.rating
    for view, mask in _views(name, whole).items():
        users, rows = np.unique(whole.answers.user[mask], return_inverse=True)
        weights = _get_answer_weights(view, whole)[mask]
        rmse = metrics.squared_error(rows, errors[mask], weights)
        figures = {"rmse": rmse.value, "mae": float(np.average(np.abs(errors[mask]), weights=weights))}
        yield view, SliceReport(len(users), len(rows), rmse, figures)
