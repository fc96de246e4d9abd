"""Reads the first rows of the log by a draft, as a run would, so that a wrong guess can be seen."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import polars as pl
import yaml

from thawline.warehouse.dataset import SIDES
from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.files import find_files
from thawline.warehouse.ingest.interactions import clean, log_columns
from thawline.warehouse.ingest.loads import RowCounts
from thawline.warehouse.ingest.log_rules import LogRules
from thawline.warehouse.init import samples
from thawline.warehouse.readers.cells import read_joined
from thawline.warehouse.schema import Schema
from thawline.warehouse.storage.type_adapters import get_type_adapter
from thawline.warehouse.tables import GUEST

ROWS_SHOWN, IDS_SHOWN = 3, 5


def preview(draft: str, folder: Path) -> Iterator[str]:
    values = yaml.safe_load(draft)
    values = {key: value for key, value in values.items() if key in Schema.__dataclass_fields__}
    guesses = {side: each[0] for side in SIDES if isinstance(each := values["interactions"][side], list)}
    values["interactions"] |= guesses
    if guesses:
        yield f"With {' and '.join(f'{name} as the {side}' for side, name in guesses.items())}, which is only a guess:"
    try:
        rows, counts = _read(get_type_adapter(Schema).validate_python(values), folder)
    except UserError as error:
        yield f"CHECK: the draft cannot read the log yet. {error}"
        return
    yield f"Of the first {counts.read:,} rows, {counts.kept:,} are used. Three of them, as understood:"
    shown = [
        name for name in ("user", "item", "time", "session", "rating", "weight") if name in rows and rows[name].count()
    ]
    for row in rows.gather_every(max(len(rows) // ROWS_SHOWN, 1)).head(ROWS_SHOWN).select(shown).iter_rows(named=True):
        yield "  " + ", ".join(f"{name} {_shown(cell)}" for name, cell in row.items() if cell is not None)
    reasons = Counter[str]()
    for reason, count in (counts.left_out + counts.rejected).items():
        reasons[re.sub(r"^line \d+", "the line", reason)] += count
    for reason, count in reasons.most_common(IDS_SHOWN):
        yield (
            f"{count:,} are left out by `where`." if reason == "where" else f"CHECK: {count:,} are rejected: {reason}."
        )
    if rows["time"].count():
        yield f"They run from {_shown(rows['time'].min())} to {_shown(rows['time'].max())}."
    for side in SIDES:
        ids = rows[side].filter(~rows[side].str.starts_with(GUEST)).value_counts().sort("count", side, descending=True)
        commonest = ", ".join(f"{_shown(name)} ({count:,})" for name, count in ids.head(IDS_SHOWN).rows())
        yield f"{len(ids):,} {side}s. With the most rows: {commonest}"


def _read(schema: Schema, folder: Path) -> tuple[pl.DataFrame, RowCounts]:
    table, columns, parts = schema.interactions, log_columns(schema), []
    joined = table.join and read_joined(table.join, find_files(table.join.path, folder), columns)
    paths = find_files(table.path, folder)[: samples.MOST_FILES_READ]
    for path in paths:
        parts.append(samples.first_cells(table, path, columns, joined or None))
        if sum(len(each.frame) for each in parts) >= samples.SAMPLE_ROWS:
            break
    # Together, since one file's dates may not settle the order of day and month.
    frames = (
        each.frame.with_columns(pl.col("file").cast(pl.String), pl.col(pl.Datetime).cast(pl.String)) for each in parts
    )
    read = clean(schema, replace(parts[0], frame=pl.concat(frames, how="diagonal").head(samples.SAMPLE_ROWS)))
    return LogRules.of(schema, read.rows.lazy()).apply(read.rows)[0], RowCounts.of(read)


def _shown(cell: object) -> str:
    if isinstance(cell, str):
        return "(a guest)" if cell.startswith(GUEST) else repr(cell[:60])
    return f"{cell:g}" if isinstance(cell, float) else f"{cell:%Y-%m-%d %H:%M:%S} UTC"
