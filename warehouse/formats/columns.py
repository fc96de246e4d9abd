"""Matching the columns that a project file names with those that a file has."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.files import MAX_COLUMNS
from thawline.warehouse.storage.redaction import HEADER_NOT_FOUND

_MOST_SHOWN = 30
_MIN_HEADER_MATCHES = 2  # with fewer known column names, the line may be a user's row


@dataclass(frozen=True)
class Column:
    key: str  # its name once read: users' own names could clash with ours, or look like Polars patterns
    names: tuple[str, ...]  # what the file may call it, best first
    setting: str  # where the project file names it
    required: bool = True
    is_id: bool = False  # an array of these makes a row of each element

    def positions(self, header: Sequence[str]) -> list[int]:
        """Return this column's indices in `header`. To look up several columns, build one `HeaderIndex`."""
        return HeaderIndex(header).find(self)


class HeaderIndex:
    """The cells of one header, normalized once, for lookups in constant time."""

    def __init__(self, header: Sequence[str]) -> None:
        self._exact, self._normalized = dict[str, list[int]](), dict[str, list[int]]()
        for position, cell in enumerate(header):
            self._exact.setdefault(cell.strip(), []).append(position)
            self._normalized.setdefault(_loosely(cell), []).append(position)

    def find(self, column: Column) -> list[int]:
        """Return the indices of `column`. Case and spacing matter only when they tell two columns apart."""
        for name in column.names:
            if positions := self._exact.get(name.strip()) or self._normalized.get(_loosely(name)):
                return positions
        return []


def _loosely(name: str) -> str:
    return "_".join(name.casefold().split())


def locate(columns: Sequence[Column], header: Sequence[str], place: object, advice: str = "") -> dict[str, int]:
    """The position of each column that is there, by key. `place` and `advice` are for the message when one is not."""
    if len(header) > MAX_COLUMNS:
        raise UserError(f"{place} has more than {MAX_COLUMNS:,} columns.")
    located, index = {}, HeaderIndex(header)
    for column in columns:
        positions = index.find(column)
        if len(positions) > 1:
            raise UserError(f"{place} has {len(positions)} columns called '{column.names[0]}'. Rename all but one.")
        if positions:
            located[column.key] = positions[0]
        elif column.required:
            names = " or ".join(f"'{name}'" for name in dict.fromkeys(column.names))
            problem, listing = f"{place} has no column {names} (`{column.setting}`).", _list_header(header, column)
            is_header = len({position for each in columns for position in index.find(each)}) >= _MIN_HEADER_MATCHES
            stored_listing = f"Its header has: {listing}" if is_header else HEADER_NOT_FOUND
            raise UserError(
                f"{problem} Its columns are: {listing} {advice}".strip(),
                redacted=f"{problem} {stored_listing} {advice}".strip(),
            )
    return located


def _list_header(header: Sequence[str], missing: Column) -> str:
    found = [cell.strip()[:60] for cell in header]
    shown = ", ".join(found[:_MOST_SHOWN]) + (", …" if len(found) > _MOST_SHOWN else "")
    nearest = difflib.get_close_matches(missing.names[0], found, n=1)
    hint = f" Did you mean '{nearest[0]}'?" if nearest else ""
    return f"{shown or 'none'}.{hint}"
