"""Fills each list from a ranking, by a request's rules. Every question that gives lists of items comes through here.

Rules go by an item's place in the ranking, and never by its score, so that they mean the same for every model.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from operator import itemgetter

import numpy as np
import polars as pl
from scipy.sparse import csr_array

from thawline.models.lists import Ranking, Wanted
from thawline.serving.rules.catalogue import Catalogue
from thawline.serving.rules.diversity import Penalties, by_users, is_described
from thawline.serving.rules.exploration import Beliefs
from thawline.serving.rules.settings import MOST_BOOST, Rules
from thawline.warehouse.dataset import UNKNOWN, Array, places_in, sparse
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.matrices import row_sums, take_rows

DEEPEST = 3_000  # places that a page chooses from, unless it is longer
NO_ITEMS = np.empty(0, np.int64)

type Candidate = tuple[int, float]  # an item and its score
type Entry = tuple[int, float, float]  # an item, its score, and its chance if it was explored
# Given some askers' rows, the lists that are wanted and what to leave out of them, the best items.
type Rank = Callable[[Array, Sequence[Wanted], csr_array | None], list[Ranking]]


@dataclass(frozen=True)
class Askers:
    names: Sequence[str]
    rank: Rank
    had: Callable[[], csr_array]  # [askers, items]
    excluded: csr_array | None = None
    beliefs: Beliefs | None = None  # where there are slots for new items
    tells_new_items_apart: bool = True
    # For each asker, the items already returned at the ranks before the offset. UNKNOWN marks an empty rank.
    returned_items: Sequence[list[int]] = ()


@dataclass(frozen=True)
class Lists(Ranking):
    chances: Array | None = None  # of each explored item, that it would be shown; NaN for any other
    earlier_items: Array | None = None  # [askers, offset]: the items at the ranks before these, or UNKNOWN


def apply_rules(askers: Askers, allowed: Array, encoded: EncodedState, rules: Rules) -> Lists:
    """Lists that are k long whenever k items are allowed. Each page is made without the items of those before it."""
    plan, everyone = _Plan(askers, allowed, encoded, rules), np.arange(len(askers.names))
    if plan.follows_the_ranking and not rules.offset:
        (ranking,) = askers.rank(everyone, plan.wanted(pages=1).main, askers.excluded)
        return Lists(ranking.items, ranking.scores)

    lists, done, needed = [_List(plan, row) for row in everyone.tolist()], 0, 1 + math.ceil(rules.offset / rules.k)
    while done < needed and (not done or any(each.pages[-1] for each in lists)):
        # Each call ranks as many pages as all before it. What it asks for never depends on the offset.
        pages = max(done, 1)
        wanted = plan.wanted(pages, with_pins=not done)
        rankings = askers.rank(everyone, wanted.all, plan.excluding(lists) if done else askers.excluded)
        for each in lists:
            each.add_pages(wanted, rankings, min(pages, needed - done))
        done += pages

    shape, (first, skipped) = (len(lists), min(rules.k, len(allowed))), divmod(rules.offset, rules.k)
    items, scores, chances = np.full(shape, UNKNOWN), np.full(shape, -np.inf, np.float32), np.full(shape, np.nan)
    earlier_items = np.full((len(lists), rules.offset), UNKNOWN)
    for row, each in enumerate(lists):
        for start, earlier_page in zip(range(0, rules.offset, rules.k), each.pages, strict=False):
            page_items = [item for item, _, _ in earlier_page[: rules.offset - start]]
            earlier_items[row, start : start + len(page_items)] = page_items
        page, following, *_ = [*each.pages[first:], list[Entry](), list[Entry]()]
        if entries := page[skipped:] + following[:skipped]:
            places = row, slice(len(entries))
            items[places], scores[places], chances[places] = zip(*entries, strict=True)
    return Lists(items, scores, chances if askers.beliefs else None, earlier_items)


@dataclass(frozen=True)
class _Wants:
    main: list[Wanted]  # one or, where repeats are limited, also the user's own items
    pins: list[Wanted]
    new: list[Wanted]

    @property
    def all(self) -> list[Wanted]:
        return [*self.main, *self.pins, *self.new]


class _Plan:
    """What is the same for every asker."""

    def __init__(self, askers: Askers, allowed: Array, encoded: EncodedState, rules: Rules) -> None:
        self.askers, self.allowed, self.encoded, self.rules = askers, allowed, encoded, rules
        self.groups = (self._catalogue.groups(rules.max_per), self._catalogue.places) if rules.max_per else None
        self.boosts = self._catalogue.boosts(rules.boost) if rules.boost else None
        self.vectors: tuple[csr_array, Array] | None = None  # and each item's row
        if rules.diversity:
            has_terms = is_described(encoded.state.schema.nodes("item"))
            self.vectors = (self._catalogue.terms(), self._catalogue.places) if has_terms else by_users(encoded)
        self.most_repeats = rules.repeats if isinstance(rules.repeats, int) and 0 < rules.repeats < rules.k else None
        self.repeats = True if rules.repeats == "only" else False if rules.repeats == 0 or self.most_repeats else None
        self.untrained = allowed[allowed.searchsorted(encoded.items.n_trained) :]
        has_slots = askers.beliefs and len(self.untrained) and not self.repeats
        self.slots = min(rules.new_item_slots or 0, rules.k) if has_slots else 0
        pins = encoded.items.index.codes(pl.Series(rules.pin, dtype=pl.String)) if rules.pin else NO_ITEMS
        self.pins: list[int] = list(dict.fromkeys(pins[places_in(allowed, pins) != UNKNOWN].tolist()))

    @property
    def _catalogue(self) -> Catalogue:
        return Catalogue.of(self.encoded)

    @property
    def follows_the_ranking(self) -> bool:
        reorders = self.rules.max_per or self.rules.boost or self.rules.diversity
        return not (reorders or self.most_repeats or self.pins or self.askers.beliefs)

    @cached_property
    def depth(self) -> int:
        """How far down the ranking a page looks."""
        rules = self.rules
        raised = min(math.prod(each.by for each in rules.boost if each.by > 1), MOST_BOOST)
        has_gaps = rules.diversity or rules.max_per or any(each.by < 1 for each in rules.boost)
        return max(rules.k, min(math.ceil(rules.k * max(raised, 4 if has_gaps else 1)), DEEPEST))

    def wanted(self, pages: int, with_pins: bool = False) -> _Wants:
        main = [Wanted(pages * self.depth, self.allowed, self.repeats)]
        if self.most_repeats:
            main.append(Wanted(pages * self.depth * self.most_repeats // self.rules.k, self.allowed, repeats=True))
        # `Wanted.repeats` has no word for "at most", so that limit is left to the page.
        pins = Wanted(len(self.pins), np.sort(self.pins), None if self.most_repeats else self.repeats)
        beliefs, times = self.askers.beliefs, pages * math.ceil(self.slots / 5)
        new = beliefs.wanted(self.untrained, times, self.askers.tells_new_items_apart) if beliefs and times else []
        return _Wants(main, [pins] if with_pins and self.pins else [], new)

    def excluding(self, lists: Sequence["_List"]) -> csr_array:
        """What the request excludes, and the items that these lists have."""
        rows = np.arange(len(lists)).repeat([len(each.taken) for each in lists])
        items = np.array([item for each in lists for item in each.taken], np.int64)
        taken, excluded = sparse(rows, items, (len(lists), len(self.encoded.items.index))), self.askers.excluded
        return taken if excluded is None else taken + take_rows(excluded, np.array([each.row for each in lists]))


def _candidates(rankings: Sequence[Ranking], row: int) -> list[Candidate]:
    """One asker's, best first and each once."""
    scores = {
        item: score
        for each in rankings
        for item, score in zip(each.items[row].tolist(), each.scores[row].tolist(), strict=True)
    }
    scores.pop(UNKNOWN, None)
    return sorted(scores.items(), key=itemgetter(1), reverse=True)


@dataclass
class _List:
    """One asker's pages. The limits hold within each page."""

    plan: _Plan
    row: int
    pages: list[list[Entry]] = field(default_factory=list)
    taken: set[int] = field(default_factory=set)
    room: dict[int, float] = field(default_factory=dict)  # that is left in each group of `max_per`
    repeats: int = 0

    def add_pages(self, wanted: _Wants, rankings: list[Ranking], count: int) -> None:
        first_pin, first_new = len(wanted.main), len(wanted.main) + len(wanted.pins)
        parts = rankings[:first_pin], rankings[first_pin:first_new], rankings[first_new:]
        (pool, pins, new), near = (_candidates(each, self.row) for each in parts), 2 * self.plan.depth
        for _ in range(count):
            page = self._restore_page()
            end = len(pool) if page else near  # a restored item may be anywhere in the pool
            self._add_page(page, pool[:near], dict(pins), new)
            pool[:end], new = ([each for each in some if each[0] not in self.taken] for some in (pool[:end], new))

    def _restore_page(self) -> list[Entry]:
        """Start the next page with the items that were already returned at its ranks, and mark them as taken."""
        self.room, self.repeats = {}, 0
        returned_items, k = self.plan.askers.returned_items, self.plan.rules.k
        items = returned_items[self.row][len(self.pages) * k :][:k] if returned_items else []
        for item in items:
            if item != UNKNOWN and not self._take(item):
                self.taken.add(item)
        return [(item, np.nan, np.nan) for item in items]

    def _add_page(self, page: list[Entry], pool: list[Candidate], pins: dict[int, float], new: list[Candidate]) -> None:
        plan = self.plan
        for item in plan.pins:
            if item in pins and len(page) < plan.rules.k and self._take(item):
                page.append((item, pins[item], np.nan))
        explored = self._explore(
            [each for each in new if each[0] not in self.taken], min(plan.slots, plan.rules.k - len(page))
        )
        length = plan.rules.k - len(explored)
        seen = [item for each in (*self.pages[-1:], explored) for item, _, _ in each if item != UNKNOWN]
        self._fill(page, pool, seen, length)
        # A page that is still short is ranked again, among only the items that it can still take.
        while plan.groups and (before := len(page)) < length:
            self._fill(page, self._still_open(), seen, length)
            if len(page) == before:
                break
        self.pages.append(page + explored)

    def _explore(self, new: list[Candidate], slots: int) -> list[Entry]:
        beliefs, explored = self.plan.askers.beliefs, list[Entry]()
        if beliefs and slots and new:
            items, scores = map(np.array, zip(*new, strict=True))
            order, chances = beliefs.draw(self.plan.askers.names[self.row], items, scores, slots)
            for place in order.tolist():
                if len(explored) < slots and self._take(new[place][0]):
                    explored.append((new[place][0], new[place][1], float(chances[place])))
        return explored

    def _fill(self, page: list[Entry], pool: list[Candidate], seen: list[int], length: int) -> None:
        """Again and again, the item with the best place after boosts, and after penalties for the items before it."""
        if len(page) >= length:
            return
        plan, count = self.plan, len(pool)
        items = np.array(
            [*(item for item, _ in pool), *seen, *(item for item, _, _ in page if item != UNKNOWN)], np.int64
        )
        places = np.arange(1.0, count + 1) / (1 if plan.boosts is None else plan.boosts[items[:count]])
        current = places.copy()
        penalties = plan.vectors and Penalties(plan.vectors[0], plan.vectors[1][items], plan.rules.diversity)
        newest = list(range(count, len(items)))  # whose penalties are yet to be counted
        for _ in range(count):
            if len(page) >= length:
                return
            while penalties and newest:
                np.maximum(current, places * penalties.after(newest.pop())[:count], out=current)
            current[best := int(current.argmin())] = np.inf
            if self._take(pool[best][0]):
                page.append((*pool[best], np.nan))
                newest.append(best)

    def _take(self, item: int) -> bool:
        """Counts an item, if it breaks no limit."""
        plan, groups = self.plan, []
        is_repeat = plan.most_repeats is not None and item in self._had
        if item in self.taken or (is_repeat and self.repeats == plan.most_repeats):
            return False
        if plan.groups:
            members, row = plan.groups[0], plan.groups[1][item]
            own = slice(members.indptr[row], members.indptr[row + 1])
            groups = list(zip(members.indices[own].tolist(), members.data[own].tolist(), strict=True))
            if any(self.room.get(group, limit) < 1 for group, limit in groups):
                return False
        for group, limit in groups:
            self.room[group] = self.room.get(group, limit) - 1
        self.taken.add(item)
        self.repeats += is_repeat
        return True

    def _still_open(self) -> list[Candidate]:
        plan = self.plan
        assert plan.groups
        members, places = plan.groups
        is_full = np.isin(members.indices, [group for group, room in self.room.items() if room < 1])
        among = plan.allowed[~row_sums(members, is_full)[places[plan.allowed]]]
        repeats = None if plan.most_repeats and self.repeats < plan.most_repeats else plan.repeats
        wanted = [Wanted(plan.depth, among, repeats)]
        return _candidates(plan.askers.rank(np.array([self.row]), wanted, plan.excluding([self])), 0)

    @cached_property
    def _had(self) -> set[int]:
        had = self.plan.askers.had()
        return set(had.indices[had.indptr[self.row] : had.indptr[self.row + 1]].tolist())
