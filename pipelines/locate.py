"""From a PROJECT argument to its file or its name."""

import re
from pathlib import Path

from thawline.assets.project.ownership import require_own_name
from thawline.assets.project.values import project_name, read_values
from thawline.warehouse.errors import UserError, suggest
from thawline.warehouse.storage.home import NAME_PATTERN

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("projects").glob("*.yaml"))}


def project_path(project: str) -> Path:
    if Path(project).is_file():
        return Path(project)
    if project in BUILT_IN:
        return BUILT_IN[project]
    advice = "" if Path(project).suffix or "/" in project else f" {suggest(project, BUILT_IN)}"
    raise UserError(f"'{project}' is neither a project file nor a built-in project.{advice}")


def name_of(project: str) -> str:
    """Commands that need only the registered model also take the project's bare name."""
    if re.fullmatch(NAME_PATTERN, project) and not Path(project).is_file():
        return project
    path = project_path(project)
    name = project_name(read_values(path), path)
    require_own_name(name, path)
    return name
