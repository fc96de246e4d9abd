"""The rules of a list: as a placement in the project file gives them, and as one request has them."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, fields, replace
from datetime import datetime
from functools import cache, cached_property
from typing import Annotated, Any, Literal

import polars as pl
from pydantic import PlainValidator, TypeAdapter, ValidationError

from thawline.evaluation.experiments import Experiment
from thawline.warehouse.errors import UserError, suggest
from thawline.warehouse.settings import Bounds, NonNegativeInt, PositiveFloat, PositiveInt, Settings, Share

MOST_BOOST = 100
MOST_OFFSET = 10_000

type Operator = Literal["eq", "ne", "lt", "le", "gt", "ge", "in", "not_in"]
type Value = bool | float | str


@dataclass(frozen=True)
class Filter:
    """A test of one catalogue column, with no SQL in it. A list column passes if any of its entries does."""

    column: str
    op: Operator
    value: Value | Sequence[Value]


def _condition(given: object) -> object:
    if isinstance(given, str) or (isinstance(given, Sequence) and all(isinstance(each, Filter) for each in given)):
        return given
    raise ValueError('it must be SQL in quotes, such as "price < 20"')


def _repeats(given: object) -> object:
    word = str(given).lower()
    if word.isdecimal():
        return int(word)
    if word not in (meanings := {"none": 0, "false": 0, "only": "only", "any": "any", "true": "any"}):
        raise ValueError("it must be none, only, any, or the most items that the user has had")
    return meanings[word]


type Where = Annotated[str | Sequence[Filter], PlainValidator(_condition)]
type Repeats = Annotated[int | Literal["only", "any"], PlainValidator(_repeats)]


@dataclass(frozen=True, kw_only=True)
class Boost(Settings):
    where: Where
    by: Annotated[float, Bounds(ge=1 / MOST_BOOST, le=MOST_BOOST)]  # divides an item's place in the model's ranking


@dataclass(frozen=True, kw_only=True)
class _Options(Settings):
    k: PositiveInt = 10
    offset: Annotated[int, Bounds(ge=0, le=MOST_OFFSET)] = 0
    where: Where | None = None
    max_per: dict[str, PositiveInt] = field(default_factory=dict)
    repeats: Repeats | None = None  # default: as the project's `repeats` and `hide` say
    diversity: Share = 0.0
    new_item_slots: NonNegativeInt | None = None  # default: the project's
    boost: tuple[Boost, ...] = ()
    pin: tuple[str, ...] = ()
    explain: bool = False
    alias: str | None = None  # of the version that answers, whatever the experiment


@dataclass(frozen=True, kw_only=True)
class Rules(_Options):
    placement: str | None = None
    request_where: Where | None = None  # applies in addition to `where`, which is the placement's
    among: pl.Series | None = None
    exclude: pl.DataFrame | None = None  # `item`, and `user` where the row is for one user only
    at: datetime | None = None  # the time at which items' ages are judged, and new items drawn; default: now


@dataclass(frozen=True, kw_only=True)
class Placement(_Options):
    among: tuple[str, ...] | None = None
    exclude: tuple[str, ...] = ()
    batch: bool = False  # it has a table of its own in the batch


@dataclass(frozen=True, kw_only=True)
class Policy(Settings):
    """What the project file says of serving. It goes live with the catalogue, and no model is trained on it."""

    placements: dict[str, Placement] = field(default_factory=dict)
    experiment: Experiment | None = None
    served_days: PositiveFloat = 30
    served_lists: NonNegativeInt = 10_000_000

    @cached_property
    def aliases(self) -> set[str]:
        """That it sends users to."""
        named = {each.alias for each in self.placements.values() if each.alias}
        return named | set(self.experiment.arms if self.experiment else ())

    def rules(self, placement: str | None = None, **options: Any) -> Rules:
        """Merge a request's non-None `options` into the rules of `placement`.

        Restrictions (`where`, `among`, `exclude` and `max_per`) are combined, so a request can only narrow them.
        Every other option overrides the placement's value.
        """
        if placement not in self._rules:
            advice = suggest(str(placement), self.placements) if self.placements else "The live project has none."
            raise UserError(f"There is no placement '{placement}'. {advice} A new one needs a run or a refresh.")
        given = {name: value for name, value in options.items() if value is not None}
        rows = {name: given.pop(name) for name in ("among", "exclude", "at") if name in given}
        placed = self._rules[placement]
        if "exclude" in rows and placed.exclude is not None:  # what a merchant has barred must not come back
            rows["exclude"] = pl.concat([placed.exclude, rows["exclude"]], how="diagonal")
        if "among" in rows and placed.among is not None:
            rows["among"] = rows["among"].filter(rows["among"].is_in(placed.among.implode()))
        if isinstance(given.get("pin"), str | int):
            given["pin"] = [given["pin"]]
        overrides = _checked(given) if given else {}
        if "where" in overrides:
            overrides["request_where"] = overrides.pop("where")
        if "max_per" in overrides:
            overrides["max_per"] = _merge_limits(placed.max_per, overrides["max_per"])
        return replace(placed, **overrides, **rows) if given or rows else placed

    @cached_property
    def _rules(self) -> dict[str | None, Rules]:
        return {None: Rules(), **{name: _as_rules(name, each) for name, each in self.placements.items()}}


def check_placement_names(names: Collection[str]) -> None:
    """They become part of the names of files and tables."""
    for name in names:
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,29}", table_suffix(name)) or not name.isascii():
            raise ValueError(f"the placement '{name}' needs a name of up to 30 letters, digits, - and _, from a letter")
    if len(set(map(table_suffix, names))) < len(names):
        raise ValueError("the names of two placements differ only in case, or in - and _")


def table_suffix(placement: str) -> str:
    return placement.lower().replace("-", "_")


def _as_rules(name: str, placement: Placement) -> Rules:
    exclude = pl.DataFrame({"user": None, "item": placement.exclude}, {"user": pl.String, "item": pl.String})
    return Rules(
        **{each.name: getattr(placement, each.name) for each in fields(_Options)},
        placement=name,
        among=None if placement.among is None else pl.Series("item", placement.among, pl.String).unique(),
        exclude=exclude if placement.exclude else None,
    )


def _merge_limits(placement_limits: Mapping[str, int], request_limits: Mapping[str, int]) -> dict[str, int]:
    """Return the lower `max_per` limit of each column. Column names are case-insensitive."""
    limits = dict(placement_limits)
    spellings = {column.lower(): column for column in limits}
    for requested_column, limit in request_limits.items():
        column = spellings.setdefault(requested_column.lower(), requested_column)
        limits[column] = min(limit, limits.get(column, limit))
    return limits


def _checked(given: Mapping[str, Any]) -> dict[str, Any]:
    try:
        options = _adapter().validate_python(given)
    except ValidationError as failure:
        error = failure.errors()[0]
        problem = error["msg"].removeprefix("Value error, ").replace("Input", "it")
        raise UserError(f"{'.'.join(map(str, error['loc']))}: {problem}.") from None
    return {name: getattr(options, name) for name in given}


@cache
def _adapter() -> TypeAdapter[_Options]:
    return TypeAdapter(_Options)
