"""Guessing what one column holds, from its name and a sample of its cells."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Literal

import polars as pl

from thawline.warehouse.dataset import SIDES, Side
from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.lists import LIST_MARK, WRITTEN_LIST
from thawline.warehouse.init.names import ID_WORDS, SIDE_WORDS, name_score, own_words, words
from thawline.warehouse.init.samples import Sample
from thawline.warehouse.init.yaml_text import scalar
from thawline.warehouse.readers.decimals import is_filled, parse_numbers
from thawline.warehouse.readers.times import parse_times
from thawline.warehouse.schema import Table

EMAIL = r"^\S+@\S+\.\w+$"
_TIME_WORDS = {"time", "timestamp", "ts", "date", "datetime", "dat", "at", "when", "created", "day", "datum", "stamp"}
# Times of something else than the event.
_OTHER_TIMES = set(
    "updated modified shipped shipping delivered delivery paid approved cancelled canceled fulfilled closed birth "  # noqa: SIM905
    "signup registered registration joined first previous release released published expires received sent original "
    "loaded inserted synced estimated limit end ship required due dispatch dispatched promised expected".split()
)
_EVENT_WORDS = {"event", "action", "behavior", "behaviour", "interaction", "activity", "feedback"}
_EVENT_VALUES = r"(?i)view|click|buy|purchase|cart|play|like|read|watch|fav|order|^pv$"
_RATING_WORDS = {"rating", "ratings", "stars", "star", "score", "overall", "grade"}
_MOST_EVENT_TYPES = 60
_NAME_WORDS = {"name", "firstname", "lastname", "surname", "username", "title", "headline"}
_PERSONAL_WORDS = {"email", "mail", "phone", "mobile", "password", "address", "street", "ssn", "iban", "ip", "name"}
# Personal however often they repeat.
_OWN_NAME_WORDS = _NAME_WORDS - {"title"} | {"first", "last", "full", "given", "family", "customer", "note", "notes"}
_TEXT_WORDS = {"description", "summary", "abstract", "text", "body", "plot", "overview", "bio"}
_LIST_WORDS = {"tags", "genres", "categories", "keywords", "labels", "interests", "topics"}
_FEW_VALUES = 30


@dataclass(frozen=True)
class Kind:
    role: Literal["attributes", "numbers", "lists", "text", "unused"]
    detail: str = ""  # a list's separator, or why a column is unused


def time_doubt(sample: Sample, name: str) -> str | None:
    """None unless the column holds times. Then the draft's line for any doubt about them, or the empty string."""
    text = sample.text(name).drop_nulls()
    is_named, counts = words(name) & _TIME_WORDS, share_like(text, r"^[+-]?[\d,]*\.?\d*$") > 0.5
    if text.is_empty() or share_like(text, r"\d") < 0.9 or (counts and not (is_named or sample.table.columns)):
        return None
    try:
        times = parse_times(sample.cells(name), "cell", Table(path=""))
    except UserError as error:
        if "time_zone" in str(error):
            return (
                f"# time_zone: America/Chicago  # CHECK: set this, because several zones write {scalar(text[0][:60])}"
            )
        is_date = (counts and is_named) or share_like(text, r"^\d+[/. -]\w+[/., -]+\d") > 0.9
        example = "excel" if counts else '"%d/%m/%Y"'
        doubt = f"{scalar(text[0][:60])} can be read in more than one way"
        return f"# time_format: {example}  # CHECK: set this, because {doubt}" if is_date else None
    # Week numbers and hours would pass for the first seconds of 1970, and with no name to go by, so would many IDs.
    first, last = datetime(1971 if is_named else 1995, 1, 1, tzinfo=UTC), datetime.now(UTC) + timedelta(days=366)
    real = times.filter(times.is_between(first, last)) if counts else times
    return "" if real.count() >= (0.9 if is_named or not counts else 1) * len(text) else None


def time_column(log: Sample, names: list[str], besides: Collection[str] = ()) -> str | None:
    return next(iter(time_columns(log, names, besides)), None)


def time_columns(log: Sample, names: list[str], besides: Collection[str] = ()) -> list[str]:
    """The best first: of the event itself, in every row, beyond doubt, and the finest."""
    doubts = {name: doubt for name in names if name not in besides and (doubt := time_doubt(log, name)) is not None}

    def fit(name: str) -> tuple[bool, float, bool, int, bool]:
        is_named = bool(words(name) & _TIME_WORDS)
        return is_own_time(name), round(log.filled(name), 1), not doubts[name], len(log.distinct(name)), is_named

    return sorted(doubts, key=fit, reverse=True)


def is_own_time(name: str) -> bool:
    """Not when the order was shipped, say, nor when its user or its item was created."""
    named = words(name)
    is_of_a_side = named & (SIDE_WORDS["user"] | SIDE_WORDS["item"]) and named & {
        "created",
        "creation",
        "since",
        "added",
    }
    return not (named & _OTHER_TIMES or is_of_a_side)


def are_days_apart(log: Sample, one: str, other: str) -> bool:
    try:
        first, second = (parse_times(log.cells(name), "cell", Table(path="")) for name in (one, other))
    except UserError:
        return True
    return int(((first - second).abs() >= timedelta(days=2)).sum()) > log.height / 4


def clock_column(log: Sample, dates: str, names: list[str]) -> str | None:
    """The time of day, beside a column of dates."""
    if share_like(log.distinct(dates), r"^\d{9,}|[1-9]\d?:\d|:\d?[1-9]") > 0.1:
        return None
    return next(
        (name for name in names if share_like(log.distinct(name), r"(?i)^\d\d?:\d\d[\d:.]*( ?[AP]M)?$") > 0.9), None
    )


def unread_times(log: Sample, names: list[str]) -> list[str]:
    """Named and shaped like times, though they cannot be read as such."""
    return [
        name for name in names if words(name) & _TIME_WORDS and share_like(log.distinct(name), r"\d\D+\d+\D+\d") > 0.5
    ]


def rating_column(log: Sample, names: list[str]) -> str | None:
    """In a file with no header, one of a few small numbers."""

    def is_rating(name: str) -> bool:
        named = own_words(name)
        if not (log.table.columns or (named & _RATING_WORDS and not named & {"average", "avg", "count", "number"})):
            return False
        if (numbers := numbers_in(log, name)) is None or numbers.count() < 0.99 * log.height:
            return False
        return bool(named & _RATING_WORDS) or (2 < numbers.n_unique() <= 21 and bool(numbers.is_between(0, 10).all()))

    return min(filter(is_rating, names), key=lambda name: len(own_words(name)), default=None)


def event_column(log: Sample, names: list[str]) -> str | None:
    """By its name or, failing that, by values such as `view` and `purchase`."""

    def fit(name: str) -> int:
        named, values = own_words(name), log.distinct(name)
        if (
            not 1 < len(values) <= _MOST_EVENT_TYPES
            or log.filled(name) < 0.99
            or any(name_score(name, side) for side in SIDES)
        ):
            return 0
        is_named = bool(named & _EVENT_WORDS) and named <= _EVENT_WORDS | {"type", "kind", "name"}
        is_vague = named <= {"type", "kind"} or bool(log.table.columns)
        return 2 * is_named + ((is_named or is_vague) and share_like(values, _EVENT_VALUES) >= 0.3)

    return max(filter(fit, names), key=fit, default=None)


def numbers_in(sample: Sample, name: str) -> pl.Series | None:
    """The column as numbers, if it is one of numbers."""
    try:
        numbers = parse_numbers(sample.cells(name), "cell", None)
    except UserError:
        return None
    # One "5+" among a few values makes them categories. Among hundreds of prices it is a slip.
    needed = 1 if len(sample.distinct(name)) <= _FEW_VALUES else 0.98
    return numbers if numbers.count() >= max(1, needed * int(is_filled(sample.text(name)).sum())) else None


def name_column(table: Sample, names: list[str]) -> str | None:
    """The column to show beside an item's ID."""
    titled = [
        name
        for name in names
        if not table.text(name).str.starts_with(LIST_MARK).any()
        and words(name) & _NAME_WORDS
        and len(table.distinct(name)) > table.height / 2
    ]
    return max(titled, key=lambda name: (len(table.distinct(name)), "title" in words(name)), default=None)


def feature_kind(table: Sample, name: str, side: Side) -> Kind:
    text, named = table.text(name).drop_nulls(), own_words(name)
    distinct = text.n_unique()
    mostly_distinct = distinct > max(len(text) / 2, _FEW_VALUES)
    if distinct == 0 or (distinct == 1 and len(text) == table.height):
        return Kind("unused", "the same in every row")
    is_a_name = named <= _OWN_NAME_WORDS and named & (_NAME_WORDS | {"note", "notes"})
    is_personal = is_a_name or (named & _PERSONAL_WORDS and distinct > len(text) / 2)
    if (side == "user" and is_personal) or share_like(text, EMAIL) > 0.5:
        return Kind("unused", "personal data")
    if share_like(text, rf"^{LIST_MARK}?https?://") > 0.5:
        return Kind("unused", "web addresses")
    if share_like(text, rf"^{LIST_MARK}?\[?\{{.*:.*\}}\]?$") > 0.5:
        return Kind("unused", "nested records")
    if time_doubt(table, name) is not None:
        return Kind("unused", "times")
    is_code = (
        named & (ID_WORDS - {"num", "number"} | {"zip", "postcode", "ean", "upc"}) or share_like(text, r"^0\d") > 0
    )
    if not is_code and numbers_in(table, name) is not None:
        return Kind("numbers")
    if share_like(text, rf"^{LIST_MARK}([^\s{LIST_MARK}]+ ){{8}}") > 0.5:  # a list of sentences
        return Kind("text")
    if separator := _list_separator(text, bool(named & _LIST_WORDS)):
        return Kind("lists", separator)
    if named & _TEXT_WORDS or (mostly_distinct and share_like(text, r"\S\s+\S+\s+\S") > 0.5):
        return Kind("text")
    return Kind("unused", "different in nearly every row") if mostly_distinct else Kind("attributes")


def share_like(text: pl.Series, pattern: str) -> float:
    return int(text.str.contains(pattern).sum()) / max(1, len(text))


def _list_separator(text: pl.Series, named_as_list: bool) -> str | None:
    """In a list, a few elements combine into many different cells."""
    if text.str.starts_with(LIST_MARK).any() or share_like(text, WRITTEN_LIST) > 0.9:
        return "|"
    for separator in "|;,#":
        share = share_like(text, f"[{separator}]")
        elements = text.str.split(separator).explode().str.strip_chars().n_unique()
        if share > 0 and (named_as_list or (share > 0.2 and (separator == "|" or elements < text.n_unique()))):
            return separator
    return None
