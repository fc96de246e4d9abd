"""The steps that read the items' text: links to Wikidata, and embeddings."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from thawline.assets.progress import progress
from thawline.assets.workspace import Built, Workspace
from thawline.serving.registry.bundle import PRUNED_BASE
from thawline.warehouse.graphs.embeddings import embed
from thawline.warehouse.schema import stored_name
from thawline.warehouse.storage.snapshots import Facts, Warehouse, file_digests, write_tables
from thawline.warehouse.tables import no_rows


def build_knowledge_base(workspace: Workspace) -> Built:
    from thawline.warehouse.linking import build, dumps  # which load spaCy

    linking = workspace.project.schema.linking
    assert linking
    assert linking.wikidata
    path = workspace.project.folder / Path(linking.wikidata).expanduser()

    def write(folder: Path) -> Facts:
        build.build_knowledge_base(path, folder)
        return Facts()

    return workspace.build("knowledge_base", write, settings=file_digests(dumps.knowledge_base_files(path)))


def build_entity_links(workspace: Workspace) -> Built:
    from thawline.warehouse.linking.items import link_items, link_names
    from thawline.warehouse.linking.neighbours import NODE, linked_triples, prune_knowledge_base

    schema, warehouse = workspace.project.schema, workspace.warehouse
    settings = schema.linking
    assert settings
    columns = [stored_name(name, "item") for name in schema.nodes("item").text]

    def write(folder: Path) -> Facts:
        items = warehouse.require("items").table()
        base = warehouse.require("knowledge_base").folder if settings.wikidata else None
        with progress("linking") as advance:
            cache = warehouse.root.with_name("link_cache.parquet")
            links, linked_now = link_items(items, columns, base, settings, cache, advance)
        if settings.names:
            links = pl.concat([links, link_names(items, columns)])
        labels = links.select(entity=NODE, label="label").drop_nulls().unique("entity")
        triples = linked_triples(links, base, settings)
        write_tables(folder, {"entity_links": links, "linked_triples": triples, "linked_labels": labels})
        if base:
            (folder / PRUNED_BASE).mkdir()
            prune_knowledge_base(base, links, settings, folder / PRUNED_BASE)
        coverage = links["item"].n_unique() / len(items)
        summary = f"{len(links):,} links on {coverage:.0%} of items; {linked_now:,} texts were new"
        return Facts(summary=summary, details={"coverage": coverage, "texts_linked": linked_now})

    inputs = ["items", *(["knowledge_base"] if settings.wikidata else [])]
    return workspace.build("entity_links", write, inputs=inputs, settings=replace(settings, wikidata="."))


def build_item_texts(workspace: Workspace) -> Built:
    schema, warehouse = workspace.project.schema, workspace.warehouse

    def write(folder: Path) -> Facts:
        last = warehouse.find("item_texts") or Warehouse(warehouse.project).find("item_texts")
        known = last.table() if last else no_rows("texts")
        with progress("embedding text") as advance:
            texts = embed(warehouse.require("items").table(), schema, known, advance, _get_device)
        write_tables(folder, {"item_texts": texts})
        new = len(texts.join(known, on="key", how="anti"))
        return Facts(summary=f"{len(texts):,} texts, of which {new:,} were new", details={"texts_embedded": new})

    return workspace.build("item_texts", write, inputs=["items"], settings=schema.embeddings)


def _get_device() -> str:
    from thawline.models.neural.devices import available_device  # imports PyTorch

    return available_device("auto").type
