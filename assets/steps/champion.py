"""The step that chooses among the night's models, and decides whether one replaces the champion."""

from dataclasses import dataclass, replace

import polars as pl

from thawline.assets.facts import EvaluationFacts
from thawline.assets.steps.checks import require_checked
from thawline.assets.steps.list_guard import ListGuard
from thawline.assets.steps.live import publish_tables
from thawline.assets.training.fitting import load_fitted, load_reports
from thawline.assets.workspace import Workspace
from thawline.evaluation.evaluator import Evaluator
from thawline.evaluation.report import ALL, Report
from thawline.evaluation.selection import Comparison, choose, compare, gate
from thawline.models.registry import BLEND, FLOOR
from thawline.serving.fitted import conformed
from thawline.serving.registry.bundle import EVALUATED, SERVED, Bundle
from thawline.serving.registry.versions import Version
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.encoding.encoder import Encoder
from thawline.warehouse.encoding.vocabulary import Vocabulary
from thawline.warehouse.tables import among, distinct

SERVED_USERS = 300  # enough to see so large a fall
SERVED_MARGINS = {"ranking": 0.5, "rating": 0.1}  # how far the served copy may fall behind the judged one


@dataclass(frozen=True)
class Decision:
    is_promoted: bool
    candidate: Version
    reason: str
    comparisons: tuple[Comparison, ...] = ()
    choice: str = ""  # why this model was the night's best

    def __str__(self) -> str:
        return f"{'Promoted' if self.is_promoted else 'Did not promote'} {self.candidate}: {self.reason}"


def choose_champion(workspace: Workspace) -> Decision:
    """Decide on a candidate, publish this run's tables unless the lists would collapse, and then promote."""
    registry = workspace.registry
    require_checked(workspace)
    if workspace.promote:
        registry.pin_if_moved()
    guard = ListGuard(workspace, registry.find())
    decision, refusals = _decide(workspace, guard)
    if workspace.promote:
        if not decision.is_promoted or registry.is_pinned:
            guard.require_no_collapse()
        publish_tables(workspace)
    if decision.is_promoted and not workspace.promote:
        decision = replace(decision, is_promoted=False, reason=f"{decision.reason} But --no-promote was given.")
    elif decision.is_promoted and not registry.promote(decision.candidate, pin=False):
        pinned = f"But {registry.find()} is pinned, until `thawline promote {registry.project} --auto`."
        decision = replace(decision, is_promoted=False, reason=f"{decision.reason} {pinned}")
    if decision.candidate != guard.champion:
        for each in (*refusals, decision):
            registry.tag(each.candidate, gate=str(each), gate_figures="; ".join(map(str, each.comparisons)))
    return decision


def _decide(workspace: Workspace, guard: ListGuard) -> tuple[Decision, list[Decision]]:
    """Offer the gate this run's choice and, if that loses, the champion's own model retrained, or the next best.

    Returns the decision that counts, and the one on any other candidate.
    """
    registry, champion = workspace.registry, guard.champion
    names = workspace.warehouse.require("evaluation").facts_as(EvaluationFacts).best_first
    versions = {name: registry.resolve(workspace.model_facts(name).version) for name in names}
    incumbent = {champion.model: "the champion's model"} if champion and champion.model != FLOOR else {}
    reports = {name: load_reports(workspace.warehouse, name).validation for name in names}
    choice = choose(reports, incumbent | {BLEND: incumbent.get(BLEND, "built on the others")})
    if champion == versions[choice.model]:
        return Decision(False, versions[choice.model], "it is already the champion.", choice=choice.reason), []

    def judge_candidate(candidate: Version) -> Decision:
        decision = _gate(workspace, candidate, champion)
        if decision.is_promoted and (collapse := guard.find_collapse(candidate)):
            return replace(decision, is_promoted=False, reason=f"its lists collapse: {collapse}")
        return decision

    decisions = [judge_candidate(versions[choice.model])]
    others = [versions[name] for name in names if name != choice.model and (name in incumbent or not champion)]
    if not decisions[0].is_promoted and others and others[0] != champion:
        decisions.append(judge_candidate(others[0]))
    decision = decisions[-1] if decisions[-1].is_promoted else decisions[0]
    registry.tag(versions[choice.model], choice=choice.reason)
    passed_over = "" if decision.candidate == decisions[0].candidate else f" But {decisions[0].reason}"
    return replace(decision, choice=choice.reason + passed_over), [each for each in decisions if each is not decision]


def _gate(workspace: Workspace, candidate: Version, champion: Version | None) -> Decision:
    if broken := _served_against_judged(workspace, candidate):
        return Decision(False, candidate, "its copy fitted on all rows is far worse than the judged one.", (broken,))
    if champion is None:
        return Decision(True, candidate, "there was no champion yet.")
    settings = workspace.project.settings.gate
    baseline, reports = str(champion), _on_shared_rows(workspace, candidate, champion)
    comparisons, worse = gate(*reports, settings) if reports else ([], [])
    if not comparisons and champion.model in workspace.failures | workspace.skipped:
        outcome = "failed" if champion.model in workspace.failures else "was left out"
        return Decision(
            False, candidate, f"{champion.model} {outcome} tonight, and the champion cannot be compared with."
        )
    if not comparisons and workspace.warehouse.find(FLOOR):
        baseline = f"{FLOOR}, which stands in for a champion that shares no validation rows with it"
        ours, floor = (load_reports(workspace.warehouse, name).validation for name in (candidate.model, FLOOR))
        comparisons, worse = gate(ours, floor, settings)
        comparisons, worse = comparisons[:1], [name for name in worse if name == ALL]
    if not comparisons:
        return Decision(False, candidate, f"neither the champion nor {FLOOR} can be compared with it.")
    verdict = f"clearly worse ({', '.join(worse)})" if worse else "not clearly worse"
    return Decision(not worse, candidate, f"it is {verdict} than {baseline}.", tuple(comparisons))


def _served_against_judged(workspace: Workspace, candidate: Version) -> Comparison | None:
    """Only if it is far worse. It has trained on the validation rows, so on them it ought to do at least as well."""
    with candidate.files() as folder:
        encoder = Encoder(workspace.project.schema, Vocabulary.load(folder / SERVED))
    served, prepared = load_fitted(workspace, candidate.model, SERVED), workspace.prepared
    encoded = EncodedState.of(encoder, prepared.state)
    ours = Evaluator.of(encoded, prepared.split, "validation", users=SERVED_USERS).overall(served)
    judged = load_reports(workspace.warehouse, candidate.model).validation
    result = compare(ALL, ours, judged.headlines[ALL].head(len(ours.counts)))
    return result if result and result.high < -SERVED_MARGINS[judged.task] else None


def _on_shared_rows(workspace: Workspace, candidate: Version, champion: Version) -> tuple[Report, Report] | None:
    """Both on validation rows that neither trained on. The champion gets tonight's training rows as history."""
    if candidate.tags["split"] != champion.tags.get("split"):
        return None
    tonight, split = workspace.prepared.state, workspace.prepared.split
    with champion.files() as folder:
        bundle = Bundle.open(folder)
        if bundle.schema.task != workspace.project.schema.task:
            return None
        old, trained_on = bundle.copy(EVALUATED), bundle.scan("interactions").filter(pl.col("part") == "train")
        validation, key = split.part("validation"), ("user", "item", "time")
        seen = trained_on.select(key).join(validation.lazy(), on=key, how="semi", nulls_equal=True)
        unseen = validation.join(seen.collect(engine="streaming"), on=key, how="anti", nulls_equal=True)
        # An item that only one of the two versions held out whole would favor the other version.
        unseen = unseen.filter(~among("item", split.find_reassigned_items(distinct(trained_on, "item"))))
        # Tonight's project file may have dropped a column that the champion reads.
        users = conformed(tonight.users, bundle.table("users"), bundle.schema.nodes("user"), "user")
        items = conformed(tonight.catalogue.items, bundle.table("items"), bundle.schema.nodes("item"), "item")
    state = replace(tonight, users=users, catalogue=replace(tonight.catalogue, items=items))
    encoded = EncodedState.of(Encoder(bundle.schema, old.vocabulary), state)
    theirs = Evaluator.of(encoded, split, "validation", unseen).summarize(old.scorer)
    if len(unseen) == len(validation):
        return load_reports(workspace.warehouse, candidate.model).validation, theirs
    new = load_fitted(workspace, candidate.model, EVALUATED)
    return Evaluator.of(workspace.prepared.encoded, split, "validation", unseen).summarize(new), theirs
