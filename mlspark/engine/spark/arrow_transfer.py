"""Rows that Spark computes, transferred to and from tasks as Arrow batches."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import pyarrow as pa
from py4j.protocol import Py4JError, Py4JJavaError
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as sql
from pyspark.sql.pandas.types import to_arrow_type

from mlspark.engine import batch_tasks
from mlspark.engine.blocks import Blocks
from mlspark.engine.spark import runtime
from mlspark.engine.spark.rdd_blocks import RddBlocks
from mlspark.numeric.arrow import BLOCK_BYTES
from mlspark.numeric.vector_columns import is_vector

_FIXED_WIDTH_TYPES = (sql.IntegralType, sql.FloatType, sql.DoubleType, sql.BooleanType)


def quote_name(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def get_column(name: str) -> Column:
    """Refer to a column by its literal name, which may contain dots, spaces or backticks."""
    return F.col(quote_name(name))


def convert_schema(schema: sql.StructType) -> pa.Schema:
    return pa.schema([(field.name, to_arrow_type(field.dataType)) for field in schema])


def prepare_column(frame: DataFrame, name: str) -> Column:
    """Give dense vectors empty indices. Spark sizes a batch after each row, and scans a run of null lists each time."""
    if not is_vector(frame.schema[name].dataType):
        return get_column(name)
    struct = F.unwrap_udt(get_column(name))
    return struct.withField("indices", F.coalesce(struct["indices"], F.array()))


def export_columns(frame: DataFrame, names: list[str]) -> Blocks[pa.RecordBatch]:
    """Return the batches of the distinct columns `names`, as Spark computes them."""
    # mapInArrow cannot take a name with a dot.
    aliases = [f"c{index}" for index in range(len(names))]
    selected = frame.select(
        *(prepare_column(frame, name).alias(alias) for name, alias in zip(names, aliases, strict=True))
    )
    batches = _export_batches(selected, sum(_get_max_value_bytes(frame.schema[name]) for name in names))
    return batches.map(partial(batch_tasks.select_columns, aliases, names))


def _export_batches(frame: DataFrame, max_row_bytes: float) -> Blocks[pa.RecordBatch]:
    spark = frame.sparkSession
    if runtime.is_single_node(spark):
        frame = frame.coalesce(runtime.get_core_count(spark))
    batch_rows = int(spark.conf.get("spark.sql.execution.arrow.maxRecordsPerBatch") or 0)
    # This conversion takes 40% less time than mapInArrow's, but limits batches only by row count, never by size.
    if 0 < batch_rows * max_row_bytes <= 2 * BLOCK_BYTES:
        try:
            messages = frame._jdf.toArrowBatchRdd().toJavaRDD()
        except Py4JJavaError:
            # The query itself failed: adaptive execution runs its earlier stages during this call.
            raise
        except Py4JError:
            pass
        else:
            return RddBlocks(spark, messages).map(partial(batch_tasks.decode_message, convert_schema(frame.schema)))
    return RddBlocks(spark, frame).map(batch_tasks.narrow_batch_offsets)


def import_batches(batches: Blocks[pa.RecordBatch], schema: sql.StructType) -> DataFrame:
    converted = batches.map(partial(batch_tasks.cast_batch, convert_schema(schema)))
    assert isinstance(converted, RddBlocks), "only blocks on Spark can become a DataFrame"
    return converted._to_frame(schema)


def call_udf(
    frame: DataFrame,
    function: Callable[[Sequence[pa.Array]], pa.Array],
    return_type: sql.DataType,
    arguments: Sequence[Column],
) -> Column:
    runtime.get_spark_context(frame.sparkSession)
    # Spark 4.3's columnar UDF input fails on vector results. Spark reads this when it plans, so it is not restored.
    frame.sparkSession.conf.set("spark.sql.execution.arrow.pythonUDF.columnarInput.enabled", "false")

    # Query plans show this name.
    def mlspark(*columns: pa.Array) -> pa.Array:
        return function(list(map(batch_tasks.narrow_offsets, columns)))

    return F.arrow_udf(mlspark, return_type)(*arguments)  # type: ignore[call-overload]


def _get_max_value_bytes(field: sql.StructField) -> float:
    if is_vector(field.dataType):
        # Spark's feature transformers record the length of their vectors.
        return 8 * (2 + field.metadata.get("ml_attr", {}).get("num_attrs", math.inf))
    return 8 if isinstance(field.dataType, _FIXED_WIDTH_TYPES) else math.inf
