import json

import numpy as np
import pytest

from thawline.warehouse.errors import UserError
from thawline.warehouse.storage.arrays import save_arrays
from thawline.warehouse.storage.snapshots import Facts, Warehouse


@pytest.fixture
def warehouse(home):
    return Warehouse("shop")


def build(warehouse, asset, settings, inputs=()):
    return warehouse.build(
        asset, lambda folder: Facts(details={"made_with": settings}), inputs=inputs, settings=settings
    )


def test_the_same_inputs_and_settings_reuse_a_snapshot(warehouse):
    assert [build(warehouse, "log", settings)[1] for settings in (1, 1, 2, 1)] == [False, True, False, True]
    assert warehouse.require("log").facts["made_with"] == 1


def test_a_failed_build_leaves_the_current_snapshot_and_no_draft(warehouse):
    first, _ = build(warehouse, "log", 1)
    with pytest.raises(ZeroDivisionError):
        warehouse.build("log", lambda folder: 1 / 0, settings=2)
    assert warehouse.require("log") == first
    assert {path.name for path in first.folder.parent.iterdir()} == {first.key, "current"}


def test_an_asset_older_than_its_inputs_is_refused(warehouse):
    build(warehouse, "log", 1)
    build(warehouse, "split", 1, ["log"])
    build(warehouse, "log", 2)
    with pytest.raises(UserError, match="'split' is older than 'log'"):
        build(warehouse, "model", 1, ["split"])


def test_pruning_spares_whatever_a_pointer_names(warehouse):
    snapshots = [build(warehouse, "log", settings)[0] for settings in range(5)]
    warehouse.point(snapshots[0], "good")
    warehouse.prune(spare=0)
    assert [each.folder.exists() for each in snapshots] == [True, False, False, False, True]


def test_a_newer_format_is_refused_and_left_alone(warehouse):
    manifest = build(warehouse, "log", 1)[0].folder / "manifest.json"
    manifest.write_text(json.dumps({"format": 99}))
    with pytest.raises(UserError, match=r"format 99.*Upgrade"):
        build(warehouse, "log", 2)
    assert manifest.exists()


def test_saved_arrays_are_as_readable_as_any_other_file(tmp_path):
    save_arrays({"weights": np.ones(3)}, tmp_path / "arrays")
    (tmp_path / "other").touch()
    assert (tmp_path / "arrays").stat().st_mode == (tmp_path / "other").stat().st_mode
