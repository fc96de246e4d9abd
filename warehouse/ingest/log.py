"""Makes the log's table from its parts: under the rules of the whole log, and without the rows that are set aside."""

import os
from collections import Counter
from dataclasses import replace
from pathlib import Path

import polars as pl

from thawline.warehouse import sql
from thawline.warehouse.ingest.loads import Loads, RowCounts
from thawline.warehouse.ingest.log_rules import LogRules
from thawline.warehouse.storage.parquet import ParquetFile
from thawline.warehouse.tables import POSTED_FILE, ROW_KEY, rows_not_in


def store_log(loads: Loads, rules: LogRules, aside: pl.DataFrame, folder: Path) -> tuple[RowCounts, int]:
    """Writes `interactions.parquet`, a folder of parts, and `rejects.parquet`. Also counts the dislikes."""
    table, left_out, disliked = folder / "interactions.parquet", Counter({"set aside": len(aside)}), 0
    table.mkdir()
    damaged = set(aside["file"].unique())
    for part in loads.parts:
        source, is_damaged = loads.path(part), not damaged.isdisjoint(part.files)
        # Posts have a window of their own, which was applied before they were screened.
        part_rules = replace(rules, tests={}) if part.key == POSTED_FILE else rules
        if part_rules.is_empty and not is_damaged:
            os.link(source, table / source.name)
            continue
        size = max(part.counts.kept, 1) if is_damaged else sql.ROWS_A_BATCH  # repeated rows are counted over the whole
        with ParquetFile(table / source.name) as file:
            for start in range(0, max(part.counts.kept, 1), size):
                rows, dropped = part_rules.apply(pl.scan_parquet(source, glob=False).slice(start, size).collect())
                rows = rows_not_in(rows, aside, (*ROW_KEY, "file")) if is_damaged else rows
                left_out.update(dropped)
                disliked += 0 if rules.liked_from is None else int((rows["rating"] < rules.liked_from).sum())
                file.write(rows)
    rejects = loads.scan(table="rejects").select(pl.lit("interactions").alias("table"), pl.all())
    rejects.sink_parquet(folder / "rejects.parquet")
    counts = loads.counts
    return replace(counts, kept=counts.kept - left_out.total(), left_out=counts.left_out + left_out), disliked
