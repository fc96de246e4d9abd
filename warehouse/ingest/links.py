"""Renames a graph's entities so that items go by their own IDs."""

import polars as pl

UNLINKED = "entity:"  # keeps entity 7 apart from item 7


def apply_links(triples: pl.DataFrame, links: pl.DataFrame) -> pl.DataFrame:
    """An entity that is linked to several items gives each of them its triples."""
    for end in ("head", "tail"):
        linked = triples.join(links, left_on=end, right_on="entity", how="left")
        triples = linked.with_columns(pl.coalesce("item", UNLINKED + pl.col(end)).alias(end)).drop("item")
    return triples.select("head", "relation", "tail").unique().sort("head", "relation", "tail")


def links_for_request(links: pl.DataFrame, stored: pl.DataFrame, new_items: pl.Series) -> pl.DataFrame:
    """A request has no links file, so its items stand for themselves, unless the graph has an entity of that ID."""
    own = pl.DataFrame({"item": new_items, "entity": new_items})
    taken = pl.concat([UNLINKED + links["entity"], stored["head"], stored["tail"]]).implode()
    return pl.concat([links, own.filter(~(UNLINKED + pl.col("entity")).is_in(taken))])
