"""Erases users from everything that a project has stored."""

import json
import tempfile
from dataclasses import replace
from pathlib import Path

import polars as pl
from mlflow.store.artifact.artifact_repository_registry import get_artifact_repository

from thawline.serving.batch import ASSET as BATCH
from thawline.serving.batch import link_batch
from thawline.serving.live.database import Database
from thawline.serving.live.journal import Journal
from thawline.serving.live.served import ServedLog
from thawline.serving.registry import store
from thawline.serving.registry.bundle import EVALUATED, SERVED, Bundle, Copy
from thawline.serving.registry.local import BUNDLE
from thawline.serving.registry.versions import ERASED, Registry, Version
from thawline.warehouse.encoding.encoder import Encoder
from thawline.warehouse.encoding.vocabulary import Vocabulary
from thawline.warehouse.ids import blanked
from thawline.warehouse.matrices import column_sizes
from thawline.warehouse.schema import Schema
from thawline.warehouse.storage.forgotten import Forgotten
from thawline.warehouse.storage.home import replacing
from thawline.warehouse.storage.redaction import redact_legacy_json
from thawline.warehouse.storage.snapshots import LIVE, Warehouse, write_tables

# Tables of people whose rows can be dropped. Anything else that was built from them is removed, for the next run to
# build again.
_ERASED_IN_PLACE = ("loads", "posted_events", "interactions", "users", "impressions", "split", "live", BATCH)
_HOLD_NO_PEOPLE = ("items", "knowledge_graph", "entity_links", "knowledge_base", "item_texts")


def erase_from_databases(project: str, forgotten: Forgotten) -> None:
    """Their posts, and the lists that they were served."""
    database, in_home = Database(project), Database(project, in_home=True)
    for each in [database, *([in_home] if database.address and in_home.path.exists() else [])]:  # from before a switch
        each.refuse(forgotten)
        Journal(project, each).erase(forgotten)
        ServedLog(each).erase(forgotten)
        each.drop_old_pages()


def erase_from_versions(registry: Registry, forgotten: Forgotten) -> list[Version]:
    """Returns the versions whose weights were trained with those users."""
    trained_with = []
    for version in registry.versions():
        with version.files() as folder, tempfile.TemporaryDirectory() as scratch:
            bundle, cleaned = Bundle.open(folder), Path(scratch)
            if forgotten.mask(Vocabulary.load(folder / SERVED).users).any():
                trained_with.append(version)
                registry.tag(version, trained_with_forgotten_users="true")
            of_people = bundle.readings.tables.keys() & {"interactions", "users", "posted_events", "posted_users"}
            tables = {name: forgotten.drop_from(bundle.table(name)) for name in of_people}
            write_tables(cleaned, tables)
            for name in (EVALUATED, SERVED):
                copy = bundle.copy(name).without_users(forgotten)
                _without_unused_values(copy, bundle.schema, tables["users"]).write(cleaned / name)
            _put_back(cleaned, version, folder)
        registry.tag(version, **{ERASED: forgotten.key})
    return trained_with


def erase_from_shelf(warehouse: Warehouse, forgotten: Forgotten) -> None:
    """Call with the shelf's lock."""
    warehouse.prune(spare=0)
    for folder in [path for path in warehouse.root.glob("*/*") if path.is_dir()]:
        if folder.parent.name in _ERASED_IN_PLACE:
            for path in list(filter(Path.is_file, folder.rglob("*.parquet"))):
                _erase_from_table(path, forgotten)
            if folder.parent.name in ("loads", "interactions"):
                for path in folder.glob("*.json"):
                    _redact_messages(path)
        elif folder.parent.name not in _HOLD_NO_PEOPLE:
            warehouse.discard(folder)
    if warehouse.shelf == LIVE:
        link_batch(warehouse.project, warehouse.find(BATCH))


def _redact_messages(path: Path) -> None:
    """Rewrite a JSON file whose messages quote cells, as those of releases up to 0.3.0 do."""
    stored = json.loads(path.read_text())
    if (redacted := redact_legacy_json(stored)) != stored:
        with replacing(path) as temporary_path:
            temporary_path.write_text(json.dumps(redacted))


def _erase_from_table(path: Path, forgotten: Forgotten) -> None:
    if path.stem not in ("items", "item_vectors"):  # a catalogue may have a column called `user`
        drop = (
            forgotten.drop_rejects
            if path.stem.endswith("rejects") or path.parent.name == "rejects"
            else forgotten.drop_from
        )
        with replacing(path) as draft:
            drop(pl.read_parquet(path, glob=False)).write_parquet(draft)


def _without_unused_values(copy: Copy, schema: Schema, users: pl.DataFrame) -> Copy:
    """A value that only erased users had, such as a rare postcode, is part of their profile too."""
    is_unused = column_sizes(Encoder(schema, copy.vocabulary).profiles(users, users["user"])) == 0
    values = blanked(copy.vocabulary.profile_values, pl.Series(is_unused))
    return replace(copy, vocabulary=replace(copy.vocabulary, profile_values=values))


def _put_back(cleaned: Path, version: Version, folder: Path) -> None:
    # The vocabularies go last: while one still names a user, running `forget` again finishes the job.
    for path in sorted(filter(Path.is_file, cleaned.rglob("*")), key=lambda path: path.stem == "vocabulary"):
        if version.is_on_this_machine:
            with replacing(folder / path.relative_to(cleaned)) as draft:
                draft.write_bytes(path.read_bytes())
        else:
            files = get_artifact_repository(version.source, tracking_uri=store.tracking_uri())
            files.log_artifact(str(path), (BUNDLE / path.relative_to(cleaned)).parent.as_posix())
