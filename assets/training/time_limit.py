"""How `training.minutes` is divided among a run's models and its final steps."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

FINAL_STEPS_SHARE = 0.2  # of the limit, for the gate, the batch and the report
BLEND_SHARE = 0.4  # of the rest


class OutOfTimeError(Exception):
    pass


@dataclass
class TimeLimit:
    minutes: float | None
    started: float = field(default_factory=lambda: time.monotonic())
    _overhead_seconds: float = 0.0  # reserved for one model's evaluation and registration: twice the longest so far
    _networks_begun: int = 0

    @property
    def is_over(self) -> bool:
        """Whether a model whose fit ended now could no longer be finished within the limit."""
        return time.monotonic() > self._fitting_deadline

    def check(self) -> None:
        if self.is_over:
            raise OutOfTimeError

    @contextmanager
    def measure_overhead(self) -> Iterator[None]:
        """Time one model's evaluation or registration, in order to reserve as much for each later model."""
        started = time.monotonic()
        yield
        self._overhead_seconds = max(self._overhead_seconds, 2 * (time.monotonic() - started))

    def next_deadline(self, n_networks: int, *, has_blend: bool) -> float:
        """Return the deadline for the next network's fits: an equal share of the time that is left."""
        if self.minutes is None:
            return math.inf
        now, remaining_count = time.monotonic(), max(n_networks - self._networks_begun, 1)
        end = self._fitting_deadline - BLEND_SHARE * has_blend * (self._fitting_deadline - self.started)
        self._networks_begun += 1
        return now + (end - now - (remaining_count - 1) * self._overhead_seconds) / remaining_count

    @property
    def _fitting_deadline(self) -> float:
        if self.minutes is None:
            return math.inf
        return self.started + 60 * self.minutes * (1 - FINAL_STEPS_SHARE) - self._overhead_seconds
