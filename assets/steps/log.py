"""The steps that read the log's files, and make its table of the loads that are sound."""

import functools
import json
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import polars as pl

from thawline.assets.facts import LogFacts, PostedFacts, SetAside, facts_of
from thawline.assets.progress import progress
from thawline.assets.repair import LEARNED, restore_baseline
from thawline.assets.steps.fetching import build_from_deliveries, moment_of, scratch_folder
from thawline.assets.steps.posted import ExportedRows, build_posted_events
from thawline.assets.workspace import CARRIED, INPUTS, Built, Workspace, code_version
from thawline.evaluation.checks.damage import DamageFinder
from thawline.evaluation.checks.loads import Load, new_loads
from thawline.warehouse.errors import UserError
from thawline.warehouse.ingest.interactions import log_columns
from thawline.warehouse.ingest.loads import Loads, LoadsWithPosts, LogReader
from thawline.warehouse.ingest.log import store_log
from thawline.warehouse.ingest.log_rules import LogRules
from thawline.warehouse.ingest.posted import as_log_rows, drop_expired, passing
from thawline.warehouse.ingest.screening import QUARANTINE_REASON, screen_events
from thawline.warehouse.origins.base import Delivery
from thawline.warehouse.readers.cells import read_joined
from thawline.warehouse.readers.votes import extract_formats
from thawline.warehouse.schema import Schema, without_folders
from thawline.warehouse.storage.forgotten import Forgotten, gather_lists
from thawline.warehouse.storage.snapshots import Facts, Snapshot, fingerprint, write_tables
from thawline.warehouse.tables import POSTED_FILE, ROW_KEY, Tables, among, drop_posted, rows_not_in


def build_loads(workspace: Workspace) -> Built:
    gather_lists()
    schema, table, forgotten = workspace.project.schema, workspace.project.schema.interactions, Forgotten.load()
    settings = [schema.task, schema.repeats, forgotten.key, moment_of(table.where, "interactions.where")]
    last, baseline = workspace.warehouse.find("loads"), workspace.baseline("interactions")
    aside = {each.name for each in baseline.facts_as(LogFacts).set_aside} if baseline else set()
    trusted = _learned(baseline).keys() - aside if baseline else None

    def write(folder: Path, deliveries: list[Delivery]) -> Facts:
        recipe = fingerprint(
            [settings, without_folders(table), [each.digests for each in deliveries[1:]], code_version()]
        )
        joined = read_joined(table.join, deliveries[1].files(), log_columns(schema)) if table.join else None
        earlier = Loads.open(last.folder) if last else None
        with progress("reading the log") as advance:
            loads = LogReader(schema, deliveries[0], forgotten, folder, recipe, advance, joined).read(earlier, trusted)
        kept = {part.key for part in earlier.parts} if earlier and earlier.recipe == recipe else set()
        read = sum(len(part.files) for part in loads.parts if part.key not in kept)
        files = len(deliveries[0].digests)
        return Facts(summary=f"read {read:,} of {files:,} files" if files > 1 else None, details={"files_read": read})

    return build_from_deliveries(workspace, "loads", [table, *filter(None, [table.join])], write, settings)


def build_interactions(workspace: Workspace) -> Built:
    loads = Loads.open(workspace.warehouse.require("loads").folder)
    restore_baseline(workspace, loads)
    with scratch_folder(workspace, "interactions") as scratch:
        return _build_interactions(workspace, loads, scratch)


def _build_interactions(workspace: Workspace, files: Loads, scratch: Path) -> Built:
    # An earlier run's snapshot may lack posts that have since left the journal.
    schema, posts = workspace.project.schema, workspace.posts or build_posted_events(workspace)[0]
    rules_of = functools.cache(lambda: LogRules.of(schema, files.scan()))
    with progress("judging the loads"):
        damaged = _damaged_loads(workspace, files, rules_of)
        exports = ExportedRows.from_loads(workspace, files, [load.rows for load in damaged])
        stored = drop_expired(schema, exports.restore_replaced_posts(posts), files.scan())
        wanted = passing(schema, as_log_rows(schema, stored))
        only_posted = exports.select_unexported(wanted)
        candidates = stored.filter(among("sequence", only_posted["sequence"]))
        screened = candidates.select("sequence").with_columns(screen_events(candidates, files.scan()))
    quarantined = screened.drop_nulls(QUARANTINE_REASON)
    loads = LoadsWithPosts.of(files, only_posted.filter(~among("sequence", quarantined["sequence"])), scratch)
    unreadable = [SetAside(name, why.rstrip(".")) for name, (_, why) in loads.unreadable.items()]
    set_aside = unreadable + [SetAside(load.name, str(load.problem)) for load in damaged]
    through = posts.facts_as(PostedFacts).posted

    def write(folder: Path) -> Facts:
        rules, whole = rules_of(), {load.name for load in damaged} & loads.files.keys()
        if whole and not rules.is_empty:  # a damaged file must not move the scale of ratings
            rules = replace(rules, liked_from=LogRules.of(schema, files.scan(files.files.keys() - whole)).liked_from)
        nothing = Load("", loads.scan(()).collect(), loads.scan((), "rejects").collect())
        aside, rejects = (
            pl.concat(getattr(load, table).with_columns(load=pl.lit(load.name)) for load in (nothing, *damaged))
            for table in ("rows", "rejects")
        )
        if "window" in rules.tests and len(aside):
            rules = _anchor_window(schema, rules, files, aside, whole)
        counts, disliked = store_log(loads, rules, aside, folder)
        if not counts.kept:
            problem = f"None of the log's {counts.read:,} rows is left. Rows lost, by reason:"
            rejected = loads.scan(table="rejects").group_by("reason").len().top_k(20, by="len").collect()
            raise UserError(
                f"{problem} {dict(+counts.left_out) | dict(rejected.iter_rows())}.",
                redacted=f"{problem} {dict(counts.left_out + counts.rejected)}.",
            )
        exported = wanted.join(only_posted, on="sequence", how="anti")
        carried = stored.filter(~among("sequence", exported["sequence"])).drop(QUARANTINE_REASON, strict=False)
        carried = carried.join(quarantined, on="sequence", how="left", maintain_order="left")
        write_tables(folder, {"set_aside": aside, "set_aside_rejects": rejects, CARRIED: carried})
        (folder / LEARNED).write_text(
            json.dumps(files.files | dict.fromkeys({*aside["file"].unique(), *rejects["file"]}))
        )
        answers = {question: answer for part in files.parts for question, answer in part.votes.presumed.items()}
        facts = replace(facts_of(counts), formats=extract_formats(answers, log_columns(schema)))
        summary = str(facts.summary)
        if len(wanted):
            summary += f", {len(only_posted):,} posted, {len(exported):,} posted and also exported"
        for reason, count in quarantined[QUARANTINE_REASON].value_counts().sort(QUARANTINE_REASON).iter_rows():
            summary += f", {count:,} posted and quarantined ({reason})"
        if disliked:
            summary += f", {disliked:,} dislikes (rated under `liked_from`, {rules.liked_from:g})"
        if rules.unrated is not None:
            summary += f", a rating of {rules.unrated:g} is read as none (`unrated`)"
        return LogFacts(
            **vars(replace(facts, summary=summary, posted=through)),
            liked_from=rules.liked_from,
            unrated=rules.unrated,
            set_aside=set_aside,
        )

    return workspace.build(
        "interactions", write, inputs=["loads"], settings=[set_aside, through, loads.files.get(POSTED_FILE)]
    )


def _anchor_window(
    schema: Schema, rules: LogRules, files: Loads, aside: pl.DataFrame, damaged_files: set[str]
) -> LogRules:
    """Return `rules` with a window that ends at the newest row that is not in `aside`."""
    key = [*ROW_KEY, "file"]
    accepted = files.scan().join(aside.lazy().select(key), on=key, how="anti", nulls_equal=True)
    # `aside` has a damaged file's rows only within the original window, so that one still applies to them.
    is_damaged, original = pl.col("file").cast(pl.String).is_in(list(damaged_files)), rules.tests["window"]
    window = pl.when(is_damaged).then(original).otherwise(LogRules.of(schema, accepted).tests.get("window", original))
    return replace(rules, tests=rules.tests | {"window": window})


def _damaged_loads(workspace: Workspace, loads: Loads, rules_of: Callable[[], LogRules]) -> list[Load]:
    baseline = None if workspace.accept_data else workspace.baseline("interactions")
    if baseline is None:
        return []
    learned = _learned(baseline)
    unchanged = {name for name, digest in loads.files.items() if learned.get(name) == digest}
    if not (names := loads.files.keys() - unchanged):
        return []
    rules, read, known = rules_of(), loads.scan(names).collect(), list[Load]()
    for each in baseline.facts_as(LogFacts).set_aside:
        rows, rejects = (baseline.table(name).filter(load=each.name) for name in ("set_aside", "set_aside_rejects"))
        known.append(Load(each.name, rules.apply(rows)[0], rejects, problem=each.reason))
    old = functools.reduce(
        _without_rejects_of, known, Load("", drop_posted(baseline.table()), baseline.table("rejects"))
    )
    rows = rules.apply(read)[0]
    aged_out = {*read["file"].unique()} - {*rows["file"].unique()}  # of the window
    found = new_loads(Load("", rows, loads.scan(names - aged_out, "rejects").collect()), old, unchanged, known)
    if not found:
        return []
    users, items, graph = (workspace.warehouse.require(name).table() for name in INPUTS[1:])
    tables = Tables(replace(workspace.project.schema, embeddings=None), old.rows, users, items, graph)
    finder = DamageFinder(tables, len(old.rejects) / old.size(), workspace.project.settings.checks)
    return [replace(load, problem=problem) for load in found if (problem := finder.find(load))]


def _without_rejects_of(old: Load, load: Load) -> Load:
    return replace(old, rejects=rows_not_in(old.rejects, load.rejects, ("file", "row")))


def _learned(snapshot: Snapshot) -> dict[str, str | None]:
    path = snapshot.folder / LEARNED
    return dict(json.loads(path.read_text())) if path.exists() else {}  # snapshots of format 1 have no such list
