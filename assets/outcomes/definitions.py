"""What Dagster shows of each of these steps."""

from typing import Any

import dagster as dg

from thawline.assets.metadata import as_picture, markdown_table, materialized
from thawline.assets.outcomes.experiment import arms_table, record_experiment
from thawline.assets.outcomes.live_quality import score_champion
from thawline.assets.outcomes.report import FILE, build_report
from thawline.assets.progress import progress, say
from thawline.assets.steps.housekeeping import notify
from thawline.assets.workspace import Workspace
from thawline.evaluation.plots import nights_plot
from thawline.serving.registry.series import LiveSeries, Series
from thawline.serving.registry.tracking import run_url

_NOTHING_LIVE = "Left out: there is no champion, or this run changes nothing live."


def live_quality(workspace: Workspace) -> dg.MaterializeResult[None]:
    with progress("live quality"):
        quality = score_champion(workspace)
    metadata: dict[str, Any] = {"summary": quality.summary}
    if quality.tonight:  # Dagster plots each number over the nights
        say(f"{'live quality':<20} {quality.summary}")
        metadata |= {"value": quality.tonight.value, "users": int(quality.tonight.users)}
        metadata["version"] = int(quality.tonight.version)
    if quality.nights:
        label = "RMSE" if workspace.project.schema.task == "rating" else "Recall"
        values = [(night.value, night.low, night.high) for night in quality.nights]
        picture = nights_plot(values, [int(night.version) for night in quality.nights], label)
        metadata |= {"nights": as_picture("nights", picture), **_link(LiveSeries(workspace.registry).series)}
    return dg.MaterializeResult(metadata=metadata)


def experiment(workspace: Workspace) -> dg.MaterializeResult[None]:
    if not (workspace.promote and workspace.outcomes and (result := workspace.outcomes.experiment)):
        return dg.MaterializeResult(metadata={"summary": _NOTHING_LIVE})
    if missing := sorted({arm.name for arm in result.arms} - workspace.registry.aliases().keys()):
        advice = f"thawline promote {workspace.project.name} VERSION --alias {missing[0]}"
        summary = f"{result.name} is not running, since no version is '{missing[0]}'. Start it with: {advice}"
        say(f"{'experiment':<20} {summary}", "yellow")
        return dg.MaterializeResult(metadata={"summary": summary})
    rates = (
        f"{arm.name} ({arm.period.format_versions()}) {arm.rate.value:.2%} of {arm.lists:,} lists clicked"
        for arm in result.arms
        if arm.rate and arm.period
    )
    summary = f"{result.name}: {result.verdict} {'; '.join(rates)}".strip()
    say(f"{'experiment':<20} {summary}", "yellow" if result.status == "mismatch" else None)
    if result.status == "mismatch":
        notify(workspace.project, workspace.run_id, summary, "warning")
    metadata: dict[str, Any] = {
        "summary": summary,
        "verdict": result.verdict,
        "arms": dg.MetadataValue.md(markdown_table(arms_table(result))),
        "shares_p_value": result.shares_p_value,
        **{f"{arm.name} rate": arm.rate.value for arm in result.arms if arm.rate},
    }
    return dg.MaterializeResult(metadata=metadata | _link(record_experiment(workspace, result)))


def report(workspace: Workspace) -> dg.MaterializeResult[None]:
    if not (workspace.promote and workspace.registry.find()):
        return dg.MaterializeResult(metadata={"summary": _NOTHING_LIVE})
    snapshot, is_reused = build_report(workspace)
    page = run_url(snapshot.facts["mlflow_experiment_id"], snapshot.facts["mlflow_run_id"], f"/artifacts/{FILE}")
    links = {"page": dg.MetadataValue.url(page), "file": dg.MetadataValue.path(snapshot.folder / FILE)}
    return materialized(snapshot, is_reused, is_personal=False, **links)


def _link(series: Series) -> dict[str, Any]:
    run = series.find()
    return {"mlflow": dg.MetadataValue.url(run_url(run.experiment_id, run.id, "/model-metrics"))} if run else {}
