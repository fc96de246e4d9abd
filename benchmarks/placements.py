"""`together`, `audience` and placements on real data, each from a project that `thawline run` trains.

    python benchmarks/placements.py together|audience|diversity|cost DATA WORK

DATA has the folders supermarket, citeulike and deskdrop. WORK keeps the projects, so a second run trains nothing.
"""

import http.client
import json
import os
import re
import socket
import subprocess
import sys
import time
from itertools import combinations
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl
import yaml
from scipy.sparse import csr_array, hstack
from sklearn.feature_extraction.text import TfidfTransformer, TfidfVectorizer
from sklearn.preprocessing import normalize

from thawline.serving import load
from thawline.serving.model import LoadedModel

THAWLINE = Path(sys.executable).with_name("thawline")
ROUNDS, REQUESTS = 10, 60


def trained(work: Path, name: str, tables: dict[str, pl.DataFrame], **project: Any) -> LoadedModel:
    for table, rows in tables.items():
        rows.write_parquet(work / f"{name}-{table}.parquet")
        project[table] = {"path": f"{name}-{table}.parquet", **project.get(table, {})}
    (work / f"{name}.yaml").write_text(yaml.safe_dump({"name": name, "batch": {"k": 0}, **project}))
    verb = "refresh" if (work / "home" / "projects" / name / "live").exists() else "run"
    subprocess.run([THAWLINE, verb, work / f"{name}.yaml"], check=True, stdout=sys.stderr)
    return load(name)


def marks(rows: pl.Series, columns: pl.Series, shape: tuple[int, int]) -> csr_array:
    return csr_array((np.ones(len(rows), np.float32), (rows.to_numpy(), columns.to_numpy())), shape=shape).sign()


def together(data: Path, work: Path) -> None:
    """Each household's last basket is held out, and one of its items hidden."""
    lines = pl.read_parquet(data / "supermarket/transactions.parquet").select(
        user="household_id",
        basket="basket_id",
        item=pl.col("product_id").rank("dense") - 1,
        time="transaction_timestamp",
    )
    is_last = pl.col("basket") == pl.col("basket").sort_by("time", "basket").last().over("user")
    log, n_items = lines.filter(~is_last), lines["item"].n_unique()
    roles = {"user": "user", "item": "item", "time": "time", "session": "basket"}
    model = trained(work, "supermarket", {"interactions": log}, interactions=roles, repeats=True, models={"ease": {}})
    baskets = marks(log["basket"].rank("dense") - 1, log["item"], (log["basket"].n_unique(), n_items))
    unit, random, hits, seconds = normalize(baskets.T.tocsr()), np.random.default_rng(0), [], 0.0
    by_basket, popularity = unit.T.tocsr(), baskets.sum(axis=0)
    for user, items in lines.filter(is_last).group_by("user").agg(pl.col("item").unique().sort()).sort("user").rows():
        if len(items) > 1:
            hidden, started = items.pop(random.integers(len(items))), time.perf_counter()
            ours = [str(hidden) in model.together(items, each)["item"] for each in (None, user)]
            seconds += time.perf_counter() - started
            own = np.bincount(log.filter(user=user)["item"], minlength=n_items) + popularity / 1e6
            theirs = np.array(
                [popularity, (csr_array(unit[items].sum(axis=0).reshape(1, -1)) @ by_basket).toarray()[0], own]
            )
            theirs[:, items] = -1
            hits.append([*((theirs >= theirs[:, [hidden]]).sum(axis=1) <= 10), *ours])
    names = ("Popularity", "Item cosine", "The household's own most bought", "together", "together, with the user")
    for name, each in zip(names, np.array(hits).T, strict=True):
        print(f"| {name} | {100 * each.mean():.1f} ±{196 * each.std() / len(each) ** 0.5:.1f} |")
    print(f"{len(hits):,} baskets, {500 * seconds / len(hits):.1f} ms a call")


def audience(data: Path, work: Path) -> None:
    """The test articles of the cold split arrive with the request."""
    folder = data / "citeulike"
    log, others, answers = (
        pl.read_csv(folder / f"{name}.csv") for name in ("warm_emb", "cold_item_val", "cold_item_test")
    )
    items = pl.DataFrame({"title": (folder / "titles.txt").read_text().splitlines()}).with_row_index("item")
    cited = map(str.split, (folder / "citations.dat").read_text().splitlines())
    links = [(head, "cites", int(tail)) for head, (_, *tails) in enumerate(cited) for tail in tails]
    graph = pl.DataFrame(links, ["head", "relation", "tail"], orient="row")
    held, asked = pl.concat([others, answers])["item"].unique().implode(), answers["item"].unique().sort()
    is_held, is_about = pl.col("item").is_in(held), pl.col("head").is_in(held) | pl.col("tail").is_in(held)
    tables = {"interactions": log, "items": items.filter(~is_held), "knowledge": graph.filter(~is_about)}
    roles = {"interactions": {"user": "user", "item": "item"}, "items": {"id": "item", "text": ["title"]}}
    model = trained(work, "citeulike", tables, **roles, models={"popularity": {}})

    n_users = 1 + max(log["user"].max(), answers["user"].max())
    clicks, truth = (
        marks(log["user"], log["item"], (n_users, len(items))),
        marks(answers["item"], answers["user"], (len(items), n_users))[asked.to_numpy()],
    )
    titles, cites = (
        TfidfVectorizer(binary=True).fit_transform(items["title"]),
        marks(graph["head"], graph["tail"], (len(items),) * 2),
    )
    cites = (cites + cites.T).sign()[:, log["item"].unique().to_numpy()]
    both = TfidfTransformer().fit_transform(hstack([titles.sign(), cites]))
    scores = {"The most active users": np.tile(clicks.sum(axis=1), (len(asked), 1))}
    for name, vectors in (("TF-IDF of titles", titles), ("TF-IDF of titles and citations", both)):
        scores[name] = (vectors[asked.to_numpy()] @ normalize(clicks @ vectors).T).toarray()
    for name, triples in (
        ("audience, from titles", None),
        ("audience, from titles and citations", graph.filter(is_about)),
    ):
        started = time.perf_counter()
        found = model.audience(asked, 20, items=items.filter(is_held), knowledge=triples)
        print(f"{name}: {time.perf_counter() - started:.1f} s for {len(asked):,} articles", file=sys.stderr)
        scores[name] = np.zeros(truth.shape)
        scores[name][asked.search_sorted(found["item"].cast(int)), found["user"].cast(int)] = 1 / found["rank"]
    for name, table in scores.items():
        best = np.argsort(-table, axis=1, kind="stable")
        recalls = (
            np.take_along_axis(truth.toarray(), best[:, :k], 1).sum(axis=1) / truth.sum(axis=1) for k in (10, 20)
        )
        print(f"| {name} | {' | '.join(f'{100 * each.mean():.1f}' for each in recalls)} |")


def deskdrop(data: Path, work: Path, **project: Any) -> tuple[LoadedModel, pl.DataFrame]:
    """Trained on all but the last two weeks, which it returns. Stock, margin and section are made up."""
    log, items = (pl.read_csv(data / "deskdrop" / name) for name in ("users_interactions.csv", "titles.csv"))
    is_late = pl.col("timestamp") > pl.col("timestamp").max() - 14 * 86_400
    number = pl.int_range(pl.len())
    items = items.unique("contentId", maintain_order=True, keep="last")
    items = items.with_columns(stock=number % 20, margin=number % 7 / 10, section=number % 9)
    roles = {
        "interactions": {"user": "personId", "item": "contentId", "time": "timestamp", "session": "sessionId"},
        "items": {"id": "contentId", "name": "title", "text": ["title"]},
    }
    model = trained(work, "deskdrop", {"interactions": log.filter(~is_late), "items": items}, **roles, **project)
    return model, log.filter(is_late).select(
        user=pl.col("personId").cast(str), item=pl.col("contentId").cast(str)
    ).unique()


def diversity(data: Path, work: Path) -> None:
    """Two titles are near duplicates if at least 70% of their words are shared."""
    model, answers = deskdrop(data, work)

    def with_twins(lists: pl.DataFrame, asker: str) -> float:
        groups = (
            [set(re.findall(r"\w+", name.lower())) for name in names]
            for names in lists.group_by(asker).agg("name")["name"]
        )
        return 100 * np.mean([any(len(a & b) >= 0.7 * len(a | b) for a, b in combinations(each, 2)) for each in groups])

    print(
        "| `diversity` | Lists with near duplicates | `similar` lists with them | Recall@10 | Repeats on pages 2, 3 |"
    )
    users, items = answers["user"].unique().sort(), model.fitted.encoded.encoder.vocabulary.items
    for value in (0, 0.1, 0.3, 0.6, 1):
        pages = [model.recommend(diversity=value, offset=offset) for offset in (0, 10, 20)]
        hits = answers.join(model.recommend(users, diversity=value), on=("user", "item"), how="left")
        recall = hits.group_by("user").agg(pl.col("rank").is_not_null().mean())["rank"].mean()
        twins = with_twins(pages[0], "user"), with_twins(model.similar(items, diversity=value), "item")
        repeats = pl.concat(pages).select("user", "item").is_duplicated().sum()
        print(f"| {value} | {twins[0]:.1f}% | {twins[1]:.1f}% | {100 * recall:.2f} | {repeats} |", flush=True)


def cost(data: Path, work: Path) -> None:
    """One client, one worker, and the two kinds of request in turns."""
    rules = {"where": "stock > 0", "max_per": {"section": 3}, "repeats": 2, "diversity": 0.3, "new_item_slots": 1}
    rules |= {"boost": [{"where": "margin > 0.4", "by": 1.5}], "pin": ["-4110354420726924665"], "exclude": ["1"]}
    model, _ = deskdrop(data, work, placements={"all": rules})
    users = model.fitted.encoded.known_users().sample(ROUNDS * REQUESTS, seed=0).to_list()
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    command = [THAWLINE, "serve", "deskdrop", "--port", str(port), "--workers", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
        assert server.stderr
        server.stderr.readline()  # it says when it is ready
        connection = http.client.HTTPConnection("127.0.0.1", port)

        def over_http(each: LoadedModel, user: str, placement: str | None) -> None:
            body = json.dumps({"users": [user], "placement": placement, "alias": str(each.version)})
            connection.request("POST", "/recommend", body, {"Content-Type": "application/json"})
            assert len(json.load(connection.getresponse())["results"]) == 10

        def in_python(each: LoadedModel, user: str, placement: str | None) -> None:
            each.recommend([user], placement=placement)

        try:
            print("| Model | Through | Plain, ms | All rules, ms | Ratio |")
            for each in (load("deskdrop", model=name) for name in ("blend", "kper", "ease")):
                connection.close()  # the server drops one that has been idle
                for through, ask in (("HTTP", over_http), ("Python", in_python)):
                    times: dict[str | None, list[float]] = {None: [], "all": []}
                    for some in np.array_split(users, ROUNDS):
                        for placement, user in ((placement, user) for placement in times for user in some.tolist()):
                            started = time.perf_counter()
                            ask(each, user, placement)
                            times[placement].append(1_000 * (time.perf_counter() - started))
                    plain, ruled = map(np.median, times.values())
                    print(f"| {each.model} | {through} | {plain:.2f} | {ruled:.2f} | {ruled / plain:.2f} |", flush=True)
        finally:
            server.terminate()


if __name__ == "__main__":
    part, data, work = sys.argv[1], Path(sys.argv[2]), Path(sys.argv[3]).resolve()
    work.mkdir(parents=True, exist_ok=True)
    os.environ["THAWLINE_HOME"] = str(work / "home")
    {"together": together, "audience": audience, "diversity": diversity, "cost": cost}[part](data, work)
