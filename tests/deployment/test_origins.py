"""Tables read from S3 and from PostgreSQL."""

import gzip
import json
import sys
from dataclasses import replace
from datetime import UTC, datetime

import dagster as dg
import polars as pl
import pytest
from botocore.exceptions import IncompleteReadError
from botocore.response import StreamingBody
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from planted import two_genres, write_project
from polars.testing import assert_frame_equal
from servers import HOST, MARK, free_ports

from thawline.assets.project.loading import load_project
from thawline.assets.steps import inputs
from thawline.assets.workspace import Workspace
from thawline.pipelines.jobs import build_definitions
from thawline.serving import load
from thawline.warehouse.errors import UserError
from thawline.warehouse.formats import files
from thawline.warehouse.ingest.catalogue import AVAILABLE, PUBLISHED
from thawline.warehouse.ingest.interactions import read_interactions
from thawline.warehouse.ingest.nodes import read_nodes
from thawline.warehouse.origins import postgres, s3
from thawline.warehouse.schema import InteractionsTable, ItemsTable, Schema
from thawline.warehouse.servers import ServerError

LOG = "user,item\nann,jazz-1\n"


@pytest.fixture
def workspace(home, tmp_path):
    def with_settings(*overrides, **settings):
        return Workspace(load_project(write_project(tmp_path / "shop", two_genres(), **settings), overrides), "test")

    return with_settings


@pytest.fixture
def read_log(workspace):
    def read(**table):
        inputs.build_loads(shop := workspace(interactions=table))
        return inputs.build_interactions(shop)

    return read


@pytest.fixture
def downloads(monkeypatch):
    keys, download = [], s3.S3Objects._download

    def noted(self, client, scratch, wanted):
        keys.append(wanted.key)
        return download(self, client, scratch, wanted)

    monkeypatch.setattr(s3.S3Objects, "_download", noted)
    return keys


def test_a_query_gives_the_rows_that_a_file_gives(database, read_log):
    log = two_genres(timed=True).interactions.select("user", "item", "time")
    table = database.store("log", log, time="timestamptz") | {"time": "time"}
    read = read_log(**table)[0].table()
    assert_frame_equal(read.select(log.columns), log, check_row_order=False)


def test_postgresql_types_keep_their_meaning(database, workspace):
    query = """
        SELECT * FROM (VALUES
            (7, E'A "b",\\nc, d', ARRAY['free jazz', 'a,b|c'], 1.234, true, '2024-03-04'::date, '100%'),
            (8, 'Ünï', '{}', NULL, false, '2024-04-03', NULL)
        ) AS items (item, title, tags, price, in_stock, listed, genre) -- a comment
    """
    roles = {"lists": {"tags": "|"}, "numbers": ["price"], "available": "in_stock", "published": "listed"}
    read = inputs.build_nodes(workspace(items={"path": database.address, "query": query, **roles}), "item")[0].table()
    assert read.select("item", "title", "tags", "price", "genre").rows() == [
        ("7", 'A "b", c, d', ["free jazz", "a,b|c"], 1.234, "100%"),
        ("8", "Ünï", None, None, None),
    ]
    assert read[AVAILABLE].to_list() == [True, False]
    assert read[PUBLISHED].to_list() == [datetime(2024, 3, 4, tzinfo=UTC), datetime(2024, 4, 3, tzinfo=UTC)]


def test_the_same_rows_in_another_order_are_unchanged(database, read_log):
    log = pl.DataFrame({"user": ["ann", "bob"], "item": ["a", "b"]})
    swapped = log.with_columns(pl.col("item").reverse())
    assert [read_log(**database.store("log", rows))[1] for rows in (log, log.reverse(), swapped)] == [
        False,
        True,
        False,
    ]


def test_a_query_cannot_write(database, read_log):
    database.store("log", pl.DataFrame({"user": ["ann"], "item": ["a"]}))
    database.connection.execute("CREATE FUNCTION empty() RETURNS text AS 'DELETE FROM log RETURNING item' LANGUAGE sql")
    for query, message in {
        "SELECT 'ann' AS user, empty() AS item": "read-only transaction",
        "SELECT 1) AS a; COMMIT; DELETE FROM log; SELECT * FROM (SELECT 1": "multiple commands",
        "DELETE FROM log RETURNING *": "syntax error",
    }.items():
        with pytest.raises(UserError, match=message):
            read_log(path=database.address, query=query)
    assert database.connection.execute("SELECT count(*) FROM log").fetchone() == (1,)


def test_mistakes_with_postgresql_are_one_line_and_leave_the_last_snapshot(database, read_log, workspace, monkeypatch):
    table = database.store("log", pl.DataFrame({"user": ["ann"], "item": ["a"]}))
    good, _ = read_log(**table)
    for query, message in {
        "SELECT * FROM lag": r'failed: relation "lag" does not exist\. Check `query`\.$',
        "SELECT 'u' AS user, 1 / (5000 - n) AS item FROM generate_series(1, 5000) AS n": "division by zero",
        "SELECT item FROM log": f"^The result of the query on {database.address}.*'user'",
        "SELECT * FROM log WHERE false": "there are no rows",
    }.items():
        with pytest.raises(UserError, match=message):
            read_log(path=database.address, query=query)
    with pytest.raises(ServerError, match=r"Connection refused\.$"):
        read_log(**table | {"path": f"postgresql://{HOST}:{free_ports(1)[0]}/shop"})
    monkeypatch.setattr(postgres, "MAX_TABLE_BYTES", 12)
    with pytest.raises(UserError, match="the limit for one table"):
        read_log(**table)
    monkeypatch.setenv("PGPASSWORD", "wrong")
    with pytest.raises(ServerError, match='password authentication failed for user "team"'):
        read_log(**table)
    assert workspace().warehouse.require("interactions") == good


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ({"path": f"postgresql://team:{MARK}@{HOST}/shop", "query": "SELECT 1"}, "set PGPASSWORD"),
        ({"path": f"postgres://team:a/{MARK}@{HOST}/shop", "query": "SELECT 1"}, "set PGPASSWORD"),
        ({"path": f"postgresql://{HOST}/shop?sslmode=require&%70assword={MARK}", "query": "SELECT 1"}, "PGPASSWORD"),
        ({"path": f"postgresql+psycopg://team:{MARK}@{HOST}/shop"}, "and not postgresql+psycopg://"),
        ({"path": f"s3://key:{MARK}@bucket/log.csv"}, "Set AWS_ACCESS_KEY_ID"),
        ({"path": f"postgresql://{HOST}/shop"}, "needs `query`"),
        ({"path": f"postgresql://{HOST}/shop", "query": "SELECT 1", "skip": 1}, "do not go with a query"),
        ({"query": "SELECT 1"}, "needs a postgresql:// path"),
    ],
)
@pytest.mark.parametrize("section", ["interactions", "items"])
def test_a_bad_address_is_refused_and_never_quoted(section, table, message, home, tmp_path, thawline):
    error = thawline("run", write_project(tmp_path, two_genres(), **{section: table}), status=2).err
    assert f"`{section}`: " in error
    assert message in error
    assert MARK not in error


def test_data_cannot_be_a_bucket(workspace):
    with pytest.raises(UserError, match="in each table's `path`"):
        inputs.build_loads(workspace("data=s3://shop/exports"))


@pytest.mark.parametrize(
    ("table", "module", "extra"),
    [
        ({"path": "s3://shop/log.csv"}, "boto3", "s3"),
        ({"path": f"postgresql://{HOST}:1/shop", "query": "SELECT 1"}, "psycopg", "postgres"),
    ],
)
def test_a_missing_extra_is_named(table, module, extra, read_log, monkeypatch):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(UserError, match=rf"pip install '\.\[{extra}\]'"):
        read_log(**table)


def test_a_key_a_prefix_and_a_glob_find_their_objects_under_their_own_names(bucket, read_log):
    for key in ("logs/a.csv", "logs/may/b.csv", "logs/may/[c] é+.csv", "logs-old/d.csv", "logs/_temporary/e.csv"):
        bucket.put(key, LOG)
    bucket.put("logs/f.csv.gz", gzip.compress(LOG.encode()))
    bucket.put("logs/_SUCCESS", "")
    everything = {"a.csv", "b.csv", "[c] é+.csv", "f.csv.gz"}
    for pattern, expected in {
        "logs/a.csv": {"a.csv"},
        "logs/may/[c] é+.csv": {"[c] é+.csv"},
        "logs/": everything,
        "logs": everything,
        "": everything | {"d.csv"},
        "logs/*.csv": {"a.csv"},
        "logs/**/*.csv": everything - {"f.csv.gz"},
        "logs*/?.csv": {"a.csv", "d.csv"},
        "logs/_temporary/*": {"e.csv"},
    }.items():
        assert set(read_log(path=bucket.address(pattern))[0].table()["file"]) == expected, pattern


@pytest.mark.parametrize("log_key", ["_delta_log/0.json", "metadata/v1.metadata.json", ".hoodie/hoodie.properties"])
def test_the_objects_of_a_table_format_are_refused(log_key, bucket, tmp_path):
    for key in (f"lake/orders/{log_key}", "lake/orders/data/part-0.csv", "lake/orders.csv"):
        bucket.put(key, LOG)
    for pattern in ("", "lake/orders", "lake/**/*.csv", "lake/orders/data/part-*", "lake/orders/data/part-0.csv"):
        with pytest.raises(UserError, match=f"^{bucket.address('lake/orders')} is an? .* table"):
            s3.S3Objects(bucket.address(pattern)).deliver(tmp_path)
    assert list(s3.S3Objects(bucket.address("lake/orders*")).deliver(tmp_path).digests) == ["orders.csv"]


def test_objects_are_downloaded_only_when_they_change_and_are_not_kept(bucket, read_log, downloads, home):
    def read():
        snapshot, is_reused = read_log(path=bucket.address("log*"))
        return snapshot.table()["user"].to_list(), is_reused

    bucket.put("log.csv", LOG)
    assert [read(), read()] == [(["ann"], False), (["ann"], True)]
    assert downloads == ["log.csv"]
    bucket.put("log.csv", LOG.replace("ann", "bob"))
    assert read() == (["bob"], False)
    bucket.put("log_$folder$", "")
    bucket.put("log2.csv", LOG)
    assert sorted(read()[0]) == ["ann", "bob"]
    assert downloads == ["log.csv", "log.csv", "log2.csv"]
    assert not list(home.rglob("*.csv"))


def test_a_reply_that_breaks_off_is_asked_for_again(bucket, read_log, monkeypatch):
    read, failures = StreamingBody.read, [IncompleteReadError(actual_bytes=3, expected_bytes=9)]

    def cut_once(self, *size):
        if failures:
            raise failures.pop()
        return read(self, *size)

    monkeypatch.setattr(StreamingBody, "read", cut_once)
    assert (read_log(path=bucket.put("log.csv", LOG))[0].table()["user"].to_list(), failures) == (["ann"], [])


def test_limits_apply_before_any_download(bucket, read_log, downloads, monkeypatch):
    for name in "abc":
        bucket.put(f"{name}.csv", LOG)
    monkeypatch.setattr(files, "MAX_TABLE_BYTES", 2 * len(LOG))
    with pytest.raises(UserError, match=r"s3://.*/a.csv and the files beside it: .* over the limit"):
        read_log(path=bucket.address("*.csv"))
    monkeypatch.setattr(files, "MAX_FILES", 2)
    with pytest.raises(UserError, match="matches more than 2 files"):
        read_log(path=bucket.address("*.csv"))
    assert downloads == []


def test_an_object_replaced_after_the_listing_is_not_read(bucket, tmp_path):
    delivery = s3.S3Objects(bucket.put("log.csv", LOG)).deliver(tmp_path)
    bucket.put("log.csv", LOG.replace("ann", "bob"))
    with pytest.raises(ServerError, match="changed while it was being read"):
        delivery.files()


@pytest.mark.parametrize("key", ["../../log.csv", "/etc/log.csv", "a/../../log.csv"])
def test_no_key_leads_out_of_the_download_folder(key, tmp_path):
    assert s3.local_path(tmp_path, key).resolve().is_relative_to(tmp_path)


def test_mistakes_with_s3_name_the_address_and_leave_the_last_snapshot(bucket, read_log, workspace, monkeypatch, home):
    address = bucket.put("log.csv", LOG)
    good, _ = read_log(path=address)
    for path, message in {
        bucket.put("broken.csv", LOG + '"a,b\n'): f"^{bucket.address('broken.csv')}, line 3: a quote",
        bucket.address("*.tsv"): "No object matches",
        "s3://nobodys/log.csv": "no such bucket",
        "s3://": "names no bucket",
    }.items():
        with pytest.raises(UserError, match=message):
            read_log(path=path)
    for change, message in [
        ({"AWS_SECRET_ACCESS_KEY": "wrong"}, "SignatureDoesNotMatch. Check AWS_ACCESS_KEY_ID"),
        ({"AWS_ACCESS_KEY_ID": "", "AWS_SECRET_ACCESS_KEY": ""}, "there are no credentials"),
        ({"AWS_ENDPOINT_URL": f"http://{HOST}:{free_ports(1)[0]}"}, "Could not connect"),
        ({"AWS_SESSION_TOKEN": f"{MARK}\n"}, r"Invalid header value b'\*\*\*"),
    ]:
        with monkeypatch.context() as changed:
            for name, value in change.items():
                changed.setenv(name, value)
            with pytest.raises(ServerError, match=message):
                read_log(path=address)
    assert workspace().warehouse.require("interactions") == good
    assert not list(home.rglob("*.csv"))


def test_the_sensor_watches_objects_and_says_that_it_cannot_watch_queries(bucket, database, workspace):
    def sensor_of(*overrides, **settings):
        return build_definitions([workspace(*overrides, **settings).project]).resolve_sensor_def("new_files_records")

    query, context = {"path": database.address, "query": "SELECT 1"}, dg.build_sensor_context()
    sensor = sensor_of(interactions={"path": bucket.address("logs/")}, users=query)
    for day in ("1", "2"):
        bucket.put(f"logs/{day}.csv", LOG)
        assert [isinstance(sensor(context), dg.RunRequest) for _ in range(3)] == [False, True, False]
    only_queries = sensor_of("users=", "items=", "knowledge=", interactions=query)
    assert "no files to watch" in only_queries(context).skip_message


def test_the_batch_replaces_its_own_tables_whole_and_no_others(database, bucket, home, thawline, tmp_path, monkeypatch):
    tables = two_genres()
    tables = replace(tables, items=tables.items.with_columns(title=pl.lit('=1+1, "live"\n\\.')))
    placements = {"email": {"k": 2, "batch": True}}
    project = write_project(tmp_path / "export", tables, placements=placements, batch={"to": database.address})
    thawline("run", project)
    query = "SELECT count(*), count(DISTINCT created_at), min(name), min(version) FROM {}".format
    champion, server = load("records"), database.connection
    name = champion.recommend(["x"])["name"][0]
    assert server.execute(query("recommendations_email")).fetchone() == (320, 1, name, champion.version)

    server.execute("CREATE VIEW ours AS SELECT * FROM recommendations")
    with server.transaction():  # a reader that has begun sees the old rows throughout
        server.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
        before = server.execute(query("ours")).fetchone()
        thawline("refresh", project, "--set", "batch.k=1")
        assert server.execute(query("ours")).fetchone() == before
    assert (before[0], server.execute(query("ours")).fetchone()[0]) == (1_600, 160)

    server.execute("CREATE TABLE orders AS SELECT 1 AS item")
    assert "left as it is" in thawline("refresh", project, "--set", "batch.table=orders", status=2).err
    assert server.execute("SELECT * FROM orders").fetchall() == [(1,)]

    thawline("refresh", project, "--set", f"batch.to={bucket.address('lists/')}")
    stored = bucket.client.get_object(Bucket=bucket.name, Key="lists/recommendations_email.parquet")["Body"].read()
    assert pl.read_parquet(stored).drop("created_at").equals(champion.recommend(k=2))
    assert (
        "left as it is" in thawline("refresh", project, "--set", f"batch.to={bucket.put('a.csv', LOG)}", status=2).err
    )
    thawline("refresh", project, "--set", f"batch.to={bucket.address('lists/')}")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "mistaken")
    assert (
        "that they may list, read and write it"
        in thawline("refresh", project, "--set", f"batch.to={bucket.address('')}", status=1).err
    )


WORDS = st.text('ab é,;"|', min_size=1).map(str.strip).filter(bool)
LINES = st.fixed_dictionaries(
    {
        "user": st.integers(0, 10**15),
        "item": WORDS,
        "time": st.datetimes(datetime(1990, 1, 1), datetime(2025, 1, 1)).map(lambda time: time.replace(microsecond=0)),
        "price": st.none() | st.integers(0, 10**6).map(lambda cents: cents / 100),
        "share": st.none() | st.floats(1e-9, 1e9).map(lambda number: float(f"{number:.15g}")),
        "sold": st.booleans(),
        "tags": st.lists(WORDS, max_size=3),
    }
)


@settings(max_examples=25, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(rows=st.lists(LINES, min_size=1, max_size=5))
def test_the_same_rows_give_the_same_tables_in_every_format(database, tmp_path, rows):
    frame = pl.DataFrame(rows, schema_overrides={"price": pl.Float64, "share": pl.Float64, "tags": pl.List(pl.String)})
    flat = frame.with_columns(tags=pl.Series([json.dumps(row["tags"]) for row in rows]))
    flat.write_csv(tmp_path / "t.csv"), flat.write_excel(tmp_path / "t.xlsx")
    frame.write_parquet(tmp_path / "t.parquet"), frame.write_ndjson(tmp_path / "t.json")
    types = {"user": "float8", "time": "timestamp", "price": "numeric(10,2)", "share": "float8", "sold": "boolean"}
    table = database.store("t", flat, tags="jsonb", **types)
    paths = [*tmp_path.glob("t.*"), *postgres.Query(table["path"], table["query"]).deliver(tmp_path).files()]
    schema = Schema(
        interactions=InteractionsTable(path="log", user="user", item="item", time="time", weight="price"),
        items=ItemsTable(
            path="items", id="item", attributes=("sold", "user"), numbers=("price", "share"), lists={"tags": "|"}
        ),
    )
    logs = [read_interactions(schema, [path]).rows.drop("file") for path in paths]
    catalogues = [read_nodes(schema, "item", [path]).rows.drop("time") for path in paths]
    assert (len(paths), len(logs[0])) == (5, len(rows))
    for log, catalogue in zip(logs[1:], catalogues[1:], strict=True):
        assert_frame_equal(log, logs[0], check_exact=True)
        assert_frame_equal(catalogue, catalogues[0], check_exact=True)


def test_a_query_sees_the_servers_own_zone(database, read_log):
    query = "SELECT current_setting('TimeZone') AS user, 'a' AS item, timestamptz '2025-01-01 09:00' AS time"
    read = read_log(path=database.address, query=query, time="time")[0].table()
    assert read.select("user", "time").rows() == [("Asia/Tokyo", datetime(2025, 1, 1, tzinfo=UTC))]
