"""Training speed on Last.FM beside RecBole: an epoch at equal settings, and raw files to a good model.

OMP_NUM_THREADS=1 python benchmarks/against_recbole.py LASTFM_FOLDER [epochs] [race]
"""

import json
import sys
import tempfile
import time
from pathlib import Path

import polars as pl
from common import built_in_tables, write_atomic_files
from peers import run_peer

from thawline.evaluation.evaluator import Evaluator
from thawline.models.base import Monitor, Validation
from thawline.models.registry import MODELS
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.splits import Split, SplitSettings

# RecBole's defaults, in our words. Our RippleNet batches users, so it gets as many as make about 2,048 clicks.
EQUAL = {
    "BPR": ("bpr", {"batch_size": 2048}),
    "LightGCN": ("lightgcn", {"batch_size": 2048, "layers": 2}),
    "RippleNet": ("ripplenet", {"batch_size": 1024, "hops": 2, "triples": 16}),
}
QUICK_KPER = {"learning_rate": 0.02, "hops": 1, "seeds": 0}  # chosen on validation, as RecBole's settings are
GRID = [{"learning_rate": rate, "n_layers": layers, "reg_weight": 1e-3} for rate in (0.003, 0.01) for layers in (2, 3)]


def prepare(raw: Path) -> tuple[EncodedState, Split]:
    tables = built_in_tables("lastfm", raw)
    split = Split.make(tables.interactions, SplitSettings(kind="clicks"))
    return EncodedState.fit(tables.with_rows(split.part("train"))), split


def compare_epochs(encoded: EncodedState, folder: Path) -> None:
    print("| One pass over the clicks, CPU seconds | Ours | RecBole | Times faster |\n|---|--:|--:|--:|")
    for theirs, (name, settings) in EQUAL.items():
        ends: list[float] = []
        config = MODELS[name](dimensions=64, passes=1, epochs=4 if name == "ripplenet" else 21, **settings)
        config.fit(
            encoded.dataset(), monitor=Monitor(on_epoch=lambda epoch, ends=ends: ends.append(time.process_time()))
        )
        ours, peer = (
            (ends[-1] - ends[0]) / (len(ends) - 1),
            run_peer("recbole", folder, theirs, "epoch", "{}")["seconds"],
        )
        print(f"| {theirs} | {ours:.3f} | {peer:.3f} | {peer / ours:.1f} |", flush=True)


def race(raw: Path, folder: Path) -> None:
    """Imports are left out on both sides, and so is RecBole's tuning. One function judges everyone's lists."""
    best = max(
        (run_peer("recbole", folder, "LightGCN", "fit", json.dumps(each)) | {"settings": each} for each in GRID),
        key=lambda trial: trial["validation"],
    )
    split = prepare(raw)[1]

    def recall(lists: dict[str, list[str]], part: str) -> float:
        answers = split.part(part).filter(~pl.col("new_user")).group_by("user").agg("item").rows()
        return 100 * sum(len(set(items) & set(lists[user])) / len(items) for user, items in answers) / len(answers)

    def fit(name: str, **settings: float) -> tuple[dict[str, list[str]], float]:
        started = time.process_time()
        encoded, split = prepare(raw)
        validation = Validation(Evaluator.of(encoded, split, "validation", quick=True).selection_score)
        scorer, seconds = MODELS[name](**settings).fit(encoded.dataset(), validation), time.process_time() - started
        model = LoadedModel("lastfm", name, None, Fitted.of(encoded, scorer).with_unclicked())
        return dict(model.recommend().group_by("user").agg("item").rows()), seconds

    def show(label: str, lists: dict[str, list[str]], seconds: float) -> None:
        recalls = " | ".join(f"{recall(lists, part):.2f}" for part in ("validation", "test"))
        print(f"| {label} | {recalls} | {seconds:.1f} | {best['seconds'] / seconds:.1f} |", flush=True)

    print(f"\nRecBole's best on validation: {best['settings']}. Its best epoch: {best['seconds_to_best']:.1f} s in.")
    print("\n| Model | Validation Recall@10 | Test | CPU seconds | Times faster |\n|---|--:|--:|--:|--:|")
    show("RecBole's LightGCN, tuned", best["lists"], best["seconds"])
    for name in ("ease", "lightgcn", "kper"):
        show(f"`{name}`", *fit(name))
    for epochs in range(1, 11):
        lists, seconds = fit("kper", epochs=epochs, **QUICK_KPER)
        if recall(lists, "validation") >= recall(best["lists"], "validation"):
            show(f"`kper`, tuned for speed, for the {epochs} epochs that match RecBole on validation", lists, seconds)
            break


def main() -> None:
    raw, parts = Path(sys.argv[1]), sys.argv[2:] or ["epochs", "race"]
    encoded, split = prepare(raw)
    MODELS["bpr"](epochs=1).fit(encoded.dataset())  # PyTorch imports much of itself on first use
    with tempfile.TemporaryDirectory() as scratch:
        write_atomic_files(built_in_tables("lastfm", raw), split, Path(scratch, "lastfm"))
        if "epochs" in parts:
            compare_epochs(encoded, Path(scratch))
        if "race" in parts:
            race(raw, Path(scratch))


if __name__ == "__main__":
    main()
