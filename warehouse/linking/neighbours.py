"""The graph around linked entities, and the part of a knowledge base that a registered model carries."""

from pathlib import Path

import polars as pl

from thawline.warehouse.linking.names import NAME
from thawline.warehouse.linking.tables import scan
from thawline.warehouse.schema import LinkingSettings
from thawline.warehouse.tables import among

MENTIONS, NAMES = "mentions", "names"
PREFIX = "wd:"  # keeps entity Q42 apart from an item of that ID
_IS_NAME = pl.col("entity").str.starts_with(NAME)
NODE = pl.when(_IS_NAME).then("entity").otherwise(PREFIX + pl.col("entity"))  # of a link, in the graph

MOST_ENTITIES = 50_000
MOST_KEYS = 200_000
MOST_TRIPLES = 1_000_000


def mention_triples(links: pl.DataFrame) -> pl.DataFrame:
    relation = pl.when(_IS_NAME).then(pl.lit(NAMES)).otherwise(pl.lit(MENTIONS))
    return links.select(head="item", relation=relation, tail=NODE).unique().sort(pl.all())


def linked_triples(links: pl.DataFrame, base: Path | None, settings: LinkingSettings) -> pl.DataFrame:
    """Each item's mentions, and the mentioned entities' neighbours."""
    if base is None:
        return mention_triples(links)
    neighbours = _neighbourhood(links, base, settings)
    named = neighbours.with_columns(head=PREFIX + pl.col("head"), tail=PREFIX + pl.col("tail"))
    return pl.concat([mention_triples(links), named]).sort(pl.all())


def prune_knowledge_base(base: Path, links: pl.DataFrame, settings: LinkingSettings, out: Path) -> None:
    """Keeps the names of the catalogue's entities, then of the best-connected others, for tomorrow's items.

    A name that is kept has all its candidates, so it is read as it was at night.
    """
    mentions = links.group_by("entity").agg(mentions=pl.col("item").n_unique()).lazy()
    wanted = (
        scan(base, "entities")
        .select("entity", degree=pl.col("inlinks") + pl.col("outlinks"))
        .join(mentions, on="entity", how="left")
        .sort(pl.col("mentions").fill_null(0), "degree", "entity", descending=[True, True, False])
        .head(MOST_ENTITIES)
        .with_row_index("rank")
        .collect()
    )
    names = scan(base, "aliases").filter(among("entity", wanted["entity"])).select("key", "entity").collect()
    keys = names.join(wanted, on="entity").sort("rank", "key")["key"].unique(maintain_order=True).head(MOST_KEYS)
    aliases = scan(base, "aliases").filter(among("key", keys)).collect()
    aliases.write_parquet(out / "aliases.parquet")
    scan(base, "entities").filter(among("entity", aliases["entity"])).collect().write_parquet(out / "entities.parquet")
    triples = _neighbourhood(links, base, settings).join(wanted, left_on="head", right_on="entity", how="left")
    triples = triples.sort("rank", "head", "relation", "tail", nulls_last=True).head(MOST_TRIPLES)
    triples.select("head", "relation", "tail").write_parquet(out / "triples.parquet")


def _neighbourhood(links: pl.DataFrame, base: Path, settings: LinkingSettings) -> pl.DataFrame:
    linked = links["entity"].unique()
    kept = _walk(scan(base, "triples"), linked, settings.depth)
    kept = kept.filter(pl.len().over("tail") <= settings.max_hub_triples)
    kept = kept.filter(pl.len().over("relation") >= settings.min_relation_triples)
    # Walking again leaves out what could be reached only through a pruned triple.
    return _walk(kept.lazy(), linked, settings.depth)


def _walk(triples: pl.LazyFrame, start: pl.Series, depth: int) -> pl.DataFrame:
    """Steps go from head to tail only: the way back from a country leads to everyone born there."""
    found, frontier = triples.clear().collect(), start
    for _ in range(depth):
        step = triples.filter(among("head", frontier)).collect()
        found = pl.concat([found, step])
        frontier = step.filter(~among("tail", found["head"]))["tail"].unique()
    return found
