"""Objects in S3, or in a server that speaks its protocol. boto3 finds the credentials and the endpoint."""

import itertools
import re
import shutil
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal
from urllib.parse import urlparse

import boto3
from botocore.config import Config
from botocore.exceptions import BotoCoreError, ClientError, NoCredentialsError, ParamValidationError

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.files import MAX_FILES, refuse_if_too_large, refuse_if_too_many, short_names
from thawline.warehouse.formats.table_formats import (
    find_table_roots,
    list_prefixes,
    probe_table_roots,
    require_outside_tables,
)
from thawline.warehouse.origins.base import Delivery
from thawline.warehouse.servers import ServerError, safe_line

if TYPE_CHECKING:
    from mypy_boto3_s3 import S3Client

DOWNLOADS_AT_ONCE, TRIES = 8, 4
PAGE_SIZE = 1_000  # keys in one response to a listing
_HIDDEN = (".", "_")  # as Spark's _SUCCESS and _temporary/ are


@dataclass(frozen=True)
class _Object:
    key: str
    etag: str
    size: int
    modified_at: float  # in seconds since 1970


class S3Objects:
    def __init__(self, address: str) -> None:
        self.address = address
        self.bucket, _, self.pattern = address.removeprefix("s3://").partition("/")

    def stamps(self) -> list[object]:
        return [(each.key, each.etag) for each in self._list()]

    def deliver(self, scratch: Path) -> Delivery:
        objects = self._list()
        refuse_if_too_large(f"s3://{self.bucket}/{objects[0].key}", [each.size for each in objects])

        named = dict(zip(short_names([local_path(scratch, each.key) for each in objects]), objects, strict=True))

        def fetch(names: Sequence[str]) -> list[Path]:
            with s3_client(self.address) as client, ThreadPoolExecutor(DOWNLOADS_AT_ONCE) as pool:
                return list(pool.map(partial(self._download, client, scratch), map(named.__getitem__, names)))

        digests = {name: f"{each.etag} {each.size}" for name, each in named.items()}
        return Delivery(digests, fetch, (scratch, f"s3://{self.bucket}"), max(each.modified_at for each in objects))

    def _list(self) -> list[_Object]:
        """The object of that very name, else all that the glob matches or that lie under the prefix."""
        stem = re.split(r"[*?[]", self.pattern)[0]
        folder = f"{self.pattern.removesuffix('/')}/" if self.pattern else ""
        with s3_client(self.address) as client:
            first = next(self._starting_with(client, self.pattern), None)
            prefix, glob = (folder, f"{folder}**") if stem == self.pattern else (stem, self.pattern)
            found = [first] if first and first.key == self.pattern else []
            # The listing below shows the logs of tables under the prefix, but not of those that enclose it.
            enclosing_prefixes = list_prefixes(self.pattern if found else prefix)
            table_roots = probe_table_roots(enclosing_prefixes, partial(self._list_first_page, client))
            for candidate in () if found else self._starting_with(client, prefix):
                table_roots |= find_table_roots([candidate.key])
                if _matches(candidate.key.split("/"), glob.split("/")):
                    found.append(candidate)
                if len(found) > MAX_FILES:
                    break
        require_outside_tables((each.key for each in found), table_roots, f"s3://{self.bucket}/")
        if not found:
            raise UserError(f"No object matches '{self.address}'. Check `path`.")
        refuse_if_too_many(self.address, len(found))
        found = [each for each in found if each.size] or found  # empty parts, and Hadoop's markers of folders
        return sorted(found, key=lambda each: each.key)

    def _list_first_page(self, client: "S3Client", prefix: str) -> list[str]:
        """Return the first keys under `prefix`, or none if the credentials may list only other prefixes."""
        try:
            return [each.key for each in itertools.islice(self._starting_with(client, prefix), PAGE_SIZE)]
        except ClientError as error:
            if error.response.get("Error", {}).get("Code") != "AccessDenied":
                raise
            return []

    def _starting_with(self, client: "S3Client", prefix: str) -> Iterator[_Object]:
        for page in client.get_paginator("list_objects_v2").paginate(Bucket=self.bucket, Prefix=prefix):
            for each in page.get("Contents", []):
                if not each["Key"].endswith("/"):  # the marker of a folder
                    yield _Object(each["Key"], each["ETag"], each["Size"], each["LastModified"].timestamp())

    def _download(self, client: "S3Client", scratch: Path, wanted: _Object) -> Path:
        """Only the content that was listed, since the snapshot is named after its ETag."""
        path = local_path(scratch, wanted.key)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(exist_ok=False)
        for tries_left in reversed(range(TRIES)):  # boto3 retries a request, but not a reply that breaks off
            body = client.get_object(Bucket=self.bucket, Key=wanted.key, IfMatch=wanted.etag)["Body"]
            try:
                with closing(body), path.open("wb") as file:
                    shutil.copyfileobj(body, file)
                break
            except BotoCoreError:
                if not tries_left:
                    raise
        return path


@contextmanager
def s3_client(address: str, verb: Literal["read", "write"] = "read") -> Iterator["S3Client"]:
    """Its failures name the address, and the cause by its code alone: the server's own words may quote the request."""
    failed, setting = f"Cannot {verb} {address}", "path" if verb == "read" else "batch.to"
    needs = "list and read" if verb == "read" else "list, read and write"
    check_keys = f"Check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, and that they may {needs} it."
    try:
        with closing(_create_client()) as client:
            yield client
    except ClientError as error:
        code = error.response.get("Error", {}).get("Code")
        if code == "NoSuchBucket":
            raise UserError(f"{failed}: there is no such bucket. Check `{setting}`.") from None
        if code in ("PreconditionFailed", "NoSuchKey"):
            raise ServerError(f"{address} changed while it was being read. Run again.") from None
        is_denied = error.response["ResponseMetadata"]["HTTPStatusCode"] in (401, 403)
        raise ServerError(f"{failed}: the server answered {code}. {check_keys * is_denied}".strip()) from None
    except ParamValidationError:
        raise UserError(f"'{address}' names no bucket. Write s3://BUCKET/KEY.") from None
    except NoCredentialsError:
        raise ServerError(f"{failed}: there are no credentials. {check_keys}") from None
    except (BotoCoreError, ValueError) as error:  # a malformed endpoint is a ValueError
        raise ServerError(f"{failed}: {safe_line(error)}.") from None


def _create_client() -> "S3Client":
    """Create a client. Outside AWS it sends checksums only where S3 requires them, since some stores reject others."""
    session = boto3.Session()
    client = session.client("s3")
    if re.search(r"\.(amazonaws\.com(\.cn)?|api\.aws)$", urlparse(client.meta.endpoint_url).hostname or ""):
        return client
    client.close()
    config = Config(request_checksum_calculation="when_required", response_checksum_validation="when_required")
    return session.client("s3", config=config)


def local_path(folder: Path, key: str) -> Path:
    """Always inside the folder: in a key, `..` and an empty name are names like any other."""
    return folder.joinpath(*(f"%{name}" if name in ("", ".", "..") else name for name in key.split("/")))


def _matches(names: Sequence[str], globs: Sequence[str]) -> bool:
    """As on disk, `*` stays within one folder, `**` spans any number, and neither finds a hidden name."""
    if not names or not globs:
        return not names and list(globs) in ([], ["**"])
    is_hidden = names[0].startswith(_HIDDEN) and not globs[0].startswith(_HIDDEN)
    if globs[0] == "**":
        return _matches(names, globs[1:]) or (not is_hidden and _matches(names[1:], globs))
    return not is_hidden and fnmatchcase(names[0], globs[0]) and _matches(names[1:], globs[1:])
