"""Everything that a user waits for, beside an earlier release in the same run: commands, Python calls and HTTP.

python benchmarks/waits.py [small] [large] [--parts commands,python,http] [--beside REVISION] [--folder FOLDER]
python benchmarks/waits.py --runs PROJECT.yaml...

`small` and `large` are generated. With --runs, it times only a default run of each of your own projects. A folder of
your own keeps the trained homes for the next time.
"""

import argparse
import asyncio
import json
import statistics
import subprocess
import sys
import tempfile
import time
import timeit
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from generated import Shape, write_project
from http_waits import compare_servers
from releases import RELEASE_0_2_0, Release, unpacked

SIZES = {
    "small": Shape(users=2_000, items=1_500, rows=30_000),
    "large": Shape(users=20_000, items=100_000, rows=150_000),
}
PARTS = ("commands", "python", "http")
TURNS, CALLS = 3, 100

Pair = tuple[Release, Release]  # ours, and the earlier one


def heading(what: str, unit: str) -> None:
    print(f"\n| {what} | This release, {unit} | The earlier one | Times faster |\n|---|--:|--:|--:|")


def row(label: str, ours: float, theirs: float) -> None:
    print(f"| {label} | {ours:,.2f} | {theirs:,.2f} | {theirs / ours:.1f} |", flush=True)


def compare(label: str, releases: Pair, *words: object, turns: int = TURNS) -> None:
    """In turns, so that both meet the same state of the machine."""
    seconds = [[release.cpu_seconds(*words) for release in releases] for _ in range(turns)]
    row(label, *map(statistics.median, zip(*seconds, strict=True)))


def trained(label: str, releases: Pair, project: Path, champion: str, *options: str) -> Pair:
    if not all(release.home.exists() for release in releases):
        compare(label, releases, "run", project, *options, turns=1)
    for release in releases:
        release.promote(project, champion)
    return releases


def commands(releases: Pair, project: Path) -> None:
    folder, only_ease = project.parent, ("--models", "ease")
    (folder / "pairs.csv").write_text("user,item\n1,2\n")
    (folder / "gone.csv").write_text("user\n3\n")
    with_ease = tuple(replace(each, home=each.home.with_name(f"{each.home.name}-ease")) for each in releases)
    trained("`run --models ease`", with_ease, project, "ease", *only_ease)
    for champion, pair, options in (("EASE", with_ease, only_ease), ("the blend", releases, ())):
        compare(f"An unchanged night, with {champion}", pair, "run", project, *options)
        compare(f"`recommend` for one user, with {champion}", pair, "recommend", project, "--user", 1)
    compare("`recommend` for everyone", releases, "recommend", project, "--out", folder / "lists.parquet", turns=1)
    compare("`predict`", releases, "predict", project, "--pairs", folder / "pairs.csv")
    compare("`similar`", releases, "similar", project, "--item", 1)
    compare("`refresh`", releases, "refresh", project, turns=1)
    compare("`versions`", releases, "versions", project)
    compare("`promote`", with_ease, "promote", project, "--auto", turns=1)
    compare("`sql`", releases, "sql", project, "SELECT count(*) FROM interactions")
    compare("`forget`", with_ease, "forget", project, "--users", folder / "gone.csv", turns=1)
    compare("`--help`", releases, "--help")
    with tempfile.TemporaryDirectory() as scratch:
        files = folder / "log.csv", folder / "items.csv"
        row("`init`", *(each.cpu_seconds("init", *files, "--out", Path(scratch, each.home.name)) for each in releases))


def python_calls() -> dict[str, float]:
    """Milliseconds. Runs in a process of its own, with either release."""

    def milliseconds(call: Callable[[str], object], count: int) -> float:
        asked = map(str, range(count))
        return 1000 * statistics.median(timeit.repeat(lambda: call(next(asked)), number=1, repeat=count))

    started = time.perf_counter()
    from thawline.serving import load

    model = load("generated")
    model.recommend(["0"])
    return {
        "`load`, with its imports and first answer": 1000 * (time.perf_counter() - started),
        "`recommend`, one user": milliseconds(lambda user: model.recommend([user]), CALLS),
        "`recommend`, 1,000 users": milliseconds(lambda _: model.recommend([str(n) for n in range(1_000)]), 1),
        "`predict`, one pair": milliseconds(lambda user: model.predict([{"user": user, "item": "1"}]), CALLS),
        "`similar`, one item": milliseconds(lambda item: model.similar([item]), CALLS),
    }


def python(releases: Pair) -> None:
    ours, theirs = (
        json.loads(each.start(__file__, "--calls", program=sys.executable, stdout=subprocess.PIPE).communicate()[0])
        for each in releases
    )
    heading("In Python", "ms")
    for label in ours:
        row(label, ours[label], theirs[label])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("sizes", nargs="*", metavar="SIZE")
    parser.add_argument("--parts", default=",".join(PARTS))
    parser.add_argument("--runs", nargs="+", type=Path, metavar="PROJECT")
    parser.add_argument("--beside", default=RELEASE_0_2_0, help="a git revision")
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        root = (arguments.folder or Path(scratch)).resolve()
        source = unpacked(arguments.beside, root / "source")

        def releases_in(name: str) -> Pair:
            return Release(root / name / "ours"), Release(root / name / "theirs", source)

        if arguments.runs:
            heading("A default run", "CPU seconds")
            for project in arguments.runs:
                compare(name := project.resolve().parent.name, releases_in(name), "run", project, turns=1)
            return
        for size in arguments.sizes or SIZES:
            if not (project := root / size / "data" / "project.yaml").exists():
                write_project(project.parent, SIZES[size], has_times=True)
            print(f"\nGenerated: {SIZES[size]}.")
            heading("Command", "CPU seconds")
            releases = trained("A default `run`", releases_in(size), project, "blend")
            if "commands" in arguments.parts:
                commands(releases, project)
            if "python" in arguments.parts:
                python(releases)
            if "http" in arguments.parts:
                asyncio.run(compare_servers(*releases, SIZES[size]))


if __name__ == "__main__":
    if sys.argv[1:] == ["--calls"]:
        print(json.dumps(python_calls()))
    else:
        main()
