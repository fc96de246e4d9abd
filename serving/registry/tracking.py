"""One MLflow run for each trained model, ending in a registered version."""

import importlib.metadata
import platform
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import mlflow.pyfunc
from mlflow.entities import Metric, Param
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, ParamSchema, ParamSpec
from mlflow.types import Schema as Columns
from mlflow.types.schema import AnyType

from thawline.evaluation.report import SHOWN_SLICES, Report
from thawline.serving.registry import store
from thawline.serving.registry.versions import Registry, Version
from thawline.warehouse.errors import UserError
from thawline.warehouse.schema import Schema

_AS_TRAINING = "?workflowType=machine_learning"  # or MLflow opens its pages for generative models, which are empty
# Thawline itself is not listed: that name in a package index could be a stranger's.
_LIBRARIES = ("duckdb", "mlflow", "numpy", "polars", "pyarrow", "pydantic", "safetensors", "scipy", "torch")


@dataclass(frozen=True)
class Run:
    registry: Registry
    experiment_id: str
    id: str

    def log_settings(self, settings: Mapping[str, object]) -> None:
        self.registry.client.log_batch(self.id, params=[Param(key, str(value)) for key, value in settings.items()])

    def log_figures(self, figures: Mapping[str, float], step: int = 0) -> None:
        now = int(time.time() * 1000)
        self.registry.client.log_batch(self.id, [Metric(key, value, now, step) for key, value in figures.items()])

    def log_report(self, part: str, report: Report) -> None:
        figures: dict[str, float] = {}
        for name, result in report.slices.items():
            low, high = result.headline.interval()
            headline = report.headline_key
            sizes = {"users": result.users, "rows": result.rows, f"{headline}_low": low, f"{headline}_high": high}
            figures |= {f"{part}/{name}/{key}": value for key, value in (result.figures | sizes).items()}
            if part == "test" and name in SHOWN_SLICES:  # MLflow's charts open with this section, side by side
                figures[f"at_a_glance/{name}_{headline}"] = result.headline.value
        self.log_figures(figures)

    def register(self, write_bundle: Callable[[Path], None], schema: Schema, tags: dict[str, str]) -> Version:
        """The version appears only once all of its files are stored."""
        client = self.registry.client
        with tempfile.TemporaryDirectory() as scratch:
            bundle, model = Path(scratch, "bundle"), Path(scratch, "model")
            bundle.mkdir()
            write_bundle(bundle)
            size = sum(path.stat().st_size for path in bundle.rglob("*") if path.is_file())
            mlflow.pyfunc.save_model(
                str(model),
                python_model=str(Path(__file__).with_name("pyfunc.py")),
                artifacts={"bundle": str(bundle)},
                signature=_signature(schema),
                conda_env=_build_conda_environment(),
            )
            client.log_artifacts(self.id, str(model), "model")
        info = client.get_run(self.id).info
        source = f"{info.artifact_uri}/model"
        created = client.create_model_version(self.registry.project, source, self.id, tags | {"bytes": str(size)})
        client.set_tag(self.id, "version", created.version)
        client.update_run(self.id, name=f"{info.run_name} v{created.version}")
        return self.registry.resolve(int(created.version))


@contextmanager
def start_run(registry: Registry, name: str, tags: dict[str, str], parent: Run | None = None) -> Iterator[Run]:
    client, experiment = registry.client, experiment_id(registry)
    tags = tags | ({"mlflow.parentRunId": parent.id} if parent else {})
    run = Run(registry, experiment, client.create_run(experiment, run_name=name, tags=tags).info.run_id)
    try:
        yield run
    except BaseException:
        with suppress(Exception):  # on a full disk this fails too, and must not hide the cause
            client.set_terminated(run.id, "FAILED")
        raise
    client.set_terminated(run.id)


def run_url(experiment: str, run: str, tab: str = "") -> str:
    return f"{store.web_address()}/#/experiments/{experiment}/runs/{run}{tab}{_AS_TRAINING}"


def runs_url(registry: Registry) -> str:
    return f"{store.web_address()}/#/experiments/{experiment_id(registry)}/runs{_AS_TRAINING}"


def version_url(project: str, version: int) -> str:
    return f"{store.web_address()}/#/models/{project}/versions/{version}"


def experiment_id(registry: Registry) -> str:
    experiment = registry.client.get_experiment_by_name(registry.project)
    if experiment is None:
        tags = {"mlflow.experimentKind": "custom_model_development"}  # opens on the table of runs
        return registry.client.create_experiment(registry.project, store.artifact_location(registry.project), tags)
    if experiment.lifecycle_stage != "active":
        raise UserError(f"The MLflow experiment '{registry.project}' was deleted. Restore it, or rename the project.")
    return str(experiment.experiment_id)


def _build_conda_environment() -> dict[str, object]:
    """Given only `pip_requirements`, MLflow logs a warning in an environment without pip, such as one made by uv."""
    requirements = [f"{name}=={importlib.metadata.version(name).split('+')[0]}" for name in _LIBRARIES]
    dependencies = [f"python={platform.python_version()}", "pip", {"pip": requirements}]
    return {"name": "mlflow-env", "channels": ["conda-forge"], "dependencies": dependencies}


def _signature(schema: Schema) -> ModelSignature:
    users = schema.nodes("user")
    inputs = [ColSpec("string", users.id), *(ColSpec(AnyType(), name, required=False) for name in users.features)]
    kinds = {"user": "string", "rank": "long", "item": "string", "score": "double", "route": "string"}
    outputs = [ColSpec(kind, name) for name, kind in kinds.items()]
    return ModelSignature(Columns([*inputs]), Columns([*outputs]), ParamSchema([ParamSpec("k", "long", 10)]))
