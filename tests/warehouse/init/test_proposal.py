import csv
import zipfile
from importlib.resources import files

import polars as pl
import pytest
import yaml
from pydantic import TypeAdapter

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.files import find_files
from thawline.warehouse.ingest.nodes import read_nodes
from thawline.warehouse.init import samples
from thawline.warehouse.init.preview import preview
from thawline.warehouse.init.proposal import propose_project
from thawline.warehouse.schema import Schema
from thawline.warehouse.sources.demo import generate_shop, write_shop

ROWS = range(100)


def as_schema(text):
    project = yaml.safe_load(text)
    return TypeAdapter(Schema).validate_python(
        {key: project[key] for key in project.keys() - {"name", "source", "split"}}
    )


def propose(folder, tables=None):
    """The proposal for a folder's files, as text and as a schema that has read them without a reject."""
    for name, columns in (tables or {}).items():
        (folder / name).parent.mkdir(exist_ok=True)
        with (folder / name).open("w", newline="") as file:
            csv.writer(file).writerows([columns, *zip(*columns.values(), strict=False)])
    text = propose_project([path for path in folder.rglob("*") if path.is_file()], folder)
    if "cannot tell" in text:
        return text, None
    schema = as_schema(text)
    if "time_format" not in text:
        assert not [line for line in preview(text, folder) if "CHECK" in line]
    for side, table in (("user", schema.users), ("item", schema.items)):
        assert not table or read_nodes(schema, side, find_files(table.path, folder)).rejects.is_empty()
    return text, schema


def plain_log(**more):
    return {"userId": [row % 10 for row in ROWS], "movieId": [row // 2 for row in ROWS], **more}


def test_demo_shop_gets_its_own_project_file(tmp_path):
    write_shop(generate_shop(users=300, items=200, days=5), tmp_path)
    assert propose(tmp_path)[1] == as_schema((files("thawline.pipelines") / "projects/demo.yaml").read_text())


def test_real_grocery_export(real_data):
    text, schema = propose(real_data / "grocery")
    log = schema.interactions
    assert (log.user, log.item, log.time, log.rating) == ("household_id", "product_id", "transaction_timestamp", None)
    assert schema.repeats
    assert "7.7% of 75,000" in text
    assert (schema.users.path, schema.users.numbers, len(schema.users.attributes)) == ("demographics.csv", (), 7)
    assert (schema.items.path, schema.items.numbers, len(schema.items.attributes)) == ("products.csv", (), 6)


def test_ids_are_found_by_their_values_when_names_say_nothing(tmp_path):
    tables = {
        "log.csv": {"n": [1, 2] * 50, "b": [f"p{row % 7}" for row in ROWS], "a": [f"c{row % 9}" for row in ROWS]},
        "one.csv": {"k": [f"c{row}" for row in range(9)], "age": range(20, 29)},
        "two.csv": {"ref": [f"p{row}" for row in range(7)], "brand": "xxxyyyy"},
    }
    text, schema = propose(tmp_path, tables)
    assert (schema.interactions.user, schema.interactions.item, schema.users.id, schema.items.id) == (
        "a",
        "b",
        "k",
        "ref",
    )
    assert "# CHECK" not in text


def test_time_rating_and_events(tmp_path):
    more = {"week": ROWS, "ts": range(1700000000, 1700000100), "stars": [1, 5] * 50, "event": ["view", "buy"] * 50}
    log = propose(tmp_path, {"log.csv": plain_log(**more)})[1].interactions
    assert (log.time, log.rating, log.event.weights, log.event.hide) == (
        "ts",
        "stars",
        {"buy": 10, "view": 1},
        ("buy",),
    )


def test_repeat_buying_is_measured(tmp_path):
    text, schema = propose(tmp_path, {"log.csv": plain_log(userId=[row // 2 for row in ROWS])})
    assert schema.repeats
    assert "50.0% of 100 rows" in text


def test_a_view_before_a_purchase_is_no_repeat(tmp_path):
    log = plain_log(userId=[row // 2 for row in ROWS], action=["view", "purchase"] * 50)
    assert not propose(tmp_path, {"log.csv": log})[1].repeats


def test_personal_and_unique_columns_are_left_out(tmp_path):
    users = {"id": ROWS, "contact": [f"{row}@example.com" for row in ROWS], "token": [f"t{row}" for row in ROWS]}
    users |= {"zip": ["01234", "99999"] * 50, "full_name": [f"A B C{row}" for row in ROWS]}
    text, schema = propose(tmp_path, {"log.csv": plain_log(), "users.csv": users})
    assert schema.users.features == schema.users.attributes == ("zip",)
    assert "Not used: contact (personal data)" in text
    assert "Not used: token" in text


def test_odd_column_names_survive_yaml(tmp_path):
    odd = ("no", "2024", "a: b", "#tag", 'say "hi"', "[x], {y}", "größe", "*", "null", "1e3")
    movies = {"movieId": range(50), **dict.fromkeys(odd, "ab" * 25)}
    assert propose(tmp_path, {"log.csv": plain_log(), "*: movies.csv": movies})[1].items.attributes == odd


@pytest.mark.parametrize(
    ("names", "pattern"),
    [
        (["log-2025-01-11.csv", "log-2025-01-21.csv"], "log-*.csv"),
        (["day=01/part.csv", "day=02/part.csv"], "day=*/part.csv"),
    ],
)
def test_daily_files_become_a_glob_that_tomorrow_matches(tmp_path, names, pattern):
    tables = {names[0]: plain_log(), names[1]: plain_log(added=ROWS)}
    assert propose(tmp_path, tables)[1].interactions.path == pattern


def test_parquet_json_and_titled_files(tmp_path):
    pl.DataFrame(plain_log()).write_parquet(tmp_path / "log.parquet")
    pl.DataFrame({"movieId": [1, 2], "cast": [["a", "b"], ["c"]]}).write_ndjson(tmp_path / "movies.jsonl")
    (tmp_path / "people.csv").write_text("Export;;\nuserId;plan;spend\n1;a;1,5\n2;b;2,5\n")
    schema = propose(tmp_path)[1]
    assert (schema.items.lists, schema.users.attributes, schema.users.numbers) == ({"cast": "|"}, ("plan",), ("spend",))


def test_only_the_top_of_a_long_log_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(samples, "SAMPLE_ROWS", 40)
    assert "of 40 rows read" in propose(tmp_path, {"log.csv": plain_log()})[0]


@pytest.mark.parametrize(
    ("tables", "mark"),
    [
        ({"log.csv": {"a": [1, 1, 2], "b": [1, 2, 2]}}, "user: [a, b]  # CHECK"),
        ({"log.csv": plain_log(date=["03/04/2024"] * 100)}, "# time_format"),
        ({"log.csv": plain_log(), "stores.csv": {"store": "xy", "town": "ab"}}, "CHECK: stores.csv is not used"),
        ({"log.csv": plain_log(), "users.csv": {"userId": ["u1", "u2"]}}, "CHECK: only 0% of the IDs match"),
    ],
)
def test_doubts_are_marked(tmp_path, tables, mark):
    assert mark in propose(tmp_path, tables)[0]


@pytest.mark.parametrize(
    ("tables", "message"),
    [
        ({"items.csv": {"sku": "abc", "brand": "xxy"}}, "Include the interaction log"),
        ({"log.csv": {"1": [2], "7": [8]}}, "Cannot tell which columns"),
        ({"log.csv": {}}, "is empty"),
        ({"1.csv": plain_log(), "2.csv": plain_log(), "users.csv": {"userId": [1], "age": [9]}}, "folder of their own"),
    ],
)
def test_unclear_files_are_refused(tmp_path, tables, message):
    with pytest.raises(UserError, match=message):
        propose(tmp_path, tables)


@pytest.mark.parametrize(
    ("name", "rows_a_value", "is_session"),
    [("basket_id", 4, True), ("InvoiceNo", 4, True), ("order_id", 1, False), ("order_status", 4, False)],
)
def test_a_column_that_groups_rows_into_visits_is_the_session(tmp_path, name, rows_a_value, is_session):
    schema = propose(tmp_path, {"log.csv": plain_log(**{name: [f"v{row // rows_a_value}" for row in ROWS]})})[1]
    assert schema.interactions.session == (name if is_session else None)


@pytest.mark.parametrize("other", ["Ship Date", "required_date", "user_created_at"])
def test_a_finer_time_of_something_else_is_not_the_events(tmp_path, other):
    times = {
        other: [f"2025-02-01 10:{row % 60:02}" for row in ROWS],
        "date": [f"2025-01-0{1 + row % 9}" for row in ROWS],
    }
    assert propose(tmp_path, {"log.csv": plain_log(**times)})[1].interactions.time == "date"


def test_peoples_names_describe_neither_items_nor_users(tmp_path):
    log = {"user_id": [row // 4 for row in ROWS], "sku": [f"s{row // 2}" for row in ROWS]}
    log["Deliver to name"] = [f"Ann {row // 4}" for row in ROWS]
    users = {"user_id": range(25), "First Name": ["Ann", "Bo"] * 13, "tier": "ab" * 13}
    schema = propose(tmp_path, {"log.csv": log, "users.csv": users})[1]
    assert (schema.items, schema.users.features) == (None, ("tier",))


def test_a_page_is_not_the_item_and_purchases_that_lack_it_are_named(tmp_path):
    log = {
        "user_id": [row % 10 for row in ROWS],
        "product_id": [f"p{row % 7}" if row % 5 else "" for row in ROWS],
        "page_url": [f"https://shop.example/{row % 7}" for row in ROWS],
        "event": ["view" if row % 5 else "purchase" for row in ROWS],
    }
    text, schema = propose(tmp_path, {"log.csv": log})
    assert schema.interactions.item == "product_id"
    assert "leaves out every purchase" in text


def test_a_few_staff_beside_many_clients_are_a_doubt(tmp_path):
    log = {"user_id": [row % 3 for row in ROWS], "client_id": [row // 2 for row in ROWS], "sku": "abcde" * 20}
    assert "user: [user_id, client_id]" in propose(tmp_path, {"log.csv": log})[0]


def test_placeholders_are_neither_items_nor_sessions(tmp_path):
    log = {
        "user_id": [f"u{row % 9}" if row % 4 else "" for row in ROWS],
        "sku": [f"s{row % 7}" if row % 10 else "NULL" for row in ROWS],
        "order_id": [f"o{row // 8}" if row % 4 else "(not set)" for row in ROWS],
    }
    where = propose(tmp_path, {"log.csv": log})[1].interactions.where
    assert where == "user_id IS NOT NULL AND \"sku\" <> 'NULL'"


def test_a_copy_is_left_out_and_files_of_other_names_are_listed(tmp_path):
    pl.DataFrame(plain_log()).write_parquet(tmp_path / "sales.parquet")
    assert propose(tmp_path, {"sales.csv": plain_log()})[1].interactions.path == "sales.csv"
    assert "CHECK: returns.csv, sales.csv are read as one" in propose(tmp_path, {"returns.csv": plain_log()})[0]


def test_lines_with_a_key_of_their_own_are_no_catalogue(tmp_path):
    lines = {"item_id": ROWS, "order_id": [row // 2 for row in ROWS], "product_id": [row % 7 for row in ROWS]}
    orders = {"entity_id": range(50), "customer_id": [row % 9 for row in range(50)]}
    log = propose(tmp_path, {"order_items.csv": lines, "orders.csv": orders})[1].interactions
    assert (log.user, log.item, log.join.key) == ("customer_id", "product_id", "entity_id")


def test_an_empty_member_does_not_hide_the_rest_of_an_archive(tmp_path):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        archive.writestr("about.csv", "exported,by\n")
        archive.writestr("log.csv", pl.DataFrame(plain_log()).write_csv())
    assert propose(tmp_path)[1].interactions.member == "log.csv"


def test_items_with_text_get_linking_and_embeddings_to_switch_on(tmp_path):
    write_shop(generate_shop(users=200, items=80), tmp_path)
    text, schema = propose(tmp_path)
    switched_on = as_schema(text.replace("# linking:", "linking:").replace("# embeddings:", "embeddings:"))
    assert (schema.linking, schema.embeddings) == (None, None)
    assert switched_on.linking.names
    assert switched_on.embeddings.model
    (tmp_path / "catalogue.csv").unlink()
    assert "linking" not in propose(tmp_path)[0]
