"""What an asset shows about itself in Dagster."""

import base64
import re
from typing import Any

import dagster as dg
import polars as pl

from thawline.evaluation.checks.base import Finding
from thawline.warehouse.storage.snapshots import Snapshot

PREVIEW_ROWS = 8
SUMMARIZED_ROWS = 200_000


def materialized(
    snapshot: Snapshot, is_reused: bool, *, is_personal: bool = False, **extra: Any
) -> dg.MaterializeResult[None]:
    """The build's facts, its table and its pictures. Rows about people are never copied into Dagster's logs."""
    metadata = {name: value for name, value in snapshot.facts.items() if value not in ({}, [], None)}
    metadata |= {"reused": is_reused, "folder": dg.MetadataValue.path(snapshot.folder)}
    if snapshot.path().exists():
        table = pl.scan_parquet(snapshot.path(), glob=False)
        columns = [dg.TableColumn(name, str(kind)) for name, kind in table.collect_schema().items()]
        preview = _column_summary(table) if is_personal else table.head(PREVIEW_ROWS).collect()
        metadata |= {
            "dagster/row_count": snapshot.count(),
            "dagster/column_schema": dg.TableSchema(columns),
            "preview": dg.MetadataValue.md(markdown_table(preview)),
        }
    for picture in sorted(snapshot.folder.glob("*.png")):
        metadata[picture.stem] = as_picture(picture.stem, picture.read_bytes())
    return dg.MaterializeResult(metadata=metadata | extra, data_version=dg.DataVersion(snapshot.key))


def as_picture(name: str, png: bytes) -> dg.MarkdownMetadataValue:
    return dg.MetadataValue.md(f"![{name}](data:image/png;base64,{base64.b64encode(png).decode()})")


def check_result(finding: Finding, name: str, asset: dg.AssetKey) -> dg.AssetCheckResult:
    return dg.AssetCheckResult(
        passed=finding.passed and not finding.is_warning,
        severity=dg.AssetCheckSeverity.WARN if finding.passed else dg.AssetCheckSeverity.ERROR,
        asset_key=asset,
        check_name=name,
        description=as_markdown_text(finding.message),
        metadata={"finding": finding.message},
    )


def markdown_table(frame: pl.DataFrame) -> str:
    rows = [[as_markdown_text(str(cell)[:80]) if cell is not None else "" for cell in row] for row in frame.iter_rows()]
    lines = [list(map(as_markdown_text, frame.columns)), ["---"] * frame.width, *rows]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def as_markdown_text(text: str) -> str:
    """Text that renders as itself: no link, image, tag or table cell can come of it."""
    return re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", " ".join(text.split()))


def _column_summary(table: pl.LazyFrame) -> pl.DataFrame:
    top = table.head(SUMMARIZED_ROWS).collect()
    summary = {"filled": top.select(pl.all().count()), "distinct": top.select(pl.all().n_unique())}
    scope = f", in the first {SUMMARIZED_ROWS:,} rows" if len(top) == SUMMARIZED_ROWS else ""
    return pl.DataFrame({"column": top.columns} | {name + scope: counts.row(0) for name, counts in summary.items()})
