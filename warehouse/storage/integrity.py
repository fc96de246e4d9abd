"""Detects the missing and truncated files of a snapshot, without reading its tables."""

import json
import os
from pathlib import Path

from thawline.warehouse.storage.home import read_json_or

MANIFEST = "manifest.json"
_PARQUET_MAGIC = b"PAR1"


def measure_files(directory: Path) -> dict[str, int]:
    """Return the size in bytes of each file under `directory`, by relative path."""
    files = filter(Path.is_file, directory.rglob("*"))
    return {path.relative_to(directory).as_posix(): path.stat().st_size for path in files}


def find_damaged_files(directory: Path) -> list[Path]:
    """Return the missing or truncated files of the snapshot in `directory`, or its manifest if that is one."""
    manifest = read_json_or(directory / MANIFEST, None)
    if manifest is None:
        return [directory / MANIFEST]
    sizes = manifest.get("files") or measure_files(directory)  # manifests up to format 2 have no list
    return [directory / name for name, size in sizes.items() if not _is_complete(directory / name, size)]


def _is_complete(path: Path, expected_size: int) -> bool:
    """An erasure rewrites Parquet and JSON files, so those are judged by their content instead of their size."""
    try:
        with path.open("rb") as file:
            if path.suffix == ".json":
                json.load(file)
                return True
            size = file.seek(0, os.SEEK_END)
            if path.suffix != ".parquet":
                return size >= expected_size
            file.seek(max(size - len(_PARQUET_MAGIC), 0))
            return size > len(_PARQUET_MAGIC) and file.read() == _PARQUET_MAGIC
    except (FileNotFoundError, ValueError):
        return False
