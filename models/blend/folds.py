"""Folds of the training rows, whose answers no signal has seen. One fold hides clicks, items and users together."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import islice, pairwise
from typing import Self

import numpy as np

from thawline.warehouse.dataset import UNKNOWN, Array, Dataset, Events, NewItems, Queries, row_sizes, starts_run
from thawline.warehouse.graphs.edges import remaining_nodes, without_items
from thawline.warehouse.sequences import Sequences
from thawline.warehouse.state.clicks import Clicks
from thawline.warehouse.state.trends import Trends

PARTS = 6  # without times, a fold hides one part of the clicks and of the items, and half a part of the users
LATEST_SHARE = 0.12  # with times, it predicts this much of the log, unless the split names a span
ANSWERS_A_USER = 10  # about, times `users_a_fold`, is enough answers to one kind of question
MOST_GIVEN = 5  # clicks of a hidden user
FEWEST_REFRESHES, MOST_REFRESHES, MOST_WORK = 4, 24, 1_000_000  # work is refreshes times rows
REPLAYED_AT_ONCE = 250
MOST_ROWS = 3_000_000  # of a larger log, a fold has a sample of the users


@dataclass(frozen=True)
class Round:
    """Users to ask, and what they went on to do."""

    queries: Queries
    answers: Events
    moments: Sequence[Trends] = ()  # the live state that all of them see, or each; none if it is as training left it
    is_replayed: bool = False


@dataclass(frozen=True)
class Fold:
    """Two masks over the rows of the whole data set. It numbers its own users and items, visible ones first."""

    whole: Dataset
    is_visible: Array
    is_answer: Array
    is_hidden_item: Array  # [items]
    span: tuple[float, float] | None = None  # of the answers, where they are a period

    @cached_property
    def users(self) -> Array:
        return self._clicked(self.whole.events.user, self.whole.n_users)

    @cached_property
    def items(self) -> Array:
        return self._clicked(self.whole.events.item, self.whole.n_items)

    @cached_property
    def n_answers(self) -> int:
        return int(self.is_answer.sum())

    @cached_property
    def original_items(self) -> Array:
        return np.append(self.items, np.setdiff1d(np.arange(self.whole.n_items), self.items))

    @property
    def exposure(self) -> Array:
        """[items]: the log of how many times more of an item's clicks are answers than a trained one's."""
        return np.asarray(np.log(PARTS) * self.is_hidden_item[self.original_items])

    @property
    def codes(self) -> dict[str, Array]:
        """The number that each of its visible users, and nodes, has in the whole data set."""
        is_present = remaining_nodes(self.whole.graph, self.items, self.original_items[len(self.items) :])
        return {"users": self.users, "nodes": np.flatnonzero(is_present)}

    def sampled(self, seed: int) -> Self:
        """Of a large log, some users' rows, and one click of each item that would otherwise pass for a new one."""
        events = self.whole.events
        if len(events) <= MOST_ROWS:
            return self
        is_drawn = (np.random.default_rng(seed).random(events.n_users) * len(events) < MOST_ROWS)[events.user]
        drawn = replace(self, is_visible=self.is_visible & is_drawn, is_answer=self.is_answer & is_drawn)
        is_lost = drawn._item_codes >= len(drawn.items)
        clicks = np.flatnonzero(self.is_visible & is_lost[events.item] & (events.weight > 0))
        drawn.is_visible[clicks[np.unique(events.item[clicks], return_index=True)[1]]] = True
        return replace(drawn)  # without what it worked out before those were added

    def visible(self) -> tuple[Dataset, NewItems]:
        """The data set as if it had only the visible rows, and the items that it then lacks."""
        whole, items, others = self.whole, self.items, self.original_items[len(self.items) :]
        events, texts = whole.events, whole.item_texts
        is_kept = (self._user_codes != UNKNOWN)[events.user] & (self._item_codes < len(items))[events.item]
        kept = events[self.is_visible & is_kept]
        user, item = self._user_codes[kept.user], self._item_codes[kept.item]
        graph, edges_of_others = without_items(whole.graph, items, others)
        dataset = replace(
            whole,
            events=replace(kept, user=user, item=item, n_users=len(self.users), n_items=len(items)),
            user_attributes=whole.user_attributes[self.users],
            friends=None if whole.friends is None else whole.friends[:, self.users],
            graph=graph,
            item_texts=None if texts is None else texts[items],
        )
        return dataset, NewItems(edges_of_others, np.zeros(len(others), bool), None if texts is None else texts[others])

    def first_rounds(self, most_users: int, random: np.random.Generator) -> tuple[Round, Round]:
        """Users with their visible rows, and strangers with their first few. A round holds only its users' rows."""
        events, later = self.whole.events, np.flatnonzero(self.is_answer)

        def few_clicks(asker: Array, rows: Array) -> tuple[Array, Array]:
            is_given = _first_few(asker, events[rows], self.is_answer[rows], random)
            return is_given, self.is_answer[rows] & ~is_given

        # Where each user has few answers, more of them are asked.
        enough = ANSWERS_A_USER * most_users * len(np.unique(events.user[later])) // len(later)
        users = self._drawn(later, max(most_users, enough), random)
        strangers = self._drawn(later[self._user_codes[events.user[later]] == UNKNOWN], most_users // 4, random)
        everyone = self._round(users, lambda _, rows: (self.is_visible[rows], self.is_answer[rows]))
        return everyone, self._round(strangers, few_clicks)

    def rounds(self, trends: Trends, most_users: int, random: np.random.Generator) -> Iterator[Round]:
        """The first ones and then, through a period, those after each refresh. `trends` are of the visible rows."""
        yield from self.first_rounds(most_users, random)
        if self.span is None:
            return

        events, later, enough = self.whole.events, np.flatnonzero(self.is_answer), ANSWERS_A_USER * most_users
        count = int(np.clip(MOST_WORK // len(later), FEWEST_REFRESHES, MOST_REFRESHES))
        edges = np.linspace(*self.span, count + 1)
        states = self._states(trends, edges[1:-1])
        for start, end in pairwise(edges):
            moved = [next(states)] if start > edges[0] else []
            upcoming = later[(events.time[later] > start) & (events.time[later] <= end)]
            if moved:
                users = self._drawn(upcoming, most_users // count, random)
                yield self._between(users, np.full(len(users), start), np.full(len(users), end), moved)
            # The next click, as early in the period as there are enough: in service, the signals are a night old.
            users, last, following, sizes = _consecutive(events, upcoming)
            order = random.permutation(len(users))
            chosen = np.sort(order[sizes[order].cumsum() <= enough])
            enough -= sizes[chosen].sum()
            yield self._between(users[chosen], last[chosen], following[chosen], moved)

    def replay(self, trends: Trends, most_clicks: int, random: np.random.Generator) -> Iterator[Round]:
        """The period, one event at a time. Each user is asked just before a step, and sees all that came earlier."""
        if self.span is None or most_clicks <= 0:
            return
        events = self.whole.events
        was_hidden = np.append(False, events.hide[:-1]) & ~starts_run(events.pair_codes)
        steps = Sequences.of(events[self.is_answer & events.target & ~was_hidden])
        asked = random.permutation(len(steps))
        asked = asked[row_sizes(steps.items)[asked].cumsum() <= most_clicks]
        asked = asked[np.argsort(steps.time[asked], kind="stable")]
        before = np.nextafter(steps.time, -np.inf)
        states = self._states(trends, before[asked])
        for start in range(0, len(asked), REPLAYED_AT_ONCE):
            part = asked[start : start + REPLAYED_AT_ONCE]
            moments = list(islice(states, len(part)))
            yield replace(self._between(steps.user[part], before[part], steps.time[part], moments), is_replayed=True)

    def _drawn(self, rows: Array, count: int, random: np.random.Generator) -> Array:
        """Some of the users who have a target among the rows."""
        events = self.whole.events
        return np.sort(random.permutation(np.unique(events.user[rows[events.target[rows]]]))[:count])

    def _between(self, users: Array, starts: Array, ends: Array, moments: Sequence[Trends]) -> Round:
        def masks(asker: Array, rows: Array) -> tuple[Array, Array]:
            time = self.whole.events.time[rows]
            return time <= starts[asker], (time > starts[asker]) & (time <= ends[asker])

        return replace(self._round(users, masks), moments=moments)

    def _round(self, users: Array, masks: Callable[[Array, Array], tuple[Array, Array]]) -> Round:
        """`masks` gets the users' rows, with each one's asker, and says which are known and which are answers."""
        asker, rows = self.whole.events.rows_of(users)
        own = self._renumbered(replace(self.whole.events[rows], user=asker, n_users=len(users)))
        is_known, is_answer = masks(asker, rows)
        queries = Queries(self._user_codes[users], own[is_known].sorted(), self.whole.user_attributes[users])
        return Round(queries, own[is_answer & own.target].sorted().pairs)

    def _states(self, trends: Trends, moments: Array) -> Iterator[Trends]:
        """From the trends of the visible rows, those of all rows up to each moment."""
        for start, end in pairwise([0, *self._clicks.time.searchsorted(moments, side="right")]):
            yield (trends := trends.advanced(self._clicks[start:end]))

    @cached_property
    def _clicks(self) -> Clicks:
        events, codes = self.whole.events, self._user_codes
        is_active = np.bincount(events.user[self.is_answer], minlength=events.n_users)[events.user] > 0
        known, added = (
            self._renumbered(events[mask]).sorted() for mask in (self.is_visible & is_active, self.is_answer)
        )
        return Clicks.of(known, added, np.where(codes == UNKNOWN, len(codes) + np.arange(len(codes)), codes))

    def _renumbered(self, events: Events) -> Events:
        return replace(events, item=self._item_codes[events.item])

    def _clicked(self, codes: Array, count: int) -> Array:
        return np.flatnonzero(np.bincount(codes[self.is_visible & (self.whole.events.weight > 0)], minlength=count))

    @cached_property
    def _user_codes(self) -> Array:
        codes = np.full(self.whole.n_users, UNKNOWN)
        codes[self.users] = np.arange(len(self.users))
        return codes

    @cached_property
    def _item_codes(self) -> Array:
        return np.argsort(self.original_items)


def default_horizon(events: Events, now: float) -> float:
    """In days. Where one instant holds the whole share, as a date can, it reaches back to the instant before."""
    times = events.time[events.weight > 0]
    earlier = times[times < now]
    return now - float(min(np.nanquantile(times, 1 - LATEST_SHARE), earlier.max())) if len(earlier) else 0.0


def folds_by_time(dataset: Dataset, count: int, now: float, horizon: float) -> Iterator[Fold]:
    """New items and users arrive by themselves."""
    time, nothing = dataset.events.time, np.zeros(dataset.n_items, bool)
    for end in now - horizon * np.arange(count):
        start = end - horizon
        yield Fold(dataset, time <= start, (time > start) & (time <= end), nothing, (start, end))


def fold_of_last_steps(dataset: Dataset) -> Fold:
    """For the protocol that leaves one out."""
    events = dataset.events
    clicks, first, last = events.weight > 0, np.full(events.n_users, np.inf), np.zeros(events.n_users)
    np.fmin.at(first, events.user[clicks], events.time[clicks])
    np.fmax.at(last, events.user[clicks], events.time[clicks])
    is_answer = (events.time >= last[events.user]) & (last > first)[events.user]
    return Fold(dataset, ~is_answer, is_answer, np.zeros(dataset.n_items, bool))


def random_folds(dataset: Dataset, count: int, random: np.random.Generator) -> Iterator[Fold]:
    events = dataset.events
    pair = np.append(0, (np.diff(events.pair_codes) != 0).cumsum())
    click_part = random.integers(PARTS, size=pair[-1] + 1)[pair]
    item_part = random.permutation(dataset.n_items) % PARTS
    user_part = random.permutation(dataset.n_users) % (2 * PARTS)
    for number in range(count):
        is_new_item, is_new_user = item_part == number % PARTS, user_part == number % (2 * PARTS)
        is_answer = (click_part == number % PARTS) | is_new_item[events.item] | is_new_user[events.user]
        yield Fold(dataset, ~is_answer, is_answer, is_new_item)


def _consecutive(events: Events, rows: Array) -> tuple[Array, Array, Array, Array]:
    """Among the given rows, each two steps in a row of one user: the user, the two times, and the second's size."""
    steps = Sequences.of(events[rows])
    first = np.flatnonzero(steps.back > 0)
    return steps.user[first], steps.time[first], steps.time[first + 1], row_sizes(steps.items)[first + 1]


def _first_few(asker: Array, events: Events, is_open: Array, random: np.random.Generator) -> Array:
    """A mask of each asker's first one to MOST_GIVEN open clicks: by time, or at random where there is none."""
    chosen = np.flatnonzero(is_open & (events.weight > 0))
    chosen = chosen[np.lexsort((random.random(len(chosen)), events.time[chosen], asker[chosen]))]
    user, sizes = asker[chosen], np.bincount(asker[chosen])
    given = np.minimum(random.integers(1, MOST_GIVEN + 1, len(sizes)), sizes - 1)
    is_given = np.zeros(len(events), bool)
    is_given[chosen] = np.arange(len(chosen)) - np.searchsorted(user, user) < given[user]
    return is_given
