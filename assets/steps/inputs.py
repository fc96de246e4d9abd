"""The steps that read a project's files into typed snapshots."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from thawline.assets.facts import TableFacts, facts_of
from thawline.assets.steps.fetching import build_from_deliveries, moment_of
from thawline.assets.steps.log import build_interactions, build_loads
from thawline.assets.steps.posted import PostedNodes
from thawline.assets.workspace import CARRIED, Built, Workspace
from thawline.serving.rules.catalogue import check_policy
from thawline.serving.rules.conditions import ItemColumns
from thawline.warehouse.dataset import SIDES, Side
from thawline.warehouse.ingest.id_tables import read_knowledge, read_links
from thawline.warehouse.ingest.impressions import read_impressions
from thawline.warehouse.ingest.links import apply_links
from thawline.warehouse.ingest.loads import RowCounts, without_forgotten
from thawline.warehouse.ingest.nodes import no_nodes, read_nodes
from thawline.warehouse.ingest.reshaping import find_filter_join
from thawline.warehouse.origins.base import Delivery
from thawline.warehouse.readers.cells import Ingested
from thawline.warehouse.schema import without_folders
from thawline.warehouse.sources import SOURCES
from thawline.warehouse.storage.forgotten import Forgotten
from thawline.warehouse.storage.home import make_folder
from thawline.warehouse.storage.snapshots import TRAINING, Facts, file_digests, write_tables
from thawline.warehouse.tables import no_rows


def build_source(workspace: Workspace) -> Built:
    """A built-in data set's raw files, as the plain tables that its project file names."""
    project = workspace.project
    source, id_fields = SOURCES[project.settings.source or ""], project.settings.id_fields
    raw = project.data if project.settings.data else source.fetch(make_folder("downloads"))

    def write(folder: Path) -> Facts:
        return Facts(summary=source.prepare(raw, folder, **id_fields))

    return workspace.build("source", write, settings=[source, id_fields, file_digests(source.raw_files(raw))])


def build_nodes(workspace: Workspace, side: Side) -> Built:
    schema, asset = workspace.project.schema, f"{side}s"
    table, forgotten = getattr(schema, asset), Forgotten.load()

    log, join = schema.interactions, table and find_filter_join(table, schema.interactions)
    posts = PostedNodes.of(workspace, side)

    def write(folder: Path, files: list[Delivery]) -> Facts:
        listed, facts = no_nodes(schema, side), TableFacts()
        if table:
            read = read_nodes(schema, side, files[0].files(), join_paths=files[1].files() if join else ())
            read = without_forgotten(read, forgotten) if side == "user" else read
            listed, facts = read.rows, _store(folder, asset, read)
        exported_at = files[0].modified_at * 1e6 if table else 0
        merged = posts.laid_over(listed, schema.with_formats(**{asset: facts.formats}), exported_at)
        rows, carried = (forgotten.drop_from(each) if side == "user" else each for each in merged)
        write_tables(folder, {CARRIED: carried} | ({asset: rows} if len(carried) or not table else {}))
        summary = ", ".join(filter(None, [facts.summary, f"{len(carried):,} posted" if len(carried) else None]))
        return replace(facts, summary=summary or None, posted=posts.through)

    settings = forgotten.key if side == "user" else moment_of(table and table.available, "items.available")
    # A catalogue in the log's files is filtered as the log is.
    row_filter = log.where and side == "item" and [without_folders(log), moment_of(log.where, "interactions.where")]
    built = build_from_deliveries(
        workspace, asset, list(filter(None, [table, join])), write, [row_filter, settings, posts.cache_key]
    )
    if side == "item" and (policy := workspace.project.settings.policy).placements:
        items_table = schema.with_formats(items=built[0].facts_as(TableFacts).formats).nodes(side)
        check_policy(policy, ItemColumns(items_table, built[0].table()))
    return built


def build_knowledge_graph(workspace: Workspace) -> Built:
    schema, warehouse = workspace.project.schema, workspace.warehouse
    table, source = schema.knowledge, workspace.project.settings.source
    if table and source and SOURCES[source].omits(table.path, warehouse.require("source").folder):
        table = None
    is_linked = bool(schema.linking) and workspace.shelf == TRAINING  # after a refresh, each version links new items

    def write(folder: Path, files: list[Delivery]) -> Facts:
        triples, links, labels, facts = no_rows("knowledge"), no_rows("links"), no_rows("labels"), TableFacts()
        if table:
            read = read_knowledge(table, files[0].files())
            triples, facts = read.rows, _store(folder, "knowledge_graph", read)
        if table and table.links:
            links = read_links(table.links, files[1].files()).rows
            triples = apply_links(triples, links)
        if is_linked:
            linked = warehouse.require("entity_links")
            triples, labels = pl.concat([triples, linked.table("linked_triples")]), linked.table("linked_labels")
            facts = replace(facts, summary=f"{len(triples):,} rows")
        write_tables(folder, {"knowledge_graph": triples, "links": links, "labels": labels})
        ends = pl.concat([triples["head"], triples["tail"]]).unique()
        described = int(warehouse.require("items").table()["item"].is_in(ends.implode()).sum())
        sizes = {"entities": len(ends), "relations": triples["relation"].n_unique(), "items_described": described}
        return replace(facts, details=facts.details | sizes)

    tables = [each for each in (table, table and table.links) if each]
    inputs = ["items", "entity_links"] if is_linked else ["items"]
    return build_from_deliveries(workspace, "knowledge_graph", tables, write, inputs=inputs)


def build_impressions(workspace: Workspace) -> Built:
    table, forgotten = workspace.project.settings.impressions, Forgotten.load()
    assert table

    def write(folder: Path, files: list[Delivery]) -> Facts:
        return _store(folder, "impressions", without_forgotten(read_impressions(table, files[0].files()), forgotten))

    return build_from_deliveries(workspace, "impressions", [table], write, forgotten.key)


def build_all(workspace: Workspace) -> None:
    """The tables that a refresh needs, outside Dagster's graph."""
    if workspace.project.settings.source:
        build_source(workspace)
    build_loads(workspace)
    for side in SIDES:
        build_nodes(workspace, side)
    build_knowledge_graph(workspace)
    build_interactions(workspace)


def _store(folder: Path, asset: str, read: Ingested) -> TableFacts:
    write_tables(folder, {asset: read.rows, "rejects": read.rejects.select(pl.lit(asset).alias("table"), pl.all())})
    return replace(facts_of(RowCounts.of(read)), formats=read.formats)
