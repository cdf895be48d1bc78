"""Parquet files decoded by pyarrow inside a task, with their checksums verified."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from mlspark.engine.parquet.checksums import verify_side_file
from mlspark.engine.parquet.columns import UnsupportedFileError, match_columns
from mlspark.engine.parquet.footers import find_leaf_indices
from mlspark.engine.parquet.splits import FileSplit, PartitionValues, decode_uri_path
from mlspark.errors import InputError
from mlspark.numeric.arrow import BLOCK_BYTES

# Dictionary encoding hides the decoded size of strings and lists, so their batches are also limited by row count.
_MAX_VARIABLE_WIDTH_ROWS = 16_384

# The start and stop offsets.
type ByteRange = tuple[int, int]


@contextmanager
def report_read_errors(path: str) -> Iterator[None]:
    """Raise a failure to read `path` as an `InputError` that names it."""
    try:
        yield
    except MemoryError:
        raise
    except (pa.ArrowException, OSError, UnicodeDecodeError, UnsupportedFileError) as error:
        raise InputError(f"Cannot read {path} as Parquet: {' '.join(str(error).split())}") from None


@contextmanager
def open_parquet(path: str, content: pa.NativeFile | None = None) -> Iterator[pq.ParquetFile]:
    """Open the local file `path`, or its `content` if that is given."""
    with (
        report_read_errors(path),
        pa.OSFile(path) if content is None else content as source,
        pq.ParquetFile(source, buffer_size=1 << 20, pre_buffer=False, page_checksum_verification=True) as file,
    ):
        yield file


def read_splits(schema: pa.Schema, splits: Iterable[FileSplit]) -> Iterator[pa.RecordBatch]:
    """Read splits of local files."""
    for split in splits:
        path = decode_uri_path(split.file.uri)
        with open_parquet(path) as file:
            if (size := os.path.getsize(path)) != split.file.size:
                raise OSError(f"its size changed from {split.file.size:,} to {size:,} bytes after Spark listed it")
            rows = find_split_rows(get_row_group_offsets(file), split)
            yield from read_rows(file, schema, split.file.partition_values, rows, path)


def read_from_row(schema: pa.Schema, path: str, start: int) -> Iterator[pa.RecordBatch]:
    """Read the local file `path` from row `start` on. Reading past its last row is an error."""
    with open_parquet(path) as file:
        yield from read_rows(file, schema, {}, range(start, file.metadata.num_rows), path)
    raise InputError(f"{path} changed while it was read.")


def get_row_group_offsets(file: pq.ParquetFile) -> np.ndarray:
    return np.cumsum([0, *(file.metadata.row_group(index).num_rows for index in range(file.num_row_groups))])


def find_split_rows(offsets: np.ndarray, split: FileSplit) -> range:
    return range(*(_find_boundary(offsets, fraction, split.tolerance) for fraction in (split.start, split.stop)))


def find_row_groups(offsets: np.ndarray, rows: range) -> range:
    return range(np.searchsorted(offsets, rows.start, "right") - 1, np.searchsorted(offsets, rows.stop, "left"))


def _find_boundary(offsets: np.ndarray, fraction: float, tolerance: float) -> int:
    """Return the row at `fraction` of a file, or the nearest row group offset if that is within `tolerance`."""
    row = round(fraction * offsets[-1])
    nearest = offsets[np.abs(offsets - row).argmin()]
    return int(nearest if abs(nearest - row) <= tolerance * offsets[-1] else row)


def read_rows(
    file: pq.ParquetFile, schema: pa.Schema, partition_values: PartitionValues, rows: range, local_path: str | None
) -> Iterator[pa.RecordBatch]:
    """Yield `rows` of `file`. `local_path` is None where Hadoop has already verified its own checksums."""
    offsets, start, stop = get_row_group_offsets(file), rows.start, rows.stop
    group_indices = find_row_groups(offsets, rows)
    groups = list(map(file.metadata.row_group, group_indices))
    stored_names = match_columns(file.schema_arrow, (field for field in schema if field.name not in partition_values))
    leaf_indices = find_leaf_indices(file, stored_names.values())
    if local_path:
        verify_side_file(local_path, (get_byte_range(group.column(leaf)) for group in groups for leaf in leaf_indices))
    if start >= stop:
        return
    batch_rows = _choose_batch_rows(schema, max(group.total_byte_size / max(group.num_rows, 1) for group in groups))
    position = int(offsets[group_indices[0]])
    for batch in file.reader.iter_batches(batch_rows, list(group_indices), leaf_indices, use_threads=False):
        first, last = max(start - position, 0), min(stop - position, batch.num_rows)
        position += batch.num_rows
        if first < last:
            yield _convert_batch(batch.slice(first, last - first), schema, stored_names, partition_values)
        if position >= stop:
            return
    # pyarrow skips a page whose header is corrupt, and page checksums do not cover headers.
    raise OSError(f"its pages end at row {position:,}, but its footer lists {offsets[-1]:,} rows")


def get_byte_range(chunk: pq.ColumnChunkMetaData) -> ByteRange:
    start = min(chunk.dictionary_page_offset or chunk.data_page_offset, chunk.data_page_offset)
    return start, start + chunk.total_compressed_size


def _choose_batch_rows(schema: pa.Schema, stored_row_bytes: float) -> int:
    if all(pa.types.is_primitive(field.type) for field in schema):
        return max(1, BLOCK_BYTES // max(1, sum(field.type.bit_width for field in schema) // 8))
    return max(1, min(_MAX_VARIABLE_WIDTH_ROWS, int(BLOCK_BYTES / max(stored_row_bytes, 1))))


def _convert_batch(
    batch: pa.RecordBatch, schema: pa.Schema, stored_names: dict[str, str], partition_values: PartitionValues
) -> pa.RecordBatch:
    columns = []
    for field in schema:
        if field.name in stored_names:
            column = batch.column(stored_names[field.name])
            # Every allowed conversion is lossless, and Spark does not validate UTF-8 either.
            columns.append(column if column.type == field.type else column.cast(field.type, safe=False))
        elif partition_values.get(field.name) is None:
            columns.append(pa.nulls(batch.num_rows, field.type))
        else:
            columns.append(pa.repeat(pa.scalar(partition_values[field.name], field.type), batch.num_rows))
    return pa.RecordBatch.from_arrays(columns, schema=schema)
