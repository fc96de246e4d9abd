"""Times as ISO text, counts since 1970, or dates whose order of day and month the column itself settles."""

import re
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import duckdb
import polars as pl

from thawline.warehouse.errors import UserError
from thawline.warehouse.readers.cells import Cells
from thawline.warehouse.readers.zones import AMERICAN, CHICAGO, minutes_ahead
from thawline.warehouse.schema import Table
from thawline.warehouse.sql import evaluate, quote_text

TIME = pl.Datetime("us", "UTC")
EPOCH, MICROSECOND = datetime(1970, 1, 1, tzinfo=UTC), timedelta(microseconds=1)

FEW_STRAYS = 10  # cells with an unknown zone, which are rejects

_MICROSECONDS = {"seconds": 10**6, "milliseconds": 10**3, "excel": 86_400 * 10**6}
_YEAR = 365 * 86_400 * 10**6
_EXCEL_DAYS_TO_1970 = 25_569
_DAY_AND_MONTH = r"^(\d{1,2}) (\d{1,2}) (\d{4}|\d{2})$"
_DATES = ("%Y %m %d", "%Y%m%d", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%Y %b %d")
_ZONE = r"(?:GMT|UTC)?\s?[+-]\d\d?(?::?\d\d)?(?:\s+(?:[A-Z]{2,5}\b|[+-]\d+))?|[A-Z]{1,5}\b"
_CLOCK = (
    r"(?:^|[\sT:,_])(?<hour>\d\d?):(?<minute>\d\d)(?::(?<second>\d\d)(?:[.,:](?<fraction>\d+))?)?"
    rf"\s*(?<half>[AP]\.?M\b\.?)?\s*(?<zone>{_ZONE})?"
)
# After an offset, such as JavaScript's (Central European Time) and Java's [Europe/Berlin].
_ZONE_REMARK = r"([+-]\d\d:?\d\d|\dZ)\s*(?:\(.*\)|\[.*\])$"
# Go's m=+0.5, and words that name no date.
_REMARKS = r"\sM=[+-][\d.]+$|\b(?:MON|TUES?|WED|THU(?:RS?)?|FRI|SAT|SUN)(?:[A-Z]*DAY)?\b|\b(?:AT|OF)\b"

# A cast to TIMESTAMP drops an offset silently, and one to TIMESTAMPTZ is slow, so it is kept for cells that need it.
# Both would take 03/04/24 for the year 3, and the second BST for Bangladesh.
_ISO = """CASE WHEN NOT regexp_matches(cell, '^\\d{4}[-/]') THEN NULL
    WHEN regexp_matches(cell, '^[\\d/-]+([T ][\\d:.]+(Z| UTC)?)?$') THEN epoch_us(TRY_CAST(cell AS TIMESTAMP))
    WHEN NOT regexp_matches(cell, '[ \\d][A-Za-z]{2,5}([ +-]|$)') THEN epoch_us(TRY_CAST(cell AS TIMESTAMPTZ)) END"""
# Starting a query takes longer than all else that a small post needs.
_FEW, _PLAIN_ISO = (
    200,
    re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(\.\d{1,6})?(Z|[+-](0\d|1[0-4]):[0-5]\d)?", re.ASCII),
)


def parse_times(cells: Cells, key: str, table: Table, clock_key: str | None = None) -> pl.Series:
    """Times in UTC, and null for cells that are none. `clock_key` names a column with the time of day."""
    text = _with_clock(cells.frame[key], cells, clock_key) if clock_key else cells.frame[key]
    if text.dtype == TIME:
        return text
    readers: list[Callable[[pl.Series, Cells, str, Table], pl.Series]]
    if table.time_format in _MICROSECONDS:
        readers = [_counts, _iso]
    elif table.time_format:
        readers = [_formatted, _iso]  # a request may bring real times for a log that is written otherwise
    else:
        readers = [_counts, _iso, _written] if text.head(1).str.contains(r"^\d+$").any() else [_iso, _counts, _written]
    microseconds = pl.repeat(None, len(text), dtype=pl.Int64, eager=True)
    for reader in readers:
        if text.null_count() == len(text):
            break
        microseconds = microseconds.fill_null(reader(text, cells, key, table))
        text = pl.select(pl.when(microseconds.is_null()).then(text)).to_series()
    early_less_late = microseconds.count() - 2 * (microseconds > 10 * _YEAR).sum()
    if not table.time_format and not cells.carries(key, "mostly near 1970", early_less_late):
        # Among real times, a 0 or a -1 means "unknown", not New Year 1970.
        microseconds = pl.select(pl.when(microseconds.abs() > _YEAR).then(microseconds)).to_series()
    return microseconds.cast(TIME)


def _with_clock(dates: pl.Series, cells: Cells, key: str) -> pl.Series:
    """A spreadsheet gives a date the time 00:00, and a time the date 1899-12-31. A clock may be 9, 905 or 90500."""
    dates = dates.cast(pl.String).str.replace(r"[ T]00:00(:00(\.0+)?)?(Z|\+00:00)?$", "")
    clocks = cells.frame[key].cast(pl.String).str.replace(r"^\d{4}-\d\d-\d\d[ T]", "")
    is_number = clocks.str.contains(r"^\d{1,6}$")
    is_longer = (is_number & (clocks.str.len_bytes() > digits) for digits in (2, 4))
    digits = 2 + 2 * sum(cells.carries(key, f"long clocks {n}", each.sum()) for n, each in enumerate(is_longer))
    in_full = clocks.str.zfill(digits).str.pad_end(6, "0").str.replace(r"^(..)(..)(..)$", "$1:$2:$3")
    return (dates + " " + in_full.zip_with(is_number, clocks)).fill_null(dates)


def _from_local(microseconds: pl.Series, table: Table, is_local: Callable[[], pl.Series | bool]) -> pl.Series:
    """Times that name no zone were read as UTC."""
    if not table.time_zone:
        return microseconds

    def placed(shift: timedelta) -> pl.Series:
        naive = microseconds.cast(pl.Datetime("us")) + shift
        return naive.dt.replace_time_zone(table.time_zone, ambiguous="earliest", non_existent="null").dt.epoch()

    local = placed(timedelta(0)).fill_null(placed(timedelta(hours=1)))
    return pl.select(pl.when(is_local()).then(local).otherwise(microseconds)).to_series()


def _in_sql(expression: str, text: pl.Series) -> pl.Series:
    return evaluate(f"TRY({expression})::BIGINT", text.to_frame("cell"))


def _iso(text: pl.Series, cells: Cells, key: str, table: Table) -> pl.Series:
    return _from_local(_iso_as_utc(text), table, lambda: text.str.contains(r"^[\d/-]+([T ]+[\d:.]+)?$"))


def _iso_as_utc(text: pl.Series) -> pl.Series:
    if len(text) <= _FEW and all(cell and _PLAIN_ISO.fullmatch(cell) for cell in text.to_list()):
        with suppress(ValueError):  # such as 30 February, or the hour 24
            times = map(datetime.fromisoformat, text.to_list())
            return pl.Series(
                [(each.replace(tzinfo=each.tzinfo or UTC) - EPOCH) // MICROSECOND for each in times], dtype=pl.Int64
            )
    return _in_sql(_ISO, text)


def _formatted(text: pl.Series, cells: Cells, key: str, table: Table) -> pl.Series:
    try:
        if not table.time_format or "%" not in table.time_format:
            raise duckdb.InvalidInputException
        microseconds = _in_sql(f"epoch_us(try_strptime(cell, {quote_text(table.time_format)}))", text)
    except duckdb.Error:
        raise UserError(
            f"`time_format` '{table.time_format}' is neither a pattern such as '%d/%m/%Y %H:%M' "
            f"nor one of {', '.join(_MICROSECONDS)}."
        ) from None
    names_a_zone = re.search(r"%z|Z$|%Z|UTC|GMT", table.time_format)
    return _from_local(microseconds, table, lambda: not names_a_zone)


def _counts(text: pl.Series, cells: Cells, key: str, table: Table) -> pl.Series:
    """Counts since 1970, whose size tells their unit, and dates such as 20240131."""
    whole = text.cast(pl.Int64, strict=False)
    fraction = pl.lit(0.0)
    if whole.null_count() > text.null_count():
        number = text.str.replace(",", ".", literal=True).cast(pl.Float64, strict=False)
        fraction = pl.when(whole.is_null()).then(number - number.floor()).otherwise(0.0)
        whole = whole.fill_null(number.floor().cast(pl.Int64, strict=False))
    if table.time_format:
        unit = pl.lit(_MICROSECONDS[table.time_format], pl.Int64)
        count = pl.lit(whole - _EXCEL_DAYS_TO_1970 if table.time_format == "excel" else whole)
        counted = pl.when(count.abs() < 2**62 // unit).then(count * unit + _rounded(fraction * unit))
        return _from_local(pl.select(counted).to_series(), table, lambda: table.time_format == "excel")
    serial = whole.is_between(30_000, 60_000)
    if not cells.carries(key, "some count is no day number", (~serial).sum()) and serial.any():
        raise cells.error_at(key, serial, "may be a spreadsheet's day number. Set `time_format` to excel or seconds.")
    count = pl.lit(whole)
    unit = pl.when(count.abs() < 10**11).then(10**6).when(count.abs() < 10**14).then(10**3).otherwise(1).cast(pl.Int64)
    epoch = pl.when(count.abs() < 10**17).then(count * unit + _rounded(fraction * unit)).otherwise(count // 1000)
    for digits, pattern in ((8, "%Y%m%d"), (12, "%Y%m%d%H%M"), (14, "%Y%m%d%H%M%S")):
        if (dated := whole.is_between(19 * 10 ** (digits - 2), 21 * 10 ** (digits - 2))).any():
            dates = _in_sql(f"epoch_us(try_strptime(cell, '{pattern}'))", whole.cast(pl.String))
            epoch = pl.when(dated).then(_from_local(dates, table, lambda: True)).otherwise(epoch)
    return pl.select(epoch).to_series()


def _rounded(microseconds: pl.Expr) -> pl.Expr:
    return microseconds.round().cast(pl.Int64, strict=False)


def _written(text: pl.Series, cells: Cells, key: str, table: Table) -> pl.Series:
    """Any other spelling: a clock and its zone, wherever they stand, and a date in what is left."""
    since_1970 = text.str.extract(r"^/Date\((-?\d{1,15})([+-]\d{4})?\)/$").cast(pl.Int64) * 1_000  # as .NET writes
    text = (
        text.str.to_uppercase()
        .str.replace(_ZONE_REMARK, "$1")
        .str.replace_all(_REMARKS, " ")
        .str.replace(r"^(\d{8})[T _](\d\d)(\d\d)(\d\d)", "$1 $2:$3:$4")
    )
    dates = text.str.replace(_CLOCK, " ").str.replace(r"(\d)(ST|ND|RD|TH)\b", "$1").str.replace(r"\bSEPT\b", "SEP")
    dates = _year_first(dates.str.replace_all(r"[\s,./-]+", " ").str.strip_chars(), cells, key)
    distinct = dates.drop_nulls().unique()
    days = _in_sql(f"epoch_us(try_strptime(cell, [{', '.join(map(quote_text, _DATES))}]))", distinct)
    midnights = dates.replace_strict(distinct, days, default=None, return_dtype=pl.Int64)

    clock = text.str.extract_groups(_CLOCK).struct.unnest()
    hour, minute, second = (pl.col(name).cast(pl.Int64).fill_null(0) for name in ("hour", "minute", "second"))
    is_valid = (hour <= pl.when(pl.col("half").is_null()).then(23).otherwise(12)) & (minute < 60) & (second <= 60)
    hour = pl.coalesce(hour % 12 + 12 * pl.col("half").str.starts_with("P"), hour)
    fraction = pl.col("fraction").str.head(6).str.pad_end(6, "0").cast(pl.Int64).fill_null(0)
    of_day = clock.select(pl.when(is_valid).then(((hour * 60 + minute) * 60 + second) * 10**6 + fraction)).to_series()
    zones = pl.select(pl.when(midnights.is_not_null()).then(clock["zone"])).to_series()
    microseconds = midnights + of_day - 60 * 10**6 * _minutes_ahead(zones, cells, key, table)
    return _from_local(microseconds, table, zones.is_null).fill_null(since_1970)


def _minutes_ahead(zones: pl.Series, cells: Cells, key: str, table: Table) -> pl.Series:
    is_american = cells.carries(key, "American zones", zones.is_in(AMERICAN).sum())
    time_zone = table.time_zone or (CHICAGO if is_american else None)
    known = {zone: minutes_ahead(zone, time_zone) for zone in zones.drop_nulls().unique()}
    minutes = (
        zones.replace_strict(known, default=0, return_dtype=pl.Int64) if known else zones.cast(pl.Int64).fill_null(0)
    )
    if (unknown := minutes.is_null()).sum() > FEW_STRAYS or (unknown & zones.is_in(("CST", "IST"))).any():
        advice = "Set `time_zone` to the place that is meant, such as America/Chicago or Asia/Kolkata."
        raise cells.error_at(key, unknown, f"ends in a name that several zones have, or none. {advice}")
    return minutes


def _year_first(text: pl.Series, cells: Cells, key: str) -> pl.Series:
    first, second, year = text.str.extract_groups(_DAY_AND_MONTH).struct.unnest().cast(pl.Int32, strict=False)
    day_first = cells.carries(key, "day first", ((first > 12) & (second <= 12)).sum())
    month_first = cells.carries(key, "month first", ((second > 12) & (first <= 12)).sum())
    unsettled = (year < 100) | ((first != second) & (first.clip(second) <= 12) & (day_first == month_first))
    if day_first and month_first:
        unsettled = year.is_not_null()
    if (unsettled := unsettled.fill_null(False) | text.str.contains(r"^\d\d? [A-Z]{3} \d\d$")).any():
        advice = "Set `time_format`, such as '%d/%m/%Y %H:%M' or '%m/%d/%y', or write times as 2024-12-31."
        raise cells.error_at(key, unsettled, f"does not settle the order of day, month and year. {advice}")
    return text.str.replace(_DAY_AND_MONTH, "$3 $2 $1" if day_first else "$3 $1 $2")
