"""Finds the header of delimited text, and its separator, by the columns that the project file names."""

import csv
import itertools
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.columns import Column, HeaderIndex
from thawline.warehouse.formats.files import MAX_LINE, InputFile
from thawline.warehouse.schema import Table

SEPARATORS = (",", ";", "\t", "|")
HEADER_SEARCH_LINES = 20

csv.field_size_limit(max(csv.field_size_limit(), MAX_LINE))


@dataclass(frozen=True)
class Layout:
    separator: str
    header: Sequence[str]
    skip: int  # lines above the first data row
    is_wrapped: bool = False  # each line is one quoted cell, as when a spreadsheet has saved what it could not split


def find_layout(file: InputFile, table: Table, columns: Sequence[Column], request: bool) -> Layout:
    declared = [table.separator.replace("\\t", "\t")] if table.separator else []
    if set("".join(declared)) & set('"\r\n'):
        raise UserError(f"{file.path}: `separator` cannot be a quote or a line end.")
    separators = declared if declared and not request else [*declared, *SEPARATORS]
    layouts = top_rows(file, table.encoding, separators, 0 if request else table.skip or 0)
    return best_layout(layouts, file, table, columns, request)


def best_layout(
    layouts: list[Layout], file: InputFile, table: Table, columns: Sequence[Column], request: bool
) -> Layout:
    """The header is the first of the top lines that holds the most of the wanted columns."""
    if not layouts:
        if request and table.columns:
            return Layout(",", table.columns, 0)
        raise UserError(f"{file.path} is empty." + (" Check `skip`." if table.skip and not request else ""))

    def fit(layout: Layout) -> tuple[bool, int, int]:
        index = HeaderIndex(layout.header)
        missing = [column for column in columns if not index.find(column)]
        complete = not any(column.required for column in missing)
        return complete, len(columns) - len(missing), 0 if complete else len(layout.header)

    best = max(layouts, key=fit)
    if not table.columns or (request and fit(best)[0]):
        # A header may end in separators that the rows lack.
        below = [len(each.header) for each in layouts if each.separator == best.separator and each.skip > best.skip]
        width = max(below, default=len(best.header))
        return best if any(best.header[width:]) else replace(best, header=best.header[:width])
    first = [layout for layout in layouts if layout.skip == layouts[0].skip]
    for layout in first:
        if len(layout.header) >= len(table.columns) and not any(layout.header[len(table.columns) :]):
            return replace(layout, header=table.columns, skip=layout.skip - 1)
    if request:
        return best
    raise UserError(
        f"{file.path}, line {first[0].skip}: `columns` names {len(table.columns)} columns, but the line has "
        f"{max(len(layout.header) for layout in first)}. Check `columns`, `separator` and `skip`."
    )


def top_rows(file: InputFile, encoding: str, separators: Sequence[str], skip: int = 0) -> list[Layout]:
    """Every way to take one of the top lines as the header."""
    numbered = itertools.islice(enumerate(file.lines(encoding)), max(skip, 0), None)
    top = list(itertools.islice(((above, line) for above, line in numbered if line.strip()), HEADER_SEARCH_LINES))
    layouts = []
    for (above, line), separator in itertools.product(top, separators):
        layouts.append(Layout(separator, _cells(line, separator), above + 1))
        if (inner := unwrapped(line)) and len(cells := _cells(inner, separator)) > 1:
            layouts.append(Layout(separator, cells, above + 1, is_wrapped=True))
    return layouts


def unwrapped(line: str) -> str | None:
    """The row inside a line that is one quoted cell."""
    wrapped = re.fullmatch(r'"((?:[^"]|"")+)"[,;]*\n?', line)
    return wrapped and wrapped[1].replace('""', '"') + "\n"


def _cells(line: str, separator: str) -> list[str]:
    cells = [cell.strip().strip('"') for cell in line.split(separator)]
    if len(separator) == 1:
        with suppress(csv.Error):
            cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True, strict=True))
    return [cell.strip() for cell in cells]
