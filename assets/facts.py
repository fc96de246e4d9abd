"""What steps report besides their files, where another step reads it. The fields' names are stored."""

from dataclasses import dataclass, field
from typing import Any

from thawline.warehouse.ingest.loads import RowCounts
from thawline.warehouse.schema import ColumnFormats
from thawline.warehouse.storage.snapshots import Facts


@dataclass(frozen=True, kw_only=True)
class PostedFacts(Facts):
    posted: int = 0  # the last of the journal's entries that was taken in


@dataclass(frozen=True, kw_only=True)
class TableFacts(PostedFacts):
    rows_read: int | None = None  # None for a table that the project has no file of
    formats: ColumnFormats = field(default_factory=dict)  # that were inferred from the files


@dataclass(frozen=True)
class SetAside:
    """A damaged load."""

    name: str
    reason: str

    def __str__(self) -> str:
        return f"{self.name} is set aside: {self.reason}{'' if self.reason.endswith('?') else '.'}"


@dataclass(frozen=True, kw_only=True)
class LogFacts(TableFacts):
    liked_from: float | None = None
    unrated: float | None = None
    set_aside: list[SetAside] = field(default_factory=list)


@dataclass(frozen=True, kw_only=True)
class ModelFacts(Facts):
    version: int
    mlflow_run_id: str
    mlflow_experiment_id: str
    lineage: dict[str, Any] | None = None  # of a warm start


@dataclass(frozen=True, kw_only=True)
class EvaluationFacts(Facts):
    best_first: list[str]  # on validation


def facts_of(counts: RowCounts) -> TableFacts:
    left_out = dict(+counts.left_out)
    summary = [f"{counts.kept:,} rows", *(f"{count:,} left out ({why})" for why, count in left_out.items())]
    if counts.rejected:
        summary.append(f"{counts.rejected.total():,} in `rejects`")
    details = {"left_out": left_out, "rejected": dict(counts.rejected.most_common(20))}
    return TableFacts(summary=", ".join(summary), rows_read=counts.read, details=details)
