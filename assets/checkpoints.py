"""Where a network's checkpoints lie between runs."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from safetensors import SafetensorError

from thawline.models.neural.checkpoints import Checkpoint
from thawline.warehouse.storage.arrays import load_arrays, save_arrays
from thawline.warehouse.storage.home import replacing

WORK_A_SAVE = 20  # seconds of training for each second of saving, at least


@dataclass
class CheckpointFile:
    path: Path
    _due: float = field(default=0.0, init=False)

    def load(self) -> Checkpoint | None:
        """Return the saved checkpoint, or None if its file is missing or truncated."""
        try:
            return load_arrays(Checkpoint, self.path)
        except (FileNotFoundError, SafetensorError):
            return None

    def offer(self, make: Callable[[], Checkpoint], is_final: bool = False) -> None:
        started = time.monotonic()
        if is_final or started >= self._due:
            with replacing(self.path) as draft:
                save_arrays(make(), draft)
            self._due = time.monotonic() + WORK_A_SAVE * (time.monotonic() - started)
