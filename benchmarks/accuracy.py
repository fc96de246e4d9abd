"""The KPER paper's protocol (6:2:2, all items ranked, users with a history) for our models and two peers.

python benchmarks/accuracy.py lastfm|book-crossing FOLDER [--seeds 4] [--ablate]

The models, split and evaluation are those of `thawline run NAME --set split.kind=clicks --set split.seed=N`.
"""

import argparse
import sys
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from common import built_in_tables
from peers import run_peer
from scipy.sparse import csr_array, save_npz

from thawline.evaluation.evaluator import Evaluator
from thawline.evaluation.report import Report
from thawline.evaluation.selection import compare
from thawline.models.base import Scorer, Validation
from thawline.models.blend.model import Blend
from thawline.models.registry import MODELS
from thawline.warehouse.dataset import Dataset
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.graphs.pools import PoolSettings, with_pools
from thawline.warehouse.growing import appended_matrix
from thawline.warehouse.splits import Split, SplitSettings
from thawline.warehouse.tables import Tables

OURS = ("popularity", "ease", "kper", "agnn", "blend")


def our_reports(dataset: Dataset, encoded: EncodedState, split: Split, *, ablate: bool) -> dict[str, Report]:
    fitted: dict[str, Scorer] = {}
    validation = Validation(Evaluator.of(encoded, split, "validation", quick=True).selection_score)
    for name in OURS:
        fitted[name] = MODELS[name]().fit(dataset, validation, fitted)
    if ablate:
        fitted["blend without KPER and AGNN"] = Blend(without=("kper", "agnn")).fit(dataset, validation, fitted)
    test = Evaluator.of(encoded, split, "test")
    return {name: test.evaluate(scorer) for name, scorer in fitted.items()}


def peer_recalls(dataset: Dataset, encoded: EncodedState, split: Split) -> dict[str, float]:
    whole, unclicked = encoded.admit(encoded.state.catalogue.items["item"])
    matrices: dict[str, csr_array] = {
        part: whole.events(split.part(part), encoded.encoder.vocabulary.users).matrix()
        for part in ("train", "validation", "test")
    }
    matrices["attributes"] = appended_matrix(dataset.attributes("item"), unclicked.triples.attributes)
    with tempfile.TemporaryDirectory() as folder:
        for name, matrix in matrices.items():
            save_npz(Path(folder, name), matrix)
        return run_peer("lightfm", Path(folder))


def slices_lost(reports: dict[str, Report]) -> list[str]:
    """The slices on which a single model is significantly better than the blend."""
    blend = reports["blend"].headlines
    return [
        f"{name} to {model}"
        for model in OURS[:-1]
        for name, ours in blend.items()
        if (result := compare(name, ours, reports[model].headlines[name])) and result.high < 0
    ]


def one_seed(tables: Tables, seed: int, figures: dict[str, list[list[float]]], *, ablate: bool) -> None:
    split = Split.make(tables.interactions, SplitSettings(kind="clicks", seed=seed))
    encoded = EncodedState.fit(tables.with_rows(split.part("train")), split.rows["item"].unique())
    dataset = with_pools(encoded.dataset(), PoolSettings())
    reports = our_reports(dataset, encoded, split, ablate=ablate)
    for name, report in reports.items():
        everyone, new_items = report.slices["known_users"].figures, report.slices["new_items"].figures
        figures[name].append(
            [everyone["recall_at_10"], everyone["auc"], everyone["psr_at_10"], new_items["recall_at_10"]]
        )
    for name, recall in peer_recalls(dataset, encoded, split).items():
        figures[name].append([recall])
    recalls = ", ".join(f"{name} {rows[-1][0]:.2%}" for name, rows in figures.items())
    print(f"seed {seed}: {recalls}; the blend loses: {slices_lost(reports) or 'no slice'}", file=sys.stderr, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("name")
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--ablate", action="store_true", help="also fit the blend without the two networks")
    arguments = parser.parse_args()
    tables, figures = built_in_tables(arguments.name, arguments.folder), defaultdict(list)
    for seed in range(arguments.seeds):
        one_seed(tables, seed, figures, ablate=arguments.ablate)
    print("| Model | Recall@10 | AUC | PSR@10 | New items, Recall@10 |\n|---|--:|--:|--:|--:|")
    for name, rows in figures.items():
        cells = [f"{100 * column.mean():.2f} ± {100 * column.std():.2f}" for column in np.array(rows).T]
        print(f"| {name} | {' | '.join(cells + [''] * (4 - len(cells)))} |")


if __name__ == "__main__":
    main()
