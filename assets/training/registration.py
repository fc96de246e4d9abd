"""What MLflow gets of one model's night: settings, curves, figures and pictures, and then the version."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from thawline.assets.training.fitting import Reports
from thawline.assets.workspace import Workspace
from thawline.evaluation.plots import curve_plot, slices_plot
from thawline.models.base import Epoch, Scorer
from thawline.serving.fitted import Fitted
from thawline.serving.registry.bundle import PRUNED_BASE, Bundle, Copy
from thawline.serving.registry.retention import TRIAL
from thawline.serving.registry.tracking import Run, start_run
from thawline.serving.registry.versions import SEQUENCE, Version
from thawline.warehouse.storage.home import address_of_ui
from thawline.warehouse.storage.snapshots import fingerprint


@dataclass
class Registrar:
    workspace: Workspace
    run: Run
    tags: dict[str, str]
    epochs: list[Epoch] = field(default_factory=list)

    def log_epoch(self, epoch: Epoch) -> None:
        self.epochs.append(epoch)
        curves = {"loss": epoch.loss, "validation": abs(epoch.validation or 0), "seconds": epoch.seconds}
        self.run.log_figures({f"epoch/{key}": value for key, value in curves.items()}, epoch.number)

    def log_results(self, scorer: Scorer, reports: Reports, folder: Path) -> None:
        """The pictures go into the snapshot's folder too, for Dagster to show."""
        run = self.run
        run.log_settings(asdict(scorer.config))
        run.log_figures({"validation/merit": abs(reports.validation.selection_score), **scorer.diagnostics()})
        run.log_report("validation", reports.validation)
        run.log_report("test", reports.test)
        run.log_figures({f"test/impressions/{key}": value for key, value in reports.impressions.items()})
        (folder / "slices.png").write_bytes(slices_plot({self.tags["model"]: reports.test}))
        if self.epochs:
            (folder / "curves.png").write_bytes(curve_plot(self.epochs))
        for picture in folder.glob("*.png"):
            run.registry.client.log_artifact(run.id, str(picture))

    def register(self, evaluated: Scorer, served: Fitted, reports: Reports) -> Version:
        workspace, readings, data = self.workspace, self.workspace.readings(), self.workspace.prepared
        is_linked = workspace.schema.linking and workspace.schema.linking.wikidata
        pruned_base = workspace.warehouse.require("entity_links").folder / PRUNED_BASE if is_linked else None

        def write_bundle(folder: Path) -> None:
            copies = Copy.of(Fitted.of(data.encoded, evaluated)), Copy.of(served)
            bundle = Bundle(folder, workspace.project.name, self.tags["model"], readings)
            bundle.write(workspace.warehouse.require("split").path(), data.tables, *copies, pruned_base)

        tags = {SEQUENCE: str(readings.sequence), "metric": reports.test.headline_name, **reports.test.described}
        tags |= {} if workspace.promote else {TRIAL: "true"}
        return self.run.register(write_bundle, workspace.schema, self.tags | tags)


@contextmanager
def tracked(workspace: Workspace, name: str) -> Iterator[Registrar]:
    settings = workspace.project.settings
    tags = {
        "model": name,
        "dagster_run": workspace.run_id,
        "data_fingerprint": workspace.warehouse.require("collaborative_graph").key,
        "split": fingerprint([settings.split, settings.embeddings]),  # what the gate needs alike
    }
    dagster_url = f"{address_of_ui('dagster')}/runs/{workspace.run_id}"
    note = {"mlflow.note.content": f"Trained by [this Dagster run]({dagster_url})."}
    with start_run(workspace.registry, f"{name} {datetime.now(UTC):%Y-%m-%d}", tags | note) as run:
        split = {f"split.{key}": value for key, value in asdict(settings.split).items() if value is not None}
        run.log_settings({"model": name, "task": settings.task, **split})
        yield Registrar(workspace, run, tags)
