"""Writes to a PostgreSQL database that publishes its tables, defaults to a strict isolation level, or has readers."""

import threading
from concurrent.futures import ThreadPoolExecutor

import polars as pl
import pytest
import servers

from thawline.serving.delivery import deliver
from thawline.serving.live.database import DATABASE, Database
from thawline.serving.live.journal import Entry, Journal
from thawline.serving.live.served import ServedList, ServedLog
from thawline.warehouse.storage.forgotten import Forgotten

BATCH = pl.LazyFrame({"user": ["ann"], "rank": [1], "item": ["a"], "created_at": ["today"]})
PUBLISH = "CREATE PUBLICATION changes FOR ALL TABLES"


def count_rows(database, table):
    return database.connection.execute(f"SELECT count(*) FROM {table}").fetchone()[0]


@pytest.mark.parametrize("is_published_first", [True, False])
def test_published_tables_can_be_replaced_trimmed_and_erased_from(database, home, monkeypatch, is_published_first):
    monkeypatch.setenv(DATABASE, database.address)
    if is_published_first:
        database.connection.execute(PUBLISH)
    deliver({"": BATCH}, database.address, "lists")
    served = [ServedList(1, "request", user, None, 1, None, None, None, 1, "[]", None) for user in ("ann", "bob")]
    ServedLog(Database("shop")).append(served, Forgotten({}))
    if not is_published_first:
        database.connection.execute(PUBLISH)

    deliver({"": pl.concat([BATCH, BATCH.with_columns(rank=pl.col("rank") + 1)])}, database.address, "lists")
    assert count_rows(database, "lists") == 2
    ServedLog(Database("shop")).erase(Forgotten.add(["ann"]))
    assert count_rows(database, "thawline_served") == 1
    ServedLog(Database("shop")).trim(days=1, most=10)
    assert count_rows(database, "thawline_served") == 0


def test_readers_are_not_blocked_while_a_delivery_adds_a_column(database, postgres_server):
    deliver({"": BATCH}, database.address, "lists")
    copy_started, copy_may_finish = threading.Event(), threading.Event()

    def pause_copy(rows):
        copy_started.set()
        assert copy_may_finish.wait(30)
        return rows

    wider = BATCH.with_columns(chance=0.5).map_batches(pause_copy)
    database.connection.execute("SET lock_timeout = '5s'")
    waiting_locks = "pg_locks WHERE NOT granted AND relation = 'lists'::regclass"
    with ThreadPoolExecutor() as pool, servers.connect(postgres_server, database.connection.info.dbname) as long_reader:
        try:
            with long_reader.transaction():
                long_reader.execute("SELECT * FROM lists")
                delivery = pool.submit(deliver, {"": wider}, database.address, "lists")
                servers.wait_until(lambda: count_rows(database, waiting_locks))
                assert count_rows(database, "lists") == 1  # while ALTER TABLE waits for the long reader
            assert copy_started.wait(30)
            assert count_rows(database, "lists") == 1  # during COPY
        finally:
            copy_may_finish.set()
        delivery.result()
    assert database.connection.execute("SELECT chance FROM lists").fetchall() == [(0.5,)]


@pytest.mark.parametrize("level", ["repeatable read", "serializable"])
def test_concurrent_writes_succeed_under_a_strict_default_isolation_level(database, home, monkeypatch, level):
    monkeypatch.setenv(DATABASE, database.address)
    name = database.connection.info.dbname
    database.connection.execute(f"ALTER DATABASE {name} SET default_transaction_isolation = '{level}'")
    journal = Journal("shop")
    deliver({"": BATCH}, database.address, "lists")
    with ThreadPoolExecutor(8) as pool:
        outcomes = list(pool.map(lambda _: journal.append([Entry("events", "{}")], Forgotten({})), range(100)))
        list(pool.map(lambda _: deliver({"": BATCH}, database.address, "lists"), range(16)))
    assert outcomes == [["stored"]] * 100
    assert (count_rows(database, "thawline_posts"), count_rows(database, "lists")) == (100, 1)
