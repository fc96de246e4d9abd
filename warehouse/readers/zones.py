"""Time zones, by offset or by name."""

import re
from datetime import UTC, datetime, timedelta
from functools import cache
from zoneinfo import ZoneInfo

_HOURS = {
    **dict.fromkeys(("Z", "UT", "UTC", "GMT", "WET"), 0),
    **{"BST": 1, "WEST": 1, "CET": 1, "MET": 1, "MEZ": 1, "WAT": 1, "CEST": 2, "MEST": 2, "MESZ": 2, "EET": 2},
    **{"SAST": 2, "CAT": 2, "EEST": 3, "MSK": 3, "EAT": 3, "IDT": 3, "PKT": 5, "WIB": 7, "ICT": 7, "HKT": 8, "SGT": 8},
    **{"AWST": 8, "JST": 9, "KST": 9, "ACST": 9.5, "AEST": 10, "ACDT": 10.5, "AEDT": 11, "NZST": 12, "NZDT": 13},
    **{"NDT": -2.5, "ADT": -3, "BRT": -3, "ART": -3, "NST": -3.5, "AST": -4, "EDT": -4, "EST": -5, "CDT": -5},
    **{"MDT": -6, "MST": -7, "PDT": -7, "PST": -8, "AKDT": -8, "AKST": -9, "HST": -10},
}
AMERICAN = ("EST", "EDT", "CDT", "MST", "MDT", "PST", "PDT")  # beside which CST is Chicago's, and not China's
CHICAGO = "America/Chicago"


@cache
def minutes_ahead(zone: str, time_zone: str | None) -> int | None:
    """Of UTC, for text such as `+02:00`, `GMT-5`, `+0000 UTC` or `PDT`. None for a name that may mean several zones."""
    if offset := re.match(r"(?:GMT|UTC)? ?([+-])(\d\d?):?(\d\d)?\b", zone):
        minutes = 60 * int(offset[2]) + int(offset[3] or 0)
        return (minutes if offset[1] == "+" else -minutes) if minutes <= 16 * 60 else None
    for month in (1, 7) if time_zone else ():
        local = datetime(datetime.now(UTC).year, month, 15, tzinfo=ZoneInfo(str(time_zone)))
        if local.tzname() == zone:
            return (local.utcoffset() or timedelta(0)) // timedelta(minutes=1)
    return round(60 * _HOURS[zone]) if zone in _HOURS else None
