"""What the report says. It needs the registry and the live state, and none of the training files."""

import uuid
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Self

import numpy as np

from thawline.evaluation.experiments import Estimate
from thawline.evaluation.report import ALL, FEWEST_USERS
from thawline.models.registry import FLOOR
from thawline.serving import load
from thawline.serving.live.outcomes import Outcomes
from thawline.serving.model import LoadedModel
from thawline.serving.registry.series import LiveSeries, Night
from thawline.serving.registry.tracking import experiment_id
from thawline.serving.registry.versions import Registry, Version
from thawline.serving.rules.filters import allowed_items

GROUPS = {
    ALL: "Everyone",
    "warm": "Known users, known items",
    "new_users": "New users, before any click",
    "few_clicks": "New users, after a few clicks",
    "new_items": "New items",
}
SAMPLE_LENGTH = 5
SAMPLE_PLACES = (0.0, 0.05, 0.3)  # of the items that the made-up visitors had, in the order of popularity


@dataclass(frozen=True)
class Group:
    label: str
    users: int
    champion: Estimate | None  # None where a model cannot tell the items apart
    popularity: Estimate | None


@dataclass(frozen=True)
class Sample:
    """A list for a made-up visitor, so that no real user's history is shown."""

    had: str | None
    rows: list[tuple[str, str]]  # an item's name, and the reason for it


@dataclass(frozen=True)
class ReportFacts:
    project: str
    made: datetime
    champion: Version
    is_rating: bool
    groups: dict[str, Group]
    coverage: tuple[float | None, float | None]  # of the champion, and of popularity
    nights: list[Night]
    outcomes: Outcomes | None
    missing_aliases: list[str]
    samples: list[Sample]

    @classmethod
    def of(cls, registry: Registry, outcomes: Outcomes | None) -> Self:
        champion = registry.resolve()
        model, floor = load(registry.project, champion.number), _popularity_of_that_night(registry, champion)
        own = registry.client.get_run(champion.run_id).data.metrics
        is_rating, experiment = model.schema.task == "rating", model.fitted.policy.experiment

        def estimate(figures: dict[str, float], name: str, can_tell: bool) -> Estimate | None:
            key = f"test/{name}/{'rmse' if is_rating else f'recall_at_{champion.cutoff}'}"
            is_chance = name == "new_items" and not (is_rating or can_tell)
            return (
                None
                if is_chance or key not in figures
                else Estimate(*(figures[key + end] for end in ("", "_low", "_high")))
            )

        can_tell = champion.tags.get("new_items") != "cannot rank"
        groups = {
            name: Group(label, users, estimate(own, name, can_tell), estimate(floor, name, False))
            for name, label in GROUPS.items()
            if (users := int(own.get(f"test/{name}/users", 0))) >= FEWEST_USERS and champion.tags.get(name) != "too few"
        }
        coverage = f"test/{ALL}/coverage_at_{champion.cutoff}"
        return cls(
            project=registry.project,
            made=datetime.now(UTC),
            champion=champion,
            is_rating=is_rating,
            groups=groups,
            coverage=(own.get(coverage), floor.get(coverage)),
            nights=LiveSeries(registry).nights(),
            outcomes=outcomes,
            missing_aliases=sorted(experiment.arms.keys() - registry.aliases().keys()) if experiment else [],
            samples=_samples(model),
        )


def _popularity_of_that_night(registry: Registry, champion: Version) -> dict[str, float]:
    """Its figures on the same test rows, for as long as MLflow has that run."""
    same = f"tags.model = '{FLOOR}' and tags.data_fingerprint = '{champion.tags.get('data_fingerprint')}'"
    runs = registry.client.search_runs([experiment_id(registry)], f"{same} and status = 'FINISHED'", max_results=1)
    return dict(runs[0].data.metrics) if runs else {}


def _samples(model: LoadedModel) -> list[Sample]:
    encoded = model.fitted.encoded
    popularity = encoded.trends.popularity(0, len(encoded.items.index))
    clicked = (offered := allowed_items(encoded, model.rules()))[popularity[offered] > 0]
    clicked = clicked[np.argsort(-popularity[clicked], kind="stable")]
    places = sorted({int(share * len(clicked)) for share in SAMPLE_PLACES if len(clicked)})
    had = encoded.items.ids.gather(clicked[places])
    names = encoded.items.listing.cells(encoded.name_column, had).fill_null(had) if encoded.name_column else had

    visitor = uuid.uuid4().hex  # whom no log has

    def listed(item: str | None) -> list[tuple[str, str]]:
        best = float(np.nanmax(encoded.state.histories.snapshot.events.rating[:100_000], initial=0))
        click = {"user": visitor, "item": item} | ({"rating": best} if model.schema.task == "rating" else {})
        rows = model.recommend([visitor], SAMPLE_LENGTH, events=[click] if item else None, explain=True)
        return [(str(row.get("name") or row["item"]), row["because"]) for row in rows.iter_rows(named=True)]

    return [
        Sample(None, listed(None)),
        *(Sample(str(name), listed(item)) for item, name in zip(had, names, strict=True)),
    ]
