"""Whether a load's rows are wrong: unreadable, repeated, respelled or shuffled. Its size is no sign of that."""

from datetime import datetime, timedelta

import polars as pl

from thawline.evaluation.checks.affinity import RECENT_SHARE, Affinity
from thawline.evaluation.checks.base import CheckSettings, period_of
from thawline.evaluation.checks.loads import OLD_DAYS, Load
from thawline.warehouse.dataset import SIDES, Side
from thawline.warehouse.storage.redaction import redact, redact_reject_reason
from thawline.warehouse.tables import EVENT_COLUMNS, GUEST, ROW_KEY, Tables, among

FEWEST_ROWS = 10  # or IDs, for a share of them to mean anything
RECENT_PERIODS = 14
LONGEST_PAUSE = timedelta(days=4)


class DamageFinder:
    """Give it loads in order: each is judged against the last good log, and the sound ones before it."""

    def __init__(self, tables: Tables, usual_rejects: float, settings: CheckSettings) -> None:
        """`tables` has that log and today's catalogue, and `usual_rejects` is the share of its rows that were."""
        self.tables, self.usual_rejects, self.settings = tables, usual_rejects, settings
        self._known = {side: tables.interactions[side].unique() for side in SIDES}
        self._end: datetime | None = tables.interactions.select(pl.col("time").max()).item()
        self._keys = _keys(tables.interactions)
        self._affinity, self._sound = Affinity(tables), list[pl.DataFrame]()

    def find(self, load: Load) -> str | None:
        """What is wrong with it, and the likely cause. It names no user, since it is kept in Dagster's logs."""
        problem = load.problem or self._rejected(load)
        if load.rows.is_empty():
            return problem
        for check in (self._anonymous, self._respelled, self._unknown, self._repeated, self._off_scale, self._shuffled):
            problem = problem or check(load)
        self._end = self._end and max(self._end, load.rows.select(pl.col("time").max()).item() or self._end)
        if not problem:
            self._known = {side: pl.concat([ids, load.rows[side]]).unique() for side, ids in self._known.items()}
            self._keys = pl.concat([self._keys, _keys(load.rows)])
            self._sound.append(load.rows.select(*EVENT_COLUMNS))
        return problem

    def _rejected(self, load: Load) -> str | None:
        count = len(load.rejects)
        share = count / max(count + load.peers, 1)
        if share <= max(self.settings.rejected, 2 * self.usual_rejects) or (count < FEWEST_ROWS and share <= 0.5):
            return None
        reason = load.rejects["reason"].mode().sort()[0]
        row = load.rejects.filter(reason=reason)["row"][0]
        problem = f"{count:,} of its {count + load.peers:,} rows cannot be used, mostly for: {reason}, as in row {row}"
        return redact(problem, redact_reject_reason(problem))

    def _anonymous(self, load: Load) -> str | None:
        """With a session, a row that lost its user is no reject, but a guest's."""
        is_guest, old = pl.col("user").str.starts_with(GUEST), self.tables.interactions
        count = load.rows.select(is_guest.sum()).item()
        if count < max(FEWEST_ROWS, len(load.rows) / 4):
            return None
        shares = old.group_by(period=period_of(old)).agg(share=is_guest.mean()).sort("period").tail(RECENT_PERIODS)
        usual = shares.select(pl.col("share").max()).item() or 0
        if count <= 3 * usual * len(load.rows):
            return None
        return f"{count:,} of its {len(load.rows):,} rows have no user, where at most {usual:.0%} usually have none"

    def _respelled(self, load: Load) -> str | None:
        for side in SIDES:
            ids, known = load.rows[side].unique(), self._known[side]
            unknown = ids.filter(~ids.is_in(known.implode()))
            count = int(_plain(unknown).is_in(_plain(known).implode()).sum()) if len(unknown) else 0
            if count >= max(min(3, len(ids)), len(ids) / 10):
                how = "with .0, leading zeros or another case, as a spreadsheet or pandas may leave them"
                return f"{count:,} of its {len(ids):,} {side}s are known ones written differently: {how}"
        return None

    def _unknown(self, load: Load) -> str | None:
        start = load.rows.select(pl.col("time").min()).item()
        if load.name.startswith(OLD_DAYS) or (start and self._end and start - self._end > LONGEST_PAUSE):
            return None  # an imported history has other users, and after a pause a feed has other items
        for side in SIDES:
            ids = load.rows[side].unique()
            count = int(ids.is_in(self._known[side].implode()).sum())
            usual = self._usually_known(side) if count <= len(ids) / 20 else 0
            if max(FEWEST_ROWS, 20 * count) <= len(ids) * usual:
                cause = "are IDs changed, or columns swapped?"
                return f"{count:,} of its {len(ids):,} {side}s are known, where {usual:.0%} usually are: {cause}"
        return None

    def _repeated(self, load: Load) -> str | None:
        if len(load.rows) < FEWEST_ROWS or (self.tables.schema.repeats and not load.rows["time"].count()):
            return None
        keys = _keys(load.rows)
        if keys.is_in(self._keys.implode()).mean() >= 0.95:  # type: ignore[operator]
            return "its rows were in the log already: was it delivered twice?"
        if keys.n_unique() / len(keys) <= 0.55 * self._keys.n_unique() / len(self._keys) and len(keys) >= 200:
            return f"only {keys.n_unique():,} of its {len(keys):,} rows are distinct: was it written twice?"
        return None

    def _off_scale(self, load: Load) -> str | None:
        old, ratings = self.tables.interactions["rating"], load.rows["rating"].drop_nulls()
        if not old.count() or len(ratings) < FEWEST_ROWS:
            return None
        low, high = old.quantile(0.001, "lower"), old.quantile(0.999, "higher")
        count = int((~ratings.is_between(low, high)).sum())
        if count <= len(ratings) / 2:
            return None
        return (
            f"{count:,} of its {len(ratings):,} ratings lie outside the usual {low:g} to {high:g}: is it another scale?"
        )

    def _shuffled(self, load: Load) -> str | None:
        past = self._affinity.tables.interactions.select(*EVENT_COLUMNS)
        if sum(map(len, self._sound)) > len(past) * RECENT_SHARE / 2:  # or staleness would pass for damage
            self._affinity, self._sound = Affinity(self.tables.with_rows(pl.concat([past, *self._sound]))), []
        fit = self._affinity.of(load.rows)
        if fit is None or fit.share >= self.settings.lift or fit.share + 3 * fit.error >= 1:
            return None
        limit = f"limit {self.settings.lift:.0%}"
        return f"its items fit their users {max(fit.share, 0):.0%} as well as usual ({limit}): is a column out of step?"

    def _usually_known(self, side: Side) -> float:
        """Of a recent period's IDs, the share that an earlier period had."""
        old = self.tables.interactions
        seen = old.select(side, period=period_of(old)).unique().with_columns(first=pl.col("period").min().over(side))
        recent = seen.filter(among("period", seen["period"].unique().sort()[1:].tail(RECENT_PERIODS)))
        return float(recent.select((pl.col("first") < pl.col("period")).mean()).item() or 0)


def _keys(rows: pl.DataFrame) -> pl.Series:
    return rows.select(pl.struct(*ROW_KEY, "weight").hash()).to_series()


def _plain(ids: pl.Series) -> pl.Series:
    return ids.str.to_lowercase().str.replace(r"\.0+$", "").str.strip_chars_start("0")
