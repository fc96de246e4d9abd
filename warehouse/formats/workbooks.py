"""Excel and OpenDocument workbooks, turned into the text that a CSV file of the same sheet would hold."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import TYPE_CHECKING, Any

import polars as pl

from thawline.warehouse.errors import UserError, suggest
from thawline.warehouse.formats.columns import Column, locate
from thawline.warehouse.formats.files import InputFile
from thawline.warehouse.formats.frames import trimmed
from thawline.warehouse.formats.layout import HEADER_SEARCH_LINES, Layout, best_layout
from thawline.warehouse.formats.number_formats import apply_padding_formats
from thawline.warehouse.schema import Table

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook


def sheet_names(file: InputFile) -> list[str]:
    """Of the visible sheets."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    with _opened(file) as workbook:
        wanted = SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible
        return [each.name for each in workbook.sheets_metadata if (each.typ, each.visible) == wanted]


def top_cells(file: InputFile, table: Table) -> list[Layout]:
    """Every way to take one of the top rows as the header."""
    return _top(_read_sheet(file, table)[1], table)


def workbook_header(file: InputFile, table: Table, columns: Sequence[Column], request: bool) -> Sequence[str]:
    return _layout(_read_sheet(file, table, request)[1], file, table, columns, request).header


def read_workbook(file: InputFile, table: Table, columns: Sequence[Column], request: bool) -> Iterator[pl.DataFrame]:
    sheet_name, rows = _read_sheet(file, table, request)
    layout = _layout(rows, file, table, columns, request)
    advice = "" if request else f"That is the sheet '{sheet_name}'. To read another, set `sheet`."
    positions, decimal = locate(columns, layout.header, file.path, advice), table.decimal or "."
    apply_padding_formats(file, sheet_name, rows, set(positions.values()))
    numbered = [(number, row) for number, row in enumerate(rows[layout.skip :], 1) if row.count("") < len(row)]
    cells = {key: [_text(row[position], decimal) for _, row in numbered] for key, position in positions.items()}
    numbers = pl.Series("row", [number for number, _ in numbered], pl.UInt32)
    yield trimmed(pl.DataFrame([numbers, *(pl.Series(key, each, pl.String) for key, each in cells.items())]))


def _layout(rows: list[list[Any]], file: InputFile, table: Table, columns: Sequence[Column], request: bool) -> Layout:
    return best_layout(_top(rows, table, request), file, table, columns, request)


def _top(rows: list[list[Any]], table: Table, request: bool = False) -> list[Layout]:
    below = islice(enumerate(rows, 1), 0 if request else max(table.skip or 0, 0), None)
    filled = (
        Layout("", [_text(cell, ".").strip() for cell in row], number)
        for number, row in below
        if row.count("") < len(row)
    )
    return list(islice(filled, HEADER_SEARCH_LINES))


def _read_sheet(file: InputFile, table: Table, request: bool = False) -> tuple[str, list[list[Any]]]:
    """Return the name and rows of `table.sheet`, or else of the first sheet. A request's workbook may lack it."""
    with _opened(file) as workbook:
        named = next((name for name in workbook.sheet_names if name.casefold() == (table.sheet or "").casefold()), None)
        if table.sheet and not (named or request):
            raise UserError(f"{file.path} has no sheet '{table.sheet}'. {suggest(table.sheet, workbook.sheet_names)}")
        sheet = workbook.get_sheet_by_name(
            named or (sheet_names(file) or workbook.sheet_names)[0], load_merged_cells=False
        )
        return sheet.name, sheet.to_python(skip_empty_area=False)


@contextmanager
def _opened(file: InputFile) -> Iterator["CalamineWorkbook"]:
    from python_calamine import CalamineError, load_workbook

    try:
        with file.content.open("rb") as content:
            yield load_workbook(content)
    except CalamineError as error:
        raise UserError(f"{file.path} is a damaged workbook, or has a password ({error}). Save it anew.") from None


def _text(cell: object, decimal: str) -> str:
    if isinstance(cell, float):
        return str(int(cell)) if cell.is_integer() and abs(cell) < 2**63 else str(cell).replace(".", decimal)
    return str(cell).lower() if isinstance(cell, bool) else str(cell)
