"""Lays a blend that was saved in an earlier format out as today's. Its rankers and features stay the same."""

from typing import Any

import numpy as np

from thawline.warehouse.dataset import Array

LEAD_CANDIDATES = 100  # its first signal offered so many
EVERY_CANDIDATE = 10**6  # its trees ranked them all


def to_two_stages(layout: dict[str, Any], arrays: dict[str, Array]) -> None:
    from thawline.models.blend.signals.declarations import SIGNALS  # every bundle imports this file, and few need those

    source, depth = layout["evidence"], layout["config"]["candidates"]
    signals, n_items = source["signals"], len(arrays[source["facts"]["from_log"]])
    layout["config"]["shortlist"] = EVERY_CANDIDATE

    lead = {source["names"][0]: max(depth, LEAD_CANDIDATES)}
    of_new_items = [name for name in source["names"] if SIGNALS[name].new_items]
    source.pop("is_refreshed", None)
    source |= {
        "user_facts": ["items", "is_stranger", "has_profile", "is_refreshed"],
        "depths": dict.fromkeys(source["names"], depth) | lead,
        "new_depths": dict.fromkeys(of_new_items, depth),
        "backlog_depths": dict.fromkeys(of_new_items, depth // 2),
        "indexes": {},
        "backlog_indexes": {},
    }

    # These signals had rows only for the trained items.
    for factors in filter(None, (signals.get("factors"), signals.get("attribute_factors"))):
        for name in (factors["of_history"], factors["of_items"]):
            arrays[name] = np.pad(arrays[name], ((0, n_items - len(arrays[name])), (0, 0)))
    if like_profiles := signals.get("like_profiles"):
        like_profiles["lifts"]["shape"][1] = n_items


def without_own_clock(layout: dict[str, Any], arrays: dict[str, Array]) -> None:
    """The present is the live state's."""
    layout["evidence"].pop("now", None)
