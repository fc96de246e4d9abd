"""Typed frames and Parquet files, turned into the text that a CSV file of the same table would hold."""

from collections.abc import Iterator, Sequence

import polars as pl

from thawline.warehouse import sql
from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.columns import Column, locate
from thawline.warehouse.formats.files import InputFile
from thawline.warehouse.formats.nested import Steps, as_list_cells, fields_of, shape_of, unnested
from thawline.warehouse.schema import Table

FEW_ROWS = 100  # as in a request, for which handing work to threads takes longer than the work


def trimmed(cells: pl.DataFrame, keys: Sequence[str] | None = None) -> pl.DataFrame:
    """Text without its outer spaces, and null for an empty cell."""
    text = (pl.col(pl.String) if keys is None else pl.col(keys)).str.strip_chars()
    if cells.height <= FEW_ROWS:
        return cells.with_columns_seq(pl.when(text != "").then(text))
    return cells.with_columns(text.replace("", None))


def read_frame(
    frame: pl.DataFrame, table: Table, columns: Sequence[Column], place: object, first_row: int = 1
) -> pl.DataFrame:
    """Each row's number as `row`, and the columns that the frame has, by key, as trimmed text."""
    known = _fields(frame.schema)
    steps, decimal = list(known.values()), table.decimal or "."
    fields = {key: steps[position] for key, position in locate(columns, list(known), place).items()}

    def as_cells(series: pl.Series) -> pl.Series:
        try:
            return _as_cells(series, decimal, table.time_zone)
        except pl.exceptions.PolarsError:
            raise UserError(f"{place}: column '{series.name}' holds {series.dtype}, not text or numbers.") from None

    roots = {key: frame.get_column(str(own[0])) for key, own in fields.items()}
    if all(len(own) == 1 for own in fields.values()):  # as in nearly every request
        cells = pl.DataFrame([as_cells(series).alias(key) for key, series in roots.items()])
        return trimmed(cells).with_row_index("row", offset=first_row)
    ids = [column.key for column in columns if column.is_id and column.key in fields]
    cells = unnested(dict.fromkeys(fields, frame.to_struct()), fields, ids, as_cells, len(frame))
    return trimmed(cells).with_columns(pl.col("row") + first_row)


def frame_header(types: pl.Schema) -> list[str]:
    return list(_fields(types))


def _fields(types: pl.Schema) -> dict[str, Steps]:
    return fields_of([{name: shape_of(kind) for name, kind in types.items()}])


def _as_cells(series: pl.Series, decimal: str, time_zone: str | None) -> pl.Series:
    """Text, but for times, which stay as they are."""
    kind = series.dtype
    if isinstance(kind, pl.Datetime):
        is_local = time_zone and not kind.time_zone  # as text it is then read as a file's would be
        return series.cast(pl.String) if is_local else series.dt.convert_time_zone("UTC").dt.cast_time_unit("us")
    if isinstance(kind, pl.List | pl.Array):
        return as_list_cells(series, lambda elements: _as_cells(elements, ".", None))
    if kind == pl.Struct:
        return series.struct.json_encode()
    if (
        kind == pl.Binary
        and (series.bin.size() == 16).all()
        and series.bin.encode("hex").str.contains("^.{16}[89a-f]").all()
    ):
        return series.bin.encode("hex").str.replace(
            r"(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-"
        )  # UUIDs, by their variant
    if kind.is_float() or kind.is_decimal():
        # pandas turns integers with gaps into floats.
        text = series.cast(pl.String).replace("NaN", None).str.replace(r"\.0+$|(\.\d*[1-9])0+$", "$1")
        if kind.is_float() and (is_large := series.abs().is_between(1e15, 9e18) & text.str.contains("e")).any():
            text = series.cast(pl.Int64, strict=False).cast(pl.String).zip_with(is_large, text)
        return text.str.replace(".", decimal, literal=True)
    return series.cast(pl.String)


def parquet_header(file: InputFile) -> list[str]:
    return frame_header(_parquet_types(file))


def _parquet_types(file: InputFile) -> pl.Schema:
    try:
        return pl.scan_parquet(file.content, glob=False, hive_partitioning=False).collect_schema()
    except (pl.exceptions.PolarsError, OSError):
        raise UserError(f"{file.path} is empty, cut short, or not a Parquet file.") from None


def read_parquet(file: InputFile, table: Table, columns: Sequence[Column], request: bool) -> Iterator[pl.DataFrame]:
    types = _parquet_types(file)
    known = _fields(types)
    steps = list(known.values())
    roots = {steps[position][0] for position in locate(columns, list(known), file.path).values()}
    positions = [position for position, name in enumerate(types) if name in roots]
    try:
        rows = pl.scan_parquet(file.content, glob=False, hive_partitioning=False).select(pl.nth(positions))
        for start in range(0, max(rows.select(pl.len()).collect().item(), 1), sql.ROWS_A_BATCH):
            yield read_frame(rows.slice(start, sql.ROWS_A_BATCH).collect(), table, columns, file.path, start + 1)
    except (pl.exceptions.PolarsError, OSError) as error:
        raise UserError(f"{file.path} is a damaged Parquet file: {error}") from None
