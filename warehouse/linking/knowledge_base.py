"""A spaCy knowledge base that stays on disk and holds only the aliases that one batch of texts can match."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

import polars as pl
from spacy.kb import Candidate, KnowledgeBase
from spacy.tokens import Span
from spacy.vocab import Vocab

from thawline.warehouse.linking.tables import scan
from thawline.warehouse.linking.words import key_of
from thawline.warehouse.tables import among


class Sense(Candidate):  # type: ignore[misc]
    """One entity that an alias may stand for, with what the graph knows of it."""

    def __init__(self, base: KnowledgeBase, row: dict[str, Any]) -> None:
        strings = base.vocab.strings
        super().__init__(base, strings.add(row["entity"]), row["inlinks"], [], strings.add(row["key"]), row["prior"])
        self.id: str = row["entity"]
        self.label: str = row["label"]
        self.kind: str = row["kind"]
        self.outlinks: int = row["outlinks"]
        self.related = frozenset((row["related"] or "").split())
        self.is_short: bool = row["is_short"]
        self.is_lower: bool = row["is_lower"]
        self.is_acronym: bool = row["is_acronym"]
        self.commonness: float = row["commonness"]  # how often the alias is a lower-case word in other names


class WikidataBase(KnowledgeBase):  # type: ignore[misc]
    def __init__(self, vocab: Vocab, folder: Path, in_memory: bool = False) -> None:
        super().__init__(vocab, entity_vector_length=0)
        self._aliases, self._entities = scan(folder, "aliases"), scan(folder, "entities")
        if in_memory:
            self._aliases, self._entities = self._aliases.collect().lazy(), self._entities.collect().lazy()

    def get_candidates(self, mention: Span) -> list[Sense]:
        key = key_of(mention.text)
        return self.candidates_by_key([key]).get(key, [])

    def candidates_by_key(self, keys: Collection[str]) -> dict[str, list[Sense]]:
        """Likeliest first. One pass over the tables answers all the keys."""
        aliases = self._aliases.filter(among("key", pl.Series(list(keys), dtype=pl.String))).collect()
        entities = self._entities.filter(among("entity", aliases["entity"].unique())).collect()
        rows = aliases.join(entities, on="entity").sort("prior", "entity", descending=[True, False])
        found: dict[str, list[Sense]] = {}
        for row in rows.iter_rows(named=True):
            found.setdefault(row["key"], []).append(Sense(self, row))
        return found
