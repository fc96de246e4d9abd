"""Amazon Beauty, leaving one out, beside RecTools' SASRec: Recall@10 over all items, and CPU time.

OMP_NUM_THREADS=1 python benchmarks/against_rectools.py DATA [--peer-seconds 1200]

DATA has the subfolder `amazon-beauty`. Both sides get the items' tags, and stop by validation.
"""

import argparse
import json
import os
import tempfile
import time
from pathlib import Path

import polars as pl
from common import prepare
from ordered_logs import write_project
from peers import run_peer

from thawline.assets.project.loading import load_project
from thawline.assets.training.fitting import load_reports
from thawline.evaluation.report import NEXT_ITEM
from thawline.models.registry import MODELS
from thawline.pipelines.run import run_project
from thawline.serving.registry.versions import Registry
from thawline.warehouse.storage.snapshots import Warehouse

# Its full softmax takes minutes an epoch on a CPU, and its default rate several times the epochs.
PEER = {
    "loss": "sampled_softmax",
    "n_negatives": 64,
    "lr": 0.005,
    "n_factors": 64,
    "n_blocks": 1,
    "n_heads": 2,
    "session_max_len": 20,
    "dropout_rate": 0.3,
}


def our_sasrec(project: Path) -> tuple[float, float]:
    """Its time includes every epoch's validation, and the epochs past the best one."""
    data, config = prepare(project), MODELS["sasrec"]()
    dataset, validation, started = data.dataset(config), data.early_stopping, time.process_time()
    scorer = config.fit(dataset, validation)
    seconds = time.process_time() - started
    return 100 * data.test.only(NEXT_ITEM).evaluate(scorer).headlines[NEXT_ITEM].value, seconds


def our_default_run(project: Path) -> tuple[str, float, float]:
    """From the files to the champion, with every default model fitted twice."""
    started = time.process_time()
    assert run_project(load_project(project)).success
    seconds, champion = time.process_time() - started, Registry("beauty").resolve().model
    return champion, 100 * load_reports(Warehouse("beauty"), champion).test.headlines[NEXT_ITEM].value, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--peer-seconds", default="1200", help="the most CPU time that RecTools may train for")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder, os.environ["THAWLINE_HOME"] = Path(scratch), f"{scratch}/home"
        project = write_project("beauty", arguments.data, folder)
        tags = pl.read_csv(folder / "items.csv").with_columns(pl.col("tags").str.split("|"))
        tags.explode("tags").write_csv(folder / "tags.csv")
        sasrec = our_sasrec(project)
        champion, *default = our_default_run(project)
        peer = run_peer("rectools", folder, json.dumps(PEER), arguments.peer_seconds)
    rows = {
        f"RecTools' SASRec, up to its best epoch ({peer['epochs']})": (peer["test"], peer["seconds"]),
        "`sasrec`": sasrec,
        f"A default run, whose champion is `{champion}`": default,
    }
    print("| Model | Test Recall@10 | CPU seconds |\n|---|--:|--:|")
    for name, (recall, seconds) in rows.items():
        print(f"| {name} | {recall:.2f} | {seconds:.0f} |")
    print(f"RecTools was stopped after {peer['seconds_in_all']:.0f} CPU seconds.")


if __name__ == "__main__":
    main()
