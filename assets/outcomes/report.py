"""The step that writes the night's report, and attaches it to the night's best model in MLflow."""

from pathlib import Path

from thawline.assets.facts import EvaluationFacts
from thawline.assets.workspace import Built, Workspace
from thawline.serving.live.journal import Journal
from thawline.serving.registry.readings import live_readings
from thawline.serving.registry.series import LiveSeries
from thawline.warehouse.storage.snapshots import Facts

FILE = "report.html"


def build_report(workspace: Workspace) -> Built:
    registry, live, outcomes = workspace.registry, live_readings(workspace.project.name), workspace.outcomes
    best = workspace.model_facts(workspace.warehouse.require("evaluation").facts_as(EvaluationFacts).best_first[0])

    def write(folder: Path) -> Facts:
        from thawline.serving.report.facts import ReportFacts  # an unchanged night does without these
        from thawline.serving.report.page import render

        (folder / FILE).write_text(render(ReportFacts.of(registry, outcomes)), encoding="utf-8")
        registry.client.log_artifact(best.mlflow_run_id, str(folder / FILE))
        return Facts(details={"mlflow_run_id": best.mlflow_run_id, "mlflow_experiment_id": best.mlflow_experiment_id})

    clicks = outcomes and (outcomes.experiment, outcomes.placements.rows())
    posts, nights = Journal(registry.project).head(), len(LiveSeries(registry).nights())
    return workspace.build(
        "report", write, settings=[best, registry.aliases(), live and live.key, posts, nights, clicks]
    )
