"""Numbers as people write them: with a decimal point or comma, and perhaps with grouped thousands."""

import polars as pl

from thawline.warehouse.readers.cells import Cells
from thawline.warehouse.schema import DECIMAL_COMMA, DECIMAL_POINT

_MISSING = ["na", "n/a", "#n/a", "nan", "null", "none", "-", "\\n"]
_WITH_POINT = r"^[+-]?(\d*|[1-9]\d{0,2}(,\d{2,3})*,\d{3})(\.\d*)?([eE][+-]?\d+)?$"
_WITH_COMMA = r"^[+-]?(\d*|[1-9]\d{0,2}(\.\d{3})+)(,\d*)?([eE][+-]?\d+)?$"


def is_filled(text: pl.Series) -> pl.Series:
    """Whether each cell of a number column claims to hold a number: `NA` and its like do not."""
    return (~text.cast(pl.String).str.to_lowercase().is_in(_MISSING)).fill_null(False)


def parse_numbers(cells: Cells, key: str, decimal: str | None) -> pl.Series:
    """Finite floats, and null for every other cell. Without `decimal`, the column's own cells settle it."""
    text = cells.frame[key].cast(pl.String)
    numbers, decimal = text.cast(pl.Float64, strict=False), decimal or cells.get_decimal(key)
    if decimal == "," or cells.carries(key, "not all plain", numbers.null_count() - text.null_count()):
        with_point, with_comma = _parse_with_both_marks(text)
        decimal = decimal or _settle_decimal(cells, key, with_point, with_comma)
        numbers = with_comma.fill_null(with_point) if decimal == "," else with_point.fill_null(with_comma)
    return _where(numbers.is_finite(), numbers)


def convert_to_numbers(text: pl.Series, decimal: str | None) -> pl.Series:
    """Return `text` as floats, with null for other values. If `decimal` is None, only plain numbers are accepted."""
    if decimal is None:
        return text.cast(pl.Float64, strict=False)
    with_point, with_comma = _parse_with_both_marks(text)
    numbers = with_comma.fill_null(with_point) if decimal == "," else with_point.fill_null(with_comma)
    return numbers.alias(text.name)


def vote_on_decimal(cells: Cells, key: str) -> None:
    """Cast the votes on the decimal mark of a column that is stored as text."""
    text = cells.frame[key]
    if text.dtype == pl.String and text.str.contains(r"\d,\d").any():
        _count_decimal_votes(cells, key, *_parse_with_both_marks(text))


def _parse_with_both_marks(text: pl.Series) -> tuple[pl.Series, pl.Series]:
    text = text.str.replace(r"\s*\p{Currency_Symbol}\s*", "")
    text = text.str.replace_all(r"(\d)[\s'’](\d{3})", "${1}${2}").str.replace("−", "-")
    with_point = _where(text.str.contains(_WITH_POINT), text.str.replace_all(",", "", literal=True))
    with_comma = _where(text.str.contains(_WITH_COMMA), text.str.replace_all(r"\.", "").str.replace(",", "."))
    return with_point, with_comma


def _count_decimal_votes(cells: Cells, key: str, with_point: pl.Series, with_comma: pl.Series) -> tuple[bool, bool]:
    """Return whether some value is valid only with a decimal point, and whether some is only with a comma."""
    return (
        cells.carries(key, DECIMAL_POINT, (with_point.is_not_null() & with_comma.is_null()).sum()),
        cells.carries(key, DECIMAL_COMMA, (with_comma.is_not_null() & with_point.is_null()).sum()),
    )


def _settle_decimal(cells: Cells, key: str, with_point: pl.Series, with_comma: pl.Series) -> str:
    only_point, only_comma = _count_decimal_votes(cells, key, with_point, with_comma)
    if only_point != only_comma:
        return "," if only_comma else "."
    ambiguous = with_point != with_comma
    if not only_comma:  # 1.234 among numbers with no comma anywhere is not in doubt
        ambiguous &= cells.frame[key].cast(pl.String).str.contains(",", literal=True)
    if ambiguous.any():
        raise cells.error_at(key, ambiguous, 'could be a fraction or thousands. Set `decimal` to "," or ".".')
    return "."


def _where(valid: pl.Series, values: pl.Series) -> pl.Series:
    return pl.select(pl.when(valid).then(values.cast(pl.Float64, strict=False))).to_series()
