import struct
import tracemalloc
import zipfile
import zlib

import openpyxl
import pyarrow
import pyarrow.parquet
import pytest

from m3h_local import M3HError, inspect, limits, load_settings, predict
from m3h_local.data.sources import load
from m3h_local.data.task_files import load_task
from tests.support.invented import anxiety_rows, write_rows


def png_claiming(width, height):
    """Only a header, so that any attempt to decode it would fail in another way."""
    chunks = [b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0), b"IDAT"]
    framed = (struct.pack(">I", len(c) - 4) + c + struct.pack(">I", zlib.crc32(c)) for c in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def sparse_file(path, size):
    with path.open("wb") as file:
        file.write(b"text")
        file.truncate(size)
    return path


@pytest.fixture
def inspected(settings, table):
    """Inspect some data, and check that it took little memory."""
    inspect(table, task="anxiety", settings=settings)  # Its imports are not counted.

    def run(data):
        tracemalloc.start()
        try:
            return inspect(data, task="anxiety", settings=settings)
        finally:
            _, peak = tracemalloc.get_traced_memory()
            tracemalloc.stop()
            assert peak < 50_000_000

    return run


@pytest.mark.parametrize("size", [(10_001, 10_000), (60_000, 60_000), (10, 70_000)])
def test_too_many_pixels(inspected, tmp_path, size):
    (tmp_path / "huge.png").write_bytes(png_claiming(*size))
    (reason,) = inspected(tmp_path / "huge.png").left_out
    assert "over the limit of 100,000,000 pixels" in reason


def test_too_large_an_image_file(inspected, tmp_path):
    found = inspected(sparse_file(tmp_path / "huge.jpg", limits.IMAGE_BYTES + 1))
    assert found.left_out == {"the image is over the limit of 200,000,000 bytes": 1}


@pytest.mark.parametrize("suffix", ["csv", "json", "jsonl", "parquet", "xlsx"])
def test_too_large_a_table(inspected, tmp_path, suffix):
    with pytest.raises(M3HError, match="over the limit of 2,000,000,000 bytes"):
        inspected(sparse_file(tmp_path / f"huge.{suffix}", limits.TABLE_BYTES + 1))


@pytest.mark.parametrize("suffix", ["csv", "jsonl"])
def test_an_endless_line(inspected, tmp_path, suffix):
    with pytest.raises(M3HError, match="line 1, is over the limit of 10,000,000 characters"):
        inspected(sparse_file(tmp_path / f"line.{suffix}", limits.TABLE_BYTES))


@pytest.mark.parametrize("suffix", ["json", "jsonl"])
@pytest.mark.parametrize("depth", [limits.JSON_DEPTH + 1, 100_000])
def test_too_deep_a_nesting(inspected, tmp_path, suffix, depth):
    (tmp_path / f"deep.{suffix}").write_text("[" * depth + "]" * depth)
    with pytest.raises(M3HError, match="64 levels of nesting"):
        inspected(tmp_path / f"deep.{suffix}")


def test_files_that_unpack_to_too_much(inspected, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "TABLE_BYTES", 1_000_000)
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 1_000_000)
    with zipfile.ZipFile(tmp_path / "t.xlsx", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/sharedStrings.xml", " " * 2_000_000)
    pyarrow.parquet.write_table(pyarrow.table({"text": ["a" * 1000] * 2000}), tmp_path / "t.parquet")
    for name in ("t.xlsx", "t.parquet"):
        with pytest.raises(M3HError, match="bytes unpacked"):
            inspected(tmp_path / name)


def test_a_formatted_far_corner_adds_no_rows(inspected, tmp_path):
    workbook = openpyxl.Workbook()
    for row in (["text"], ["awake"]):
        workbook.active.append(row)
    workbook.active["XFD20000"].number_format = "0.0"
    workbook.save(tmp_path / "t.xlsx")
    assert inspected(tmp_path / "t.xlsx").n == 1


@pytest.mark.slow
def test_a_long_cell_fails_its_row_only_if_its_column_is_used(settings, run, tmp_path):
    longest = "a " * (limits.CELL_CHARACTERS // 2)
    first, second, third = anxiety_rows(1)
    rows = [first | {"text": longest + "a"}, second | {"text": longest}, third | {"page": 3 * longest}]
    found = predict(write_rows(tmp_path / "t.jsonl", rows), run=run, settings=settings)
    assert [row.error for row in found] == ["its text is over the limit of 100,000 characters", None, None]


def test_a_value_that_is_stored_once_is_measured_as_often_as_it_is_used(inspected, tmp_path):
    repeated = pyarrow.DictionaryArray.from_arrays([0] * 3000, ["a" * 900_000])
    in_lists = pyarrow.ListArray.from_arrays([0, 3000], repeated)
    for column in (repeated, in_lists):
        options = {"store_schema": False, "write_statistics": False, "compression": "zstd"}
        pyarrow.parquet.write_table(pyarrow.table({"text": column}), tmp_path / "t.parquet", **options)
        with pytest.raises(M3HError, match="2,000,000,000 bytes unpacked"):
            inspected(tmp_path / "t.parquet")


def test_a_workbook_counts_its_repeated_texts_and_its_empty_cells(inspected, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "WORKBOOK_BYTES", 1_000_000)
    monkeypatch.setattr(limits, "TABLE_CELLS", 100_000)
    for row, unit in ((["a" * 30_000], "characters"), (["a", *[None] * 5000, "far"], "cells")):
        workbook = openpyxl.Workbook()
        for cells in (["text"], *[row] * 40):
            workbook.active.append(cells)
        workbook.save(tmp_path / "t.xlsx")
        with pytest.raises(M3HError, match=f"over the limit of [0-9,]+ ({unit}|bytes unpacked)"):
            inspected(tmp_path / "t.xlsx")


@pytest.mark.parametrize(
    ("suffix", "row"), [("csv", "a\n"), ("csv", "a\r"), ("jsonl", "{}\n"), ("json", "{},")]
)
def test_too_many_rows_are_refused_before_they_are_kept(inspected, tmp_path, suffix, row):
    rows = row * (limits.TABLE_ROWS + 1)
    (tmp_path / f"t.{suffix}").write_text(
        {"csv": f"text\n{rows}", "jsonl": rows, "json": f"[{rows[:-1]}]"}[suffix]
    )
    with pytest.raises(M3HError, match="over the limit of 5,000,000"):
        load(
            tmp_path / "t.json", load_task("anxiety"), load_settings("cpu")
        ) if suffix == "json" else inspected(tmp_path / f"t.{suffix}")


def test_columns_that_are_not_used_are_not_read(inspected, tmp_path):
    page = pyarrow.DictionaryArray.from_arrays([0] * 100, ["a" * 900_000])
    pyarrow.parquet.write_table(
        pyarrow.table({"text": ["awake"] * 100, "page": page}), tmp_path / "t.parquet"
    )
    assert inspected(tmp_path / "t.parquet").n == 100
