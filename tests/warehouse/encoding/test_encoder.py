from dataclasses import replace

import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import events, two_genres

from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.encoding.encoder import Encoder
from thawline.warehouse.graphs.attributes import attribute_triples, fit_bins
from thawline.warehouse.ids import Index, codes
from thawline.warehouse.ingest.links import apply_links, links_for_request
from thawline.warehouse.schema import NodesTable

TRIPLE = ["head", "relation", "tail"]


def tails(items, item):
    return set(items.encoder.vocabulary.nodes[items.describe(pl.Series([item])).tail])


def test_every_kind_of_column_becomes_triples():
    table = NodesTable(
        path="", id="item", attributes=("brand",), lists={"tags": "|"}, numbers=("price",), text=("title",)
    )
    prices = pl.DataFrame({"item": list("abcdefgh"), "price": [1.0, 2, 3, 4, 5, 6, 7, 8], "tags": [["x"]] * 8})
    rows = pl.DataFrame(
        {
            "item": ["x", "empty"],
            "brand": ["Acme", None],
            "tags": [["red", "new"], None],
            "price": [99.0, None],
            "title": ["Café au Lait, 2 東京都", None],
        }
    )
    triples = attribute_triples(rows, table, "item", fit_bins(prices, table, "item"))
    assert set(triples["head"]) == {"x"}
    words = {"word=cafe", "word=au", "word=lait", "word=東京", "word=京都", "word=東", "word=京", "word=都"}
    assert set(triples["tail"]) == {"brand=Acme", "tags=red", "tags=new", "price=7..", "price=8..", *words}


def test_numbers_are_binned_on_trained_items_only():
    tables = two_genres()
    schema = replace(tables.schema, items=NodesTable(path="", id="item", numbers=("price",)))
    items = pl.DataFrame({"item": ["jazz-0", "jazz-1", "unclicked"], "price": [1.0, 2.0, 1000.0]})
    assert max(map(max, Encoder.fit(replace(tables, schema=schema, items=items)).vocabulary.item_bins["price"])) == 2


def test_an_untrained_item_has_no_place_in_the_graph_but_keeps_its_edges_for_later():
    tables = two_genres()
    items = EncodedState.fit(tables.with_rows(tables.interactions.filter(pl.col("item") != "jazz-0"))).items
    assert "jazz-0" not in items.encoder.vocabulary.nodes
    assert tails(items, "jazz-0") == {"genre=jazz", "jazz-label-0"}


def test_edges_count_in_both_directions_and_dead_ends_are_dropped():
    tables = two_genres()
    extra = [("Miles", "played on", "jazz-0"), ("Miles", "born in", "Alton"), ("far", "from", "everything")]
    items = EncodedState.fit(replace(tables, knowledge=pl.DataFrame(extra, TRIPLE, orient="row"))).items
    assert tails(items, "jazz-0") == {"genre=jazz", "Miles"}
    assert not {"Alton", "far"} & set(items.encoder.vocabulary.entities)


def test_a_request_describes_an_untrained_item_anew_without_listing_it_twice():
    def admit(items, genre):
        listed = pl.DataFrame({"item": ["new"], "title": ["N"], "genre": [genre]})
        return items.with_rows(listed).admit(listed["item"])

    first, _ = admit(EncodedState.fit(two_genres()).items, "jazz")
    second, new = admit(first, "metal")
    assert second.ids.tail(2).to_list() == [None, "new"]
    assert second.encoder.vocabulary.nodes[new.triples.tail].to_list() == ["genre=metal"]
    assert tails(first, "new") == {"genre=jazz"}


def test_repeats_are_one_pair_whose_count_is_a_signal_and_a_dislike_only_hides():
    log = events([("u", "a")] * 3 + [("u", "b"), ("v", "c"), ("u", "c")], weight=[1.0, 1, 1, 1, 1, 0])
    encoded = EncodedState.fit(replace(two_genres(), interactions=log))
    history = encoded.queries(pl.Series(["u"])).events
    assert dict(zip(encoded.items.ids, history.strength.toarray()[0], strict=True)) == {"a": 2, "b": 1, "c": 0}
    assert history.hidden.nnz == 3


def test_links_keep_entity_7_apart_from_item_7():
    triples = pl.DataFrame([("1", "by", "7")], TRIPLE, orient="row")
    links = pl.DataFrame({"item": ["7", "8"], "entity": ["1", "1"]})
    stored = apply_links(triples, links)
    assert stored.rows() == [("7", "by", "entity:7"), ("8", "by", "entity:7")]
    asked = pl.DataFrame([("9", "by", "7")], TRIPLE, orient="row")
    assert apply_links(asked, links_for_request(links, stored, pl.Series(["9", "7"]))).rows() == [
        ("9", "by", "entity:7")
    ]


@given(st.lists(st.one_of(st.none(), st.integers(0, 400).map(str), st.text(max_size=2)), max_size=20))
def test_an_index_too_large_for_a_dictionary_gives_the_same_codes(asked):
    known = pl.Series([None if number % 9 == 0 else str(number * 7 % 600) for number in range(600)])
    index, ids = Index(known), pl.Series(asked, dtype=pl.String)
    index.MOST_IN_A_DICTIONARY = 0
    np.testing.assert_array_equal(index.codes(ids), codes(ids, known))


@pytest.mark.parametrize("rare", [-1.0, 1.0])
def test_a_common_number_shares_no_bin_with_a_rare_one(rare):
    table = NodesTable(path="", id="item", numbers=("flag",))
    rows = pl.DataFrame({"item": list(map(str, range(100))), "flag": [rare] + [0.0] * 99})
    triples = attribute_triples(rows, table, "item", fit_bins(rows, table, "item"))
    assert not set(triples.filter(head="0")["tail"]) & set(triples.filter(head="1")["tail"])


def test_forms_of_a_word_meet_in_a_stem_at_the_start_of_a_text_only():
    titles = {"short": "Networks", "alike": "On networking", "other": "Net worth", "long": "so " * 30 + "networked"}
    rows = pl.DataFrame({"item": list(titles), "title": list(titles.values())})
    triples = attribute_triples(rows, NodesTable(path="", id="item", text=("title",)), "item", {})
    shared = triples.filter(pl.col("tail").is_duplicated()).select("head", "tail")
    assert set(shared.rows()) == {("short", "word=netwo…"), ("alike", "word=netwo…")}


def test_numbers_in_a_list_are_binned_on_trained_items_only():
    tables = two_genres()
    schema = replace(tables.schema, items=NodesTable(path="", id="item", lists={"features": "|"}))
    features = [["price:float=1", "red"], ["price:float=2"], ["price:float=1000", "red"]]
    listed = pl.DataFrame({"item": ["jazz-0", "jazz-1", "unclicked"], "features": features})
    items = EncodedState.fit(replace(tables, schema=schema, items=listed, knowledge=tables.knowledge.clear())).items
    assert tails(items, "unclicked") == {"features=price=2..", "features=red"}
