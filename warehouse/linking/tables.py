"""Opening the tables of a built knowledge base."""

from pathlib import Path
from typing import Literal

import polars as pl


def scan(base: Path, table: Literal["aliases", "entities", "triples"]) -> pl.LazyFrame:
    return pl.scan_parquet(base / f"{table}.parquet", glob=False, hive_partitioning=False)
