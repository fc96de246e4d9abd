"""Streaming the two published forms of Wikidata: Wikidata5M's text files and spacy-entity-linker's database."""

import itertools
import sqlite3
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.files import open_input

WHERE_TO_GET = (
    "Set `linking.wikidata` to a folder with wikidata5m_entity.txt and wikidata5m_all_triplet.txt, from "
    "https://deepgraphlearning.github.io/project/wikidata5m, or to the SQLite file that "
    "`python -m spacy_entity_linker download_knowledge_base` downloads."
)
_ALIAS_FILES = ("aliases.tsv", "wikidata5m_entity.txt")
_TRIPLE_FILES = (
    "triples.tsv",
    "wikidata5m_all_triplet.txt",
    "wikidata5m_transductive_train.txt",
    "wikidata5m_inductive_train.txt",
)
_NAMES = """SELECT item_id, en_label, 0 AS rank, inlinks FROM joined WHERE en_label IS NOT NULL
    UNION ALL SELECT item_id, en_alias, 1, 0 FROM aliases WHERE en_alias IS NOT NULL ORDER BY 1, 3"""
_STATEMENTS = "SELECT source_item_id, edge_property_id, target_item_id FROM statements"


class Names(NamedTuple):
    entity: str
    aliases: list[str]
    label_is_first: bool
    inlinks: int = 0  # the database counts these itself, and keeps too few statements to count them from


def knowledge_base_files(path: Path) -> list[Path]:
    """The files that will be read: one database, or the aliases and then the triples."""
    if path.is_dir():
        return [_find(path, _ALIAS_FILES), _find(path, _TRIPLE_FILES)]
    if not path.is_file():
        raise UserError(f"There is no knowledge base at {path}. {WHERE_TO_GET}")
    for query in (
        "SELECT item_id, en_label, inlinks FROM joined",
        "SELECT item_id, en_alias FROM aliases",
        _STATEMENTS,
    ):
        list(_query(path, f"{query} LIMIT 0"))
    return [path]


def read_names(path: Path) -> Iterator[Names]:
    if path.is_dir():
        for _, (entity, *aliases) in _rows(_find(path, _ALIAS_FILES)):
            yield Names(entity, aliases, label_is_first=False)
        return
    for entity, group in itertools.groupby(_query(path, _NAMES), key=lambda row: row[0]):
        rows = list(group)
        aliases = [str(alias) for _, alias, _, _ in rows]
        yield Names(_prefixed("Q", entity), aliases, label_is_first=True, inlinks=int(rows[0][3] or 0))


def read_triples(path: Path) -> Iterator[tuple[str, ...]]:
    if not path.is_dir():
        statements = (row for row in _query(path, _STATEMENTS) if None not in row)
        yield from (tuple(map(_prefixed, "QPQ", row)) for row in statements)
        return
    file = _find(path, _TRIPLE_FILES)
    for line, cells in _rows(file):
        if len(cells) != 3:
            raise UserError(f"{file}, line {line}: expected a head, a relation and a tail, separated by tabs.")
        yield tuple(cells)


def _find(folder: Path, names: tuple[str, ...]) -> Path:
    """Archives unpack into folders of their own, and the triples are published gzipped."""
    for name, within, suffix in itertools.product(names, ("", "*/"), ("", ".gz")):
        if found := sorted(path for path in folder.glob(within + name + suffix) if path.is_file()):
            return found[0]
    raise UserError(f"{folder} has neither {names[0]} nor {names[1]}. {WHERE_TO_GET}")


def _rows(path: Path) -> Iterator[tuple[int, list[str]]]:
    with open_input(path) as file:
        try:
            with file.content.open(encoding="utf-8-sig") as text:
                for number, line in enumerate(text, start=1):
                    if cells := [cell for cell in map(str.strip, line.split("\t")) if cell]:
                        yield number, cells
        except UnicodeError:
            raise UserError(f"{path} is not UTF-8 text. {WHERE_TO_GET}") from None


def _query(path: Path, query: str) -> Iterator[tuple[Any, ...]]:
    try:
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as connection:
            yield from connection.execute(query)
    except sqlite3.Error as error:
        raise UserError(f"{path} is not spacy-entity-linker's database ({error}). {WHERE_TO_GET}") from None


def _prefixed(letter: str, number: object) -> str:
    return letter + str(number).removeprefix(letter)
