import gzip
import resource
import sqlite3
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace

import polars as pl
import pytest
import spacy
from polars.testing import assert_frame_equal
from pydantic import TypeAdapter

from thawline.warehouse.errors import UserError
from thawline.warehouse.linking import items as linking_items
from thawline.warehouse.linking import neighbours
from thawline.warehouse.linking.build import build_knowledge_base
from thawline.warehouse.linking.dumps import knowledge_base_files
from thawline.warehouse.linking.items import RequestLinker, link_items, link_names
from thawline.warehouse.linking.linker import COMPONENT, link_texts, load_pipeline
from thawline.warehouse.linking.neighbours import linked_triples, prune_knowledge_base
from thawline.warehouse.schema import LinkingSettings

SETTINGS = LinkingSettings(wikidata="unused", min_relation_triples=1)
NAMES = {
    1: ["Marta Quillén"],
    2: ["Port Averly"],  # a town in Norland
    3: ["Port Averly"],  # and one in Sudmark
    4: ["Norland"],
    6: ["Sudmark"],
    7: ["Harbour"],  # a film
    8: ["harbour"],
    9: ["Port Averly Herons"],
    10: ["National Kite League", "N.K.L."],
    11: ["Tessaland Union"],
    12: ["California"],
}
STATEMENTS = [(1, 19, 2), (2, 131, 4), (3, 131, 6), (4, 463, 11), (6, 463, 11), (7, 161, 1), (9, 118, 10), (3, 31, 99)]
ALIASES = "".join(f"Q{entity}\t" + "\t".join(names) + "\n" for entity, names in NAMES.items())
TRIPLES = "".join(f"Q{head}\tP{relation}\tQ{tail}\n" for head, relation, tail in STATEMENTS)
TITLES = ["Marta Quillén visits Port Averly in Norland", "Herons win the NKL final", "Nothing to see here"]


def write_dump(folder, aliases=ALIASES, triples=TRIPLES):
    (folder / "aliases.tsv").write_text(aliases, encoding="utf-8")
    (folder / "triples.tsv").write_text(triples)
    return folder


def write_database(path, inlinks=None):
    with closing(sqlite3.connect(path)) as database, database:
        database.executescript(
            """CREATE TABLE joined(item_id, en_label, en_description, views, inlinks);
            CREATE TABLE aliases(item_id, en_alias, en_alias_lowercase);
            CREATE TABLE statements(source_item_id, edge_property_id, target_item_id)"""
        )
        for entity, (label, *aliases) in NAMES.items():
            database.execute("INSERT INTO joined VALUES (?, ?, '', 0, ?)", (entity, label, (inlinks or {}).get(entity)))
            database.executemany("INSERT INTO aliases VALUES (?, ?, ?)", [(entity, a, a.lower()) for a in aliases])
        database.executemany("INSERT INTO statements VALUES (?, ?, ?)", [*STATEMENTS, (1, 31, None)])
    return path


def built(source, out):
    out.mkdir()
    build_knowledge_base(source, out)
    return out


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    folder = tmp_path_factory.mktemp("wikidata") / "dump [1]"
    folder.mkdir()
    return built(write_dump(folder), folder / "base")


def articles(titles):
    return pl.DataFrame({"item": [f"a{n}" for n in range(len(titles))], "title": pl.Series(titles, dtype=pl.String)})


def links_of(titles, base, settings=SETTINGS):
    return link_items(articles(titles), ["title"], base, settings)[0]


def test_settings_import_no_heavy_library():
    code = "import sys, thawline.warehouse.schema; print(sys.modules.keys() & {'spacy', 'polars'})"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


@pytest.mark.parametrize("wrong", [{"depth": 4}, {"confidence": 2}, {"max_hub_triples": 0}])
def test_wrong_settings_are_named(wrong):
    with pytest.raises(ValueError, match=next(iter(wrong))):
        TypeAdapter(type(SETTINGS)).validate_python(vars(SETTINGS) | wrong)


@pytest.mark.parametrize(
    ("title", "expected"),
    [
        ("An evening with Marta Quillen's band", [("Marta Quillen", "Q1")]),
        ("🎉  “Marta Quille\u0301n”\nreturns", [("Marta Quille\u0301n", "Q1")]),
        ("Floods reach Port Averly in Norland", [("Port Averly", "Q2"), ("Norland", "Q4")]),
        ("Floods reach Port Averly in Sudmark", [("Port Averly", "Q3"), ("Sudmark", "Q6")]),
        ("Fans cheer the Port Averly Herons", [("Port Averly Herons", "Q9")]),
        ("Late goal sends Herons to the NKL final", [("Herons", "Q9"), ("NKL", "Q10")]),
        ("Fires spread in Calif. overnight", [("Calif", "Q12")]),
        ("Ten Ways To Paint A Harbour At Dawn", []),
        ("The mayor thanked Bruno Quillén", []),
    ],
)
def test_names_are_linked_and_look_alikes_are_not(base, title, expected):
    links = links_of([title], base)
    assert links.select("span", "entity").rows() == expected
    assert [title[start:end] for start, end in links.select("start", "end").rows()] == links["span"].to_list()


def test_a_higher_confidence_keeps_only_the_surer_links(base):
    links = links_of(TITLES, base)
    bar = links["confidence"].max() - 0.01
    surer = links_of(TITLES, base, replace(SETTINGS, confidence=bar))
    assert 0 < surer.height < links.height
    assert_frame_equal(surer, links.filter(pl.col("confidence") >= bar))


def test_links_depend_on_neither_other_texts_nor_batches(base, monkeypatch):
    alone = pl.concat(links_of([title], base) for title in TITLES).drop("item")
    assert_frame_equal(links_of([None, "", " ", *TITLES], base).drop("item"), alone)
    monkeypatch.setattr(linking_items, "BATCH_TEXTS", 2)
    progress = []
    batched, _ = link_items(articles(TITLES), ["title"], base, SETTINGS, None, progress.append)
    assert_frame_equal(batched.drop("item"), alone)
    assert progress == [2 / 3, 1, 1]


def test_no_text_gives_an_empty_table_of_the_same_types(base):
    assert_frame_equal(links_of([None], base), links_of(TITLES, base).clear())


def test_component_works_in_any_spacy_pipeline(base):
    nlp = spacy.blank("en")
    linker = nlp.add_pipe(COMPONENT, config={"base": str(base)})
    doc = nlp("Floods reach Port Averly in Norland")
    town, country = doc.spans["links"]
    assert (town.text, town.kb_id_, country.kb_id_) == ("Port Averly", "Q2", "Q4")
    candidates = linker.kb.get_candidates(town)
    assert [candidate.entity_ for candidate in candidates] == ["Q2", "Q3"]
    assert sum(candidate.prior_prob for candidate in candidates) == pytest.approx(1)


def test_vocabulary_does_not_grow_with_the_texts(base):
    nlp = load_pipeline(base, SETTINGS)
    link_texts(nlp, TITLES)
    before = len(nlp.vocab.strings)
    link_texts(nlp, [f"Word{number} in Sudmark" for number in range(50)])
    assert len(nlp.vocab.strings) == before


def test_names_that_a_trained_pipeline_finds_are_surer(base, tmp_path):
    nlp = spacy.blank("en")
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "GPE", "pattern": "Norland"}])
    nlp.to_disk(tmp_path)
    title, settings = ["Trade grows between Norland and Sudmark"], replace(SETTINGS, confidence=0)
    change = links_of(title, base, replace(settings, model=str(tmp_path)))["confidence"]
    change -= links_of(title, base, settings)["confidence"]
    assert change[0] > 0 > change[1]
    with pytest.raises(UserError, match="spacy download"):
        links_of(title, base, replace(SETTINGS, model="no_such_pipeline"))


def test_cache_links_only_new_texts_and_forgets_old_ones(base, tmp_path):
    cache = tmp_path / "cache [1].parquet"

    def night(titles, base=base, settings=SETTINGS):
        links, fresh = link_items(articles(titles), ["title"], base, settings, cache)
        assert_frame_equal(links, links_of(titles, base, settings))
        return fresh

    assert [night(TITLES * 2), night(TITLES), night([*TITLES[1:], "Snow in Sudmark"])] == [3, 0, 1]
    assert TITLES[0] not in pl.read_parquet(cache.read_bytes())["text"]
    stricter = replace(SETTINGS, confidence=0.9)
    assert night(TITLES[1:], settings=stricter) == 2
    assert night(TITLES[1:], built(write_dump(tmp_path, ALIASES + "Q13\tElm\n"), tmp_path / "base"), stricter) == 2
    cache.write_text("damaged")
    assert night(TITLES) == 3


def test_annotations_are_links_too_with_or_without_a_base(base):
    items = articles(["Snow in Sudmark", None]).with_columns(known=pl.Series(["Q4| Q777||Q4", None]))
    settings = replace(SETTINGS, annotations="known")
    links, _ = link_items(items, ["title"], base, settings)
    assert links.select("column", "entity", "label").rows() == [
        ("known", "Q4", "Norland"),
        ("known", "Q777", None),
        ("title", "Q6", "Sudmark"),
    ]
    expected = [("a0", "mentions", "wd:Q4"), ("a0", "mentions", "wd:Q777")]
    assert linked_triples(link_items(items, ["title"], None, settings)[0], None, settings).rows() == expected
    assert RequestLinker(None, replace(settings, names=False)).triples(items, ["title"]).rows() == expected
    with pytest.raises(UserError, match="Did you mean 'known'"):
        link_items(items, ["title"], base, replace(SETTINGS, annotations="knwon"))


@pytest.mark.parametrize(
    ("entities", "limits", "expected"),
    [
        (["Q1"], {"depth": 0}, []),
        (["Q1"], {"depth": 1}, ["Q1 P19 Q2"]),
        (["Q1"], {"depth": 2}, ["Q1 P19 Q2", "Q2 P131 Q4"]),
        (["Q2", "Q3"], {"min_relation_triples": 2}, ["Q2 P131 Q4", "Q3 P131 Q6"]),
        (["Q1", "Q4", "Q6"], {"max_hub_triples": 1}, ["Q1 P19 Q2"]),
        (["Q1", "Q3"], {"depth": 2, "min_relation_triples": 2}, ["Q3 P131 Q6"]),  # Q2 is cut off with P19
    ],
)
def test_neighbours_go_to_a_depth_without_rare_relations_or_hubs(base, entities, limits, expected):
    links = pl.DataFrame({"item": "a", "entity": entities})
    triples = [
        " ".join(row).replace("wd:", "") for row in linked_triples(links, base, replace(SETTINGS, **limits)).rows()
    ]
    assert triples == [*(f"a mentions {entity}" for entity in entities), *expected]


def test_requests_link_as_the_night_did_from_many_threads(base, tmp_path):
    prune_knowledge_base(base, links_of(TITLES[:1], base), SETTINGS, tmp_path)
    linker = RequestLinker(tmp_path, replace(SETTINGS, names=False))
    with ThreadPoolExecutor(4) as pool:
        answers = list(pool.map(lambda _: linker.triples(articles(TITLES), ["title", "absent"]), range(8)))
    for answer in answers:
        assert_frame_equal(answer, linked_triples(links_of(TITLES, base), None, SETTINGS))
    assert ("a1", "mentions", "wd:Q9") in answers[0].rows()


def test_pruned_base_is_bounded_and_keeps_the_rivals_of_a_name(base, tmp_path, monkeypatch):
    monkeypatch.setattr(neighbours, "MOST_ENTITIES", 1)
    links = pl.DataFrame({"item": ["a"], "entity": ["Q3"]})
    prune_knowledge_base(base, links, SETTINGS, tmp_path)
    assert pl.read_parquet(tmp_path / "entities.parquet")["entity"].to_list() == ["Q2", "Q3"]
    at_request, at_night = (
        links_of(["Rain in Port Averly"], each, replace(SETTINGS, confidence=0)) for each in (tmp_path, base)
    )
    assert at_night.height == 1
    assert_frame_equal(at_request, at_night)
    assert_frame_equal(linked_triples(links, tmp_path, SETTINGS), linked_triples(links, base, SETTINGS))


def test_published_files_and_the_database_give_the_same_base(base, tmp_path):
    (tmp_path / "wikidata5m_alias").mkdir()
    (tmp_path / "wikidata5m_alias" / "wikidata5m_entity.txt").write_text(ALIASES, "utf-8-sig", newline="\r\n")
    (tmp_path / "wikidata5m_all_triplet.txt.gz").write_bytes(gzip.compress(TRIPLES.encode()))
    for number, source in enumerate((tmp_path, write_database(tmp_path / "wiki #1.db"))):
        other = built(source, tmp_path / str(number))
        assert {path.name: path.read_bytes() for path in other.iterdir()} == {
            path.name: path.read_bytes() for path in base.iterdir()
        }


def test_the_databases_own_link_counts_set_the_prior(base, tmp_path):
    other = built(write_database(tmp_path / "wiki.db", inlinks={3: 500}), tmp_path / "base")
    assert [links_of(["Rain in Port Averly"], each)["entity"].to_list() for each in (base, other)] == [[], ["Q3"]]


@pytest.mark.parametrize("name", ["absent", ".", "aliases.tsv", "other.db"])
def test_a_missing_knowledge_base_says_where_to_get_one(tmp_path, name):
    (tmp_path / "aliases.tsv").write_text(ALIASES, encoding="utf-8")
    (tmp_path / "other.db").touch()
    with pytest.raises(UserError, match=r"https://.*wikidata5m.*download_knowledge_base"):
        knowledge_base_files(tmp_path / name)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        ({"aliases": ""}, "names no entities"),
        ({"aliases": "Norland\tQ4"}, "No triple"),
        ({"triples": "Q1\tP2\tQ3\nQ1\tP"}, "line 2"),
    ],
)
def test_a_damaged_dump_is_named(tmp_path, damage, message):
    with pytest.raises(UserError, match=message):
        built(write_dump(tmp_path, **damage), tmp_path / "base")


NAMED = [
    "Floods reach the home of Odile Varga",
    "Floods end, says Odile Varga to the mayor",
    "Why Mayor Odile Varga Quit Her Job",
    "A night out with Tomas Brey",
    None,
    "",
]


def test_a_name_that_recurs_is_a_node_with_no_knowledge_base():
    links = link_names(articles(NAMED), ["title"])
    assert links.select("item", "span", "entity").rows() == [
        (f"a{n}", "Odile Varga", "name=odile varga") for n in range(3)
    ]
    assert link_names(articles([None]), ["title"]).schema == links.schema


def test_a_long_text_is_not_copied_for_each_name_in_it():
    texts = [f"on day {day} " + "we met Odile Varga there, " * 700 for day in range(60)]
    before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    assert len(link_names(articles(texts), ["title"])) == 60 * 700
    assert resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before < 500_000  # KiB; the copies would be over 2 GB


def test_a_request_finds_the_names_that_the_night_found():
    night = linked_triples(link_names(articles(NAMED), ["title"]), None, SETTINGS)
    asked = RequestLinker(None, SETTINGS).triples(articles(NAMED), ["title"])
    assert_frame_equal(asked.join(night, on="tail", how="semi").sort(pl.all()), night)
