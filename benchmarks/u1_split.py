"""The rating models on ML-100K's `u1` split, on which three of them have published figures.

    python benchmarks/u1_split.py FOLDER

Its test rows are the first 20,000 of u.data. Every twentieth of the others says when to stop.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import polars as pl
from common import prepare

from thawline.models.base import Validation
from thawline.models.registry import MODELS
from thawline.warehouse.sources.raw import read_raw

TEST_ROWS = 20_000


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--models", nargs="+", default=["ridge", "agnn", "srmgcnn", "gcmc", "stargcn"])
    parser.add_argument("--seeds", type=int, default=3)
    arguments, place = parser.parse_args(), pl.col("index")
    part = pl.when(place < TEST_ROWS).then(pl.lit("test")).when(place % 20 == 0).then(pl.lit("validation"))
    parts = read_raw(arguments.folder / "u.data", ["user", "item", "rating", "time"]).with_row_index()
    parts = parts.select("user", "item", part=part.otherwise(pl.lit("train")))

    data = prepare("ml-100k", arguments.folder)
    rows = data.split.rows.drop("part").join(parts, on=["user", "item"], maintain_order="left")
    rows = rows.with_columns(
        pl.col("part").cast(data.split.rows.schema["part"]),
        **{f"new_{side}": ~(pl.col("part") == "train").any().over(side) for side in ("user", "item")},
    )
    data = replace(
        data, split=replace(data.split, scan=rows.lazy(), settings=replace(data.split.settings, kind="clicks"))
    )
    validation = Validation(data.quick_validation.only("warm").selection_score)
    for name in arguments.models:
        seeds = [{"seed": seed} for seed in range(arguments.seeds)] if MODELS[name].is_network else [{}]
        started, configs = time.process_time(), [MODELS[name](**seed) for seed in seeds]
        scorers = (config.fit(data.dataset(config), validation) for config in configs)
        errors = pl.Series([data.test.only("all").evaluate(each).slices["all"].figures["rmse"] for each in scorers])
        seconds = (time.process_time() - started) / len(errors)
        print(f"{name}: RMSE {errors.mean():.3f} ± {errors.std() or 0:.3f}, {seconds:.0f} CPU s a fit", flush=True)


if __name__ == "__main__":
    main()
