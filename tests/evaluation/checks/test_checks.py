"""The checks that stop a night."""

from dataclasses import replace
from datetime import timedelta

import polars as pl
import pytest
from planted import events, two_genres
from shop_nights import night

from thawline.evaluation.checks.base import CheckSettings
from thawline.evaluation.checks.tables import (
    check_age,
    check_old_rows,
    check_schema,
    check_side_tables,
    rows_by_day,
    time_range,
)
from thawline.warehouse.storage.redaction import keep_originals, restore_originals

SETTINGS = CheckSettings()


def changed(tables, change):
    return replace(tables, interactions=change(tables.interactions))


def passes(tonight, good, best=None):
    return check_old_rows(tonight, good, rows_by_day((best or good).interactions), SETTINGS).passed


@pytest.mark.parametrize(
    ("change", "is_sound"),
    [
        (lambda rows: rows, True),
        (lambda rows: rows.filter(pl.col("day") >= 1), True),  # an export that slides
        (lambda rows: rows.filter(pl.col("day") >= 20), False),
        (lambda rows: rows.with_columns(pl.col("item").shuffle(seed=0)), False),
        (lambda rows: rows.sample(fraction=0.5, seed=0), False),
        (lambda rows: rows.filter(pl.col("day") < 40), False),  # it ends earlier, though few rows are lost
    ],
)
def test_old_rows_must_stay(change, is_sound):
    assert passes(changed(night(41), change), night(40)) == is_sound


def test_small_losses_cannot_add_up():
    nights = [
        changed(night(40), lambda rows, lost=lost: rows.filter(pl.int_range(pl.len()) % 100 >= lost))
        for lost in (0, 4, 8)
    ]
    assert [passes(nights[1], nights[0]), passes(nights[2], nights[1])] == [True, True]
    assert not passes(nights[2], nights[1], best=nights[0])


def test_rows_that_a_new_window_leaves_out_are_not_missing():
    tonight = changed(night(41), lambda rows: rows.filter(pl.col("time") > time_range(rows)[1] - timedelta(days=10)))
    windowed = replace(tonight.schema.interactions, time="time", window="10d")
    assert passes(replace(tonight, schema=replace(tonight.schema, interactions=windowed)), night(40))


def test_the_clock_counts_only_when_asked_to():
    assert check_age(night(40).interactions, SETTINGS) == []
    assert not check_age(night(40).interactions, CheckSettings(max_age="2d"))[0].passed


def test_ids_written_differently_fail_with_an_example_from_each_side():
    tables = replace(two_genres(), interactions=events([("17850.0", "jazz-0")]))
    with keep_originals():
        finding = check_side_tables(replace(tables, users=pl.DataFrame({"user": ["17850"]})), SETTINGS)
        printed = restore_originals(finding.message)
    assert not finding.passed
    assert "'17850.0'" in printed
    assert "'17850'" in printed


def test_a_catalogue_that_mostly_never_sells_is_normal():
    tables = two_genres()
    unsold = pl.DataFrame({"item": [f"unsold-{n}" for n in range(5000)]})
    assert check_side_tables(replace(tables, items=pl.concat([tables.items, unsold], how="diagonal")), SETTINGS).passed


def test_an_emptied_column_or_a_halved_catalogue_fails_the_schema_check():
    good = two_genres()
    assert check_schema(good, good).passed
    assert "items.genre" in check_schema(replace(good, items=good.items.with_columns(genre=None)), good).message
    assert not check_schema(replace(good, items=good.items.head(20)), good).passed


@pytest.mark.parametrize(("column", "usual", "blank"), [("_available", True, False), ("_published", 1, None)])
def test_a_blank_column_that_the_rules_read_fails_the_schema_check(column, usual, blank):
    tables = two_genres()
    good, tonight = (replace(tables, items=tables.items.with_columns(**{column: value})) for value in (usual, blank))
    assert check_schema(good, good).passed
    assert not check_schema(tonight, good).passed
