"""Linking a catalogue at night, and a few new items at request time, by the same steps."""

import threading
from collections.abc import Callable, Sequence
from pathlib import Path

import polars as pl
from spacy.language import Language

from thawline.warehouse.errors import UserError, suggest
from thawline.warehouse.linking.cache import LINK_FIELDS, LINKED_TEXTS, read_cache, stamp_of, write_cache
from thawline.warehouse.linking.linker import BATCH_TEXTS, link_texts, load_pipeline
from thawline.warehouse.linking.names import possible_names, recurring_names
from thawline.warehouse.linking.neighbours import mention_triples
from thawline.warehouse.linking.tables import scan
from thawline.warehouse.schema import LinkingSettings
from thawline.warehouse.tables import among

LINK_COLUMNS = pl.Schema({"item": pl.String(), "column": pl.String(), **LINK_FIELDS})
MOST_CHARACTERS = 20_000  # of one text
_BATCH_CHARACTERS = 400_000
_NO_LINKS = [(None,) * len(LINK_FIELDS)]


def link_items(
    items: pl.DataFrame,
    text_columns: Sequence[str],
    base: Path | None,
    settings: LinkingSettings,
    cache: Path | None = None,
    on_progress: Callable[[float], None] = lambda share: None,
) -> tuple[pl.DataFrame, int]:
    """The items' links, and how many distinct texts were not in the cache. With no base, only annotations count."""
    if settings.annotations and settings.annotations not in items.columns:
        hint = suggest(settings.annotations, items.columns)
        raise UserError(f"`linking.annotations`: the items have no column '{settings.annotations}'. {hint}")
    parts, fresh = [_annotated(items, settings.annotations, base)], 0
    if base:
        cells = _cells(items, text_columns)
        texts = cells["text"].unique(maintain_order=True)
        stamp = stamp_of(base, settings) if cache else ""
        linked = read_cache(cache, stamp).filter(among("text", texts)) if cache else pl.DataFrame(schema=LINKED_TEXTS)
        new = texts.filter(~texts.is_in(linked["text"].implode()))
        if fresh := len(new):
            linked = pl.concat([linked, _link(load_pipeline(base, settings), new, on_progress)])
        if cache:
            write_cache(cache, stamp, linked)
        parts.append(_by_item(cells, linked))
    on_progress(1.0)
    return pl.concat(parts).sort("item", "column", "start", "entity"), fresh


def link_names(items: pl.DataFrame, text_columns: Sequence[str]) -> pl.DataFrame:
    """Links to the catalogue's own recurring names, as `link_items` gives them."""
    names = recurring_names(_cells(items, text_columns)).select(LINK_COLUMNS.names()).cast(LINK_COLUMNS)
    return names.sort("item", "column", "start", "entity")


class RequestLinker:
    """Links new items with the pruned base that a registered model carries. Threads may share one."""

    def __init__(self, base: Path | None, settings: LinkingSettings) -> None:
        self._base, self._settings = base, settings
        self._nlp: Language | None = None
        self._lock = threading.Lock()  # a pipeline's memory zone has room for one caller

    def triples(self, items: pl.DataFrame, text_columns: Sequence[str]) -> pl.DataFrame:
        """Item-to-entity triples. A column that the request left out counts as empty."""
        parts = [_annotated(items, self._settings.annotations, None)]
        cells = _cells(items, [column for column in text_columns if column in items.columns])
        if self._base and not cells.is_empty():
            with self._lock:
                self._nlp = self._nlp or load_pipeline(self._base, self._settings, in_memory=True)
                parts.append(_by_item(cells, _link(self._nlp, cells["text"].unique(), lambda share: None)))
        if self._settings.names:
            parts.append(possible_names(cells))
        return mention_triples(pl.concat(part.select("item", "entity") for part in parts))


def _cells(items: pl.DataFrame, text_columns: Sequence[str]) -> pl.DataFrame:
    parts = [pl.DataFrame(schema=dict.fromkeys(("item", "column", "text"), pl.String))]
    for column in text_columns:
        text = pl.col(column).cast(pl.String).str.head(MOST_CHARACTERS)
        parts.append(items.select("item", column=pl.lit(column), text=text))
    return pl.concat(parts).filter(pl.col("text").str.contains(r"\S"))


def _link(nlp: Language, texts: pl.Series, on_progress: Callable[[float], None]) -> pl.DataFrame:
    parts, done = [], 0
    while done < len(texts):
        batch = texts.slice(done, BATCH_TEXTS)
        batch = batch.filter(batch.str.len_chars().cum_sum() <= _BATCH_CHARACTERS)
        found = zip(batch, link_texts(nlp, batch.to_list()), strict=True)
        rows = [(text, *link) for text, links in found for link in links or _NO_LINKS]
        parts.append(pl.DataFrame(rows, schema=LINKED_TEXTS, orient="row"))
        done += len(batch)
        on_progress(done / len(texts))
    return pl.concat(parts)


def _by_item(cells: pl.DataFrame, linked: pl.DataFrame) -> pl.DataFrame:
    return cells.join(linked.drop_nulls("entity"), on="text").select(LINK_COLUMNS.names())


def _annotated(items: pl.DataFrame, column: str | None, base: Path | None) -> pl.DataFrame:
    """Ready-made links, which have no place in the text."""
    empty = pl.DataFrame(schema=LINK_COLUMNS)
    if column is None or column not in items.columns:
        return empty
    ids = pl.col(column) if items.schema[column] == pl.List else pl.col(column).cast(pl.String).str.split("|")
    links = items.select("item", column=pl.lit(column), entity=ids, confidence=pl.lit(1.0)).explode("entity")
    links = links.with_columns(pl.col("entity").str.strip_chars()).filter(pl.col("entity") != "").unique()
    if base:
        labels = scan(base, "entities").filter(among("entity", links["entity"])).select("entity", "label")
        links = links.join(labels.collect(), on="entity", how="left")
    return pl.concat([empty, links], how="diagonal")
