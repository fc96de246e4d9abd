"""However a file is written, it gives the clean file's rows or a message that names the fault."""

import csv
import gzip
import io
import json
from datetime import UTC, datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.files import MAX_COLUMNS, MAX_LINE
from thawline.warehouse.ingest.interactions import read_interactions
from thawline.warehouse.ingest.nodes import read_nodes
from thawline.warehouse.schema import InteractionsTable, NodesTable, Schema

CLEAN = "who,what,note\nann,é1,x\nbob,b2,y\n"
PAIRS = [("ann", "é1"), ("bob", "b2")]
LINES = '{"who": "ann", "what": "é1"}\n\n{"what": "b2", "who": "bob", "more": {"a": 1}}\n'
quick = settings(derandomize=True, database=None, deadline=None, max_examples=30)


def log(**keys):
    return Schema(interactions=InteractionsTable(**{"path": "", "user": "who", "item": "what", **keys}))


def parquet(**columns):
    pl.DataFrame(columns).write_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def save(folder, content, name="log.csv"):
    path = folder / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def pairs(folder, content, name="log.csv", **keys):
    read = read_interactions(log(**keys), [save(folder, content, name)])
    assert (read.rejects.height, read.read) == (0, read.rows.height)
    return read.rows.select("user", "item").rows()


def titles(path):
    items = NodesTable(path="", id="id", text=("title",))
    return read_nodes(Schema(interactions=log().interactions, items=items), "item", [path]).rows.rows()


SAME_AS_CLEAN = {
    "byte order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("x\n", "x\r\n"),
    "no last line end": CLEAN.strip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "blank rows": "\n\n" + CLEAN.replace("x\n", "x\n\n,,\n") + "\n",
    "rows of spaces": CLEAN + "  \n , ,\n",
    "title": "Export,,\n\n" + CLEAN,
    "title and CRLF": ("Export\n\n\n" + CLEAN).replace("\n", "\r\n"),
    "title with a quote": '"Orders\n' + CLEAN,
    "header in another case": CLEAN.replace("who,what", " WHO ,What"),
    "padded cells": CLEAN.replace(",", "\u00a0 , "),
    "quoted cells": '"who","what","note"\n"ann","é1","a, ""b"""\n"bob", "b2",""\n',
    "aligned quoted cells": 'who,what,note\n  "ann",   "é1",  "a,  ""b"""\n"bob",   "b2",  "c, d"\n',
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "header again": CLEAN.replace("bob", "who,what,note\nbob"),
    "paragraph": CLEAN.replace("x", '"one\ntwo"'),
}


@pytest.mark.parametrize("content", SAME_AS_CLEAN.values(), ids=SAME_AS_CLEAN)
def test_untidy_file_reads_as_the_clean_one(tmp_path, content):
    assert pairs(tmp_path, content) == PAIRS


FORMATS = {
    "log.dat": CLEAN.replace(",", "\t").encode(),
    "log.jsonl": LINES.encode(),
    "bom.ndjson": LINES.encode("utf-8-sig"),
    "array.json": json.dumps([{"who": who, "what": what} for who, what in PAIRS], indent=1).encode(),
    "log.parquet": parquet(what=["é1", "b2"], who=["ann", "bob"]),
    "it's [new]/who=x/*.csv": CLEAN.encode(),
}


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize("name", FORMATS)
def test_every_format_reads_alike(tmp_path, name, packed):
    assert (
        pairs(tmp_path, *((gzip.compress(FORMATS[name]), name + ".gz") if packed else (FORMATS[name], name))) == PAIRS
    )


def test_ids_are_text_exactly_as_given(tmp_path):
    ids = ["007", "7", "9007199254740993", "NA", "nan", "null", "B00-12", "1e5", "17850.0", "=1+1", "-5", "@x", "#1"]
    assert pairs(tmp_path, "who,what\n" + "".join(f"{id},{id}\n" for id in ids)) == [(id, id) for id in ids]


def test_numeric_ids_are_the_same_in_every_format(tmp_path):
    paths = [
        save(tmp_path, "who,what\n9007199254740993,17850\n"),
        save(tmp_path, parquet(who=[9007199254740993], what=[17850.0]), "log.parquet"),
        save(tmp_path, '{"who": 9007199254740993, "what": 17850.0}', "log.jsonl"),
    ]
    assert read_interactions(log(), paths).rows.select("user", "item").rows() == [("9007199254740993", "17850")] * 3


@pytest.mark.parametrize("encoding", ["latin-1", "cp1252", "utf-16", "utf-16-le", "utf-16-be"])
def test_other_encodings_are_never_guessed(tmp_path, encoding):
    with pytest.raises(UserError, match=r"log\.csv is not utf-8 text.*`encoding`"):
        pairs(tmp_path, CLEAN.encode(encoding))
    assert pairs(tmp_path, CLEAN.encode(encoding), encoding=encoding) == PAIRS


def test_header_may_have_spaces_for_underscores(tmp_path):
    assert pairs(tmp_path, CLEAN.replace("who", "Customer ID"), user="customer_id") == PAIRS


def test_declared_layouts(tmp_path):
    assert pairs(tmp_path, "ann::é1\nbob::b2\n", columns=("who", "what"), separator="::") == PAIRS
    assert pairs(tmp_path, "\ufeffann;é1\nbob;b2\n", columns=("who", "what")) == PAIRS
    assert pairs(tmp_path, CLEAN.replace("who", "id"), columns=("who", "what", "note"), skip=1) == PAIRS
    assert pairs(tmp_path, "notes\n" * 25 + CLEAN, skip=25) == PAIRS


FAULTS = {
    "unclosed quote": (CLEAN + 'cat,"c3,z\ndan,d4,z\n', "log.csv, line 4: a quote is not closed"),
    "two stray quotes": (CLEAN + 'cat,c3,"z\ndan,d4,z\neve,e5,12"\n', "log.csv, line 4: a quote opens here"),
    "quotes in IDs": (CLEAN + 'cat,"c3,z\ndan,d4",z\n', "log.csv, line 4"),
    "too many cells": (CLEAN + "cat,c3,z,z\n", "log.csv, line 4: expected 3 cells but found 4"),
    "cut short": (CLEAN + "cat,c", "log.csv, line 4: expected 3 cells but found 2"),
    "missing column": (
        "Title\nwho,whats\na,b\n",
        r"log.csv has no column 'what' \(`interactions.item`\).*: who, whats",
    ),
    "column twice": ("who,what,what\na,b,c\n", "2 columns called 'what'"),
    "empty": ("", "log.csv is empty"),
    "no rows": ("who,what\n", "log.csv: there are no rows"),
    "late Latin-1": (CLEAN.encode() + b"a,b,c\n" * 5000 + b"a,b,\xe9\n", "log.csv is not utf-8"),
    "cut archive": (b"PK\x03\x04....", "Cannot read .*log.csv"),
    "cut gzip": (gzip.compress(CLEAN.encode())[:-9], "Cannot read .*log.csv"),
    "long line": (CLEAN + "a,b,c\n" * 30 + "a,b," + "c" * (MAX_LINE + 9), "log.csv, line 34: longer than"),
    "wide": ("who,what" + ",x" * MAX_COLUMNS, "more than 10,000 columns"),
}


@pytest.mark.parametrize(("content", "message"), FAULTS.values(), ids=FAULTS)
def test_faults_are_named(tmp_path, content, message):
    with pytest.raises(UserError, match=message):
        pairs(tmp_path, content)


@pytest.mark.parametrize(
    ("name", "content", "keys", "message"),
    [
        ("log.jsonl", LINES + '{"who": "cat", ', {}, "log.jsonl, line 4"),
        ("log.jsonl", LINES + "[1]\n", {}, "log.jsonl, line 4"),
        ("log.jsonl", "", {}, "log.jsonl is empty"),
        ("log.parquet", "PAR1", {}, "log.parquet is empty, cut short"),
        ("log.csv", CLEAN, {"encoding": "klingon"}, "not a known encoding"),
        ("log.csv", CLEAN, {"columns": ("who", "what")}, "`columns` names 2 columns, but the line has 3"),
    ],
)
def test_faults_of_other_formats_and_settings_are_named(tmp_path, name, content, keys, message):
    with pytest.raises(UserError, match=message):
        pairs(tmp_path, content, name, **keys)


@pytest.mark.parametrize("names", [['"Open', "Plain", 'Single 12"'], ['"Yes" she said', '"Open', "Plain"]])
def test_stray_quotes_in_a_tsv_swallow_no_rows(tmp_path, names):
    rows = [(str(number), name) for number, name in enumerate(names)]
    assert titles(save(tmp_path, "id\ttitle\n" + "".join(f"{id}\t{name}\n" for id, name in rows), "a.tsv")) == rows


def test_daily_files_are_read_by_name(tmp_path):
    paths = [save(tmp_path, "who,what\nann,a1\n", "1.csv"), save(tmp_path, "new;What;who\nx;b2;bob\n", "2.csv")]
    rows = read_interactions(log(), [*paths, save(tmp_path, "who,what\n", "3.csv")]).rows
    assert rows.select("user", "item", "file").rows() == [("ann", "a1", "1.csv"), ("bob", "b2", "2.csv")]


def test_times_from_parquet_and_text_mix(tmp_path):
    noon = datetime(2024, 5, 1, 12, 0, 0, 5, tzinfo=UTC)
    local = pl.Series([noon]).dt.convert_time_zone("Asia/Tokyo")
    paths = [save(tmp_path, parquet(who=[1], what=[1], at=local), "a.parquet")]
    paths.append(save(tmp_path, f"who,what,at\n1,1,{noon}\n"))
    assert read_interactions(log(time="at"), paths).rows["time"].to_list() == [noon, noon]


@pytest.mark.parametrize("name", ['say "hi"', "it's", "*", "^.*$", "a/b~c", "file", "row", "item"])
def test_odd_column_names_stay_text(tmp_path, name):
    frame = pl.DataFrame({name: ["ann", None], "what": ["é1", "b2"]})
    paths = [save(tmp_path, frame.write_csv()), save(tmp_path, frame.write_ndjson(), "log.jsonl")]
    read = read_interactions(log(user=name), paths)
    assert read.rows["user"].to_list() == ["ann", "ann"]
    assert json.loads(read.rejects["cells"][0]) == {name: None, "what": "b2"}


@quick
@given(
    cells=st.lists(st.text("ab é,;\t|\"'\\#", min_size=1).map(str.strip).filter(bool), min_size=1, max_size=5),
    separator=st.sampled_from(",;\t|"),
    line_end=st.sampled_from(["\n", "\r\n"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    above=st.lists(st.sampled_from([[], ["Export"], ["Export", ""]]), max_size=3),
)
def test_whatever_a_csv_writer_saves_is_read_back(
    tmp_path_factory, cells, separator, line_end, quoting, encoding, above
):
    rows = list(zip(cells, reversed(cells), strict=True))
    writer = csv.writer(text := io.StringIO(), delimiter=separator, lineterminator=line_end, quoting=quoting)
    writer.writerows([*above, ["who", "what"], *rows])
    assert pairs(tmp_path_factory.getbasetemp(), text.getvalue().encode(encoding), encoding=encoding) == rows


@quick
@given(st.lists(st.sampled_from(["a,b", "c,d", '"a,b', 'a,b"', 'a,"b', 'a",b', "a,b,c", "a", ",b"]), min_size=1))
def test_every_line_is_counted_or_the_file_is_refused(tmp_path_factory, lines):
    path = save(tmp_path_factory.getbasetemp(), "\n".join(["who,what", *lines]) + "\n")
    try:
        read = read_interactions(log(), [path])
    except UserError as error:
        outcome = "log.csv, " in str(error)
    else:
        outcome = read.rows.height + read.rejects.height == len(lines)
    assert outcome
