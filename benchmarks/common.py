"""What the benchmarks share: a project's tables with no Dagster run, and timing."""

import resource
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl

from thawline.assets.preparation import Prepared
from thawline.assets.project.loading import load_project
from thawline.pipelines.locate import project_path
from thawline.warehouse.formats.files import find_files
from thawline.warehouse.ingest.id_tables import read_knowledge, read_links
from thawline.warehouse.ingest.interactions import read_interactions
from thawline.warehouse.ingest.links import apply_links
from thawline.warehouse.ingest.nodes import no_nodes, read_nodes
from thawline.warehouse.schema import Schema
from thawline.warehouse.sources import SOURCES
from thawline.warehouse.splits import PARTS, Split
from thawline.warehouse.tables import Tables, no_rows


def built_in_tables(name: str, data: Path, overrides: Sequence[str] = ()) -> Tables:
    with tempfile.TemporaryDirectory() as scratch:
        SOURCES[name].prepare(data, Path(scratch))
        return tables_in(Path(scratch), load_project(project_path(name), overrides).schema)


def tables_in(folder: Path, schema: Schema) -> Tables:
    log = read_interactions(schema, find_files(schema.interactions.path, folder)).rows
    users, items = (
        read_nodes(schema, side, find_files(table.path, folder)).rows if table else no_nodes(schema, side)
        for side, table in (("user", schema.users), ("item", schema.items))
    )
    triples = no_rows("knowledge")
    if graph := schema.knowledge:
        triples = read_knowledge(graph, find_files(graph.path, folder)).rows
        if graph.links:
            triples = apply_links(triples, read_links(graph.links, find_files(graph.links.path, folder)).rows)
    return Tables(schema, log, users, items, triples).with_rows(log)


def prepare(name: str | Path, data: Path | None = None) -> Prepared:
    """A project file's data, or a built-in project's from its raw `data`, split as a run splits it."""
    project = load_project(project_path(str(name)))
    tables = built_in_tables(str(name), data) if data else tables_in(Path(name).parent, project.schema)
    split = Split.make(tables.interactions, project.settings.split)
    return Prepared(tables, split, project.settings.pools)


def write_atomic_files(tables: Tables, split: Split, folder: Path) -> None:
    """The split log and the graph, as RecBole reads them."""
    files = {f"{part}.inter": split.part(part).select(user_id="user", item_id="item") for part in PARTS}
    files["kg"] = tables.knowledge.select(pl.all().name.suffix("_id"))
    files["link"] = tables.items.select(item_id="item", entity_id="item")
    folder.mkdir()
    for suffix, table in files.items():
        table.select(pl.all().name.suffix(":token")).write_csv(folder / f"{folder.name}.{suffix}", separator="\t")


def cpu_seconds(work: Callable[[], object]) -> float:
    started = time.process_time()
    work()
    return time.process_time() - started


def peak_gibibytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
