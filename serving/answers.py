"""One version's lists for a few askers, as columns."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import UTC
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from thawline.models.lists import Ranking, Wanted, best_lists
from thawline.serving.audience import Audiences
from thawline.serving.explain import Explainer
from thawline.serving.reasons import build_reason_columns
from thawline.serving.request import Request
from thawline.serving.rules.filters import allowed_items
from thawline.serving.rules.lists import Askers, Lists, apply_rules
from thawline.serving.rules.paging import MAX_LISTS_PER_CALL, RankedIds, build_page_keys
from thawline.serving.rules.settings import Rules
from thawline.serving.similar import ItemSpace
from thawline.serving.together import completions
from thawline.warehouse.dataset import UNKNOWN, Array, Events, sparse
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.ids import codes
from thawline.warehouse.matrices import take_rows

type Columns = dict[str, Array | pl.Series]

# The types of the numeric columns that may have nulls.
_TYPES: dict[str, type[pl.DataType]] = {"version": pl.Int64, "chance": pl.Float64, "because_effect": pl.Float64}


@dataclass(frozen=True)
class Answers:
    request: Request
    rules: Rules
    version: int | None

    @classmethod
    def of(cls, request: Request, rules: Rules, version: int | None) -> "Answers":
        return cls(request if rules.among is None else request.choosing_among(rules.among), rules, version)

    @property
    def encoded(self) -> EncodedState:
        return self.request.fitted.encoded

    def recommend(self, users: pl.Series) -> Columns:
        fitted, rules, queries = self.request.fitted, self.rules, self.request.queries(users)
        if rules.repeats:
            queries = replace(queries, events=_with_repeats(queries.events, self.encoded))

        def rank(rows: Array, wanted: Sequence[Wanted], exclude: csr_array | None) -> list[Ranking]:
            return fitted.scorer.top_lists(queries if len(rows) == len(queries) else queries[rows], wanted, exclude)

        askers = Askers(users.to_list(), rank, lambda: queries.events.strength, self._excluded(users))
        if rules.new_item_slots:
            at = rules.at and (rules.at if rules.at.tzinfo else rules.at.replace(tzinfo=UTC)).timestamp()
            beliefs = fitted.exploration.beliefs(self.encoded, at or time.time())
            askers = replace(askers, beliefs=beliefs, tells_new_items_apart=fitted.scorer.scores_new_items)
        lists, ids = self._build_page("recommend", askers, rules)
        columns = self._columns({"user": askers.names}, self.request.routes(queries), lists, ids)
        if rules.explain:
            columns |= build_reason_columns(self._explainer.explain_recommendations(queries, lists.items))
        return columns

    def similar(self, items: pl.Series) -> Columns:
        space, coded = ItemSpace.of(self.request.fitted), self.encoded.items.index.codes(items)
        shape = len(coded), len(self.encoded.items.index)
        selves = sparse(np.arange(len(coded)), coded, shape)

        def rank(rows: Array, wanted: Sequence[Wanted], exclude: csr_array | None) -> list[Ranking]:
            def score(some: Array, columns: Array | slice) -> Array:
                return space.scores(coded[rows[some]])[:, columns]

            barred = take_rows(selves, rows), exclude
            return best_lists(score, (len(rows), shape[1]), wanted, barred, numbers_a_row=shape[1])

        askers = Askers(items.to_list(), rank, lambda: selves)
        lists, ids = self._build_page("similar", askers, replace(self.rules, repeats=None))
        columns = self._columns({"item": askers.names}, space.routes(coded), lists, ids, as_="similar")
        if self.rules.explain:
            columns |= build_reason_columns(self._explainer.explain_similar(space, coded, lists.items))
        return columns

    def together(self, basket: pl.Series, user: pl.Series) -> Columns:
        """`user` has one ID, which may be a stranger's."""
        events, coded = self.request.queries(user).events, self.encoded.items.index.codes(basket)
        events = self.encoded.with_dislikes(_with_repeats(events, self.encoded) if self.rules.repeats else events)
        scores, route = completions(self.request.fitted, coded, events)
        barred = [sparse(np.zeros_like(coded), coded, (1, len(scores))), events.hidden]

        def rank(rows: Array, wanted: Sequence[Wanted], exclude: csr_array | None) -> list[Ranking]:
            def score(_: Array, columns: Array | slice) -> Array:
                return scores[None, columns].copy()

            return best_lists(score, (1, len(scores)), wanted, [*barred, exclude], events.strength)

        askers = Askers(user.to_list(), rank, lambda: events.strength, self._excluded(user))
        lists, ids = self._build_page(f"together {sorted(basket)}", askers, self.rules)
        return self._columns({}, np.array([route], object), lists, ids)

    def audience(self, items: pl.Series) -> Columns:
        audiences, coded = Audiences(self.request.fitted), self.encoded.items.index.codes(items)
        ranking = audiences.top_k(coded, self.rules.k)
        rows, places = np.nonzero(ranking.items != UNKNOWN)
        return {
            "item": items.gather(rows),
            "rank": places + 1,
            "user": audiences.histories.users.known.gather(ranking.items[rows, places]),
            "score": ranking.scores[rows, places].astype(np.float64),
            "route": audiences.routes(coded)[rows],
            "version": np.full(len(rows), self.version),
        }

    def _build_page(self, query: str, askers: Askers, rules: Rules) -> tuple[Lists, pl.Series]:
        """Return the page at `rules.offset` and its item IDs, row by row, and store them in the page cache.

        The page has none of the items that the cache holds for earlier ranks.
        """
        request, items, cache = self.request, self.encoded.items, self.request.fitted.page_cache
        is_cached = len(askers.names) <= MAX_LISTS_PER_CALL
        keys = build_page_keys(query, askers.names, rules, request.profiles, request.events) if is_cached else []
        if keys and rules.offset:
            cached_ids = (pl.Series(cache.read_items(pair)[: rules.offset], dtype=pl.String) for pair in keys)
            returned_items = [items.index.codes(ids.fill_null("")).tolist() for ids in cached_ids]  # no ID is empty
            askers = replace(askers, returned_items=returned_items)
        lists = apply_rules(askers, self._allowed, self.encoded, rules)
        ids = items.ids[lists.items[lists.items != UNKNOWN]]
        if keys:
            ranked_ids = _split_ids(lists.items, ids)
            if rules.offset and (earlier := lists.earlier_items) is not None:
                earlier_ids = _split_ids(earlier, items.ids[earlier[earlier != UNKNOWN]])
                rows = zip(askers.returned_items, earlier_ids, ranked_ids, strict=True)
                # A list that was never read from rank 1 stays uncached, so that a fixed offset follows the ranking.
                ranked_ids = [before + page if returned else [] for returned, before, page in rows]
            cache.write_items({key: row for pair, row in zip(keys, ranked_ids, strict=True) for key in pair})
        return lists, ids

    @cached_property
    def _allowed(self) -> Array:
        return allowed_items(self.encoded, self.rules)

    @cached_property
    def _explainer(self) -> Explainer:
        return Explainer(self.request.fitted)

    def _excluded(self, users: pl.Series) -> csr_array | None:
        """For one user each. `allowed_items` has taken out what is excluded for all."""
        exclude, index = self.rules.exclude, self.encoded.items.index
        if exclude is None or exclude["user"].null_count() == len(exclude):
            return None
        rows, columns = codes(exclude["user"], users), index.codes(exclude["item"])
        is_known = (rows != UNKNOWN) & (columns != UNKNOWN)
        return sparse(rows[is_known], columns[is_known], (len(users), len(index)))

    def _columns(
        self, askers: dict[str, Sequence[str]], routes: Array, lists: Lists, ids: pl.Series, as_: str = "item"
    ) -> Columns:
        items, (rows, places) = self.encoded.items, np.nonzero(lists.items != UNKNOWN)
        columns: Columns = {
            **{name: np.array(each, object)[rows] for name, each in askers.items()},
            "rank": places + 1 + self.rules.offset,
            as_: ids,
            "score": lists.scores[rows, places].astype(np.float64),
            "route": routes[rows],
            "version": np.full(len(rows), self.version),
        }
        if name := self.encoded.name_column:
            columns["name"] = items.listing.cells(name, ids)
        if lists.chances is not None:
            chances = lists.chances[rows, places]
            columns["chance"] = np.where(np.isnan(chances), np.array(None), chances)
        return columns


def as_frame(columns: Columns) -> pl.DataFrame:
    def series(name: str, cells: Array | pl.Series) -> pl.Series:
        if isinstance(cells, pl.Series) or cells.dtype != object:
            return pl.Series(name, cells)
        return pl.Series(name, cells.tolist(), _TYPES.get(name, pl.String))

    return pl.DataFrame([series(*each) for each in columns.items()])


def as_records(columns: Columns) -> list[dict[str, Any]]:
    cells = (each.to_list() if isinstance(each, pl.Series) else each.tolist() for each in columns.values())
    return [dict(zip(columns, row, strict=True)) for row in zip(*cells, strict=True)]


def _split_ids(items: Array, ids: pl.Series) -> list[RankedIds]:
    """Return `items` as lists of IDs, with None for UNKNOWN. `ids` has the IDs of its other entries, row by row."""
    remaining_ids = iter(ids.to_list())
    return [[None if item == UNKNOWN else next(remaining_ids) for item in row] for row in items.tolist()]


def _with_repeats(events: Events, encoded: EncodedState) -> Events:
    """A rule that asks for repeats overrides the project's hiding of them. A dislike stays hidden."""
    is_hidden = events.hide & (encoded.with_dislikes(events).weight <= 0)
    return events if (is_hidden == events.hide).all() else replace(events, hide=is_hidden)
