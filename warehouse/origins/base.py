"""What every place that a table is read from can do."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol


@dataclass(frozen=True)
class Delivery:
    digests: dict[str, str]  # by each file's short name; the same for as long as its content is
    fetch: Callable[[Sequence[str]], list[Path]]  # only the files that must be read
    shown_as: tuple[Path, str] | None = None  # a temporary path, and what messages should call it
    modified_at: float = field(default_factory=time.time)  # of the newest file, in seconds since 1970; a query's is now

    def files(self) -> list[Path]:
        return self.fetch(list(self.digests))

    def with_addresses(self, message: str) -> str:
        return message.replace(str(self.shown_as[0]), self.shown_as[1]) if self.shown_as else message


class Origin(Protocol):
    def stamps(self) -> list[object]:
        """Cheap signs that change when the content does. Empty if there are none."""

    def deliver(self, scratch: Path) -> Delivery:
        """`scratch` is an empty folder that lasts until the files have been read."""
