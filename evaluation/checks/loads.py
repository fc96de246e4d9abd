"""Tells tonight's loads from the rows that were learned before. A load is a new file, or a new day of an old one."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Self

import polars as pl

from thawline.warehouse.tables import ROW_KEY, newest_time, rows_not_in

OLD_DAYS = "Rows added to earlier days"
REJECT_KEY = ("reason", "cells")


@dataclass(frozen=True)
class Load:
    name: str
    rows: pl.DataFrame
    rejects: pl.DataFrame
    peers: int = 0  # the rows that those rejects came with
    problem: str | None = None

    def without(self, other: "Load") -> Self:
        rejects = rows_not_in(self.rejects, other.rejects, REJECT_KEY)
        return replace(self, rows=rows_not_in(self.rows, other.rows), rejects=rejects)

    def size(self) -> int:
        return len(self.rows) + len(self.rejects)


def new_loads(changed: Load, old: Load, unchanged: Collection[str], set_aside: Sequence[Load] = ()) -> list[Load]:
    """`changed` has the files that are not `unchanged`, and `old` all that the last good night learned from.

    A load that was set aside stays one for as long as all of it is there, whatever has come around it since.
    """
    file = pl.col("file").cast(pl.String)
    is_changed = ~file.is_in(list(unchanged))
    replaced = Load("", old.rows.filter(is_changed), old.rejects.filter(is_changed))
    new, loads = changed.without(replaced), []
    gone = len(replaced.rows) - (len(changed.rows) - len(new.rows))
    if min(gone, len(new.rows)) > len(old.rows) / 2:  # the log was rewritten, which is for `old_rows` to judge
        return []
    for load in set_aside:
        rest = new.without(load)
        if load.size() and rest.size() == new.size() - load.size():
            found = rows_not_in(new.rows, rest.rows, (*ROW_KEY, "file"))  # under the file's name of today
            loads.append(replace(load, rows=found, rejects=rows_not_in(new.rejects, rest.rejects, ("file", "row"))))
            new = rest

    # An export may hold the whole log under a new name each night.
    sizes, of_file = dict(changed.rows["file"].value_counts().iter_rows()), new.rows.partition_by("file", as_dict=True)
    whole = []
    for name in sorted({*new.rows["file"].unique(), *new.rejects["file"].unique()} - {*replaced.rows["file"].unique()}):
        rows = of_file.get((name,), new.rows.clear())
        if 2 * len(rows) >= sizes.get(name, 0):
            whole.append(name)
            loads.append(Load(name, rows, new.rejects.filter(file=name), len(rows)))
    grown, rejects = (each.filter(~file.is_in(whole)) for each in (new.rows, new.rejects))
    if len(rejects):  # which have no day to go by
        loads.append(Load(f"A run of rows in {rejects['file'][-1]}", grown.clear(), rejects, len(grown)))
    loads += [Load(name, rows, rejects.clear()) for name, rows in _by_day(grown, old.rows).items()]
    named: dict[str, Load] = {}  # stored rows are filed under their load's name, so each needs its own
    for load in loads:
        name = load.name
        while name in named:
            name += ", again"
        named[name] = replace(load, name=name)
    return list(named.values())


def _by_day(rows: pl.DataFrame, old: pl.DataFrame) -> dict[str, pl.DataFrame]:
    if rows.is_empty():
        return {}
    if (end := newest_time(old.lazy())) is None or not rows["time"].count():
        return {f"New rows of {rows['file'][-1]}": rows}
    day = pl.col("time").dt.date()
    dated = rows.with_columns(load=pl.when(day < end.date()).then(pl.lit(OLD_DAYS)).otherwise(day.cast(pl.String)))
    days = dated.partition_by("load", as_dict=True, include_key=False)
    return {f"{name} in {part['file'][-1]}": part for (name,), part in sorted(days.items())}
