"""A scorer with the live state in its numbering, and what it needs to read a new item's text."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import polars as pl

from thawline.models.base import Scorer
from thawline.serving.live.journal import Kind
from thawline.serving.rules.exploration import Exploration
from thawline.serving.rules.paging import PageCache
from thawline.serving.rules.settings import Policy
from thawline.warehouse.dataset import UNKNOWN, Side, Triples
from thawline.warehouse.encoding.encoded import EncodedItems, EncodedProfiles, EncodedState
from thawline.warehouse.errors import UserError
from thawline.warehouse.graphs.embeddings import embed
from thawline.warehouse.ingest.catalogue import RULE_COLUMNS
from thawline.warehouse.schema import LinkingSettings, NodesTable, stored_name
from thawline.warehouse.state.live_state import LiveState
from thawline.warehouse.tables import no_rows

if TYPE_CHECKING:
    from thawline.warehouse.linking.items import RequestLinker


@dataclass(frozen=True)
class Linking:
    """Links new items with the pruned knowledge base that a version carries. spaCy loads on first use."""

    settings: LinkingSettings
    base: Path
    keeps_alive: object = None  # the temporary folder that holds a downloaded base

    @cached_property
    def linker(self) -> "RequestLinker":
        from thawline.warehouse.linking.items import RequestLinker

        return RequestLinker(self.base if self.settings.wikidata else None, self.settings)


@dataclass(frozen=True, eq=False)
class Fitted:
    encoded: EncodedState
    scorer: Scorer
    linking: Linking | None
    trained_graph: Callable[[], Triples]  # made on first use, which only an explanation has
    posted: Mapping[Kind, int] = field(default_factory=dict)  # the journal's last entries that it has
    policy: Policy = field(default_factory=Policy)
    exploration: Exploration = field(default_factory=Exploration)
    page_cache: PageCache = field(default_factory=PageCache)

    @classmethod
    def of(cls, encoded: EncodedState, scorer: Scorer, linking: Linking | None = None) -> Self:
        """From the state as it was at training."""
        encoder, catalogue = encoded.encoder, encoded.items.catalogue
        return cls(encoded, scorer, linking, cache(lambda: encoder.graph(catalogue)))

    def following(self, state: LiveState) -> Self:
        """The same weights, answering from another state. A table that is the very same one costs nothing."""
        before, encoder = self.encoded, self.encoded.encoder
        fitted = replace(self, encoded=replace(before, state=state, kept_activity=None))
        if state.users is not before.state.users:
            users = conformed(state.users, before.profiles.listing.whole, encoder.schema.nodes("user"), "user")
            fitted = fitted._with(profiles=EncodedProfiles.of(encoder, users))
        arrivals = [before.items.index.unknown(state.histories.items.known)]
        if state.catalogue is not before.state.catalogue:
            today, stored = state.catalogue, before.items.catalogue
            listed = conformed(today.items, stored.items, encoder.schema.nodes("item"), "item")
            texts = today.texts if state.schema.embeddings == encoder.schema.embeddings else no_rows("texts")
            tables = replace(stored, items=listed, texts=pl.concat([stored.texts, texts]).unique("key"))
            items = EncodedItems.of(encoder, tables, before.items.index, before.items.listed_at_training)
            fitted, described = fitted._with(items=items)._describing(listed, stored.items, today.knowledge)
            arrivals.append(described)
        fitted = fitted._admit(pl.concat(arrivals))
        return fitted._with(kept_activity=fitted.encoded.activity)._with_trends()

    def with_events(self, rows: pl.DataFrame) -> Self:
        """With more rows of the log, which count for everyone."""
        fitted = self.knowing(rows["item"])
        return replace(fitted, encoded=fitted.encoded.advanced(rows))._with_trends()

    def with_users(self, users: pl.DataFrame) -> Self:
        """With these rows laid over the profiles."""
        return self._with(profiles=self.encoded.profiles.with_rows(users))

    def with_items(self, items: pl.DataFrame | None, knowledge: pl.DataFrame | None = None) -> Self:
        """With these rows laid over the catalogue, and these triples added."""
        listing = self.encoded.items.listing
        fitted = self if items is None else self._with(items=self.encoded.items.with_rows(items))
        given = fitted.encoded.items.listing.later.slice(len(listing.later))
        fitted, described = fitted._describing(given, listing.rows_of(given["item"]), knowledge)
        fitted = fitted._admit(described)
        return (
            fitted
            if fitted.encoded.kept_activity is None or fitted.encoded.trends is self.encoded.trends
            else fitted._with_trends()
        )

    def warmed(self) -> Self:
        """With room behind its tables for new items, and with what reads their text loaded."""
        items = self.encoded.items
        with suppress(UserError):  # it is told to whoever brings an item
            self.read_text(items.listing.stored.head(1))
        encoded, nothing = self.encoded.admit(items.ids.clear())
        return replace(self, encoded=encoded, scorer=self.scorer.with_items(nothing))

    def read_text(self, items: pl.DataFrame) -> None:
        """Loads the linker and the embedding model, or raises what keeps them from reading these rows."""
        self._describing(items, items.clear(), None)
        if (schema := self.encoded.encoder.schema).embeddings:
            embed(items, schema, no_rows("texts"), lambda share: None)

    def knowing(self, ids: pl.Series) -> Self:
        """With any of these items that it lacks."""
        return self._admit(self.encoded.items.index.unknown(ids))

    def with_unclicked(self) -> Self:
        """Adds the items that are listed or logged, but that nobody clicked."""
        state = self.encoded.state
        return self.knowing(pl.concat([state.catalogue.items["item"], state.histories.items.known]))

    def _describing(
        self, given: pl.DataFrame, before: pl.DataFrame, knowledge: pl.DataFrame | None
    ) -> tuple[Self, pl.Series]:
        """Links and embeds the given rows whose features have changed. Also returns the items to describe anew."""
        items, schema = self.encoded.items, self.encoded.encoder.schema
        table, tables, changed = schema.nodes("item"), items.tables, given
        if len(before):
            features = ["item", *(stored_name(name, "item") for name in table.features)]
            changed = given.filter(~given[features].hash_rows().is_in(before[features].hash_rows().implode()))
        triples, described = [] if knowledge is None else [knowledge], changed["item"]
        if len(changed) and self.linking:
            triples.append(self.linking.linker.triples(changed, [stored_name(name, "item") for name in table.text]))
        if len(changed) and schema.embeddings:
            texts = embed(changed, schema, tables.texts, lambda share: None).join(tables.texts, on="key", how="anti")
            tables = replace(tables, texts=pl.concat([tables.texts, texts]))
        if sum(map(len, triples)):
            added = pl.concat(triples).join(tables.knowledge, on=tables.knowledge.columns, how="anti")
            tables = replace(tables, knowledge=pl.concat([tables.knowledge, added]))
            ends = pl.concat([added["head"], added["tail"]]).unique()
            described = pl.concat([described, ends.filter(items.index.codes(ends) != UNKNOWN)])
        return self._with(items=replace(items, tables=tables)), described

    def _admit(self, ids: pl.Series) -> Self:
        if ids.is_empty():
            return self
        encoded, new = self.encoded.admit(ids)
        return replace(self, encoded=encoded, scorer=self.scorer.with_items(new) if len(new) else self.scorer)

    def _with(self, **parts: Any) -> Self:
        return replace(self, encoded=replace(self.encoded, **parts))

    def _with_trends(self) -> Self:
        return replace(self, scorer=self.scorer.refreshed(self.encoded.trends))


def conformed(today: pl.DataFrame, stored: pl.DataFrame, table: NodesTable, side: Side) -> pl.DataFrame:
    """Today's rows, in the types that this version learned from. A feature that they lack keeps its stored values."""
    if today.is_empty():
        return stored.drop(RULE_COLUMNS, strict=False)
    features = {stored_name(name, side): table.lists.get(name) for name in table.features}
    changed = {
        name: retyped(today[name], stored.schema[name], separator)
        for name, separator in features.items()
        if today.schema.get(name, stored.schema[name]) != stored.schema[name]
    }
    lacking = stored.select(side, *(name for name in features if name not in today.columns))
    today = today.with_columns(**changed)
    return today.join(lacking, on=side, how="left", maintain_order="left") if lacking.width > 1 else today


def retyped(cells: pl.Series, wanted: pl.DataType, separator: str | None = None) -> pl.Series:
    """A column to which today's project file may give another role."""
    if cells.dtype in (wanted, pl.Null) or wanted.is_temporal() or cells.dtype == wanted.base_type():
        return cells.cast(wanted)
    text = cells.list.join(separator or ", ") if cells.dtype == pl.List else cells.cast(pl.String)
    text = text.str.strip_suffix(".0") if cells.dtype.is_float() else text
    if wanted == pl.List:
        return text.str.split(separator or ",").list.eval(pl.element().str.strip_chars())
    return text.str.replace(",", ".", literal=True).cast(wanted, strict=False) if wanted.is_float() else text
