"""Tables that hold only IDs: triples, links, and a request's lists of users, items or pairs."""

from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from thawline.warehouse.dataset import SIDES, Side
from thawline.warehouse.formats.columns import Column
from thawline.warehouse.ingest.nodes import id_column, nodes_table
from thawline.warehouse.readers.cells import Cells, Ingested, Source, read_cells
from thawline.warehouse.schema import KnowledgeTable, LinksTable, Schema


def read_knowledge(table: KnowledgeTable, source: Source, *, request: bool = False) -> Ingested:
    """Distinct, sorted triples: head, relation, tail."""
    columns = [
        Column(key, (getattr(table, key),), f"knowledge.{key}", is_id=True) for key in ("head", "relation", "tail")
    ]
    return _distinct_rows(read_cells(table, source, columns, request=request))


def read_links(table: LinksTable, source: Source) -> Ingested:
    """Distinct, sorted pairs: item, entity."""
    columns = [Column(key, (getattr(table, key),), f"knowledge.links.{key}", is_id=True) for key in ("item", "entity")]
    return _distinct_rows(read_cells(table, source, columns, request=False))


def read_ids(schema: Schema, sides: Sequence[Side], source: Source) -> pl.DataFrame:
    """A request's users, items or pairs, in input order and with any duplicates."""
    log = schema.interactions
    table = nodes_table(schema, sides[0]) if len(sides) == 1 else log
    columns = [id_column(schema, side, getattr(log, side), f"interactions.{side}", request=True) for side in sides]
    return _complete_rows(read_cells(schema.adapt_for_requests(table), source, columns, request=True))[0]


def read_exclusions(schema: Schema, source: Source) -> pl.DataFrame:
    """Items to leave out: for the user beside them or, with none, for everyone."""
    log = schema.interactions
    user, item = (id_column(schema, side, getattr(log, side), f"interactions.{side}", request=True) for side in SIDES)
    table = schema.adapt_for_requests(nodes_table(schema, "item"))
    cells = read_cells(table, source, [replace(user, required=False), item], request=True)
    users = cells.ids("user") if cells.has("user") else pl.lit(None, pl.String)
    return pl.DataFrame({"item": cells.ids("item")}).with_columns(user=users).drop_nulls("item")


def _complete_rows(cells: Cells) -> tuple[pl.DataFrame, pl.DataFrame]:
    """The rows that have every ID, and the rejects."""
    rows = pl.DataFrame({column.key: cells.ids(column.key) for column in cells.columns})
    reason = pl.coalesce(pl.when(pl.col(key).is_null()).then(pl.lit(f"no {key}")) for key in rows.columns)
    return rows.drop_nulls(), cells.rejects(rows.select(reason).to_series())


def _distinct_rows(cells: Cells) -> Ingested:
    complete, rejects = _complete_rows(cells)
    rows = complete.unique().sort(complete.columns)
    repeated = complete.height - rows.height
    return Ingested(rows, rejects, cells.frame.height, {"repeated": repeated} if repeated else {})
