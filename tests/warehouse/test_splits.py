from datetime import timedelta

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from planted import START, events, two_genres

from thawline.warehouse.errors import UserError
from thawline.warehouse.splits import PARTS, Split, SplitSettings

ids = st.integers(0, 30).map(str)
logs = st.lists(st.tuples(ids, ids), min_size=1, max_size=120)
hashed = st.builds(SplitSettings, kind=st.sampled_from(["mixed", "clicks", "users", "items"]), seed=st.integers(0, 5))


def sides(rows, settings):
    return set(Split.make(events(rows), settings).rows.select("user", "item", "part").iter_rows())


@given(logs, logs, hashed)
def test_a_pair_has_one_side_and_keeps_it_as_the_log_grows(first, later, settings):
    before = sides(first, settings)
    assert len(before) == len(set(first))
    earlier, current = (Split.make(events(rows), settings) for rows in (first, later + first[::-1]))
    moved_items = {item for _, item, _ in before - set(current.rows.select("user", "item", "part").iter_rows())}
    # An exempt item whose rows were all held out, before and after, is in neither split's training part.
    trained_items = {*earlier.trained_items, *current.trained_items}
    assert moved_items & trained_items <= set(current.find_reassigned_items(earlier.trained_items))
    assert settings.kind == "mixed" or not moved_items


@given(logs, st.sampled_from(["user", "item"]))
def test_held_out_nodes_are_held_out_whole(rows, side):
    split = Split.make(events(rows), SplitSettings(kind=f"{side}s")).rows
    assert split.group_by(side).agg(pl.col("part").n_unique())["part"].max() == 1
    assert (split[f"new_{side}"] == (split["part"] != "train")).all()


@given(st.lists(st.integers(0, 200), min_size=1, max_size=120), st.sampled_from([None, "0.2", "1d"]))
def test_the_time_split_never_puts_a_later_row_in_an_earlier_part(hours, test):
    log = events([("u", str(hour)) for hour in hours], time=[START + timedelta(hours=hour) for hour in hours])
    split = Split.make(log, SplitSettings(test=test)).rows
    assert len(split) == len(hours)
    assert split.sort("time")["part"].replace_strict(PARTS, range(3)).is_sorted()
    assert split.group_by("time").agg(pl.col("part").n_unique())["part"].max() == 1


def test_a_span_holds_out_that_much_for_test_and_as_much_for_validation():
    log = events([("u", str(hour)) for hour in range(100)], time=[START + timedelta(hours=hour) for hour in range(100)])
    split = Split.make(log, SplitSettings(test="1d"))
    assert [len(split.part(name)) for name in ("train", "validation", "test")] == [52, 24, 24]


@pytest.mark.parametrize(("ratios", "shares"), [(None, (0.6, 0.2, 0.2)), ((8, 0, 2), (0.7, 0.1, 0.2))])
def test_ratios_are_met_and_validation_borrows_from_training(ratios, shares):
    log = two_genres(users=2000).interactions
    split = Split.make(log, SplitSettings(kind="clicks", ratios=ratios))
    assert [len(split.part(name)) / len(log) for name in ("train", "validation", "test")] == pytest.approx(
        shares, abs=0.02
    )


def test_the_time_split_needs_times():
    with pytest.raises(UserError, match=r"interactions\.time"):
        Split.make(events([("u", "i")]), SplitSettings(kind="time"))


@given(st.lists(st.tuples(st.sampled_from("abc"), ids, st.integers(0, 5)), min_size=1, max_size=40))
def test_leaving_one_out_holds_out_each_users_last_two_instants_whole(rows):
    log = events([row[:2] for row in rows], time=[START + timedelta(days=row[2]) for row in rows])
    split = Split.make(log, SplitSettings(kind="last")).rows
    assert len(split) == len(rows)
    for (user,), own in split.group_by("user"):
        days = sorted({START + timedelta(days=day) for who, _, day in rows if who == user})
        held = {days[-2]: "validation", days[-1]: "test"} if len(days) > 2 else {}
        assert own["part"].to_list() == [held.get(time, "train") for time in own["time"]]


def test_leaving_one_out_needs_times():
    with pytest.raises(UserError, match=r"last needs interactions\.time"):
        Split.make(events([("u", "i")]), SplitSettings(kind="last"))
