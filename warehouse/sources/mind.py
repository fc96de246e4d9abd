"""MIND, Microsoft's news data set: what each user was shown, what they clicked, and what they had read before."""

import json
from pathlib import Path

import polars as pl

from thawline.warehouse.errors import UserError
from thawline.warehouse.sources.base import RawData
from thawline.warehouse.sources.raw import read_unquoted

_BEHAVIOURS, _NEWS = "behaviors.tsv", "news.tsv"
_LOG_COLUMNS = ("impression", "user", "time", "history", "shown")
_NEWS_COLUMNS = ("item", "category", "subcategory", "title", "abstract", "url", "title_entities", "abstract_entities")
_TIME_FORMAT = "%m/%d/%Y %I:%M:%S %p"


class _Folders(RawData):
    def find(self, folder: Path) -> dict[str, Path]:
        """The files of every part, such as train and dev, by their path within `folder`."""
        places = [folder, *sorted(folder.iterdir())] if folder.is_dir() else []
        parts = [place for place in places if any((place / name).is_file() for name in self.required)]
        for part in parts or [folder]:
            if missing := [name for name in self.required if not (part / name).is_file()]:
                raise UserError(f"{part} lacks {', '.join(missing)}. {self._advice()}")
        paths = [part / name for part in parts for name in self.required]
        return {path.relative_to(folder).as_posix(): path for path in paths}


RAW = _Folders(title="MIND", required=(_BEHAVIOURS, _NEWS), by_hand="https://msnews.github.io")


def prepare(folder: Path, out: Path) -> None:
    files = RAW.find(folder)
    log = pl.concat(
        _log(path, name.removesuffix(_BEHAVIOURS)) for name, path in files.items() if path.name == _BEHAVIOURS
    )
    _impressions(log).sink_parquet(out / "impressions.parquet")
    shown = pl.scan_parquet(out / "impressions.parquet", glob=False, hive_partitioning=False)
    clicks = shown.filter(clicked=1).select("user", "item", "time").collect()
    if clicks.is_empty():
        raise UserError(f"No impression in {folder} has a click. MIND's test part has no labels: add train or dev.")
    pl.concat([_history(log, clicks), clicks]).sort("time", "user", "item").write_parquet(out / "interactions.parquet")
    published = shown.group_by("item").agg(published=pl.col("time").min()).collect(engine="streaming")
    news = pl.concat(_news(path) for path in files.values() if path.name == _NEWS)
    if not published["item"].is_in(news["item"].implode()).any():
        raise UserError(f"{_NEWS} in {folder} lists none of the articles that were shown. Unpack the file again.")
    items = news.unique("item", keep="first", maintain_order=True).join(published, on="item", how="left")
    items.select(pl.exclude("entities"), "entities").sort("item").write_parquet(out / "items.parquet")


def _log(path: Path, part: str) -> pl.DataFrame:
    rows = read_unquoted(path, _LOG_COLUMNS)
    time = rows["time"].str.to_datetime(_TIME_FORMAT, time_unit="us", time_zone="UTC", strict=False)
    if (wrong := time.is_null() | rows["user"].is_null() | rows["impression"].is_null()).any():
        raise UserError(
            f"{path}, row {wrong.arg_true()[0] + 1}: expected an impression, a user and a time such as "
            "11/15/2019 8:55:22 AM, separated by tabs. Unpack the file again."
        )
    # Each part numbers its impressions from 1.
    return rows.with_columns(time, impression=part + pl.col("impression"))


def _impressions(log: pl.DataFrame) -> pl.LazyFrame:
    """Entries are `N123-1` or `N123-0`. Those of the test part have no label, and are left out."""
    entries = log.lazy().select("impression", "user", "time", pl.col("shown").str.extract_all(r"\S+-[01]\b"))
    entry = pl.col("shown")
    return (
        entries.explode("shown")
        .drop_nulls("shown")
        .select("impression", "user", entry.str.head(-2).alias("item"), "time", clicked=entry.str.tail(1).cast(pl.Int8))
    )


def _history(log: pl.DataFrame, clicks: pl.DataFrame) -> pl.DataFrame:
    """History has an order but no times, so each user's runs a second apart up to the log's first impression."""
    lists = log.sort("time", "impression").unique(["user", "history"], keep="first", maintain_order=True)
    entries = lists.select("user", shown_at="time", item=pl.col("history").str.extract_all(r"\S+")).explode("item")
    entries = entries.drop_nulls("item").unique(["user", "item"], keep="first", maintain_order=True)
    # A later history may repeat a click that the log has with its true time. Backdating it would leak the future.
    first_clicks = clicks.group_by("user", "item").agg(clicked_at=pl.col("time").min())
    entries = entries.join(first_clicks, on=["user", "item"], how="left", maintain_order="left")
    entries = entries.filter(pl.col("clicked_at").is_null() | (pl.col("clicked_at") >= pl.col("shown_at")))
    steps_back = pl.int_range(pl.len(), 0, -1).over("user")
    start = pl.lit(log["time"].min(), log.schema["time"])
    return entries.select("user", "item", time=start - pl.duration(seconds=steps_back))


def _news(path: Path) -> pl.DataFrame:
    rows = read_unquoted(path, _NEWS_COLUMNS).drop_nulls("item")
    entities = [_entity_ids(cells) for cells in rows.select("title_entities", "abstract_entities").iter_rows()]
    return rows.select(_NEWS_COLUMNS[:5]).with_columns(entities=pl.Series(entities, dtype=pl.String))


def _entity_ids(cells: tuple[str | None, ...]) -> str | None:
    try:
        ids = dict.fromkeys(each["WikidataId"] for cell in cells for each in json.loads(cell or "[]"))
        return "|".join(ids) or None
    except (ValueError, TypeError, KeyError):
        return None
