"""A project's live state on disk. Runs, refreshes and promotions advance it, and every version answers from it."""

import os
import shutil
from dataclasses import replace
from pathlib import Path
from weakref import WeakValueDictionary

import polars as pl

from thawline.serving.fitted import Fitted
from thawline.serving.live.database import Database
from thawline.serving.live.journal import KINDS, Journal, JournalCopy, Kind
from thawline.serving.live.posts import as_ratings, with_posts, with_quarantined_events
from thawline.serving.live.served import ServedLog
from thawline.serving.live.stored_posts import read_quarantined_events
from thawline.serving.model import LoadedModel
from thawline.serving.registry.bundle import SERVED, Bundle
from thawline.serving.registry.readings import LIVE_ASSET, Readings, live_readings
from thawline.serving.rules.exploration import Exploration
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.encoding.encoder import Encoder
from thawline.warehouse.state.histories import Histories, IndexedLog
from thawline.warehouse.state.live_state import LiveState
from thawline.warehouse.storage.forgotten import Forgotten
from thawline.warehouse.storage.home import project_folder
from thawline.warehouse.storage.snapshots import LIVE, Facts, Warehouse, fingerprint
from thawline.warehouse.tables import EVENTS, Catalogue, among, distinct

LOG_ASSET = "indexed_log"  # the live log as arrays, which every process maps
LEAST_KNOWN_SHARE = 0.25  # of today's clicks, whose items a version must know to be of use

_LOGS: WeakValueDictionary[tuple[str, ...], IndexedLog] = WeakValueDictionary()  # loaded versions share one


def advance(project: str, readings: Readings) -> None:
    """Makes live those of the tables that are newer than the live ones. Call with the live shelf's lock."""
    warehouse, current = Warehouse(project, LIVE), live_readings(project)
    newest, forgotten = current.advanced_by(readings) if current else readings, Forgotten.load()

    def write(folder: Path) -> Facts:
        for name, reading in newest.tables.items():
            is_snapshot = reading.path.is_relative_to(project_folder(project))  # which never changes, so can be shared
            copy = os.link if is_snapshot else shutil.copyfile
            if reading.path.is_dir():
                shutil.copytree(reading.path, folder / f"{name}.parquet", copy_function=copy)
            else:
                copy(reading.path, folder / f"{name}.parquet")
        return Facts(details=newest.manifest)

    def write_log(folder: Path) -> Facts:
        _indexed(_rows(newest), forgotten).save(folder)
        return Facts(details={"of": _log_key(newest, forgotten)})

    warehouse.build(LOG_ASSET, write_log, settings=_log_key(newest, forgotten))
    if newest != current:
        warehouse.build(LIVE_ASSET, write, settings=newest.manifest)
    warehouse.prune(spare=1)


def readings_for(bundle: Bundle) -> Readings:
    """The live tables, but for any that the version has a newer reading of, as one that was never promoted may.

    Placements and the experiment are always the live ones: only a refresh, or a run that is no trial, changes those.
    """
    live = live_readings(bundle.project)
    return replace(live.advanced_by(bundle.readings), policy=live.policy) if live else bundle.readings


def posts_in(readings: Readings) -> dict[Kind, int]:
    """The last of the journal's entries of each kind that the tables hold."""
    return {kind: readings.tables[kind.replace("events", "interactions")].posted for kind in KINDS}


def load_model(bundle: Bundle, version: int | None, journal: JournalCopy | None = None) -> LoadedModel:
    """With all that was posted, by default to the project's own journal."""
    fitted = with_posts(load_live(bundle), journal or Journal(bundle.project), Forgotten.load())
    return LoadedModel(bundle.project, bundle.model, version, fitted)


def load_live(bundle: Bundle, state: LiveState | None = None, readings: Readings | None = None) -> Fitted:
    """A version's served copy, on the live state or another. An erasure holds before any file is rewritten."""
    forgotten = Forgotten.load()
    readings = readings or readings_for(bundle)
    state = state or _load_state(bundle, readings, forgotten)
    copy = bundle.copy(SERVED).without_users(forgotten)
    at_training = replace(state, users=forgotten.drop_from(bundle.table("users")), catalogue=bundle.catalogue())
    encoded = EncodedState.of(Encoder(bundle.schema, copy.vocabulary), at_training, copy.item_ids)
    fitted = Fitted.of(encoded, copy.scorer, bundle.linking()).following(state)
    fitted = with_quarantined_events(fitted, forgotten.drop_from(read_quarantined_events(readings)))
    exploration = Exploration(ServedLog(Database(bundle.project)).explored_before)
    return replace(fitted, posted=posts_in(readings), policy=readings.policy, exploration=exploration)


def describe_mismatch(bundle: Bundle) -> str | None:
    """Says how little of today's catalogue a version knows, if that is too little, as after IDs were renamed."""
    readings = readings_for(bundle)
    log, listed = (pl.scan_parquet(readings.tables[name].path, glob=False) for name in ("interactions", "items"))
    clicks = log.filter(pl.col("weight") > 0).group_by("item").len()
    if (readings.schema or bundle.schema).offers_only_listed:
        clicks = listed.select("item").join(clicks, on="item", how="left").fill_null(0)
    today = clicks.collect(engine="streaming")
    known = today.filter(among("item", bundle.table(f"{SERVED}/item_ids")["item"]))
    share = int(known["len"].sum()) / int(today["len"].sum()) if today["len"].sum() else len(known) / max(len(today), 1)
    if share >= LEAST_KNOWN_SHARE:
        return None
    return f"knows {len(known):,} of today's {len(today):,} items, with {share:.0%} of their clicks"


def _load_state(bundle: Bundle, readings: Readings, forgotten: Forgotten) -> LiveState:
    schema = readings.schema or bundle.schema
    needs_ratings = (bundle.schema.task, schema.task) == ("rating", "ranking")
    key = (bundle.project, _log_key(readings, forgotten), bundle.readings.key * needs_ratings)
    if (log := _LOGS.get(key)) is None:
        stored = Warehouse(bundle.project, LIVE).find(LOG_ASSET)
        if needs_ratings:
            rated = [] if schema.interactions.rating else [bundle.table("interactions").select(EVENTS)]
            log = _indexed(pl.concat([*rated, as_ratings(_rows(readings).collect())], how="diagonal").lazy(), forgotten)
        elif stored and stored.facts["of"] == key[1]:
            log = IndexedLog.load(stored.folder)
        else:
            log = _indexed(_rows(readings), forgotten)
        _LOGS[key] = log
    texts = {"texts": readings.table("texts")} if "texts" in readings.tables else {}
    catalogue = Catalogue(readings.table("items"), readings.table("knowledge"), **texts)
    users = forgotten.drop_from(readings.table("users"))
    return LiveState(schema, Histories.of(log), users, catalogue)


def _log_key(readings: Readings, forgotten: Forgotten) -> str:
    """Sessions are numbered by a hash, which may change with Polars."""
    return fingerprint([readings.tables["interactions"].key, forgotten.key, pl.__version__])


def _rows(readings: Readings) -> pl.LazyFrame:
    return pl.scan_parquet(readings.tables["interactions"].path, glob=False).select(EVENTS)


def _indexed(rows: pl.LazyFrame, forgotten: Forgotten) -> IndexedLog:
    if forgotten:
        users = distinct(rows, "user")
        rows = rows.filter(~among("user", users.filter(forgotten.mask(users))))
    return IndexedLog.of(rows)
