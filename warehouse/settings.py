"""The base of every group of settings in a project file."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta
from typing import Annotated, Any, ClassVar
from zoneinfo import ZoneInfo

_UNITS = {"m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


@dataclass(frozen=True, kw_only=True)
class Settings:
    """A plain dataclass that pydantic can validate, so the lower layers need not import it."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {
        "extra": "forbid",
        "coerce_numbers_to_str": True,
        "allow_inf_nan": False,
    }


class Bounds:
    """Limits such as `gt=0`, for pydantic to enforce. Its own constrained types would make every model import it."""

    def __init__(self, **limits: float) -> None:
        self.limits = limits

    def __get_pydantic_core_schema__(self, kind: type, schema_of: Callable[[type], dict[str, Any]]) -> dict[str, Any]:
        return schema_of(kind) | self.limits


PositiveInt = Annotated[int, Bounds(gt=0)]
PositiveFloat = Annotated[float, Bounds(gt=0)]
NonNegativeInt = Annotated[int, Bounds(ge=0)]
NonNegativeFloat = Annotated[float, Bounds(ge=0)]
Share = Annotated[float, Bounds(ge=0, le=1)]


def parse_span(text: str) -> timedelta:
    """`90m`, `12h`, `180d` or `4w` as a length of time."""
    match = re.fullmatch(r"([1-9]\d{0,4})\s*([mhdw])", text.strip())
    if not match:
        raise ValueError(f"'{text}' is not a length of time such as 12h, 180d or 4w")
    return timedelta(**{_UNITS[match[2]]: int(match[1])})


def check_time_zone(name: str) -> None:
    try:
        ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise ValueError(f"'{name}' is not a time zone such as Europe/Berlin") from None
