"""Hands the batch's tables to other systems. A reader there sees the old table or the new one, and never a part."""

import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath

import polars as pl

from thawline.serving.delivery.ownership import OWN_COLUMNS, not_ours
from thawline.serving.export import to_csv
from thawline.warehouse.addresses import POSTGRESQL, S3, scheme_of
from thawline.warehouse.servers import require_extra
from thawline.warehouse.storage.home import replacing

FORMATS = (".parquet", ".csv")
OWN_MARK = {"thawline": "batch"}  # in an object's metadata


def deliver(tables: Mapping[str, pl.LazyFrame], to: str, name: str) -> list[str]:
    """`tables` go by what is added to the name of the table or file. Returns where each went."""
    if scheme_of(to) == POSTGRESQL:
        require_extra("postgres", "psycopg", "Writing the batch to PostgreSQL")
        from thawline.serving.delivery.postgres import replace_tables

        replace_tables(to, {name + suffix: rows for suffix, rows in tables.items()})
        return [f"{name}{suffix} at {to}" for suffix in tables]
    files = {file_for(to, name, suffix): rows for suffix, rows in tables.items()}
    for address, rows in files.items():
        (_upload if scheme_of(to) == S3 else _save)(rows, address)
    return list(files)


def file_for(to: str, name: str, suffix: str = "") -> str:
    extension = PurePosixPath(to).suffix
    is_file = extension.lower() in FORMATS
    return f"{to.removesuffix(extension)}{suffix}{extension}" if is_file else f"{to.rstrip('/')}/{name}{suffix}.parquet"


def _save(rows: pl.LazyFrame, address: str) -> None:
    path, columns = Path(address), list[str]()
    if path.exists() and path.stat().st_size:
        with suppress(pl.exceptions.PolarsError):
            columns = (
                (pl.scan_parquet if path.suffix.lower() == ".parquet" else pl.scan_csv)(path, glob=False)
                .collect_schema()
                .names()
            )
        if not set(columns) >= OWN_COLUMNS:
            raise not_ours(address)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as draft:
        _write(rows, draft)


def _upload(rows: pl.LazyFrame, address: str) -> None:
    require_extra("s3", "boto3", "Writing the batch to S3")
    from thawline.warehouse.origins.s3 import s3_client

    bucket, _, key = address.removeprefix("s3://").partition("/")
    with tempfile.TemporaryDirectory() as scratch, s3_client(address, "write") as client:
        try:
            metadata = client.head_object(Bucket=bucket, Key=key)["Metadata"]
        except client.exceptions.ClientError as error:
            if error.response["ResponseMetadata"]["HTTPStatusCode"] != 404:  # only this proves that the key is unused
                raise
        else:
            if not OWN_MARK.items() <= {(name.lower(), value) for name, value in metadata.items()}:
                raise not_ours(address)
        _write(rows, path := Path(scratch, f"table{PurePosixPath(key).suffix}"))
        with path.open("rb") as file:
            client.upload_fileobj(file, bucket, key, {"Metadata": OWN_MARK})


def _write(rows: pl.LazyFrame, path: Path) -> None:
    if path.suffix.lower() == ".parquet":
        rows.sink_parquet(path)
        return
    batches: Iterable[pl.DataFrame] = rows.collect_batches()
    with path.open("w", encoding="utf-8", newline="") as file:
        file.write(to_csv(rows.clear().collect()))
        file.writelines(to_csv(each, has_header=False) for each in batches)
