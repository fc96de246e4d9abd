"""Which rows train a model, which choose among models, and which judge the choice."""

import re
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated, Literal, Self

import duckdb
import numpy as np
import polars as pl

from thawline.warehouse.dataset import SIDES, Array
from thawline.warehouse.errors import UserError
from thawline.warehouse.settings import Bounds, Settings, parse_span
from thawline.warehouse.sql import connect, evaluate, quote_name, quote_text, read_parquet
from thawline.warehouse.state.trends import NEWEST_USERS, latest_time
from thawline.warehouse.tables import EVENT_COLUMNS, EVENTS, among, distinct

Part = Literal["train", "validation", "test"]
Kind = Literal["mixed", "time", "last", "clicks", "users", "items"]
PARTS: tuple[Part, ...] = ("train", "validation", "test")

_DEFAULT_RATIOS: dict[Kind, tuple[float, float, float]] = {
    "mixed": (8, 1, 1),
    "time": (8, 1, 1),
    "clicks": (6, 2, 2),
    "users": (8, 0, 2),
    "items": (8, 0, 2),
}
# A robot has more than so many rows, so many times a busy user's, and such a share of the log.
ROBOT_ROWS, ROBOT_TIMES, ROBOT_SHARE = 1_000, 50, 0.05
BORROWED_FOR_VALIDATION = 0.125  # of the training share, when the ratios give validation none


@dataclass(frozen=True, kw_only=True)
class SplitSettings(Settings):
    kind: Kind | None = None  # default: time when the log has times, else mixed
    seed: int = 0
    ratios: tuple[float, float, float] | None = None  # train : validation : test
    new: Annotated[float, Bounds(ge=0, lt=1)] = 0.1  # mixed: the share of users, and of items, held out whole
    test: str | None = None  # time: the newest share (0.1) or span (1d); validation gets as much before it

    def __post_init__(self) -> None:
        if self.ratios and (self.ratios[0] <= 0 or self.ratios[1] < 0 or self.ratios[2] <= 0):
            raise ValueError("ratios need a training share and a test share above 0")
        if self.kind == "last" and self.ratios:
            raise ValueError("kind: last holds out each user's last two steps, and takes no ratios")
        if self.test and not self.span and not (re.fullmatch(r"0?\.\d+", self.test) and 0 < float(self.test) < 0.5):
            raise ValueError("test must be a share under 0.5, or a span such as 1d")

    @property
    def span(self) -> timedelta | None:
        return parse_span(self.test) if self.test and self.test[-1].isalpha() else None

    def kind_for(self, has_times: bool) -> Kind:
        return self.kind or ("time" if has_times else "mixed")

    def shares(self, kind: Kind) -> tuple[float, float]:
        """Of validation and of test."""
        if kind == "time" and self.test:
            return float(self.test), float(self.test)
        ratios = self.ratios or _DEFAULT_RATIOS[kind]
        train, validation, test = (ratio / sum(ratios) for ratio in ratios)
        return validation or train * BORROWED_FOR_VALIDATION, test


@dataclass(frozen=True)
class Split:
    scan: pl.LazyFrame  # the log, with `part`, `new_user` and `new_item`
    settings: SplitSettings

    @property
    def rows(self) -> pl.DataFrame:
        """All at once, which a large log has no room for."""
        return self.scan.collect()

    @cached_property
    def kind(self) -> Kind:
        return self.settings.kind_for(self.scan.select(pl.col("time").count()).collect(engine="streaming").item() > 0)

    def part(self, name: Part) -> pl.DataFrame:
        return self.scan.filter(pl.col("part") == name).collect(engine="streaming")

    @cached_property
    def trained_items(self) -> pl.Series:
        """The items that have a training row, in no order."""
        return distinct(self.scan.filter(pl.col("part") == "train"), "item")

    @cached_property
    def exempt_items(self) -> pl.Series:
        """The items that the hash selects, but whose share of the log is too large to hold out whole. Sorted.

        This is the only input to a split by hash that depends on other rows, so it can change between runs.
        """
        return self._select_by_hash(self.trained_items, "item").sort()

    def launches(self, items: pl.Series) -> pl.Series:
        """Those of the items that are held out whole. A hash decides, so it tells nothing of their clicks."""
        selected = self._select_by_hash(items, "item")
        return selected.filter(~selected.is_in(self.exempt_items.implode()))

    def find_reassigned_items(self, earlier_trained_items: pl.Series) -> pl.Series:
        """Return the items that are exempt in only one of this split and an earlier one with the same settings."""
        earlier_exempt_items = self._select_by_hash(earlier_trained_items, "item")
        either = pl.concat([earlier_exempt_items, self.exempt_items])
        return either.filter(either.is_unique())

    def compute_traffic_weights(self, pairs: pl.DataFrame, part: Part) -> Array:
        """Return, for each held-out (`user`, `item`) pair, the probability that one period of traffic contains it.

        `mixed` puts a fraction of most pairs in `part`, but every pair of a user or item that is held out whole. Those
        get that fraction as their weight. All other pairs get 1.
        """
        if self.kind != "mixed":
            return np.ones(len(pairs))
        users, items = self._select_by_hash(pairs["user"].unique(), "user"), self.launches(pairs["item"].unique())
        is_held_out_whole = pairs.select(among("user", users) | among("item", items)).to_series().to_numpy()
        validation_fraction, test_fraction = self.settings.shares("mixed")
        return np.asarray(np.where(is_held_out_whole, test_fraction if part == "test" else validation_fraction, 1.0))

    def _select_by_hash(self, ids: pl.Series, side: str) -> pl.Series:
        kind = self.kind
        if kind not in ("mixed", f"{side}s"):
            return ids.clear()
        held_out = self.settings.new if kind == "mixed" else sum(self.settings.shares(kind))
        return ids.filter(draw(ids.to_frame(side), (side,), f"{self.settings.seed} {side}") < held_out)

    @classmethod
    def make(cls, interactions: pl.DataFrame, settings: SplitSettings) -> Self:
        with TemporaryDirectory(prefix="thawline-") as scratch:
            log, split = Path(scratch, "log.parquet"), Path(scratch, "split.parquet")
            interactions.select(EVENTS).write_parquet(log)
            write_split(log, split, settings)
            return cls(cls.read(split, settings).rows.lazy(), settings)

    @classmethod
    def read(cls, path: Path, settings: SplitSettings) -> Self:
        """The rows stay on disk."""
        return cls(pl.scan_parquet(path, glob=False), settings)


@dataclass(frozen=True)
class SplitCounts:
    parts: dict[str, int]  # rows
    new: dict[str, int]  # users and items with no training row
    rows_of_each: dict[str, Array]  # of the users, and of the items, in no order
    robots: pl.DataFrame  # user, rows, kept


def write_split(log: Path, out: Path, settings: SplitSettings) -> SplitCounts:
    """From one Parquet table to another, within DuckDB's memory limit."""
    with connect() as connection:
        columns = [
            name for name in (*EVENT_COLUMNS, "session") if name in connection.sql(f"FROM {read_parquet([log])}")
        ]
        robots = _cap_robots(connection, f"(SELECT {', '.join(columns)} FROM {read_parquet([log])})")
        has_times = bool(_value(connection, "SELECT count(time) FROM log WHERE weight > 0"))
        kind = settings.kind_for(has_times)
        if kind in ("time", "last") and not has_times:
            raise UserError(f"split.kind: {kind} needs interactions.time, the column that holds the times.")
        if kind != "time" and settings.test is not None:
            raise UserError(f"split.test belongs to the time split. For '{kind}', remove it or set split.ratios.")

        if kind == "time":
            placed = _by_time(connection, settings)
        else:
            placed = _BY_LAST_STEPS if kind == "last" else _by_hash(settings, kind)
        connection.execute(f"CREATE TEMP TABLE placed AS FROM {placed}")
        for side in SIDES:
            connection.execute(
                f"""CREATE TEMP TABLE {side}s AS
                SELECT "{side}" AS id, count(*) AS size, bool_or(place = 0 AND weight > 0) AS is_trained
                FROM placed GROUP BY id; CREATE VIEW new_{side}s AS SELECT id FROM {side}s WHERE NOT is_trained"""
            )
        connection.execute(
            f"""COPY (
                SELECT * EXCLUDE place, {list(PARTS)}[place + 1] AS part,
                    "user" IN (FROM new_users) AS new_user, item IN (FROM new_items) AS new_item
                FROM placed ORDER BY {", ".join(f'"{name}" NULLS FIRST' for name in columns)}
            ) TO {quote_text(str(out))} (FORMAT parquet, COMPRESSION zstd, USE_TMP_FILE false)"""
        )
        rows = dict(connection.sql("SELECT place, count(*) FROM placed GROUP BY place").fetchall())
        new = {f"new_{side}s": _value(connection, f"SELECT count(*) FROM new_{side}s") for side in SIDES}
        sizes = {f"{side}s": connection.sql(f"SELECT size FROM {side}s").fetchnumpy()["size"] for side in SIDES}
    return SplitCounts({part: rows.get(place, 0) for place, part in enumerate(PARTS)}, new, sizes, robots)


def _cap_robots(connection: duckdb.DuckDBPyConnection, rows: str) -> pl.DataFrame:
    """Makes the view `log`. A user who dwarfs all others would own the trends, and the periods of a split by time."""
    connection.execute(
        f"""CREATE TEMP TABLE robots AS
        WITH sizes AS (SELECT "user", count(*) AS rows FROM {rows} GROUP BY "user"),
            usual AS (SELECT quantile_disc(rows, 0.95) AS kept, sum(rows) AS total FROM sizes)
        SELECT "user", rows, kept FROM sizes, usual
        WHERE rows > greatest({ROBOT_ROWS}, {ROBOT_TIMES} * kept, {ROBOT_SHARE} * total) ORDER BY ALL"""
    )
    robots = pl.DataFrame(connection.sql("FROM robots").pl())
    sampled = f"""(
        FROM {rows} ANTI JOIN robots USING ("user") UNION ALL BY NAME
        SELECT * EXCLUDE (rows, kept) FROM {rows} JOIN robots USING ("user")
        QUALIFY row_number() OVER (PARTITION BY "user" ORDER BY {_draw(("item", "time"), "robot")}) <= kept)"""
    connection.execute(f"CREATE VIEW log AS FROM {sampled if len(robots) else rows}")
    return robots


def draw(rows: pl.DataFrame, by: tuple[str, ...], salt: str) -> pl.Series:
    """A number in [0, 1) for each row that depends only on its IDs, so it is the same every night."""
    return evaluate(_draw(by, salt), rows.select(by))


def _draw(by: tuple[str, ...], salt: str) -> str:
    return f"(md5_number_lower(concat_ws(chr(31), {quote_text(salt)}, {', '.join(map(quote_name, by))})) >> 11) / 2^53"


def _by_hash(settings: SplitSettings, kind: Kind) -> str:
    """SQL for the log, with each row's place in PARTS."""

    def placed(rows: str, by: tuple[str, ...], validation: float, test: float, name: str = "place") -> str:
        drawn = f"SELECT *, {_draw(by, f'{settings.seed} ' + ' '.join(by))} AS lot FROM {rows}"
        place = f"(lot < {test:.17e})::TINYINT + (lot < {test + validation:.17e})::TINYINT"
        return f"(SELECT * EXCLUDE lot, {place} AS {name} FROM ({drawn}))"

    validation, test = settings.shares(kind)
    if kind != "mixed":
        return placed("log", {"clicks": SIDES, "users": ("user",), "items": ("item",)}[kind], validation, test)
    fraction = settings.new / 2  # of the users and items, for each of validation and test
    # An item with more than this fraction of the rows would dominate its part, so only its pairs are split.
    eligible_items = (
        f"(SELECT item FROM log GROUP BY item HAVING count(*) <= {fraction:.17e} * (SELECT count(*) FROM log))"
    )
    users = placed('(SELECT DISTINCT "user" FROM log)', ("user",), fraction, fraction, "of_user")
    items = placed(eligible_items, ("item",), fraction, fraction, "of_item")
    return f"""(
        SELECT * EXCLUDE (of_user, of_item) REPLACE (coalesce(nullif(greatest(of_user, of_item), 0), place) AS place)
        FROM {placed("log", SIDES, validation, test)} JOIN {users} USING ("user") LEFT JOIN {items} USING (item))"""


# As `_by_hash`. A step is one instant of a user's, so a basket is held out whole. Two steps or fewer all train.
_BY_LAST_STEPS = """(
    WITH steps AS (
        SELECT "user", max(time, 3) AS last FROM (SELECT DISTINCT "user", time FROM log WHERE weight > 0) GROUP BY ALL
    )
    SELECT log.*, if(len(last) = 3, (time >= last[2])::TINYINT + (time >= last[1])::TINYINT, 0) AS place
    FROM log LEFT JOIN steps USING ("user"))"""


def _by_time(connection: duckdb.DuckDBPyConnection, settings: SplitSettings) -> str:
    """As `_by_hash`. Rows of one instant stay together, so a basket is never half known."""
    connection.execute("CREATE VIEW times AS SELECT epoch_us(time) AS instant FROM log WHERE weight > 0")
    count, first, last = connection.sql("SELECT count(*), min(instant), max(instant) FROM times").fetchall()[0]

    def last_before(share: float, up_to: int) -> int:
        """The latest time that is earlier than the one at this share of the rows, or the first if there is none."""
        at = f"SELECT instant FROM times ORDER BY instant LIMIT 1 OFFSET {min(round(count * share), count - 1)}"
        earlier = f"FROM times WHERE instant < least(({at}), {up_to})"
        return _value(connection, f"SELECT coalesce(max(instant), {first}) {earlier}")

    if settings.span:
        span = settings.span // timedelta(microseconds=1)
        newest = 'SELECT epoch_us(max(time)) AS instant FROM log WHERE weight > 0 GROUP BY "user" ORDER BY 1 DESC'
        now = int(latest_time(connection.sql(newest).limit(NEWEST_USERS).pl()["instant"].to_numpy()))
        last_trained, last_validated = now - 2 * span, now - span
    else:
        validation, test = settings.shares("time")
        last_validated = last_before(1 - test, last)
        last_trained = last_before(1 - test - validation, last_validated)
    place = f"(epoch_us(time) > {last_trained})::TINYINT + (epoch_us(time) > {last_validated})::TINYINT"
    return f"(SELECT *, {place} AS place FROM log)"


def _value(connection: duckdb.DuckDBPyConnection, query: str) -> int:
    return int(connection.sql(query).fetchall()[0][0])
