"""The data files of a Delta Lake, Iceberg or Hudi table are never read as plain files."""

import shutil

import polars as pl
import pytest

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.files import find_files, inputs_in
from thawline.warehouse.init.proposal import propose_project

LAYOUTS = {
    "Delta Lake": ("_delta_log/00000000000000000000.json", "day=1/part-0.parquet"),
    "Iceberg": ("metadata/00001-8d1e3a52-1b7c-4c55-9f0e-5a3f1c2d4e6b.metadata.json", "data/day=1/00000-0.parquet"),
    "Hudi": (".hoodie/hoodie.properties", "2025/03/a1-0_0-1-1_20250301.parquet"),
}


def write_table(directory, log_file, data_file):
    for name in (log_file, data_file):
        (directory / name).parent.mkdir(parents=True)
    (directory / log_file).write_text("{}")
    pl.DataFrame({"user": ["ann", "bob"], "item": ["a", "b"]}).write_parquet(directory / data_file)
    return directory / data_file


@pytest.mark.parametrize("format_name", LAYOUTS)
def test_a_table_is_refused_on_every_local_route(format_name, tmp_path):
    table = tmp_path / "lake/orders"
    data_file = write_table(table, *LAYOUTS[format_name])
    (tmp_path / "link.parquet").symlink_to(data_file)
    (tmp_path / "partition").symlink_to(data_file.parent)
    expected = f"orders is an? {format_name} table"
    patterns = ("lake/orders", "lake/**/*.parquet", f"{data_file.parent}/*", str(data_file), "link.*", "partition/*")
    for pattern in patterns:
        with pytest.raises(UserError, match=expected):
            find_files(pattern, tmp_path)
    for path in (table.parent, table, data_file.parent, data_file):
        with pytest.raises(UserError, match=expected):
            propose_project([path], tmp_path)
    archive = shutil.make_archive(tmp_path / "export", "zip", table.parent)
    for member in (None, "*.parquet"):
        with pytest.raises(UserError, match=expected):
            next(inputs_in(tmp_path / archive, member))


def test_files_beside_a_table_or_an_ordinary_metadata_directory_are_read(tmp_path):
    write_table(tmp_path / "orders", *LAYOUTS["Delta Lake"])
    data_file = write_table(tmp_path / "orders_export", "metadata/orders.metadata.json", "data/part-0.parquet")
    assert find_files("orders_export/data/*.parquet", tmp_path) == [data_file]
