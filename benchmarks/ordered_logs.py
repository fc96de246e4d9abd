"""Three public logs with an order, as projects.

python benchmarks/ordered_logs.py beauty|diginetica|grocery DATA FOLDER

DATA has a subfolder for each data set. Beauty and Diginetica give an order and no times, so their times are made up.
"""

import json
import sys
from collections.abc import Callable
from datetime import datetime
from pathlib import Path
from typing import Any

import polars as pl
import yaml

type Written = tuple[pl.DataFrame, dict[str, Any]]  # the log, and the project's own settings


def _in_order(lines: list[list[str]]) -> pl.DataFrame:
    rows = [(user, item, place - len(items)) for user, items in enumerate(lines) for place, item in enumerate(items)]
    return pl.DataFrame(rows, ["user", "item", "back"], orient="row")


def beauty(data: Path, folder: Path) -> Written:
    """Everyone's last review is on one day, and each earlier one a day before the next."""
    lines = [line.split()[1:] for line in (data / "amazon-beauty/Beauty.txt").read_text().splitlines()]
    tags = json.loads((data / "amazon-beauty/Beauty_item2attributes.json").read_text())
    items = pl.DataFrame({"item": list(tags), "tags": ["|".join(map(str, own)) for own in tags.values()]})
    items.write_csv(folder / "items.csv")
    log = _in_order(lines).select("user", "item", time=datetime(2015, 1, 1) + pl.duration(days="back"))
    return log, {"items": {"path": "items.csv", "id": "item", "lists": {"tags": "|"}}, "split": {"kind": "last"}}


def diginetica(data: Path, folder: Path) -> Written:
    """The training sessions, one a minute, as guests."""
    lines = [line.split() for line in (data / "diginetica/train_sessions.txt").read_text().splitlines()]
    time = datetime(2016, 1, 1) + pl.duration(minutes="user", seconds=20 * pl.col("back"))
    return _in_order(lines).select("item", user=None, session="user", time=time), {"repeats": True}


def grocery(data: Path, folder: Path) -> Written:
    """The Complete Journey's sample of 75,000 purchases."""
    roles = {"user": "household_id", "item": "product_id", "time": "transaction_timestamp", "session": "basket_id"}
    products = pl.read_csv(data / "grocery/products.csv", infer_schema=False)
    products.write_csv(folder / "items.csv")
    items = {"path": "items.csv", "id": "product_id", "attributes": products.drop("product_id").columns}
    log = pl.read_csv(data / "grocery/transactions.csv", infer_schema=False).select(**roles)
    return log, {"items": items, "repeats": True}


LOGS: dict[str, Callable[[Path, Path], Written]] = {each.__name__: each for each in (beauty, diginetica, grocery)}


def write_project(name: str, data: Path, folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    log, settings = LOGS[name](data, folder)
    log.write_csv(folder / "log.csv")
    interactions = {"path": "log.csv", **{column: column for column in log.columns}}
    (folder / "project.yaml").write_text(yaml.safe_dump({"name": name, "interactions": interactions, **settings}))
    return folder / "project.yaml"


if __name__ == "__main__":
    print(write_project(sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3])))
