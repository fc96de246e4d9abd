"""Where a data set's raw files come from, and what every source can do."""

import importlib
import shutil
import zipfile
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Protocol, cast

from thawline.warehouse.errors import UserError


@dataclass(frozen=True, kw_only=True)
class RawData:
    title: str
    required: tuple[str, ...] = ()
    optional: tuple[str, ...] = ()
    downloads: dict[str, str] = field(default_factory=dict)  # address -> checksum, such as md5:… or sha256:…
    by_hand: str | None = None  # the page where a user accepts the licence
    optional_tables: tuple[str, ...] = ()  # what `prepare` writes only when it has the raw files for it

    def fetch(self, folder: Path) -> Path:
        if self.by_hand:
            raise UserError(f"{self.title} must be downloaded by hand. {self._advice()}")
        folder.mkdir(parents=True, exist_ok=True)
        for url, checksum in self.downloads.items():
            try:
                self._retrieve(url, checksum, folder)
            except (OSError, ValueError) as error:  # pooch raises ValueError for a wrong checksum
                cause = "it is not the expected file" if type(error) is ValueError else type(error).__name__
                raise UserError(f"Could not download {url} ({cause}). {self._advice()}") from None
        return folder

    def find(self, folder: Path) -> dict[str, Path]:
        """The raw files by name. They may be one folder down, where unpacking an archive leaves them."""
        places = [folder, *sorted(child for child in folder.iterdir() if child.is_dir())] if folder.is_dir() else []
        found = {}
        for name in (*self.required, *self.optional):
            if path := next((place / name for place in places if (place / name).is_file()), None):
                found[name] = path
        if missing := [name for name in self.required if name not in found]:
            raise UserError(f"{folder} lacks {', '.join(missing)}. {self._advice()}")
        return found

    def _retrieve(self, url: str, checksum: str, folder: Path) -> None:
        import pooch

        name = PurePosixPath(url).name
        downloader = pooch.HTTPDownloader(progressbar=True, timeout=30)
        path = Path(pooch.retrieve(url, checksum, fname=name, path=folder, downloader=downloader))
        if path.suffix != ".zip":
            return
        with zipfile.ZipFile(path) as archive:
            for member in archive.infolist():
                target = folder / PurePosixPath(member.filename).name
                whole = target.is_file() and target.stat().st_size == member.file_size
                if target.name in (*self.required, *self.optional) and not whole:
                    with archive.open(member) as packed, target.open("wb") as copy:
                        shutil.copyfileobj(packed, copy)

    def _advice(self) -> str:
        optional = f" (and, if you have it, {', '.join(self.optional)})" if self.optional else ""
        origins = self.by_hand or ", ".join(self.downloads)
        return f"Put {', '.join(self.required)}{optional} in a folder and pass it as --data. They come from {origins}"


class _Module(Protocol):
    RAW: RawData

    def prepare(self, folder: Path, out: Path, **id_fields: str) -> str | None: ...


@dataclass(frozen=True)
class Source:
    """A module of this package, imported on first use so that listing the sources costs nothing."""

    module: str
    takes_id_fields: bool = False

    def fetch(self, cache: Path) -> Path:
        """Downloads what the cache lacks, and returns the folder of raw files."""
        return self._load().RAW.fetch(cache / self.module)

    def raw_files(self, folder: Path) -> list[Path]:
        """The files that `prepare` will read."""
        return list(self._load().RAW.find(folder).values())

    def prepare(self, folder: Path, out: Path, **id_fields: str) -> str | None:
        """Writes the tables that the project file names into the existing folder `out`, and says what it guessed."""
        return self._load().prepare(folder, out, **id_fields)

    def omits(self, path: str, out: Path) -> bool:
        """Whether `prepare` left out the table at `path` for want of an optional file. Its section is then skipped."""
        return path in self._load().RAW.optional_tables and not (out / path).exists()

    def _load(self) -> _Module:
        return cast(_Module, importlib.import_module(f"{__package__}.{self.module}"))
