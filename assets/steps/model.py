"""The step that trains one model: fit, evaluate, refit on all rows, register."""

from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path

import dagster as dg

from thawline.assets.facts import ModelFacts
from thawline.assets.progress import progress
from thawline.assets.training.fitting import Fitter, folds_key
from thawline.assets.workspace import WARM, Built, Workspace, announce, code_version
from thawline.models.base import Monitor
from thawline.models.registry import FLOOR
from thawline.warehouse.storage.snapshots import Snapshot

LARGE_LOG = 1_000_000  # rows


def build_model(workspace: Workspace, name: str, context: dg.AssetExecutionContext) -> Built:
    project, warehouse, is_warm = workspace.project, workspace.warehouse, _starts_warm(workspace, name)
    model, training = project.models[name], project.settings.training

    def write(folder: Path) -> ModelFacts:
        if not model.is_network:
            return _train(Fitter(workspace, name, folder))
        from thawline.assets.distributed.launch import Launcher  # these bring PyTorch
        from thawline.assets.training.networks import NetworkFitter

        n_networks = sum(each.is_network for each in workspace.models.values())
        deadline = workspace.time_limit.next_deadline(n_networks, has_blend=bool(workspace.built_on(name)))
        launcher = Launcher(project, context) if training.ranks > 1 else None
        return _train(NetworkFitter(workspace, name, folder, launcher, is_warm, deadline))

    def is_registered(snapshot: Snapshot) -> bool:
        facts = snapshot.facts_as(ModelFacts)
        version = workspace.registry.find(facts.version)
        return version is not None and version.run_id == facts.mlflow_run_id

    inputs = [asset for asset in project.model_inputs(name) if asset not in workspace.failures | workspace.skipped]
    of_networks = [is_warm, folds_key(workspace, name), training.minutes] if model.is_network else []
    settings = [model, *of_networks, code_version()]
    try:
        built = warehouse.build(name, write, inputs=inputs, settings=settings, is_usable=is_registered)
    except ArithmeticError:  # the inherited weights may be the cause
        warehouse.withdraw(name, WARM)
        raise
    if is_warm:
        warehouse.point(built[0], WARM)
    else:
        warehouse.withdraw(name, WARM)
    announce(name, *built)
    return built


def _starts_warm(workspace: Workspace, name: str) -> bool:
    """From last night's weights. Never under a blend, since those have seen the answers of tonight's fold."""
    wanted = workspace.project.settings.training.warm_start
    is_wanted = workspace.warehouse.require("interactions").count() > LARGE_LOG if wanted is None else wanted
    is_safe = workspace.project.settings.split.kind != "last"  # where a trained row can be held out the next night
    return is_wanted and is_safe and workspace.models[name].can_start_warm and not workspace.built_on(name)


def _train(fitter: Fitter) -> ModelFacts:
    from thawline.assets.training.registration import tracked  # an unchanged night does without MLflow's flavours

    name, workspace = fitter.name, fitter.workspace

    def within_the_limit(advance: Callable[[float], None]) -> Callable[[float], None]:
        def on_progress(share_done: float) -> None:
            advance(share_done)
            if name != FLOOR and not workspace.project.models[name].is_network:  # a network stops by itself
                workspace.time_limit.check()

        return on_progress

    with tracked(workspace, name) as registrar:
        with progress(f"{name}: training") as advance:
            evaluated = fitter.fit(Monitor(registrar.log_epoch, within_the_limit(advance)))
        with workspace.time_limit.measure_overhead():
            reports = fitter.evaluate(evaluated)
            registrar.log_results(evaluated, reports, fitter.folder)
        with progress(f"{name}: refitting on all rows") as advance:
            served = fitter.refit(evaluated, Monitor(on_progress=within_the_limit(advance)))
        with progress(f"{name}: registering"), workspace.time_limit.measure_overhead():
            version = registrar.register(evaluated, served, reports)
    score = abs(reports.validation.overall_score)
    figures = {"validation": score, "test": reports.test.described, "impressions": reports.impressions}
    return ModelFacts(
        summary=f"version {version.number}, validation {reports.test.headline_name} {score:.4f}",
        version=version.number,
        mlflow_run_id=registrar.run.id,
        mlflow_experiment_id=registrar.run.experiment_id,
        lineage=fitter.finish(),
        details=figures | {"insides": evaluated.diagnostics(), "settings": asdict(evaluated.config)},
    )
