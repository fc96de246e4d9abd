"""The Dagster instance: the one that DAGSTER_HOME names, or one in the home folder, on SQLite or on PostgreSQL."""

import atexit
import functools
import os
import re
import shutil
import tempfile
from pathlib import Path

import dagster as dg
from dagster._core.instance.ref import InstanceRef
from filelock import FileLock
from sqlalchemy import NullPool, create_engine, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError

from thawline.warehouse.errors import UserError
from thawline.warehouse.servers import ServerError, require_extra, safe_line
from thawline.warehouse.storage.home import make_folder, replacing
from thawline.warehouse.storage.host_lock import acquire_host_lock

DATABASE = "THAWLINE_DAGSTER_DATABASE"
CODE_LOCATION = "thawline.pipelines.definitions"

_SETTINGS = """\
telemetry: {enabled: false}
nux: {enabled: false}
retention:
  schedule: {purge_after_days: 30}
  sensor: {purge_after_days: {skipped: 1, failure: 30, success: 30}}
"""
# By the variable's name: Dagster shows its settings in the UI, and passes them on its processes' command lines.
_ON_POSTGRESQL = f"""\
storage:
  postgres:
    postgres_url: {{env: {DATABASE}}}
"""
# SQLAlchemy would choose psycopg 3, on which Dagster's web server closes each connection as it opens it.
_DRIVER = "postgresql+psycopg2"
# Dagster stores the session's local time and reads it back as UTC, and does not retry a serialization failure.
_SESSION_OPTIONS = r"-ctimezone=UTC -cdefault_transaction_isolation=read\ committed"


def dagster_home() -> Path:
    chosen = os.environ.get("DAGSTER_HOME")
    if os.environ.get(DATABASE):
        directory = _own_home("dagster-postgres", _SETTINGS + _ON_POSTGRESQL)
        if chosen and Path(chosen).expanduser().resolve() != directory:
            raise UserError(f"DAGSTER_HOME and {DATABASE} both say where Dagster keeps its runs. Unset one of them.")
    elif chosen:
        directory = Path(chosen).expanduser().resolve()
        directory.mkdir(parents=True, exist_ok=True)
    else:
        directory = _own_home("dagster", _SETTINGS)
    # Dagster uses the path, unescaped, as a glob for its settings and in the URLs of its SQLite databases.
    return _create_symlink(directory) if re.search(r"[\[*?%]", str(directory)) else directory


@functools.cache
def _create_symlink(directory: Path) -> Path:
    """Return a symbolic link to `directory` in a private temporary directory, which is removed at process exit."""
    temporary_directory = tempfile.mkdtemp(prefix="thawline-")
    atexit.register(shutil.rmtree, temporary_directory, ignore_errors=True)
    link = Path(temporary_directory, "dagster")
    link.symlink_to(directory)
    return link


def open_instance() -> dg.DagsterInstance:
    """For a run in this process, whose output belongs on the terminal and not in Dagster's captured logs."""
    uncaptured = {"module": "dagster._core.storage.noop_compute_log_manager", "class": "NoOpComputeLogManager"}
    folder = dagster_home()
    try:
        if os.environ.get(DATABASE):
            _prepare_database()
        elif not os.environ.get("DAGSTER_HOME"):
            acquire_host_lock(make_folder("dagster") / "history", DATABASE)
        with FileLock(make_folder("dagster") / "lock"):  # two processes that create the databases at once collide
            instance = dg.DagsterInstance.from_ref(
                InstanceRef.from_dir(str(folder), overrides={"compute_logs": uncaptured})
            )
            instance.get_runs(limit=1)
    except DBAPIError as error:
        raise ServerError(f"Cannot use Dagster's database: {safe_line(error.orig)}.") from None
    return instance


def _own_home(name: str, settings: str) -> Path:
    path = make_folder(name) / "dagster.yaml"
    if not path.exists():
        with replacing(path) as draft:
            draft.write_text(settings)
    return path.parent


def _prepare_database() -> None:
    """Completes the address, for child processes too, and connects once, since Dagster would bury a failure."""
    require_extra("postgres", "dagster_postgres", DATABASE)
    scheme, _, rest = os.environ[DATABASE].partition("://")
    mistake = UserError(f"{DATABASE} must look like postgresql://USER@HOST:5432/NAME. In a password, write @ as %40.")
    if scheme not in ("postgres", "postgresql", _DRIVER) or rest.count("@") > 1:
        raise mistake
    try:
        address = make_url(f"{_DRIVER}://{rest}")
    except ArgumentError:  # it quotes what it took for the port, which may be a password
        raise mistake from None
    options = f"{address.query.get('options', '')}".removesuffix(_SESSION_OPTIONS).strip()
    address = address.update_query_dict({"options": f"{options} {_SESSION_OPTIONS}".strip()})
    os.environ[DATABASE] = address.render_as_string(hide_password=False)
    create_engine(address, poolclass=NullPool).connect().close()
