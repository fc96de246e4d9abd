"""Saves dataclasses of arrays as safetensors. Nothing is pickled: the type hints say what to rebuild."""

import json
import os
from collections.abc import Callable, Sequence
from dataclasses import fields, is_dataclass
from pathlib import Path
from types import NoneType, UnionType
from typing import Any, TypeAliasType, get_args, get_origin, get_type_hints

import numpy as np
from safetensors import safe_open
from safetensors.numpy import save_file
from scipy.sparse import csr_array

from thawline.warehouse.dataset import Array, is_compact
from thawline.warehouse.growing import SPARE_SHARE, first_rows

STORED_AS = "stored_as"  # in a field's metadata: the name that a released format has for it, or None for no storing
FEWEST_BYTES_MAPPED = 1_000_000  # since each mapping holds a file descriptor
# Changes an earlier format's layout, and the arrays that it names, in place.
type Upgrade = Callable[[dict[str, Any], dict[str, Array]], None]


def save_arrays(record: object, path: Path) -> None:
    """An array that several parts share is saved once."""
    arrays: dict[str, Array] = {}
    names: dict[int, str] = {}

    def outline(value: Any, name: str) -> Any:
        if isinstance(value, np.ndarray) and is_compact(value):
            arrays[name] = value[:1].copy()
            return {"repeated": name, "length": len(value)}
        if isinstance(value, np.ndarray):
            if names.setdefault(id(value), name) == name:
                arrays[name] = np.require(value, requirements="C")
            return names[id(value)]
        if isinstance(value, csr_array):
            parts = {"data": value.data, "indices": value.indices, "indptr": value.indptr}
            return outline(parts, name) | {"shape": [int(size) for size in value.shape]}
        if is_dataclass(value):
            value = {stored: getattr(value, name) for stored, name in _names(value).items()}
        if isinstance(value, dict):
            return {key: outline(part, f"{name}/{key}") for key, part in value.items()}
        return value

    layout = json.dumps(outline(record, ""))
    path.touch()
    usual = path.stat().st_mode
    save_file(arrays, path, metadata={"layout": layout})
    path.chmod(usual)  # the library's files are for their owner alone, and a server may run as another user
    arrays.clear()  # a function that calls itself, and all that it holds, lasts until the next collection


def load_arrays[T](kind: type[T], path: Path, upgrades: Sequence[Upgrade] = ()) -> T:
    """Large arrays are mapped from the file, so that processes which load the same one share its memory."""
    layout, arrays = _read(path)
    for upgrade in upgrades:
        upgrade(layout, arrays)

    def rebuild(hint: Any, saved: Any) -> Any:
        if saved is None:
            return None
        if isinstance(hint, UnionType):
            return rebuild(next(option for option in get_args(hint) if option is not NoneType), saved)
        if hint is Array:
            is_repeated = isinstance(saved, dict)
            return np.broadcast_to(arrays[saved["repeated"]], saved["length"]) if is_repeated else arrays[saved]
        if isinstance(hint, TypeAliasType):
            return rebuild(hint.__value__, saved)
        if hint is csr_array:
            return csr_array(
                tuple(arrays[saved[part]] for part in ("data", "indices", "indptr")), tuple(saved["shape"])
            )
        if get_origin(hint) is dict:
            return {key: rebuild(get_args(hint)[1], part) for key, part in saved.items()}
        if isinstance(hint, type) and is_dataclass(hint):
            hints, names = get_type_hints(hint), _names(hint)
            return hint(**{names[key]: rebuild(hints[names[key]], part) for key, part in saved.items()})
        return tuple(saved) if get_origin(hint) is tuple else saved

    record: T = rebuild(kind, layout)
    arrays.clear()
    return record


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    with safe_open(path, "numpy") as file, path.open("rb") as raw:
        header = json.loads(raw.read(int.from_bytes(raw.read(8), "little")))
        body, size, arrays = raw.tell(), raw.seek(0, os.SEEK_END), {}
        for name in file.offset_keys():
            (start, end), shape = header[name]["data_offsets"], header[name]["shape"]
            if end - start < FEWEST_BYTES_MAPPED:
                arrays[name] = file.get_tensor(name)
                continue
            # Writes to such a mapping are private, so what follows an array in the file is its room to grow.
            room = min(shape[0] // SPARE_SHARE, (size - body - end) // ((end - start) // shape[0]))
            rows = np.memmap(raw, file.get_slice(name)[:1].dtype, "c", body + start, (shape[0] + room, *shape[1:]))
            arrays[name] = first_rows(rows, shape[0])
        return json.loads(file.metadata()["layout"]), arrays


def _names(record: Any) -> dict[str, str]:
    names = {field.metadata.get(STORED_AS, field.name): field.name for field in fields(record)}
    return {stored: name for stored, name in names.items() if stored}
