"""A reproduction in Dagster: a job with a partition for each data set, model and seed, and a job for the tables."""

from collections import defaultdict
from pathlib import Path

import dagster as dg

from thawline.assets.metadata import materialized
from thawline.assets.papers.fitting import PaperFitter
from thawline.assets.papers.pages import write_up
from thawline.assets.papers.results import Results
from thawline.serving.registry.tracking import run_url, start_run
from thawline.serving.registry.versions import Registry
from thawline.warehouse.storage.snapshots import Snapshot


def reproduction(fitter: PaperFitter, out: Path) -> dg.Definitions:
    """The jobs are named `reproduce_PAPER` and `tabulate_PAPER`."""
    name, fits = fitter.plan.paper.name, {str(fit): fit for fit in fitter.plan.fits()}
    group, partitions = f"reproduce_{name}", dg.StaticPartitionsDefinition(list(fits))

    @dg.asset(key=[group, "fits"], group_name=group, partitions_def=partitions, kinds={"pytorch"})
    def fit(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        """One model, tuned and judged on one split."""
        return materialized(*fitter.build(fits[context.partition_key]))

    @dg.asset(key=[group, "tables"], group_name=group, deps=[fit], kinds={"mlflow"})
    def tables() -> dg.MaterializeResult[None]:
        """The paper's tables and figures."""
        links = {data_set: dg.MetadataValue.url(_tabulate(fitter, data_set, out)) for data_set in fitter.plan.data_sets}
        return dg.MaterializeResult(metadata={"folder": dg.MetadataValue.path(out), **links})

    jobs = [dg.define_asset_job(group, [fit]), dg.define_asset_job(f"tabulate_{name}", [tables])]
    return dg.Definitions([fit, tables], jobs=jobs, executor=dg.in_process_executor)


def _tabulate(fitter: PaperFitter, data_set: str, out: Path) -> str:
    """Writes one data set's page, logs it to MLflow, and returns the run's address."""
    plan = fitter.plan
    finished = {kind: defaultdict[str, dict[int, Snapshot]](dict) for kind in plan.paper.splits}
    for fit in plan.fits():
        if fit.data_set == data_set:
            finished[fit.split][fit.entry][fit.seed] = fitter.warehouse.require(str(fit))
    results = {kind: Results(dict(fits)) for kind, fits in finished.items()}
    with start_run(Registry(fitter.warehouse.project, create=True), data_set, {"paper": plan.paper.name}) as run:
        run.log_settings({key: getattr(plan, key) for key in ("seeds", "ablation_seeds", "trials", "epochs")})
        run.log_figures(
            {
                f"{kind}/{entry}": float(each.values(entry, plan.paper.splits[kind]).mean())
                for kind, each in results.items()
                for entry in each.fits
            }
        )
        for file, content in write_up(plan, data_set, results).items():
            (out / file).write_bytes(content)
            run.registry.client.log_artifact(run.id, str(out / file))
    return run_url(run.experiment_id, run.id)
