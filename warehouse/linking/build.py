"""Turns a dump of Wikidata into the three Parquet tables that the linker reads.

aliases    key, entity, prior, and how the alias is written; at most MOST_CANDIDATES rows for a key
entities   entity, label, kind, inlinks, outlinks, related
triples    head, relation, tail

Everything that a link depends on is worked out here and stored with its row, so any subset of rows links alike.
"""

import itertools
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory

import duckdb
import polars as pl

from thawline.warehouse.errors import UserError
from thawline.warehouse.linking.dumps import WHERE_TO_GET, Names, knowledge_base_files, read_names, read_triples
from thawline.warehouse.linking.words import LONGEST_NAME, key_of
from thawline.warehouse.sql import connect, quote_text

MOST_CANDIDATES = 6
MOST_RELATED = 32
_MEMORY_LIMIT = "3GB"
_BATCH_ROWS = 200_000
_NAME_COLUMNS: dict[str, type[pl.DataType]] = {
    "entity": pl.String,
    "key": pl.String,
    "alias": pl.String,
    "is_label": pl.Boolean,
    "inlinks": pl.Int64,
}

# An entity's kind shows in its properties, or in the class that it is an instance of. The first match wins.
_KINDS = {
    # birthplace, sex, citizenship, plays for, occupation, date of birth; human
    "person": ("P19", "P21", "P27", "P54", "P106", "P569", "Q5"),
    # home venue, league, head coach; sports team, football club
    "team": ("P115", "P118", "P286", "Q12973014", "Q476028"),
    # author, director, genre, cast, performer, broadcaster; film, album, single, song, television series
    "work": ("P50", "P57", "P136", "P161", "P175", "P449", "Q11424", "Q482994", "Q134556", "Q7366", "Q5398426"),
    # capital, borders, lies in, twinned with, capital of; city, country
    "place": ("P36", "P47", "P131", "P190", "P1376", "Q515", "Q6256"),
}
# Failing that, in the properties that point to it.
_KINDS_AS_TAIL = {
    "team": ("P54", "P647"),  # plays for, drafted by
    "place": ("P19", "P20", "P131", "P159"),  # born in, died in, lies in, has its headquarters in
    "language": ("P37", "P364", "P407", "P1412"),  # official language, language of a film or a work, speaks
}


def _kind(sign: str, kinds: Mapping[str, tuple[str, ...]]) -> str:
    cases = " ".join(f"WHEN bool_or({sign} IN {signs}) THEN '{kind}'" for kind, signs in kinds.items())
    return f"CASE {cases} END"


_ENTITIES = f"""
    CREATE TABLE inward AS SELECT tail AS entity, count(*) AS inlinks,
        {_kind("relation", _KINDS_AS_TAIL)} AS kind FROM triples GROUP BY 1;
    CREATE TABLE outward AS SELECT head AS entity, count(*) AS outlinks,
        {_kind("if(relation = 'P31', tail, relation)", _KINDS)} AS kind FROM triples GROUP BY 1;
    CREATE TABLE entities AS
        SELECT entity, label, coalesce(outward.kind, inward.kind, 'other') AS kind,
            greatest(inlinks, listed_inlinks)::INTEGER AS inlinks, coalesce(outlinks, 0)::INTEGER AS outlinks
        FROM (SELECT entity, min(alias) AS label, max(inlinks) AS listed_inlinks FROM names WHERE is_label GROUP BY 1)
        LEFT JOIN inward USING (entity) LEFT JOIN outward USING (entity);
    CREATE TABLE related AS
        SELECT head AS entity, tail FROM (SELECT DISTINCT head, tail FROM triples)
        JOIN entities ON tail = entities.entity
        QUALIFY row_number() OVER (PARTITION BY head ORDER BY inlinks DESC, tail) <= {MOST_RELATED}
"""

# Headlines say Biden for Joe Biden, Steelers for the Pittsburgh Steelers and Pasco for Pasco County.
_ALIASES = rf"""
    CREATE TABLE spellings AS
        SELECT key, entity, false AS is_short, bool_and(alias = lower(alias)) AS is_lower,
            bool_or(alias = upper(alias)) AND NOT bool_or(regexp_matches(alias, '\p{{Lu}}.*\p{{Ll}}')) AS is_acronym
        FROM names GROUP BY key, entity;
    CREATE TABLE shortened AS
        SELECT DISTINCT short AS key, entity FROM (
            SELECT entity, unnest(CASE
                WHEN kind = 'person' THEN [regexp_extract(key, '^\S+ (\S+)$', 1)]
                WHEN kind = 'team' THEN [
                    regexp_extract(key, '^.+ (\S+)$', 1), regexp_extract(key, '^.+ (\S+ \S+s)$', 1)]
                WHEN kind != 'work' THEN [regexp_extract(key, '^(.+) (county|corporation|inc|company)$', 1)]
            END) AS short FROM names JOIN entities USING (entity) WHERE is_label)
        WHERE length(short) > 2;
    INSERT INTO spellings SELECT key, entity, true, false, false FROM shortened ANTI JOIN spellings USING (key, entity);
    CREATE TABLE usage AS
        SELECT word AS key, count(*) FILTER (word = written) / (count(*) + 1) AS commonness
        FROM (SELECT written, lower(written) AS word FROM (SELECT unnest(split(alias, ' ')) AS written FROM names))
        GROUP BY 1;
    CREATE TABLE aliases AS
        SELECT key, entity, (weight / sum(weight) OVER (PARTITION BY key))::FLOAT AS prior,
            is_short, is_lower, is_acronym, coalesce(commonness, 0)::FLOAT AS commonness
        FROM (SELECT spellings.*, (4 * inlinks::BIGINT + outlinks + 4) * if(is_short AND kind != 'team', 1, 5) AS weight
              FROM spellings JOIN entities USING (entity))
        LEFT JOIN usage USING (key)
        QUALIFY row_number() OVER (PARTITION BY key ORDER BY weight DESC, entity) <= {MOST_CANDIDATES}
"""

_TABLES = {
    "aliases": "FROM aliases ORDER BY key, entity",
    "entities": """FROM entities LEFT JOIN (
        SELECT entity, string_agg(tail, ' ' ORDER BY tail) AS related FROM related GROUP BY 1
        ) USING (entity) ORDER BY entity""",
    "triples": "FROM triples ORDER BY ALL",
}


def build_knowledge_base(path: Path, out: Path) -> None:
    """Streams either kind of dump into the existing folder `out`."""
    files = knowledge_base_files(path)
    with TemporaryDirectory(dir=out) as scratch, connect() as connection:
        connection.execute(f"SET memory_limit = '{_MEMORY_LIMIT}'; SET preserve_insertion_order = false")
        connection.execute(f"ATTACH {quote_text(str(Path(scratch, 'draft.db').absolute()))} AS draft; USE draft")
        if not _load(connection, "names", _NAME_COLUMNS, _name_rows(read_names(path))):
            raise UserError(f"{files[0]} names no entities: expected IDs and their aliases. {WHERE_TO_GET}")
        _load(connection, "statements", dict.fromkeys(("head", "relation", "tail"), pl.String), read_triples(path))
        connection.execute("CREATE TABLE triples AS SELECT DISTINCT * FROM statements; DROP TABLE statements")
        connection.execute(_ENTITIES)
        if not connection.sql("FROM entities WHERE inlinks + outlinks > 0 LIMIT 1").fetchall():
            raise UserError(f"No triple in {files[-1]} has an entity that {files[0].name} names. {WHERE_TO_GET}")
        connection.execute(_ALIASES)
        for name, query in _TABLES.items():
            connection.sql(query).write_parquet(str((out / f"{name}.parquet").absolute()), compression="zstd")


def _name_rows(entities: Iterable[Names]) -> Iterator[tuple[object, ...]]:
    for entity, aliases, label_is_first, inlinks in entities:
        keys = {alias: key for alias in aliases if (key := key_of(alias)) and key.count(" ") < LONGEST_NAME}
        if keys:
            label = next(iter(keys)) if label_is_first else _likely_label(keys)
            yield from ((entity, key, alias, alias == label, inlinks) for alias, key in keys.items())


def _likely_label(keys: dict[str, str]) -> str:
    """Wikidata5M's aliases come in any order and include misspellings, but the true name recurs in several cases."""
    spellings = Counter(key for key in keys.values() if " " in key)
    return max(keys, key=lambda alias: (max(spellings[keys[alias]], 1), not alias.islower()))


def _load(
    connection: duckdb.DuckDBPyConnection,
    table: str,
    columns: Mapping[str, type[pl.DataType]],
    rows: Iterator[tuple[object, ...]],
) -> int:
    connection.from_arrow(pl.DataFrame(schema=columns).to_arrow()).create(table)
    count = 0
    while batch := list(itertools.islice(rows, _BATCH_ROWS)):
        connection.from_arrow(pl.DataFrame(batch, schema=columns, orient="row").to_arrow()).insert_into(table)
        count += len(batch)
    return count
