"""The steps that change what is live without training: the refresh, and following the champion."""

from thawline.assets.lock import shelf_lock
from thawline.assets.progress import progress, say
from thawline.assets.project.ownership import claim_name
from thawline.assets.steps import inputs, text
from thawline.assets.steps.checks import check_refresh
from thawline.assets.steps.list_guard import ListGuard
from thawline.assets.workspace import Built, Workspace, announce
from thawline.serving.batch import ASSET as BATCH
from thawline.serving.batch import BatchFacts, BatchSettings, ShareOut, build_batch, deliver_batch
from thawline.serving.live.state import advance, describe_mismatch, readings_for
from thawline.serving.registry.bundle import Bundle
from thawline.serving.registry.readings import LIVE_ASSET, live_readings
from thawline.serving.registry.versions import Registry
from thawline.warehouse.storage.snapshots import LIVE, Snapshot, Warehouse


def refresh(workspace: Workspace) -> Snapshot:
    """Reads the files again onto the live shelf, and hands them to every version."""
    with shelf_lock(workspace.project.name, LIVE, workspace.run_id):
        claim_name(workspace.project.name, workspace.project.path)
        try:
            inputs.build_all(workspace)
            if workspace.project.schema.embeddings:
                text.build_item_texts(workspace)
            check_refresh(workspace)
            registry = Registry.find_project(workspace.project.name)
            ListGuard(workspace, registry.find() if registry else None).require_no_collapse()
            advance(workspace.project.name, workspace.readings())
            return workspace.warehouse.require(LIVE_ASSET)
        finally:
            workspace.warehouse.prune(spare=1)


def publish_tables(workspace: Workspace) -> None:
    """Whichever version is champion after tonight, it answers from tonight's tables."""
    with shelf_lock(workspace.project.name, LIVE, workspace.run_id):
        advance(workspace.project.name, workspace.readings())


def follow_champion(
    project: str, holder: str, settings: BatchSettings | None = None, share_out: ShareOut | None = None
) -> Built | None:
    """Brings the live state and the batch in step with the aliases. By default the batch keeps its settings."""
    with shelf_lock(project, LIVE, holder), progress("recommendations") as on_progress:
        registry = Registry(project)
        registry.pin_if_moved()
        if champion := registry.find():
            with champion.files() as folder:
                bundle = Bundle.open(folder)
                # Its tables are the newest if its run had --no-promote. Read by a trial's settings, they stay its own.
                live = live_readings(project)
                if not live or live.manifest["schema"] in (None, bundle.readings.manifest["schema"]):
                    advance(project, readings_for(bundle))
                if mismatch := describe_mismatch(bundle):
                    say(f"Warning: the champion, {champion}, {mismatch}. Promote a newer version.", "yellow")
        if missing := sorted(_placed_aliases(project) - registry.aliases().keys()):
            say(
                f"Warning: a placement names the alias '{missing[0]}', which no version has. The champion answers.",
                "yellow",
            )
        if settings is None:
            batch = Warehouse(project, LIVE).find(BATCH)
            settings = batch.facts_as(BatchFacts).settings if batch else BatchSettings(k=0)
        if built := build_batch(registry, settings, on_progress, share_out):
            announce(BATCH, *built)
            for place in deliver_batch(built[0]):
                say(f"{BATCH:<20} written to {place}")
    return built


def _placed_aliases(project: str) -> set[str]:
    live = live_readings(project)
    return {each.alias for each in live.policy.placements.values() if each.alias} if live else set()
