"""Telling a table's address on a server from a path on this machine. Light to import."""

import re
from pathlib import Path
from urllib.parse import quote, unquote

S3, POSTGRESQL = "s3", "postgresql"


def scheme_of(path: str) -> str | None:
    match = re.match(r"([A-Za-z][A-Za-z0-9+.-]*)://", path)
    return {"postgres": POSTGRESQL}.get(match[1], match[1]) if match else None


def build_sqlite_url(path: Path) -> str:
    """Return the SQLAlchemy URL of a SQLite file, as `URL.create` renders it, without the time to import SQLAlchemy."""
    return f"sqlite:///{quote(str(path), safe=' +/')}"


def check_address(path: str, key: str = "path") -> None:
    """An address is shown in messages and in Dagster, so it may hold no secret. A refused one is never quoted."""
    scheme, rest = scheme_of(path), path.partition("://")[2]
    if scheme not in (None, S3, POSTGRESQL):
        raise ValueError(f"{key} must be a file, a glob, s3://… or postgresql://…, and not {scheme}://…")
    if scheme == POSTGRESQL and re.search(r"^[^@]*:.*@|[?&]\w*(password|secret|_key)=", unquote(rest), re.I):
        raise ValueError(f"{key} must not hold a password. Take it out, and set PGPASSWORD or use a password file")
    if scheme == S3 and re.search(r"^[^/]*[:@]|[?&](X-Amz-|AWSAccessKeyId=)", rest, re.I):
        raise ValueError(
            f"{key} must be s3://BUCKET/KEY, with no keys or server in it. "
            "Set AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL instead"
        )
