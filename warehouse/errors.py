"""The one exception for mistakes that a user can put right."""

import difflib
from collections.abc import Callable, Iterable


class UserError(Exception):
    """Its message names the cause and the fix. The command line prints it without a traceback.

    A message that quotes a cell of a user's row needs `redacted`, the text that is stored in its place.
    """

    def __init__(self, message: str, *, redacted: str | None = None) -> None:
        super().__init__(message)
        self.redacted = redacted or message

    def map_message(self, transform: Callable[[str], str]) -> "UserError":
        """Return a UserError with `transform` applied to both texts."""
        return UserError(transform(str(self)), redacted=transform(self.redacted))


def suggest(wrong: str, valid: Iterable[str]) -> str:
    """A sentence that names the nearest valid word, or all of them when none is near."""
    words = list(valid)
    nearest = difflib.get_close_matches(wrong, words, n=1, cutoff=0.5)
    return f"Did you mean '{nearest[0]}'?" if nearest else f"Choose from: {', '.join(words)}."


def plain_if_disk_is_full(message: str) -> str | None:
    """Each library words a full disk in its own way, under a traceback that helps nobody."""
    signs = ("No space left on device", "disk is full", "disk I/O error", "Disk quota exceeded")
    if any(sign in message for sign in signs):
        return "The disk is full, or cannot be written. The champion is unharmed: free some space, and run again."
    return None
