"""The step that sets the night's models side by side."""

from pathlib import Path

import polars as pl

from thawline.assets.facts import EvaluationFacts
from thawline.assets.training.fitting import load_reports
from thawline.assets.workspace import Built, Workspace
from thawline.evaluation.plots import slices_plot
from thawline.warehouse.errors import UserError
from thawline.warehouse.storage.snapshots import Facts, write_tables


def build_evaluation(workspace: Workspace) -> Built:
    trained = [name for name in workspace.project.models if workspace.warehouse.find(name)]
    if not trained:
        raise UserError("No model has been trained, so there is nothing to evaluate.")

    def write(folder: Path) -> Facts:
        reports = {name: load_reports(workspace.warehouse, name) for name in trained}
        rows = [
            {"model": name, "part": part, "slice": slice_, "users": result.users, "rows": result.rows}
            | dict(zip(("low", "high"), result.headline.interval(), strict=True))
            | result.figures
            for name, both in reports.items()
            for part, report in (("test", both.test), ("validation", both.validation))
            for slice_, result in report.slices.items()
        ]
        shown = {name: both.impressions for name, both in reports.items() if both.impressions}
        rows += [{"model": name, "part": "test", "slice": "impressions", **figures} for name, figures in shown.items()]
        write_tables(folder, {"evaluation": pl.DataFrame(rows, infer_schema_length=None)})
        (folder / "slices.png").write_bytes(slices_plot({name: both.test for name, both in reports.items()}))
        return EvaluationFacts(best_first=sorted(trained, key=lambda name: -reports[name].validation.overall_score))

    versions = [workspace.model_facts(name).mlflow_run_id for name in trained]
    return workspace.build("evaluation", write, inputs=trained, settings=versions)
