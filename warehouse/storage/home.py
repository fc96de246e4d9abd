"""Where Thawline keeps its state, and how it changes a file there without ever leaving half of one."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}"
ALIAS_PATTERN = r"(?!(?i:latest|v[0-9]+)$)[A-Za-z][A-Za-z0-9_-]{0,63}"  # MLflow reserves those two
UI_ADDRESSES = "ui.json"

_LIBRARY_DEFAULTS = {
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_ENABLE_ARTIFACTS_PROGRESS_BAR": "false",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",  # standard output is for results
    "MLFLOW_UV_AUTO_DETECT": "false",  # it copies the working directory's uv.lock and pyproject.toml into each version
}


def home() -> Path:
    return Path(os.environ.get("THAWLINE_HOME") or ".thawline").expanduser().resolve()


def make_folder(*parts: str) -> Path:
    """A folder under the home, which ignores itself in git."""
    folder = home().joinpath(*parts)
    folder.mkdir(parents=True, exist_ok=True)
    ignore = home() / ".gitignore"
    if not ignore.exists():
        ignore.write_text("*\n")
    return folder


def project_folder(name: str) -> Path:
    return home() / "projects" / name


def project_names() -> list[str]:
    return sorted(path.name for path in home().glob("projects/*") if path.is_dir())


def address_of_ui(name: Literal["dagster", "mlflow"]) -> str:
    """For links: as the environment says, else where `thawline ui` last served it."""
    served = read_json_or(home() / UI_ADDRESSES, {})
    default = f"http://127.0.0.1:{3000 if name == 'dagster' else 5000}"
    return os.environ.get(f"THAWLINE_{name.upper()}_URL") or str(served.get(name, default))


def read_json_or(path: Path, default: Any) -> Any:
    """Return the JSON value in `path`, or `default` if the file is missing or truncated."""
    try:
        return json.loads(path.read_bytes())
    except (FileNotFoundError, ValueError):
        return default


def set_library_defaults() -> None:
    """Disable telemetry and unrequested output. Call before importing Dagster or MLflow. Set variables are kept."""
    for name, value in _LIBRARY_DEFAULTS.items():
        os.environ.setdefault(name, value)


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which then takes the place of `path` in one step."""
    draft = path.with_name(f".{os.getpid()}.{path.name}")
    try:
        yield draft
        flush_to_disk(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    with path.open("rb+") as file:
        os.fsync(file.fileno())
