"""Where a step's input files are, and whether they have changed."""

import shutil
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from tempfile import mkdtemp

from thawline.assets.progress import progress
from thawline.assets.project.loading import Project
from thawline.assets.workspace import Built, Workspace
from thawline.warehouse.errors import UserError
from thawline.warehouse.ingest.loads import Loads
from thawline.warehouse.origins import origin_of
from thawline.warehouse.origins.base import Delivery
from thawline.warehouse.origins.local import file_stamps
from thawline.warehouse.readers.conditions import parse_condition
from thawline.warehouse.schema import Table, without_folders
from thawline.warehouse.sources import SOURCES
from thawline.warehouse.storage.home import make_folder
from thawline.warehouse.storage.snapshots import Facts


def watched_stamps(project: Project) -> list[object]:
    """Cheap signs of the user's own files and objects that a run would read."""
    settings = project.settings
    if settings.source:
        return file_stamps(SOURCES[settings.source].raw_files(project.data)) if settings.data else []
    links = settings.knowledge and settings.knowledge.links
    tables = (
        settings.interactions,
        settings.interactions.join,
        settings.users,
        settings.items,
        settings.knowledge,
        links,
    )
    stamps = [stamp for table in tables if table for stamp in origin_of(table, project.data).stamps()]
    if not stamps:
        raise UserError("Every table is a query, so there are no files to watch. Use schedule.cron.")
    return stamps


def has_newer_files(workspace: Workspace) -> bool:
    """Whether the log's files differ from those that were read last. A query would have to be run to tell."""
    project, table, last = workspace.project, workspace.project.schema.interactions, workspace.warehouse.find("loads")
    if project.settings.source or table.query or not last:
        return False
    with scratch_folder(workspace, "loads") as scratch:
        digests, loads = origin_of(table, project.data).deliver(scratch).digests, Loads.open(last.folder)
    return digests != loads.files | {name: digest for name, (digest, _) in loads.unreadable.items()}


def build_from_deliveries(
    workspace: Workspace,
    asset: str,
    tables: Sequence[Table],
    write: Callable[[Path, list[Delivery]], Facts],
    settings: object = None,
    inputs: Sequence[str] = (),
) -> Built:
    project = workspace.project
    folder = workspace.warehouse.require("source").folder if project.settings.source else project.data
    with scratch_folder(workspace, asset) as scratch, workspace.reading(asset):
        with progress(asset):
            deliveries = [origin_of(table, folder).deliver(Path(mkdtemp(dir=scratch))) for table in tables]

        def read(draft: Path) -> Facts:
            try:
                return write(draft, deliveries)
            except UserError as error:
                for delivery in deliveries:
                    error = error.map_message(delivery.with_addresses)
                raise error from None

        described = [settings, list(map(without_folders, tables)), [each.digests for each in deliveries]]
        return workspace.build(asset, read, inputs=inputs, settings=described)


def moment_of(sql: str | None, setting: str) -> str | None:
    """So that a condition on the date is judged again, even if the files are the same."""
    return parse_condition(sql, setting).moment if sql else None


@contextmanager
def scratch_folder(workspace: Workspace, asset: str) -> Iterator[Path]:
    """Beside the asset's drafts, so that the next run, or `forget`, removes what a killed run fetched."""
    scratch = make_folder("projects", workspace.project.name, workspace.shelf, asset) / ".fetched"
    shutil.rmtree(scratch, ignore_errors=True)
    scratch.mkdir(mode=0o700)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)
