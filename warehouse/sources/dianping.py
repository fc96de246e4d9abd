"""Dianping-Food: diners and restaurants, numbered as in the KGNN-LS paper's release, with Meituan's graph."""

from pathlib import Path

from thawline.warehouse.sources.base import RawData
from thawline.warehouse.sources.raw import read_numbered, write_linked

RAW = RawData(
    title="Dianping-Food",
    required=("ratings_final.txt", "kg_final.txt"),
    by_hand="Dianping-Food.zip, linked from https://github.com/hwwang55/KGNN-LS",
)


def prepare(folder: Path, out: Path) -> None:
    positives, entities, triples = read_numbered(RAW.find(folder))
    # The release has no other IDs for its restaurants than their numbers in the graph.
    links = entities.select("entity", item="entity")
    write_linked(out, positives.rename({"entity": "item"}), links, triples)
