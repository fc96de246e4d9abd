"""A/B tests: which arm a user is in, and what may be concluded from the arms' clicks, however often one looks."""

import hashlib
import math
import re
from bisect import bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cached_property
from itertools import accumulate
from typing import Literal

import numpy as np

from thawline.evaluation.metrics import PerUser
from thawline.warehouse.settings import PositiveFloat, Settings
from thawline.warehouse.storage.home import ALIAS_PATTERN, NAME_PATTERN

CONTROL = "champion"  # or, where that is no arm, the first by name
FALSE_WINNERS = 0.05  # of experiments whose arms are alike, over all readings and all arms
# Standard deviations of the normal priors on the log ratio, and their fractions of the error rate. The first finds a
# lift of 10% soonest. The second bounds a ratio that is far from 1, where one arm has few clicks.
MIXTURE_WEIGHT_BY_SCALE = {0.1: 0.9, 2.0: 0.1}
SHARES_PRIOR_USERS = 100  # the concentration of the Dirichlet prior on the arms' true shares
NEGLIGIBLE_LIFT = 0.02
MISMATCH_CHANCE = 0.001
FEWEST_USERS, FEWEST_CLICKERS = 100, 20  # that an arm must have, and expect, for its mean to be near normal


@dataclass(frozen=True, kw_only=True)
class Experiment(Settings):
    name: str
    arms: dict[str, PositiveFloat]  # aliases, and their shares of users

    def __post_init__(self) -> None:
        if not re.fullmatch(NAME_PATTERN, self.name):
            raise ValueError("name must be up to 64 letters, digits, - and _")
        if wrong := [name for name in self.arms if not re.fullmatch(ALIAS_PATTERN, name)]:
            raise ValueError(f"the arm '{wrong[0]}' must be an alias such as challenger, and not a version's number")
        if len(self.arms) < 2 or not math.isclose(sum(self.arms.values()), 1, abs_tol=0.011):
            raise ValueError("arms needs two or more aliases whose shares add up to 1, as {champion: 0.9, other: 0.1}")

    @cached_property
    def shares(self) -> dict[str, float]:
        """The control's first."""
        names = sorted(self.arms, key=lambda name: (name != CONTROL, name))
        return {name: self.arms[name] / sum(self.arms.values()) for name in names}

    @cached_property
    def design(self) -> str:
        """Changes when users move between arms. Lists from before that cannot be compared with those after."""
        return hashlib.sha256(repr((self.name, self.shares)).encode()).hexdigest()[:8]

    def arms_of(self, users: Iterable[str]) -> list[str]:
        """The same on any machine and any day. Another name deals the users anew."""
        names, ends = list(self.shares), list(accumulate(self.shares.values()))[:-1]
        digests = (hashlib.sha256(f"{self.name}\n{user}".encode()).digest() for user in users)
        return [names[bisect_right(ends, int.from_bytes(digest[:8]) / 2**64)] for digest in digests]


@dataclass(frozen=True)
class Estimate:
    value: float
    low: float
    high: float


@dataclass(frozen=True)
class ServingPeriod:
    """The model versions that served an arm's counted lists, and the times of the first and last of those lists."""

    versions: tuple[int, ...]  # in order of their first list
    start: datetime
    end: datetime

    def format_versions(self) -> str:
        if len(self.versions) > 3:
            return f"{len(self.versions)} versions, from {self.versions[0]} to {self.versions[-1]}"
        return f"version{'s' if len(self.versions) > 1 else ''} {', '.join(map(str, self.versions))}"

    def format_dates(self) -> str:
        return " to ".join(dict.fromkeys(f"{time:%d %b %Y}" for time in (self.start, self.end)))


@dataclass(frozen=True)
class ArmResult:
    name: str
    share: float  # as planned
    users: int
    lists: int
    rate: Estimate | None  # the share of its lists that earned a click, with a 95% interval for one reading
    lift: Estimate | None  # over the control, as a share of its rate, with an interval that holds for all readings
    period: ServingPeriod | None = None  # None if it has no counted list


@dataclass(frozen=True)
class ExperimentResult:
    name: str
    arms: list[ArmResult]
    shares_p_value: float

    @property
    def winner(self) -> str | None:
        control, *others = self.arms
        lifts = {arm.name: arm.lift for arm in others if arm.lift}
        if better := [name for name, lift in lifts.items() if lift.low > 0]:
            return max(better, key=lambda name: lifts[name].value)
        return control.name if sum(lift.high < 0 for lift in lifts.values()) == len(others) else None

    @property
    def status(self) -> Literal["mismatch", "winner", "alike", "early"]:
        if self.shares_p_value < MISMATCH_CHANCE:
            return "mismatch"
        if self.winner:
            return "winner"
        are_alike = (arm.lift and max(-arm.lift.low, arm.lift.high) < NEGLIGIBLE_LIFT for arm in self.arms[1:])
        return "alike" if all(are_alike) else "early"

    @property
    def verdict(self) -> str:
        control = self.arms[0].name
        return {
            "mismatch": "The arms did not get their shares of users, so their rates cannot be compared. "
            "Look for requests that one arm loses, or that name an alias.",
            "winner": f"{self.winner} does better than {'the others' if self.winner == control else control}.",
            "alike": f"The arms are within {NEGLIGIBLE_LIFT:.0%} of each other.",
            "early": "It is too early to tell.",
        }[self.status]


def analyze(
    experiment: Experiment, clicks: Mapping[str, PerUser], periods: Mapping[str, ServingPeriod] | None = None
) -> ExperimentResult:
    """`clicks` has, for each user of each arm, their lists that earned a click, and all of their lists."""
    user_counts = [len(clicks[name].counts) for name in experiment.shares]
    p_value = _compute_shares_p_value(user_counts, list(experiment.shares.values()))
    control, alpha, arms = next(iter(experiment.shares)), FALSE_WINNERS / (len(user_counts) - 1), []
    for name, share in experiment.shares.items():
        own = clicks[name]
        rate = Estimate(own.value, *own.interval()) if len(own.counts) else None
        lift = None if name == control or p_value < MISMATCH_CHANCE else _lift(own, clicks[control], alpha)
        period = periods.get(name) if periods else None
        arms.append(ArmResult(name, share, len(own.counts), int(own.counts.sum()), rate, lift, period))
    return ExperimentResult(experiment.name, arms, p_value)


def _compute_shares_p_value(user_counts: Sequence[int], shares: Sequence[float]) -> float:
    """Return a sequential p-value for the hypothesis that users fall into arms by `shares`.

    It is the inverse of the Bayes factor of a Dirichlet mixture over the true shares. That factor is a martingale under
    the hypothesis, so the probability that any reading ever gives a value under p is at most p.
    """
    log_bayes_factor = math.lgamma(SHARES_PRIOR_USERS) - math.lgamma(SHARES_PRIOR_USERS + sum(user_counts))
    for user_count, share in zip(user_counts, shares, strict=True):
        prior_count = SHARES_PRIOR_USERS * share
        log_bayes_factor += (
            math.lgamma(prior_count + user_count) - math.lgamma(prior_count) - user_count * math.log(share)
        )
    return math.exp(-max(log_bayes_factor, 0))


def _lift(arm: PerUser, control: PerUser, alpha: float) -> Estimate | None:
    """A confidence sequence for the log of the rates' ratio, so that the error of both rates counts.

    It is from the mixture sequential probability ratio test of Johari et al. (2017).
    """
    both = PerUser(np.append(arm.amounts, control.amounts), np.append(arm.counts, control.counts))
    fewest = min(len(arm.counts), len(control.counts))
    if fewest < FEWEST_USERS or fewest * (both.amounts > 0).mean() < FEWEST_CLICKERS:
        return None
    (arm_log_rate, arm_variance), (control_log_rate, control_variance) = map(_estimate_log_rate, (arm, control))
    # A small arm that was unlucky also looks too steady, so the spread of all users is a floor.
    pooled = _estimate_log_rate(both)[1] * len(both.counts) * (1 / len(arm.counts) + 1 / len(control.counts))
    variance = max(arm_variance + control_variance, pooled, 1e-12)
    margin = min(
        math.sqrt(variance * (1 + variance / scale**2) * math.log((1 + scale**2 / variance) / (weight * alpha) ** 2))
        for scale, weight in MIXTURE_WEIGHT_BY_SCALE.items()
    )
    log_ratio = arm_log_rate - control_log_rate
    value, low, high = (math.expm1(log_ratio + offset) for offset in (0, -margin, margin))
    return Estimate(value, low, high) if arm.value else Estimate(-1.0, -1.0, high)


def _estimate_log_rate(clicks: PerUser) -> tuple[float, float]:
    """Return the log of the rate, and its variance by the delta method. No click counts as half a click."""
    if not clicks.value:
        return math.log(0.5 / clicks.counts.sum()), 1 / 0.5
    return math.log(clicks.value), (clicks.standard_error / clicks.value) ** 2
