"""The choice of the route by which a DataFrame's columns reach our tasks.

A fast route must return exactly the rows that Spark would. It is taken only if the plan and column types
(`spark.parquet_plan`), the options and settings (`spark.read_settings`) and the files' stored types (`parquet.columns`)
are all on an allow-list. Everything else, and any failure while checking, goes to Spark's reader.
"""

from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Literal, NamedTuple

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import types as sql

from mlspark.engine.blocks import Blocks
from mlspark.engine.parquet import footers
from mlspark.engine.parquet.columns import UnsupportedFileError
from mlspark.engine.parquet.reader import read_splits
from mlspark.engine.parquet.row_lookup import RowLookup
from mlspark.engine.parquet.splits import ScanFile, assign_splits, decode_uri_path
from mlspark.engine.run_metadata import RouteName
from mlspark.engine.spark import runtime
from mlspark.engine.spark.arrow_transfer import get_column
from mlspark.engine.spark.parquet_plan import (
    ParquetScan,
    UnsupportedPlanError,
    get_row_address_columns,
    match_parquet_scan,
)
from mlspark.engine.spark.ranged_scan import plan_ranged_scan
from mlspark.engine.spark.rdd_blocks import RddBlocks
from mlspark.engine.spark.read_settings import is_fast_path_enabled

Batches = Blocks[pa.RecordBatch]
# The routes that a caller accepts. With "head", it needs only some of the rows.
type Candidate = RouteName | Literal["head"]

# Spark sends fewer atomic columns than this faster than it sends their rows' addresses.
_MIN_LOOKUP_COLUMN_COUNT = 6


class Route(NamedTuple):
    # None for batches that our own tasks produce.
    name: RouteName | None
    reason: str
    columns: list[str]
    # None until Spark's route is planned.
    batches: Batches | None = None
    # Whether `batches` are computed from what is read, so that a second pass would repeat the work.
    is_computed: bool = False

    def transform_batches(self, function: Callable[[Batches], Batches], is_computed: bool = True) -> Route:
        if not self.batches:
            return self
        return self._replace(batches=function(self.batches), is_computed=self.is_computed or is_computed)


def choose_route(frame: DataFrame, names: list[str], candidates: Collection[Candidate]) -> Route:
    """Return the fastest of `candidates` that reads the distinct columns `names` as Spark would, or Spark's route."""
    spark = frame.sparkSession
    may_open_files = "direct" in candidates and is_fast_path_enabled(spark, "direct") and runtime.is_single_node(spark)
    may_fetch_ranges = "ranged" in candidates and is_fast_path_enabled(spark, "ranged")
    if not (may_open_files or may_fetch_ranges):
        return Route("spark", "no fast route applies to this operation", names)
    try:
        scan = match_parquet_scan(frame.select(*map(get_column, names)))
        if scan.has_row_filter:
            raise UnsupportedPlanError("the plan filters on a stored column")
        files = scan.list_files()
        if may_open_files and _check_local_files(scan, files):
            tasks = RddBlocks.from_values(
                spark, assign_splits(sorted(files, key=lambda file: file.uri), runtime.get_core_count(spark))
            )
            return Route("direct", "tasks can open the files", names, tasks.flat_map(partial(read_splits, scan.schema)))
        if may_fetch_ranges:
            batches = plan_ranged_scan(scan, files, "head" in candidates)
            return Route("ranged", "Hadoop fetches the column chunks for tasks", names, batches)
        return Route("spark", "no fast route applies to these files", names)
    except (UnsupportedPlanError, UnsupportedFileError) as error:
        return Route("spark", str(error), names)
    except Exception as error:
        # If the cause is the query or a file, Spark's reader reports it. The message may hold a credential.
        return Route("spark", f"planning a fast route raised {type(error).__name__}", names)


def plan_row_lookup(frame: DataFrame, names: list[str]) -> tuple[list[Column], RowLookup] | None:
    """Return the row address columns and their reader, if a UDF should take them in place of the columns `names`."""
    spark = frame.sparkSession
    is_cheap_to_send = len(names) < _MIN_LOOKUP_COLUMN_COUNT and all(
        isinstance(frame.schema[name].dataType, sql.AtomicType) for name in names
    )
    if is_cheap_to_send or len(set(names)) < len(names) or not runtime.is_single_node(spark):
        return None
    with suppress(Exception):
        scan = match_parquet_scan(frame.select(*map(get_column, names)))
        if (
            is_fast_path_enabled(spark, "row_lookup")
            and not scan.partition_indices
            and _check_local_files(scan, scan.list_files())
        ):
            return get_row_address_columns(frame), RowLookup(scan.schema)
    return None


def _check_local_files(scan: ParquetScan, files: list[ScanFile]) -> bool:
    """Return whether all `files` are local, and raise `UnsupportedFileError` if only Spark can read one of those."""
    if not all(file.uri.startswith("file:") for file in files):
        return False
    formats = []
    for file in files:
        # The task that opens a corrupt or missing file reports it by name.
        with suppress(footers.CorruptFooterError, FileNotFoundError):
            formats.append(footers.read_local_file_format(decode_uri_path(file.uri)))
    footers.check_file_formats(formats, scan.stored_fields)
    return True
