"""Writes a Parquet file a batch at a time."""

from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Self

import polars as pl
import pyarrow.parquet

_RARELY_REPEATED = ("user", "time", "cells", "neighbour", "proximity")  # a dictionary would only slow these


class ParquetFile:
    """A thread of its own writes each batch, while the next is being made."""

    def __init__(self, path: Path, *, is_published: bool = False) -> None:
        """A file that other programs read gets statistics and stronger compression, which take time."""
        self.options = {"compression": "zstd"} if is_published else {"write_statistics": False}
        self.path, self.thread = path, ThreadPoolExecutor(1)
        self.file: pyarrow.parquet.ParquetWriter | None = None
        self.pending: Future[None] | None = None

    def __enter__(self) -> Self:
        return self

    def write(self, rows: pl.DataFrame) -> None:
        table = rows.to_arrow()
        self._wait()
        repetitive = [name for name in rows.columns if name not in _RARELY_REPEATED]
        self.file = self.file or pyarrow.parquet.ParquetWriter(
            self.path, table.schema, use_dictionary=repetitive, write_batch_size=65_536, **self.options
        )
        self.pending = self.thread.submit(self.file.write_table, table)

    def __exit__(self, *_: object) -> None:
        with self.thread:
            self._wait()
        if self.file:
            self.file.close()

    def _wait(self) -> None:
        if self.pending:
            self.pending.result()
