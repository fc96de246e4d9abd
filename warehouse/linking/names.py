"""Names that recur in the catalogue's own text. They become nodes with no knowledge base."""

from collections.abc import Iterator
from itertools import pairwise

import polars as pl
from spacy.lang.en.stop_words import STOP_WORDS

from thawline.warehouse.linking.mentions import Words

NAME = "name="  # starts the entity's ID
LONGEST = 4  # words
FEWEST_ITEMS = 2

_COLUMNS = pl.Schema(
    {
        "text_number": pl.UInt32(),
        "start": pl.Int32(),
        "end": pl.Int32(),
        "span": pl.String(),
        "entity": pl.String(),
        "is_evident": pl.Boolean(),
    }
)


def possible_names(cells: pl.DataFrame) -> pl.DataFrame:
    """Every short run of capitalized words in each cell. Only those that training made nodes of have any effect."""
    texts = cells.select("text").unique().with_row_index("text_number")  # a text may be too long to copy for each run
    rows = [
        (number, start, end, text[start:end], NAME + key, is_evident)
        for number, text in texts.iter_rows()
        for start, end, key, is_evident in _phrases(Words(text))
    ]
    numbered = cells.join(texts, on="text").select("item", "column", "text_number")
    return numbered.join(pl.DataFrame(rows, schema=_COLUMNS, orient="row"), on="text_number").drop("text_number")


def recurring_names(cells: pl.DataFrame) -> pl.DataFrame:
    """Each mention of a run that the capitals of several items show to be a name."""
    found = possible_names(cells)
    names = found.filter("is_evident").group_by("entity").agg(items=pl.col("item").n_unique(), label=pl.min("span"))
    recurring = names.filter(pl.col("items") >= FEWEST_ITEMS).drop("items")
    return found.drop("is_evident").join(recurring, on="entity").with_columns(confidence=pl.lit(1.0))


def _phrases(words: Words) -> Iterator[tuple[int, int, str, bool]]:
    breaks = [place for place in range(len(words.folded) + 1) if not words.continues_name(place)]
    for start, end in pairwise(breaks):
        if not words.has_capital[start] or words.folded[start] in STOP_WORDS:
            continue
        for first in range(start, end):
            for last in range(first, min(first + LONGEST, end)):
                if words.is_title_case:  # capitals say little there, but two words that recur together are a phrase
                    is_evident = last == first + 1
                else:
                    is_evident = (first, last) == (start, end - 1) and (
                        last > first or not words.starts_sentence(first)
                    )
                if len(key := " ".join(words.folded[first : last + 1])) > 1:
                    yield words.starts[first], words.ends[last], key, is_evident
