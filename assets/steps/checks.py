"""The step that judges tonight's data, and remembers the last data that passed."""

import json
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import polars as pl

from thawline.assets.facts import LogFacts, SetAside, TableFacts
from thawline.assets.progress import progress, say
from thawline.assets.steps.housekeeping import notify
from thawline.assets.steps.posted import remove_posts
from thawline.assets.workspace import CHECKED, GOOD, INPUTS, Workspace
from thawline.evaluation.checks import tables as of_tables
from thawline.evaluation.checks.base import CheckSettings, Finding, all_of
from thawline.evaluation.checks.new_rows import check_new_rows
from thawline.warehouse.errors import UserError
from thawline.warehouse.storage.forgotten import Forgotten
from thawline.warehouse.storage.home import project_folder, read_json_or, replacing
from thawline.warehouse.storage.snapshots import CURRENT, TRAINING, Snapshot
from thawline.warehouse.tables import Tables, rows_not_in

HOW_TO_ACCEPT = "If that was intended, run once with --accept-data, or launch the job accept_{job} in Dagster."
MOST_NAMED = 3


@dataclass(frozen=True)
class Night:
    """What the checks look at: the rows of the files, without any that were posted."""

    workspace: Workspace
    tables: Tables
    good: Tables | None  # the last that passed; None when there is nothing to compare with
    settings: CheckSettings

    @classmethod
    def of(cls, workspace: Workspace) -> Self:
        is_compared = not workspace.accept_data and workspace.baseline("interactions")
        training = replace(workspace, shelf=TRAINING)
        good = training.tables(GOOD) if is_compared else None
        good = good and remove_posts(good, training.warehouse, GOOD)
        tables = remove_posts(workspace.current_tables(), workspace.warehouse, CURRENT)
        return cls(workspace, tables, good, workspace.project.settings.checks)

    @property
    def set_aside(self) -> list[SetAside]:
        return _set_aside(self.workspace.warehouse.require("interactions"))

    @property
    def newly_set_aside(self) -> list[SetAside]:
        earlier = (self.workspace.baseline("interactions"), self.workspace.warehouse.find("interactions", GOOD))
        return [each for each in self.set_aside if not any(each in _set_aside(snapshot) for snapshot in earlier)]

    @property
    def most_rows(self) -> dict[str, int]:
        """By day. Accepting the data, or erasing users, starts the count again."""
        stored = read_json_or(self._most_rows_file, {}) if self.good else {}
        return dict(stored.get(Forgotten.load().key, {}))

    def check_loads(self) -> Finding:
        new, name = self.newly_set_aside, self.workspace.project.name
        if not self.set_aside:
            accepted = _set_aside(self.workspace.baseline("interactions")) if self.workspace.accept_data else []
            return Finding(True, f"Accepted: {_names(accepted)}." if accepted else "No load is damaged.")
        still = [each for each in self.set_aside if each not in new]
        messages = [*map(str, new[:MOST_NAMED]), *([f"So is {_names(new[MOST_NAMED:])}."] if new[MOST_NAMED:] else [])]
        messages += [f"Still set aside: {_names(still)}."] if still else []
        advice = f"Replace the data, which `thawline sql {name} 'FROM set_aside'` shows. {self.advice('loads')}"
        return Finding(True, f"{' '.join(messages)} {advice}", is_warning=True)

    def check_rejects(self) -> Finding:
        """Not those of a load that is set aside, which has had its own alarm."""
        snapshots = {asset: self.workspace.warehouse.require(asset) for asset in INPUTS}
        read = {asset: rows for asset, each in snapshots.items() if (rows := each.facts_as(TableFacts).rows_read)}
        rejects = pl.concat(snapshots[asset].table("rejects") for asset in read)
        aside = snapshots["interactions"].table("set_aside_rejects")
        return of_tables.check_rejects(read, rows_not_in(rejects, aside, ("file", "row", "reason")), self.settings)

    def check_new_rows(self) -> Finding:
        findings = of_tables.check_age(self.tables.interactions, self.settings)
        if self.good and self.workspace.shelf == TRAINING:  # from one refresh to the next, their number swings too much
            findings.append(check_new_rows(self.tables, self.good, self.settings, has_gaps=bool(self.set_aside)))
        return all_of(findings, of_tables.NOTHING_TO_COMPARE)

    def check_listed(self) -> Finding:
        """An item that was only posted is listed too."""
        return of_tables.check_listed(replace(self.tables, items=self.workspace.warehouse.require("items").table()))

    def advice(self, check: str) -> str:
        return CHECKS[check].advice.format(name=self.workspace.project.name, job=self.workspace.project.identifier)

    def findings(self) -> dict[str, Finding]:
        findings = {name: check.run(self) for name, check in CHECKS.items()}
        for name in [name for name, each in findings.items() if not each.passed]:
            findings[name] = Finding(False, f"{findings[name].message} {self.advice(name)}")
        if self.newly_set_aside:  # the night goes on without them, and is marked as failed at its end
            self.workspace.alarms.append(findings["loads"].message)
        for warning in (each for each in findings.values() if each.is_warning):
            say(f"Warning: {warning.message}", "yellow")
        return findings

    def become_the_baseline(self) -> None:
        most, counts = self.most_rows, of_tables.rows_by_day(self.tables.interactions)
        most = {day: max(most.get(day, 0), counts.get(day, 0)) for day in most | counts}
        with replacing(self._most_rows_file) as draft:
            draft.write_text(json.dumps({Forgotten.load().key: most}))
        for asset in INPUTS:
            self.workspace.warehouse.point(self.workspace.warehouse.require(asset), GOOD)

    @property
    def _most_rows_file(self) -> Path:
        return project_folder(self.workspace.project.name) / "most_rows.json"


@dataclass(frozen=True)
class Check:
    about: str
    run: Callable[[Night], Finding]
    advice: str = HOW_TO_ACCEPT  # which clears only a comparison with `good`. For a fixed limit, name its key.


# Every run, every refresh and Dagster's list of checks go by this. The logic of each is in `evaluation/checks`.
CHECKS = {
    "loads": Check("No file or day is set aside as damaged. The night goes on without one that is.", Night.check_loads),
    "schema": Check(
        "Every table and column is about as full as in the last good snapshot.",
        lambda night: of_tables.check_schema(night.tables, night.good),
    ),
    "rejected_rows": Check(
        "Few rows were rejected.",
        Night.check_rejects,
        "`thawline sql {name} 'FROM rejects'` lists them; `checks.rejected` sets the limit.",
    ),
    "side_tables_match": Check(
        "Users, items and the graph write IDs as the log does.",
        lambda night: of_tables.check_side_tables(night.tables, night.settings),
        "If they really share so few, lower `checks.matched`.",
    ),
    "ids": Check(
        "No ID was rounded by a spreadsheet, or stands for all guests. This one only warns.",
        lambda night: of_tables.check_ids(night.tables),
    ),
    "items_listed": Check(
        "The catalogue lists the items of the log's recent rows. This one only warns.",
        Night.check_listed,
    ),
    "old_rows": Check(
        "The last good snapshot's rows are still there.",
        lambda night: of_tables.check_old_rows(night.tables, night.good, night.most_rows, night.settings),
    ),
    "new_rows": Check(
        "New rows are about as many as usual, which only warns, and recent enough.",
        Night.check_new_rows,
        "`checks.max_age` sets the limit.",
    ),
}


def run_checks(workspace: Workspace) -> dict[str, Finding]:
    with progress("data checks"):
        night = Night.of(workspace)
        findings = night.findings()
    if not all(finding.passed for finding in findings.values()):
        workspace.warehouse.prune(spare=1)  # the night ends here, and refused exports must not pile up
        return findings
    for asset in INPUTS:
        workspace.warehouse.point(workspace.warehouse.require(asset), CHECKED)
    if workspace.promote:
        night.become_the_baseline()
        if findings["new_rows"].is_warning:
            notify(workspace.project, workspace.run_id, findings["new_rows"].message, level="warning")
    remark = f". {findings['new_rows'].message}" if night.good and not findings["new_rows"].is_warning else ""
    outcome = f"accepted. {findings['loads'].message}" if workspace.accept_data else f"passed{remark}"
    say(f"{'data checks':<20} {outcome}")
    return findings


def check_refresh(workspace: Workspace) -> None:
    if not (finding := all_of(list(Night.of(workspace).findings().values()), "")).passed:
        raise UserError(f"The files were not made live. {finding.message}")
    workspace.warehouse.point(workspace.warehouse.require("interactions"), GOOD)  # so that each alarm is raised once


def require_checked(workspace: Workspace) -> None:
    """A blocking check stops only its own run, and an asset can be materialized alone."""
    for asset in INPUTS:
        checked = workspace.warehouse.find(asset, CHECKED)
        if checked is None or checked.key != workspace.warehouse.require(asset).key:
            raise UserError(f"The current '{asset}' has not passed the data checks. Run the whole job.")


def _set_aside(log: Snapshot | None) -> list[SetAside]:
    return log.facts_as(LogFacts).set_aside if log else []


def _names(loads: list[SetAside]) -> str:
    more = f" and {len(loads) - MOST_NAMED:,} more" if len(loads) > MOST_NAMED else ""
    return ", ".join(each.name for each in loads[-MOST_NAMED:]) + more
