"""Which project file a name belongs to. Two shops under one name would serve each other's products."""

import json
import os
from pathlib import Path

from thawline.assets.project.values import read_values
from thawline.warehouse.addresses import scheme_of
from thawline.warehouse.errors import UserError
from thawline.warehouse.storage.home import home, make_folder, project_folder, read_json_or, replacing


def claim_name(name: str, path: Path) -> None:
    require_own_name(name, path)
    with replacing(make_folder("projects", name) / "owner.json") as draft:
        draft.write_text(json.dumps({"home": str(home()), "file": str(path.resolve()), "name": _shop(path)[0]}))


def require_own_name(name: str, path: Path) -> None:
    """A file that has moved, or that reads the same tables, is the same project. So is any file in a copied home."""
    owner = read_json_or(project_folder(name) / "owner.json", {})
    if owner.get("home") != str(home()) or (other := Path(owner["file"])) == path.resolve():
        return
    try:
        others_name, others_tables = _shop(other)
    except UserError:  # it is gone
        return
    if others_name == owner["name"] and others_tables != _shop(path)[1]:
        raise UserError(
            f"{path.resolve()} and {other} are both the project '{name}' in {home()}, but read other files. "
            "Give one of them another `name` or another THAWLINE_HOME, or remove the one that is not in use."
        )


def _shop(path: Path) -> tuple[object, list[object]]:
    """The name that a project file gives, and where it says that its tables are."""
    values = read_values(path)
    if values.get("source") and not values.get("data"):
        return values.get("name"), [values["source"]]
    folder = path.resolve().parent / Path(str(values.get("data") or "")).expanduser()
    tables = (values.get(section) for section in ("interactions", "items"))
    places = [(str(table.get("path")), table.get("query")) for table in tables if isinstance(table, dict)]
    return values.get("name"), [
        (place if scheme_of(place) else os.path.realpath(folder / os.path.expanduser(place)), query)  # noqa: PTH111
        for place, query in places
    ]
