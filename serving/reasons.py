"""The reason for a result: a sentence that a shopper can read, and its parts as fields."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from thawline.warehouse.dataset import Array

# "indirect" is an entity that one item has, and that the other reaches through the knowledge graph.
type FeatureKind = Literal["category", "list", "word", "number", "topic", "indirect"]


class Reason(NamedTuple):
    sentence: str
    item: str | None = None  # the ID of the item that the result rests on
    feature: str | None = None  # a column or relation: shared with that item, or of the user's profile
    value: str | None = None
    effect: float | None = None  # the part of the score that is due to the item or profile value


POPULAR, NEW_ITEM = Reason("A popular choice."), Reason("Something new to try.")


@dataclass(frozen=True)
class Feature:
    name: str
    value: str
    kind: FeatureKind

    @property
    def label(self) -> str:
        """Return `name` as words: "manufacturer" for `manufacturer_id`, "director" for `film.film.director`."""
        words = re.split(r"[\s_]+|(?<=[a-z])(?=[A-Z])", re.split(r"[./#]", self.name)[-1].strip("_"))
        return " ".join(words[:-1] if words[1:] and words[-1].lower() == "id" else words).lower()

    @property
    def has_readable_value(self) -> bool:
        """Return False for a bin, a cluster's number or a code such as `69`, `Q42` or `m.0d3k`."""
        is_code = re.fullmatch(r"\D?[\d\W_]*\d[\d\W_]*|[mg]\.\w+|https?://\S+", self.value)
        return self.kind not in ("number", "topic") and not is_code

    def describe_as_shared(self) -> str:
        """Return a sentence that says that two items have this feature."""
        has_label = any(map(str.isalpha, self.label)) and not re.fullmatch(r"[a-z]\d+", self.label)
        if self.kind == "number":
            return f"Both are similar in {self.label}."
        if self.kind == "topic":
            return "Both are on a similar topic."
        if self.kind == "word":
            return f"Both mention “{self.value}”."
        if self.kind == "indirect" or not has_label:
            return f"Both are connected to {self.value}." if self.has_readable_value else "The two are related."
        if self.kind == "list":
            if self.has_readable_value:
                return f"Both have “{self.value}” among their {self.label}."
            return f"They have {self.label} in common."
        return f"Both have the same {self.label}{f': {self.value}' if self.has_readable_value else ''}."

    def describe_as_profile(self) -> str:
        """Return a sentence that says that a result rests on this feature of the user's profile."""
        return f"Based on your profile's {self.label}{f': {self.value}' if self.has_readable_value else ''}."


def build_item_reason(sentence: str, item: str, shared_feature: Feature | None, effect: float) -> Reason:
    """Return a reason that rests on `item`. `shared_feature` adds a second sentence."""
    if shared_feature is None:
        return Reason(sentence, item, effect=effect)
    sentences = f"{sentence} {shared_feature.describe_as_shared()}"
    return Reason(sentences, item, shared_feature.name, shared_feature.value, effect)


def build_reason_columns(reasons: Sequence[Reason]) -> dict[str, Array]:
    """Return the columns that `explain` adds to a result."""
    names = ("because", "because_item", "because_feature", "because_value", "because_effect")
    return {name: np.array([reason[index] for reason in reasons], object) for index, name in enumerate(names)}
