"""Whether a network may start from last night's weights, and those weights in tonight's numbering."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import polars as pl

from thawline.models.neural.checkpoints import Checkpoint, Weights
from thawline.warehouse.encoding.vocabulary import Vocabulary
from thawline.warehouse.ids import codes
from thawline.warehouse.splits import PARTS, Split
from thawline.warehouse.storage.arrays import load_arrays
from thawline.warehouse.storage.snapshots import fingerprint

MOST_NIGHTS = 7  # then it starts afresh, so that rows long gone from the log leave the weights too


@dataclass(frozen=True)
class Lineage:
    """What a chain of fits, each started from the last, has seen."""

    recipe: str  # a fingerprint of the settings, the code and `Split.exempt_items`
    nights: int
    trained_until: int  # in microseconds; both are 0 unless the split is by time
    validated_until: int

    @classmethod
    def begin(cls, recipe: str, split: Split) -> Self:
        ends = _times(split, pl.col("time").max())
        return cls(
            fingerprint([recipe, split.exempt_items.to_list()]),
            1,
            ends["train"],
            max(ends["train"], ends["validation"]),
        )

    def continuing(self, last_night: dict[str, Any] | None, split: Split) -> Self | None:
        """None if last night's weights do not fit, or may have seen a row that is held out tonight.

        Split by a hash, a pair keeps its part for as long as `recipe` stays. By time, the parts must not move back.
        """
        if not last_night:
            return None
        last, starts = type(self)(**last_night), _times(split, pl.col("time").min())
        has_moved_back = last.trained_until >= starts["validation"] or last.validated_until >= starts["test"]
        if last.recipe != self.recipe or last.nights >= MOST_NIGHTS or (split.kind == "time" and has_moved_back):
            return None
        ends = max(last.trained_until, self.trained_until), max(last.validated_until, self.validated_until)
        return type(self)(self.recipe, last.nights + 1, *ends)


def keep_for_tomorrow(final_checkpoint: Path, vocabulary: Vocabulary, folder: Path) -> None:
    folder.mkdir()
    (folder / "weights.safetensors").hardlink_to(final_checkpoint)
    vocabulary.save(folder)


def inherited(folder: Path, vocabulary: Vocabulary) -> Weights:
    return renumbered(load_arrays(Checkpoint, folder / "weights.safetensors").best, Vocabulary.load(folder), vocabulary)


def renumbered(weights: Weights, old: Vocabulary, new: Vocabulary) -> Weights:
    moves = {name: codes(getattr(old, name), getattr(new, name)) for name in ("users", "nodes", "profile_values")}
    forward = codes(old.relations, new.relations)
    moves["edge_kinds"] = np.append(forward, np.where(forward < 0, forward, forward + len(new.relations)))
    return weights.renumbered(moves)


def _times(split: Split, pick: pl.Expr) -> dict[str, int]:
    found = split.scan.group_by("part").agg(pick.dt.epoch("us")).collect().iter_rows() if split.kind == "time" else ()
    return dict.fromkeys(PARTS, 0) | dict(found)
