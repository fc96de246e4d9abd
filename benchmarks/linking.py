"""The entity linker's accuracy against Microsoft's annotations of MIND, its speed, and its memory.

    python benchmarks/linking.py DATA --recognizer en_core_web_sm

DATA holds mind/news.tsv, mind/annotated_ids.txt and wikidata/. The annotated articles are split in two by a hash of
their IDs: `--fit` sees the tuning half alone, and the other half is scored.
"""

import argparse
import json
import multiprocessing
import os
import resource
import sys
import time
import zlib
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import cast

import polars as pl
import spacy

from thawline.warehouse.linking.build import build_knowledge_base
from thawline.warehouse.linking.features import WEIGHTS
from thawline.warehouse.linking.items import link_items
from thawline.warehouse.linking.linker import COMPONENT, EntityLinker, load_pipeline
from thawline.warehouse.linking.tables import scan
from thawline.warehouse.schema import LinkingSettings
from thawline.warehouse.sources.raw import read_unquoted

COLUMNS = ("title", "abstract")
TIMED_TITLES = 8_000
MEMORY_COUNTS = (10_000, 50_000)


def read_news(data: Path) -> pl.DataFrame:
    names = ["item", "category", "subcategory", *COLUMNS, "url", *(f"{column}_entities" for column in COLUMNS)]
    return read_unquoted(data / "mind" / "news.tsv", names)


def annotated_half(data: Path, *, tuning: bool) -> pl.DataFrame:
    ids = (data / "mind" / "annotated_ids.txt").read_text().split()
    chosen = [each for each in ids if (zlib.crc32(each.encode()) % 2 == 0) == tuning]
    return read_news(data).filter(pl.col("item").is_in(chosen))


def annotations(articles: pl.DataFrame, columns: tuple[str, ...]) -> set[tuple[str, str]]:
    return {
        (item, entity["WikidataId"])
        for column in columns
        for item, cell in articles.select("item", f"{column}_entities").iter_rows()
        for entity in json.loads(cell)
    }


def report_accuracy(articles: pl.DataFrame, base: Path, settings: LinkingSettings) -> None:
    known = set(scan(base, "entities").select("entity").collect()["entity"])
    print(f"\n{len(articles):,} articles, {Path(settings.model).name if settings.model else 'blank pipeline'}")
    for columns in (COLUMNS[:1], COLUMNS):
        found = set(link_items(articles, columns, base, settings)[0].select("item", "entity").iter_rows())
        every = annotations(articles, columns)
        for scope, wanted in (("in the base", {pair for pair in every if pair[1] in known}), ("all", every)):
            hits = len(found & wanted)
            print(
                f"  {' + '.join(columns):17} {scope:12} precision {hits / len(found):.3f}  "
                f"recall {hits / len(wanted):.3f}  F1 {2 * hits / (len(found) + len(wanted)):.3f}"
            )


def report_speed(data: Path, base: Path, settings: LinkingSettings, recognizer: str) -> None:
    """The linker's time includes its start-up. The recognizer's does not, and its other components are off."""
    articles = read_news(data).drop_nulls("title").unique("title", maintain_order=True).head(TIMED_TITLES)
    nlp = spacy.load(recognizer, enable=["ner"])
    start = time.process_time()
    link_items(articles, ["title"], base, settings)
    linked = time.process_time()
    for _ in nlp.pipe(articles["title"]):
        pass
    ours, theirs = linked - start, time.process_time() - linked
    print(
        f"\n{len(articles):,} titles: linker {len(articles) / ours:,.0f} per CPU second, "
        f"recognizer {len(articles) / theirs:,.0f}, ratio {theirs / ours:.1f}"
    )


def peak_memory(titles: Path, count: int, base: Path, settings: LinkingSettings) -> float:
    link_items(pl.read_parquet(titles, n_rows=count), ["title"], base, settings)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def report_memory(data: Path, base: Path, settings: LinkingSettings) -> None:
    titles = base / "titles.parquet"
    read_news(data).select("item", "title").write_parquet(titles)
    for count in MEMORY_COUNTS:
        # A spawned process would inherit this one's peak.
        with ProcessPoolExecutor(1, multiprocessing.get_context("forkserver")) as pool:
            print(f"{count:,} titles: peak {pool.submit(peak_memory, titles, count, base, settings).result():.0f} MiB")


def fit(articles: pl.DataFrame, base: Path, pipelines: list[LinkingSettings]) -> None:
    """Prints the weights for warehouse/linking/features.py. One set serves with a trained pipeline and without."""
    from sklearn.linear_model import LogisticRegression  # type: ignore[import-untyped]

    rows, right = [], []
    for settings in pipelines:
        nlp = load_pipeline(base, settings)
        linker = cast(EntityLinker, nlp.get_pipe(COMPONENT))
        for column in COLUMNS:
            filled, wanted = articles.drop_nulls(column), annotations(articles, (column,))
            docs = list(nlp.pipe(filled[column], disable=[COMPONENT]))
            for item, (_, options) in zip(filled["item"], linker.read(docs), strict=True):
                for _, sense, features in options:
                    rows.append({name: float(value) for name, value in features.items()})
                    right.append((item, sense.id) in wanted)
    table = pl.DataFrame(rows, infer_schema_length=None).fill_null(0)
    model = LogisticRegression(C=1.5, fit_intercept=False, max_iter=2000).fit(table.to_numpy(), right)
    fitted = dict(zip(table.columns, model.coef_[0].round(2).tolist(), strict=True))
    print(json.dumps(WEIGHTS | fitted, indent=4))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", nargs="?", type=Path, default=os.environ.get("THAWLINE_TEST_DATA"))
    parser.add_argument("--recognizer", help="a trained spaCy pipeline's name or folder, to compare with")
    parser.add_argument("--fit", action="store_true", help="print weights fitted on the tuning half, and stop")
    parser.add_argument("--tuning", action="store_true", help="score the tuning half instead of the other")
    given = parser.parse_args()
    if given.data is None:
        parser.error("name the data folder, or set THAWLINE_TEST_DATA")
    wikidata = given.data / "wikidata"
    models = [None, given.recognizer] if given.recognizer else [None]
    pipelines = [LinkingSettings(wikidata=str(wikidata), model=model) for model in models]
    articles = annotated_half(given.data, tuning=given.fit or given.tuning)
    with TemporaryDirectory() as folder:
        base = Path(folder)
        build_knowledge_base(wikidata, base)
        if given.fit:
            fit(articles, base, pipelines)
            return
        for settings in pipelines:
            report_accuracy(articles, base, settings)
        if given.recognizer:
            report_speed(given.data, base, pipelines[0], given.recognizer)
        report_memory(given.data, base, pipelines[0])


if __name__ == "__main__":
    main()
