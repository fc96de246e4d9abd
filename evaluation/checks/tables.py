"""Checks on whole tables. `assets/steps/checks.py` lists and runs them."""

from collections.abc import Mapping
from datetime import UTC, datetime, timedelta

import polars as pl

from thawline.evaluation.checks.base import CheckSettings, Finding, all_of
from thawline.warehouse.dataset import SIDES
from thawline.warehouse.ids import ROUNDED, stand_in_for_guests
from thawline.warehouse.ingest.catalogue import AVAILABLE, PUBLISHED
from thawline.warehouse.ingest.links import UNLINKED
from thawline.warehouse.schema import stored_name
from thawline.warehouse.settings import parse_span
from thawline.warehouse.sql import quote_name, quote_text
from thawline.warehouse.storage.redaction import redact, redact_reject_reason
from thawline.warehouse.tables import Tables, among, newest_time, rows_not_in

NOTHING_TO_COMPARE = "This is the first night, or its data was accepted: nothing is compared with earlier nights."
FEW_ROWS = 20  # that may go from the end of a log, as cancelled orders do
RECENT_SHARE, MOST_UNLISTED = 0.1, 0.2  # of the log's rows, and of those


def check_rejects(read: dict[str, int], rejects: pl.DataFrame, settings: CheckSettings) -> Finding:
    findings = []
    for (table,), rows in rejects.group_by("table", maintain_order=True):
        count, reason = rows.n_unique(["file", "row"]), rows["reason"].mode().sort()[0]
        file, row = rows.filter(reason=reason).select("file", "row").row(0)
        message = (
            f"{count:,} of {read[table]:,} rows of {table} were rejected (limit {settings.rejected:.0%}), "
            f"mostly for: {reason}, as in {file}, row {row}."
        )
        message = redact(message, redact_reject_reason(message))
        findings.append(Finding(count <= settings.rejected * read[table], message))
    return all_of(findings, "No row was rejected.")


def check_side_tables(tables: Tables, settings: CheckSettings) -> Finding:
    """Measured against the smaller set of IDs, since a catalogue that mostly never sells is normal."""
    log = tables.interactions
    compared = {f"{side}s": (log[side], tables.nodes(side)[side]) for side in SIDES}
    compared["knowledge"] = (log["item"], pl.concat([tables.knowledge["head"], tables.knowledge["tail"]]))
    findings = []
    for name, sides in compared.items():
        if len(sides[1]) and (name == "knowledge" or getattr(tables.schema, name)):  # with no file, all were posted
            logged, listed = (ids.unique().sort() for ids in sides)
            share = logged.is_in(listed.implode()).sum() / min(len(logged), len(listed))
            message = f"{share:.0%} of IDs match between the log and {name}."
            if share < settings.matched:
                here, there = _stray(logged, listed), _stray(listed, logged).removeprefix(UNLINKED)
                stored = "Write them alike. `thawline run` prints an example of each."
                examples = f"The log has IDs such as {here!r}, and {name} such as {there!r}."
                message = redact(f"{message} {examples} Write them alike.", f"{message} {stored}")
            findings.append(Finding(share >= settings.matched, message))
    return all_of(findings, "The project has no side tables.")


def check_ids(tables: Tables) -> Finding:
    log, table, messages = tables.interactions, tables.schema.interactions, []
    for side in SIDES:
        if len(rounded := log[side].filter(log[side].str.contains("E+", literal=True)).unique().sort()):
            rounded = rounded.filter(rounded.str.contains(ROUNDED))
            advice = "so different ones have become one. Export that column as text."
            problem = f"A spreadsheet has rounded {len(rounded):,} {side} IDs,"
            messages += [redact(f"{problem} such as {each}, {advice}", f"{problem} {advice}") for each in rounded[:1]]
    if guest := stand_in_for_guests(log["user"]):
        advice = (
            f"guest: {quote_text(guest)}"
            if table.session
            else f"where: {quote_name(table.user)} <> {quote_text(guest)}"
        )
        rows = (log["user"] == guest).sum()
        messages.append(
            f"The user {guest!r} has {rows:,} rows. If that stands for all guests, set `interactions.{advice}`."
        )
    return Finding(
        True, " ".join(messages) or "No ID looks rounded, or stands for many users.", is_warning=bool(messages)
    )


def check_listed(tables: Tables) -> Finding:
    """Only listed items are returned, so a catalogue that lacks what people choose makes for poor lists."""
    if not tables.schema.offers_only_listed:
        return Finding(True, "Items need not be listed to be returned.")
    time = pl.col("time")
    recent = tables.interactions.select("item", "time", "weight").filter(pl.col("weight") > 0)
    recent = recent.filter((time >= time.quantile(1 - RECENT_SHARE, "lower")).fill_null(True))
    unlisted = recent.filter(~among("item", tables.items["item"]))["item"]
    share = len(unlisted) / max(len(recent), 1)
    message = f"{share:.0%} of the log's recent rows are of items that the catalogue lacks"
    if share <= MOST_UNLISTED:
        return Finding(True, f"{message}.")
    advice = "Those are never returned. List them, or set `items.unlisted: true`."
    message = redact(f"{message}, such as {unlisted.mode().sort()[0]!r}. {advice}", f"{message}. {advice}")
    return Finding(True, message, is_warning=True)


def check_schema(tables: Tables, good: Tables | None) -> Finding:
    """Reading has found every column. This looks for a table or column that has lost much of its content."""
    if good is None:
        return Finding(True, f"Every column is there. {NOTHING_TO_COMPARE}")
    findings = []
    for name in ("users", "items", "knowledge"):
        now, before = getattr(tables, name), getattr(good, name)
        if len(now) and len(now) < 0.7 * len(before):
            findings.append(Finding(False, f"{name} has {len(now):,} rows, and had {len(before):,}."))
        learned = [stored_name(column, name[:-1]) for column in getattr(getattr(tables.schema, name), "features", ())]
        learned += [PUBLISHED] if PUBLISHED in now else []
        for column in (column for column in learned if column in before.columns and len(now) and len(before)):
            filled, was_filled = now[column].count() / len(now), before[column].count() / len(before)
            if filled < was_filled / 2 and was_filled > 0.1:
                message = f"{name}.{column} is filled in {filled:.0%} of rows, and was in {was_filled:.0%}."
                findings.append(Finding(False, message))
    if AVAILABLE in tables.items and AVAILABLE in good.items:
        share, was = (each.items[AVAILABLE].sum() / len(each.items) for each in (tables, good))
        if share < was / 2:
            findings.append(Finding(False, f"{share:.0%} of items are available, and {was:.0%} were."))
    return all_of(findings, "Every column is there, and about as full as in the last good snapshot.")


def rows_by_day(log: pl.DataFrame) -> dict[str, int]:
    return dict(log.group_by(pl.col("time").dt.date().cast(pl.String).fill_null("")).len().iter_rows())


def check_old_rows(
    tables: Tables, good: Tables | None, most_rows: Mapping[str, int], settings: CheckSettings
) -> Finding:
    """`most_rows` is the most that each day has ever had, so that small losses cannot add up unseen."""
    if good is None:
        return Finding(True, NOTHING_TO_COMPARE)
    now, before, first_day = tables.interactions, good.interactions, ""
    if now["time"].count() and before["time"].count():
        (start, end), (old_start, old_end) = time_range(now), time_range(before)
        if end < old_end - timedelta(hours=1) and (before["time"] > end).sum() > FEW_ROWS:
            ends = f"at {end:%Y-%m-%d %H:%M}, and it had rows up to {old_end:%Y-%m-%d %H:%M}"
            return Finding(False, f"The log ends {ends}: is this an older export, or one that was cut short?")
        if window := tables.schema.interactions.window:
            before = before.filter(pl.col("time") > end - parse_span(window))
        # An export may keep a window of its own, whose start moves about as far as its end.
        if start - old_start <= 2 * (end - old_end) + timedelta(days=1):
            before = before.filter(pl.col("time") >= start)
        first_day = f"{time_range(before)[0].date() + timedelta(days=1)}" if len(before) else "never"
    gone, counts = rows_not_in(before, now), rows_by_day(now)
    best = {day: most for day, most in most_rows.items() if day >= first_day}
    lacking = sum(max(most - counts.get(day, 0), 0) for day, most in best.items())
    share, limit = len(gone) / max(len(before), 1), f"limit {settings.missing:.0%}"
    if share <= settings.missing < lacking / max(sum(best.values()), 1):
        return Finding(False, f"Over several nights, {lacking:,} of {sum(best.values()):,} rows have gone ({limit}).")
    message = (
        f"{len(gone):,} of the last good snapshot's {len(before):,} rows are gone or changed ({share:.1%}; {limit})"
    )
    where = f", most of them from {gone['file'].cast(pl.String).mode().sort()[0]}" if len(gone) else ""
    return Finding(share <= settings.missing, f"{message}{where}.")


def check_age(log: pl.DataFrame, settings: CheckSettings) -> list[Finding]:
    if not settings.max_age or not log["time"].count():
        return []
    newest = time_range(log)[1]
    is_fresh = datetime.now(UTC) - newest <= parse_span(settings.max_age)
    return [Finding(is_fresh, f"The newest row is from {newest:%Y-%m-%d %H:%M} UTC (limit {settings.max_age} ago).")]


def time_range(log: pl.DataFrame) -> tuple[datetime, datetime]:
    first, last = log.select(first=pl.col("time").min(), last=pl.col("time").max()).row(0)
    return first, newest_time(log.lazy()) or last


def _stray(ids: pl.Series, others: pl.Series) -> str:
    return str(ids.filter(~ids.is_in(others.implode()))[0])
