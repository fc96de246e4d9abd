"""Archives, workbooks, nested fields, partitions, joins, pairs, and the ways that cells are written."""

import bz2
import gzip
import json
import lzma
import uuid
import zipfile
from datetime import UTC, datetime

import duckdb
import polars as pl
import pyarrow
import pytest
import xlsxwriter
from hypothesis import given
from hypothesis import strategies as st

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats import archives
from thawline.warehouse.formats.files import find_files
from thawline.warehouse.ingest.interactions import log_columns, read_interactions
from thawline.warehouse.ingest.nodes import read_nodes
from thawline.warehouse.readers.cells import read_joined
from thawline.warehouse.schema import InteractionsTable, ItemsTable, JoinedTable, Pairs, Schema

CLEAN, PAIRS = b"who,what\nann,a\nbob,b\n", [("ann", "a"), ("bob", "b")]
NOON = datetime(2025, 7, 13, 12, 5, tzinfo=UTC)


def log(**keys):
    return Schema(interactions=InteractionsTable(**{"path": "log", "user": "who", "item": "what", **keys}))


def save(folder, content, name="log.csv"):
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder / name


def rows(source, *columns, **keys):
    read = read_interactions(log(**keys), source if isinstance(source, list | pl.DataFrame) else [source])
    assert read.rejects.is_empty(), read.rejects.rows()
    return read.rows.select(columns or ("user", "item")).rows()


def items(path, **keys):
    schema = Schema(interactions=log().interactions, items=ItemsTable(**{"path": "items", "id": "id", **keys}))
    return read_nodes(schema, "item", path if isinstance(path, list) else [path])


def zipped(folder, **members):
    with zipfile.ZipFile(folder / "export.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return folder / "export.zip"


PACKERS = {
    "gz": gzip.compress,
    "bz2": bz2.compress,
    "xz": lzma.compress,
    "zst": lambda raw: pyarrow.compress(raw, "zstd", asbytes=True),
}


@pytest.mark.parametrize("suffix", PACKERS)
def test_a_compressed_file_is_read_whole_or_not_at_all(tmp_path, monkeypatch, suffix):
    pack, name = PACKERS[suffix], f"log.csv.{suffix}"
    assert rows(save(tmp_path, pack(CLEAN[:15]) + pack(CLEAN[15:]), name)) == PAIRS
    with pytest.raises(UserError, match="Cannot read"):
        rows(save(tmp_path, pack(CLEAN)[:-3], name))
    monkeypatch.setattr(archives, "FEWEST_BYTES_REFUSED", 1_000_000)
    with pytest.raises(UserError, match="over 300 times its size"):
        rows(save(tmp_path, pack(CLEAN + b"0" * 9_000_000), name))


def test_an_archive_has_one_table_or_is_asked_which(tmp_path):
    assert rows(zipped(tmp_path, **{"a/log.csv": CLEAN, "README.txt": "Hello", "__MACOSX/._log.csv": "\0"})) == PAIRS
    several = zipped(tmp_path, **{"a/1.csv": CLEAN, "a/2.csv.gz": gzip.compress(CLEAN), "items.csv": "id\n1\n"})
    assert rows(several, member="?.csv*") == PAIRS * 2
    with pytest.raises(UserError, match=r"holds a/1\.csv, a/2\.csv\.gz, items\.csv\. Set `member`"):
        rows(several)
    with pytest.raises(UserError, match=r"Did you mean 'items\.csv'"):
        rows(several, member="item.csv")


def test_a_workbook_has_titles_typed_cells_and_other_sheets(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "log.xlsx", {"default_date_format": "yyyy-mm-dd"}) as workbook:
        workbook.add_worksheet("Notes").write_row(0, 0, ["About", "this"])
        sheet = workbook.add_worksheet("Lines")
        for number, row in enumerate(
            [["Export"], [], ["Who", "What", "Day", "Clock"], ["007", 9780123456789, NOON.date()], []]
        ):
            sheet.write_row(number, 1, row)
        sheet.write(3, 4, NOON.time(), workbook.add_format({"num_format": "hh:mm"}))
    assert rows(path, "user", "item", "time", sheet="lines", time="day", time_of_day="clock") == [
        ("007", "9780123456789", NOON)
    ]
    with pytest.raises(UserError, match=r"That is the sheet 'Notes'\. To read another, set `sheet`"):
        rows(path)
    with pytest.raises(UserError, match="Did you mean 'Lines'"):
        rows(path, sheet="Line")


LINE = st.fixed_dictionaries({"sku": st.text('ab"\\é', min_size=1), "count": st.none() | st.integers(1, 5)})
ORDER = st.fixed_dictionaries(
    {"buyer": st.fixed_dictionaries({"id": st.integers(0, 9)}), "lines": st.none() | st.lists(LINE, max_size=3)}
)


@given(st.lists(st.lists(ORDER, max_size=3), max_size=3))
def test_each_element_makes_a_row_in_json_in_parquet_and_in_a_cell(tmp_path_factory, days):
    folder = tmp_path_factory.getbasetemp()
    days = [[{"buyer": {"id": 1}, "lines": [{"sku": "a", "count": 2}]}], *days]
    lines = [(order, line) for day in days for order in day for line in order["lines"] or []]
    expected = [(str(order["buyer"]["id"]), line["sku"], line["count"] or 1) for order, line in lines]
    pl.DataFrame({"orders": days}).write_parquet(folder / "log.parquet")
    pl.DataFrame({"orders": map(json.dumps, days), "n": 1}).write_csv(folder / "log.csv")
    save(folder, "\n".join(json.dumps({"orders": day}) for day in days), "log.json")
    keys = {"user": "orders[].buyer.id", "item": "orders[].lines[].sku", "weight": "orders[].lines[].count"}
    for name in ("log.parquet", "log.csv", "log.json"):
        assert rows(folder / name, "user", "item", "weight", **keys) == expected


def test_nested_fields_in_conditions_in_late_rows_and_in_messages(tmp_path):
    early = [{"who": "ann", "a": {"what": "x", "price": 1}}] * 2_500
    path = save(
        tmp_path,
        "\n".join(map(json.dumps, [*early, {"who": "bob", "a": {"what": "y", "price": 9, "late": 1}}])),
        "log.json",
    )
    for where in ("a.price > 5", '"a.price" > 5', "a.late IS NOT NULL"):
        assert rows(path, item="a.what", where=where) == [("bob", "y")]
    with pytest.raises(UserError, match=r"Did you mean 'a\.what'"):
        rows(path, item="a.waht")
    with pytest.raises(UserError, match=r"has no column 'a\.waht'"):
        rows(save(tmp_path, 'who,a\nann,"{""what"": 1}"\n'), item="a.waht")


def test_a_catalogue_keeps_its_arrays_as_lists(tmp_path):
    row = {"id": 1, "maker": {"name": "Acme"}, "genres": [{"name": "Folk"}, {"name": "Kid's"}]}
    in_python = pl.DataFrame({name: [str(cell)] for name, cell in row.items()}).write_csv()
    for path in (save(tmp_path, json.dumps(row), "items.json"), save(tmp_path, in_python)):
        read = items(path, attributes=("maker.name",), lists={"genres[].name": "|"}).rows
        assert read.select("item", "maker.name", "genres[].name").rows() == [("1", "Acme", ["Folk", "Kid's"])]


@pytest.mark.parametrize("kind", ["parquet", "csv"])
def test_a_hive_folder_is_one_table_with_its_partitions_as_columns(tmp_path, kind):
    select = "FROM (VALUES ('ann', 'a/b c', DATE '2025-07-13'), ('bob', 'b', DATE '2025-07-14')) AS log(who, what, day)"
    duckdb.sql(f"COPY ({select}) TO '{tmp_path / 'log'}' (FORMAT {kind}, PARTITION_BY (day, what))")
    save(tmp_path, "x", "log/_SUCCESS"), save(tmp_path, "x", "log/.part.crc")
    first, second = rows(find_files("log", tmp_path), "user", "item", "time", time="day")
    assert (first, second[:2]) == (("ann", "a/b c", datetime(2025, 7, 13, tzinfo=UTC)), ("bob", "b"))


def test_parquet_uuids_and_large_floats_are_ids(tmp_path):
    user = uuid.uuid4()
    duckdb.sql(f"COPY (SELECT '{user}'::UUID AS who, 1.23e17::DOUBLE AS what) TO '{tmp_path / 'log.parquet'}'")
    assert rows(tmp_path / "log.parquet") == [(str(user), "123000000000000000")]


def test_lines_take_the_columns_that_they_lack_from_their_orders(tmp_path):
    def read(*orders):
        schema, join = log(session="order"), JoinedTable(path="", by="order", key="id", float_ids=True)
        paths = [save(tmp_path, text, f"orders-{number}.csv") for number, text in enumerate(orders)]
        lines = save(tmp_path, "order,what\n1,a\n2,b\n3,c\n")
        return read_interactions(schema, [lines], joined=read_joined(join, paths, log_columns(schema)))

    joined = read("id,who,what\n1.0,ann,x\n1.0,ann,x\n2.0,old,x\n", "id,who,what\n2.0,bob,x\n")
    assert (joined.rows.select("user", "item").rows(), joined.rejects["reason"].to_list()) == (
        PAIRS,
        ["its order is not in `join`"],
    )
    with pytest.raises(UserError, match="several different rows whose 'id' is '1'"):
        read("id,who\n1,ann\n1,bob\n")


def test_pairs_become_columns(tmp_path):
    path = save(
        tmp_path,
        "id,key,value,at\n1,stock,0,2025-02-01\n1,stock,4,2025-01-01\n1,tag,a,\n1,tag,b|c,\n2,stock,3,2025-01-01\n2,size,XL,\n",
    )
    pairs = Pairs(name="key", value="value", time="at")
    read = items(path, pairs=pairs, lists={"tag": "|"}, available="stock > 0").rows
    assert read.select("item", "tag", "size", "_available").rows() == [
        ("1", ["a", "b", "c"], None, False),
        ("2", None, "XL", True),
    ]
    assert items(path, pairs=pairs).rows["properties"][1].to_list() == ["size=XL", "stock=3"]
    with pytest.raises(UserError, match="Did you mean 'size'"):
        items(path, pairs=pairs, attributes=("sise",))


def test_a_catalogue_in_the_log_has_each_items_usual_title_and_nothing_of_its_users(tmp_path):
    sound = save(tmp_path, "who,id,title\nann,1,damaged\nann,1,Mug\nbob,1,Mug\nbob,1,\nbob,1,\nbob,1,\nbob,,\ncut\n")
    read = read_nodes(
        Schema(interactions=log().interactions, items=ItemsTable(path="log", id="id", name="title")),
        "item",
        [sound, save(tmp_path, 'who,id,title\na,"open\n', "new.csv")],
    )
    assert (read.rows.rows(), len(read.rejects)) == ([("1", "Mug")], 0)


def test_a_total_row_is_no_item_unless_it_has_a_name(tmp_path):
    keys = {"name": "title", "numbers": ("price",)}
    assert items(save(tmp_path, "id,title,price\n1,Mug,2\nTotal,,2\n"), **keys).left_out == {"total": 1}
    assert len(items(save(tmp_path, "id,title,price\n1,Mug,2\nTotal,Total cereal,2\n"), **keys).rows) == 2


@given(st.lists(st.text("ab ,'\"\\é[]{}:|", min_size=1).map(str.strip).filter(bool), max_size=4))
def test_a_list_is_read_as_python_or_json_wrote_it(tmp_path_factory, tags):
    frame = pl.DataFrame({"id": ["1", "2"], "tags": [repr(tags), json.dumps(tags)]})
    path = save(tmp_path_factory.getbasetemp(), frame.write_csv())
    assert items(path, lists={"tags": ","}).rows["tags"].to_list() == [tags or None] * 2


@pytest.mark.parametrize(
    ("cell", "tags"),
    [
        ("{a,b c}", ["a", "b c"]),
        ("['a' 'b']", ["a", "b"]),
        ("[1, None]", ["1"]),
        ("[Live] rock|[x]", ["[Live] rock", "[x]"]),
    ],
)
def test_other_spellings_of_lists(tmp_path, cell, tags):
    assert items(save(tmp_path, f"id;tags\n1;{cell}\n"), lists={"tags": "|"}).rows["tags"].to_list() == [tags]


def test_backslash_escapes_need_their_key(tmp_path):
    path = save(tmp_path, 'id,title\n1,"A \\"big\\" \\\\"\n2,One\\, two\\\nthree\n3,"Ends \\"so\\""\n')
    assert items(path, name="title", escape="backslash").rows["title"].to_list() == [
        'A "big" \\',
        "One, two three",
        'Ends "so"',
    ]
    with pytest.raises(UserError, match="set `escape: backslash`"):
        items(save(tmp_path, 'id,title\n1,"A \\"big\\" book"\n'), name="title")


def test_rows_that_a_spreadsheet_wrapped_in_quotes(tmp_path):
    assert rows(save(tmp_path, '"who;""what"""\r"ann;""a"""\r"bob;""b"""\r')) == PAIRS


def test_a_weight_column_and_float_ids(tmp_path):
    path = save(tmp_path, "who,what,n\n1.0,a,2.5\n1.0,b,\n1.5,c,-1\n")
    expected = [("1", 2.5, True), ("1", 1.0, True), ("1.5", 0.0, False)]
    assert rows(path, "user", "weight", "target", weight="n", float_ids=True) == expected
    assert (
        read_interactions(log(weight="n"), [save(tmp_path, "who,what,n\n1,a,lots\n")]).rejects["reason"][0]
        == "no valid weight"
    )


def times(*cells, **keys):
    return [time for (time,) in rows(pl.DataFrame({"who": "ann", "what": "a", "at": cells}), "time", time="at", **keys)]


@pytest.mark.parametrize(
    "cell",
    [
        "2025-07-13 05:05:00 PDT",
        "2025-07-13 04:05:00 PST",
        "2025-07-13 13:05 BST",
        "2025-07-13 14:05:00 Europe/Berlin",
        "2025-07-13T14:05:00+02:00[Europe/Berlin]",
        "2025-07-13 14:05:00 +0200 CEST m=+0.51",
        "2025-07-13 08:05:00 -0400",
        "Sun Jul 13 12:05:00 +0000 2025",
        "Sun Jul 13 14:05:00 CEST 2025",
        "Sun Jul 13 2025 17:35:00 GMT+0530 (India Standard Time)",
        "13/Jul/2025:14:05:00 +0200",
        "Sunday, July 13th, 2025 at 12:05pm",
        "7/13/2025 12:05:00.000 p.m.",
        "13.07.2025, 14:05 MESZ",
        "20250713T120500Z",
        "/Date(1752408300000)/",
    ],
)
def test_spellings_of_one_instant(cell):
    assert times(cell) == [NOON]


def test_an_ambiguous_zone_or_year_names_its_key_and_a_zone_places_local_times():
    with pytest.raises(UserError, match="Set `time_zone`"):
        times("2025-07-13 20:05 CST")
    with pytest.raises(UserError, match="Set `time_format`"):
        times("13-Jul-25")
    assert times("2025-07-13 06:05 CST", "2025-07-13 07:05 CDT") == [NOON] * 2
    cells = (
        "2025-07-13 20:05 CST",
        "2025-07-13 20:05",
        "13 July 2025 8:05 PM",
        "202507132005",
        "2025-07-13T12:05Z",
        "1752408300",
    )
    assert times(*cells, time_zone="Asia/Shanghai") == [NOON] * 6
    assert times(datetime(2025, 7, 13, 14, 5), time_zone="Europe/Berlin") == [NOON]
    assert times("2025-03-30 02:30", time_zone="Europe/Berlin") == [datetime(2025, 3, 30, 1, 30, tzinfo=UTC)]


@pytest.mark.parametrize("path", ["*.csv", "./log.csv", "**/*.csv"])
def test_a_catalogue_is_known_to_be_the_log_however_its_path_is_written(tmp_path, path):
    schema = Schema(interactions=log(path=path).interactions, items=ItemsTable(path="log.csv", id="what"))
    assert read_nodes(schema, "item", [save(tmp_path, "who,what,mail\nann,1,a@b.c\n")]).rows.columns == ["item"]
    assert read_nodes(schema, "item", [save(tmp_path, "what,size\n1,XL\n")]).rows.columns == ["item", "size"]


def test_a_request_in_pairs_may_lack_a_property(tmp_path):
    table = ItemsTable(path="x", id="id", pairs=Pairs(name="key", value="value"), attributes=("size", "brand"))
    schema, path = Schema(interactions=log().interactions, items=table), save(tmp_path, "id,key,value\n1,size,XL\n")
    assert read_nodes(schema, "item", [path], request=True).rows.rows() == [("1", "XL", None)]


@pytest.mark.parametrize(
    ("cell", "time_format"),
    [
        ("13.07.2025 14:05 Uhr", "%d.%m.%Y %H:%M Uhr"),
        ("13.07.2025 15.05 +0300", "%d.%m.%Y %H.%M %z"),
        ("13.07.2025 14:05", None),
        ("20250713T150500+0300", None),
        ("202507131405", None),
        ("1.7524083E9", None),
        ("2025-07-13T12:05:00Z", "%d.%m.%Y"),
    ],
)
def test_time_zone_moves_only_the_times_that_name_no_instant(tmp_path, cell, time_format):
    path = save(tmp_path, f"who,what,at\nann,a,{cell}\n")
    assert rows(path, "time", time="at", time_format=time_format, time_zone="Europe/Berlin") == [(NOON,)]


@pytest.mark.parametrize("cell", ["2025-07-13T12:05:00[Europe/Berlin]", "2025-07-13 12:05:00 (PDT)"])
def test_a_zone_in_brackets_is_not_dropped(tmp_path, cell):
    assert read_interactions(log(time="at"), [save(tmp_path, f"who,what,at\nann,a,{cell}\n")]).rows.is_empty()


@pytest.mark.parametrize(("longest", "expected"), [("1430", (9, 5, 0)), ("143000", (0, 9, 5))])
def test_a_clock_of_digits_is_padded_to_the_longest(tmp_path, longest, expected):
    path = save(tmp_path, f"who,what,day,clock\nann,a,2025-07-13,905\nbob,b,2025-07-13,{longest}\n")
    assert rows(path, "time", time="day", time_of_day="clock")[0] == (datetime(2025, 7, 13, *expected, tzinfo=UTC),)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("log.jsonl", '{"who":"ann","lines":[{"id":"a"}]}\n{"who":"bob","lines":{"id":"b"}}\n{"who":"cy"}\n'),
        ("log.csv", 'who,lines\nann,"[{""id"":""a""}]"\nbob,"[{""id"":"\ncy,[]\n'),
    ],
)
def test_what_is_no_array_is_a_reject_and_not_a_lost_row(tmp_path, name, text):
    read = read_interactions(log(item="lines[].id"), [save(tmp_path, text, name)])
    assert read.rows.select("user", "item").rows() == [("ann", "a")]
    assert read.rejects.select("row", "reason").rows() == [(2, "no item")]


def test_a_day_of_empty_arrays_has_no_rows(tmp_path):
    days = [f'{{"who":"ann","lines":[{lines}]}}\n' for lines in ('{"id":"a"}', "")]
    paths = [save(tmp_path, text, f"{day}.jsonl") for day, text in enumerate(days)]
    assert rows(paths, item="lines[].id") == [("ann", "a")]


def test_ids_in_two_arrays_side_by_side_are_refused(tmp_path):
    path = save(tmp_path, '{"who":"ann","lines":[{"id":"a"}],"params":[{"v":1},{"v":2}]}', "log.jsonl")
    with pytest.raises(UserError, match="two arrays"):
        rows(path, item="lines[].id", session="params[].v")


@pytest.mark.parametrize("blank", ["(not set)", "-1"])
def test_a_placeholder_session_does_not_merge_the_guests(tmp_path, blank):
    path = save(tmp_path, f"who,what,visit\nann,a,{blank}\n,b,{blank}\n,c,{blank}\n")
    assert read_interactions(log(session="visit"), [path]).rows.select("user", "session").rows() == [("ann", None)]
