"""Which new items get `new_item_slots`: Thompson sampling.

A user's chance of clicking a new item is taken as its fit, by the model, times an appeal that content does not show.
Appeal has a gamma prior of mean 1, and each showing and click moves it.
"""

import time
import zlib
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import polars as pl

from thawline.models.lists import Wanted
from thawline.warehouse.dataset import UNKNOWN, Array, places_in
from thawline.warehouse.encoding.encoded import EncodedItems, EncodedState
from thawline.warehouse.ids import Index
from thawline.warehouse.servers import ServerError

AN_HOUR = 3_600
SECONDS_TO_BE_STORED = 10  # by when every worker has written a list that it served
PRIOR_CLICKS = 1.0  # the weight of the prior
FIT_EXPONENT = 0.5  # the item in the model's nth place fits 1 / n to this power
BY_MODEL, BY_EVIDENCE, BY_LOT = 20, 10, 10  # candidates
# A user's draw is one of so many that are fixed for the hour. So an item's chance can be counted, and is exact.
DRAWS, DRAWN_ITEMS = 256, 4_096
NO_EVIDENCE = pl.DataFrame(schema={"item": pl.String, "shown": pl.UInt32, "clicked": pl.UInt32})
NOTHING_SHOWN = pl.DataFrame(schema={"user": pl.String, "item": pl.String})


@dataclass(frozen=True)
class Beliefs:
    """The log of each untrained item's appeal, as a normal distribution."""

    hour: int
    n_trained: int
    mean: Array
    deviation: Array
    lots: Array  # each item's row of `_noise`
    by_evidence: Array  # the items that were clicked, best first
    by_lot: Array  # all, by one draw

    @classmethod
    def of(cls, items: EncodedItems, evidence: pl.DataFrame, hour: int) -> Self:
        """`evidence` has the users to whom each item was `shown`, and how many of them `clicked` it."""
        from scipy.special import digamma, zeta  # not needed without exploration

        ids = items.ids.slice(items.n_trained)
        counts = ids.to_frame("item").join(evidence, on="item", how="left", maintain_order="left").fill_null(0)
        usual_rate = (evidence["clicked"].to_numpy().sum() + 1) / (evidence["shown"].to_numpy().sum() + 50)
        shape = PRIOR_CLICKS + counts["clicked"].to_numpy()
        mean = digamma(shape) - np.log(PRIOR_CLICKS + usual_rate * counts["shown"].to_numpy())
        deviation, lots = np.sqrt(zeta(2, shape)), (ids.hash(hour).to_numpy() % DRAWN_ITEMS).astype(np.int64)
        by_evidence, by_lot = (
            np.argsort(-each, kind="stable") for each in (mean, mean + deviation * _noise()[lots, 0])
        )
        by_evidence = by_evidence[shape[by_evidence] > PRIOR_CLICKS]
        first = items.n_trained
        return cls(
            hour,
            first,
            mean.astype(np.float32),
            deviation.astype(np.float32),
            lots,
            first + by_evidence,
            first + by_lot,
        )

    def wanted(self, untrained: Array, times: int, model_can_tell: bool) -> list[Wanted]:
        """The candidates: each user's best by the model, and for everyone the proven ones and some by lot."""
        if len(untrained) <= times * (BY_MODEL + BY_EVIDENCE + BY_LOT):
            return [Wanted(len(untrained), untrained, repeats=False)]
        is_allowed = np.zeros(self.n_trained + len(self.mean), bool)
        is_allowed[untrained] = True
        proven, by_lot = (each[is_allowed[each]] for each in (self.by_evidence, self.by_lot))
        shared = np.union1d(proven[: times * BY_EVIDENCE], by_lot[: times * (BY_LOT + BY_MODEL * (not model_can_tell))])
        by_model = [Wanted(times * BY_MODEL, untrained, repeats=False)] * model_can_tell
        return [*by_model, Wanted(len(shared), shared, repeats=False)]

    def draw(self, user: str, items: Array, scores: Array, slots: int) -> tuple[Array, Array]:
        """The candidates' places in this user's draw, best first, and each one's chance of winning a slot."""
        own, places = items - self.n_trained, np.sort(-scores).searchsorted(-scores) + 1
        centres = self.mean[own] - FIT_EXPONENT * np.log(places, dtype=np.float32)
        draws = _noise()[self.lots[own]] * self.deviation[own, None] + centres[:, None]
        is_winner = draws >= (draws.max(axis=0) if slots == 1 else np.sort(draws, axis=0)[-min(slots, len(items))])
        order = np.argsort(-draws[:, zlib.crc32(f"{self.hour} {user}".encode()) % DRAWS], kind="stable")
        return order, np.maximum(is_winner.sum(axis=1), 1) / DRAWS


class Exploration:
    """Keeps the hour's evidence and beliefs. Both are as of the hour's start, so that a reload gives the same list."""

    def __init__(self, shown_before: Callable[[float], pl.DataFrame] = lambda seconds: NOTHING_SHOWN) -> None:
        self._shown_before = shown_before  # the distinct users and items of the latest explored slots
        self._of_the_hour = self._so_far = _Evidence(0.0, NO_EVIDENCE)
        self._beliefs: dict[tuple[Index, float, int], Beliefs] = {}

    def beliefs(self, encoded: EncodedState, seconds: float) -> Beliefs:
        """For an hour that is still to come, by all that is known now, or was while counting again costs little."""
        now, hour = time.time(), int(seconds // AN_HOUR)
        if hour > now // AN_HOUR:
            if now > (evidence := self._so_far).until + 20 * evidence.seconds_taken:
                evidence = self._so_far = self._counted(encoded, now, evidence)
        elif (evidence := self._of_the_hour).until != (start := now // AN_HOUR * AN_HOUR - SECONDS_TO_BE_STORED):
            evidence = self._of_the_hour = self._counted(encoded, start, evidence)
        key, kept = (encoded.items.index, evidence.until, hour), self._beliefs
        if (beliefs := kept.get(key)) is None:
            beliefs = Beliefs.of(encoded.items, evidence.counts, hour)
            self._beliefs = dict([*kept.items()][-2:]) | {key: beliefs}
        return beliefs

    def _counted(self, encoded: EncodedState, until: float, earlier: "_Evidence") -> "_Evidence":
        started, counts = time.monotonic(), earlier.counts
        with suppress(ServerError):  # questions are answered while the database is down
            counts = count_evidence(self._shown_before(until), encoded, until)
        return _Evidence(until, counts, time.monotonic() - started)


@dataclass(frozen=True)
class _Evidence:
    until: float
    counts: pl.DataFrame
    seconds_taken: float = 0.0


def count_evidence(shown: pl.DataFrame, encoded: EncodedState, until: float) -> pl.DataFrame:
    """A showing counts as clicked if the user has had the item since, whether a post or a file says so."""
    histories = encoded.state.histories
    users, items = histories.users.codes(shown["user"]), histories.items.codes(shown["item"])
    rows = histories.of_items(items[items != UNKNOWN])
    pairs = np.unique(rows[(rows.weight > 0) & ~(rows.time * 86_400 > until)].pair_codes)
    is_clicked = (items != UNKNOWN) & (places_in(pairs, users * rows.n_items + items) != UNKNOWN)
    return shown.with_columns(clicked=is_clicked).group_by("item").agg(pl.len().alias("shown"), pl.sum("clicked"))


@cache
def _noise() -> Array:
    return np.random.default_rng(0).standard_normal((DRAWN_ITEMS, DRAWS), np.float32)
