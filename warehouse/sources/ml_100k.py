"""MovieLens 100K, with the directors, writers, stars and countries that the AGNN authors collected."""

from pathlib import Path

import polars as pl

from thawline.warehouse.sources.base import RawData
from thawline.warehouse.sources.raw import read_raw

_AGNN = "https://raw.githubusercontent.com/lylbaidu/AGNN/10567ecbcd43877cb988ab98111561ea480bd26b/ml100k/source_data"
# In the order of the flags in u.item, after the one for "unknown".
_GENRES = (
    "Action|Adventure|Animation|Children's|Comedy|Crime|Documentary|Drama|Fantasy|Film-Noir|Horror|Musical|Mystery|"
    "Romance|Sci-Fi|Thriller|War|Western"
)
_CREDITS = ("directors", "writers", "stars", "countries")

RAW = RawData(
    title="MovieLens 100K",
    required=("u.data", "u.user", "u.item"),
    optional=("item_content.dat",),
    downloads={
        "https://files.grouplens.org/datasets/movielens/ml-100k.zip": "md5:0e33842e24a9c977be4e0107933c0723",
        f"{_AGNN}/item_content.dat": "sha256:510f86068111fc3badfb295635942467f2e8f133d5a655cd90567cb9e42ea9ae",
    },
)


def prepare(folder: Path, out: Path) -> None:
    files = RAW.find(folder)
    ratings = read_raw(files["u.data"], ["user", "item", "rating", "time"])
    ratings.drop("time").write_parquet(out / "interactions.parquet")
    users = read_raw(files["u.user"], ["user", "age", "gender", "occupation", "zip"], separator="|")
    users.drop("zip").write_parquet(out / "users.parquet")
    films = _films(files["u.item"])
    if content := files.get("item_content.dat"):
        films = films.join(_credits(content), on="item", how="left", maintain_order="left")
    else:
        films = films.with_columns(pl.lit(None, pl.List(pl.String)).alias(name) for name in _CREDITS)
    films.write_parquet(out / "items.parquet")


def _films(path: Path) -> pl.DataFrame:
    flags = {f"genre_{index}": genre for index, genre in enumerate(_GENRES.split("|"))}
    names = ["item", "title", "released", "video", "url", "no_genre", *flags]
    genres = pl.concat_list(pl.when(pl.col(flag) == "1").then(pl.lit(genre)) for flag, genre in flags.items())
    return read_raw(path, names, separator="|", encoding="latin-1").select(
        "item", "title", year=pl.col("released").str.extract(r"(\d{4})$"), genres=genres.list.drop_nulls()
    )


def _credits(path: Path) -> pl.DataFrame:
    content = read_raw(path, ["item", *_CREDITS, "plot"])
    return content.select("item", pl.col(_CREDITS).str.split("#").list.filter(pl.element() != "None"))
