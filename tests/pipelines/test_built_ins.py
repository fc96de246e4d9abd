"""Whole runs on data in published layouts, and with linked text."""

import json
import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from planted import two_genres, write_project

from thawline.serving import load
from thawline.serving.live.journal import Journal
from thawline.serving.live.posts import read_post
from thawline.warehouse.storage.forgotten import Forgotten

QUICK = ("--set", "batch.k=0", "--set", "models.agnn.epochs=1")


def count(thawline, project, table):
    return int(thawline("sql", project, f"SELECT count(*) FROM {table}").table.item())


def test_lastfm_has_the_papers_counts(home, thawline, real_data):
    assert (
        "1,872 users, 3,846 items" in thawline("run", "lastfm", "--data", real_data / "lastfm", "--models", "ease").err
    )
    assert [count(thawline, "lastfm", table) for table in ("interactions", "knowledge_graph")] == [21_173, 15_518]


def test_yelp_runs_on_generated_files_in_its_layout(home, thawline, tmp_path):
    random = np.random.default_rng(0)
    rows = {
        "business": [
            {"business_id": f"b{n}", "name": "B", "city": f"c{n % 4}", "state": "PA", "categories": f"Food, k{n % 3}"}
            for n in range(40)
        ],
        "user": [{"user_id": f"u{n}", "friends": f"u{(n + 1) % 90}, u{(n + 2) % 90}"} for n in range(90)],
        "review": [
            {
                "user_id": f"u{user}",
                "business_id": f"b{shop}",
                "stars": 1 + (user + int(shop)) % 5,
                "date": "2020-01-01",
            }
            for user in range(90)
            for shop in random.choice(40, 25, replace=False)
        ],
    }
    for name, lines in rows.items():
        (tmp_path / f"yelp_academic_dataset_{name}.json").write_text("\n".join(map(json.dumps, lines)))
    assert "RMSE" in thawline("run", "yelp", "--data", tmp_path, "--models", "agnn", *QUICK).out
    assert count(thawline, "yelp", "user_pools") == 5 * count(
        thawline, "yelp", "(SELECT DISTINCT user FROM user_pools)"
    )


def test_dianping_and_atomic_files_run_on_generated_data(home, thawline, tmp_path):
    log = two_genres().interactions.select(pl.col("user", "item").rank("dense") - 1)
    log.with_columns(label=1).write_csv(tmp_path / "ratings_final.txt", separator="\t", include_header=False)
    (tmp_path / "kg_final.txt").write_text("".join(f"{item}\t0\t{40 + item // 20}\n" for item in range(40)))
    thawline("run", "dianping", "--data", tmp_path, "--models", "ease")
    assert count(thawline, "dianping", "knowledge_graph") == 40

    log.rename(lambda name: f"{name}_id:token").write_csv(tmp_path / "records.inter", separator="\t")
    thawline("run", "recbole", "--data", tmp_path, "--models", "ease")
    assert (count(thawline, "recbole", "interactions"), count(thawline, "recbole", "knowledge_graph")) == (len(log), 0)


def assert_placed(new, model):
    """Whether a request brings the two items, or they are posted."""
    fans, loaded = ["jazz-fan-0", "metal-fan-1"], load("records", model=model)
    brought = loaded.recommend(fans, k=1, items=new, among=["a", "b"])
    Journal("records").append(read_post(loaded.fitted.warmed(), {"items": new.to_dicts()}), Forgotten.load())
    assert brought["item"].to_list() == ["a", "b"]
    assert load("records", model=model).recommend(fans, k=1, among=["a", "b"]).equals(brought)


def test_a_new_article_is_linked_from_its_text_after_the_knowledge_base_is_gone(home, thawline, tmp_path):
    base = tmp_path / "wikidata"
    base.mkdir()
    (base / "aliases.tsv").write_text("Q1\tMiles Davis\tDewey Davis\nQ2\tIron Maiden\tThe Irons Band\nQ3\tMusic Hall\n")
    (base / "triples.tsv").write_text("Q1\tP1\tQ3\nQ2\tP1\tQ3\n")
    tables = two_genres()
    titles = pl.col("genre").replace({"jazz": "a night with Miles Davis", "metal": "a night with Iron Maiden"})
    bare = replace(tables, items=tables.items.with_columns(title=titles), knowledge=tables.knowledge.head(1))
    project = write_project(
        tmp_path / "shop",
        bare,
        items={"attributes": [], "text": ["title"]},
        models={"kper": {"epochs": 4, "learning_rate": 0.02}},
    )
    assert "wikidata5m" in thawline("run", project, "--set", "linking.wikidata=nowhere", status=2).err
    thawline("run", project, "--set", "linking.wikidata=wikidata")
    assert (
        thawline("sql", project, "SELECT span FROM entity_links WHERE item = 'jazz-1' AND entity = 'Q1'").table.item()
        == "Miles Davis"
    )

    shutil.rmtree(base)
    shutil.rmtree(home / "projects")
    new = pl.DataFrame({"item": ["a", "b"], "title": ["remembering Dewey Davis", "remembering The Irons Band"]})
    assert_placed(new, "kper")


def test_a_recurring_name_places_a_new_item_where_its_words_cannot(home, thawline, tmp_path):
    tables = two_genres()
    titles = pl.col("genre").replace({"jazz": "a night with Lee Morgan", "metal": "a night with Morgan Lee"})
    bare = replace(tables, items=tables.items.with_columns(title=titles), knowledge=tables.knowledge.head(1))
    settings = {"linking": {}, "models": {"kper": {"epochs": 4, "learning_rate": 0.02}}}
    thawline("run", write_project(tmp_path, bare, items={"attributes": [], "text": ["title"]}, **settings))
    assert_placed(pl.DataFrame({"item": ["a", "b"], "title": ["Lee Morgan Plays Live", "hear Morgan Lee"]}), "kper")


def test_text_embeddings_place_a_new_item_that_shares_no_word_with_the_others(home, thawline, tmp_path):
    pytest.importorskip("sentence_transformers")
    tables = two_genres(albums=50)
    titles = (
        pl.col("item")
        .str.replace("jazz-", "smooth saxophone swing, volume ")
        .str.replace("metal-", "brutal thrash riffs, volume ")
    )
    bare = replace(tables, items=tables.items.with_columns(title=titles), knowledge=tables.knowledge.head(1))
    settings = {
        "embeddings": {"model": "sentence-transformers/all-MiniLM-L6-v2"},
        "models": {"blend": {"without": ["kper", "agnn", "sasrec", "ease"]}},
    }
    project = write_project(tmp_path, bare, items={"attributes": [], "text": ["title"]}, **settings)
    assert "100 were new" in thawline("run", project).err
    catalogue = project.with_name("items.csv")
    catalogue.write_text(catalogue.read_text() + "late,bebop trumpet ballads,\n")
    assert "of which 1 were new" in thawline("run", project).err

    new = pl.DataFrame({"item": ["a", "b"], "title": ["mellow jazz clarinet", "heavy death metal guitars"]})
    assert_placed(new, "blend")

    # With a GPU reported, sentence-transformers would choose it, and fail on a machine that has none.
    script = "import torch; torch.cuda.is_available = lambda: True; from thawline.pipelines.cli import main; main()"
    new.write_csv(tmp_path / "new.csv")
    command = [sys.executable, "-c", script, "recommend", project, "--user", "x", "--items", tmp_path / "new.csv"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, "leaked" in result.stderr) == (0, False), result.stderr
