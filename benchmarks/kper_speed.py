"""KPER on Last.FM beside RecBole: an epoch against RippleNet, and ranking every user against KGCN.

OMP_NUM_THREADS=1 python benchmarks/kper_speed.py LASTFM_FOLDER
"""

import statistics
import sys
import tempfile
import time
from pathlib import Path

from common import built_in_tables, cpu_seconds, write_atomic_files
from peers import run_peer

from thawline.models.base import Monitor
from thawline.models.kper.model import Kper
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.splits import Split, SplitSettings


def main() -> None:
    tables = built_in_tables("lastfm", Path(sys.argv[1]))
    split = Split.make(tables.interactions, SplitSettings(kind="clicks"))
    encoded = EncodedState.fit(tables.with_rows(split.part("train")))
    ends: list[float] = []
    scorer = Kper(epochs=6).fit(
        encoded.dataset(), monitor=Monitor(on_epoch=lambda epoch: ends.append(time.process_time()))
    )
    epoch = (ends[-1] - ends[0]) / (len(ends) - 1)

    users = split.part("test")["user"].unique()

    def rank_everyone() -> None:
        whole, unclicked = encoded.admit(tables.items["item"])
        scorer.with_items(unclicked).top_k(whole.queries(users), 10)

    ranking = statistics.median(cpu_seconds(rank_everyone) for _ in range(3))
    with tempfile.TemporaryDirectory() as scratch:
        write_atomic_files(tables, split, Path(scratch, "lastfm"))
        ripple, kgcn = (
            run_peer("recbole", Path(scratch), *job, "{}") for job in (("RippleNet", "epoch"), ("KGCN", "rank"))
        )
    print("CPU seconds, at each model's default settings")
    print(
        f"An epoch: KPER {epoch:.2f}, RippleNet {ripple['seconds']:.1f}: {ripple['seconds'] / epoch:.0f} times faster"
    )
    print(
        f"Ranking: KPER {ranking:.3f} for {len(users)} users, KGCN {kgcn['seconds']:.1f} for {kgcn['users']}: "
        f"{kgcn['seconds'] / ranking:.0f} times faster"
    )


if __name__ == "__main__":
    main()
