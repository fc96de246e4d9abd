"""Workbook cells whose number format pads an ID with zeros."""

import zipfile
from pathlib import Path

import pytest
import xlsxwriter

from thawline.warehouse.errors import UserError
from thawline.warehouse.formats.files import open_input
from thawline.warehouse.formats.number_formats import apply_padding_formats
from thawline.warehouse.ingest.interactions import read_interactions
from thawline.warehouse.schema import InteractionsTable, Schema

# Saved by LibreOffice. The one item is the number 23, formatted as 00000 in padded.* and as 0.00 in plain.*.
WORKBOOKS = Path(__file__).with_name("workbooks")
DISPLAYED_IDS = [
    ("00000", 23, "00023"),
    ("00000", 1234567, "1234567"),
    ("00000", 0, "00000"),
    ("00000", "7", "7"),
    ("00000", 2.5, "2.5"),
    ("General", 23, "23"),
    ("0.00", 23, "23"),
    ("#,##0", 1234, "1234"),
    ("00000\\-0000", 21390001, "02139-0001"),
    ('"SKU-"0000', 23, "SKU-0023"),
    ("000;[Red]-000", 7, "007"),
]


def read_items(path):
    schema = Schema(interactions=InteractionsTable(path="log", user="who", item="what"))
    return read_interactions(schema, [path]).rows["item"].to_list()


def test_an_xlsx_id_is_read_as_it_is_displayed(tmp_path):
    with xlsxwriter.Workbook(path := tmp_path / "log.xlsx") as workbook:
        workbook.add_worksheet("Hidden").hide()
        sheet = workbook.add_worksheet("Log")
        sheet.activate()
        sheet.write_row(2, 1, ["who", "what"])
        for index, (code, value, _) in enumerate(DISPLAYED_IDS):
            sheet.write(4 + 2 * index, 1, "ann")
            sheet.write(4 + 2 * index, 2, value, workbook.add_format({"num_format": code}))
    assert read_items(path) == [expected for _, _, expected in DISPLAYED_IDS]


@pytest.mark.parametrize("suffix", [".xls", ".ods"])
def test_other_workbooks_are_rejected_only_if_they_pad(suffix):
    assert read_items(WORKBOOKS / f"plain{suffix}") == ["23"]
    with pytest.raises(UserError, match="leading zeros"):
        read_items(WORKBOOKS / f"padded{suffix}")


def test_an_xlsb_format_record_is_detected_if_a_value_is_short_enough_to_be_padded(tmp_path):
    with zipfile.ZipFile(path := tmp_path / "log.xlsb", "w") as archive:
        archive.writestr("[Content_Types].xml", "")
        archive.writestr("xl/styles.bin", b"\x2c\x10\xa4\x00\x05\x00\x00\x00" + "00000".encode("utf-16-le"))
    with open_input(path) as file:
        apply_padding_formats(file, "Log", [[23.0, 12345.0]], {1})
        with pytest.raises(UserError, match="leading zeros"):
            apply_padding_formats(file, "Log", [[23.0, 12345.0]], {0})
