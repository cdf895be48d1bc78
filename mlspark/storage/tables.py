"""Parquet tables: distributed ones as DataFrames, small ones as Arrow tables on the driver."""

import itertools
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.sql import DataFrame, Observation
from pyspark.sql import functions as F
from pyspark.sql.types import BooleanType, DateType, IntegralType, StringType, StructType

from mlspark.engine.batch_tasks import decode_dictionaries
from mlspark.engine.frames import convert_schema, get_column, try_fast_scan
from mlspark.engine.parquet.partitioned_writer import write_partitions
from mlspark.engine.parquet.reader import open_parquet
from mlspark.engine.parquet.writer import format_part_name, parse_part_record, write_file, write_part
from mlspark.engine.progress import log
from mlspark.engine.routing import Batches
from mlspark.engine.spark import runtime
from mlspark.engine.spark.hadoop.executor_io import plan_upload
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.engine.spark.read_settings import choose_write_codec, is_disk_encrypted, is_fast_path_enabled
from mlspark.errors import InputError, unwrap_task_errors

# Readers skip this directory, in which a superseded task attempt may still be writing after the commit.
_ATTEMPTS_DIRECTORY = "_temporary"
_COMMIT_THREAD_COUNT = 16
# Spark reads the first rows of a larger remote file faster than the driver downloads it.
_MAX_DOWNLOADED_BYTES = 32 << 20
# Arrow and Spark format these identically in a directory name.
_DIRECT_PARTITION_TYPES = (IntegralType, StringType, DateType, BooleanType)


def write_parquet(table: DataFrame | pa.Table, directory: HadoopPath) -> int:
    """Write `table` into the new or empty `directory` and return its row count. An empty table keeps its schema."""
    sink, first_part = pa.BufferOutputStream(), directory / format_part_name(0, str(uuid.uuid4()))
    if isinstance(table, pa.Table):
        pq.write_table(table, sink, write_page_checksum=True)
        first_part.write_bytes(memoryview(sink.getvalue()))
        return table.num_rows
    if directory.exists() and directory.list_children():
        raise FileExistsError(f"{directory.display_path} already exists.")
    attempts = directory / _ATTEMPTS_DIRECTORY
    if not (write := _plan_task_write(table, attempts)) or not (batches := try_fast_scan(table, table.columns)):
        return _write_with_spark(table, directory, [], "append")
    attempts.create_directory()
    row_counts = dict(map(parse_part_record, write(batches)))
    # Spark delivers the record of exactly one attempt of each task.
    with ThreadPoolExecutor(_COMMIT_THREAD_COUNT) as pool:
        list(pool.map(lambda name: (attempts / name).rename(directory / name), row_counts))
    attempts.delete()
    if not row_counts:
        write_file(sink, convert_schema(table.schema), table.schema.json(), [])
        first_part.write_bytes(memoryview(sink.getvalue()))
    (directory / "_SUCCESS").write_bytes(b"")
    return sum(row_counts.values())


def write_partitioned(table: DataFrame, directory: HadoopPath, names: list[str]) -> int:
    """Write a subdirectory for each value of the columns `names`, in large files, and return the row count."""
    if (
        all(isinstance(table.schema[name].dataType, _DIRECT_PARTITION_TYPES) for name in names)
        and is_fast_path_enabled(table.sparkSession, "partitioned_writer")
        and (local_path := _get_task_local_path(directory))
        and (codec := choose_write_codec(table.sparkSession))
        and (batches := try_fast_scan(table, table.columns))
    ):
        stored_schema = StructType([field for field in table.schema if field.name not in names])
        write = partial(write_partitions, local_path, str(uuid.uuid4()), names, stored_schema.json(), codec)
        return sum(batches.map(decode_dictionaries).map_partitions(write).collect())
    return _write_with_spark(table.hint("rebalance", *map(get_column, names)), directory, names, "error")


def read_first_rows(directory: HadoopPath, max_row_count: int) -> pa.Table:
    """Return up to `max_row_count` rows from the start of a table that `write_parquet` wrote."""
    batches: list[pa.RecordBatch] = []
    for path in (child for child in directory.list_children() if not child.is_hidden):
        if (missing_count := max_row_count - sum(map(len, batches))) <= 0:
            break
        if not path.local and path.get_size() > _MAX_DOWNLOADED_BYTES:
            batches = []
            break
        with open_parquet(path.display_path, None if path.local else pa.BufferReader(path.read_bytes())) as file:
            batches += map(decode_dictionaries, itertools.islice(file.iter_batches(missing_count), 1))
    if batches:
        return pa.Table.from_batches(batches)
    return directory.spark.read.parquet(directory.pattern).limit(max_row_count).toArrow()


def read_small_table(directory: HadoopPath) -> pa.Table:
    """Read back an Arrow table that `write_parquet` wrote."""
    parts = [path for path in directory.list_children() if not path.is_hidden] if directory.exists() else []
    if len(parts) != 1:
        raise InputError(f"Expected one Parquet file in {directory.display_path}, found {len(parts)}.")
    with open_parquet(parts[0].display_path, pa.BufferReader(parts[0].read_bytes())) as file:
        return file.read()


def _plan_task_write(table: DataFrame, directory: HadoopPath) -> Callable[[Batches], list[bytes]] | None:
    """Return a function that writes batches into `directory` and returns the files' records, if pyarrow may write."""
    spark, local_path = table.sparkSession, _get_task_local_path(directory)
    try:
        if not is_fast_path_enabled(spark, "task_writer") or not (codec := choose_write_codec(spark)):
            return None
        write = partial(write_part, local_path, table.schema.json(), codec)
        if local_path:
            return lambda batches: batches.map_partitions(write).collect()
        if is_disk_encrypted(spark):
            return None
        upload = plan_upload(spark, directory.java_path)
    except Exception as error:
        log.debug("Planning the task writer raised %s, so Spark writes the table.", type(error).__name__)
        return None
    return lambda batches: upload(batches.map_partitions(write))


def _get_task_local_path(directory: HadoopPath) -> str | None:
    """Return the path under which tasks can write to `directory` without Hadoop, if there is one."""
    return directory.local if runtime.is_single_node(directory.spark) else None


def _write_with_spark(table: DataFrame, directory: HadoopPath, partition_names: list[str], mode: str) -> int:
    observation = Observation()
    with unwrap_task_errors():
        table.observe(observation, F.count("*").alias("rows")).write.partitionBy(partition_names).parquet(
            str(directory), mode
        )
    return observation.get.get("rows", 0)
