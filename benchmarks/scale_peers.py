"""The two comparisons of `scale.py`: ingest against DuckDB, and top-k against implicit and a bare product."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
from generated import Shape, clicks
from peers import run_peer

RANKED_USERS, WIDTH, K = 50_000, 64, 10
RANKED_CELLS = 500_000_000  # at least, so that a small catalogue's timing is more than noise
ROUNDS = 3


def quickest(works: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Wall seconds. The works take turns, so that a busy spell hits them all."""
    seconds = {name: [] for name in works}
    for _ in range(ROUNDS):
        for name, work in works.items():
            started = time.perf_counter()
            work()
            seconds[name].append(time.perf_counter() - started)
    return {name: min(each) for name, each in seconds.items()}


def compare_ingest(project: Path) -> None:
    import duckdb

    from thawline.assets.project.loading import load_project
    from thawline.warehouse.ingest.loads import LogReader
    from thawline.warehouse.origins.base import Delivery
    from thawline.warehouse.storage.forgotten import Forgotten

    folder, plain = project.parent, load_project(project).schema
    time_of_row = "TIMESTAMP '2024-01-01' + to_seconds(floor(random() * 3e7))"
    columns = f"'user-' || user AS user, 'sku-' || item AS item, {time_of_row} AS time"
    duckdb.sql(f"COPY (SELECT {columns} FROM '{folder}/log.csv') TO '{folder}/timed.csv'")
    timed = replace(plain, interactions=replace(plain.interactions, time="time"))

    lines = "[{item_id: item, price: 9.5}] AS items, {user_id: user, page: {path: '/p/' || item}} AS context"
    duckdb.sql(f"COPY (SELECT {lines}, 'view' AS event, time FROM '{folder}/timed.csv') TO '{folder}/nested.json'")
    nested = replace(timed, interactions=replace(timed.interactions, user="context.user_id", item="items[].item_id"))

    def compare(label: str, schema: object, file: Path) -> None:
        delivery = Delivery({file.name: ""}, lambda names: [file])
        ours, copy = quickest(
            {
                "ours": lambda: LogReader(schema, delivery, Forgotten({}), Path(tempfile.mkdtemp(dir=folder))).read(),
                "copy": lambda: duckdb.sql(f"COPY (FROM '{file}') TO '{folder}/copy.parquet'"),
            }
        ).values()
        print(f"| {label} | {ours:.1f} s | {copy:.1f} s | {ours / copy:.2f} |", flush=True)

    print("\n| File | Ingest | DuckDB's COPY | Ratio |\n|---|--:|--:|--:|")
    compare("Two columns of integers", plain, folder / "log.csv")
    compare("Text IDs and times", timed, folder / "timed.csv")
    compare("Nested JSON, with an array", nested, folder / "nested.json")


def compare_top_k(shape: Shape, folder: Path) -> None:
    """Ours and implicit's leave out each user's own items. The bare product does not, and gets its best block size."""
    import torch

    from thawline.models.neural.products import best_products
    from thawline.warehouse.dataset import sparse

    random, count = np.random.default_rng(0), min(max(RANKED_USERS, RANKED_CELLS // shape.items), shape.users)
    users, items = (
        torch.from_numpy(random.standard_normal((size, WIDTH), np.float32)) for size in (count, shape.items)
    )
    had = sparse(*clicks(random, shape), (shape.users, shape.items))[-count:]
    np.savez(folder / "vectors.npz", users=users, items=items, indices=had.indices, indptr=had.indptr)

    def bare(size: int) -> Callable[[], object]:
        return lambda: [(block @ items.T).topk(K) for block in users.split(size)]

    ours, *bare_seconds = quickest(
        {"ours": lambda: best_products(users, items, had, K)} | {str(size): bare(size) for size in (128, 1024)}
    ).values()
    implicit = run_peer("implicit", folder, str(K), str(ROUNDS))
    agreement = (best_products(users[:100], items, had[:100], K).items == implicit["lists"]).mean()
    print(f"\n| Top {K} for {count:,} users | Seconds | Ours, as a ratio |\n|---|--:|--:|")
    for name, seconds in (("Ours", ours), ("implicit", implicit["seconds"]), ("Bare product", min(bare_seconds))):
        print(f"| {name} | {seconds:.2f} | {ours / seconds:.2f} |")
    print(f"\nOur lists and implicit's agree in {agreement:.1%} of places.", flush=True)
