"""Detects Delta Lake, Iceberg and Hudi tables, whose data files include rows that their log has deleted or replaced."""

import os
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from thawline.warehouse.errors import UserError


@dataclass(frozen=True)
class TableFormat:
    description: str
    log_file_pattern: str = ".*"  # matches a file name in the log directory


FORMAT_BY_LOG_DIRECTORY = {
    "_delta_log": TableFormat("a Delta Lake table"),
    ".hoodie": TableFormat("a Hudi table"),
    # `metadata` is a common directory name, so only Iceberg's own file names count.
    "metadata": TableFormat(
        "an Iceberg table", r"(v\d+|\d+-[\da-f-]{36})(\.gz)?\.metadata\.json(\.gz)?|snap-\d+.*\.avro|.*-m\d+\.avro"
    ),
}


def find_table_roots(keys: Iterable[str]) -> dict[str, TableFormat]:
    """Return the format of each table whose log includes one of `keys`, by the table's directory prefix.

    Keys are paths separated by `/`. A prefix is empty or ends in `/`.
    """
    roots = {}
    for key in keys:
        for directory, table_format in FORMAT_BY_LOG_DIRECTORY.items():
            root, separator, name = f"/{key}".rpartition(f"/{directory}/")
            if separator and re.fullmatch(table_format.log_file_pattern, name):
                roots[f"{root}/"[1:]] = table_format
    return roots


def require_outside_tables(keys: Iterable[str], roots: dict[str, TableFormat], base: str) -> None:
    """Raise UserError if one of `keys` is under one of `roots`. The message shows the root after `base`."""
    for key in keys if roots else ():
        for prefix in list_prefixes(key):
            if prefix in roots:
                raise UserError(
                    f"{(base + prefix).rstrip('/')} is {roots[prefix].description}, which Thawline does not read. Its "
                    "files also hold deleted and replaced rows. Export the table's current rows as Parquet or CSV to "
                    "a directory outside it, and read that export."
                )


def list_prefixes(key: str) -> list[str]:
    """Return the prefix of each directory that contains `key`, outermost first: `a/b` gives `""` and `"a/"`."""
    return ["", *(key[: slash.end()] for slash in re.finditer("/", key))]


def probe_table_roots(prefixes: Iterable[str], list_keys: Callable[[str], Iterable[str]]) -> dict[str, TableFormat]:
    """Return those of `prefixes` that are tables. `list_keys` lists the keys under a directory prefix."""
    log_prefixes = (f"{prefix}{directory}/" for prefix in prefixes for directory in FORMAT_BY_LOG_DIRECTORY)
    return find_table_roots(key for log_prefix in log_prefixes for key in list_keys(log_prefix))


def require_outside_local_tables(directories: Iterable[Path]) -> None:
    """Raise UserError if one of `directories` is a table, or is inside one."""

    def list_keys(prefix: str) -> Iterator[str]:
        with suppress(OSError), os.scandir(prefix) as entries:
            yield from (prefix + entry.name for entry in entries)

    keys = sorted(f"{directory.resolve()}/" for directory in set(directories))
    prefixes = {prefix for key in keys for prefix in list_prefixes(key) if prefix}
    require_outside_tables(keys, probe_table_roots(prefixes, list_keys), "")
