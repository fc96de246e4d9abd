import json
from dataclasses import replace

import polars as pl
import pytest
from planted import two_genres

from thawline.evaluation.checks.base import CheckSettings
from thawline.evaluation.checks.tables import check_ids, check_listed, check_side_tables
from thawline.warehouse.errors import UserError
from thawline.warehouse.ingest.interactions import read_interactions
from thawline.warehouse.schema import InteractionsTable, Schema
from thawline.warehouse.storage.redaction import (
    has_legacy_quotation,
    keep_originals,
    redact_exceptions,
    redact_legacy_json,
    restore_originals,
)
from thawline.warehouse.storage.snapshots import Snapshot


def read_invalid_log(path, text, **settings):
    path.write_text(text)
    log = InteractionsTable(path=path.name, user="user", item="item", **settings)
    with pytest.raises(UserError) as raised, redact_exceptions():
        read_interactions(Schema(interactions=log), [path])
    return str(raised.value)


@pytest.mark.parametrize(
    ("text", "settings", "cell"),
    [
        ("ann-7,mug\nbob,cup\n", {}, "ann-7"),
        ("ann-7,item\nbob,cup\n", {}, "ann-7"),
        ("user,item,day\nann,mug,03/04/2024\n", {"time": "day"}, "03/04/2024"),
        ('user,item,price\nann,mug,"1,234"\n', {"weight": "price"}, "1,234"),
        ("user,item\nann-7,mug\n", {"where": "item::INTEGER > 0"}, "mug"),
    ],
)
def test_an_error_about_a_cell_is_redacted_as_its_legacy_text_is(text, settings, cell, tmp_path):
    with keep_originals():
        redacted = read_invalid_log(tmp_path / "log.csv", text, **settings)
        original = restore_originals(redacted)
    assert (cell in original, cell in redacted, restore_originals(redacted)) == (True, False, redacted)
    assert (has_legacy_quotation(original), has_legacy_quotation(redacted)) == (True, False)
    assert redact_legacy_json(original) == redacted


def test_a_recognized_header_stays_in_the_stored_message(tmp_path):
    assert "Did you mean 'dates'?" in read_invalid_log(tmp_path / "log.csv", "user,item,dates\na,b,c\n", time="date")


def test_an_unexpected_exception_and_its_cause_lose_their_literals():
    def look_up_user():
        try:
            pl.Series(["ann-7"]).cast(pl.Int64)
        except pl.exceptions.PolarsError as error:
            raise KeyError("ann-7") from error

    with pytest.raises(KeyError) as raised, redact_exceptions():
        look_up_user()
    assert "ann-7" not in f"{raised.value} {raised.value.__cause__}"


def test_data_checks_quote_no_id():
    tables = two_genres()
    tables = replace(tables, interactions=tables.interactions.with_columns(user=pl.lit("9.78E+12"), item=pl.lit("ann")))
    with keep_originals():
        for finding in (check_side_tables(tables, CheckSettings()), check_ids(tables), check_listed(tables)):
            quoted = [cell for cell in ("9.78E+12", "'ann'") if cell in restore_originals(finding.message)]
            assert quoted
            assert not any(cell in finding.message for cell in quoted)


def test_an_older_manifest_opens_without_its_cells(tmp_path):
    reasons = {f"event type '{user}' is not in `interactions.event.weights`": 2 for user in ("ann", "bob")}
    facts = {"rejected": reasons, "set_aside": [{"name": "a.csv", "reason": f"mostly for: {min(reasons)}"}]}
    (directory := tmp_path / "interactions/key").mkdir(parents=True)
    (directory / "manifest.json").write_text(json.dumps({"format": 2, "inputs": {}, "facts": facts}))
    opened = Snapshot.open(directory).facts
    assert "ann" not in str(opened)
    assert list(opened["rejected"].values()) == [4]
