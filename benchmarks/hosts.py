"""KPER on one host, and on two that are network namespaces with a delay between them. Then the link is cut.

sudo python benchmarks/hosts.py PROJECT.yaml [--seeds N] [--delay MILLISECONDS]

It needs Linux and iproute2. The namespaces reach nothing but each other.
"""

import argparse
import os
import re
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from namespaces import LINK, Host, linked_hosts
from releases import THAWLINE, Release

from thawline.assets.project.loading import load_project
from thawline.assets.training.fitting import load_reports
from thawline.pipelines.instance import open_instance
from thawline.warehouse.storage.snapshots import Warehouse

TIMEOUT_SECONDS = 30


def start(host: Host, home: Path, *words: object, stderr: int = 2) -> subprocess.Popen[bytes]:
    inside = "netns", "exec", host.name, "env", f"GLOO_SOCKET_IFNAME={LINK}", THAWLINE
    return Release(home).start(*inside, *words, program="ip", stderr=stderr)


@contextmanager
def home_with_a_worker(host: Host, project: Path) -> Iterator[Path]:
    with tempfile.TemporaryDirectory() as home, start(host, Path(home), "worker", project) as worker:
        os.environ["THAWLINE_HOME"] = home
        try:
            yield Path(home)
        finally:
            worker.terminate()


def run(
    host: Host, home: Path, project: Path, machines: int, seed: int = 0, stderr: int = 2
) -> subprocess.Popen[bytes]:
    settings = [f"training.machines={machines}", f"training.timeout_seconds={TIMEOUT_SECONDS}", f"split.seed={seed}"]
    return start(host, home, "run", project, "--models", "kper", *(f"--set={each}" for each in settings), stderr=stderr)


def messages() -> str:
    with open_instance() as instance:
        return "\n".join(entry.user_message for entry in instance.all_logs(instance.get_runs(limit=1)[0].run_id))


def compare(hosts: list[Host], project: Path, seeds: int) -> None:
    print("| Seed | Hosts | Test Recall@10 | Bytes of a rank's data | The run, seconds |\n|--:|--:|--:|--:|--:|")
    for seed in range(seeds):
        for machines in (1, 2):
            with home_with_a_worker(hosts[1], project) as home:
                started = time.perf_counter()
                if run(hosts[0], home, project, machines, seed).wait():
                    raise SystemExit("The run failed.")
                seconds, warehouse = time.perf_counter() - started, Warehouse(load_project(project).name)
                recall = load_reports(warehouse, "kper").test.overall_score
                whole = (warehouse.require("collaborative_graph").folder / "dataset.safetensors").stat().st_size
                size = re.findall(r"rows, in ([\d,]+) bytes", messages())[0] if machines > 1 else f"{whole:,}"
            print(f"| {seed} | {machines} | {100 * recall:.2f} | {size} | {seconds:.0f} |", flush=True)


def cut_the_link(hosts: list[Host], project: Path) -> None:
    with home_with_a_worker(hosts[1], project) as home:
        with run(hosts[0], home, project, machines=2) as first:
            while first.poll() is None and not any(home.glob("projects/*/*/kper-checkpoints/*/[!.]*")):
                time.sleep(0.05)
            hosts[1].ip(f"link set dev {LINK} down")
            cut = time.perf_counter()
        print(f"\nWith the link cut, the run exits {first.returncode} after {time.perf_counter() - cut:.0f} s.")
        hosts[1].ip(f"link set dev {LINK} up")
        with run(hosts[0], home, project, machines=2, stderr=subprocess.PIPE) as second:
            resumed = re.findall(r"resumes its .*", second.communicate()[1].decode())
        print(f"The next exits {second.returncode}, and {resumed[0] if resumed else 'starts afresh'}.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("project", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--delay", type=float, default=1, help="each way; default: %(default)s")
    arguments = parser.parse_args()
    with linked_hosts(arguments.delay / 1000) as hosts:
        compare(hosts, arguments.project, arguments.seeds)
        cut_the_link(hosts, arguments.project)


if __name__ == "__main__":
    main()
