"""JSON Lines, one array of objects, or one object, as the text that a CSV file of the same table would hold."""

import codecs
import json
from collections import deque
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial

import duckdb
import polars as pl

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.columns import Column, HeaderIndex, locate
from thawline.warehouse.formats.files import MAX_LINE, InputFile
from thawline.warehouse.formats.frames import trimmed
from thawline.warehouse.formats.lists import LIST_MARK, as_json
from thawline.warehouse.formats.nested import Steps, fields_of, misshapen, steps_of, transforms, unnested
from thawline.warehouse.schema import Table
from thawline.warehouse.sql import batches_of, evaluate, sql_path

FIRST_OBJECTS = 2_000  # whose keys are looked at before all others'
LARGEST_OBJECT = 250_000_000  # bytes, in a file that is one object

_ONLY_OBJECTS = "if(starts_with(json, '{'), json, error('not an object'))"
_DECODED = f"""if(starts_with(cell, '"'), cell ->> '$',
    nullif('{LIST_MARK}' || array_to_string(json_extract_string(cell, '$[*]'), '{LIST_MARK}'), '{LIST_MARK}'))"""


def read_json(file: InputFile, table: Table, columns: Sequence[Column], request: bool) -> Iterator[pl.DataFrame]:
    with _objects(file, table.encoding) as objects:
        known = _fields(f"(FROM {objects} LIMIT {FIRST_OBJECTS})")
        if not all(map(HeaderIndex(list(known)).find, columns)):
            known = _fields(objects)
        if not known:
            if not request:
                raise UserError(f"{file.path} is empty.")
            yield pl.DataFrame(schema={column.key: pl.String for column in columns}).with_row_index("row")
            return
        known |= _in_empty_arrays(columns, known)
        steps = list(known.values())
        fields = {key: steps[position] for key, position in locate(columns, list(known), file.path).items()}
        records, owners = transforms(_ONLY_OBJECTS, fields)
        ids, taken = [column.key for column in columns if column.is_id and column.key in fields], 0
        for batch in batches_of(f"SELECT {', '.join([*records, misshapen('json', fields, ids)])} FROM {objects}"):
            roots = {key: pl.Series(batch.column(number)) for key, number in owners.items()}
            cells = unnested(
                roots, fields, ids, partial(json_cells, decimal=table.decimal), len(batch), pl.Series(batch.columns[-1])
            )
            yield trimmed(cells).with_columns(pl.col("row") + taken + 1)
            taken += len(batch)


def json_header(file: InputFile, table: Table, columns: Sequence[Column], request: bool) -> list[str]:
    with _objects(file, table.encoding) as objects:
        return list(_fields(objects))


def fields_in_text(text: pl.Series, fields: Mapping[str, Steps], ids: Collection[str], table: Table) -> pl.DataFrame:
    """As `unnested`, for a column of any format whose cells are JSON. A cell that is not has no fields."""
    records, owners = transforms("cell", fields)
    cells, is_misshapen = as_json(text).to_frame("cell"), None
    read = [evaluate(f"TRY({record})", cells) for record in records]
    if any(None in fields[key] for key in ids):
        is_misshapen = evaluate(
            f"CASE WHEN json_valid(cell) THEN {misshapen('cell', fields, ids)} ELSE cell IS NOT NULL END", cells
        )
    roots = {key: read[number] for key, number in owners.items()}
    return trimmed(unnested(roots, fields, ids, partial(json_cells, decimal=table.decimal), len(text), is_misshapen))


def json_cells(values: pl.Series, decimal: str | None) -> pl.Series:
    """From each value as JSON text. Most columns hold only plain strings, or only integers."""
    text = values.cast(pl.String)
    is_string, has_escape = text.str.starts_with('"'), text.str.contains("\\", literal=True)
    if is_string.all() and not has_escape.any():
        return text.str.strip_chars('"')
    if not text.str.contains(r"[^\d-]").any():
        return text
    # pandas turns integers with gaps into floats.
    numbers = text.replace("NaN", None).str.replace(r"\.0+$", "").str.replace(".", decimal or ".", literal=True)
    cells = text.str.strip_chars('"').zip_with(is_string, text.zip_with(text.str.starts_with("{"), numbers))
    if len(coded := ((is_string & has_escape) | text.str.starts_with("[")).arg_true()):
        cells.scatter(coded, evaluate(_DECODED, text.gather(coded).to_frame("cell")))
    return cells


@contextmanager
def _objects(file: InputFile, encoding: str) -> Iterator[str]:
    """SQL for the file's objects. DuckDB reads only UTF-8 that has no byte order mark."""
    path, copy = file.content, file.scratch / "utf8.json"
    if file.first_bytes.startswith(codecs.BOM_UTF8) or encoding.lower().replace("-", "") != "utf8":
        with copy.open("w", encoding="utf-8") as text:
            text.writelines(file.lines(encoding, LARGEST_OBJECT))
        path = copy
    with path.open("rb") as content:
        first = next(filter(bytes.strip, iter(partial(content.readline, MAX_LINE), b"")), b"").strip()
    is_one_object = first.startswith(b"{") and not first.endswith(b"}")
    largest = max(2**24, min(path.stat().st_size + 1, LARGEST_OBJECT) * is_one_object)
    options = (
        f"format = 'auto', compression = 'uncompressed', hive_partitioning = false, maximum_object_size = {largest}"
    )
    try:
        yield f"read_json_objects({sql_path(path)}, {options})"
    except (duckdb.InvalidInputException, OSError):
        raise UserError(
            f"{file.path}, line {_first_bad_line(file, encoding)}: expected one JSON object a line."
        ) from None


def _fields(objects: str) -> dict[str, Steps]:
    found = batches_of(f"SELECT DISTINCT json_structure({_ONLY_OBJECTS}) FROM {objects} ORDER BY 1")
    return fields_of(json.loads(shape) for batch in found for shape in batch.column(0).to_pylist())


def _in_empty_arrays(columns: Sequence[Column], known: Mapping[str, Steps]) -> dict[str, Steps]:
    """On a quiet day no array has an element, so nothing shows what fields its elements have."""
    arrays = {name: name.partition("[].")[0] for name in (each.names[0] for each in columns) if "[]." in name}
    return {
        name: steps_of(name)
        for name, array in arrays.items()
        if f"{array}[]" in known and not any(each.startswith(f"{array}[].") for each in known)
    }


def _first_bad_line(file: InputFile, encoding: str) -> int:
    deque(file.lines(encoding), maxlen=0)  # raises if the bytes or the length of a line are the cause
    for number, line in enumerate(file.lines(encoding), start=1):
        with suppress(ValueError, RecursionError):
            if not line.strip() or isinstance(json.loads(line), dict):
                continue
        return number
    return 1
