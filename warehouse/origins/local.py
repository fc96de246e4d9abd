"""Files on this machine."""

import json
import time
from dataclasses import dataclass
from pathlib import Path

from thawline.warehouse.addresses import S3
from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.files import find_files, refuse_if_too_large, short_names
from thawline.warehouse.origins.base import Delivery
from thawline.warehouse.storage.home import make_folder, read_json_or, replacing
from thawline.warehouse.storage.snapshots import file_digests, fingerprint

SECONDS_TO_SETTLE = 3  # a file that changed later than this may change again within one tick of a coarse clock
MIN_MODIFICATION_TIME = 946_684_800  # 2000-01-01; reproducible archives and images date their files 1970 or 1980


@dataclass(frozen=True)
class LocalFiles:
    pattern: str
    folder: Path

    def stamps(self) -> list[object]:
        return file_stamps(self._find())

    def deliver(self, scratch: Path) -> Delivery:
        paths = self._find()
        refuse_if_too_large(paths[0], [path.stat().st_size for path in paths])
        named = dict(zip(short_names(paths), paths, strict=True))
        digests = dict(zip(named, self._digests(paths), strict=True))
        modified_at = max(map(_get_modification_time, paths))
        return Delivery(digests, lambda names: [named[name] for name in names], modified_at=modified_at)

    def _digests(self, paths: list[Path]) -> list[str]:
        """Remembered by what the system says of each file, including the time of change, which no program can set."""
        memory = make_folder("digests") / f"{fingerprint([self.pattern, self.folder.absolute()])}.json"
        known, stats = read_json_or(memory, {}), [path.stat() for path in paths]
        settled = time.time_ns() - SECONDS_TO_SETTLE * 10**9
        signs = [
            f"{path} {each.st_ino} {each.st_size} {each.st_mtime_ns} {each.st_ctime_ns}"
            for path, each in zip(paths, stats, strict=True)
        ]
        digests = [known.get(sign) or file_digests([path])[0][1] for sign, path in zip(signs, paths, strict=True)]
        lasting = {
            sign: digest for sign, digest, each in zip(signs, digests, stats, strict=True) if each.st_ctime_ns < settled
        }
        if lasting != known:
            with replacing(memory) as draft:
                draft.write_text(json.dumps(lasting))
        return digests

    def _find(self) -> list[Path]:
        if f"{S3}:" in self.folder.parts:
            raise UserError("`data` must be a folder on this machine. Put the s3:// address in each table's `path`.")
        return find_files(self.pattern, self.folder)


def _get_modification_time(path: Path) -> float:
    status = path.stat()
    return status.st_mtime if status.st_mtime >= MIN_MODIFICATION_TIME else status.st_ctime


def file_stamps(paths: list[Path]) -> list[object]:
    return [(path.name, path.stat().st_size, path.stat().st_mtime_ns) for path in paths]
