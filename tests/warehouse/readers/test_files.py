import gzip
import os
import threading

import duckdb
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats import files
from thawline.warehouse.formats.files import find_files, open_input, short_names
from thawline.warehouse.readers import times
from thawline.warehouse.sql import connect, evaluate, quote_name, quote_text


@pytest.fixture
def folder(tmp_path):
    folder = tmp_path / "data [old]"
    (folder / "logs.csv").mkdir(parents=True)
    for name in ("b.csv", "a.csv", "[a].csv", "logs.csv/c.csv"):
        (folder / name).touch()
    return folder


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("*.csv", ["[a].csv", "a.csv", "b.csv"]),
        ("[a].csv", ["[a].csv"]),
        ("[ab].csv", ["a.csv", "b.csv"]),
        ("**/c.csv", ["logs.csv/c.csv"]),
    ],
)
def test_matches_are_sorted_files_and_a_literal_path_wins(folder, pattern, names):
    assert find_files(pattern, folder) == [folder / name for name in names]


def test_absolute_pattern_ignores_the_folder(tmp_path, folder):
    (tmp_path / "other.csv").touch()
    assert find_files(f"{tmp_path}/o*.csv", folder) == [tmp_path / "other.csv"]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [("*.tsv", r"No file matches '\*\.tsv' in .*data \[old\]"), ("logs.csv", "is a folder"), ("x" * 999, "No file")],
    ids=["no match", "folder", "long name"],
)
def test_no_matching_file_is_an_error(folder, pattern, message):
    with pytest.raises(UserError, match=message):
        find_files(pattern, folder)


def test_too_many_files_are_refused(folder, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILES", 2)
    with pytest.raises(UserError, match="more than 2 files"):
        find_files("*.csv", folder)


def test_files_of_one_name_are_told_apart_by_their_folders(tmp_path):
    assert short_names([tmp_path / "may/part.csv", tmp_path / "june/part.csv"]) == ["may/part.csv", "june/part.csv"]


def test_a_pipe_can_be_read_twice(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Thread(target=pipe.write_text, args=("user\n1\n",), daemon=True).start()
    with open_input(pipe) as file:
        assert list(file.lines("utf-8")) == list(file.lines("utf-8")) == ["user\n", "1\n"]


def test_the_head_of_a_file_ends_at_a_whole_row(tmp_path):
    (path := tmp_path / "a.csv.gz").write_bytes(gzip.compress(b'id,text\n1,a\n2,"b\nc\nd"\n'))
    with open_input(path, head=19) as file:
        assert file.content.read_text() == "id,text\n1,a\n"


def test_quoted_names_and_text_stay_text():
    odd = "a\"; --'b"
    assert connect().sql(f"SELECT {quote_text(odd)} AS {quote_name(odd)}").pl().to_dicts() == [{odd: odd}]


def test_connection_downloads_nothing_and_spills_elsewhere():
    names = ("autoinstall_known_extensions", "TimeZone", "temp_directory")
    query = "SELECT " + ", ".join(f"current_setting('{name}')" for name in names)
    [(installs, zone, spill)] = connect().cursor().sql(query).fetchall()
    assert (installs, zone, spill[0]) == (False, "UTC", "/")


def test_expressions_cannot_reach_files(tmp_path):
    (secret := tmp_path / "secret.txt").write_text("secret")
    with pytest.raises(duckdb.PermissionException):
        evaluate(f"(SELECT content FROM read_text('{secret}'))", pl.DataFrame({"a": [1]}))


@given(st.from_regex(times._PLAIN_ISO, fullmatch=True) | st.datetimes().map(lambda each: f"{each.isoformat()}-03:30"))
def test_a_few_plain_times_are_read_as_many_are(cell):
    assert times._iso_as_utc(pl.Series([cell]))[0] == times._iso_as_utc(pl.Series([cell] * 201))[0]
