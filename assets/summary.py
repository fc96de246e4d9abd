"""The few figures that matter, as tables for the terminal and for Dagster."""

from collections.abc import Sequence

import polars as pl

from thawline.assets.facts import EvaluationFacts, ModelFacts
from thawline.assets.training.fitting import load_reports
from thawline.evaluation.report import ALL, SHOWN_SLICES
from thawline.evaluation.selection import Comparison
from thawline.warehouse.storage.snapshots import Warehouse


def models_table(warehouse: Warehouse) -> tuple[str, pl.DataFrame]:
    """A title, and for each model the validation figure that it is ordered by, then its test figures by slice."""
    names = warehouse.require("evaluation").facts_as(EvaluationFacts).best_first
    reports = {name: load_reports(warehouse, name) for name in names}
    first = reports[names[0]]
    slices = {name: name.replace("_", " ") for name in SHOWN_SLICES if name in first.test.slices}
    rows = [
        {"model": model, "version": str(warehouse.require(model).facts_as(ModelFacts).version)}
        | {label: both.test.describe(name) for name, label in slices.items()}
        | {"validation": both.validation.format_metric(both.validation.selection_metric)}
        for model, both in reports.items()
    ]
    sizes = {label: f"{first.test.slices[name].users:,}" for name, label in slices.items()}
    rows.append({"model": "(users)", **sizes, "validation": f"{first.validation.slices[ALL].users:,}"})
    unit = "" if first.test.task == "rating" else " in percent"
    title = f"{first.test.headline_name} on test rows{unit}, ± 95%. Models are ordered by the validation figure."
    return title, pl.DataFrame(rows)


def comparison_table(comparisons: Sequence[Comparison]) -> pl.DataFrame:
    rows = [(each.name, f"{each.candidate:.4f}", f"{each.baseline:.4f}", each.gain) for each in comparisons]
    return pl.DataFrame(rows, schema=["slice", "candidate", "baseline", "gain (95%)"], orient="row")
