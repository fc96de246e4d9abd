"""The IDs, values and bins that training numbered."""

import json
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import polars as pl

from thawline.warehouse.graphs.attributes import Bins
from thawline.warehouse.ids import blanked

FRIENDS = "friends"  # the users' list that the social baselines read as a graph
_LISTS = ("users", "items", "entities", "relations", "profile_values")
_CUTS = ("user_bins", "item_bins", "topics", "tokenizer_version")


@dataclass(frozen=True)
class Vocabulary:
    """Everything that training gave a number, in the order of those numbers."""

    users: pl.Series
    items: pl.Series
    entities: pl.Series
    relations: pl.Series
    profile_values: pl.Series
    user_bins: Bins
    item_bins: Bins
    topics: list[list[float]]  # centres among the text embeddings
    tokenizer_version: int = 1  # the default applies to vocabularies stored without one

    @property
    def nodes(self) -> pl.Series:
        return pl.concat([self.items.rename("node"), self.entities.rename("node")])

    def without_users(self, is_gone: pl.Series) -> Self:
        """Nor the entries of friends' lists that name them."""
        names_one = self.profile_values.is_in((f"{FRIENDS}=" + self.users.filter(is_gone)).implode())
        return replace(self, users=blanked(self.users, is_gone), profile_values=blanked(self.profile_values, names_one))

    def save(self, folder: Path) -> None:
        pl.DataFrame([getattr(self, name).implode().rename(name) for name in _LISTS]).write_parquet(
            folder / "vocabulary.parquet"
        )
        (folder / "bins.json").write_text(json.dumps({name: getattr(self, name) for name in _CUTS}))

    @classmethod
    def load(cls, folder: Path) -> Self:
        lists = pl.read_parquet(folder / "vocabulary.parquet", glob=False)
        return cls(**{name: lists[name][0] for name in _LISTS}, **json.loads((folder / "bins.json").read_text()))
