"""The byte ranges of a file that a split needs, and their decoding in the task that receives them from the JVM."""

import os
import pickle
import tempfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlspark.engine.parquet import footers, reader
from mlspark.engine.parquet.columns import match_columns
from mlspark.engine.parquet.splits import FileSplit, decode_uri_path
from mlspark.engine.parquet.writer import get_executor_directory
from mlspark.errors import InputError

# The JVM and the worker hold one range at a time.
MAX_RANGE_BYTES = 8 << 20
# Reading through a gap of this size costs less than another request.
_MAX_GAP_BYTES = 512 << 10


class FileLayout(NamedTuple):
    """What the driver keeps of a footer."""

    footer_length: int
    footer_checksum: int
    row_group_offsets: np.ndarray
    # For each row group, the ranges of the requested columns.
    chunk_ranges: list[list[reader.ByteRange]]


class Fetch(NamedTuple):
    split: FileSplit
    ranges: list[reader.ByteRange]
    # The length and CRC-32 of the footer from which `ranges` were computed. None if they cover the file.
    footer_signature: tuple[int, int] | None


def parse_layout(footer_bytes: bytes, fields: Sequence[pa.Field]) -> FileLayout:
    """Locate `fields`, or raise `UnsupportedFileError` unless pyarrow reads them as Spark does."""
    footer = footers.parse_footer(footer_bytes)
    footers.check_file_formats([footers.get_file_format(footer)], fields)
    leaf_indices = footers.find_leaf_indices(footer, match_columns(footer.schema_arrow, fields).values())
    chunk_ranges = [
        _merge_ranges(reader.get_byte_range(group.column(leaf)) for leaf in leaf_indices)
        for group in map(footer.metadata.row_group, range(footer.num_row_groups))
    ]
    return FileLayout(len(footer_bytes), zlib.crc32(footer_bytes), reader.get_row_group_offsets(footer), chunk_ranges)


def plan_fetch(split: FileSplit, layout: FileLayout | None) -> Fetch | None:
    """Return the footer and the chunks of `split`, or the whole file without a `layout`. None if it has no rows."""
    size = split.file.size
    if layout is None:
        return Fetch(split, _divide_ranges([(0, size)]), None)
    if not (rows := reader.find_split_rows(layout.row_group_offsets, split)):
        return None
    group_indices = reader.find_row_groups(layout.row_group_offsets, rows)
    chunks = (entry for index in group_indices for entry in layout.chunk_ranges[index])
    ranges = _merge_ranges([*chunks, (size - layout.footer_length, size)])
    return Fetch(split, _divide_ranges(ranges), (layout.footer_length, layout.footer_checksum))


def read_fetches(schema: pa.Schema, messages: Iterator[bytes]) -> Iterator[pa.RecordBatch]:
    """Decode a task's splits. `messages` has its pickled fetches, and then the content of each of their ranges.

    A sparse copy of the file on the executor's disk lets pyarrow stream a row group of any size.
    """
    for header in messages:
        for split, ranges, footer_signature in pickle.loads(header):
            with tempfile.TemporaryFile(dir=get_executor_directory()) as copy:
                for start, _ in ranges:
                    copy.seek(start)
                    copy.write(next(messages))
                copy.flush()
                path = decode_uri_path(split.file.uri)
                if footer_signature:
                    length, checksum = footer_signature
                    if zlib.crc32(os.pread(copy.fileno(), length, split.file.size - length)) != checksum:
                        raise InputError(f"Cannot read {path} as Parquet: it changed after its footer was read")
                with reader.open_parquet(path, pa.OSFile(os.dup(copy.fileno()))) as file:
                    rows = reader.find_split_rows(reader.get_row_group_offsets(file), split)
                    yield from reader.read_rows(file, schema, split.file.partition_values, rows, None)


def _merge_ranges(ranges: Iterable[reader.ByteRange]) -> list[reader.ByteRange]:
    merged: list[reader.ByteRange] = []
    for start, stop in sorted(ranges):
        if merged and start - merged[-1][1] <= _MAX_GAP_BYTES:
            merged[-1] = merged[-1][0], max(stop, merged[-1][1])
        else:
            merged.append((start, stop))
    return merged


def _divide_ranges(ranges: Iterable[reader.ByteRange]) -> list[reader.ByteRange]:
    return [
        (offset, min(offset + MAX_RANGE_BYTES, stop))
        for start, stop in ranges
        for offset in range(start, stop, MAX_RANGE_BYTES)
    ]
