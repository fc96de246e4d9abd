"""Keeps a run or a refresh from going live if its recommendation lists have collapsed."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from thawline.assets.progress import progress
from thawline.assets.workspace import Workspace
from thawline.evaluation.checks.lists import ListSample, describe_collapse
from thawline.serving.fitted import Fitted
from thawline.serving.live.state import load_live
from thawline.serving.model import LoadedModel
from thawline.serving.registry.bundle import Bundle
from thawline.serving.registry.readings import Readings, live_readings
from thawline.serving.registry.versions import Version
from thawline.serving.rules.filters import allowed_items
from thawline.warehouse.errors import UserError
from thawline.warehouse.matrices import leading

SAMPLE_USER_COUNT = 200
LIST_LENGTH = 10
POPULAR_ITEM_COUNT = 50  # for each half-life
HALF_LIVES_DAYS = (0, 7, 1, 1 / 12)
LAUNCH_DAYS = 2


@dataclass
class ListGuard:
    """Compares lists on this run's tables with the champion's on the live tables. Use it before they are published."""

    workspace: Workspace
    champion: Version | None

    def find_collapse(self, version: Version) -> str | None:
        """Return a message that names the items, if the lists of `version` collapse on this run's tables."""
        live = live_readings(self.workspace.project.name)
        if not (live and self.champion) or self.workspace.accept_data or not self.workspace.promote:
            return None
        readings = live.advanced_by(self.workspace.readings())
        if version.number == self.champion.number and readings.key == live.key:
            return None
        if readings.schema and readings.schema.task == "rating" and version.model != self.champion.model:
            return None  # the best-rated items are few and obscure, to a degree that differs between models
        with progress("checking a sample of lists"):
            users, baseline = self._baseline
            return describe_collapse(sample_lists(_load_version(version, readings), users), baseline)

    def require_no_collapse(self) -> None:
        """Raise UserError if the champion's lists collapse on this run's tables."""
        if self.champion and (collapse := self.find_collapse(self.champion)):
            raise UserError(
                f"The files were not made live, because the champion's lists would collapse: {collapse} Correct those "
                "items or, if this is intended, run once with --accept-data."
            )

    @cached_property
    def _baseline(self) -> tuple[pl.Series, ListSample]:
        assert self.champion
        fitted = _load_version(self.champion, None)
        users = fitted.encoded.encoder.vocabulary.users.drop_nulls()
        users = users.sample(min(SAMPLE_USER_COUNT, len(users)), seed=0)
        return users, sample_lists(fitted, users)


def sample_lists(fitted: Fitted, users: pl.Series) -> ListSample:
    """Return the lists of `users` under the project's availability rules, without exploration."""
    model, items, trends = LoadedModel("", "", None, fitted), fitted.encoded.items, fitted.encoded.trends
    item_count = len(items.index)
    listed = model.recommend(users, LIST_LENGTH, new_item_slots=0)["item"]
    is_clicked, is_popular = trends.clicked(item_count), np.zeros(item_count, bool)
    for half_life in HALF_LIVES_DAYS:
        is_popular[leading(trends.popularity(half_life, item_count), POPULAR_ITEM_COUNT)] = True
    codes, allowed = items.index.codes(listed), allowed_items(fitted.encoded, model.rules())
    positions = pl.DataFrame(
        {"item": listed, "is_new": ~is_clicked[codes], "is_popular": (is_popular & is_clicked)[codes]}
    )

    recent_clicks, first_click_times = trends.popularity(1, item_count), trends.counts(np.arange(item_count))[2]
    launch_share = recent_clicks[first_click_times > trends.now - LAUNCH_DAYS].sum() / max(recent_clicks.sum(), 1e-30)
    return ListSample(positions, items.ids.gather(allowed), int((~is_clicked[allowed]).sum()), float(launch_share))


def _load_version(version: Version, readings: Readings | None) -> Fitted:
    with version.files() as directory:
        return load_live(Bundle.open(directory), readings=readings)
