"""Writes results as CSV or Parquet."""

from collections.abc import Collection
from pathlib import Path

import polars as pl

from thawline.warehouse.errors import UserError
from thawline.warehouse.storage.home import replacing

ID_COLUMNS = ("user", "item", "similar", "because_item", "neighbour", "head", "tail", "entity")


def to_csv(frame: pl.DataFrame, exact: Collection[str] = ID_COLUMNS, *, has_header: bool = True) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe. IDs stay exactly as given."""
    nested = [name for name, kind in frame.schema.items() if kind.is_nested() or kind in (pl.Duration, pl.Binary)]
    frame = frame.with_columns(
        pl.Series(name, [None if cell is None else str(cell) for cell in frame[name].to_list()], pl.String)
        for name in nested
    )
    text = [name for name, kind in frame.schema.items() if kind in (pl.String, pl.Enum, pl.Categorical)]
    guarded = (frame[name].cast(pl.String).str.replace(r"^([=+\-@\t\r])", "'$1") for name in text if name not in exact)
    return frame.with_columns(guarded).write_csv(include_header=has_header)


def check_destination(path: Path, suffixes: Collection[str] = (".csv", ".parquet")) -> None:
    if path.suffix.lower() not in suffixes:
        raise UserError(f"--out must end in {' or '.join(suffixes)}, and {path} does not.")
    if not path.parent.is_dir() or path.is_dir():
        raise UserError(f"--out must name a file in a folder that exists, and {path} does not.")


def write_file(frame: pl.DataFrame, path: Path) -> None:
    with replacing(path) as draft:
        if path.suffix.lower() == ".parquet":
            frame.write_parquet(draft)
        else:
            draft.write_text(to_csv(frame), encoding="utf-8", newline="")
