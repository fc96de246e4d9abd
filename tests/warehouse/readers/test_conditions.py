"""Rules on tables of many files, against the same rules in plain Python."""

import tempfile
from datetime import UTC, datetime
from pathlib import Path

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thawline.warehouse.ingest.interactions import read_interactions
from thawline.warehouse.ingest.nodes import read_nodes
from thawline.warehouse.readers.conditions import parse_condition
from thawline.warehouse.schema import InteractionsTable, ItemsTable, Schema
from thawline.warehouse.splits import draw

SKUS = [f"sku-{number}" for number in range(60)]


def membership(column, values):
    def rule(chosen, is_negated):
        sql = f"{column} {'NOT ' * is_negated}IN ({', '.join(map(repr, chosen))})"
        return sql, lambda row: (row[column] in chosen) != is_negated

    return st.builds(rule, st.lists(st.sampled_from(values), min_size=1, max_size=12, unique=True), st.booleans())


def either(first, second, word):
    combine = all if word == "AND" else any
    return f"({first[0]}) {word} ({second[0]})", lambda row: combine(rule[1](row) for rule in (first, second))


simple_rules = (
    membership("sku", SKUS)
    | membership("stock", range(20))
    | st.integers(0, 20).map(lambda least: (f"stock >= {least}", lambda row: row["stock"] >= least))
)
rules = simple_rules | st.builds(either, simple_rules, simple_rules, st.sampled_from(["AND", "OR"]))


@pytest.mark.slow
@given(rules, st.permutations(SKUS), st.integers(2, 20), st.sampled_from(["csv", "parquet", "ndjson"]))
def test_a_rule_holds_for_the_rows_that_plain_python_picks(rule, skus, rows_a_file, form):
    sql, holds = rule
    table = pl.DataFrame({"sku": skus, "stock": [int(sku[4:]) * 7 % 20 for sku in skus], "user": "u"})
    schema = Schema(
        interactions=InteractionsTable(path="", user="user", item="sku", where=sql),
        items=ItemsTable(path="-", id="sku", available=sql),
    )
    expected = [row["sku"] for row in table.to_dicts() if holds(row)]
    with tempfile.TemporaryDirectory() as folder:
        files = []
        for number, part in enumerate(table.iter_slices(rows_a_file)):
            files.append(Path(folder, f"{number:02}.{form}"))
            getattr(part, f"write_{form}")(files[-1])
        assert set(read_nodes(schema, "item", files).rows.filter("_available")["item"]) == set(expected)
        assert read_interactions(schema, files).rows["item"].to_list() == expected


def test_each_row_of_a_frame_in_many_pieces_gets_its_own_lot():
    pieces = [pl.DataFrame({"item": [f"{piece}-{n}" for n in range(3_000)]}) for piece in range(30)]
    one_by_one = pl.concat(draw(piece, ("item",), "salt") for piece in pieces)
    assert draw(pl.concat(pieces, rechunk=False), ("item",), "salt").equals(one_by_one)


@pytest.mark.parametrize("clock", ["current_date", "CURRENT_DATE - 3", "today()"])
def test_a_condition_on_the_date_is_stale_on_the_next_day(clock):
    assert parse_condition(f"released::DATE <= {clock}", "").moment == f"{datetime.now(UTC):%F}"
    assert parse_condition("year(released::DATE) - 1 > 2000", "").moment is None
