"""The ranged route: Hadoop fetches the requested column chunks and pyarrow decodes them, on any file system.

Spark's own reader converts columns to rows and back to columns, which takes longer than most fits.
"""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from mlspark.engine.blocks import Blocks
from mlspark.engine.parquet import footers
from mlspark.engine.parquet.fetches import FileLayout, parse_layout, plan_fetch, read_fetches
from mlspark.engine.parquet.splits import FileSplit, ScanFile, assign_splits
from mlspark.engine.spark import executor_resources
from mlspark.engine.spark.hadoop.executor_io import fetch_ranges
from mlspark.engine.spark.jvm import get_class
from mlspark.engine.spark.parquet_plan import ParquetScan, UnsupportedPlanError
from mlspark.engine.spark.rdd_blocks import RddBlocks
from mlspark.engine.spark.read_settings import is_disk_encrypted

# Fetching a file of this size whole costs about as much as the requests for its footer and its chunks.
_MAX_WHOLE_FILE_BYTES = 8 << 20
# The driver checks this many of the smaller files too. Tasks validate every file.
_SAMPLED_FOOTER_COUNT = 32
_FOOTER_THREAD_COUNT = 16
_MAX_TASK_BYTES = 128 << 20
_TASK_BYTES_IF_CORE_COUNT_UNKNOWN = 32 << 20
# The bytes that could be read in the time that opening a file takes.
_OPEN_COST_BYTES = 256 << 10
# Each of the tasks that share a row group fetches all of it.
_MAX_TASKS_PER_ROW_GROUP = 4
# A head reads the files that start in this many bytes, and this many bytes of each at most, in whole row groups.
_HEAD_BYTES = 16 << 20


def plan_ranged_scan(scan: ParquetScan, listed_files: list[ScanFile], is_head: bool) -> Blocks[pa.RecordBatch]:
    """Return the batches of `scan`; with `is_head`, only some of them. `listed_files` is `scan.list_files()`."""
    spark, files = scan.spark, sorted(listed_files, key=lambda file: file.uri)
    if is_disk_encrypted(spark):
        raise UnsupportedPlanError("spark.io.encryption.enabled rules out a plain copy on the executor's disk")
    if is_head:
        last_index = int(np.searchsorted(np.cumsum([file.size for file in files]), _HEAD_BYTES))
        files = files[: min(last_index + 1, _SAMPLED_FOOTER_COUNT)]
    conf = spark._jsparkSession.sessionState().newHadoopConfWithOptions(scan.plan_node.relation().options())
    layouts = _read_layouts(scan, conf, files)
    if is_head:
        assignment = [[FileSplit(file, 0, min(1, _HEAD_BYTES / file.size), 0) for file in files]]
    else:
        assignment = _assign_splits(spark, files, layouts)
    planned = ([plan_fetch(split, layouts.get(split.file.uri)) for split in splits] for splits in assignment)
    tasks = [fetches for task in planned if (fetches := list(filter(None, task)))]
    if not tasks:
        raise UnsupportedPlanError("the files have no rows")
    partitioned_files = scan.plan_node.selectedPartitions().toPartitionArray()
    listing_indices = {file.uri: index for index, file in enumerate(listed_files)}
    largest_files = (max((fetch.split.file for fetch in task), key=lambda file: file.size) for task in tasks)
    hosts = [partitioned_files[listing_indices[file.uri]].locations() for file in largest_files]
    rdd = fetch_ranges(spark, conf, tasks, hosts)
    return RddBlocks(spark, rdd, (partial(read_fetches, scan.schema),), is_pushed=True)


def _read_layouts(scan: ParquetScan, conf: Any, files: Sequence[ScanFile]) -> dict[str, FileLayout]:
    """Read the footers of the large files, and of evenly spaced files that include the first and the last."""
    create_path, create_uri = (get_class(scan.spark, name) for name in ("org.apache.hadoop.fs.Path", "java.net.URI"))

    def read_layout(file: ScanFile) -> FileLayout:
        path = create_path(create_uri(file.uri))
        with closing(path.getFileSystem(conf).open(path)) as stream:

            def read_tail(length: int) -> bytes:
                stream.seek(file.size - length)
                return bytes(stream.readNBytes(length))

            return parse_layout(footers.read_footer_bytes(read_tail, file.size), scan.stored_fields)

    sampled = set(np.linspace(0, len(files) - 1, _SAMPLED_FOOTER_COUNT, dtype=int).tolist())
    selected = [file for index, file in enumerate(files) if index in sampled or file.size > _MAX_WHOLE_FILE_BYTES]
    layouts = {}
    pool = ThreadPoolExecutor(_FOOTER_THREAD_COUNT)
    try:
        for file, future in [(file, pool.submit(read_layout, file)) for file in selected]:
            # The task that receives a corrupt file reports it by name.
            with suppress(footers.CorruptFooterError):
                layouts[file.uri] = future.result()
    finally:
        pool.shutdown(cancel_futures=True)
    return layouts


def _assign_splits(
    spark: SparkSession, files: Sequence[ScanFile], layouts: dict[str, FileLayout]
) -> list[list[FileSplit]]:
    total_bytes = row_group_count = 0
    for file in files:
        groups = layout.chunk_ranges if (layout := layouts.get(file.uri)) else [[(0, file.size)]]
        total_bytes += _OPEN_COST_BYTES + sum(stop - start for ranges in groups for start, stop in ranges)
        row_group_count += len(groups)
    core_count = executor_resources.get_configured_core_count(spark)
    size_task_count = math.ceil(total_bytes / (_MAX_TASK_BYTES if core_count else _TASK_BYTES_IF_CORE_COUNT_UNKNOWN))
    concurrent_task_count = min(core_count or size_task_count, _MAX_TASKS_PER_ROW_GROUP * row_group_count)
    task_count = max(concurrent_task_count, min(size_task_count, row_group_count))
    # Tasks that do not all run at once need not be of equal size, so they end at row group boundaries.
    return assign_splits(files, task_count, is_balanced=task_count <= (core_count or 0))
