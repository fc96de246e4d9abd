"""Finding a table's files, opening them, and the limits on what they may hold."""

import glob
import itertools
import os
import shutil
from collections.abc import Generator, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.archives import (
    DAMAGE,
    SUFFIXES,
    ZIP,
    first_bytes,
    is_compressed,
    is_table,
    is_workbook,
    members_of,
    unpack,
    unpacking,
)
from thawline.warehouse.formats.table_formats import require_outside_local_tables

MAX_TABLE_BYTES = 50 * 10**9
MAX_FILES = 50_000
MAX_COLUMNS = 10_000
MAX_LINE = 2_000_000
MAX_ID_LENGTH = 1_000


def find_files(pattern: str, folder: Path) -> list[Path]:
    """The files that a path or glob names, relative to `folder`, in name order."""
    expanded = os.path.expanduser(pattern)  # noqa: PTH111 (Path.expanduser raises on a name such as ~draft.csv)
    literal = folder / expanded
    if os.path.isfile(literal):  # noqa: PTH113 (Path.is_file raises on a name that is too long)
        require_outside_local_tables(_list_directories([literal]))
        return [literal]
    if os.path.isdir(literal):  # noqa: PTH112
        require_outside_local_tables([literal])
        if not is_data_set(literal):
            raise UserError(f"{literal} is a folder. Set `path` to the files in it, such as {Path(pattern) / '*.csv'}.")
        files = (path for path in literal.rglob("*") if path.is_file() and is_table(path.relative_to(literal)))
    else:
        names = glob.iglob(expanded, root_dir=folder, recursive=True)  # noqa: PTH207 (Path.glob refuses absolute patterns)
        files = (folder / name for name in names if (folder / name).is_file() and not name.endswith("_SUCCESS"))
        files = (path for path in files if not path.name.startswith("~$"))  # Excel's lock on an open workbook
    found = sorted(set(itertools.islice(files, MAX_FILES + 1)))
    if not found:
        raise UserError(f"No file matches '{pattern}' in {folder}. Check `path`.")
    require_outside_local_tables(_list_directories(found))
    refuse_if_too_many(pattern, len(found))
    return [path for path in found if path.stat().st_size] or found  # Spark and others leave empty parts


def _list_directories(paths: Sequence[Path]) -> list[Path]:
    """Return the directory of each file or, for a symbolic link, of its target."""
    return [(path.resolve() if path.is_symlink() else path).parent for path in paths]


def is_data_set(folder: Path) -> bool:
    """One table in parts, as Spark, Hive and DuckDB write it."""
    return any(next(folder.glob(sign), None) for sign in ("*=*/", "_SUCCESS", "part-*"))


def refuse_if_too_many(pattern: str, count: int) -> None:
    if count > MAX_FILES:
        raise UserError(f"'{pattern}' matches more than {MAX_FILES:,} files. Narrow `path`, or merge the files.")


def refuse_if_too_large(first: Path | str, sizes: Sequence[int]) -> None:
    """By the sizes alone, before any file is read."""
    size = sum(sizes)
    if size > MAX_TABLE_BYTES:
        raise UserError(
            f"{first}{' and the files beside it' if len(sizes) > 1 else ''}: {size / 1e9:,.0f} GB is over the limit "
            f"of {MAX_TABLE_BYTES / 1e9:.0f} GB for one table. Narrow `path`, or export fewer columns."
        )


def short_names(paths: Sequence[Path]) -> list[str]:
    """Each file's name, with as many folders as it takes to tell `may/part.csv` from `june/part.csv`."""
    if len({path.name for path in paths}) == len(paths):
        return [path.name for path in paths]
    parent = os.path.commonpath([path.absolute().parent for path in paths])
    return [path.absolute().relative_to(parent).as_posix() for path in paths]


class EncodingError(UserError):
    pass


@dataclass(frozen=True)
class InputFile:
    path: Path  # as the user knows it
    content: Path  # the same bytes, unpacked
    suffix: str  # in lower case, under any .gz or the like
    first_bytes: bytes  # ten
    scratch: Path  # a folder that lasts as long as the file is open
    keeps_ragged: bool = False  # a row with too many or too few cells is given as empty, with its `fault`

    def lines(self, encoding: str, longest: int = MAX_LINE) -> Iterator[str]:
        """The text, with every kind of line end as a newline and no byte order mark."""
        advice = "Set `encoding` for this table (such as latin-1, cp1252 or utf-16), or save the file as UTF-8."
        try:
            with self.content.open(encoding=encoding) as text:
                for number, line in enumerate(iter(lambda: text.readline(longest + 1), ""), start=1):
                    if len(line) > longest:
                        raise UserError(f"{self.path}, line {number}: longer than {longest:,} characters.")
                    if number == 1 and "\0" in line:
                        raise UnicodeError
                    yield line.removeprefix("\ufeff")
        except UnicodeError:
            raise EncodingError(f"{self.path} is not {encoding} text. {advice}") from None
        except LookupError:
            raise EncodingError(f"{self.path}: '{encoding}' is not a known encoding. {advice}") from None


def inputs_in(path: Path, member: str | None, head: int | None = None) -> Generator[InputFile, None, None]:
    """The file or, of an archive, those that `member` names. Each is open until the next is asked for."""
    with reading(path):
        members = members_of(path, member)
    for name in members:
        with open_input(path, head, name) as file:
            yield file


@contextmanager
def open_input(path: Path, head: int | None = None, member: str | None = None) -> Iterator[InputFile]:
    """With `head`, a text file is cut to the whole rows in that many bytes."""
    with TemporaryDirectory(prefix="thawline-") as folder:
        scratch, shown = Path(folder), path / member.lstrip("/") if member else path
        with reading(shown):
            content = (head and _cut(path, member, scratch, head)) or _unpack(path, member, scratch)
            start = first_bytes(content)
            if start.startswith(ZIP) and not is_workbook(content):
                raise UserError(f"{shown} is a ZIP archive where a table should be. Unpack it.")
        names = [suffix for suffix in Path(shown.name.lower()).suffixes if suffix not in SUFFIXES]
        if names[-1:] in ([".tar"], [".tgz"], [".7z"], [".rar"]):
            raise UserError(f"{shown} is a kind of archive that Thawline does not read. Unpack it, or use ZIP.")
        yield InputFile(shown, content, "".join(names[-1:]), start, scratch)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except DAMAGE as error:
        raise UserError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None


def _unpack(path: Path, member: str | None, scratch: Path) -> Path:
    """A plain file that can be read more than once."""
    if path.is_fifo():
        with path.open("rb") as pipe, (scratch / "piped").open("wb") as copy:
            shutil.copyfileobj(pipe, copy)
        path = scratch / "piped"
    if member is not None:
        unpack(path, member, path := scratch / "member", MAX_TABLE_BYTES)
    if is_compressed(path):
        unpack(path, None, path := scratch / "unpacked", MAX_TABLE_BYTES)
    return path


def _cut(path: Path, member: str | None, scratch: Path, size: int) -> Path | None:
    """None for a file that is short, binary, or one JSON value."""
    with unpacking(path, member) as (content, _):
        start = content.read(size)
    lines = start.splitlines(keepends=True)[:-1] or [start]
    is_one_value = start.lstrip().startswith(b"[") or (start.startswith(b"{") and not lines[0].strip().endswith(b"}"))
    if len(start) < size or b"\0" in start or is_one_value:
        return None
    quotes = itertools.accumulate(line.count(b'"') - line.count(b'\\"') for line in lines)
    whole = max((number for number, count in enumerate(quotes, start=1) if count % 2 == 0), default=len(lines))
    (scratch / "head").write_bytes(b"".join(lines[:whole]))
    return scratch / "head"
