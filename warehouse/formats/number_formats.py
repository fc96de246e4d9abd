"""Workbook number formats that pad an integer with zeros, as `00000` displays the ID 23 as `00023`.

calamine reads only values, so the formats are read separately, and only from a workbook that defines such a format.
"""

import html
import re
import warnings
import zipfile
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.archives import ZIP
from thawline.warehouse.formats.files import InputFile

_TOKEN = r'0|"[^"]*"|\\.|[-+/() ]'  # a digit placeholder or a literal
_XLSX_STYLES, _XLSB_STYLES = "xl/styles.xml", "xl/styles.bin"


def apply_padding_formats(file: InputFile, sheet_name: str, rows: list[list[Any]], column_indices: set[int]) -> None:
    """In `rows`, replace each integer in those columns that has a padding format with the text that it displays as.

    Raises:
        UserError: A cell may have such a format, and the file is not .xlsx, the only type whose cell formats are read.
    """
    width = max(map(_count_digits, _list_format_codes(file)), default=0)
    if not width:
        return
    if _XLSX_STYLES in _list_members(file):
        for row, codes in zip(rows, _read_xlsx_formats(file, sheet_name), strict=False):
            for index in column_indices:
                if _is_natural_number(row[index]) and _count_digits(codes[index]):
                    row[index] = _apply_format(codes[index], int(row[index]))
    elif any(_is_natural_number(row[i]) and row[i] < 10 ** (width - 1) for row in rows for i in column_indices):
        raise UserError(
            f"{file.path} has a number format that adds leading zeros, so an ID may differ from what is displayed. "
            "Save it as .xlsx or CSV, from which the displayed ID is read."
        )


def _is_natural_number(value: Any) -> bool:
    return type(value) in (int, float) and value >= 0 and value.is_integer()


def _read_xlsx_formats(file: InputFile, sheet_name: str) -> Iterator[list[str]]:
    """Yield the format codes of each row, starting at cell A1."""
    from openpyxl import load_workbook

    with file.content.open("rb") as content, warnings.catch_warnings(action="ignore"):  # of features that it skips
        sheet = load_workbook(content, read_only=True, data_only=True, keep_links=False)[sheet_name]
        sheet.reset_dimensions()  # some writers record a wrong size
        for row in sheet.iter_rows():
            yield [cell.number_format or "" for cell in row]


@cache
def _split_format(code: str) -> list[str]:
    """Return the tokens of the section for positive numbers, or none if it has more than zeros and literals."""
    section = re.match(rf"((?:{_TOKEN})+)(;|$)", code)
    return re.findall(_TOKEN, section[1]) if section else []


def _count_digits(code: str) -> int:
    """Return the number of digits that the format pads to, or 0 if it does not pad."""
    count = _split_format(code).count("0")
    return count if count > 1 else 0


def _apply_format(code: str, value: int) -> str:
    width = _count_digits(code)
    digits = str(value).zfill(width)
    groups = iter([digits[: 1 - width], *digits[1 - width :]])  # the first placeholder takes any excess digits
    return "".join(next(groups) if token == "0" else re.sub(r'^\\|^"|"$', "", token) for token in _split_format(code))


def _list_members(file: InputFile) -> Collection[str]:
    if not file.first_bytes.startswith(ZIP):
        return ()
    with zipfile.ZipFile(file.content) as archive:
        return archive.namelist()


def _list_format_codes(file: InputFile) -> list[str]:
    """Return the custom number formats that the workbook defines. For .xls, .xlsb and .ods, only their zeros."""
    if not (members := _list_members(file)):  # .xls: a FORMAT record, whose text has one or two bytes per character
        records = re.findall(rb"(?s)\x1e\x04.\x00....[\x00\x01]((?:0\x00?){2,})(?![.,#0])", file.content.read_bytes())
        return ["0" * record.count(b"0") for record in records]
    with zipfile.ZipFile(file.content) as archive:
        if _XLSX_STYLES in members:
            codes = re.findall(r'formatCode="([^"]*)"', archive.read(_XLSX_STYLES).decode(errors="replace"))
            return list(map(html.unescape, codes))
        if _XLSB_STYLES in members:
            records = re.findall(rb"(?s)\x2c....\x00\x00\x00((?:0\x00){2,})(?![.,#0])", archive.read(_XLSB_STYLES))
            return ["0" * record.count(b"0") for record in records]
        documents = b"".join(archive.read(name) for name in ("styles.xml", "content.xml") if name in members)
    return ["0" * int(width) for width in re.findall(rb'<number:number [^>]*min-integer-digits="(\d\d?)"', documents)]
