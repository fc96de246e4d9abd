"""The draft's `interactions` section, and its `repeats`."""

import re
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from functools import cached_property

import polars as pl

from thawline.warehouse.dataset import SIDES, Side
from thawline.warehouse.ids import ROUNDED, stand_in_for_guests
from thawline.warehouse.ingest.interactions import NO_SESSION, NULLS
from thawline.warehouse.init import column_kinds as kinds
from thawline.warehouse.init.names import ID_WORDS, ORDER_WORDS, STRONG, VISIT_WORDS, name_score, own_words
from thawline.warehouse.init.roles import Roles
from thawline.warehouse.init.samples import Sample
from thawline.warehouse.init.yaml_text import listed, scalar
from thawline.warehouse.sql import quote_name, quote_text

REPEAT_SHARE = 0.05
FEWEST_TARGET_USERS = 250  # so that validation, which has about a tenth of their rows, has enough
MOST_EMPTY = 0.01
PURCHASE = 10
_WEIGHTS = {
    "dislike|unlike|remove|return|refund|cancel|skip|impression|item_list": 0,
    "purchase|buy|bought|order|transaction": PURCHASE,
    "cart|basket|added|wish|like|fav|save|checkout|star$|bookmark|comment|share|follow": 3,
}
_AMOUNT_WORDS = {"hours", "plays", "playcount", "playtime", "count", "weight", "listens", "minutes", "clicks", "views"}


@dataclass(frozen=True)
class LogSection:
    roles: Roles

    @cached_property
    def columns(self) -> dict[str, str]:
        """By the key that names each."""
        log, found = self.roles.log, dict[str, str | None](self.roles.ids.items())
        finders: dict[str, Callable[[Sample, list[str]], str | None]] = {
            "time": kinds.time_column,
            "session": lambda _, names: next(filter(self._is_session, names), None),
            "rating": kinds.rating_column,
            "event": kinds.event_column,
            "weight": lambda _, names: next(filter(self._is_amount, names), None),
            "time_of_day": lambda _, names: found["time"] and kinds.clock_column(log, found["time"], names),
        }
        for key, find in finders.items():
            found[key] = find(log, [name for name in log.names if name not in found.values()])
        return {key: name for key, name in found.items() if name}

    @cached_property
    def weights(self) -> dict[str, int]:
        types = self.roles.log.distinct(self.columns["event"]).to_list() if "event" in self.columns else []
        weights = {
            kind: next((weight for stems, weight in _WEIGHTS.items() if re.search(stems, kind.lower())), 1)
            for kind in types
        }
        return weights if any(weights.values()) else dict.fromkeys(weights, 1)

    @property
    def strongest(self) -> list[str]:
        return [kind for kind, weight in self.weights.items() if weight == max(self.weights.values())]

    @cached_property
    def repeats(self) -> tuple[float, int]:
        """The share of rows that repeat an earlier pair, and their number. A view and then a purchase is no repeat."""
        log, columns = self.roles.log, self.columns
        rows = pl.DataFrame({key: log.text(columns[key]) for key in (*SIDES, "event") if key in columns})
        rows = rows.filter(pl.col("event").is_in(self.strongest)) if self.weights else rows
        rows = rows.filter(~pl.col("user").is_in(self._guest_ids)).drop_nulls()
        return (1 - rows.n_unique() / rows.height if rows.height else 0), rows.height

    def repeats_lines(self) -> Iterator[str]:
        (share, rows), kind = self.repeats, "strongest " if self.weights else ""
        yield f"# {share:.1%} of {rows:,} {kind}rows read repeat an earlier user-item pair."
        if share >= REPEAT_SHARE and self._is_feed:
            yield "repeats: false  # CHECK: true would bring back what a user has already read or watched"
        else:
            yield f"repeats: {str(share >= REPEAT_SHARE).lower()}  # true: a user's own items may be recommended again"

    def lines(self, used_elsewhere: Collection[str]) -> Iterator[str]:
        columns, log = self.columns, self.roles.log
        for side in SIDES:
            if doubt := self.roles.doubts.get(side):
                yield f"{side}: [{listed(doubt)}]  # CHECK: cannot tell. Write one in place of this list."
                continue
            yield f"{side}: {scalar(columns[side])}"
            ids = log.distinct(columns[side])
            if len(rounded := ids.filter(ids.str.contains(ROUNDED))):
                yield f"# CHECK: a spreadsheet has rounded IDs such as {rounded[0]}. Export them as text."
        yield from self._time_lines()
        if session := columns.get("session"):
            yield f"session: {scalar(session)}  # a visit or basket; a row with one and no user is a guest's"
            if len(log.distinct(columns["user"])) == len(log.distinct(session)):
                yield "# CHECK: no user has two sessions. Does the user column name a visit, and not a person?"
        if rating := columns.get("rating"):
            yield f"rating: {scalar(rating)}  # to predict ratings, add `task: rating` at the top"
            yield "# liked_from: 4  # a lower rating is a dislike; default: the middle of the scale"
        if weight := columns.get("weight"):
            yield f"weight: {scalar(weight)}  # more counts for more, by its logarithm"
        yield from self._guest_lines()
        yield from self._where_lines()
        yield from self._event_lines()
        if unused := [name for name in log.names if name not in (*columns.values(), *used_elsewhere)]:
            yield f"# Not used: {listed(unused[:40])}{', …' * (len(unused) > 40)}"

    def _time_lines(self) -> Iterator[str]:
        log, time = self.roles.log, self.columns.get("time")
        if time is None:
            for name in kinds.unread_times(log, [name for name in log.names if name not in self.columns.values()])[:1]:
                example = scalar(log.distinct(name)[0][:60])
                yield f"# time: {scalar(name)}  # CHECK: to use it, add a `time_format` that reads {example}"
            return
        yield f"time: {scalar(time)}  # evaluation predicts the future from the past"
        if clock := self.columns.get("time_of_day"):
            yield f"time_of_day: {scalar(clock)}"
        if doubt := kinds.time_doubt(log, time):
            yield doubt
        others = [name for name in log.names if name not in self.columns.values() and kinds.is_own_time(name)]
        if rivals := [name for name in kinds.time_columns(log, others) if kinds.are_days_apart(log, time, name)]:
            yield f"# CHECK: is that when the event happened? Other times are in {listed(rivals)}."

    def _guest_lines(self) -> Iterator[str]:
        if self._keeps_guests and self._guest not in (None, *NULLS):
            yield f"guest: {scalar(str(self._guest))}  # CHECK: this user has far more rows than any other"
        elif self._keeps_guests and (self._guest or self._empty("user")):
            yield "# CHECK: some rows have no user. Each of their sessions counts as a guest."

    def _empty(self, side: Side) -> float:
        """The share of rows with no such ID, if the run would balk at it."""
        share = 1 - self.roles.log.filled(self.columns[side])
        return share if share > MOST_EMPTY and side not in self.roles.doubts else 0

    def _where_lines(self) -> Iterator[str]:
        log, user, has_guests = self.roles.log, self.columns["user"], self._keeps_guests
        tests = {  # with the reason for each
            f"{_in_sql(self.columns[side])} IS NOT NULL": f"{self._empty(side):.0%} of the rows have no {side}"
            for side in SIDES
            if self._empty(side) and not (side == "user" and has_guests)
        }
        if self._guest and not has_guests and "user" not in self.roles.doubts:
            reason = f"the user {scalar(self._guest)} has {(log.text(user) == self._guest).sum():,} rows"
            tests[f"{_in_sql(user)} <> {quote_text(self._guest)}"] = f"{reason}, and seems to be all guests"
        items = self.columns["item"]
        for blank in log.distinct(items).filter(log.distinct(items).is_in(NULLS)) if not self.roles.doubts else ():
            tests[f"{_in_sql(items)} <> {quote_text(blank)}"] = f"{scalar(blank)} stands for no item"
        if tests:
            yield f"where: {scalar(' AND '.join(tests))}  # CHECK: {'; '.join(tests.values())}"
        yield from self._lost_event_lines()
        for name in (name for name in log.names if own_words(name) & {"quantity", "qty"}):
            if (amounts := kinds.numbers_in(log, name)) is not None and (returns := (amounts <= 0).sum()):
                where = scalar(" AND ".join([*tests, f"{_in_sql(name)} > 0"]))
                yield f"# where: {where}  # would leave out {returns:,} of the rows read"

    def _lost_event_lines(self) -> Iterator[str]:
        """Some tools name an order's items in another field than a view's."""
        log, item = self.roles.log, self.columns["item"]
        for kind in self.strongest if self._empty("item") else ():
            rows = log.rows.filter(log.text(self.columns["event"]) == kind)
            if not rows[item].count():
                yield f"# CHECK: that leaves out every {scalar(kind)}."
                for name in [name for name in log.names if name_score(name, "item") >= STRONG and rows[name].count()][
                    :1
                ]:
                    yield f"# To learn from those in place of the others, use item: {scalar(name)}, with no `where`."

    def _event_lines(self) -> Iterator[str]:
        if not self.weights:
            return
        log, event, strongest = self.roles.log, self.columns["event"], listed(self.strongest)
        yield "event:"
        yield f"  column: {scalar(event)}"
        weights = ", ".join(f"{scalar(kind)}: {weight}" for kind, weight in self.weights.items())
        yield f"  weights: {{{weights}}}  # CHECK: guessed from the names"
        if self._is_feed:
            return
        users = log.text(self.columns["user"]).filter(log.text(event).is_in(self.strongest)).n_unique()
        if users >= FEWEST_TARGET_USERS:
            yield f"  target: [{strongest}]  # what metrics count"
        else:
            yield f"  # target: [{strongest}]  # CHECK: with only {users:,} such users, metrics count all types"
        if self.repeats[0] < REPEAT_SHARE:
            yield f"  hide: [{strongest}]  # what is not recommended to that user again"

    @property
    def _is_feed(self) -> bool:
        """Where nothing is bought, to have seen an item is to have had it."""
        return bool(self.weights) and PURCHASE not in self.weights.values()

    @cached_property
    def _guest(self) -> str | None:
        return stand_in_for_guests(self.roles.log.text(self.columns["user"]))

    @property
    def _guest_ids(self) -> list[str]:
        return [*NULLS, *filter(None, [self._guest])]

    @cached_property
    def _keeps_guests(self) -> bool:
        """If they have sessions to go by."""
        if not (session := self.columns.get("session")):
            return False
        log = self.roles.log
        is_guest = log.text(self.columns["user"]).is_in(self._guest_ids).fill_null(True)
        return (is_guest & log.text(session).is_in(NO_SESSION).fill_null(True)).sum() <= MOST_EMPTY * log.height

    def _is_session(self, name: str) -> bool:
        """Named like one, and neither a row's own ID nor a count or a place, such as Instacart's `order_number`."""
        log, named = self.roles.log, own_words(name) - ID_WORDS - {"user", "ga"}
        is_named = len(named) == 1 and named <= VISIT_WORDS | ORDER_WORDS
        is_named = is_named or (
            named == {"name"} and kinds.share_like(log.distinct(name), r"^#\d+$") > 0.9
        )  # Shopify's
        sessions = log.text(name).replace(NO_SESSION, None)
        if not (is_named and 1 < sessions.drop_nulls().n_unique() < sessions.count()):
            return False
        visits = pl.DataFrame({"user": log.text(self.roles.ids["user"]), "visit": sessions}).drop_nulls()
        if visits.unique()["visit"].unique_counts().to_numpy().max(initial=0) > max(visits["user"].n_unique() / 4, 20):
            return False  # so many users share one that it stands for none, and would merge the guests
        return visits["visit"].n_unique() >= 0.5 * visits.n_unique() or not own_words(name) & {"number", "num", "idx"}

    def _is_amount(self, name: str) -> bool:
        named = own_words(name) - {"play", "listen", "total", "played", "forever"}
        numbers = kinds.numbers_in(self.roles.log, name) if named and named <= _AMOUNT_WORDS else None
        return numbers is not None and numbers.n_unique() > 1 and bool((numbers >= 0).all())


def _in_sql(name: str) -> str:
    """A plain word may be one of SQL's own."""
    return name if re.fullmatch(r"[A-Za-z]\w*(_\w+|I[Dd])", name, re.ASCII) else quote_name(name)
