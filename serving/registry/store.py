"""The MLflow store: the one that MLFLOW_TRACKING_URI names, or a SQLite file in the home folder."""

import logging
import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import unquote

import mlflow
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.utils.credentials import get_default_host_creds
from mlflow.utils.rest_utils import http_request

from thawline.serving.registry import local
from thawline.warehouse.addresses import build_sqlite_url
from thawline.warehouse.servers import ServerError
from thawline.warehouse.storage.home import address_of_ui, make_folder, replacing

SECONDS_TO_ANSWER = 10

# MLflow keeps absolute addresses in these columns.
_ADDRESSES = (
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("model_versions", "source"),
    ("model_versions", "storage_location"),
    ("logged_models", "artifact_location"),
)

logging.getLogger("mlflow").setLevel(logging.WARNING)
logging.getLogger("alembic").setLevel(logging.WARNING)


def exists() -> bool:
    return not local.is_in_use() or local.database().exists()


def local_files() -> list[Path]:
    """One of them changes whenever the local store does."""
    return [local.database(), local.database().with_name(f"{local.database().name}-wal")]


def tracking_uri() -> str:
    """Makes the local store if there is none, repairs its addresses if the home has moved, and migrates it."""
    if not local.is_in_use():
        _take_credentials_out_of_address()
        return os.environ["MLFLOW_TRACKING_URI"]
    if local.note(local.ADDRESS) != local.artifacts():
        with FileLock(make_folder("mlflow") / "lock"):
            if not local.database().exists():
                _create()
            elif old := local.note(local.ADDRESS):
                _relocate(old)
            with replacing(local.database().with_name(local.ADDRESS)) as draft:
                draft.write_text(local.artifacts())
    if local.note(local.OPENED_BY) != mlflow.__version__:
        with FileLock(make_folder("mlflow") / "lock"), replacing(local.database().with_name(local.OPENED_BY)) as draft:
            _migrate()
            draft.write_text(mlflow.__version__)
    return local.uri()


def connect() -> MlflowClient:
    require_answer()
    uri = tracking_uri()
    try:
        return MlflowClient(tracking_uri=uri, registry_uri=uri)
    except MlflowException as error:
        if "out-of-date database schema" not in error.message:
            raise
    advice = "Back it up, and run `mlflow db upgrade` on it."
    raise ServerError(f"The database at MLFLOW_TRACKING_URI is for another version of MLflow. {advice}")


def is_server() -> bool:
    return os.environ.get("MLFLOW_TRACKING_URI", "").startswith("http")


def require_answer() -> None:
    """MLflow's client tries a dead server for minutes, in silence. That suits only work that is under way."""
    if is_server():
        try:
            credentials = get_default_host_creds(tracking_uri())
            http_request(credentials, "/health", "GET", max_retries=1, timeout=SECONDS_TO_ANSWER)
        except MlflowException as error:
            is_distrusted = "SSLError" in error.message
            problem = "gives no certificate that this machine trusts" if is_distrusted else "does not answer"
            raise ServerError(f"The MLflow server at {web_address()} {problem}. Check MLFLOW_TRACKING_URI.") from None


def artifact_location(project: str) -> str | None:
    """None leaves the choice to a tracking server. A database alone would choose the working folder."""
    return None if tracking_uri().startswith(("http", "databricks")) else f"{local.artifacts()}/{project}"


def web_address() -> str:
    if is_server():
        return tracking_uri().rstrip("/")
    return address_of_ui("mlflow")


def _take_credentials_out_of_address() -> None:
    """MLflow quotes the address in its errors, and those end in Dagster's logs."""
    scheme, _, rest = os.environ["MLFLOW_TRACKING_URI"].partition("://")
    credentials, _, place = rest.rpartition("@")
    if is_server() and credentials:
        name, _, password = map(unquote, credentials.partition(":"))
        os.environ.update(MLFLOW_TRACKING_USERNAME=name, MLFLOW_TRACKING_PASSWORD=password)
        os.environ["MLFLOW_TRACKING_URI"] = f"{scheme}://{place}"


def _create() -> None:
    """Under another name at first: a store whose creation was cut short cannot be opened again."""
    from mlflow.store.tracking.sqlalchemy_store import SqlAlchemyStore

    with replacing(local.database()) as draft:
        SqlAlchemyStore(build_sqlite_url(draft), local.artifacts()).engine.dispose()


def _migrate() -> None:
    """To the installed MLflow's schema. The copy that it starts from stays beside it."""
    from alembic.util import CommandError
    from mlflow.store.db.utils import _get_latest_schema_revision, _get_schema_version, _upgrade_db
    from sqlalchemy import NullPool, create_engine

    engine = create_engine(local.uri(), poolclass=NullPool)
    if (revision := _get_schema_version(engine)) == _get_latest_schema_revision():
        return
    if not (backup := local.database().with_name(f"mlflow-{revision}.db")).exists():
        with replacing(backup) as draft, closing(sqlite3.connect(local.database())) as database:
            database.execute("VACUUM INTO ?", [str(draft)])
    try:
        _upgrade_db(engine)
    except CommandError:
        raise ServerError(f"{local.database()} was made by a newer MLflow than this one. Upgrade MLflow.") from None


def _relocate(old: str) -> None:
    with closing(sqlite3.connect(local.database(), timeout=60)) as database, database:
        for table, column in _ADDRESSES:
            database.execute(
                f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                f"WHERE substr({column}, 1, length(:old) + 1) = :old || '/'",
                {"old": old, "new": local.artifacts()},
            )
