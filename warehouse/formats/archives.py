"""Compressed files and ZIP archives. They are unpacked as a stream, and never past a limit."""

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath
from typing import IO, Any

import pyarrow

from thawline.warehouse.errors import UserError, suggest
from thawline.warehouse.formats.table_formats import find_table_roots, require_outside_tables

ZIP, OLD_WORKBOOK = b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
SUFFIXES = (".gz", ".bz2", ".xz", ".zst", ".zstd")
DAMAGE = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, RuntimeError)  # the last for a password
MOST_GROWTH, FEWEST_BYTES_REFUSED = 300, 200_000_000  # tables shrink some 5 to 50 times
_STREAMS: dict[tuple[bytes, ...], Any] = {
    (b"\x1f\x8b",): gzip.open,
    tuple(b"BZh%d%b" % (level, start) for level in range(1, 10) for start in (b"1AY&SY", b"\x17rE8P")): bz2.open,
    (b"\xfd7zXZ\0",): lzma.open,
    (b"\x28\xb5\x2f\xfd", b"\x50\x2a\x4d\x18"): lambda file: pyarrow.CompressedInputStream(file, "zstd"),
}
_NO_TABLES = (".md", ".pdf", ".html", ".htm", ".png", ".jpg", ".crc", ".py", ".sh", ".pl")


def first_bytes(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(10)


def is_workbook(path: Path) -> bool:
    start = first_bytes(path)
    if not start.startswith(ZIP):
        return start.startswith(OLD_WORKBOOK)
    with zipfile.ZipFile(path) as archive:
        if {"[Content_Types].xml", "mimetype"}.isdisjoint(archive.namelist()):
            return False
        refuse_if_it_grows(path, sum(each.file_size for each in archive.infolist()), path.stat().st_size)
    return True


def is_compressed(path: Path) -> bool:
    return any(map(first_bytes(path).startswith, _STREAMS))


def is_table(name: PurePosixPath | Path) -> bool:
    """Not a hidden file, a marker such as Spark's _SUCCESS, or a note."""
    is_hidden = any(part.startswith((".", "_")) and "=" not in part for part in name.parts)
    return not (is_hidden or name.suffix.lower() in _NO_TABLES or name.stem.upper() in ("README", "LICENSE", "LICENCE"))


def tables_in(path: Path) -> list[str] | None:
    """The members of a ZIP archive that may be tables. None for any other file."""
    if not path.is_file() or not first_bytes(path).startswith(ZIP) or is_workbook(path):
        return None
    with zipfile.ZipFile(path) as archive:
        return sorted(
            each.filename for each in archive.infolist() if each.file_size and is_table(PurePosixPath(each.filename))
        )


def members_of(path: Path, pattern: str | None) -> list[str | None]:
    """Those of one table, by their whole names or their last parts. `[None]` for a file that is no archive."""
    if (names := tables_in(path)) is None:
        return [None]
    if not names:
        raise UserError(f"{path} is an archive with no table in it.")
    spellings = {name: (name, PurePosixPath(name).name) for name in names}
    found = [
        name
        for name, own in spellings.items()
        if pattern in (None, *own) or any(fnmatchcase(each, str(pattern)) for each in own)
    ]
    with zipfile.ZipFile(path) as archive:
        require_outside_tables(found, find_table_roots(archive.namelist()), f"{path}/")
    if pattern is None and len(names) > 1:
        shown = ", ".join(names[:10]) + (", …" if names[10:] else "")
        raise UserError(f'{path} holds {shown}. Set `member` to one of them, or to a glob such as "*.csv".')
    if not found:
        raise UserError(f"{path} holds no file like '{pattern}' (`member`). {suggest(str(pattern), names[:30])}")
    return [*found]


@contextmanager
def unpacking(path: Path, member: str | None) -> Iterator[tuple[IO[bytes], IO[bytes]]]:
    """The content as a stream, and the file that it is read from."""
    with ExitStack() as stack:
        file, start = stack.enter_context(path.open("rb")), first_bytes(path)
        if member is not None:
            yield stack.enter_context(stack.enter_context(zipfile.ZipFile(file)).open(member)), file
        else:
            unpack = next((each for starts, each in _STREAMS.items() if start.startswith(starts)), None)
            yield stack.enter_context(unpack(file)) if unpack else file, file


def unpack(path: Path, member: str | None, copy: Path, most_bytes: int) -> None:
    with unpacking(path, member) as (content, packed), copy.open("wb") as unpacked:
        start = packed.tell() if member else 0
        while block := content.read(2**22):
            unpacked.write(block)
            refuse_if_it_grows(path, unpacked.tell(), packed.tell() - start)
            if unpacked.tell() > most_bytes:
                raise UserError(f"{path} unpacks to over {most_bytes / 1e9:.0f} GB, the limit for one table.")


def refuse_if_it_grows(path: Path, unpacked: int, packed: int) -> None:
    if unpacked > max(FEWEST_BYTES_REFUSED, MOST_GROWTH * packed):
        raise UserError(
            f"{path} unpacks to over {MOST_GROWTH} times its size, which no export does. If it is sound, unpack it "
            "yourself, or save it as CSV."
        )
