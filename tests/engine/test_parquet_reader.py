"""The task's side of the fast routes, without Spark."""

import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mlspark import InputError
from mlspark.engine.parquet.reader import read_splits
from mlspark.engine.parquet.splits import FileSplit, ScanFile, assign_splits
from mlspark.engine.parquet.writer import write_file

TABLE = pa.table({"x": np.random.default_rng(0).random(3000), "n": np.arange(3000) % 7})


def read_file(path, schema=TABLE.schema, listed_size=None):
    file = ScanFile(path.as_uri(), listed_size or path.stat().st_size, {})
    return pa.Table.from_batches(read_splits(schema, [FileSplit(file, 0, 1, 0)]), schema)


def write_side_file(path):
    content = path.read_bytes()
    checksums = (zlib.crc32(content[start : start + 512]).to_bytes(4) for start in range(0, len(content), 512))
    path.with_name(f".{path.name}.crc").write_bytes(b"crc\0" + (512).to_bytes(4) + b"".join(checksums))


@pytest.mark.parametrize("checksums", ["pages", "side file", "both"])
def test_a_corrupt_file_is_named_or_gives_the_original_rows(tmp_path, checksums):
    path, random = tmp_path / "a.parquet", np.random.default_rng(0)
    if checksums == "pages":
        write_file(str(path), TABLE.schema, "", TABLE.to_batches(1000))
    else:
        pq.write_table(TABLE, path, row_group_size=1000, write_page_checksum=checksums == "both")
        write_side_file(path)
    assert read_file(path) == TABLE
    original, errors = path.read_bytes(), []
    for start in range(0, len(original) - 512, 101):
        path.write_bytes(
            original[:start]
            + random.choice([bytes(512), random.bytes(512)]).ljust(512, b"\0")
            + original[start + 512 :]
        )
        try:
            assert read_file(path) == TABLE
        except InputError as error:
            errors.append(str(error))
    assert len(errors) > 200
    assert all(str(path) in message for message in errors)


def test_a_side_file_covers_the_footer_of_a_file_with_page_checksums(tmp_path):
    path = tmp_path / "a.parquet"
    pq.write_table(TABLE.rename_columns(["x", "column_a"]), path, write_page_checksum=True, store_schema=False)
    write_side_file(path)
    path.write_bytes(path.read_bytes().replace(b"column_a", b"column_b"))
    with pytest.raises(InputError, match=r"a\.parquet\.crc"):
        read_file(path, pa.schema({"column_a": pa.int64()}))


def test_a_file_that_changed_after_it_was_listed_is_named(tmp_path):
    pq.write_table(TABLE, tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"a\.parquet as Parquet: its size changed from 5 to"):
        read_file(tmp_path / "a.parquet", listed_size=5)


def test_a_task_rejects_a_conversion_that_is_not_allowed(tmp_path):
    pq.write_table(TABLE, tmp_path / "a.parquet")
    with pytest.raises(InputError, match=r"a\.parquet as Parquet: column 'n' is stored as int64, not double"):
        read_file(tmp_path / "a.parquet", pa.schema({"n": pa.float64()}))


@given(st.lists(st.integers(1, 10**6), min_size=1, max_size=20), st.integers(1, 9))
def test_assignments_cover_each_file_once_in_order(sizes, task_count):
    files = [ScanFile(str(index), size, {}) for index, size in enumerate(sizes)]
    splits = [split for task in assign_splits(files, task_count) for split in task]
    for file in files:
        own = [split for split in splits if split.file == file]
        assert [0, *(split.stop for split in own)] == [*(split.start for split in own), 1]
