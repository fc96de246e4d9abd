"""A project's Dagster assets and checks. Each calls one step, and tells what came of it."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import dagster as dg

from thawline.assets.facts import ModelFacts
from thawline.assets.metadata import check_result, markdown_table, materialized
from thawline.assets.outcomes import definitions as outcomes
from thawline.assets.progress import progress, say
from thawline.assets.project.loading import Project
from thawline.assets.steps import graphs, inputs, live, log, posted, text
from thawline.assets.steps.champion import choose_champion
from thawline.assets.steps.checks import CHECKS, run_checks
from thawline.assets.steps.evaluation import build_evaluation
from thawline.assets.steps.fetching import has_newer_files
from thawline.assets.steps.housekeeping import prune
from thawline.assets.steps.model import build_model
from thawline.assets.summary import comparison_table, models_table
from thawline.assets.training.time_limit import OutOfTimeError
from thawline.assets.workspace import INPUTS, Built, Workspace
from thawline.evaluation.checks.base import Finding
from thawline.models.registry import FLOOR
from thawline.serving.batch import batch_path
from thawline.serving.registry.tracking import run_url, version_url
from thawline.warehouse.dataset import SIDES, Side
from thawline.warehouse.errors import UserError
from thawline.warehouse.servers import plain_if_outage
from thawline.warehouse.storage.redaction import redact_exception, redact_exceptions
from thawline.warehouse.storage.snapshots import LIVE

Assets = dg.AssetsDefinition | dg.AssetSpec

OUT_OF_TIME = "`training.minutes` is used up"


class ProjectAssets:
    def __init__(self, project: Project) -> None:
        self.project = project
        self.resource_key = f"{project.identifier}_run"  # holds the lock on training
        self.live_resource_key = f"{project.identifier}_live"

    def key(self, name: str) -> dg.AssetKey:
        return dg.AssetKey([self.project.name, name])

    def assets(self) -> Iterator[Assets]:
        yield from self._inputs()
        yield from self._text()
        yield self._table("split", INPUTS[:3], graphs.build_split, "The log, each row marked with its part.")
        about = "Training rows, profiles, attributes and knowledge as one graph."
        yield self._table("collaborative_graph", graphs.graph_inputs(self.project), graphs.build_graph, about)
        if any(model.needs_pools for model in self.project.models.values()):
            yield from map(self._pools, SIDES)
        yield from map(self._model, self.project.models)
        yield from (self._evaluation(), self._champion(), self._refresh(), self._recommendations())
        yield from self._outcomes()

    def checks(self) -> Iterator[dg.AssetChecksDefinition]:
        others = [self.key(name) for name in INPUTS[1:]]
        table, last = self.key("interactions"), self.key("recommendations")

        @dg.multi_asset_check(
            name=f"{self.project.identifier}__data_checks",
            specs=[
                dg.AssetCheckSpec(name, asset=table, description=check.about, additional_deps=others, blocking=True)
                for name, check in CHECKS.items()
            ],
            required_resource_keys={self.resource_key},
        )
        def data_checks(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
            with redact_exceptions():
                findings = run_checks(self._workspace(context))
            for name, finding in findings.items():
                yield check_result(finding, name, table)

        @dg.asset_check(asset=last, blocking=True, required_resource_keys={self.resource_key})
        def every_model_trained(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
            """The other models go on when one fails. This marks the run as failed afterwards."""
            failures = self._workspace(context).failures
            message = " ".join(f"{name} failed: {cause}" for name, cause in failures.items())
            return check_result(Finding(not failures, message or "No model failed."), "every_model_trained", last)

        @dg.asset_check(asset=last, blocking=True, required_resource_keys={self.resource_key})
        def no_new_damage(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
            """The night goes on without a damaged load. This marks it as failed afterwards, once."""
            return _no_new_damage(self._workspace(context), last)

        yield from (data_checks, every_model_trained, no_new_damage)

    def _inputs(self) -> Iterator[Assets]:
        settings, files = self.project.settings, {}
        if settings.source:
            yield self._table("source", [], inputs.build_source, f"The {settings.source} data set, as plain tables.")
        for name in ("interactions", "users", "items", "knowledge", "impressions"):
            table = getattr(settings, name)
            files[name] = ["source"] if settings.source else [f"{name}_files"] if table else []
            if table and not settings.source:
                where = {"path": dg.MetadataValue.text(table.path)}
                key, about = self.key(f"{name}_files"), f"Where `{name}` is read from. Thawline never writes there."
                yield dg.AssetSpec(key, description=about, group_name=self.project.identifier, metadata=where)
        yield self._table("loads", files["interactions"], log.build_loads, "The log's files. Only new ones are read.")
        about = "The events, items and users that were posted to `thawline serve`."
        yield dg.AssetSpec(self.key("journal"), description=about, group_name=self.project.identifier)
        about = "The posted events that no file had brought. It is read after the files, so it has any that they have."
        yield self._table("posted_events", ["journal", "loads"], posted.build_posted_events, about)
        about = "The log and the posted events, cleaned, without the loads that are damaged."
        yield self._table("interactions", ["loads", "posted_events", *INPUTS[1:]], log.build_interactions, about)
        for side in SIDES:
            build, about = partial(inputs.build_nodes, side=side), f"One row for each listed {side}."
            yield self._table(f"{side}s", [*files[f"{side}s"], "journal"], build, about, is_personal=side == "user")
        if settings.impressions:
            yield self._table("impressions", files["impressions"], inputs.build_impressions, "What was shown.")
        about = "The knowledge file's triples, with items under their own IDs."
        sources = [*files["knowledge"], "items", *(["entity_links"] if settings.linking else [])]
        yield self._table("knowledge_graph", sources, inputs.build_knowledge_graph, about, is_personal=False)

    def _text(self) -> Iterator[Assets]:
        linking = self.project.settings.linking
        if linking and linking.wikidata:
            yield self._table("knowledge_base", [], text.build_knowledge_base, "Wikidata's names and triples.")
        if linking:
            deps, about = ["items", *["knowledge_base"] * bool(linking.wikidata)], "The entities in the items' text."
            yield self._table("entity_links", deps, text.build_entity_links, about, is_personal=False)
        if self.project.settings.embeddings:
            yield self._table("item_texts", ["items"], text.build_item_texts, "An embedding of each text.")

    def _table(
        self,
        name: str,
        deps: Sequence[str],
        build: Callable[[Workspace], Built],
        about: str,
        *,
        is_personal: bool = True,
    ) -> dg.AssetsDefinition:
        def table(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
            return materialized(*build(self._workspace(context)), is_personal=is_personal)

        return self._asset(table, name, deps, about, {"duckdb", "parquet"})

    def _pools(self, side: Side) -> dg.AssetsDefinition:
        def pools(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
            workspace = self._workspace(context)
            if workspace.time_limit.is_over:
                return _left_out(workspace, f"{side}_pools", f"{OUT_OF_TIME}.")
            return materialized(*graphs.build_side_pools(workspace, side), is_personal=side == "user")

        about = f"Each {side}'s nearest trained {side}s."
        return self._asset(pools, f"{side}_pools", ["collaborative_graph"], about, {"parquet"})

    def _model(self, name: str) -> dg.AssetsDefinition:
        def model(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
            workspace = self._workspace(context)
            try:
                if name != FLOOR:
                    workspace.time_limit.check()
                built = None if name in workspace.skipped else build_model(workspace, name, context)
            except OutOfTimeError:
                built = None
            except (UserError, OSError):
                raise
            except Exception as error:  # a failed step would hold back the other models' evaluation
                if plain_if_outage(str(error)):
                    raise
                redact_exception(error)
                context.log.exception(f"{name} failed")
                cause = workspace.failures[name] = f"{type(error).__name__}: {error}"
                workspace.warehouse.withdraw(name)
                say(f"{name:<20} failed, and was not registered. {cause}", "red")
                yield dg.MaterializeResult(metadata={"failed": cause})
                yield check_result(Finding(False, cause), "registered", self.key(name))
                return
            if built is None:
                is_by_default = name in workspace.skipped
                reason = workspace.skipped.setdefault(name, OUT_OF_TIME)
                yield _left_out(workspace, name, f"{reason}.{' Name it in `models` to train it.' * is_by_default}")
                yield check_result(Finding(True, "Left out."), "registered", self.key(name))
                return
            facts = built[0].facts_as(ModelFacts)
            url = run_url(facts.mlflow_experiment_id, facts.mlflow_run_id)
            summary = f"{facts.summary}. {self._why_unchanged(workspace)}" if built[1] else facts.summary
            yield materialized(*built, mlflow_run=dg.MetadataValue.url(url), summary=summary)
            yield check_result(Finding(True, str(facts.summary)), "registered", self.key(name))

        about = "Fitted on the training part and judged, then fitted on all rows and registered."
        return self._asset(model, name, self.project.model_inputs(name), about, {"pytorch", "mlflow"})

    def _why_unchanged(self, workspace: Workspace) -> str:
        if has_newer_files(workspace):
            return f"Nothing was trained: newer files wait to be read. Launch train_{self.project.identifier}."
        return "Nothing was trained: its data and settings are unchanged."

    def _outcomes(self) -> Iterator[Assets]:
        def asset(
            step: Callable[[Workspace], dg.MaterializeResult[None]], deps: Sequence[str], about: str
        ) -> dg.AssetsDefinition:
            def outcome(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
                return step(self._workspace(context))

            return self._asset(outcome, step.__name__, deps, about, {"mlflow"})

        yield asset(outcomes.live_quality, INPUTS, "How the served champion did on the rows that came after it.")
        about = "The lists that `thawline serve` gave."
        yield dg.AssetSpec(self.key("served"), description=about, group_name=self.project.identifier)
        sources = ["champion", "served"]
        if self.project.settings.experiment:
            yield asset(outcomes.experiment, sources, "Each arm's rate of clicks, and whether one is better.")
            sources.append("experiment")
        yield asset(outcomes.report, sources, "One page on how the live model is doing.")

    def _evaluation(self) -> dg.AssetsDefinition:
        def evaluation(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
            workspace = self._workspace(context)
            built = build_evaluation(workspace)
            return materialized(*built, models=_models(workspace))

        return self._asset(evaluation, "evaluation", list(self.project.models), "Every model's figures.", {"parquet"})

    def _champion(self) -> dg.AssetsDefinition:
        def champion(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
            workspace = self._workspace(context)
            with progress("the gate"):
                decision = choose_champion(workspace)
            live = workspace.registry.find()
            metadata: dict[str, Any] = {
                "champion": str(live),
                "choice": decision.choice,
                "decision": str(decision),
                "models": _models(workspace),
            }
            if live:
                metadata["mlflow"] = dg.MetadataValue.url(version_url(self.project.name, live.number))
            if decision.comparisons:
                metadata["gate"] = dg.MetadataValue.md(markdown_table(comparison_table(decision.comparisons)))
                metadata["comparisons"] = list(map(str, decision.comparisons))
            if removed := prune(workspace, context.instance):
                metadata["removed_versions"] = removed
            return dg.MaterializeResult(metadata=metadata, data_version=dg.DataVersion(str(live)))

        return self._asset(
            champion, "champion", ["evaluation", "live_quality"], "The live version, as the gate decided.", {"mlflow"}
        )

    def _refresh(self) -> dg.AssetsDefinition:
        def refresh(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
            workspace = Workspace(self.project, context.run.run_id, shelf=LIVE)
            snapshot, batch = live.refresh(workspace), self._batch(context)
            context.log_event(dg.AssetMaterialization(self.key("recommendations"), metadata=batch.metadata))
            yield materialized(snapshot, is_reused=False)
            yield _no_new_damage(workspace, self.key("refresh"))

        settings = self.project.settings
        files = [f"{name}_files" for name in ("interactions", "users", "items", "knowledge") if getattr(settings, name)]
        about = "The newest files, handed to every version and the batch with no retraining."
        return self._asset(refresh, "refresh", ["journal", *([] if settings.source else files)], about, {"parquet"})

    def _recommendations(self) -> dg.AssetsDefinition:
        def recommendations(context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
            return self._batch(context)

        about = "Every known user's top k and batch placements, from the champion. A refresh rebuilds it too."
        return self._asset(recommendations, "recommendations", ["champion"], about, {"parquet"})

    def _batch(self, context: dg.AssetExecutionContext) -> dg.MaterializeResult[None]:
        if not getattr(context.resources, self.live_resource_key):
            return dg.MaterializeResult(metadata={"summary": "Left as it was: this run changes nothing live."})
        settings, share_out = self.project.settings, None
        # Only a run that trains can count on the workers: at other times they may be off, or busy with one.
        if settings.training.ranks > 1 and self.resource_key in context.job_def.required_resource_keys:
            from thawline.assets.distributed.launch import Launcher  # which brings PyTorch

            share_out = Launcher(self.project, context).recommend
        built = live.follow_champion(self.project.name, context.run.run_id, self.project.batch, share_out)
        if built is None:
            return dg.MaterializeResult(metadata={"summary": "None: there is no champion, or `batch.k` is 0."})
        return materialized(*built, is_personal=True, file=dg.MetadataValue.path(batch_path(self.project.name)))

    def _asset(
        self, compute: Callable[..., Any], name: str, deps: Sequence[str], about: str, kinds: set[str]
    ) -> dg.AssetsDefinition:
        checks = [dg.AssetCheckSpec("registered", asset=self.key(name))] if name in self.project.models else []
        checks += [dg.AssetCheckSpec("no_new_damage", asset=self.key(name), blocking=True)] if name == "refresh" else []
        is_live = name in ("refresh", "recommendations")

        def run_step(context: dg.AssetExecutionContext) -> Iterator[dg.MaterializeResult[None] | dg.AssetCheckResult]:
            with redact_exceptions():  # Dagster stores every exception that reaches it
                results = compute(context)
                yield from results if isinstance(results, Iterator) else [results]

        return dg.asset(
            key=self.key(name),
            deps=[self.key(dep) for dep in deps],
            description=about,
            kinds=kinds,
            check_specs=checks,
            group_name=self.project.identifier,
            required_resource_keys={self.live_resource_key if is_live else self.resource_key},
        )(run_step)

    def _workspace(self, context: dg.AssetExecutionContext | dg.AssetCheckExecutionContext) -> Workspace:
        workspace: Workspace = getattr(context.resources, self.resource_key)
        return workspace


def _left_out(workspace: Workspace, asset: str, reason: str) -> dg.MaterializeResult[None]:
    workspace.warehouse.withdraw(asset)
    say(f"{asset:<20} left out, since {reason}")
    return dg.MaterializeResult(metadata={"summary": f"left out, since {reason}"})


def _no_new_damage(workspace: Workspace, asset: dg.AssetKey) -> dg.AssetCheckResult:
    finding = Finding(not workspace.alarms, " ".join(workspace.alarms) or "No load was set aside in this run.")
    return check_result(finding, "no_new_damage", asset)


def _models(workspace: Workspace) -> dg.MarkdownMetadataValue:
    title, table = models_table(workspace.warehouse)
    return dg.MetadataValue.md(f"{title}\n\n{markdown_table(table)}")
