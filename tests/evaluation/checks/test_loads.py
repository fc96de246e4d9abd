"""Loads of a generated shop that grows by a day at a time: which are damaged, and which only unusual."""

from dataclasses import replace
from datetime import timedelta
from itertools import pairwise

import polars as pl
import pytest
from planted import events
from shop_nights import night, shop_log

from thawline.evaluation.checks.base import CheckSettings
from thawline.evaluation.checks.damage import DamageFinder
from thawline.evaluation.checks.loads import Load, new_loads
from thawline.evaluation.checks.new_rows import check_new_rows
from thawline.warehouse.readers.cells import REJECTS
from thawline.warehouse.tables import GUEST

SETTINGS, NO_REJECTS = CheckSettings(), pl.DataFrame(schema=REJECTS)


def whole(rows, rejects=NO_REJECTS):
    return Load("", rows, rejects)


def damage_in(tonight, good, rejects=NO_REJECTS):
    finder = DamageFinder(good, 0, SETTINGS)
    loads = new_loads(whole(tonight.interactions, rejects), whole(good.interactions), ())
    return {load.name: problem for load in loads if (problem := finder.find(load))}


def warning(tonight, good):
    finding = check_new_rows(tonight, good, SETTINGS)
    assert finding.passed
    return finding.message if finding.is_warning else ""


def share_of(share):
    return lambda rows: rows.sample(fraction=share, seed=0, with_replacement=share > 1)


def untimed(tables):
    return replace(tables, interactions=tables.interactions.with_columns(time=pl.lit(None, pl.Datetime("us", "UTC"))))


def half_as_guests(rows):
    return rows.with_columns(
        user=pl.when(pl.int_range(pl.len()) % 2 == 0).then(GUEST + pl.col("user")).otherwise("user")
    )


DAMAGES = {
    "have no user": half_as_guests,
    "out of step": lambda rows: rows.with_columns(pl.col("item").shuffle(seed=0)),
    "users are known ones written differently": lambda rows: rows.with_columns(pl.col("user") + ".0"),
    "items are known ones written differently": lambda rows: rows.with_columns(pl.col("item").str.to_lowercase()),
    "items are known, where": lambda rows: rows.with_columns(item="sku-" + pl.col("item")),
    "columns swapped": lambda rows: rows.with_columns(user="item", item="user"),
    "written twice": lambda rows: pl.concat([rows, rows]),
}


@pytest.mark.parametrize("one_file", [False, True])
@pytest.mark.parametrize(("good", "tonight"), [(40, 40), (40, 41), (47, 48), (40, 45), (30, 58)])
def test_ordinary_loads_are_sound_and_usual(good, tonight, one_file):
    tonight, good = night(tonight, one_file=one_file), night(good, one_file=one_file)
    assert (damage_in(tonight, good), warning(tonight, good)) == ({}, "")


@pytest.mark.parametrize(("one_file", "name"), [(False, "041"), (True, "2025-04-11 in all")])
@pytest.mark.parametrize("cause", DAMAGES)
def test_a_damaged_day_is_named_with_its_cause_and_cannot_hide_behind_sound_ones(cause, one_file, name):
    tonight = night(45, DAMAGES[cause], days=[41], one_file=one_file)
    ((found, problem),) = damage_in(tonight, night(40, one_file=one_file)).items()
    assert found == name
    assert cause in problem


def test_guests_are_no_damage_once_a_day_with_as_many_was_accepted():
    assert damage_in(night(42, half_as_guests, days=[40, 41, 42]), night(40, half_as_guests, days=[40])) == {}


def test_a_file_that_comes_again_under_another_name_is_damaged_but_a_renamed_export_is_not():
    good = night(40)
    copy = good.interactions.filter(day=40).with_columns(file=pl.lit("040 (1)"))
    (load,) = new_loads(whole(copy), whole(good.interactions), set(good.interactions["file"]))
    assert "delivered twice" in DamageFinder(good, 0, SETTINGS).find(load)
    renamed = night(41).interactions.with_columns(file=pl.lit("tuesday"))
    loads = new_loads(whole(renamed), whole(night(40, one_file=True).interactions), ())
    assert [(each.name, len(each.rows)) for each in loads] == [
        ("2025-04-11 in tuesday", len(shop_log().filter(day=41)))
    ]


@pytest.mark.parametrize(("count", "is_damaged"), [(3, False), (60, True)])
def test_rejects_are_judged_for_each_load(count, is_damaged):
    rejects = pl.DataFrame([("041", row, "no valid time", "{}") for row in range(count)], REJECTS, orient="row")
    assert list(damage_in(night(41), night(40), rejects)) == ["041"] * is_damaged


def test_ratings_on_another_scale_are_damaged():
    def rated(tables):
        rating = (1.0 + pl.col("item").hash() % 5) * pl.when(day=41).then(20).otherwise(1)
        return replace(tables, interactions=tables.interactions.with_columns(rating=rating))

    assert "another scale" in damage_in(rated(night(41)), rated(night(40)))["041"]


def test_with_no_times_each_new_file_is_a_load():
    good = untimed(night(40))
    assert list(damage_in(untimed(night(42, DAMAGES["out of step"], days=[41])), good)) == ["041"]
    assert warning(untimed(night(42, share_of(0.4), days=[41])), good).startswith("041 has")
    assert (damage_in(untimed(night(42)), good), warning(untimed(night(42)), good)) == ({}, "")


@pytest.mark.parametrize("change", [share_of(0.4), lambda rows: rows.sort("time").head(len(rows) // 3)])
def test_a_quiet_or_cut_day_only_warns_and_only_once(change):
    nights = [night(day, change, days=[41]) for day in (40, 41, 42)]
    assert damage_in(nights[1], nights[0]) == {}
    assert warning(nights[1], nights[0]).startswith("Friday 2025-04-11 has")
    assert warning(nights[2], nights[1]) == ""


def test_a_shop_that_is_closed_on_one_weekday_gets_no_warning():
    closed = range(0, 60, 7)
    nights = [night(day, share_of(0), days=closed) for day in range(40, 52) if day not in closed]
    assert {warning(tonight, good) for good, tonight in pairwise(nights)} == {""}


@pytest.mark.parametrize(("share", "days"), [(0.45, range(41, 60)), (6, range(41, 48))], ids=["a fall", "a sale"])
def test_warnings_stop_once_a_level_is_the_usual_one(share, days):
    nights = [night(day, share_of(share), days=days) for day in range(40, 59)]
    warned = [bool(warning(tonight, good)) for good, tonight in pairwise(nights)]
    assert warned[0]
    assert sum(warned) <= 3


def test_a_day_that_is_under_way_is_compared_up_to_the_same_hour():
    def at_six(day):
        return night(day, lambda rows: rows.filter(pl.col("time").dt.hour() < 6), days=[day], one_file=True)

    assert warning(at_six(42), at_six(41)) == ""


def test_a_crowd_of_one_click_accounts_is_learned_with_a_warning_that_names_the_item():
    tonight, late = night(41), shop_log().filter(day=41)["time"].max() - timedelta(hours=1)
    crowd = events([(f"fake-{number}", "P0007") for number in range(300)], time=late)
    log = pl.concat([tonight.interactions, crowd.with_columns(day=pl.lit(41, pl.Int64), file=pl.lit("041"))])
    assert damage_in(replace(tonight, interactions=log), night(40)) == {}
    assert "300 new accounts have only the item 'P0007'" in warning(replace(tonight, interactions=log), night(40))


@pytest.mark.parametrize(("day", "count", "shift"), [(40, 1, 0), (40, 80, 0), (41, 1, 36)])
def test_late_rows_or_a_fast_clock_neither_warn_nor_blind_the_next_night(day, count, shift):
    odd = shop_log().filter(day=day).tail(count).with_columns(pl.col("time") + timedelta(hours=shift, seconds=-1))

    def with_odd(tables):
        return replace(tables, interactions=pl.concat([tables.interactions, odd]))

    assert (damage_in(with_odd(night(41)), night(40)), warning(with_odd(night(41)), night(40))) == ({}, "")
    assert warning(with_odd(night(42)), with_odd(night(41))) == ""
    assert "2025-04-12 has" in warning(with_odd(night(42, share_of(0.3), days=[42])), with_odd(night(41)))


@pytest.mark.parametrize("file", ["all", "renamed"])
def test_a_day_that_is_set_aside_stays_so_while_its_file_grows_and_until_it_is_mended(file):
    damaged = night(44, DAMAGES["items are known, where"], days=[41], one_file=True).interactions
    old = whole(damaged.filter(pl.col("day") < 44, pl.col("day") != 41))
    aside = Load("that day", damaged.filter(day=41), NO_REJECTS, problem="known")
    first, second = new_loads(whole(damaged.with_columns(file=pl.lit(file))), old, (), [aside])
    assert (first.problem, set(first.rows["day"]), set(first.rows["file"])) == ("known", {41}, {file})
    assert (second.problem, set(second.rows["day"])) == (None, {44})
    mended = new_loads(whole(night(44, one_file=True).interactions), old, (), [aside])
    assert [load.problem for load in mended] == [None, None]


def test_a_file_that_comes_twice_in_one_night_is_learned_once():
    log = night(41).interactions
    twice = pl.concat([log, log.filter(day=41).with_columns(file=pl.lit("041 (1)"))])
    assert list(damage_in(replace(night(41), interactions=twice), night(40))) == ["041 (1)"]
