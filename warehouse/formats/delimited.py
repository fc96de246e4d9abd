"""Delimited text: DuckDB reads every row below the header, or the line that is wrong is named."""

import codecs
import csv
import itertools
import re
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import duckdb
import numpy as np
import polars as pl
import pyarrow

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.columns import Column, locate
from thawline.warehouse.formats.files import MAX_LINE, InputFile
from thawline.warehouse.formats.frames import trimmed
from thawline.warehouse.formats.layout import Layout, find_layout, unwrapped
from thawline.warehouse.schema import Table
from thawline.warehouse.sql import batches_of, quote_text, sql_path
from thawline.warehouse.storage.redaction import mask_literals

_HOW_TO_QUOTE = 'Close it, or write a quote inside a quoted cell as "". If it is written \\", set `escape: backslash`.'
_BLANK = " \t\x1a"  # the last ends a file on DOS
_RAGGED = "\x15"  # opens the first cell of a ragged row's stand-in, and is followed by the fault
_SHORT_SEPARATOR = "\x1e"  # stands in for one of over the four bytes that DuckDB takes
_ESCAPED_QUOTE, _ESCAPED_SEPARATOR = "\x10", "\x11"  # stand in for those until the cells are read


class RaggedRowError(UserError):
    """A row has too many or too few cells."""


def read_delimited(file: InputFile, table: Table, columns: Sequence[Column], request: bool) -> Iterator[pl.DataFrame]:
    """Batches of the columns as trimmed text, and `row`. Rows with nothing in them are dropped."""
    layout = find_layout(file, table, columns, request)
    advice = "" if request else "If that is not its header, set `separator`, `skip` or `columns`."
    positions, names = locate(columns, layout.header, file.path, advice), [f"c{n}" for n in range(len(layout.header))]
    has_quotes, is_regular = (
        (True, False) if table.escape or layout.is_wrapped else _survey(file, table.encoding, layout)
    )
    separator = layout.separator if len(layout.separator.encode()) <= 4 else _SHORT_SEPARATOR
    text = file.content if is_regular else _regular_copy(file, table, layout, separator)
    skip = layout.skip if is_regular else 0
    quote = '"' if has_quotes and not _has_stray_quotes(text, separator, len(names)) else ""
    whole, cells = f"concat({', '.join(names)})", (f"if(contains({name}, chr(10)), {name}, 'x')" for name in names)
    outline = f"if(contains({whole}, chr(10)), concat_ws({quote_text(separator)}, {', '.join(cells)}), NULL)"
    ragged = f"if(starts_with(c0, '{_RAGGED}'), c0[2:], NULL) AS fault,"
    query = f"""
        SELECT {"".join(f"c{position} AS {key}, " for key, position in positions.items())}
            {ragged if file.keeps_ragged else ""}
            {outline if quote else "NULL"} AS outline,
            if(c0 >= '!', false, NOT regexp_matches({whole}, '\\S')) AS blank
        FROM read_csv(
            {sql_path(text)}, columns = {{{", ".join(f"{name}: 'VARCHAR'" for name in names)}}},
            auto_detect = false, header = false, skip = {skip}, delim = {quote_text(separator)},
            quote = '{quote}', escape = '{quote}', comment = '', strict_mode = true, max_line_size = {MAX_LINE},
            compression = 'none', hive_partitioning = false)
    """
    taken, merged, has_paragraphs = 0, None, False
    try:
        for batch in batches_of(query):
            rows, untidy = pl.DataFrame(batch), [key for key in positions if not _is_bare(batch[key])]
            # Two stray quotes make one cell of the rows between them. Each of its lines then has a row's cells.
            for spanned in () if has_paragraphs else rows["outline"].drop_nulls():
                has_paragraphs |= any(line.count(separator) < len(names) - 1 for line in spanned.splitlines() if line)
                merged = merged or spanned
            if has_quotes:  # DuckDB leaves the quotes on a cell that has spaces before them
                rows = rows.with_columns(_unquoted(key, r"\s+" if quote else r"\s*") for key in untidy)
            if table.escape:
                stand_ins = {_ESCAPED_QUOTE: '"', _ESCAPED_SEPARATOR: layout.separator}
                rows = rows.with_columns(pl.col(untidy).str.replace_many(stand_ins))
            if file.keeps_ragged:
                rows = rows.with_columns(pl.when(pl.col("fault").is_null()).then(key) for key in positions)
            yield (
                trimmed(rows, untidy)
                .with_row_index("row", offset=taken + 1)
                .filter(~pl.col("blank"))
                .drop("outline", "blank")
            )
            taken += len(batch)
    except (duckdb.InvalidInputException, duckdb.IOException, OSError, UnicodeError) as error:
        raise _bad_line(file, table.encoding, layout, bool(quote), str(error), skip) from None
    if merged and not has_paragraphs:
        line = next(line for line, cells in _records(file, table.encoding, layout) if "\n" in "".join(cells))
        raise UserError(f"{file.path}, line {line}: a quote opens here and swallows the rows below. {_HOW_TO_QUOTE}")


def _survey(file: InputFile, encoding: str, layout: Layout) -> tuple[bool, bool]:
    """Whether the file may have quotes, and whether DuckDB can read it as it is.

    That takes UTF-8 with one kind of line end, and no title, short blank row or run of spaces before a quote.
    """
    separator, has_quotes, line_ends = layout.separator, False, set[bool]()
    blank_row = re.compile(f"\n[{re.escape(_BLANK + separator)}]+\r?$".encode(), re.MULTILINE)
    is_regular = codecs.lookup(encoding).name in ("utf-8", "utf-8-sig") and layout.skip <= 1 and len(separator) == 1
    is_regular &= not file.keeps_ragged
    with file.content.open("rb") as content:
        while is_regular and (block := b"\n" + content.read(2**18) + content.readline(MAX_LINE))[1:]:
            codes = np.frombuffer(block, np.uint8)
            is_newline, has_quotes = codes == ord("\n"), has_quotes or b'"' in block
            line_ends.add(b"\r" in block)
            is_regular = b"\r" not in block or np.array_equal(codes[1:-1] == ord("\r"), is_newline[2:])
            starts_blank = is_newline[:-1] & ((codes[1:] <= ord(" ")) | (codes[1:] == separator.encode()[0]))
            is_regular &= len(line_ends) == 1 and not (starts_blank.any() and blank_row.search(block))
            is_regular &= not (has_quotes and b'  "' in block)
    return has_quotes or not is_regular, is_regular


def _regular_copy(file: InputFile, table: Table, layout: Layout, short_separator: str) -> Path:
    """The lines below the header, as DuckDB needs them."""
    copy, separator, is_open = file.scratch / "regular", layout.separator, False
    width = len(layout.header)
    padded_cell = re.compile(f'(^|{re.escape(separator)}) *("(?:[^"]|"")*(?:"|$))')
    escapes = {'"': _ESCAPED_QUOTE, separator: _ESCAPED_SEPARATOR, "\\": "\\", "'": "'"} | dict.fromkeys("nrt\n", " ")
    with copy.open("w", encoding="utf-8", newline="") as text:
        for number, line in itertools.islice(enumerate(_lines(file, table), start=1), layout.skip, None):
            if (layout.is_wrapped or (file.keeps_ragged and width > 1)) and not is_open:
                line = unwrapped(line) or line
            if table.escape and "\\" in line:
                line = re.sub(r"(?s)\\(.)", lambda escaped: escapes.get(escaped[1], escaped[0]), line)
            if not line.replace(separator, "").strip(_BLANK + "\n"):
                line = separator * (width - 1) * (separator in line) + "\n"
            elif '  "' in line and not is_open:
                line = padded_cell.sub(r"\1\2", line)
            if (
                file.keeps_ragged
                and not is_open
                and line != "\n"
                and (found := _count_cells(line, separator, width)) != width
            ):
                line = f"{_RAGGED}line {number} has {found} cells and not {width}{separator * (width - 1)}\n"
            is_open ^= line.count('"') % 2 == 1
            text.write(line.replace(separator, short_separator))
    return copy


def _lines(file: InputFile, table: Table) -> Iterator[str]:
    """With `escape`, a line that ends in a backslash goes on in the next."""
    begun = ""
    for line in file.lines(table.encoding):
        if table.escape and line.endswith("\\\n") and (len(line) - len(line[:-1].rstrip("\\"))) % 2 == 0:
            begun += line
        else:
            yield begun + line
            begun = ""
    yield from filter(None, [begun])


def _count_cells(line: str, separator: str, width: int) -> int:
    """A line that opens a quote and leaves it open is not judged here."""
    plain = line.count(separator) + 1
    if '"' not in line or (plain == width and separator not in ",;"):
        return plain
    return width if line.count('"') % 2 else re.sub('"[^"]*"', "", line).count(separator) + 1


def _has_stray_quotes(text: Path, separator: str, width: int) -> bool:
    """Tab- and bar-separated files often have no quoting: each line is a row, and a title may open with a quote."""
    if separator in (",", ";"):
        return False
    line, between = pl.col("line"), pl.escape_regex(separator)
    is_stray = line.str.contains(f'(^|{between}) *"([^"{between}]|"")*($|{between}|" *[^ "{between}])')
    is_whole = line.str.count_matches(separator, literal=True) == width - 1
    quoted = pl.scan_lines(text, name="line", glob=False).filter(line.str.contains('"', literal=True))
    with suppress(pl.exceptions.ComputeError):  # it is not UTF-8, which reading it will say
        return bool(quoted.select(is_stray.any() & is_whole.all()).collect(engine="streaming").item())
    return False


def _unquoted(key: str, before: str) -> pl.Expr:
    inside = pl.col(key).str.extract(f'^{before}"((?:[^"]|"")*)"\\s*$')
    return pl.coalesce(inside.str.replace_all('""', '"', literal=True), key)


def _is_bare(text: pyarrow.Array) -> bool:
    """Whether there is nothing to trim or unquote: every byte is a visible ASCII character, and none is a quote."""
    _, offsets, content = text.buffers()
    size = np.frombuffer(offsets, np.int32)[len(text)]
    return bool(size and np.frombuffer(content, np.int8, size).min() > ord('"'))  # DuckDB reads an empty cell as null


def _records(file: InputFile, encoding: str, layout: Layout) -> Iterator[tuple[int, list[str]]]:
    """With the line that each begins on. Only messages need it: DuckDB counts a row of several lines as one."""
    lines = (line.replace(layout.separator, _SHORT_SEPARATOR) for line in file.lines(encoding))
    reader = csv.reader(itertools.islice(lines, layout.skip, None), delimiter=_SHORT_SEPARATOR, skipinitialspace=True)
    while True:
        line = layout.skip + reader.line_num + 1
        try:
            yield line, next(reader)
        except (StopIteration, csv.Error):  # an unclosed quote can outgrow the reader's limit
            yield line, []
            return


def _bad_line(file: InputFile, encoding: str, layout: Layout, is_quoted: bool, message: str, skip: int) -> UserError:
    found, counts = re.search(r"Error on Line: (\d+)", message), re.search(r"Columns: (\d+) Found: (\d+)", message)
    if not counts:
        deque(file.lines(encoding), maxlen=0)  # raises if the bytes or the length of a line are the cause
    if not found:
        problem, cause = f"{file.path} cannot be read: ", message.splitlines()[0]
        return UserError(problem + cause, redacted=problem + mask_literals(cause))
    rows_above = int(found[1]) - skip - 1
    line = layout.skip + rows_above + 1
    if is_quoted:
        line = next(itertools.islice(_records(file, encoding, layout), rows_above, None), [line])[0]
    if not counts:
        return UserError(f"{file.path}, line {line}: a quote is not closed where its cell ends. {_HOW_TO_QUOTE}")
    advice = f" Put quotes around a cell that holds {layout.separator!r}." if int(counts[2]) > int(counts[1]) else ""
    return RaggedRowError(f"{file.path}, line {line}: expected {counts[1]} cells but found {counts[2]}.{advice}")
