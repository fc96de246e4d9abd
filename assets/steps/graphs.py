"""The steps between the tables and the models: the split, the collaborative graph and the pools."""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from thawline.assets.preparation import DATASET, POOLS, gpu_search
from thawline.assets.progress import say
from thawline.assets.project.loading import Project
from thawline.assets.steps.checks import require_checked
from thawline.assets.workspace import INPUTS, Built, Workspace
from thawline.evaluation.evaluator import Evaluator
from thawline.evaluation.plots import long_tail_plot
from thawline.evaluation.report import FEWEST_USERS
from thawline.warehouse.dataset import Dataset, Side, expand_ranges, row_sizes
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.encoding.vocabulary import Vocabulary
from thawline.warehouse.errors import UserError
from thawline.warehouse.graphs.pools import build_pools
from thawline.warehouse.splits import Split, write_split
from thawline.warehouse.storage.arrays import load_arrays, save_arrays
from thawline.warehouse.storage.parquet import ParquetFile
from thawline.warehouse.storage.redaction import redact
from thawline.warehouse.storage.snapshots import Facts, write_tables

NODES_A_BLOCK, EDGES_A_BLOCK = 20_000, 1_000_000


def build_split(workspace: Workspace) -> Built:
    settings = workspace.project.settings.split

    def write(folder: Path) -> Facts:
        counts = write_split(workspace.warehouse.require("interactions").path(), folder / "split.parquet", settings)
        (folder / "long_tail.png").write_bytes(long_tail_plot(counts.rows_of_each))
        write_tables(folder, {"robots": counts.robots})
        sizes = counts.parts | {name: len(rows) for name, rows in counts.rows_of_each.items()} | counts.new
        summary = ", ".join(f"{count:,} {name.replace('_', ' ')}" for name, count in sizes.items())
        capped = f"; {len(counts.robots)} capped, in `robots`" if len(counts.robots) else ""
        return Facts(summary=summary + capped, details=sizes)

    require_checked(workspace)
    built = workspace.build("split", write, inputs=INPUTS[:3], settings=settings)
    for user, rows, kept in built[0].table("robots").iter_rows():
        finding = f"has {rows:,} rows, as a robot would. Models learn from {kept:,}."
        say(f"Warning: {redact(f'the user {user!r} {finding}', f'a user in the table `robots` {finding}')}", "yellow")
    return built


def graph_inputs(project: Project) -> list[str]:
    return ["split", "knowledge_graph", *(["item_texts"] if project.schema.embeddings else [])]


def build_graph(workspace: Workspace) -> Built:
    def write(folder: Path) -> Facts:
        encoded = workspace.prepared.fit_encoder()
        _require_enough(encoded, workspace.prepared.split)
        dataset = encoded.dataset()
        kinds = Counter[str]()
        with ParquetFile(folder / "collaborative_graph.parquet") as file:
            for edges in _edges(dataset, encoded.encoder.vocabulary):
                file.write(edges)
                kinds.update(dict(edges["kind"].value_counts().iter_rows()))
        save_arrays(dataset, folder / DATASET)
        encoded.encoder.vocabulary.save(folder)
        nodes = dataset.n_users + dataset.graph.n_nodes + dataset.user_attributes.shape[1]
        summary = f"{kinds.total():,} edges between {nodes:,} nodes"
        return Facts(summary=summary, details={"nodes": nodes, "edges": dict(kinds)})

    inputs = graph_inputs(workspace.project)
    return workspace.build("collaborative_graph", write, inputs=inputs, settings=workspace.project.schema.task)


def build_side_pools(workspace: Workspace, side: Side) -> Built:
    asset, settings = f"{side}_pools", workspace.project.settings.pools

    def write(folder: Path) -> Facts:
        graph = workspace.warehouse.require("collaborative_graph").folder
        pools = build_pools(load_arrays(Dataset, graph / DATASET), side, settings, on_a_gpu=gpu_search(settings))
        ids, found = getattr(Vocabulary.load(graph), f"{side}s"), pools.by_both
        with ParquetFile(folder / f"{asset}.parquet") as file:
            for start in range(0, len(ids), NODES_A_BLOCK):
                block = found[start : start + NODES_A_BLOCK]
                owners, places = expand_ranges(np.zeros(block.shape[0], np.int64), row_sizes(block))
                table = {side: ids.gather(start + owners), "rank": places + 1, "neighbour": ids.gather(block.indices)}
                file.write(pl.DataFrame(table | {"proximity": block.data}))
        save_arrays(pools, folder / POOLS)
        how = "" if pools.recall is None else f", from an approximate index with {pools.recall:.0%} recall"
        summary = f"up to {pools.size} neighbours for {len(ids):,} {side}s{how}"
        return Facts(summary=summary, details={"pool_size": pools.size, "recall": pools.recall})

    return workspace.build(asset, write, inputs=("collaborative_graph",), settings=settings)


def _require_enough(encoded: EncodedState, split: Split) -> None:
    can_train = encoded.items.n_trained > 1 and len(split.part("test"))
    slices = Evaluator.of(encoded, split, "validation", quick=True).voting_slices.values() if can_train else []
    users = max(map(len, slices), default=0)
    if users < FEWEST_USERS:
        log = split.rows
        targets = f"Only {log['target'].sum():,} of them count, by `interactions.event.target` or as likings. "
        raise UserError(
            f"There is too little data to evaluate. At least {FEWEST_USERS} known users, or as many new ones, need a "
            f"validation row, and {users} have one. That takes about 100 users with 5 rows each, and the log has "
            f"{log['user'].n_unique():,} users and {len(log):,} rows. {targets * (not log['target'].all())}"
            "With times, the rows must also be spread out: if they are not, set split.kind to mixed."
        )


def _edges(dataset: Dataset, vocabulary: Vocabulary) -> Iterator[pl.DataFrame]:
    """The graph with text IDs, without the inverse edges."""

    def edges(kind: str, head: pl.Series, relation: pl.Series | str, tail: pl.Series) -> pl.DataFrame:
        relations = pl.lit(relation, pl.String)
        return pl.select(kind=pl.lit(kind), head=head, relation=relations, tail=tail).head(len(head))

    clicks, (user, value) = dataset.events.pairs, dataset.user_attributes.nonzero()
    facts, nodes = dataset.graph[dataset.graph.relation < len(vocabulary.relations)], vocabulary.nodes
    relations = vocabulary.relations.gather(facts.relation)
    for start in range(0, len(clicks), EDGES_A_BLOCK):
        block = clicks[start : start + EDGES_A_BLOCK]
        yield edges("interaction", vocabulary.users.gather(block.user), "interacts", vocabulary.items[block.item])
    yield edges("profile", vocabulary.users.gather(user), "has", vocabulary.profile_values.gather(value))
    yield edges("knowledge", nodes.gather(facts.head), relations, nodes.gather(facts.tail))
