"""The places that a table is read from. Each hands over files, so that one set of readers serves them all."""

from pathlib import Path

from thawline.warehouse.addresses import POSTGRESQL, S3, scheme_of
from thawline.warehouse.origins.base import Origin
from thawline.warehouse.origins.local import LocalFiles
from thawline.warehouse.schema import Table
from thawline.warehouse.servers import require_extra


def origin_of(table: Table, folder: Path) -> Origin:
    """`folder` is where relative paths count from."""
    scheme = scheme_of(table.path)
    if scheme == S3:
        require_extra("s3", "boto3", "Reading from S3")
        from thawline.warehouse.origins.s3 import S3Objects

        return S3Objects(table.path)
    if scheme == POSTGRESQL:
        require_extra("postgres", "psycopg", "Reading from PostgreSQL")
        from thawline.warehouse.origins.postgres import Query

        assert table.query
        return Query(table.path, table.query)
    return LocalFiles(table.path, folder)
