"""The step that reads the experiment, and keeps each night's reading in MLflow."""

import polars as pl

from thawline.assets.workspace import Workspace
from thawline.evaluation.experiments import ExperimentResult
from thawline.serving.registry.series import Series


def record_experiment(workspace: Workspace, result: ExperimentResult) -> Series:
    note = "`rate` is the share of an arm's lists that earned a click. Each step is a night."
    series, figures = Series(workspace.registry, f"experiment {result.name}"), {"shares_p_value": result.shares_p_value}
    for row in arms_table(result).drop("versions", "dates").iter_rows(named=True):
        figures |= {f"{row['arm']}/{key}": value for key, value in row.items() if key != "arm" and value is not None}
    periods = {arm.name: arm.period for arm in result.arms if arm.period}
    for name, period in periods.items():
        figures |= {f"{name}/first_version": period.versions[0], f"{name}/last_version": period.versions[-1]}
        note += f" `{name}` is {period.format_versions()}, {period.format_dates()}."
    run = series.add(figures, f"**{result.verdict}** {note}")
    workspace.registry.client.set_tag(run.id, "verdict", result.verdict)
    return series


def arms_table(result: ExperimentResult) -> pl.DataFrame:
    rows = [
        {"arm": arm.name}
        | {"versions": arm.period and arm.period.format_versions(), "dates": arm.period and arm.period.format_dates()}
        | {"planned_share": arm.share, "users": arm.users, "lists": arm.lists}
        | {
            name + suffix: estimate and round(getattr(estimate, part), 5)
            for name, estimate in (("rate", arm.rate), ("lift", arm.lift))
            for part, suffix in (("value", ""), ("low", "_low"), ("high", "_high"))
        }
        for arm in result.arms
    ]
    return pl.DataFrame(rows)
