"""The links of texts that were seen before, in one Parquet file."""

import hashlib
import importlib.metadata
import json
from contextlib import suppress
from pathlib import Path

import polars as pl

from thawline.warehouse.schema import LinkingSettings
from thawline.warehouse.storage.home import replacing
from thawline.warehouse.storage.snapshots import file_digests

LINK_FIELDS = pl.Schema({"start": pl.Int32, "end": pl.Int32, "span": pl.String})
LINK_FIELDS.update(entity=pl.String(), label=pl.String(), confidence=pl.Float64())
LINKED_TEXTS = pl.Schema({"text": pl.String(), **LINK_FIELDS})  # a text with no links has one row of nulls
_STAMP = "thawline_linker"


def stamp_of(base: Path, settings: LinkingSettings) -> str:
    """Changes with anything that can change a text's links."""
    files = [base / "aliases.parquet", base / "entities.parquet", *sorted(Path(__file__).parent.glob("*.py"))]
    packages = ["spacy"]
    if settings.model and Path(settings.model).is_dir():
        files += sorted(path for path in Path(settings.model).rglob("*") if path.is_file())
    elif settings.model:
        packages.append(settings.model)
    versions = [each.version for name in packages for each in importlib.metadata.distributions(name=name)]
    described = [file_digests(files), versions, settings.model, settings.confidence]
    return hashlib.sha256(json.dumps(described).encode()).hexdigest()


def read_cache(path: Path, stamp: str) -> pl.DataFrame:
    """A cache that is missing, damaged or out of date is an empty one."""
    with suppress(OSError, pl.exceptions.PolarsError), path.open("rb") as file:
        if pl.read_parquet_metadata(file).get(_STAMP) == stamp:
            return pl.read_parquet(path, glob=False, hive_partitioning=False)
    return pl.DataFrame(schema=LINKED_TEXTS)


def write_cache(path: Path, stamp: str, linked: pl.DataFrame) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        linked.write_parquet(draft, metadata={_STAMP: stamp})
