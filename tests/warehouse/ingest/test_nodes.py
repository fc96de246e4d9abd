import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from thawline.warehouse.errors import UserError
from thawline.warehouse.ingest.id_tables import read_knowledge, read_links
from thawline.warehouse.ingest.nodes import no_nodes, read_nodes
from thawline.warehouse.schema import InteractionsTable, KnowledgeTable, LinksTable, NodesTable, Schema, stored_name

HEADER = "sku,title,brand,price,tags"
ROLES = {"name": "title", "attributes": ("brand",), "numbers": ("price",), "lists": {"tags": "|"}, "text": ("title",)}


def shop(**roles):
    log = InteractionsTable(path="", user="who", item="what")
    return Schema(interactions=log, items=NodesTable(path="items.csv", id="sku", **roles))


def catalogue(folder, *files, request=False):
    paths = [folder / f"{number}.csv" for number in range(len(files))]
    for path, lines in zip(paths, files, strict=True):
        path.write_text("\n".join([HEADER, *lines]))
    return read_nodes(shop(**ROLES), "item", paths[::-1], request=request)


def test_roles_give_types_and_empty_is_null(tmp_path):
    rows = catalogue(tmp_path, ["b,=SUM(A1) <script>,007,9.5, x | |y ", "a,, ,NA,|"]).rows
    assert rows.rows() == [("a", None, None, None, None), ("b", "=SUM(A1) <script>", "007", 9.5, ["x", "y"])]
    assert rows.columns == ["item", "title", "brand", "price", "tags"]
    assert rows.schema == no_nodes(shop(**ROLES), "item").schema


@pytest.mark.parametrize("write", ["write_parquet", "write_ndjson"])
def test_native_lists_are_not_split_again(tmp_path, write):
    path = tmp_path / ("items.parquet" if write == "write_parquet" else "items.jsonl")
    getattr(pl.DataFrame({"sku": [1, 2, 3], "tags": [["a|b", " c", None, ""], [], None]}), write)(path)
    rows = read_nodes(shop(lists={"tags": "|"}), "item", [path]).rows
    assert rows.rows() == [("1", ["a|b", "c"]), ("2", None), ("3", None)]


def test_unreadable_number_is_emptied_and_reported(tmp_path):
    read = catalogue(tmp_path, ["a,,,1,", "b,,,ask,", "c,,,3,", ",,,4,"])
    assert read.rows["price"].to_list() == [1, None, 3]
    assert read.rejects.select("row", "reason").rows() == [
        (2, "'price' is not a number (the row was kept, with that cell empty)"),
        (4, "no item"),
    ]


def test_mostly_unreadable_numbers_are_an_error(tmp_path):
    with pytest.raises(UserError, match=r"0\.csv, row 2: '10-20' in 'price'.*items\.attributes"):
        catalogue(tmp_path, ["a,,,1,", "b,,,10-20,", "c,,,20-30,"])


def test_last_file_wins_then_the_fullest_row(tmp_path):
    read = catalogue(tmp_path, ["a,Old,Acme,1,x", "b,A,,,", "b,B,Acme,,"], ["a,New,,,"])
    assert (read.rows["title"].to_list(), read.left_out, read.read) == (["New", "B"], {"listed twice": 2}, 4)


@settings(derandomize=True, database=None, deadline=None, max_examples=30)
@given(st.lists(st.tuples(st.sampled_from("ab"), *[st.sampled_from(["", "1", "2"])] * 4), min_size=1), st.data())
def test_row_order_never_matters(rows, data):
    first, second = (
        read_nodes(shop(**ROLES), "item", pl.DataFrame(each, schema=HEADER.split(","), orient="row")).rows
        for each in (rows, data.draw(st.permutations(rows)))
    )
    assert first.rows() == second.rows()
    assert first["item"].to_list() == sorted({row[0] for row in rows})


@pytest.mark.parametrize(
    "roles",
    [{"attributes": ("a",), "numbers": ("a",)}, {"name": "a", "lists": {"a": "|"}}, {"attributes": ("sku",)}],
)
def test_double_roles_are_refused(roles):
    with pytest.raises(UserError, match="more than one role"):
        no_nodes(shop(**roles), "item")


def test_a_feature_may_be_called_item():
    rows = read_nodes(
        shop(attributes=("item", "file")), "item", pl.DataFrame({"item": "x", "sku": 1, "file": "y"})
    ).rows
    assert rows.to_dicts() == [{"item": "1", stored_name("item", "item"): "x", "file": "y"}]
    assert (stored_name("item", "item"), stored_name("item", "user")) == ("item_", "item")


def test_request_keeps_first_seen_order(tmp_path):
    rows = catalogue(tmp_path, ["b,,,,", "a,,,,", "b,Full,,,"], request=True).rows
    assert rows.select("item", "title").rows() == [("b", "Full"), ("a", None)]
    assert catalogue(tmp_path, [], request=True).rows.schema == rows.schema


def test_request_has_all_features_or_none():
    schema = shop(name="title", attributes=("brand", "size"))

    def read(side="item", **columns):
        return read_nodes(schema, side, pl.DataFrame(columns), request=True).rows.to_dicts()

    assert read(what=[2, 1, 2], other=[0, 0, 0]) == [{"item": "2"}, {"item": "1"}]
    assert read("user", who=["ann"]) == [{"user": "ann"}]
    assert read(item=[1], brand=[None], size=[42.0]) == [{"item": "1", "brand": None, "size": "42"}]
    with pytest.raises(UserError, match=r"not 'size'.*empty cells are fine"):
        read(sku=[1], brand=["Acme"])


def test_request_with_an_unreadable_number_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"0\.csv, row 1: 'price' is not a number"):
        catalogue(tmp_path, ["a,,,ask,"], request=True)


def test_triples_are_distinct_and_sorted_whatever_they_are_about():
    triples = pl.DataFrame({"s": ["unsold", "b", "b", "c"], "relation": ["r"] * 4, "tail": [1, 2, 2, None]})
    read = read_knowledge(KnowledgeTable(path="", head="s"), triples)
    assert read.rows.rows() == [("b", "r", "2"), ("unsold", "r", "1")]
    assert (read.left_out, read.rejects["reason"].to_list()) == ({"repeated": 1}, ["no tail"])


def test_links_are_distinct_and_sorted():
    links = read_links(LinksTable(path="", entity="qid"), pl.DataFrame({"qid": ["Q2", "Q1", "Q2"], "item": [2, 1, 2]}))
    assert links.rows.to_dict(as_series=False) == {"item": ["1", "2"], "entity": ["Q1", "Q2"]}
