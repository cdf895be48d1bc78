"""Parquet files written by pyarrow inside a task, on a disk that it can open."""

import itertools
import os
import uuid
from collections.abc import Iterable, Iterator

import pyarrow as pa
import pyarrow.parquet as pq

from mlspark.engine.worker import get_partition_index

# The record of a part file is its row count in this many digits, followed by its path.
ROW_COUNT_DIGITS = 19

_SAMPLED_VALUE_COUNT = 4096


def format_part_name(index: int, write_id: str) -> str:
    """Name a part file. `write_id` is unique to a write, so a stale listing can never match a later write's files."""
    return f"part-{index:05d}-{write_id}.parquet"


def get_executor_directory() -> str:
    """Return one of the executor's local directories, which Spark deletes when the application ends."""
    directories = os.environ["SPARK_LOCAL_DIRS"].split(",")
    return directories[get_partition_index() % len(directories)]


def write_part(
    directory: str | None, spark_schema: str, codec: str, batches: Iterator[pa.RecordBatch]
) -> Iterator[bytes]:
    """Write a task's batches as one file in `directory`, or else on the executor's disk, and yield its record.

    Each attempt of a task writes a file of another name.
    """
    non_empty = (batch for batch in batches if batch.num_rows)
    for first in non_empty:
        name = format_part_name(get_partition_index(), str(uuid.uuid4()))
        path = os.path.abspath(os.path.join(directory or get_executor_directory(), name))
        row_count = write_file(path, first.schema, spark_schema, itertools.chain([first], non_empty), codec)
        yield f"{row_count:0{ROW_COUNT_DIGITS}}{path}".encode()


def parse_part_record(record: bytes) -> tuple[str, int]:
    """Return the name and the row count of a file that `write_part` wrote."""
    return os.path.basename(record[ROW_COUNT_DIGITS:].decode()), int(record[:ROW_COUNT_DIGITS])


def write_file(
    path: str | pa.NativeFile,
    schema: pa.Schema,
    spark_schema: str,
    batches: Iterable[pa.RecordBatch],
    codec: str = "snappy",
) -> int:
    """Write `batches` to `path` and return their row count. `spark_schema` is the JSON of their Spark schema."""
    row_count, batches = 0, iter(batches)
    first = list(itertools.islice(batches, 1))
    encoded = [leaf for batch in first for name in schema.names for leaf in _find_dictionary_leaves(name, batch[name])]
    # Statistics of nested columns cost a third of the time, and no reader filters on them.
    flat = [field.name for field in schema if not pa.types.is_nested(field.type)]
    with pq.ParquetWriter(
        path,
        schema,
        compression=codec,
        store_schema=False,
        use_dictionary=encoded,
        write_statistics=flat,
        write_page_checksum=True,
    ) as writer:
        # Spark recognises vector columns by this entry.
        writer.add_key_value_metadata({"org.apache.spark.sql.parquet.row.metadata": spark_schema})
        for batch in itertools.chain(first, batches):
            # Strings may be dictionary-encoded in one batch and plain in the next.
            writer.write_batch(batch if batch.schema == schema else batch.cast(schema))
            row_count += batch.num_rows
    return row_count


def _find_dictionary_leaves(path: str, column: pa.Array) -> Iterator[str]:
    """Yield the paths of the leaves to dictionary-encode. On mostly distinct floats the attempt triples the time."""
    if pa.types.is_struct(column.type):
        for field, child in zip(column.type, column.flatten(), strict=True):
            yield from _find_dictionary_leaves(f"{path}.{field.name}", child)
    elif pa.types.is_list(column.type):
        yield from _find_dictionary_leaves(f"{path}.list.element", column.flatten())
    elif (
        not pa.types.is_floating(column.type)
        or len(column[:_SAMPLED_VALUE_COUNT].unique()) < 0.95 * _SAMPLED_VALUE_COUNT
    ):
        yield path
