"""A held-out part's queries and right answers, in slices, encoded exactly as a request would be."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import polars as pl

from thawline.evaluation.report import ALL, FEW_CLICKS_SLICE, NEXT_ITEM
from thawline.evaluation.timeline import BEFORE, Timeline
from thawline.models.base import Scorer
from thawline.warehouse.dataset import UNKNOWN, Array, Events, Queries
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.ids import codes, numbered
from thawline.warehouse.splits import Part, Split, draw
from thawline.warehouse.state.trends import Trends
from thawline.warehouse.tables import among, distinct

FEW_CLICKS = 3
MOST_USERS = 20_000  # a slice; of more, this many are drawn
USER_GROUPS = ("active_users", "regular_users", "sparse_users")
TRAFFIC_WEIGHTED_SLICES = (ALL, "known_users", *USER_GROUPS)  # these mix rows that a split samples at different rates


@dataclass(frozen=True)
class QuerySet:
    """Users to ask, and their right answers. Its `views` are slices that need no asking of their own."""

    queries: Queries
    answers: Events  # one row a pair, numbered like the queries
    among: Array | None = None  # the items to rank, if not all
    views: dict[str, Array] = field(default_factory=dict)  # name -> a mask over the answers

    def __len__(self) -> int:
        return len(self.queries)

    def top_k(self, scorer: Scorer, k: int) -> Array:
        lists = np.full((len(self), k), UNKNOWN)
        for moved, rows in self._moments(scorer):
            ranked = moved.top_k(self.queries[rows], k, self.among).items
            lists[rows, : ranked.shape[1]] = ranked
        return lists

    def score(self, scorer: Scorer, users: Array, items: Array) -> Array:
        scores = np.zeros(len(users))
        for moved, rows in self._moments(scorer):
            pairs = np.isin(users, rows)
            scores[pairs] = moved.score(self.queries[rows], np.searchsorted(rows, users[pairs]), items[pairs])
        return scores

    def _moments(self, scorer: Scorer) -> Iterator[tuple[Scorer, Array]]:
        """The scorer as it stands at each moment, and the queries that are asked then."""
        yield scorer, np.arange(len(self))


@dataclass(frozen=True, kw_only=True)
class Slice(QuerySet):
    users: pl.Series
    moments: Array  # the step at which each user is asked
    trends: tuple[Trends, ...]

    def view(self, mask: Array) -> tuple[Self, Array]:
        """The users who have one of the marked answers, with only those, and their rows in this slice."""
        rows = np.unique(self.answers.user[mask])
        viewed = replace(self, queries=self.queries[rows], answers=self.answers[mask].of_users(rows), views={})
        return replace(viewed, users=self.users.gather(rows), moments=self.moments[rows]), rows

    def sample(self, users: int) -> Self:
        return self.view(self.answers.user < users)[0]  # users are already in random order

    def _moments(self, scorer: Scorer) -> Iterator[tuple[Scorer, Array]]:
        if not self.trends or scorer.refreshed(self.trends[0]) is scorer:
            return super()._moments(scorer)
        steps = np.unique(self.moments)
        return ((scorer.refreshed(self.trends[step]), np.flatnonzero(self.moments == step)) for step in steps)


def make_slices(
    encoded: EncodedState, training: pl.LazyFrame, timeline: Timeline, users: int = MOST_USERS
) -> dict[str, Slice]:
    """`encoded` must have admitted the held-out items. A slice with nobody in it is left out.

    Who is new follows the training rows, not a vocabulary, so two models get the same slices from the same rows.
    """
    training, held_out = training.filter(pl.col("weight") > 0), timeline.period
    activity, trained = training.group_by("user").len().collect(engine="streaming"), distinct(training, "item")
    is_known = among("user", activity["user"])
    of_new = held_out.filter(~is_known, ~among("user", timeline.rows.filter(step=BEFORE)["user"]))

    def ask(timeline: Timeline, rows: pl.DataFrame, *, first: bool = False) -> Slice:
        rows = rows.filter(pl.col("target"))
        return _slice(encoded, timeline, rows, numbered(rows["user"]).head(users), first)

    everyone = ask(timeline, held_out)
    groups = _user_groups(everyone, activity)
    has_trained = np.logical_or.reduce(list(groups.values()))
    is_warm = np.isin(everyone.answers.item, codes(trained, encoded.items.ids))
    views = {"known_users": has_trained, "warm": has_trained & is_warm, **groups}
    slices = {"new_users": ask(timeline, of_new, first=True)}
    if encoded.schema.task == "rating":
        views["new_items"] = has_trained & ~is_warm
    else:
        views["new_items_in_catalogue"] = has_trained & ~is_warm
        later, first_clicks = _after_first_clicks(of_new)
        slices[FEW_CLICKS_SLICE] = ask(replace(timeline, rows=first_clicks), later, first=True)
        launches = held_out.filter(~among("item", trained))  # asked about before anyone has clicked them
        unclicked = Timeline.frozen(launches.filter(is_known))
        launched = np.sort(codes(launches["item"].unique(), encoded.items.ids))
        slices["new_items"] = replace(ask(unclicked, unclicked.rows), among=launched)
    slices = {ALL: replace(everyone, views={name: mask for name, mask in views.items() if mask.any()}), **slices}
    return {name: part for name, part in slices.items() if len(part)}


def apply_traffic_weights(query_slice: Slice, item_ids: pl.Series, split: Split, part: Part) -> Slice:
    """Set each answer's `weight` to the probability that one period of traffic contains it."""
    answers = query_slice.answers
    pairs = pl.DataFrame({"user": query_slice.users.gather(answers.user), "item": item_ids.gather(answers.item)})
    return replace(query_slice, answers=replace(answers, weight=split.compute_traffic_weights(pairs, part)))


def next_item_slice(
    encoded: EncodedState, training: pl.LazyFrame, timeline: Timeline, users: int = MOST_USERS
) -> dict[str, Slice]:
    """Of each user, one held-out instant that is not their first, to be told from all that came before it."""
    clicks = (rows.filter(pl.col("weight") > 0).select("user", "time") for rows in (training, timeline.rows.lazy()))
    firsts = pl.concat(clicks).group_by("user").agg(first=pl.col("time").min()).collect(engine="streaming")
    rows = timeline.period.filter("target").join(firsts, on="user").filter(pl.col("time") > pl.col("first"))
    asked = numbered(rows["user"]).head(users)
    instants = rows.filter(among("user", asked)).select("user", "time", moment="step").unique()
    lots = draw(instants.with_columns(pl.col("time").dt.epoch("us")), ("user", "time"), "next item")
    instants = instants.with_columns(lot=lots).sort("lot").unique("user", keep="first")
    known = timeline.rows.join(instants, on="user", suffix="_asked").filter(pl.col("time") < pl.col("time_asked"))
    answers = rows.join(instants, on=("user", "time"), how="semi")
    part = _encoded(encoded, timeline, asked, instants, known, answers)
    return {NEXT_ITEM: part} if len(part) else {}


def _slice(encoded: EncodedState, timeline: Timeline, rows: pl.DataFrame, users: pl.Series, first: bool) -> Slice:
    """Each user is asked once, with all that came before their moment, for their rows of that step."""
    moments = timeline.moments(rows.filter(among("user", users)), first=first)
    answers = rows.join(moments, left_on=("user", "step"), right_on=("user", "moment"), how="semi")
    return _encoded(encoded, timeline, users, moments, timeline.known_at(moments), answers)


def _encoded(
    encoded: EncodedState,
    timeline: Timeline,
    users: pl.Series,
    moments: pl.DataFrame,
    known: pl.DataFrame,
    rows: pl.DataFrame,
) -> Slice:
    """`known` joins the users' training rows. The answers are those of the `rows` that a list may hold."""
    queries = encoded.queries(users, events=known)
    answers = encoded.events(rows.with_columns(weight=1.0), users).pairs
    can_be_given = np.ones(len(answers), bool)
    if encoded.schema.task == "ranking" and len(answers):
        can_be_given = queries.events.hidden[answers.user, answers.item] == 0
    steps = moments["moment"].to_numpy()[codes(users, moments["user"])]
    return Slice(queries, answers, users=users, moments=steps, trends=timeline.trends).view(can_be_given)[0]


def _after_first_clicks(rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Each new user's later rows, and their first few: by time, or at random where the log has none."""
    rows = rows.filter(pl.col("weight") > 0)
    rows = rows.with_columns(lot=draw(rows, ("user", "item"), "first clicks")).sort("user", "time", "lot")
    given = pl.min_horizontal(FEW_CLICKS, pl.len().over("user") - 1)
    is_early = pl.int_range(pl.len()).over("user") < given
    return rows.filter(~is_early, given > 0), rows.filter(is_early).with_columns(step=BEFORE)


def _user_groups(everyone: Slice, activity: pl.DataFrame) -> dict[str, Array]:
    """The KPER paper's groups: users from busiest to sparsest, cut so that each group has a third of the rows."""
    users = activity.sort("len", "user", descending=True)
    sizes = users["len"].cast(pl.Int64).to_numpy()
    groups = (sizes.cumsum() - sizes) * len(USER_GROUPS) // sizes.sum()
    groups = np.append(groups, UNKNOWN)[codes(everyone.users, users["user"])]  # a new user is in none
    return {name: groups[everyone.answers.user] == number for number, name in enumerate(USER_GROUPS)}
