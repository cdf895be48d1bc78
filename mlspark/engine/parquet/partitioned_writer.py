"""Partitioned Parquet written inside a task: a local directory for each value, named as Spark names it."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from mlspark.engine.parquet.writer import format_part_name, write_file
from mlspark.engine.worker import get_partition_index
from mlspark.numeric.arrow import from_numpy, resize_batches, to_numpy
from mlspark.numeric.counting_sort import group_row_indices

# Rows are buffered so that files are large. Above this limit, the largest buffer is written.
_MAX_BUFFERED_BYTES = 512 << 20

_NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_ESCAPED_CHARACTER = re.compile(r"""[\x01-\x1f"#%'*/:=?\\\x7f{\[\]^]""")


def write_partitions(
    root: str,
    write_id: str,
    partition_names: list[str],
    spark_schema: str,
    codec: str,
    batches: Iterator[pa.RecordBatch],
) -> Iterator[int]:
    """Yield the row count of each file written. A retried task overwrites the same files."""
    buffers: dict[str, list[pa.RecordBatch]] = defaultdict(list)
    buffer_bytes: dict[str, int] = defaultdict(int)
    file_indices = itertools.count()

    def flush_buffer(directory: str) -> int:
        chunks = buffers.pop(directory)
        del buffer_bytes[directory]
        os.makedirs(os.path.join(root, directory), exist_ok=True)
        name = format_part_name(get_partition_index(), f"{write_id}-{next(file_indices):05d}")
        return write_file(
            os.path.join(root, directory, name), chunks[0].schema, spark_schema, resize_batches(chunks), codec
        )

    for batch in batches:
        for directory, chunk in _group_by_directory(batch, partition_names):
            buffers[directory].append(chunk)
            buffer_bytes[directory] += chunk.nbytes
        while sum(buffer_bytes.values()) > _MAX_BUFFERED_BYTES:
            yield flush_buffer(max(buffer_bytes, key=buffer_bytes.__getitem__))
    yield from map(flush_buffer, list(buffers))


def _group_by_directory(batch: pa.RecordBatch, partition_names: list[str]) -> Iterator[tuple[str, pa.RecordBatch]]:
    keys = np.zeros(batch.num_rows, np.int64)
    for name in partition_names:
        codes = batch[name].dictionary_encode(null_encoding="encode")
        keys = to_numpy(
            from_numpy(keys * len(codes.dictionary) + to_numpy(codes.indices)).dictionary_encode().indices
        ).astype(np.int64)
    data = batch.drop_columns(partition_names)
    for row_indices in group_row_indices(keys, keys.max(initial=-1) + 1):
        directory = "/".join(_format_segment(name, batch[name][row_indices[0]]) for name in partition_names)
        yield directory, data.take(from_numpy(row_indices))


def _format_segment(name: str, value: pa.Scalar) -> str:
    return f"{_escape_text(name)}={_escape_text(value.cast(pa.string()).as_py() or _NULL_PARTITION)}"


def _escape_text(text: str) -> str:
    return _ESCAPED_CHARACTER.sub(lambda match: f"%{ord(match[0]):02X}", text)
