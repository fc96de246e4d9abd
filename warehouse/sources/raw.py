"""Reading the research data sets' own text files."""

import itertools
from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.columns import Column
from thawline.warehouse.formats.files import open_input
from thawline.warehouse.formats.frames import trimmed
from thawline.warehouse.readers.cells import read_cells
from thawline.warehouse.schema import Table

_BATCH_ROWS = 100_000


def read_raw(
    path: Path, names: Sequence[str], *, separator: str = "\t", encoding: str = "utf-8", skip: int = 0
) -> pl.DataFrame:
    """Every column as text, in file order."""
    table = Table(path=path.name, columns=tuple(names), separator=separator, encoding=encoding, skip=skip)
    try:
        return read_cells(table, [path], [Column(name, (name,), name) for name in names], request=False).frame[names]
    except UserError as error:
        advice = f"{path.name} is not the data set's original file: get a fresh copy."
        raise error.map_message(lambda message: f"{advice} {message}") from None


def read_unquoted(path: Path, names: Sequence[str]) -> pl.DataFrame:
    """A tab-separated file in which a quote is an ordinary character. Empty and missing cells are null."""
    parts = [pl.DataFrame(schema=dict.fromkeys(names, pl.String))]
    cells = pl.col("line").str.split_exact("\t", len(names) - 1).struct.rename_fields(list(names)).struct.unnest()
    with open_input(path) as file:
        lines = (line for line in file.lines("utf-8") if line.strip())
        while batch := list(itertools.islice(lines, _BATCH_ROWS)):
            parts.append(trimmed(pl.DataFrame({"line": batch}).select(cells)))
    return pl.concat(parts)


def read_numbered(files: Mapping[str, Path]) -> tuple[pl.DataFrame, pl.DataFrame, pl.DataFrame]:
    """The layout that knowledge-graph papers share: positives (user, entity), the entities that are items, triples."""
    labels = read_raw(files["ratings_final.txt"], ["user", "entity", "label"])
    triples = read_raw(files["kg_final.txt"], ["head", "relation", "tail"])
    positives = labels.filter(pl.col("label") == "1")  # rows labelled 0 are sampled negatives
    return positives, labels.select("entity").unique(maintain_order=True), triples


def write_linked(out: Path, interactions: pl.DataFrame, links: pl.DataFrame, triples: pl.DataFrame) -> None:
    """The tables of a data set whose catalogue is the items that are linked to its graph."""
    interactions.select("user", "item").write_parquet(out / "interactions.parquet")
    links.select("item").write_parquet(out / "items.parquet")
    # Entities are bare numbers, as some item IDs are. A prefix keeps entity 51 from being taken for item 51.
    links.select("item", entity="entity:" + pl.col("entity")).write_parquet(out / "links.parquet")
    named = triples.with_columns(head="entity:" + pl.col("head"), tail="entity:" + pl.col("tail"))
    named.write_parquet(out / "knowledge.parquet")
