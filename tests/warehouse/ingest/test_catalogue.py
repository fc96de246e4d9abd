"""Catalogues that are wide, or that are read from the log's files."""

import polars as pl
import pytest

from thawline.assets.project.loading import load_project
from thawline.assets.steps.inputs import build_nodes
from thawline.assets.workspace import Workspace
from thawline.warehouse.formats import columns
from thawline.warehouse.ingest.nodes import read_nodes
from thawline.warehouse.schema import InteractionsTable, ItemsTable, JoinedTable, Schema

LOG = """order,user,sku,title,quantity,day
1,ann,mug,Mug,2,13/04/2025
2,bob,mug,wet damaged,-1,01/02/2025
2,bob,mug,wet damaged,-4,01/02/2025
2,bob,fee,Bank Charges,-1,01/02/2025
3,bob,adjust,Manual,,01/02/2025
"""


@pytest.mark.parametrize("where", ["quantity > 0", "day > DATE '2025-04-01'", "status = 'paid'"])
def test_rows_that_where_drops_add_no_item_and_no_title(where, tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    (tmp_path / "orders.csv").write_text("order,status\n1,paid\n2,returned\n")
    join = JoinedTable(path="orders.csv", by="order") if "status" in where else None
    log = InteractionsTable(path="log.csv", user="user", item="sku", time="day", where=where, join=join)
    schema = Schema(interactions=log, items=ItemsTable(path="log.csv", id="sku", name="title"))
    options = {"join_paths": [tmp_path / "orders.csv"]} if join else {}
    assert read_nodes(schema, "item", [tmp_path / "log.csv"], **options).rows.rows() == [("mug", "Mug")]


def test_the_items_asset_follows_a_changed_where_on_the_joined_table(home, tmp_path):
    (tmp_path / "log.csv").write_text(LOG)
    (tmp_path / "orders.csv").write_text("order,status\n1,paid\n2,returned\n")
    log = "{path: log.csv, user: user, item: sku, join: {path: orders.csv, by: order}}"
    (tmp_path / "shop.yaml").write_text(f"name: shop\ninteractions: {log}\nitems: {{path: log.csv, id: sku}}\n")
    for status, expected in {"paid": ["mug"], "returned": ["fee", "mug"]}.items():
        project = load_project(tmp_path / "shop.yaml", [f"interactions.where=status = '{status}'"])
        assert build_nodes(Workspace(project, "test"), "item")[0].table()["item"].to_list() == expected


def test_header_matching_normalizes_text_in_proportion_to_the_file(tmp_path, monkeypatch):
    normalized_lengths, normalize = [], columns._loosely
    monkeypatch.setattr(columns, "_loosely", lambda name: normalized_lengths.append(len(name)) or normalize(name))
    cells = {f"column {index}": ["A long title " * 10] * 20 for index in range(100)}
    pl.DataFrame({"sku": [f"item {index}" for index in range(20)], **cells}).write_csv(path := tmp_path / "items.csv")
    log = InteractionsTable(path="log.csv", user="user", item="sku")
    items = read_nodes(Schema(interactions=log, items=ItemsTable(path="items.csv", id="sku")), "item", [path]).rows
    assert items.shape == (20, 101)
    assert sum(normalized_lengths) < 20 * path.stat().st_size
