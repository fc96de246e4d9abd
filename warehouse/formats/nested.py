"""Nested fields as columns: `context.user_id` reaches into a record, and `items[].sku` into an array."""

import json
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any

import numpy as np
import polars as pl

from thawline.warehouse.formats.lists import LIST_MARK
from thawline.warehouse.sql import quote_text

MOST_FIELDS, DEEPEST = 300, 8  # a record with more fields is a table of its own, keyed by data

type Steps = tuple[str | None, ...]  # keys, and None for each element of an array
type Leaf = Callable[[pl.Series], pl.Series]  # from a field's values to cells


def name_of(steps: Steps) -> str:
    return "".join("[]" if step is None else f".{step}" for step in steps)[1:]


def steps_of(name: str) -> Steps:
    return tuple(None if step == "[]" else step for step in re.findall(r"\[\]|(?:(?!\[\])[^.])+", name))


def shape_of(kind: pl.DataType | Any) -> object:
    """As JSON would have it."""
    if isinstance(kind, pl.Struct):
        return {field.name: shape_of(field.dtype) for field in kind.fields}
    return [shape_of(kind.inner)] if isinstance(kind, pl.List | pl.Array) else None


def fields_of(records: Iterable[Mapping[str, object]]) -> dict[str, Steps]:
    """Every field that any of the records has, by its name as a column. A key that has a dot of its own comes first."""
    found: dict[Steps, None] = {}

    def walk(steps: Steps, value: object) -> None:
        found[steps] = None
        if isinstance(value, dict) and len(value) <= MOST_FIELDS and len(steps) < DEEPEST:
            for key, inner in value.items():
                walk((*steps, key), inner)
        elif isinstance(value, list) and len(steps) < DEEPEST:
            for inner in value:
                walk((*steps, None), inner)

    for record in records:
        for key, value in record.items():
            walk((key,), value)
    names: dict[str, Steps] = {}
    for steps in sorted(found, key=lambda steps: len(steps) > 1):
        names.setdefault(name_of(steps), steps)
    return names


def unnested(
    roots: Mapping[str, pl.Series],
    fields: Mapping[str, Steps],
    ids: Collection[str],
    leaf: Leaf,
    count: int,
    is_misshapen: pl.Series | None = None,
) -> pl.DataFrame:
    """A column of cells for each field, from the record that `roots` has under its key, and `row`, counted from 0.

    Each element of an array that holds one of the `ids` makes a row. Any other array stays a list in one cell.
    A record that has something else in that array's place makes one row with no such ID, so that it is not lost unseen.
    """
    fewest = is_misshapen.to_numpy() if is_misshapen is not None and is_misshapen.any() else None
    rows, elements = np.arange(count), dict[Steps, np.ndarray]()  # for each such array, each row's element
    arrays = {
        steps[: end + 1]: key
        for key in ids
        for steps in [fields[key]]
        for end, step in enumerate(steps)
        if step is None
    }

    def values(key: str, steps: Steps) -> tuple[pl.Series, np.ndarray, Steps]:
        """As far as the records go, and the arrays that made rows. With each row's place there, and the steps left."""
        series, places = roots[key], rows
        for end, step in enumerate(steps):
            if step is not None:
                series = series.struct.unnest().get_column(step)
            elif steps[: end + 1] in elements:
                series, places = _flat(series)[0], elements[steps[: end + 1]]
                series = series if fewest is None else series.extend_constant(None, 1)
            else:
                return series, places, steps[end:]
        return series, places, ()

    for steps in sorted(arrays, key=len):
        series, places, _ = values(arrays[steps], steps)
        lengths = _flat(series)[1]
        sizes = lengths[places] if fewest is None else np.maximum(lengths[places], fewest[rows])
        kept = np.arange(len(rows)).repeat(sizes)
        own = np.arange(len(kept)) + ((lengths.cumsum() - lengths)[places] - sizes.cumsum() + sizes)[kept]
        if fewest is not None:
            own[lengths[places[kept]] == 0] = lengths.sum()
        rows, elements = rows[kept], {each: places[kept] for each, places in elements.items()} | {steps: own}

    columns = [pl.Series("row", rows, pl.UInt32)]
    for key, steps in fields.items():
        series, places, left = values(key, steps)
        cells = _cells(series, left, leaf)
        columns.append((cells.gather(places) if arrays else cells).alias(key))
    return pl.DataFrame(columns)


def _flat(arrays: pl.Series) -> tuple[pl.Series, np.ndarray]:
    """The elements, and each array's number of them."""
    arrays = arrays.arr.to_list() if isinstance(arrays.dtype, pl.Array) else arrays
    lengths = arrays.list.len().fill_null(0)
    return arrays.filter(lengths > 0).explode(), lengths.cast(pl.Int64).to_numpy()


def _cells(series: pl.Series, steps: Steps, leaf: Leaf) -> pl.Series:
    if not steps:
        return leaf(series)
    if steps[0] is not None:
        return _cells(series.struct.unnest().get_column(steps[0]), steps[1:], leaf)
    return as_list_cells(series, lambda elements: _cells(elements, steps[1:], leaf))


def as_list_cells(series: pl.Series, leaf: Leaf) -> pl.Series:
    """One cell for each array, with its elements' cells. Arrays within arrays are flattened."""
    flat, lengths = _flat(series)
    marked = LIST_MARK + leaf(flat).cast(pl.String).str.strip_prefix(LIST_MARK)
    owned = pl.DataFrame({"row": np.arange(len(series)).repeat(lengths), "cell": marked}).drop_nulls()
    joined = owned.group_by("row").agg(pl.col("cell").str.join(""))
    return pl.repeat(None, len(series), dtype=pl.String, eager=True).scatter(joined["row"], joined["cell"])


def transforms(source: str, fields: Mapping[str, Steps]) -> tuple[list[str], dict[str, int]]:
    """SQL for records that hold the fields of some JSON text, each as JSON, and which record has each key.

    One record does, unless a field lies within another.
    """
    groups, owners = list[list[Steps]](), {}
    for key, steps in fields.items():
        fits = (number for number, group in enumerate(groups) if not any(_clash(steps, each) for each in group))
        if (number := next(fits, len(groups))) == len(groups):
            groups.append([])
        groups[number].append(steps)
        owners[key] = number
    return [f"json_transform({source}, {quote_text(json.dumps(_structure(group)))})" for group in groups], owners


def misshapen(source: str, fields: Mapping[str, Steps], ids: Collection[str]) -> str:
    """SQL for whether some JSON text has a record or a string where an array of IDs belongs."""
    tests = ["false"]
    for keys in {steps[: steps.index(None)] for steps in map(fields.__getitem__, ids) if None in steps}:
        pointer = "".join("/" + str(key).replace("~", "~0").replace("/", "~1") for key in keys)
        start = f"{re.escape(json.dumps(keys[-1], ensure_ascii=False))}\\s*:" if keys else "^"
        hint = quote_text(start + r'\s*(\{|"[^"])')  # which is far quicker than parsing again
        kind = f"json_type({source}, {quote_text(pointer or '$')})"
        tests.append(f"CASE WHEN regexp_matches({source}, {hint}) THEN {kind} IN ('OBJECT', 'VARCHAR') END")
    return f"coalesce({' OR '.join(tests)}, false)"


def _clash(one: Steps, other: Steps) -> bool:
    """DuckDB's records cannot tell keys apart by case, nor be both a record and an array."""
    for ours, theirs in zip(one, other, strict=False):
        if ours != theirs:
            return ours is None or theirs is None or ours.lower() == theirs.lower()
    return one != other


def _structure(fields: list[Steps]) -> object:
    if not fields[0]:
        return "JSON"
    inner = {step: _structure([each[1:] for each in fields if each[0] == step]) for step, *_ in fields}
    return [inner[None]] if None in inner else inner
