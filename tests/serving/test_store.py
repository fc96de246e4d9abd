"""MLflow's store as it changes under a running project."""

import shutil
import threading
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest
from alembic import command
from mlflow.store.artifact.local_artifact_repo import LocalArtifactRepository
from mlflow.store.db.utils import _get_alembic_config

from thawline.serving.registry import store
from thawline.serving.registry.retention import prune_runs
from thawline.serving.registry.tracking import start_run
from thawline.serving.registry.versions import Registry
from thawline.warehouse.servers import ServerError


def test_a_store_of_an_older_mlflow_is_backed_up_and_migrated_if_it_is_ours(tmp_path, monkeypatch):
    monkeypatch.setenv("THAWLINE_HOME", str(tmp_path))
    uri = store.tracking_uri()
    command.downgrade(_get_alembic_config(uri), "-1")
    (tmp_path / "mlflow/version").write_text("3.0.0")
    assert Registry("shop", create=True).versions() == []
    (backup,) = tmp_path.glob("mlflow/mlflow-*.db")

    shutil.copy(tmp_path / "mlflow/mlflow.db", tmp_path / "theirs.db")
    command.stamp(_get_alembic_config(f"sqlite:///{tmp_path}/theirs.db"), backup.stem.removeprefix("mlflow-"))
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"sqlite:///{tmp_path}/theirs.db")
    with pytest.raises(ServerError, match="run `mlflow db upgrade`"):
        Registry("shop")


def test_a_run_with_no_files_is_pruned_where_deleting_a_missing_path_raises(home, monkeypatch):
    def as_on_azure(self, path=None):
        if not list(Path(self.artifact_dir).glob("*")):
            raise FileNotFoundError(self.artifact_dir)

    monkeypatch.setattr(LocalArtifactRepository, "delete_artifacts", as_on_azure)
    registry = Registry("shop", create=True)
    with start_run(registry, "failed", {"dagster_run": "x"}) as run:
        pass
    for year in (2000, 3000):
        prune_runs(registry, datetime(year, 1, 1, tzinfo=UTC))
    assert registry.client.search_runs([run.experiment_id]) == []


def test_a_refused_host_name_is_not_blamed_on_the_credentials(home, monkeypatch):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200 if self.path == "/health" else 403)
            self.end_headers()
            self.wfile.write(b"Invalid Host header - possible DNS rebinding attack detected")

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{server.server_port}")
        with pytest.raises(ServerError, match="--allowed-hosts"):
            Registry("shop")
        server.shutdown()
