"""Arrays and indexes that grow in place, and the earlier ones that must not notice."""

from unittest import mock

import numpy as np
import polars as pl
from hypothesis import given
from hypothesis import strategies as st

from thawline.warehouse import growing, ids
from thawline.warehouse.dataset import Array
from thawline.warehouse.growing import appended, first_rows
from thawline.warehouse.storage.arrays import load_arrays, save_arrays


@given(st.lists(st.tuples(st.integers(0, 99), st.integers(0, 3), st.booleans()), max_size=12))
def test_appending_changes_no_array_that_can_still_be_read(steps):
    kept = [(first_rows(np.zeros(12), 2), [0.0, 0.0])]
    with mock.patch.object(growing, "MOST_BYTES_COPIED", 0):
        for number, (parent, count, is_dropped) in enumerate(steps, 1):
            array, values = kept[parent % len(kept)]
            kept.append((appended(array, np.full(count, number))[:], values + [number] * count))
            if is_dropped:
                kept.pop()
    assert [array.tolist() for array, _ in kept] == [values for _, values in kept]


def test_a_loaded_table_takes_one_request_after_another_with_no_copy_and_no_write_to_its_file(tmp_path):
    tables = {name: np.full((5_000, 64), value, np.float32) for value, name in enumerate("ab")}
    save_arrays(tables, tmp_path / "tables")
    saved, loaded = (tmp_path / "tables").read_bytes(), load_arrays(dict[str, Array], tmp_path / "tables")
    for value in (7, 8):
        longer = appended(loaded["a"], np.full((3, 64), value))
        assert (np.shares_memory(longer, loaded["a"]), longer[-1, 0]) == (True, value)
        del longer
    assert (loaded["b"] == 1).all()
    assert (tmp_path / "tables").read_bytes() == saved


@given(st.lists(st.sets(st.sampled_from("abcdefgh"), max_size=3), max_size=8), st.booleans())
def test_an_extended_index_finds_each_id_at_its_newest_number(additions, is_large):
    indexes, asked = [ids.Index(pl.Series(["a", "b"]))], pl.Series(list("abcdefghz"))
    with mock.patch.multiple(ids, MOST_NEWEST=2, MOST_IN_A_DICTIONARY=0 if is_large else 99):
        for added in additions:
            indexes.append(indexes[-1].extended(pl.Series(sorted(added), dtype=pl.String)))
        for index in indexes:
            assert index.codes(asked).tolist() == ids.codes(asked, index.known).tolist()
    assert set(indexes[-1].known.drop_nulls()) == {"a", "b"}.union(*additions)
