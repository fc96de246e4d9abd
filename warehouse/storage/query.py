"""SQL over a project's current snapshots."""

from collections.abc import Mapping
from pathlib import Path

import duckdb
import polars as pl

from thawline.warehouse.errors import UserError
from thawline.warehouse.sql import connect, quote_name, read_parquet
from thawline.warehouse.storage.snapshots import LIVE, Warehouse

_NOT_ASSETS = ("source", "knowledge_base", "posted_events")
_NOT_TABLES = ("vocabulary", "linked_triples", "linked_labels", "carried_posts")


def current_tables(warehouse: Warehouse) -> dict[str, list[Path]]:
    """Each table's files. Several assets add to `rejects`."""
    snapshots = [warehouse.find(asset) for asset in warehouse.assets() if asset not in _NOT_ASSETS]
    tables: dict[str, list[Path]] = {}
    for snapshot in filter(None, [*snapshots, Warehouse(warehouse.project, LIVE).find("recommendations")]):
        for path in snapshot.folder.glob("*.parquet"):
            tables.setdefault(path.stem, []).append(path)
    return {name: paths for name, paths in sorted(tables.items()) if name not in _NOT_TABLES}


def run_query(warehouse: Warehouse, query: str, others: Mapping[str, pl.DataFrame | list[Path]]) -> pl.DataFrame:
    """`others` are further tables."""
    tables = current_tables(warehouse)
    if not tables:
        raise UserError(f"'{warehouse.project}' has no tables in {warehouse.root} yet. Build them with `thawline run`.")
    with connect() as connection:
        for name, table in {**tables, **others}.items():
            if isinstance(table, list):
                connection.execute(f"CREATE VIEW {quote_name(name)} AS FROM {read_parquet(table)}")
            else:
                connection.register(name, table)
        try:
            result = connection.sql(query)
            rows: pl.DataFrame = pl.DataFrame() if result is None else result.pl()
            return rows
        except duckdb.Error as error:
            cause = str(error).split("\n\n")[0]
            raise UserError(f"{cause}\nThe tables are: {', '.join([*tables, *others])}.") from None
