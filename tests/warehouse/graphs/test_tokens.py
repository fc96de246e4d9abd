"""Text matches whatever its offset, Unicode form or accents, and a stored vocabulary keeps its tokenizer."""

import json
import unicodedata
from dataclasses import replace

import polars as pl
import pytest
from planted import events, two_genres

from thawline.models.simple.popularity import Popularity
from thawline.serving.fitted import Fitted
from thawline.serving.model import LoadedModel
from thawline.warehouse.encoding.encoded import EncodedState
from thawline.warehouse.encoding.encoder import Encoder
from thawline.warehouse.encoding.vocabulary import Vocabulary
from thawline.warehouse.graphs.tokens import tokenize
from thawline.warehouse.schema import ItemsTable

TITLES = {
    "bestseller": "Oak table",
    "chinese": "棕色真皮钱包",
    "japanese": "黒い革の財布",
    "katakana": "コーヒーカップ",
    "korean": "가죽 지갑",
    "thai": "กระเป๋าสตางค์",
    "portuguese": "Xícara café",
    "polish": "Łódź",
    "arabic": "مَحْفَظَة",
}


def make_tables(titles):
    tables = two_genres()
    items = pl.DataFrame({"item": list(titles), "title": list(titles.values()), "brand": None})
    items = items.with_columns(brand=pl.when(pl.col("item") == "polish").then(pl.lit("Nestlé")))
    table = ItemsTable(path="items.csv", id="item", name="title", text=("title",), attributes=("brand",))
    interactions = events([*((f"buyer-{item}", item) for item in titles), ("another", "bestseller")])
    schema = replace(tables.schema, items=table)
    return replace(tables, schema=schema, interactions=interactions, items=items, knowledge=tables.knowledge.clear())


@pytest.fixture(scope="module")
def model():
    encoded = EncodedState.fit(make_tables(TITLES))
    return LoadedModel("shop", "popularity", 1, Fitted.of(encoded, Popularity().fit(encoded.dataset())))


@pytest.mark.parametrize(
    ("columns", "expected_item"),
    [
        ({"title": "深棕色真皮钱包"}, "chinese"),
        ({"title": "iPhone15真皮壳"}, "chinese"),
        ({"title": "茶色の革の財布"}, "japanese"),
        ({"title": "白ｺｰﾋｰｶｯﾌﾟ"}, "katakana"),
        ({"title": "남성가죽지갑"}, "korean"),
        ({"title": "ขายกระเป๋าสตางค์หนัง"}, "thai"),
        ({"title": unicodedata.normalize("NFD", "Xícara café")}, "portuguese"),
        ({"title": "XICARA CAFE"}, "portuguese"),
        ({"title": "lodz"}, "polish"),
        ({"title": "محفظة"}, "arabic"),
        ({"brand": unicodedata.normalize("NFD", "Nestlé")}, "polish"),
    ],
)
def test_a_new_item_matches_whatever_the_offset_form_or_accents(model, columns, expected_item):
    row = {"item": "new", "title": None, "brand": None} | columns
    assert model.similar("new", k=1, items=[row]).select("similar", "route").row(0) == (expected_item, "profile")


def test_diversity_separates_near_duplicate_titles_without_spaces(model):
    titles = {"a": "男士棕色真皮钱包", "b": "新男士棕色真皮钱包", "c": "白色陶瓷咖啡杯"}
    items = [{"item": item, "title": title, "brand": None} for item, title in titles.items()]
    boost = [{"where": "item = 'b'", "by": 2.5}]
    results = model.recommend(["x"], 2, items=items, among=list(titles), pin=["a"], boost=boost, diversity=1)
    assert results["item"].to_list() == ["a", "c"]


def test_english_tokens_are_the_same_in_both_versions():
    texts = ["Acme™ 2-in-1 Men's T-shirt, 60W ½ price… a_b", "The “Oak” lamp — 5m²", "word " * 300, "", None]
    for series in (pl.Series(texts), pl.Series(texts[2:]), pl.Series([*texts, "钱包"])):
        assert tokenize(series).head(len(texts)).to_list() == tokenize(series, 1).head(len(texts)).to_list()


def test_a_vocabulary_stored_without_a_tokenizer_version_keeps_the_first(tmp_path):
    tables = make_tables(TITLES)
    vocabulary = Encoder.fit(tables).vocabulary
    entities = pl.Series("entities", ["word=cafe", "word=café", "word=色真", "word=真皮"])
    replace(vocabulary, entities=entities).save(tmp_path)

    def find_matched_words():
        encoder = Encoder(tables.schema, Vocabulary.load(tmp_path))
        edges = encoder.describe(make_tables({"new": "棕色真皮 café"}).catalogue, pl.Series(["new"]))
        return set(encoder.vocabulary.nodes.gather(edges.tail))

    assert find_matched_words() == {"word=cafe", "word=色真", "word=真皮"}
    stored = json.loads((tmp_path / "bins.json").read_text())
    del stored["tokenizer_version"]
    (tmp_path / "bins.json").write_text(json.dumps(stored))
    assert find_matched_words() == {"word=café", "word=真皮"}
