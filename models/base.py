"""What every model is: settings that fit, and a scorer that answers."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from types import MappingProxyType
from typing import ClassVar, Self

import numpy as np
from scipy.sparse import csr_array

from thawline.models.lists import Ranking, Wanted, best_lists
from thawline.warehouse.dataset import Array, Dataset, NewItems, Queries
from thawline.warehouse.growing import first_numbers
from thawline.warehouse.matrices import CELLS_A_BLOCK, blocks
from thawline.warehouse.settings import Settings
from thawline.warehouse.state.trends import Trends


@dataclass(frozen=True)
class Range:
    """Of a setting that tuning may vary: on a log scale, unless it starts at 0."""

    low: float
    high: float


type Choice = tuple[int | float | str, ...]
type SearchSpace = Mapping[str, Range | Choice]


@dataclass(frozen=True)
class Epoch:
    number: int
    loss: float
    validation: float | None
    seconds: float


@dataclass(frozen=True)
class Validation:
    """Steers a fit without showing the model any held-out rows."""

    score: Callable[["Scorer"], float]  # higher is better
    horizon: float | None = None  # how many days ahead it looks, if the split says
    live_score: Callable[["Scorer"], float] | None = None  # with the live state moving, for choices about trends
    leaves_one_out: bool = False  # it asks for each user's next step, whenever that came


@dataclass(frozen=True)
class Monitor:
    """How the caller follows a fit."""

    on_epoch: Callable[[Epoch], None] = lambda epoch: None
    on_progress: Callable[[float], None] = lambda share_done: None
    on_checkpoint: Callable[..., None] = lambda make, is_final=False: None  # `make` returns a network's checkpoint
    deadline: float = math.inf  # by `time.monotonic`; a network ends its fit by then


@dataclass(frozen=True)
class LogShape:
    """Of the rows with weight."""

    rows: int
    users: int
    steps: int  # the distinct instants of each user; without times, one a user


type Parts = Mapping[str, "Scorer"]  # the models that one builds on, fitted on the same rows
NO_PARTS: Parts = MappingProxyType({})
SILENT = Monitor()


@dataclass(frozen=True, kw_only=True)
class Recommender(Settings, ABC):
    """A model's settings. The class attributes declare what it can do and what it needs."""

    tasks: ClassVar[tuple[str, ...]] = ("ranking",)
    is_default: ClassVar[bool] = True  # fitted when a project names no models
    uses_profiles: ClassVar[bool] = False
    describes_new_items: ClassVar[bool] = False
    needs_pools: ClassVar[bool] = False
    is_network: ClassVar[bool] = False  # fitted by the training loop
    can_start_warm: ClassVar[bool] = False  # a network whose objective names the `owners` of all its tables
    search_space: ClassVar[SearchSpace] = {}

    @property
    def builds_on(self) -> tuple[str, ...]:
        """Models to fit first and hand over as `parts`, where the run has them."""
        return ()

    def reason_to_skip(self, log: LogShape) -> str | None:
        """Why it would not repay its time on such a log. A run then fits it only if the project names it."""
        return None

    @abstractmethod
    def fit(
        self, dataset: Dataset, validation: Validation | None = None, parts: Parts = NO_PARTS, monitor: Monitor = SILENT
    ) -> "Scorer": ...


@dataclass(frozen=True)
class Scorer(ABC):
    """A fitted model. Its fields are arrays and plain values, which `warehouse.storage.arrays` saves."""

    config: Recommender  # with what validation chose filled in, so fitting it again needs no validation

    @property
    @abstractmethod
    def n_items(self) -> int: ...

    @property
    def scores_new_items(self) -> bool:
        """Whether untrained items get scores that depend on their descriptions."""
        return self.config.describes_new_items

    @abstractmethod
    def scores(self, queries: Queries, items: Array | slice) -> Array:
        """[queries, items], as a new float32 array."""

    @abstractmethod
    def with_items(self, new: NewItems) -> Self:
        """A scorer that also has these items, numbered after the present ones."""

    def refit(self, dataset: Dataset, parts: Parts = NO_PARTS, monitor: Monitor = SILENT) -> "Scorer":
        """The same model on other rows, with the choices that validation made."""
        return self.config.fit(dataset, parts=parts, monitor=monitor)

    def uses_history(self, queries: Queries) -> Array:
        """For each query, whether its scores rest on the user's own rows."""
        return np.bincount(queries.events.pairs.user, minlength=len(queries)) > 0

    def refreshed(self, trends: Trends) -> Self:
        """A scorer whose trends follow a newer log, with no retraining. Most models have none."""
        return self

    def without_users(self, users: Array) -> Self:
        """A scorer that holds no history or profile of these trained users. Most hold none to begin with."""
        return self

    def diagnostics(self) -> dict[str, float]:
        """Figures about the model's insides, for the run's log."""
        return {}

    def item_vectors(self) -> Array | None:
        """[items, d], for models whose items have a place in some space."""
        return None

    def score(self, queries: Queries, rows: Array, items: Array) -> Array:
        """One score for each pair of a query's row and an item."""
        order = np.argsort(rows, kind="stable")
        scores = np.empty(len(rows), np.float32)
        for pairs in blocks(len(rows), width=int(CELLS_A_BLOCK**0.5) * 4):
            askers, row = np.unique(rows[order[pairs]], return_inverse=True)
            asked, column = np.unique(items[order[pairs]], return_inverse=True)
            scores[order[pairs]] = self.scores(queries[askers], asked)[row, column]
        return scores

    def top_k(self, queries: Queries, k: int, among: Array | None = None, exclude: csr_array | None = None) -> Ranking:
        """The best of `among` (sorted; default: all items) that are neither hidden from the user nor excluded."""
        return self._by_scores(queries, [Wanted(k, first_numbers(self.n_items) if among is None else among)], exclude)[
            0
        ]

    def top_lists(self, queries: Queries, wanted: Sequence[Wanted], exclude: csr_array | None = None) -> list[Ranking]:
        """Several lists for each user, at nearly the cost of one."""
        if len(wanted) == 1 and wanted[0].repeats is None:
            return [self.top_k(queries, wanted[0].k, wanted[0].among, exclude)]
        return self._by_scores(queries, wanted, exclude)

    def _by_scores(self, queries: Queries, wanted: Sequence[Wanted], exclude: csr_array | None) -> list[Ranking]:
        def score(rows: Array, items: Array | slice) -> Array:
            return self.scores(queries if len(rows) == len(queries) else queries[rows], items)

        had = queries.events.strength if any(each.repeats is not None for each in wanted) else None
        return best_lists(score, (len(queries), self.n_items), wanted, (queries.events.hidden, exclude), had)


def with_cached[Cached](scorer: Cached, **values: object) -> Cached:
    """Hands a changed copy of a scorer the values of cached properties that it need not work out again."""
    vars(scorer).update(values)
    return scorer
