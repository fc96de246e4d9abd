"""Brings what an earlier release stored up to today's format as it is opened. The stored files stay as they are."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from thawline.warehouse.errors import UserError
from thawline.warehouse.storage.redaction import redact_legacy_json

type Manifest = dict[str, Any]
# From a manifest and its folder to the manifest of the next format. The first of a list reads format 1.
type Migration = Callable[[Manifest, Path], Manifest]


def migrate(manifest: Manifest, folder: Path, migrations: Sequence[Migration], what: str) -> Manifest:
    found, known = manifest["format"], len(migrations) + 1
    if found > known:
        raise UserError(
            f"{what} is stored in format {found}, and this Thawline reads formats up to {known}. Upgrade Thawline."
        )
    for migration in migrations[found - 1 :]:
        manifest = migration(manifest, folder)
    return manifest


def readings_by_clock(tables: Sequence[str], read_at: float, key: str) -> Manifest:
    """Tables that were stamped with a clock keep their order, and all come before sequence number 0."""
    return {name: {"sequence": round(read_at * 1000) - 10**15, "key": key} for name in tables}


def _number_the_live_tables(manifest: Manifest, folder: Path) -> Manifest:
    """Format 1 had histories and profiles only after a refresh."""
    if folder.parent.name != "live":
        return manifest
    facts = manifest["facts"]
    tables = ("items", "knowledge", "texts", *(("interactions", "users") if facts["has_people"] else ()))
    return manifest | {"facts": {"schema": None, "readings": readings_by_clock(tables, facts["read_at"], folder.name)}}


def _redact_messages(manifest: Manifest, directory: Path) -> Manifest:
    """Up to format 2, the log's messages quoted cells, which later runs would copy."""
    return dict(redact_legacy_json(manifest)) if directory.parent.name == "interactions" else manifest


SNAPSHOT_MIGRATIONS: tuple[Migration, ...] = (_number_the_live_tables, _redact_messages)
