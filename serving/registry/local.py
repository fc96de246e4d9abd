"""Where the home's own MLflow store lies, and its champions. Importing MLflow takes longer than loading a model."""

import importlib.metadata
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote, urlparse
from urllib.request import url2pathname

from thawline.warehouse.addresses import build_sqlite_url
from thawline.warehouse.storage.home import home

CHAMPION = "champion"
BUNDLE = "artifacts/bundle"
ADDRESS, OPENED_BY = "address", "version"  # files beside the database: where it last lay, and MLflow's version


def database() -> Path:
    return home() / "mlflow" / "mlflow.db"


def uri() -> str:
    return build_sqlite_url(database())


def artifacts() -> str:
    return (home() / "mlflow" / "artifacts").as_uri()


def is_in_use() -> bool:
    return unquote(os.environ.get("MLFLOW_TRACKING_URI", "")) in ("", unquote(uri()))


def note(name: str) -> str | None:
    path = database().with_name(name)
    return path.read_text() if path.exists() and database().exists() else None


def champion(project: str) -> tuple[Path, int] | None:
    """Its bundle and number. None leaves it to MLflow, as for a store that needs repair or a project that has none."""
    if not is_in_use() or (note(ADDRESS), note(OPENED_BY)) != (artifacts(), importlib.metadata.version("mlflow")):
        return None
    query = "SELECT source, version FROM model_versions JOIN registered_model_aliases USING (name, version)"
    with closing(sqlite3.connect(f"{database().as_uri()}?mode=ro", uri=True, timeout=60)) as connection:
        found = connection.execute(f"{query} WHERE name = ? AND alias = ?", (project, CHAMPION)).fetchone()
    is_here = found and found[0].startswith("file:")
    return (Path(url2pathname(urlparse(found[0]).path)) / BUNDLE, found[1]) if is_here else None
