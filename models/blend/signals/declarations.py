"""Which signals the blend has, what each needs, and what it can score."""

from collections import defaultdict
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import Any, Literal, Self

import numpy as np
import torch
from scipy.sparse import csr_array

from thawline.models.agnn.model import AgnnScorer
from thawline.models.base import Parts, with_cached
from thawline.models.blend.scores import Scores
from thawline.models.blend.signals.base import Askers
from thawline.models.blend.signals.collaborative import Factors, ItemNeighbours, LikeProfiles
from thawline.models.blend.signals.content import AttributeFactors, SharedAttributes, SimilarText
from thawline.models.blend.signals.latest import (
    IsTrained,
    LatestTransitions,
    Pulse,
    ReadersTastes,
    Recency,
    SinceLastVisit,
)
from thawline.models.blend.signals.look_alikes import Descriptions, EncodedContent, EncodedLookAlikes, LookAlikes
from thawline.models.blend.signals.models import model_scores, model_vectors
from thawline.models.blend.signals.order import (
    diffusion,
    either_way,
    recent_transitions,
    same_session,
    transitions,
    two_steps,
)
from thawline.models.blend.signals.ratings import RatedAlike, RatedAttributes, RatingFactors
from thawline.models.blend.signals.relevance import attribute_relevance
from thawline.models.blend.signals.repeats import BasketShare, Due, Habit, OwnPurchases
from thawline.models.blend.signals.trends import Trend
from thawline.models.kper.model import KperScorer
from thawline.models.sasrec.model import SasRecScorer
from thawline.models.simple.biases import Biases
from thawline.models.simple.ease import EaseScorer
from thawline.models.simple.ridge import RidgeScorer
from thawline.warehouse.dataset import Array, Dataset, NewItems
from thawline.warehouse.matrices import idf
from thawline.warehouse.sequences import Sequences
from thawline.warehouse.state.trends import Trends

type Need = Literal[
    "ranking", "ratings", "times", "order", "sessions", "repeats", "profiles", "attributes", "graph", "texts"
]
FILLER = "popularity"  # fills the lists that the other signals leave short
FADE = 0.6  # a step, for signals that go by the latest clicks


@dataclass(frozen=True)
class Inputs:
    """What signals are fitted from. What several of them share is fitted once."""

    dataset: Dataset
    horizon: float  # days that the blend learns to look ahead
    learns_relations: bool = False

    @cached_property
    def meets(self) -> set[Need]:
        dataset, graph = self.dataset, self.dataset.graph
        needs: dict[Need, object] = {
            "ranking": dataset.task == "ranking",
            "ratings": dataset.task == "rating",
            "times": dataset.events.has_times,
            "order": dataset.events.has_times and len(self.sequences) > dataset.n_users,
            "sessions": dataset.events.session is not None and dataset.events.session.any(),
            "repeats": not dataset.events.hide.all(),
            "profiles": dataset.user_attributes.nnz,
            "attributes": dataset.attributes("item").nnz,
            "graph": ((graph.head >= dataset.n_items) & (graph.tail >= dataset.n_items)).any(),
            "texts": dataset.item_texts is not None,
        }
        return {need for need, is_met in needs.items() if is_met}

    def trend(self, half_life: float) -> Trend:
        return Trend.of(self.trends, half_life, self.dataset.n_items)

    @cached_property
    def likeness(self) -> Descriptions:
        """By which look-alikes are found."""
        if not self.learns_relations:
            return self.descriptions
        return Descriptions.fit(self.dataset, np.sqrt(attribute_relevance(self.dataset)))

    descriptions = cached_property(lambda self: Descriptions.fit(self.dataset, idf(self.dataset.attributes("item"))))
    content = cached_property(lambda self: EncodedContent.fit(self.dataset, self.descriptions))
    encoded_look_alikes = cached_property(lambda self: EncodedLookAlikes.fit(self.dataset, self.content))
    trends = cached_property(lambda self: Trends.of(self.dataset.events))
    factors = cached_property(lambda self: Factors.fit(self.dataset))
    readers = cached_property(lambda self: ReadersTastes.fit(self.dataset, self.factors))
    biases = cached_property(lambda self: Biases.fit(self.dataset, 100.0))
    walk = cached_property(lambda self: ItemNeighbours.by_walk(self.dataset))
    cosines = cached_property(lambda self: ItemNeighbours.by_cosine(self.dataset))
    sequences = cached_property(lambda self: Sequences.of(self.dataset.events))
    transitions = cached_property(lambda self: transitions(self.sequences))
    follows = property(lambda self: self.transitions[0])
    precedes = property(lambda self: self.transitions[1])
    beside = cached_property(lambda self: either_way(*self.transitions))
    two_steps = cached_property(lambda self: two_steps(self.beside))
    lately_beside = cached_property(lambda self: recent_transitions(self.sequences, self.horizon))
    recent_two_steps = property(lambda self: two_steps(self.lately_beside))
    diffusion = cached_property(lambda self: diffusion(self.beside, rounds=3))
    far_diffusion = property(lambda self: diffusion(self.beside, rounds=8))
    due = cached_property(lambda self: Due.fit(self.dataset.events))
    tf_idf = cached_property(lambda self: SharedAttributes.by_tf_idf(self.dataset))


@dataclass(frozen=True)
class Declaration:
    fit: Callable[[Inputs], object] | None  # None for a model of the same name, which the run fits
    needs: tuple[Need, ...]
    offers: float = 0  # how many trained items it retrieves, in multiples of the setting `candidates`
    new_items: bool = False  # it retrieves items that nobody has clicked
    logits: bool = False  # when ranking, its scores are logits
    is_live: bool = False  # it is read only once the live state has moved on since training
    rises: bool = True  # on little data, the trees may not turn a higher score of it into a lower one


def signal(fit: Callable[[Inputs], object] | None, *needs: Need, **traits: Any) -> Any:
    return field(default=None, metadata={"declaration": Declaration(fit, needs, **traits)})


def _trend(horizons: float, *needs: Need) -> Any:
    return signal(lambda data: data.trend(horizons * data.horizon), *needs, offers=1, new_items=True)


def _live(fit: Callable[[Inputs], object], offers: float = 0, **traits: Any) -> Any:
    return signal(fit, "ranking", "times", offers=offers, new_items=bool(offers), is_live=True, **traits)


def _by_days(shared: str, *needs: Need, **traits: Any) -> Any:
    """A signal of `Inputs`, from a history that fades over the horizon."""
    return signal(
        lambda data: replace(getattr(data, shared), half_life=data.horizon), "ranking", "times", *needs, **traits
    )


def _by_steps(shared: str, fade: float, *needs: Need, **traits: Any) -> Any:
    """A signal of `Inputs`, from the latest steps or, with a `fade` of 0, from the last one."""
    return signal(lambda data: replace(getattr(data, shared), fade=fade), "ranking", "order", *needs, **traits)


_REPEATS: tuple[Need, ...] = ("ranking", "repeats", "order")


@dataclass(frozen=True)
class Signals:
    """Each signal, declared once. It is None when it is switched off, or when the data does not meet its needs.

    The names are stored, and are what the blend's `without` setting lists.
    """

    kper: KperScorer | None = signal(None, offers=2, new_items=True, logits=True)
    agnn: AgnnScorer | None = signal(None, offers=1, new_items=True, logits=True)
    sasrec: SasRecScorer | None = signal(None, offers=3, new_items=True, logits=True)
    ridge: RidgeScorer | None = signal(None, offers=1, new_items=True)
    popularity: Trend | None = _trend(0)
    slow_trend: Trend | None = _trend(2, "ranking", "times")
    trend: Trend | None = _trend(1 / 4, "ranking", "times")
    fast_trend: Trend | None = _trend(1 / 24, "ranking", "times")
    ease: EaseScorer | None = signal(None, offers=1)

    walk: ItemNeighbours | None = signal(lambda data: data.walk, "ranking", offers=1.5)
    recent_walk: ItemNeighbours | None = _by_days("walk")
    latest_walk: ItemNeighbours | None = _by_steps("walk", FADE, offers=2)
    item_neighbours: ItemNeighbours | None = signal(lambda data: data.cosines, "ranking", offers=1)
    latest_neighbours: ItemNeighbours | None = _by_steps("cosines", FADE, offers=1)
    last_neighbours: ItemNeighbours | None = _by_steps("cosines", 0)
    factors: Factors | None = signal(lambda data: data.factors)
    like_profiles: LikeProfiles | None = signal(
        lambda data: LikeProfiles.fit(data.dataset), "ranking", "profiles", offers=1
    )

    follows: ItemNeighbours | None = _by_steps("follows", FADE, offers=1.5)
    follows_last: ItemNeighbours | None = _by_steps("follows", 0)
    precedes: ItemNeighbours | None = _by_steps("precedes", FADE)
    precedes_last: ItemNeighbours | None = _by_steps("precedes", 0)
    two_steps: ItemNeighbours | None = _by_steps("two_steps", FADE, offers=3)
    two_steps_last: ItemNeighbours | None = _by_steps("two_steps", 0)
    two_steps_long: ItemNeighbours | None = _by_steps("two_steps", 0.9)
    lately_beside: ItemNeighbours | None = _by_steps("lately_beside", FADE, offers=1)
    recent_two_steps: ItemNeighbours | None = _by_steps("recent_two_steps", FADE, offers=2)
    diffusion: Factors | None = _by_steps("diffusion", 0.7)
    diffusion_last: Factors | None = _by_steps("diffusion", 0)
    far_diffusion: Factors | None = _by_steps("far_diffusion", 0.7)
    same_session: ItemNeighbours | None = signal(
        lambda data: same_session(data.dataset.events), "ranking", "sessions", offers=1.5
    )

    repeats: OwnPurchases | None = signal(lambda data: OwnPurchases(), "ranking", "repeats", offers=1, new_items=True)
    recent_repeats: OwnPurchases | None = signal(
        lambda data: OwnPurchases(half_life=2 * data.horizon), "ranking", "repeats", "times"
    )
    latest_repeats: OwnPurchases | None = signal(lambda data: OwnPurchases(fade=FADE), *_REPEATS, offers=1)
    habit: Habit | None = signal(lambda data: Habit(3 * data.horizon), *_REPEATS, offers=3)
    recent_habit: Habit | None = signal(lambda data: Habit(data.horizon / 2), *_REPEATS, offers=1)
    basket_share: BasketShare | None = signal(lambda data: BasketShare(), *_REPEATS)
    due: Due | None = signal(lambda data: data.due, *_REPEATS, rises=False)
    due_for_user: Due | None = signal(lambda data: replace(data.due, is_personal=True), *_REPEATS, rises=False)

    attributes: SharedAttributes | None = signal(lambda data: data.tf_idf, "attributes", offers=1, new_items=True)
    recent_attributes: SharedAttributes | None = _by_days("tf_idf", "attributes")
    latest_attributes: SharedAttributes | None = _by_steps("tf_idf", FADE, "attributes", offers=1)
    last_attributes: SharedAttributes | None = _by_steps("tf_idf", 0, "attributes")
    rare_attributes: SharedAttributes | None = signal(
        lambda data: SharedAttributes.by_rarest(data.dataset), "ranking", "attributes", offers=1, new_items=True
    )
    graph: SharedAttributes | None = signal(lambda data: SharedAttributes.by_graph(data.dataset), "ranking", "graph")
    attribute_factors: AttributeFactors | None = signal(
        lambda data: AttributeFactors.fit(data.dataset, data.factors), "ranking", "attributes", new_items=True
    )
    look_alikes: LookAlikes | None = signal(
        lambda data: LookAlikes.fit(data.dataset, data.likeness, data.walk), "ranking", "attributes", new_items=True
    )
    encoded_content: EncodedContent | None = signal(lambda data: data.content, "ranking", "attributes", new_items=True)
    encoded_look_alikes: EncodedLookAlikes | None = signal(
        lambda data: data.encoded_look_alikes, "ranking", "attributes", new_items=True
    )
    encoded_walk: EncodedLookAlikes | None = signal(
        lambda data: replace(data.encoded_look_alikes, walk=data.walk.weights), "ranking", "attributes", new_items=True
    )
    text: SimilarText | None = signal(lambda data: SimilarText.fit(data.dataset), "texts", offers=1, new_items=True)

    rated_alike: RatedAlike | None = signal(lambda data: RatedAlike.fit(data.dataset, data.biases), "ratings", offers=1)
    rating_factors: RatingFactors | None = signal(
        lambda data: RatingFactors.fit(data.dataset, data.biases), "ratings", offers=1
    )
    rated_attributes: RatedAttributes | None = signal(
        lambda data: RatedAttributes(data.biases, data.tf_idf), "ratings", "attributes"
    )

    trained: IsTrained | None = _live(
        lambda data: IsTrained(np.ones((data.dataset.n_items, 1), np.float32)), rises=False
    )
    hourly_trend: Trend | None = _live(lambda data: data.trend(2 / 24))
    slow_pulse: Pulse | None = _live(lambda data: Pulse(256))
    pulse: Pulse | None = _live(lambda data: Pulse(64), offers=1)
    fast_pulse: Pulse | None = _live(lambda data: Pulse(16))
    last_pulse: Pulse | None = _live(lambda data: Pulse(4))
    first_click: Recency | None = _live(lambda data: Recency(of_first=True))
    last_click: Recency | None = _live(lambda data: Recency(of_first=False), offers=0.5)
    since_last_visit: SinceLastVisit | None = _live(lambda data: SinceLastVisit(), rises=False)
    read_next: LatestTransitions | None = _live(lambda data: LatestTransitions(1, fade=0.3), offers=0.5)
    read_before: LatestTransitions | None = _live(lambda data: LatestTransitions(-1, fade=0.3))
    readers: ReadersTastes | None = _live(lambda data: data.readers, offers=1)
    mean_reader: ReadersTastes | None = _live(lambda data: replace(data.readers, measure="mean"))
    last_readers: ReadersTastes | None = _live(lambda data: replace(data.readers, measure="lately"))
    first_reader: ReadersTastes | None = _live(lambda data: replace(data.readers, measure="first"))

    @classmethod
    def fit(cls, inputs: Inputs, parts: Parts, wanted: Collection[str]) -> Self:
        usable = (name for name in usable_signals(inputs, parts) if name in wanted)
        fitted: dict[str, Any] = {name: fit(inputs) if (fit := SIGNALS[name].fit) else parts[name] for name in usable}
        return cls(**fitted)

    @cached_property
    def active(self) -> dict[str, Any]:
        return {name: fitted for name in SIGNALS if (fitted := getattr(self, name)) is not None}

    @cached_property
    def families(self) -> list[tuple[str, ...]]:
        names = defaultdict[Hashable, list[str]](list)
        for name, each in self.active.items():
            names[name if name in MODEL_SIGNALS else each.family].append(name)
        return list(map(tuple, names.values()))

    def scores(self, askers: Askers, idle: Collection[str]) -> dict[tuple[str, ...], Scores]:
        """By family, and but for the idle ones."""
        scores = {}
        for family in self.families:
            if names := tuple(name for name in family if name not in idle):
                first, *others = (self.active[name] for name in names)
                scores[names] = (
                    model_scores(first, askers) if names[0] in MODEL_SIGNALS else first.scores(askers, *others)
                )
        return scores

    def item_vectors(self, name: str) -> Array | csr_array | None:
        """Of a signal whose scores are products, and which therefore needs an index over many items."""
        fitted = getattr(self, name)
        return None if fitted is None else model_vectors(fitted) if name in MODEL_SIGNALS else fitted.item_vectors

    @torch.inference_mode()
    def with_items(self, new: NewItems, names: Collection[str]) -> Self:
        """In the named signals."""
        grown: dict[str, Any] = {}
        for name, *others in (family for family in self.families if family[0] in names):
            before, after = self.active[name], self.active[name].with_items(new)
            if after is not before:
                changes = {key: value for key, value in vars(after).items() if value is not vars(before).get(key)}
                grown |= {name: after} | {other: replace(self.active[other], **changes) for other in others}
        return with_cached(replace(self, **grown), families=self.families)

    def without_users(self, users: Array) -> Self:
        return replace(self, **{name: fitted.without_users(users) for name, fitted in self.active.items()})


SIGNALS: dict[str, Declaration] = {each.name: each.metadata["declaration"] for each in fields(Signals)}
LIVE_SIGNALS = frozenset(name for name, declared in SIGNALS.items() if declared.is_live)
MODEL_SIGNALS = tuple(name for name, declared in SIGNALS.items() if declared.fit is None)


def usable_signals(inputs: Inputs, parts: Parts) -> list[str]:
    return [name for name, each in SIGNALS.items() if (inputs.meets >= {*each.needs} if each.fit else name in parts)]
