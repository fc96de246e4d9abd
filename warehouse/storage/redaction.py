"""Keeps the cells of users' rows out of stored messages: Dagster's events and logs, manifests and webhook calls.

A message that quotes a cell has a second text without it. Only that text leaves the code that builds the message,
through `redact`. The command line's process maps it back, in memory, when it prints to its terminal.
"""

import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from thawline.warehouse.errors import UserError

QUOTED = r"""(?:'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*")"""
HEADER_NOT_FOUND = "No line was recognized as its header."

_UNLISTED_EVENT_TYPE = re.compile(r"event type '.*?'(?= is not in `)", re.DOTALL)
# How releases up to 0.3.0 quoted cells in the messages that they stored, and today's text for each.
_LEGACY_QUOTATIONS = {
    re.compile(rf"(ow \d+: ){QUOTED}( in ')"): r"\1the cell\2",
    re.compile(r"Its columns are: .*?(?= If that is not its header| That is the sheet|$)", re.DOTALL): HEADER_NOT_FOUND,
    re.compile(rf"(different rows) whose ({QUOTED}) is {QUOTED}"): r"\1 with the same \2",
    re.compile(r"(as a filter \(.*\): (?:Conversion|Invalid Input|Out of Range) Error): .*"): r"\1 on a cell.",
}
_DATA_LIBRARIES = ("polars", "duckdb", "_duckdb", "pyarrow")

_originals: ContextVar[dict[str, str] | None] = ContextVar("originals", default=None)  # by their redacted text


@contextmanager
def keep_originals() -> Iterator[None]:
    """Let `restore_originals` undo the redactions made in this context. Its output must not be stored."""
    token = _originals.set({})
    try:
        yield
    finally:
        _originals.reset(token)


def redact(original: str, redacted: str) -> str:
    """Return `redacted`, which must be specific enough to identify `original` within one run."""
    if (originals := _originals.get()) is not None and original != redacted:
        originals[redacted.rstrip(".")] = original.rstrip(".")  # callers may change the final punctuation
    return redacted


def restore_originals(text: str) -> str:
    """Return `text` with the original of each redacted message in it. Outside `keep_originals` it is unchanged."""
    originals = _originals.get() or {}
    found = sorted((redacted for redacted in originals if redacted in text), key=len, reverse=True)
    return re.sub("|".join(map(re.escape, found)), lambda match: originals[match[0]], text) if found else text


def redact_exception(error: BaseException | None) -> None:
    """Redact, in place, the message of `error` and of each exception chained to it.

    A UserError has its own redacted text. Any other error about a value loses the literals that it quotes.
    """
    while error is not None:
        original, library = str(error), type(error).__module__.partition(".")[0]
        if isinstance(error, UserError):
            error.args = (error.redacted,)
        elif isinstance(error, ValueError | LookupError) or library in _DATA_LIBRARIES:
            error.args = (mask_literals(original),) if re.search(QUOTED, original) else error.args
        redact(f"{type(error).__name__}: {original}", f"{type(error).__name__}: {error}")
        if isinstance(error, UserError):  # which is shown without its type
            redact(original, str(error))
        error = error.__cause__ or (None if error.__suppress_context__ else error.__context__)


@contextmanager
def redact_exceptions() -> Iterator[None]:
    """Apply `redact_exception` to an exception that leaves this context."""
    try:
        yield
    except Exception as error:
        redact_exception(error)
        raise


def mask_literals(text: str) -> str:
    return re.sub(QUOTED, "<redacted>", text)


def redact_reject_reason(text: str) -> str:
    """Return `text` without the event type that a reject's reason may quote. The `rejects` table keeps it."""
    return _UNLISTED_EVENT_TYPE.sub("an event type that", text)


def has_legacy_quotation(text: str) -> bool:
    """Return whether `text` quotes a cell of some user's row, as releases up to 0.3.0 stored it."""
    return any(pattern.search(text) for pattern in _LEGACY_QUOTATIONS)


def redact_legacy_json(value: Any) -> Any:
    """Return parsed JSON without the cells that releases up to 0.3.0 stored in its messages and reject counts."""
    if isinstance(value, str):
        for pattern, replacement in _LEGACY_QUOTATIONS.items():
            value = pattern.sub(replacement, value)
        return redact_reject_reason(value)
    if isinstance(value, list):
        return list(map(redact_legacy_json, value))
    if isinstance(value, dict):
        return {
            key: redact_reject_counts(child) if key == "rejected" else redact_legacy_json(child)
            for key, child in value.items()
        }
    return value


def redact_reject_counts(counts: dict[str, int]) -> Counter[str]:
    """Return the counts of rejects by redacted reason."""
    merged = Counter[str]()
    for reason, count in counts.items():
        merged[redact_reject_reason(reason)] += count
    return merged
