"""Drafts for the layouts that shops and analytics tools export, with generated rows."""

import json
import zipfile
from datetime import timedelta

import numpy as np
import polars as pl
import pytest
import xlsxwriter
import yaml
from planted import START

from thawline.warehouse.errors import UserError
from thawline.warehouse.init.preview import preview
from thawline.warehouse.init.proposal import propose_project

RANDOM, ROWS = np.random.default_rng(0), 900
ORDER = np.arange(ROWS) // 3
USER, ITEM = RANDOM.integers(1, 120, ROWS)[ORDER], RANDOM.integers(1, 41, ROWS)
TIME = [START.replace(tzinfo=None) + timedelta(minutes=197 * int(each)) for each in ORDER]
SECONDS = [int(START.timestamp()) + 11_820 * each for each in ORDER]
TITLES = [f"Mug no. {each}" for each in ITEM]
EVENTS = ["view", "view", "purchase"] * (ROWS // 3)


def csv(header=True, separator=",", **columns):
    text = pl.DataFrame(columns, strict=False).write_csv(include_header=header, separator="\x02")
    return text.replace("\x02", separator)


def lines(rows):
    return "\n".join(json.dumps(row, default=int) for row in rows)


def drafted(folder, files, encoding=None):
    for name, content in files.items():
        (folder / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    text = propose_project(sorted(folder.iterdir()), folder, encoding)
    return yaml.safe_load(text), text, "\n".join(preview(text, folder))


ORDERS = csv(id=ORDER[::3], customer_id=USER[::3], employee_id=ORDER[::3] % 9, created=TIME[::3], shipped_at=TIME[::-3])
LAYOUTS = {
    "an order's name and an email come first": (
        {
            "orders.csv": csv(
                Name=[f"#{each}" for each in ORDER],
                Email=[f"{each}@example.com" for each in USER],
                **{"Lineitem name": TITLES, "Lineitem sku": ITEM},
            )
        },
        {"user": "Email", "item": "Lineitem sku", "items.name": "Lineitem name"},
    ),
    "a user ID that is mostly empty, and a date beside a time": (
        {
            "e.csv": csv(
                event_date=[f"{each:%Y%m%d}" for each in TIME],
                event_timestamp=SECONDS,
                user_id=[each if each % 9 == 0 else None for each in USER.tolist()],
                user_pseudo_id=[f"{each}.17" for each in USER],
                item_id=ITEM,
            )
        },
        {"user": "user_pseudo_id", "time": "event_timestamp"},
    ),
    "nested fields, and page views with no item": (
        {
            "t.json": lines(
                {"event": event, "userId": user, "properties": {"product_id": item} if item % 4 else {"url": "/"}}
                for event, user, item in zip(EVENTS, USER, ITEM, strict=True)
            )
        },
        {"item": "properties.product_id", "event.column": "event", "where": '"properties.product_id" IS NOT NULL'},
    ),
    "one object around orders with lines": (
        {
            "o.json": json.dumps(
                {
                    "orders": [
                        {"customer": {"id": USER[row]}, "lines": [{"sku": each} for each in ITEM[row : row + 3]]}
                        for row in range(0, ROWS, 3)
                    ]
                },
                default=int,
                indent=1,
            )
        },
        {"user": "orders[].customer.id", "item": "orders[].lines[].sku"},
    ),
    "JSON in a cell": (
        {"e.csv": csv(distinct_id=USER, properties=[json.dumps({"sku": int(each)}) for each in ITEM])},
        {"user": "distinct_id", "item": "properties.sku"},
    ),
    "lines and their orders, beside tables of small numbers": (
        {
            "orders.csv": ORDERS,
            "lines.csv": csv(order_id=ORDER, product_id=ITEM),
            "employees.csv": csv(employee_id=range(1, 41), title=["Clerk"] * 40),
        },
        {
            "join.key": "id",
            "user": "customer_id",
            "item": "product_id",
            "session": "order_id",
            "time": "created",
            "items": None,
        },
    ),
    "no header": (
        {
            "r.dat": csv(False, "::", a=USER, b=ITEM, c=ITEM % 5 + 1, d=SECONDS),
            "movies.dat": csv(False, "::", a=range(1, 41), b=[f"Film no. {each}" for each in range(40)]),
        },
        {"separator": "::", "columns": ["user", "item", "rating", "time"], "items.name": "title"},
    ),
    "guests as NULL": (
        {"o.csv": csv(customer_id=[str(each) if each % 4 else "NULL" for each in USER], sku=ITEM)},
        {"where": "customer_id <> 'NULL'"},
    ),
    "guests as 0, with orders": (
        {"o.csv": csv(customer_id=USER * (USER % 4 > 0), sku=ITEM, order_id=ORDER)},
        {"guest": "0", "session": "order_id", "where": None},
    ),
    "a user 0 like any other": ({"o.csv": csv(customer_id=USER - 1, sku=ITEM)}, {"where": None}),
    "IDs that pandas saved, and titles in the log": (
        {
            "o.csv": csv(
                InvoiceNo=ORDER,
                StockCode=ITEM,
                Description=TITLES,
                CustomerID=[each + 0.0 if each % 5 else None for each in USER.tolist()],
            )
        },
        {"float_ids": True, "user": "CustomerID", "session": "InvoiceNo", "items.name": "Description"},
    ),
    "a table of pairs": (
        {
            "e.csv": csv(visitorid=USER, itemid=ITEM),
            "p.csv": csv(itemid=np.arange(80) // 2 + 1, property=["colour", "brand"] * 40, value=list("abcde") * 16),
        },
        {"items.pairs.name": "property", "items.attributes": ["brand", "colour"]},
    ),
    "a date and a clock, hours, and a rating called overall": (
        {
            "p.csv": csv(
                user=USER,
                game=ITEM,
                date=[each.date() for each in TIME],
                clock=[f"{each:%H:%M}" for each in TIME],
                hours=ITEM / 4,
                overall=ITEM % 5,
            )
        },
        {"time": "date", "time_of_day": "clock", "weight": "hours", "rating": "overall"},
    ),
    "a feed, where what was seen stays hidden": (
        {
            "f.csv": csv(
                feedback_type=["read", "like", "read"] * 300,
                user_id=USER,
                item_id=ITEM,
                time_stamp=[f"{each} +0000 UTC" for each in TIME],
            )
        },
        {"time": "time_stamp", "event.column": "feedback_type", "event.hide": None, "event.target": None},
    ),
    "backslashes": (
        {"log.csv": csv(user=USER, item=ITEM), "books.csv": 'item;title\n1;"A \\"big\\" book"\n2;"B"\n'},
        {"items.escape": "backslash"},
    ),
}


@pytest.mark.parametrize(("files", "expected"), LAYOUTS.values(), ids=LAYOUTS)
def test_a_layout_gets_a_draft_that_reads_it(tmp_path, files, expected):
    project, _, shown = drafted(tmp_path, files)
    for key, value in expected.items():
        found = project if key.startswith("items") else project["interactions"]
        for name in key.split("."):
            found = found.get(name)
        assert found == value, key
    assert "CHECK" not in shown
    assert "Of the first 900 rows" in shown


def test_the_order_of_columns_decides_nothing(tmp_path):
    for folder, names in (("a", ("sku", "customer_id")), ("b", ("customer_id", "sku"))):
        (tmp_path / folder).mkdir()
        columns = {name: ITEM if name == "sku" else USER for name in names}
        log = drafted(tmp_path / folder, {"log.csv": csv(**columns)})[0]["interactions"]
        assert (log["user"], log["item"]) == ("customer_id", "sku")


def test_an_archive_and_a_workbook_are_looked_into(tmp_path):
    items = pl.DataFrame({"sku": range(1, 41), "title": [f"Mug {each}" for each in range(40)]})
    with xlsxwriter.Workbook(tmp_path / "shop.xlsx") as workbook:
        pl.DataFrame({"note": ["About this file"]}).write_excel(workbook, "About")
        items.write_excel(workbook, "Products", position="B3")
    with zipfile.ZipFile(tmp_path / "export.zip", "w") as archive:
        for name in ("README.txt", "log-01.csv", "log-02.csv"):
            archive.writestr(name, csv(user=USER, sku=ITEM))
    project, _, shown = drafted(tmp_path, {})
    assert (project["interactions"]["member"], project["items"]["sheet"]) == ("log-*.csv", "Products")
    assert "Of the first 1,800 rows" in shown


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_an_encoding_is_asked_for_and_given_only_to_the_files_that_need_it(tmp_path, encoding):
    files = {
        "log.csv": csv(user=USER, item=["Crème"] * 450 + ["Thé"] * 450).encode(encoding),
        "items.csv": "item,title\nCrème,é\nThé,è\n",
    }
    with pytest.raises(UserError, match="--encoding"):
        drafted(tmp_path, files)
    project, _, shown = drafted(tmp_path, files, encoding)
    assert (project["interactions"]["encoding"], project["items"].get("encoding")) == (encoding, None)
    assert "'Crème' (450)" in shown


def test_a_doubt_cannot_run_until_it_is_answered(home, thawline, tmp_path):
    (tmp_path / "orders.csv").write_text(csv(customer_id=USER, employee_id=ORDER % 9, thing=ITEM))
    shown = thawline("init", "orders.csv").out
    assert "item: [employee_id, thing]  # CHECK" in shown
    assert yaml.safe_load(shown) == yaml.safe_load((tmp_path / "project.yaml").read_text())
    assert "With the most rows" not in (tmp_path / "project.yaml").read_text()
    assert "write one of employee_id, thing" in thawline("run", "project.yaml", status=2).err
    thawline("run", "project.yaml", "--set", "interactions.item=thing", "--models", "popularity")


def test_a_run_joins_warns_of_spoilt_ids_and_names_too_few_targets(home, thawline, tmp_path):
    skus = [f"9.78{each}E+12" if each < 5 else str(each) for each in ITEM]
    (tmp_path / "lines.csv").write_text(csv(order_id=ORDER, sku=skus, event=["view"] * 890 + ["buy"] * 10))
    (tmp_path / "orders.csv").write_text(csv(order_id=ORDER[::3], customer_id=(USER * (USER % 4 > 0))[::3]))
    thawline("init", "lines.csv", "orders.csv")
    words = "run", "project.yaml", "--models", "popularity"
    assert (
        "Only 10 of them count, by `interactions.event.target`"
        in thawline(*words, "--set", "interactions.event.target=[buy]", status=2).err
    )
    warnings = thawline(*words, "--set", "interactions.guest=").err
    assert "rounded 4 item IDs" in warnings
    assert "The user '0' has" in warnings
    (tmp_path / "orders.csv").write_text((tmp_path / "orders.csv").read_text().replace("\n7,", "\n-7,"))
    thawline(*words, "--set", "interactions.guest=")
    assert (
        thawline("sql", "project.yaml", "SELECT reason FROM rejects").table.rows()
        == [("its order_id is not in `join`",)] * 3
    )


@pytest.mark.parametrize(
    ("folder", "encoding", "expected"),
    [
        ("deskdrop", None, ("personId", "contentId", "timestamp")),
        ("supermarket", None, ("household_id", "product_id", "transaction_timestamp")),
        ("ml-100k", "latin-1", ("user", "item", "time")),
        ("filmtrust", None, (["column_1", "column_2"], ["column_2", "column_1"], None)),
        ("book-crossing/raw-excerpt", "latin-1", (["column_1", "column_2"], ["column_2", "column_1"], None)),
    ],
)
def test_real_folders(real_data, tmp_path, folder, encoding, expected):
    log = yaml.safe_load(propose_project([real_data / folder], tmp_path, encoding))["interactions"]
    assert (log["user"], log["item"], log.get("time")) == expected
    assert log.get("columns", ["user"])[0] in ("user", "column_1")
