"""Consecutive daily files through the real job, with no human step. Every sixth night's file is damaged.

python benchmarks/nights.py shop|deskdrop|supermarket [--data FOLDER] [--nights 60] [--models popularity]

`shop` is generated. FOLDER has a subfolder for each data set. With --sensitivity it counts how often
a file is set aside when only a share of it is damaged. With --ingest it times reading one more file against all.
"""

import argparse
import os
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import date
from pathlib import Path

import dagster as dg
import numpy as np
import polars as pl

from thawline.assets.progress import console
from thawline.assets.project.loading import load_project
from thawline.assets.steps import inputs, log
from thawline.assets.steps.checks import Night
from thawline.assets.workspace import Workspace
from thawline.pipelines.failures import failures_in
from thawline.pipelines.run import run_project
from thawline.serving.registry.series import LiveSeries
from thawline.serving.registry.versions import Registry
from thawline.warehouse.init.proposal import propose_project
from thawline.warehouse.origins.local import SECONDS_TO_SETTLE
from thawline.warehouse.sources.demo import generate_shop, write_shop

# A real team's logs go after 30 days. These nights are seconds apart, so they go at once.
KEEP = ["keep.versions=3", "keep.days=0.0001"]
NIGHTS_A_DAMAGE, FEWEST_ROWS = 6, 100  # a damage waits for a day with so many rows


@dataclass(frozen=True)
class Export:
    days: dict[date, pl.DataFrame]
    user: str
    item: str
    time: str
    side_files: list[Path]


def open_export(name: str, data: Path, folder: Path, nights: int) -> Export:
    if name == "shop":
        shop = generate_shop(days=nights + 30)
        write_shop(shop, folder)
        rows, day = shop.orders.drop("day"), pl.col("ordered_at").dt.date()
        roles = "customer_id", "sku", "ordered_at", [folder / "customers.csv", folder / "catalogue.csv"]
    elif name == "deskdrop":
        rows = pl.read_csv(data / "deskdrop/users_interactions.csv", infer_schema=False)
        day = pl.from_epoch(pl.col("timestamp").cast(int)).dt.date()
        rows = rows.filter(day <= pl.date(2016, 12, 1) + pl.duration(days=nights))  # over the turn of the year
        roles = "personId", "contentId", "timestamp", [data / "deskdrop/titles.csv"]
    else:
        rows = pl.read_parquet(data / "supermarket/transactions.parquet")
        day = pl.col("transaction_timestamp").cast(str).str.head(10).str.to_date()
        roles = "household_id", "product_id", "transaction_timestamp", [data / "grocery/products.csv"]
    days = rows.with_columns(day=day).partition_by("day", as_dict=True, include_key=False)
    return Export({day: part for (day,), part in sorted(days.items())}, *roles)


def on_share(rows: pl.DataFrame, share: float, column: str, damaged: pl.Expr) -> bytes:
    is_hit = pl.Series(np.random.default_rng(0).random(len(rows)) < share)
    rows = rows.with_columns(pl.col(column).cast(str))
    return (
        pl.concat([rows.filter(~is_hit), rows.filter(is_hit).with_columns(damaged.alias(column))]).write_csv().encode()
    )


def damages(export: Export, share: float = 1.0) -> dict[str, Callable[[pl.DataFrame], bytes]]:
    user, item, when = export.user, export.item, export.time
    return {
        "items shuffled": lambda rows: on_share(rows, share, item, pl.col(item).shuffle(seed=0)),
        "times unreadable": lambda rows: on_share(rows, share, when, pl.lit("#VALUE!")),
        "users written with .0": lambda rows: on_share(rows, share, user, pl.col(user) + ".0"),
        "items given a prefix": lambda rows: on_share(rows, share, item, "sku-" + pl.col(item)),
        "half the users missing": lambda rows: on_share(rows, share / 2, user, pl.lit(None, str)),
        "users and items swapped": lambda rows: rows.rename({user: item, item: user}).write_csv().encode(),
        "written twice": lambda rows: pl.concat([rows, rows]).write_csv().encode(),
        "a column missing": lambda rows: rows.drop(item).write_csv().encode(),
        "a quote not closed": lambda rows: rows.write_csv().replace("\n", '\n"', 1).encode(),
        "saved as UTF-16": lambda rows: rows.write_csv().encode("utf-16"),
    }


def deliver(folder: Path, day: date, content: pl.DataFrame | bytes) -> Path:
    path = folder / "log" / f"{day}.csv"
    path.parent.mkdir(exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.write_csv().encode())
    return path


def replay(export: Export, project: Path, days: list[date], models: list[str]) -> None:
    def night(day: date) -> tuple[str, str, bool]:
        """Its failure, its warning, and whether the day's file is in the log that models and servers get."""
        loaded = load_project(project, KEEP, models)
        result = run_project(loaded)
        checks = (each for each in result.get_asset_check_evaluations() if each.severity == dg.AssetCheckSeverity.WARN)
        warnings = [
            str(each.metadata["finding"].value) for each in checks if not each.passed and each.check_name != "loads"
        ]
        rows = pl.scan_parquet(Workspace(loaded, "").warehouse.require("interactions").path())
        is_learned = not rows.filter(file=f"{day}.csv").head(1).collect().is_empty()
        is_learned &= any(event.asset_key.path[-1] == "champion" for event in result.get_asset_materialization_events())
        return " ".join(each.message for each in failures_in(result.all_events)), " ".join(warnings), is_learned

    assert not night(days[0])[0]
    waiting, ordinary, damaged, due = list(damages(export).items()), [], [], 1
    for number, day in enumerate(days[1:], start=1):
        rows, started = export.days[day], time.perf_counter()
        is_damaged = number >= due and len(rows) >= FEWEST_ROWS and bool(waiting)
        kind, damage = waiting.pop(0) if is_damaged else ("", lambda rows: rows)
        due += NIGHTS_A_DAMAGE * is_damaged
        deliver(project.parent, day, damage(rows))
        failure, warning, is_learned = night(day)
        (damaged if is_damaged else ordinary).append((bool(failure), bool(warning), is_learned))
        outcome = f"{'learned' if is_learned else 'not learned'}. {failure[:170]} {warning[:170]}"
        print(f"{day} {len(rows):>5} rows {time.perf_counter() - started:3.0f} s  {kind or '-'}: {outcome}", flush=True)
    for label, outcomes in (("ordinary nights", ordinary), ("damaged loads", damaged)):
        failed, warned, learned = np.reshape(outcomes, (-1, 3)).sum(axis=0)
        print(f"{len(outcomes)} {label}: {failed} exited with an error, {warned} warned, {learned} were learned.")
    values = [each.value for each in LiveSeries(Registry(load_project(project).name)).nights()]
    size = sum({path.stat().st_ino: path.stat().st_size for path in (project.parent / "home").rglob("*")}.values())
    print(f"Live quality: {np.mean(values):.3f} over {len(values)} nights. The home holds {size / 1e6:.0f} MB.")


def sensitivity(export: Export, project: Path, days: list[date]) -> None:
    run_project(load_project(project, KEEP, ["popularity"]))
    workspace, shares, caught, nights = Workspace(load_project(project), ""), (0.1, 0.25, 0.5, 0.75, 1.0), {}, 0
    for day in days[1:]:
        rows = export.days[day]
        nights += len(rows) >= FEWEST_ROWS
        for kind, share in ((kind, share) for kind in list(damages(export))[:4] for share in shares):
            if len(rows) >= FEWEST_ROWS:
                deliver(project.parent, day, damages(export, share)[kind](rows))
                log.build_loads(workspace)
                is_caught = bool(log.build_interactions(workspace)[0].facts["set_aside"])
                caught.setdefault(kind, dict.fromkeys(shares, 0))[share] += is_caught
        deliver(project.parent, day, rows)
        inputs.build_all(workspace)
        Night.of(workspace).become_the_baseline()
    print(f"Set aside, of {nights} files, when {', '.join(f'{share:.0%}' for share in shares)} of the rows have:")
    for kind, counts in caught.items():
        print(f"| {kind} | {' | '.join(map(str, counts.values()))} |")


def time_ingest(export: Export, project: Path, days: list[date]) -> None:
    def seconds(step: Callable[[Workspace], object], name: str) -> float:
        workspace, started = Workspace(load_project(project, [f"name={name}"]), ""), time.perf_counter()
        step(workspace)
        return time.perf_counter() - started

    time.sleep(SECONDS_TO_SETTLE)
    seconds(log.build_loads, "warm-up")
    count, whole = len(list(project.with_name("log").iterdir())), []
    for name in "abc":
        for digests in project.parent.glob("home/digests/*"):
            digests.unlink()
        whole.append(seconds(log.build_loads, name))
    added = []
    for day in days[1:]:
        deliver(project.parent, day, export.days[day])
        added.append(seconds(log.build_loads, "c"))
    first, more = np.median(whole), np.median(added)
    print(f"Reading {count} files: {first:.2f} s. Adding one: {more:.3f} s, or {more / first:.1%}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name", choices=["shop", "deskdrop", "supermarket"])
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--nights", type=int, default=60)
    parser.add_argument("--models", default="popularity")
    parser.add_argument("--sensitivity", action="store_true")
    parser.add_argument("--ingest", action="store_true")
    arguments, console.quiet = parser.parse_args(), True
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        os.environ["THAWLINE_HOME"] = str(folder / "home")
        export, project = (
            open_export(arguments.name, arguments.data.resolve(), folder, arguments.nights),
            folder / "nights.yaml",
        )
        days = list(export.days)[-arguments.nights - 1 :]
        files = [deliver(folder, day, rows) for day, rows in export.days.items() if day <= days[0]]
        project.write_text(propose_project([*files, *export.side_files], folder))
        if arguments.sensitivity:
            sensitivity(export, project, days)
        elif arguments.ingest:
            time_ingest(export, project, days)
        else:
            replay(export, project, days, arguments.models.split(","))


if __name__ == "__main__":
    main()
