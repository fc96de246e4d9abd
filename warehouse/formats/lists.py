"""Cells that hold lists: as a format has them, or written out as Python, JSON or PostgreSQL write them."""

import ast
import json
from contextlib import suppress

import polars as pl

# Comes before each element of a native list, whose elements may hold the table's own list separator.
LIST_MARK = "\x1f"

_QUOTED = r"""u?'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_BARE = r"""[^\s,'"\[\]{}:][^,"\[\]{}:]*"""
_ELEMENTS = rf"(?:\s*(?:{_QUOTED}|{_BARE})\s*,?)*\s*"
WRITTEN_LIST = rf"^(?:\[{_ELEMENTS}\]|\{{{_ELEMENTS}\}})$"
_NOTHING = ["", "None", "null", "NULL", "nan"]


def as_lists(text: pl.Series, separator: str | None) -> pl.Series:
    """Trimmed, with no empty elements, and null for an empty list. Without a separator, other text is one element."""
    cell = pl.first()
    by = pl.when(cell.str.starts_with(LIST_MARK)).then(pl.lit(LIST_MARK)).otherwise(pl.lit(separator or LIST_MARK))
    elements = text.to_frame("cell").select(cell.str.split(by)).to_series()
    if (is_written := text.str.contains(WRITTEN_LIST).fill_null(False)).any():
        tokens = text.str.slice(1).str.head(-1).str.extract_all(f"{_QUOTED}|{_BARE}")
        unquoted = {token: _unquoted(token) for token in tokens.filter(is_written).explode().drop_nulls().unique()}
        written = tokens.list.eval(pl.element().replace(unquoted)) if unquoted else tokens
        elements = written.zip_with(is_written, elements)
    tidy = cell.list.eval(pl.element().str.strip_chars()).list.filter(pl.element() != "")
    return elements.to_frame("cell").select(tidy).select(pl.when(cell.list.len() > 0).then(cell)).to_series()


def as_json(text: pl.Series) -> pl.Series:
    """pandas saves a dictionary as Python writes it."""
    in_python = text.filter(text.str.contains(r"^\[?\s*\{\s*u?'").fill_null(False)).unique()
    return (
        text.replace({cell: json.dumps(_literal(cell), default=str) for cell in in_python}) if len(in_python) else text
    )


def _unquoted(token: str) -> str:
    if not token.startswith(("'", '"', "u'")):
        return "" if token.strip() in _NOTHING else token
    if "\\" not in token:
        return token.removeprefix("u")[1:-1]
    with suppress(ValueError):
        return str(json.loads(token)).encode(errors="replace").decode()
    return str(_literal(token) or token[1:-1]).encode(errors="replace").decode()


def _literal(text: str) -> object:
    with suppress(ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return ast.literal_eval(text)
    return None
