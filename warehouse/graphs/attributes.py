"""Columns of users and items as triples, such as (a product, brand, brand=Acme)."""

import numpy as np
import polars as pl

from thawline.warehouse.dataset import Array, Side
from thawline.warehouse.graphs.tokens import TOKENIZER_VERSION, tokenize
from thawline.warehouse.schema import NodesTable, stored_name
from thawline.warehouse.tables import no_rows

type Bins = dict[str, list[list[float]]]  # column -> cut points, at each resolution

# Coarse bins let near values share what is learned; fine ones tell them apart.
BIN_COUNTS = (4, 16)
# Short texts share few whole words, so "network" and "networking" also meet in their first letters.
STEM_LETTERS, MOST_STEMS = 5, 30
NUMBER_MARK = ":float="  # a list entry such as price:float=9.5 is a number, as RecBole writes its type


def fit_bins(nodes: pl.DataFrame, table: NodesTable, side: Side) -> Bins:
    numbers = {name: rows["number"].to_numpy() for name, rows in _numbers(nodes, table, side).items()}
    return {name: [_cuts(values, bins) for bins in BIN_COUNTS if len(values)] for name, values in numbers.items()}


def _numbers(nodes: pl.DataFrame, table: NodesTable, side: Side) -> dict[str, pl.DataFrame]:
    """A `head` and a `number` for each filled cell of `numbers`, and for each list entry that is marked as one."""
    numbers = {name: nodes.select(head=side, number=stored_name(name, side)).drop_nulls() for name in table.numbers}
    for column in table.lists:
        entries = nodes.select(head=side, entry=stored_name(column, side)).explode("entry")
        if len(marked := entries.filter(pl.col("entry").str.contains(NUMBER_MARK, literal=True))):
            parts = pl.col("entry").str.split_exact(NUMBER_MARK, 1).struct
            marked = marked.select("head", name=parts[0], number=parts[1].cast(pl.Float64, strict=False))
            for (name,), rows in marked.filter(pl.col("number").is_finite()).group_by("name"):
                numbers[f"{column}={name}"] = rows.drop("name")
    return numbers


def _cuts(values: Array, bins: int) -> list[float]:
    """About equally many values fall in each bin. One that fills a bin by itself shares it with no other."""
    distinct, counts = np.unique(values, return_counts=True)
    common = np.flatnonzero(counts > max(len(values) / bins, 1))
    around_common = distinct[np.append(common, common + 1).clip(max=len(distinct) - 1)]
    cuts: list[float] = np.union1d(
        np.quantile(values, np.arange(1, bins) / bins, method="higher"), around_common
    ).tolist()
    return cuts


def attribute_triples(
    nodes: pl.DataFrame, table: NodesTable, side: Side, bins: Bins, tokenizer_version: int = TOKENIZER_VERSION
) -> pl.DataFrame:
    """One triple for each category, list entry, word, stem and bin of each row."""

    def cells(column: str) -> pl.Expr:
        return pl.col(stored_name(column, side))

    def triples(rows: pl.DataFrame, value: pl.Expr, relation: str, kind: str | None = None) -> pl.DataFrame:
        return rows.select(head=side, relation=pl.lit(relation), tail=pl.lit(f"{kind or relation}=") + value)

    parts, entry = [no_rows("knowledge")], pl.col("entry")
    for column in table.attributes:
        parts.append(triples(nodes, cells(column), column))
    for column in table.lists:
        entries = nodes.select(side, entry=cells(column)).explode("entry")
        parts.append(triples(entries.filter(~entry.str.contains(NUMBER_MARK, literal=True)), entry, column))
    for column in table.text:
        worded = nodes.select(side, entry=tokenize(nodes[stored_name(column, side)], tokenizer_version))
        first = worded.with_columns(entry.list.head(MOST_STEMS)).explode("entry")
        stems = first.filter(entry.str.len_chars() >= STEM_LETTERS).with_columns(entry.str.head(STEM_LETTERS) + "…")
        parts.append(triples(pl.concat([worded.explode("entry"), stems]), entry, column, "word"))
    for name, rows in _numbers(nodes, table, side).items():
        parts += [
            triples(rows.rename({"head": side}), _bin(pl.col("number"), cuts), name) for cuts in bins.get(name, [])
        ]
    rows = pl.concat(parts).drop_nulls()
    if side == "item" and tokenizer_version > 1:  # a user's list may hold other users' IDs, which must stay exact
        rows = rows.with_columns(pl.col("tail").str.normalize("NFC"))
    return rows.unique() if len(parts) > 1 + len(table.attributes) else rows  # a category comes once in a row


def _bin(number: pl.Expr, cuts: list[float]) -> pl.Expr:
    edges = ["", *(f"{cut:.12g}" for cut in cuts), ""]
    labels = {index: f"{edges[index]}..{edges[index + 1]}" for index in range(len(cuts) + 1)}
    passed = pl.sum_horizontal((number >= cut for cut in cuts), ignore_nulls=False)
    return passed.replace_strict(labels, default=None, return_dtype=pl.String)
