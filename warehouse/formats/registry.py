"""The file formats. To add one, write its reader beside this file, and give it a line in `format_of`."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import polars as pl

from thawline.warehouse.formats.archives import OLD_WORKBOOK, ZIP
from thawline.warehouse.formats.columns import Column
from thawline.warehouse.formats.delimited import read_delimited
from thawline.warehouse.formats.files import InputFile
from thawline.warehouse.formats.frames import parquet_header, read_parquet
from thawline.warehouse.formats.json_lines import json_header, read_json
from thawline.warehouse.formats.layout import find_layout
from thawline.warehouse.formats.workbooks import read_workbook, workbook_header
from thawline.warehouse.schema import Table


@dataclass(frozen=True)
class Format:
    """Both take the file, its table's settings, the wanted columns, and whether it came with a request.

    `read` yields batches as `read_frame` makes them, and at least one, even for a file with no rows.
    """

    header: Callable[[InputFile, Table, Sequence[Column], bool], Sequence[str]]
    read: Callable[[InputFile, Table, Sequence[Column], bool], Iterator[pl.DataFrame]]


PARQUET = Format(lambda file, *_: parquet_header(file), read_parquet)
JSON = Format(json_header, read_json)
WORKBOOK = Format(workbook_header, read_workbook)
DELIMITED = Format(lambda *given: find_layout(*given).header, read_delimited)


def format_of(file: InputFile) -> Format:
    if file.first_bytes.startswith((ZIP, OLD_WORKBOOK)):
        return WORKBOOK
    if file.suffix == ".parquet" or (file.first_bytes.startswith(b"PAR1") and file.suffix not in (".csv", ".tsv")):
        return PARQUET
    is_json = file.suffix in (".json", ".jsonl", ".ndjson") or file.first_bytes.startswith((b'{"', b'[{"'))
    return JSON if is_json else DELIMITED
