"""Turns text IDs and columns into the numbers that models see."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np
import polars as pl
from scipy.sparse import csr_array, hstack

from thawline.warehouse.dataset import SIDES, UNKNOWN, Array, Side, Triples, sparse
from thawline.warehouse.encoding.vocabulary import FRIENDS, Vocabulary
from thawline.warehouse.graphs.attributes import Bins, attribute_triples, fit_bins
from thawline.warehouse.graphs.edges import both_ways, distinct_edges, useful_nodes
from thawline.warehouse.graphs.embeddings import fit_topics, topic_triples, vectors_of
from thawline.warehouse.graphs.tokens import TOKENIZER_VERSION
from thawline.warehouse.ids import Index, codes, numbered
from thawline.warehouse.schema import Schema
from thawline.warehouse.tables import Catalogue, Tables, among, distinct, no_rows


@dataclass(frozen=True, eq=False)
class Encoder:
    """What training numbered. It holds no rows, and never changes after `fit`."""

    schema: Schema
    vocabulary: Vocabulary
    _schemas: list[tuple[Schema, Schema]] = field(default_factory=list, init=False)

    @classmethod
    def fit(cls, tables: Tables, held_out_items: pl.Series | None = None, rows: pl.LazyFrame | None = None) -> Self:
        """Numbers the users and items of the rows, by default the tables' own, and what describes them."""
        rows = tables.interactions.lazy() if rows is None else rows
        users, items = (numbered(distinct(rows.filter(pl.col("weight") > 0), side)) for side in SIDES)
        user_bins, user_triples = _describe(tables, "user", users)
        item_bins, item_triples = _describe(tables, "item", items)

        texts = vectors_of(items, tables.catalogue, tables.schema)
        topics = [] if texts is None else fit_topics(texts)
        item_triples = pl.concat([item_triples, _topic_triples(items, texts, topics)])

        every_item = pl.concat([tables.items["item"], distinct(rows, "item")])
        every_item = every_item if held_out_items is None else pl.concat([every_item, held_out_items])
        untrained = every_item.filter(~every_item.is_in(items.implode())).unique()
        triples = pl.concat([tables.knowledge, item_triples]).filter(
            ~among("head", untrained), ~among("tail", untrained)
        )
        vocabulary = Vocabulary(
            users=users,
            items=items,
            entities=_entities(triples, items),
            relations=triples["relation"].unique().sort(),
            profile_values=user_triples["tail"].unique().sort(),
            user_bins=user_bins,
            item_bins=item_bins,
            topics=topics,
            tokenizer_version=TOKENIZER_VERSION,
        )
        return cls(tables.schema, vocabulary)

    def schema_under(self, today: Schema) -> Schema:
        """Remembered, since every request asks and settings check themselves as they are made."""
        if not any(known is today for known, _ in self._schemas):
            self._schemas.append((today, self.schema.with_rules_of(today)))
        return next(schema for known, schema in self._schemas if known is today)

    @cached_property
    def user_index(self) -> Index:
        return Index(self.vocabulary.users)

    @cached_property
    def _node_index(self) -> Index:
        return Index(self.vocabulary.nodes)

    @cached_property
    def _relation_index(self) -> Index:
        return Index(self.vocabulary.relations)

    @cached_property
    def _value_index(self) -> Index:
        return Index(self.vocabulary.profile_values)

    def graph(self, catalogue: Catalogue) -> Triples:
        """The edges among the trained items and entities."""
        items, nodes, relations = self.vocabulary.items, self.vocabulary.nodes, self.vocabulary.relations
        trained = replace(catalogue, items=catalogue.items.filter(among("item", items)))
        triples = pl.concat([catalogue.knowledge, self._column_triples(trained, items)])
        head, tail = codes(triples["head"], nodes), codes(triples["tail"], nodes)
        relation = codes(triples["relation"], relations)
        known = (head != UNKNOWN) & (tail != UNKNOWN) & (relation != UNKNOWN)
        return both_ways(head[known], relation[known], tail[known], len(nodes), len(relations))

    def describe(self, catalogue: Catalogue, items: pl.Series) -> Triples:
        """Any distinct items' edges into the trained graph. The catalogue must list no others."""
        return self._encode_edges(self._column_triples(catalogue, items), catalogue, items)

    def build_attribute_matrix(self, catalogue: Catalogue, items: pl.Series) -> csr_array:
        """Return `describe(catalogue, items).attributes` with one more column for each out-of-vocabulary value."""
        triples = self._column_triples(catalogue, items)
        unseen = triples.filter(self._node_index.codes(triples["tail"]) == UNKNOWN)
        rows, columns = codes(unseen["head"], items), unseen["tail"].rank("dense").cast(pl.Int64).to_numpy() - 1
        unseen_values = sparse(rows, columns, (len(items), columns.max(initial=-1) + 1))
        return csr_array(hstack([self._encode_edges(triples, catalogue, items).attributes, unseen_values], "csr"))

    def _encode_edges(self, triples: pl.DataFrame, catalogue: Catalogue, items: pl.Series) -> Triples:
        """Return the edges from `items` into the trained graph, from `triples` and the catalogue's knowledge."""
        asked = Index(items)
        if len(knowledge := catalogue.knowledge):
            triples = pl.concat([knowledge.filter(among("head", items) | among("tail", items)), triples])
        relation, n_relations = self._relation_index.codes(triples["relation"]), len(self.vocabulary.relations)
        ends = triples["head"], triples["tail"]
        item = np.concatenate([asked.codes(end) for end in ends])
        node = np.concatenate([self._node_index.codes(end) for end in ends])
        # An ID that training met only as an entity is the new item from now on.
        node[(item != UNKNOWN) & (node >= len(self.vocabulary.items))] = UNKNOWN
        other, other_item = np.roll(node, len(triples)), np.roll(item, len(triples))
        is_edge = (item != UNKNOWN) & (other != UNKNOWN) & (item != other_item) & np.tile(relation != UNKNOWN, 2)
        relations = np.append(relation, relation + n_relations)
        return distinct_edges(
            Triples(len(items), len(self._node_index), 2 * n_relations, item, relations, other)[is_edge]
        )

    def profiles(self, described: pl.DataFrame, users: pl.Series) -> csr_array:
        """[users, profile values], from rows of the users table."""
        table, values = self.schema.nodes("user"), self.vocabulary.profile_values
        triples = attribute_triples(
            described, table, "user", self.vocabulary.user_bins, self.vocabulary.tokenizer_version
        )
        rows, columns = Index(users).codes(triples["head"]), self._value_index.codes(triples["tail"])
        known = (rows != UNKNOWN) & (columns != UNKNOWN)
        return sparse(rows[known], columns[known], (len(users), len(values)))

    def friends(self) -> csr_array | None:
        """[profile values, users]: whom each entry of a `friends` list names. None if there is no such list."""
        if FRIENDS not in self.schema.nodes("user").lists:
            return None
        users = self.vocabulary.users
        values = self._value_index.codes(f"{FRIENDS}=" + users)
        named = np.flatnonzero(values != UNKNOWN)
        return sparse(values[named], named, (len(self.vocabulary.profile_values), len(users)))

    def _column_triples(self, catalogue: Catalogue, items: pl.Series) -> pl.DataFrame:
        bins, tokenizer_version = self.vocabulary.item_bins, self.vocabulary.tokenizer_version
        attributes = attribute_triples(catalogue.items, self.schema.nodes("item"), "item", bins, tokenizer_version)
        if not (topics := self.vocabulary.topics):
            return attributes
        return pl.concat([attributes, _topic_triples(items, vectors_of(items, catalogue, self.schema), topics)])


def _describe(tables: Tables, side: Side, ids: pl.Series) -> tuple[Bins, pl.DataFrame]:
    rows, table = tables.nodes(side).filter(among(side, ids)), tables.schema.nodes(side)
    bins = fit_bins(rows, table, side)
    return bins, attribute_triples(rows, table, side, bins)


def _topic_triples(items: pl.Series, texts: Array | None, topics: list[list[float]]) -> pl.DataFrame:
    return topic_triples(items, texts, topics) if topics and texts is not None else no_rows("knowledge")


def _entities(triples: pl.DataFrame, items: pl.Series) -> pl.Series:
    names = pl.concat([triples["head"], triples["tail"]]).unique().sort()
    entities = names.filter(~names.is_in(items.implode()))
    nodes = pl.concat([items, entities.rename(items.name)])
    useful = useful_nodes(codes(triples["head"], nodes), codes(triples["tail"], nodes), len(nodes), len(items))
    return entities.filter(useful[len(items) :])
