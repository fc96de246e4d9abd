"""How a file that no project file describes is written: its separator, its escapes, and whether it has a header."""

import codecs
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.files import EncodingError, InputFile
from thawline.warehouse.formats.layout import SEPARATORS, Layout, top_rows
from thawline.warehouse.formats.registry import DELIMITED, JSON, WORKBOOK, format_of
from thawline.warehouse.formats.workbooks import top_cells
from thawline.warehouse.readers.shapes import header_of, partitions_of
from thawline.warehouse.schema import Table

OTHER_SEPARATORS = ("::", " ")  # which a project file must name
BYTES_LOOKED_AT = 20_000_000
_PLAIN_VALUE = re.compile(r"[\d.,:TZ+/ -]*\d[\d.,:TZ+/ -]*|\S+@\S+\.\w+")


def describe(file: InputFile, table: Table, encoding: str | None) -> tuple[Table, list[str]]:
    """The settings that it needs, and its columns."""
    kind = format_of(file)
    if kind in (DELIMITED, JSON):
        with file.content.open("rb") as content:
            start = content.read(BYTES_LOOKED_AT)
        table = replace(table, encoding=_encoding_of(file, start, encoding))
        text = start.decode(table.encoding, errors="ignore")
        # A doubled quote, or a cell that ends in a backslash, is followed by a separator or by another quote.
        escapes_quotes = re.search(r'(?<!\\)\\"[^",;|\t\r\n]', text) and not re.search(r'\\""[^",;|\t\r\n]', text)
        is_from_mysql = "\t\\N" in text and "\\\t" in text
        if kind is DELIMITED and (escapes_quotes or is_from_mysql):
            table = replace(table, escape="backslash")
    if kind not in (DELIMITED, WORKBOOK):
        return table, header_of(file, table, (), False)
    layouts = (
        top_cells(file, table) if kind is WORKBOOK else top_rows(file, table.encoding, SEPARATORS + OTHER_SEPARATORS)
    )
    if not (rows := _table_rows(layouts)):
        raise UserError(f"{file.path} is empty.")
    first, separator = rows[0], rows[0].separator
    table = replace(table, separator=separator if separator in OTHER_SEPARATORS else None)
    header = list(first.header)
    if not _is_header(first, rows[1:]):
        header = [f"column_{number}" for number in range(1, len(header) + 1)]
        above = first.skip - 1 if first.skip > layouts[0].skip else None
        table = replace(table, columns=tuple(header), separator=separator or None, skip=above)
    return table, header + [name for name in partitions_of(file) if name not in header]


def not_text(path: Path, encoding: str | None) -> EncodingError:
    advice = "Give its encoding, as with --encoding cp1252, latin-1 or utf-16, or save it as UTF-8."
    return EncodingError(f"{path} is not {encoding or 'UTF-8'} text. {advice}")


def _encoding_of(file: InputFile, start: bytes, given: str | None) -> str:
    """The given one, unless the file is plainly UTF-8, as one of several may be."""
    try:
        is_utf8 = "\0" not in codecs.getincrementaldecoder("utf-8")().decode(start)[:1_000]
    except UnicodeError:
        is_utf8 = False
    if not (is_utf8 or given):
        raise not_text(file.path, None)
    try:
        decoded = start.decode(given or "utf-8", "replace")
    except LookupError:
        raise EncodingError(f"--encoding: '{given}' is not a known encoding, such as cp1252 or utf-16.") from None
    return given if given and (not is_utf8 or (start.isascii() and decoded == start.decode())) else "utf-8"


def _table_rows(layouts: list[Layout]) -> list[Layout]:
    """Split so that the most lines have one width, from the first that is not a title padded with separators."""

    def shape(layout: Layout) -> tuple[str, int, bool]:
        return layout.separator, len(layout.header), layout.is_wrapped

    shapes, lines = Counter(shape(each) for each in layouts if len(each.header) > 1), {each.skip for each in layouts}
    # Spaces part the words of any title, so they separate cells only where nothing else does, and in every line.
    shapes = Counter({each: count for each, count in shapes.items() if each[0] != " " or count == len(lines)})

    def fit(each: tuple[str, int, bool]) -> tuple[bool, int, bool, int]:
        return each[0] != " " and 2 * shapes[each] > len(lines), shapes[each], each[0] == "::", each[1]

    best = max(shapes, key=fit, default=shape(layouts[0]) if layouts else None)
    rows = [each for each in layouts if shape(each) == best]
    used = sum(map(any, zip(*(each.header for each in rows), strict=True)))
    while rows and not (2 * (filled := sum(map(bool, rows[0].header))) > used or filled > 2):
        rows.pop(0)
    return rows


def _is_header(first: Layout, below: list[Layout]) -> bool:
    """Each cell votes: a name stands out from the cells below it, and a value is like them."""

    def pattern(cell: str) -> str:
        return re.sub(r"[^\W\d]+", "a", re.sub(r"\d+", "9", cell))

    as_name = as_value = 0
    for place, cell in enumerate(first.header):
        others = [row.header[place] for row in below if row.header[place]]
        has_digits = sum(bool(re.search(r"\d", each)) for each in others) >= 0.9 * len(others) > 0
        is_alike = "9" in pattern(cell) and 2 * sum(pattern(each) == pattern(cell) for each in others) > len(others)
        if cell in others or is_alike or _PLAIN_VALUE.fullmatch(cell):
            as_value += 1
        elif cell and has_digits and not re.search(r"\d", cell):
            as_name += 1
    return as_name >= min(as_value, 2) or (as_name > 0 and 2 * as_value > len(first.header) > 8)
