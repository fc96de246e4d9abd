import hashlib
import json
import subprocess
import sys
import threading
import zipfile
from dataclasses import replace
from datetime import UTC, datetime
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files

import polars as pl
import pytest
import yaml
from polars.testing import assert_frame_equal
from pydantic import TypeAdapter

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.files import find_files
from thawline.warehouse.ingest.id_tables import read_knowledge, read_links
from thawline.warehouse.ingest.interactions import read_interactions
from thawline.warehouse.ingest.links import apply_links
from thawline.warehouse.ingest.nodes import read_nodes
from thawline.warehouse.schema import Schema
from thawline.warehouse.sources import SOURCES, lastfm, yelp
from thawline.warehouse.sources.demo import generate_shop, write_shop


def read_project(name, out):
    """Every table that a built-in project file names, read from the prepared folder."""
    project = yaml.safe_load((files("thawline.pipelines") / "projects" / f"{name}.yaml").read_text())
    assert project["name"] == project["source"] == name
    schema = TypeAdapter(Schema).validate_python({key: project[key] for key in project.keys() & Schema.__annotations__})
    read = {"interactions": read_interactions(schema, find_files(schema.interactions.path, out))}
    for side, table in (("user", schema.users), ("item", schema.items)):
        if table:
            read[f"{side}s"] = read_nodes(schema, side, find_files(table.path, out))
    if schema.knowledge and not SOURCES[name].omits(schema.knowledge.path, out):
        read["knowledge"] = read_knowledge(schema.knowledge, find_files(schema.knowledge.path, out))
        if links := schema.knowledge.links:
            read["links"] = read_links(links, find_files(links.path, out))
    assert all(table.rejects.is_empty() for table in read.values())
    return {name: table.rows for name, table in read.items()}


def prepared(name, raw, out):
    SOURCES[name].prepare(raw, out)
    return read_project(name, out)


def write(folder, contents):
    folder.mkdir(exist_ok=True)
    for name, text in contents.items():
        (folder / name).write_text(text, encoding="latin-1")
    return folder


def pairs(frame):
    return sorted(frame.select("user", "item").rows())


LASTFM = {
    "user_artists.dat": "userID\tartistID\tweight\r\n5\t70\t3\r\n5\t71\t9\r\n6\t1\t1\r\n",
    "item_index2entity_id.txt": "70\t0\n1\t1\n99\t2\n",
    "kg.txt": "0\torigin\t70\n",
}


def test_listing_sources_imports_no_heavy_library():
    code = "import sys, thawline.warehouse.sources; print(sys.modules.keys() & {'polars', 'duckdb', 'pooch'})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_lastfm_keeps_linked_artists_and_never_takes_an_entity_for_one(tmp_path):
    tables = prepared("lastfm", write(tmp_path / "raw", LASTFM), tmp_path)
    assert pairs(tables["interactions"]) == [("5", "70"), ("6", "1")]
    assert tables["items"]["item"].to_list() == ["1", "70", "99"]
    assert ("70", "entity:0") in tables["links"].rows()
    assert tables["knowledge"].rows() == [("entity:0", "origin", "entity:70")]


def test_book_crossing_drops_sampled_negatives_and_restores_isbns(tmp_path):
    raw = {
        "ratings_final.txt": "0\t1\t1\n0\t0\t0\n",
        "item_index2entity_id.txt": "0000000011\t0\n000000002X\t1\n",
        "kg_final.txt": "1\t0\t2\n",
    }
    tables = prepared("book-crossing", write(tmp_path / "raw", raw), tmp_path)
    assert pairs(tables["interactions"]) == [("0", "000000002X")]


def test_dianping_lists_every_restaurant_and_keeps_only_positives(tmp_path):
    raw = {"ratings_final.txt": "0\t1\t1\n0\t0\t0\n1\t1\t1\n", "kg_final.txt": "1\t0\t2\n"}
    tables = prepared("dianping", write(tmp_path / "raw", raw), tmp_path)
    assert pairs(tables["interactions"]) == [("0", "1"), ("1", "1")]
    assert tables["links"].rows() == [("0", "entity:0"), ("1", "entity:1")]
    assert tables["knowledge"].rows() == [("entity:1", "0", "entity:2")]


MIND = {
    "behaviors.tsv": "1\tU1\t3/2/2021 1:00:00 PM\tN2 N1 N2\tN3-1 N4-0\n"
    "2\tU1\t3/1/2021 12:30:00 AM\tN2 N1 N2\tN4-0\n"
    "3\tU2\t3/2/2021 2:00:00 PM\t\tN4-1\n",
    "news.tsv": 'N1\tarts\tfilm\t"Never closed\t\turl\t'
    '[{"WikidataId": "Q1"}]\t[{"WikidataId": "Q2"}, {"WikidataId": "Q1"}]\n'
    "N2\tarts\tfilm\t\t\turl\t[]\t[]\n"
    'N3\tsport\tgolf\tA 6" putt"\tShort.\turl\t[{"WikidataId": \t[]\n'
    'N4\tsport\tgolf\t"Quoted"\n',
}


def test_mind_dates_history_before_the_log_and_counts_only_clicks(tmp_path):
    tables = prepared("mind", write(tmp_path / "raw", MIND), tmp_path)
    assert tables["interactions"].select("user", "item", pl.col("time").dt.strftime("%d %T")).rows() == [
        ("U1", "N2", "01 00:29:58"),
        ("U1", "N1", "01 00:29:59"),
        ("U1", "N3", "02 13:00:00"),
        ("U2", "N4", "02 14:00:00"),
    ]
    shown = pl.read_parquet(tmp_path / "impressions.parquet").select("impression", "item", "clicked")
    assert shown.rows() == [("1", "N3", 1), ("1", "N4", 0), ("2", "N4", 0), ("3", "N4", 1)]


def test_mind_loses_no_article_to_quotes_gaps_or_broken_json(tmp_path):
    SOURCES["mind"].prepare(write(tmp_path / "raw", MIND), tmp_path)
    assert pl.read_parquet(tmp_path / "items.parquet").select("title", "entities", "published").rows() == [
        ('"Never closed', "Q1|Q2", None),
        (None, None, None),
        ('A 6" putt"', None, datetime(2021, 3, 2, 13, tzinfo=UTC)),
        ('"Quoted"', None, datetime(2021, 3, 1, 0, 30, tzinfo=UTC)),
    ]


def test_mind_reads_train_and_dev_and_backdates_no_logged_click(tmp_path):
    raw = write(tmp_path / "raw", {})
    write(raw / "train", MIND)
    later = "1\tU1\t3/3/2021 9:00:00 AM\tN2 N1 N3\tN5-1\n"
    write(raw / "dev", {"behaviors.tsv": later, "news.tsv": MIND["news.tsv"] + "N5\tarts\tfilm\tNew\n"})
    tables = prepared("mind", raw, tmp_path)
    assert tables["interactions"].filter(user="U1")["item"].to_list() == ["N2", "N1", "N3", "N5"]
    assert pl.read_parquet(tmp_path / "impressions.parquet")["impression"].n_unique() == 4
    assert (tables["items"].height, len(SOURCES["mind"].raw_files(raw))) == (5, 4)


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"news.tsv": ""}, r"lacks behaviors\.tsv.*msnews"),
        (MIND | {"behaviors.tsv": "1\tU1\tsoon\t\tN1-1\n"}, "row 1: expected"),
        (MIND | {"news.tsv": MIND["news.tsv"].replace("\t", ";")}, "lists none of the articles"),
        (MIND | {"behaviors.tsv": "1\tU1\t3/2/2021 1:00:00 PM\tN2\tN3 N4\n"}, "no labels"),
    ],
)
def test_unusable_mind_files_are_explained(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        SOURCES["mind"].prepare(write(tmp_path / "raw", files), tmp_path)


ATOMIC = {
    "toys.inter": "item_id:token\tuser_id:token\tlabel:float\ttimestamp:float\n7\tann\t1\t1.6e9\n8\tann\t0\t1.6e9\n",
    "toys.user": "user_id:token\tclub:token\tkids:float\nann\tgold\t2\n",
    "toys.item": "item_id:token\ttags:token_seq\tvector:float_seq\n7\tSci-Fi wood\t0.1 0.2\n8\t\t\n",
    "toys.kg": "head_id:token\trelation_id:token\ttail_id:token\n7\tmaker\tm.2\n",
    "toys.link": "item_id:token\tentity_id:token\n8\t7\n",
}


@pytest.mark.parametrize("absent", [(), (".user", ".item"), (".kg",), (".link",), (".user", ".item", ".kg", ".link")])
def test_recbole_reads_whichever_atomic_files_there_are(tmp_path, absent):
    raw = write(tmp_path / "raw", {name: text for name, text in ATOMIC.items() if not name.endswith(absent)})
    tables = prepared("recbole", raw, tmp_path)
    assert pairs(tables["interactions"]) == [("ann", "7")]
    assert pl.read_parquet(tmp_path / "interactions.parquet")["time"].to_list() == ["1.6e9"]
    assert tables["users"].rows() == [("ann", None if ".user" in absent else ["club=gold", "kids=2"])]
    assert tables["items"].row(0) == ("7", None if ".item" in absent else ["tags=Sci-Fi", "tags=wood"])
    if ".kg" in absent:
        assert "knowledge" not in tables
    else:
        graph = apply_links(tables["knowledge"], tables["links"])
        assert graph.rows() == [("7" if ".link" in absent else "8", "maker", "entity:m.2")]


def test_recbole_bins_numbers_and_splits_free_text_under_any_field_names(tmp_path):
    rows = "".join(f'{number}\t{number / 2}\t"Model X{number}\n' for number in range(256))
    raw = {"a.inter": "who:token\twhat:token\nu\t0\n", "a.item": "what:token\tprice:float\tname:token_seq\n" + rows}
    tables = prepared("recbole", write(tmp_path / "raw", raw), tmp_path)
    assert pairs(tables["interactions"]) == [("u", "0")]
    assert tables["items"].row(0) == ("0", ["name=model", "name=x0", "price:float=0.0"])


@pytest.mark.parametrize(
    ("files", "message"),
    [({}, r"no \.inter file"), ({"a.inter": "", "b.inter": ""}, "several"), ({"a.inter": "1\t2\n"}, "name:type")],
)
def test_unusable_atomic_files_are_explained(tmp_path, files, message):
    with pytest.raises(UserError, match=message):
        SOURCES["recbole"].prepare(write(tmp_path / "raw", files), tmp_path)


@pytest.mark.parametrize("with_credits", [True, False])
def test_movielens_reads_genres_and_optional_credits(tmp_path, with_credits):
    raw = {
        "u.data": "1\t8\t4\t880000000\n",
        "u.user": "1|30|F|baker|00000\n",
        "u.item": "8|Café Nowhere (1990)|02-Feb-1990||url|0|1" + "|0" * 16 + "|1\n",
    } | ({"item_content.dat": '8\tA B#C D\tNone\tE F\tNorway\t"Plot.\n'} if with_credits else {})
    tables = prepared("ml-100k", write(tmp_path / "raw", raw), tmp_path)
    film = tables["items"].row(0, named=True)
    assert (film["title"], film["year"], film["genres"]) == ("Café Nowhere (1990)", 1990, ["Action", "Western"])
    assert (film["directors"], film["writers"]) == (["A B", "C D"] if with_credits else None, None)
    assert tables["users"].rows() == [("1", "F", "baker", 30)]
    assert tables["interactions"].select("rating", "time").rows() == [(4, None)]


@pytest.mark.parametrize("as_list", [list, ", ".join], ids=["2014", "2022"])
def test_yelp_prunes_until_stable_and_links_friends(tmp_path, as_list):
    # Dropping dan leaves z with one rating, and dropping z leaves cat with one.
    rated = ["ann x", "ann y", "bob x", "bob y", "cat x", "cat z", "dan z"]
    reviews = [{"user_id": each[:3], "business_id": each[4], "stars": 3, "date": "2020-01-01"} for each in rated]
    records = {
        "review": [{"user_id": "ann", "business_id": "x", "stars": 5.0, "date": "2021-01-01"}, *reviews],
        "business": [{"business_id": id, "city": "Oslo", "categories": as_list(["Tea", "Bars"])} for id in "xyz"],
        "user": [{"user_id": "ann", "friends": as_list(["bob", "cat"])}],
    }
    raw = {f"yelp_academic_dataset_{kind}.json": "\n".join(map(json.dumps, rows)) for kind, rows in records.items()}
    yelp.prepare(write(tmp_path / "raw [1]", raw), tmp_path, min_ratings=2)
    tables = read_project("yelp", tmp_path)
    assert pairs(tables["interactions"]) == [("ann", "x"), ("ann", "y"), ("bob", "x"), ("bob", "y")]
    assert tables["interactions"].filter(user="ann", item="x")["rating"].item() == 5
    assert tables["users"].rows() == [("ann", ["ann", "bob"]), ("bob", ["bob"])]
    assert tables["items"].select("item", "categories").rows() == [("x", ["Tea", "Bars"]), ("y", ["Tea", "Bars"])]
    with pytest.raises(UserError, match="20 ratings"):
        SOURCES["yelp"].prepare(tmp_path / "raw [1]", tmp_path)


def test_missing_and_damaged_raw_files_are_named(tmp_path):
    with pytest.raises(UserError, match=r"by hand.*yelp_academic_dataset_review\.json.*--data"):
        SOURCES["yelp"].fetch(tmp_path)
    with pytest.raises(UserError, match=r"lacks user_artists\.dat, item_index2entity_id\.txt"):
        SOURCES["lastfm"].raw_files(write(tmp_path, {"kg.txt": "x"}))
    with pytest.raises(UserError, match=r"kg\.txt is not the data set's original"):
        SOURCES["lastfm"].prepare(write(tmp_path, LASTFM | {"kg.txt": "<html>"}), tmp_path)


@pytest.fixture
def mirror(tmp_path, monkeypatch):
    """Points Last.FM's downloads at a folder served on loopback."""
    served = write(tmp_path / "served", LASTFM)
    with zipfile.ZipFile(served / "plays.zip", "w") as archive:
        archive.write(served / "user_artists.dat", "inner/user_artists.dat")
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=served)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        downloads = {
            f"http://127.0.0.1:{server.server_port}/{name}": hashlib.sha256((served / name).read_bytes()).hexdigest()
            for name in ("plays.zip", "kg.txt", "item_index2entity_id.txt")
        }
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(lastfm, "RAW", replace(lastfm.RAW, downloads=downloads))
        yield served
        server.shutdown()


def test_download_is_unpacked_and_cached(tmp_path, mirror, capsys):
    folder = SOURCES["lastfm"].fetch(tmp_path / "cache")
    assert {path.name: path.read_bytes().decode() for path in SOURCES["lastfm"].raw_files(folder)} == LASTFM
    assert capsys.readouterr().out == ""
    (mirror / "plays.zip").unlink()
    assert SOURCES["lastfm"].fetch(tmp_path / "cache") == folder


@pytest.mark.parametrize("damage", [lambda path: path.unlink(), lambda path: path.write_text("other")])
def test_failed_download_says_what_to_put_in_data(tmp_path, mirror, damage):
    damage(mirror / "kg.txt")
    with pytest.raises(UserError, match=r"Could not download.*user_artists\.dat, kg\.txt.*--data"):
        SOURCES["lastfm"].fetch(tmp_path / "cache")
    assert not list((tmp_path / "cache").rglob("kg.txt"))


@pytest.fixture(scope="module")
def shop():
    return generate_shop()


def test_demo_needs_no_files_and_reads_back_whole(tmp_path, shop):
    assert SOURCES["demo"].raw_files(SOURCES["demo"].fetch(tmp_path)) == []
    tables = prepared("demo", tmp_path, tmp_path)
    assert tables["interactions"].select("user", "item", "time").rows() == shop.orders[:, :3].rows()
    assert (tables["users"].height, tables["items"].height) == (1500, 500)
    assert 0 < 500 - tables["interactions"]["item"].n_unique() < 50


@pytest.mark.parametrize(("column", "least"), [("customer_id", 100), ("sku", 24)])
def test_demo_has_newcomers_in_each_of_its_last_two_tenths(shop, column, least):
    seen = [shop.orders.head(shop.orders.height * tenths // 10)[column].n_unique() for tenths in (8, 9, 10)]
    assert min(seen[1] - seen[0], seen[2] - seen[1]) >= least


def test_demo_tastes_show_in_profiles_and_attributes(shop):
    orders = shop.orders.drop("day").join(shop.customers, on="customer_id").join(shop.catalogue, on="sku")
    bamboo = pl.col("tags").str.contains("bamboo").mean()
    assert orders.filter(country="JP").select(bamboo).item() > 2 * orders.filter(country="DE").select(bamboo).item()
    assert orders.filter(category="garden")["age"].mean() > orders.filter(category="office")["age"].mean() + 10


def test_demo_night_only_adds_to_the_night_before(tmp_path):
    small = generate_shop(seed=1, users=60, items=30, days=6)
    for days in (4, 5):
        write_shop(small.after(days), tmp_path / str(days))
    before, after = ([path.read_bytes() for path in find_files("orders/*.csv", tmp_path / days)] for days in "45")
    assert (len(after), after[:4]) == (5, before)
    assert set(small.after(4).orders["sku"]) <= set(small.after(4).catalogue["sku"]) < set(small.catalogue["sku"])
    assert_frame_equal(small.orders, generate_shop(seed=1, users=60, items=30, days=6).orders)


@pytest.mark.parametrize(
    ("name", "counts"), [("lastfm", (1872, 3846, 21173, 15518)), ("book-crossing", (17860, 14967, 69873, 151500))]
)
def test_real_graph_data_has_the_papers_counts(real_data, tmp_path, name, counts):
    tables = prepared(name, real_data / name, tmp_path)
    log = tables["interactions"]
    assert (log["user"].n_unique(), tables["items"].height, log.height, tables["knowledge"].height) == counts


def test_real_movielens_has_the_papers_counts(real_data, tmp_path):
    tables = prepared("ml-100k", real_data / "ml-100k", tmp_path)
    assert [table.height for table in tables.values()] == [100_000, 943, 1682]
    assert tables["items"]["directors"].count() > 1600


def test_real_filmtrust_has_each_pair_once_and_every_trust_link(real_data, tmp_path):
    tables = prepared("filmtrust", real_data / "filmtrust", tmp_path)
    links = tables["users"].explode("friends").filter(pl.col("user") != pl.col("friends"))
    assert (tables["interactions"].height, links.height) == (35_494, 1_853)


def test_real_atomic_movielens_keeps_every_row(real_data, tmp_path):
    tables = prepared("recbole", real_data / "ml-100k-atomic", tmp_path)
    assert [table.height for table in tables.values()] == [100_000, 943, 1682, 91_631, 1598]


def test_real_mind_keeps_every_article_and_impression(real_data, tmp_path):
    assert prepared("mind", real_data / "mind", tmp_path)["items"].height == 51_282
    assert pl.read_parquet(tmp_path / "impressions.parquet")["impression"].n_unique() == 5000


@pytest.mark.parametrize("release", ["2014", "2022"])
def test_real_yelp_rows_are_read(real_data, tmp_path, release):
    yelp.prepare(real_data / "yelp" / release, tmp_path, min_ratings=1)
    tables = read_project("yelp", tmp_path)
    assert set(tables["interactions"]["rating"]) == {1, 2, 3, 4, 5}
    assert "Restaurants" in tables["items"]["categories"].explode()
    assert all(user in friends for user, friends in tables["users"].rows())
