"""Lists of items that were shown together, and which of them were clicked."""

import polars as pl

from thawline.warehouse.formats.columns import Column
from thawline.warehouse.readers.cells import Ingested, Source, read_cells
from thawline.warehouse.readers.times import parse_times
from thawline.warehouse.schema import ImpressionsTable

ROLES = ("user", "impression", "item", "time", "clicked")
_CLICKED = {"1": True, "true": True, "0": False, "false": False}


def read_impressions(table: ImpressionsTable, source: Source) -> Ingested:
    columns = [Column(role, (getattr(table, role),), f"impressions.{role}") for role in ROLES]
    cells = read_cells(table, source, columns, request=False)
    rows = pl.DataFrame({role: cells.ids(role) for role in ROLES[:3]}).with_columns(
        time=parse_times(cells, "time", table),
        clicked=cells.frame["clicked"].str.to_lowercase().replace_strict(_CLICKED, default=None),
    )
    reason = pl.coalesce(pl.when(pl.col(role).is_null()).then(pl.lit(f"no valid {role}")) for role in ROLES)
    return Ingested(rows.drop_nulls(), cells.rejects(rows.select(reason).to_series()), len(rows), {})
