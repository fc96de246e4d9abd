"""What linking adds on MIND: recall among the last day's new articles, paired over users and seeds.

    python benchmarks/linked_graph.py DATA

DATA holds mind/ and wikidata/.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import polars as pl
from common import prepare

from thawline.assets.preparation import Prepared
from thawline.models.registry import MODELS
from thawline.warehouse.dataset import Array
from thawline.warehouse.graphs.tokens import tokenize
from thawline.warehouse.linking.build import build_knowledge_base
from thawline.warehouse.linking.items import link_items, link_names
from thawline.warehouse.linking.neighbours import linked_triples
from thawline.warehouse.schema import LinkingSettings


def describe(name: str, links: pl.DataFrame, data: Prepared) -> None:
    """How many new articles the links reach, and how much of what they say the titles' words say already."""
    is_trained = pl.col("item").is_in(data.encoded.encoder.vocabulary.items.implode())
    new = data.split.part("test").filter(~is_trained)["item"].unique()
    reached = links.join(links.filter(is_trained), on="entity", how="semi").filter(pl.col("item").is_in(new.implode()))
    spelled = (
        links.with_row_index().select("index", "entity", word=tokenize(links["span"]).list.unique()).explode("word")
    )
    usual = spelled.group_by("entity", "word").len().group_by("entity").agg(pl.max("len"))["len"].sum()
    print(
        f"{name}: {reached['item'].n_unique() / len(new):.0%} of new articles share a node with a trained one; "
        f"{usual / len(links):.0%} of mentions have their node's most usual word"
    )


def recalls(data: Prepared, model: str, seeds: int) -> Array:
    """[seeds, users]"""
    test, configs = data.test.only("new_items"), [MODELS[model](seed=seed) for seed in range(seeds)]
    fitted = (config.fit(data.dataset(config), data.early_stopping) for config in configs)
    return np.array([test.evaluate(scorer).slices["new_items"].headline.each() for scorer in fitted])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--models", nargs="+", default=["blend", "kper"], help="the blend is fitted with no networks")
    parser.add_argument("--seeds", type=int, default=3)
    arguments, settings = parser.parse_args(), LinkingSettings()
    plain = prepare("mind", arguments.data / "mind")
    names = link_names(plain.tables.items, ["title"])
    with TemporaryDirectory() as scratch:
        build_knowledge_base(arguments.data / "wikidata", base := Path(scratch))
        entities = link_items(plain.tables.items, ["title"], base, settings)[0]
        graphs = {
            "names": linked_triples(names, None, settings),
            "names and Wikidata": linked_triples(pl.concat([names, entities]), base, settings),
        }
    describe("Wikidata", entities, plain)
    describe("names", names, plain)
    for model in arguments.models:
        before = 100 * recalls(plain, model, arguments.seeds)
        print(f"{model}, no linking: {before.mean():.2f}, by seed {before.mean(axis=1).round(2)}", flush=True)
        for label, graph in graphs.items():
            after = 100 * recalls(replace(plain, tables=replace(plain.tables, knowledge=graph)), model, arguments.seeds)
            gains = (after - before).mean(axis=0)
            margin = 1.96 * gains.std(ddof=1) / len(gains) ** 0.5
            print(
                f"{model}, {label}: {after.mean():.2f}, by seed {after.mean(axis=1).round(2)}; "
                f"{gains.mean():+.2f} ± {margin:.2f} over {len(gains)} users",
                flush=True,
            )


if __name__ == "__main__":
    main()
