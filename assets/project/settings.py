"""The project file's sections. Those that a lower layer reads are declared there."""

from dataclasses import dataclass, field
from typing import Annotated, Any

from dagster._utils.schedules import is_valid_cron_string

from thawline.evaluation.checks.base import CheckSettings
from thawline.evaluation.experiments import Experiment
from thawline.evaluation.selection import GateSettings
from thawline.serving.batch import BatchSettings
from thawline.serving.rules.settings import Placement, Policy, check_placement_names
from thawline.warehouse.dataset import SIDES
from thawline.warehouse.errors import suggest
from thawline.warehouse.graphs.pools import PoolSettings
from thawline.warehouse.schema import ImpressionsTable, Schema
from thawline.warehouse.settings import Bounds, NonNegativeInt, PositiveFloat, PositiveInt, Settings, check_time_zone
from thawline.warehouse.sources import SOURCES
from thawline.warehouse.splits import SplitSettings


@dataclass(frozen=True, kw_only=True)
class Schedule(Settings):
    cron: str = "0 2 * * *"
    timezone: str = "UTC"
    refresh: str | None = None  # a cron line for the job that hands the live model the newest files
    on_new_files: bool = False
    webhook: str | None = field(default=None, repr=False)  # called when a run fails

    def __post_init__(self) -> None:
        for line in filter(None, (self.cron or " ", self.refresh)):
            if not is_valid_cron_string(line):
                raise ValueError(f"'{line}' is not a cron line such as \"0 2 * * *\"")
        check_time_zone(self.timezone)
        if self.webhook and not self.webhook.startswith(("http://", "https://", "$")):
            raise ValueError("webhook must be an http(s) address, or $NAME for one in the environment")


@dataclass(frozen=True, kw_only=True)
class Keep(Settings):
    versions: PositiveInt = 7  # of each model
    days: PositiveFloat = 30  # of Dagster logs, of the MLflow runs of removed versions, and of served lists
    lists: NonNegativeInt = 10_000_000  # the most served lists; 0 turns their log off


@dataclass(frozen=True, kw_only=True)
class Training(Settings):
    processes: Annotated[int, Bounds(gt=0, le=64)] = 1  # on each machine, for each network
    machines: Annotated[int, Bounds(gt=0, le=64)] = 1
    timeout_seconds: PositiveFloat = 300  # that a process waits for the others in a step
    warm_start: bool | None = None  # default: on a large log
    minutes: PositiveFloat | None = None  # from the start of a run until its last model is trained

    @property
    def ranks(self) -> int:
        return self.processes * self.machines


@dataclass(frozen=True, kw_only=True)
class ProjectSettings(Schema):
    name: str
    source: str | None = None  # a built-in data set, whose prepared tables the paths name
    data: str | None = None  # the folder that paths count from, or a source's raw files
    id_fields: dict[str, str] = field(default_factory=dict)  # a source's fields for the user and the item
    impressions: ImpressionsTable | None = None
    split: SplitSettings = field(default_factory=SplitSettings)
    pools: PoolSettings = field(default_factory=PoolSettings)
    models: dict[str, dict[str, Any] | None] | None = None
    training: Training = field(default_factory=Training)
    checks: CheckSettings = field(default_factory=CheckSettings)
    gate: GateSettings = field(default_factory=GateSettings)
    placements: dict[str, Placement] = field(default_factory=dict)
    experiment: Experiment | None = None
    batch: BatchSettings = field(default_factory=BatchSettings)
    schedule: Schedule = field(default_factory=Schedule)
    keep: Keep = field(default_factory=Keep)

    def __post_init__(self) -> None:
        super().__post_init__()
        check_placement_names(self.placements)
        if any(table and table.inferred_formats for table in (self.interactions, self.users, self.items)):
            raise ValueError("inferred_formats is not a setting. Set `decimal` or `time_format`")
        if self.impressions and (not self.interactions.time or self.split.kind not in (None, "time")):
            raise ValueError("impressions need the time split; with another, remove them with --set impressions=")
        if self.source and self.source not in SOURCES:
            raise ValueError(f"there is no source '{self.source}'. {suggest(self.source, SOURCES).rstrip('.')}")
        if self.id_fields and not (self.source and SOURCES[self.source].takes_id_fields):
            raise ValueError("id_fields is for the source recbole. Name your columns under `interactions`")
        if self.id_fields.keys() - set(SIDES):
            raise ValueError("id_fields takes the keys user and item")

    @property
    def policy(self) -> Policy:
        keep = self.keep
        return Policy(
            placements=self.placements, experiment=self.experiment, served_days=keep.days, served_lists=keep.lists
        )
