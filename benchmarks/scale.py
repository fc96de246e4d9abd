"""Generates long-tailed data of a shape, and reports time, peak memory and ratios for each stage and against peers.

python benchmarks/scale.py dianping
python benchmarks/scale.py 100000,20000,2000000,50000 --parts stages,top-k

The stages are those of a default run. A folder of your own keeps each size's figures, so that it need not run again.
"""

import argparse
import asyncio
import json
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil
from generated import SHAPES, Shape, write_project
from releases import Release
from scale_peers import compare_ingest, compare_top_k
from servers import serving

from thawline.warehouse.storage.home import turn_off_telemetry

PARTS = ("stages", "ingest", "top-k")
GIB = 2**30

Spans = dict[str, tuple[float, float]]


def watched(work: Callable[[Path], Spans], project: Path) -> Spans:
    """Runs it in a process of its own. Returns each stage's seconds and peak GiB, mapped files included."""
    release = Release(project.with_name("home"))
    with release.start(__file__, "--work", work.__name__, project, program=sys.executable) as child:
        process, samples = psutil.Process(child.pid), []
        while child.poll() is None:
            samples.append((time.time(), process.memory_info().rss / GIB))
            time.sleep(0.05)
    if child.returncode:
        sys.exit("The run failed.")
    return {
        stage: (end - start, max(size for at, size in samples if start - 0.2 <= at <= end + 0.2))
        for stage, (start, end) in json.loads(project.with_name("spans.json").read_text()).items()
    }


def night(path: Path) -> Spans:
    """When each stage began and ended."""
    from thawline.assets.project.loading import load_project
    from thawline.pipelines.instance import open_instance
    from thawline.pipelines.process import tune_process
    from thawline.pipelines.run import report, run_project

    tune_process()
    started, project = time.time(), load_project(path)
    if report(project, str(path), result := run_project(project)):
        sys.exit(1)
    with open_instance() as instance:
        stats = instance.get_run_step_stats(result.run_id)
    spans = {each.step_key.removeprefix("generated__"): (each.start_time, each.end_time) for each in stats}
    return spans | {"raw files to a champion and the batch": (started, time.time())}


def blend_batch(path: Path) -> Spans:
    """Nothing, if the night chose the blend."""
    from thawline.assets.steps.live import follow_champion
    from thawline.pipelines.process import tune_process
    from thawline.serving.registry.versions import Registry

    tune_process()
    started, registry = time.time(), Registry("generated")
    registry.promote(registry.resolve(model="blend"), pin=True)
    follow_champion("generated", "benchmark")
    return {"promoting the blend, with its batch": (started, time.time())}


def loading(path: Path) -> Spans:
    from thawline.serving import load

    started = time.time()
    model = load("generated")
    model.recommend(["1"])
    return {"loading the blend, and one list": (started, time.time())}


async def servers_own_memory(project: Path) -> float:
    """GiB that no file backs, after some answers. The system can drop, and share, all the rest."""
    async with serving(Release(project.with_name("home")), "--workers", 1, is_copied=False) as server:
        async with server.connected() as connection:
            for user in range(200):
                await connection.milliseconds("/recommend", {"users": [str(user)]})
        sizes = (each.memory_info() for each in (server.process, *server.process.children()))
        return sum(size.rss - size.shared for size in sizes) / GIB


def stages(project: Path) -> Spans:
    if not (kept := project.with_name("stages.json")).exists():
        kept.write_text(json.dumps(watched(night, project) | watched(blend_batch, project) | watched(loading, project)))
    return json.loads(kept.read_text())


def compare_sizes(tenth: Path, whole: Path) -> None:
    small, large = stages(tenth), stages(whole)
    print("\n| Stage | A tenth | Whole | Time, ratio | Memory, ratio |\n|---|--:|--:|--:|--:|")
    for stage, (seconds, size) in large.items():
        if seconds >= 1:
            cells = [f"{each[0]:.1f} s, {each[1]:.1f} GiB" for each in (small[stage], large[stage])]
            print(f"| {stage} | {' | '.join(cells)} | {seconds / small[stage][0]:.1f} | {size / small[stage][1]:.1f} |")
    print(f"\nA server holds {asyncio.run(servers_own_memory(whole)):.2f} GiB of its own.")


def parse_shape(text: str) -> Shape:
    if text in SHAPES:
        return SHAPES[text]
    users, items, rows, triples = [*map(int, text.split(",")), 0][:4]
    if rows < max(users, items):
        raise ValueError
    return Shape(users, items, rows, triples, triples // 10)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("shape", type=parse_shape, help=f"{', '.join(SHAPES)} or USERS,ITEMS,ROWS[,TRIPLES]")
    parser.add_argument("--parts", default=",".join(PARTS), help="default: %(default)s")
    parser.add_argument("--folder", type=Path)
    arguments = parser.parse_args()
    shape, parts = arguments.shape, arguments.parts.split(",")
    print(f"Generated: {shape}.")
    with tempfile.TemporaryDirectory(prefix="thawline-") as scratch:

        def project(factor: float) -> Path:
            folder = (arguments.folder or Path(scratch)).resolve() / str(factor)
            return folder / "project.yaml" if folder.exists() else write_project(folder, shape.scaled(factor))

        tenth, whole = project(0.1), project(1)
        if "stages" in parts:
            compare_sizes(tenth, whole)
        if "ingest" in parts:
            compare_ingest(whole)
        if "top-k" in parts:
            compare_top_k(shape, Path(scratch))


if __name__ == "__main__":
    turn_off_telemetry()
    if sys.argv[1:2] == ["--work"]:
        work, path = globals()[sys.argv[2]], Path(sys.argv[3])
        path.with_name("spans.json").write_text(json.dumps(work(path)))
    else:
        main()
