"""A log read in batches, or a night at a time, must give what it gives when read whole."""

import hashlib
import tempfile
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from thawline.warehouse import sql
from thawline.warehouse.errors import UserError
from thawline.warehouse.ingest import loads
from thawline.warehouse.ingest.interactions import read_interactions
from thawline.warehouse.ingest.loads import LogReader
from thawline.warehouse.ingest.log import store_log
from thawline.warehouse.ingest.log_rules import LogRules
from thawline.warehouse.origins.base import Delivery
from thawline.warehouse.schema import InteractionsTable, Schema
from thawline.warehouse.splits import SplitSettings, write_split
from thawline.warehouse.storage.forgotten import Forgotten

NOBODY = Forgotten({})
TIMES = ["01/02/2024", "13/02/2024", "02/14/2024", "2024-02-03", "1700000000", "0", "45000", "86400", "soon", ""]
NUMBERS = ["1", "1.234", '"1,234"', '"1,5"', "2.5", "NA", "lots", ""]


def few_of(cells):
    return st.lists(st.sampled_from(cells), min_size=1, max_size=3).flatmap(
        lambda kinds: st.lists(st.sampled_from(kinds), min_size=9, max_size=9)
    )


def outcome(read):
    try:
        return read()
    except UserError as error:
        return error


def read_loads(schema, files, folder, earlier=None, trusted=None, forgotten=NOBODY, fetched=None):
    paths, fetched = {path.name: path for path in files}, [] if fetched is None else fetched
    digests = {name: hashlib.sha256(path.read_bytes()).hexdigest() for name, path in paths.items()}
    delivery = Delivery(digests, lambda names: fetched.extend(names) or [paths[name] for name in names])
    return LogReader(schema, delivery, forgotten, Path(tempfile.mkdtemp(dir=folder))).read(earlier, trusted)


def stored(schema, read):
    """The counts, the rows and the rejects."""
    folder = Path(tempfile.mkdtemp(dir=read.folder.parent))
    counts, _ = store_log(read, LogRules.of(schema, read.scan()), read.scan(()).collect(), folder)
    rows, rejects = (pl.read_parquet(folder / f"{name}.parquet") for name in ("interactions", "rejects"))
    return counts, rows.with_columns(pl.col("file").cast(str)), rejects.drop("table")


def assert_streams_as_whole(schema, files, folder, earlier=None):
    whole = outcome(lambda: read_interactions(schema, files))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sql, "ROWS_A_BATCH", 2)
        streamed = outcome(lambda: read_loads(schema, files, folder, earlier))
        assert isinstance(streamed, UserError) == isinstance(whole, UserError), (streamed, whole)
        if isinstance(whole, UserError):
            return earlier
        counts, rows, rejects = stored(schema, streamed)
    assert_frame_equal(rows, whole.rows.with_columns(pl.col("file").cast(str)), check_row_order=False)
    assert_frame_equal(rejects, whole.rejects, check_row_order=False)
    assert (counts.read, +counts.left_out) == (whole.read, whole.left_out)
    return streamed


@pytest.mark.slow
@given(few_of(TIMES), few_of(NUMBERS), st.sampled_from([{}, {"window": "5d"}, {"where": "n > 1"}, {"rating": "n"}]))
def test_columns_are_settled_across_batches(tmp_path_factory, times, numbers, keys):
    folder = tmp_path_factory.mktemp("log")
    rows = [f"u{place % 4},a,{time},{number}" for place, (time, number) in enumerate(zip(times, numbers, strict=True))]
    schema = Schema(interactions=InteractionsTable(path="", user="who", item="what", time="at", **keys))
    files, earlier = [folder / f"{day}.csv" for day in range(3)], None
    for day, path in enumerate(files):
        path.write_text("\n".join(["who,what,at,n", *rows[3 * day : 3 * day + 3]]))
    for night in (files[:1], files[:2], files, files[1:]):
        earlier = assert_streams_as_whole(schema, night, folder, earlier)


def test_only_new_and_changed_files_are_fetched_and_read(tmp_path, monkeypatch):
    monkeypatch.setattr(loads, "BYTES_A_PART", 1)
    schema, files = Schema(interactions=InteractionsTable(path="", user="who", item="what")), []
    for name in "abc":
        files.append(tmp_path / f"{name}.csv")
        files[-1].write_text(f"who,what\nu,{name}\n")
    earlier, fetched = read_loads(schema, files[:2], tmp_path), []
    files[1].write_text("who,what\nu,changed\n")
    tonight = read_loads(schema, files, tmp_path, earlier, fetched=fetched)
    assert (fetched, sorted(stored(schema, tonight)[1]["item"])) == (["b.csv", "c.csv"], ["a", "c", "changed"])


@pytest.mark.parametrize("text", ["who,at\nv,13/02/2024\n", "who,what,at\nv,b,02/14/2024\n", 'who,what,at\n"v,b,\n'])
def test_a_new_file_that_cannot_be_read_with_the_others_is_left_out(tmp_path, text):
    schema = Schema(interactions=InteractionsTable(path="", user="who", item="what", time="at"))
    texts = {"1.csv": "who,what,at\nu,a,13/02/2024\n", "2.csv": text, "3.csv": "who,what,at\nu,c,01/03/2024\n"}
    for name, content in texts.items():
        (tmp_path / name).write_text(content)
    files = [tmp_path / name for name in texts]
    read = read_loads(schema, files, tmp_path, trusted={"1.csv"})
    assert list(read.unreadable) == ["2.csv"]
    assert sorted(stored(schema, read)[1]["time"].dt.month()) == [2, 3]
    with pytest.raises(UserError):
        read_loads(schema, files, tmp_path, trusted=texts)


def test_a_ragged_row_is_a_reject_with_its_line(tmp_path):
    (tmp_path / "log.csv").write_text('Title\nwho,what,note\nu,a,"two\nlines"\nv,b\nw,c,"d, e",f\nx,d,\n')
    schema = Schema(interactions=InteractionsTable(path="", user="who", item="what"))
    _, rows, rejects = stored(schema, read_loads(schema, [tmp_path / "log.csv"], tmp_path))
    assert rows["user"].to_list() == ["u", "x"]
    assert rejects["row", "reason"].rows() == [(2, "line 5 has 2 cells and not 3"), (3, "line 6 has 4 cells and not 3")]


def test_a_late_row_settles_what_the_first_batches_left_open(tmp_path):
    rows = [*["u,a,01/02/2024,1.234"] * 6, 'v,a,13/02/2024,"1,5"']
    (tmp_path / "log.csv").write_text("\n".join(["who,what,at,n", *rows]))
    schema = Schema(interactions=InteractionsTable(path="", user="who", item="what", time="at", rating="n"))
    first = stored(schema, assert_streams_as_whole(schema, [tmp_path / "log.csv"], tmp_path))[1].row(0, named=True)
    assert (first["time"].month, first["rating"]) == (2, 1234)


def test_a_file_that_turns_irregular_after_many_batches_is_read_once(tmp_path, monkeypatch):
    monkeypatch.setattr(sql, "ROWS_A_BATCH", 10_000)
    (tmp_path / "log.csv").write_text("who,what,note\n" + "u,a,\n" * 400_000 + 'v,b,"two\nlines"\n')
    schema = Schema(interactions=InteractionsTable(path="", user="who", item="what"))
    rows = stored(schema, read_loads(schema, [tmp_path / "log.csv"], tmp_path))[1]
    assert rows["user"].unique_counts().to_list() == [400_000, 1]
    assert len(read_interactions(schema, [tmp_path / "log.csv"]).rows) == 400_001


@pytest.mark.parametrize("suffix", ["parquet", "jsonl"])
def test_other_formats_stream_and_leave_out_the_forgotten(tmp_path, suffix):
    log, path = pl.DataFrame({"who": list("ababcab"), "what": [*"xyzxyz", None]}), tmp_path / f"log.{suffix}"
    (log.write_parquet if suffix == "parquet" else log.write_ndjson)(path)
    schema = Schema(interactions=InteractionsTable(path="", user="who", item="what"))
    assert_streams_as_whole(schema, [path], tmp_path)
    forgotten = Forgotten({"shop": {hashlib.sha256(b"shop\nb").hexdigest()}})
    counts, rows, _ = stored(schema, read_loads(schema, [path], tmp_path, forgotten=forgotten))
    assert rows["user"].to_list() == list("aaca")
    assert (counts.left_out, counts.rejected) == ({"forgotten": 2}, {})


def test_a_memory_limit_that_is_no_size_is_named(tmp_path, monkeypatch):
    monkeypatch.setenv("THAWLINE_SQL_MEMORY", "plenty")
    with pytest.raises(UserError, match="THAWLINE_SQL_MEMORY"):
        write_split(tmp_path / "log.parquet", tmp_path / "split.parquet", SplitSettings())
