"""The reader options and session settings under which pyarrow may replace Spark's Parquet reader or writer."""

import re
from collections.abc import Iterator
from typing import Any, Literal

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from mlspark.engine.spark import runtime
from mlspark.engine.spark.jvm import fetch_as_json, get_class

# A comma-separated list of `FastPath` names.
DISABLED_FAST_PATHS_SETTING = "spark.mlspark.disabledFastPaths"

type FastPath = Literal["direct", "ranged", "row_lookup", "assembler", "task_writer", "partitioned_writer"]

# These act on the file listing or the schema, both of which Spark supplies, or only on writes. In lower case.
_ALLOWED_OPTIONS = {
    *("path", "paths", "basepath", "pathglobfilter", "recursivefilelookup", "modifiedbefore", "modifiedafter"),
    *("mergeschema", "compression", "parquet.compression", "serialization.format"),
}
_OPTIONS_ALLOWED_IF_FALSE = {"ignorecorruptfiles", "ignoremissingfiles"}

# A setting that matches must be in `_ALLOWED_SETTINGS` or have its default value. So must one that Spark adds later.
_PARQUET_SETTING = r"^(spark\.sql\.((legacy\.)?parquet\.|files\.|caseSensitive$)|parquet\.|fs\.file\.impl$)"
_CODEC_SETTING = "spark.sql.parquet.compression.codec"
_ALLOWED_SETTINGS = {
    # Task sizes, and which row groups Spark skips.
    *(f"spark.sql.files.{name}" for name in ("maxPartitionBytes", "maxPartitionNum", "minPartitionNum")),
    "spark.sql.files.openCostInBytes",
    "spark.sql.parquet.columnarReaderBatchSize",
    "spark.sql.parquet.filterPushdown",
    # Schema inference.
    "spark.sql.parquet.mergeSchema",
    "spark.sql.parquet.respectSummaryFiles",
    # Stored dates and timestamps, which only Spark reads.
    "spark.sql.legacy.parquet.nanosAsLong",
    "spark.sql.parquet.inferTimestampNTZ.enabled",
    "spark.sql.parquet.int96TimestampConversion",
    *(f"spark.sql.parquet.{name}RebaseModeIn{step}" for name in ("datetime", "int96") for step in ("Read", "Write")),
    # Spark's commit protocol, and the codec, which pyarrow's writer follows.
    "spark.sql.parquet.fs.optimized.committer.optimization-enabled",
    "spark.sql.parquet.output.committer.class",
    *(f"parquet.{name}" for name in ("enable.summary-metadata", "summary.metadata.level", "memory.pool.ratio")),
    _CODEC_SETTING,
    # The fast routes always verify page checksums.
    "parquet.page.verify-checksum.enabled",
}
# These change the files that Spark writes, and not how it reads.
_LAYOUT_SETTINGS = {
    "spark.sql.files.maxRecordsPerFile",
    "spark.sql.parquet.outputTimestampType",
    "spark.sql.parquet.writeLegacyFormat",
    *(f"parquet.{name}" for name in ("block.size", "page.size", "compression", "enable.dictionary", "writer.version")),
}
_PYARROW_CODECS = {"snappy": "snappy", "gzip": "gzip", "zstd": "zstd", "none": "none", "uncompressed": "none"}


def is_fast_path_enabled(spark: SparkSession, name: FastPath) -> bool:
    return name not in re.findall(r"\w+", spark.conf.get(DISABLED_FAST_PATHS_SETTING, "") or "")


def is_disk_encrypted(spark: SparkSession) -> bool:
    """Return whether Spark encrypts what it writes to executors' disks."""
    return runtime.get_spark_context(spark)._encryption_enabled


def choose_write_codec(spark: SparkSession) -> str | None:
    """Return pyarrow's name for the session's codec, or None if a setting, such as a key list, needs Spark's writer."""
    changed = _find_changed_settings(spark, spark._jsparkSession)
    names = [name for name in changed if name in _LAYOUT_SETTINGS or not name.startswith("spark.sql.")]
    return None if names else _PYARROW_CODECS.get(str(spark.conf.get(_CODEC_SETTING)).lower())


def find_unsupported_settings(spark: SparkSession, relation: Any) -> Iterator[str]:
    """Describe each option of `relation` and each setting that is not allowed. Values are omitted: they may be keys."""
    options = get_class(spark, "scala.jdk.javaapi.CollectionConverters").asJava(relation.options())
    for name, value in fetch_as_json(spark, options).items():
        is_off = name.lower() in _OPTIONS_ALLOWED_IF_FALSE and str(value).lower() == "false"
        if name.lower() not in _ALLOWED_OPTIONS and not is_off:
            yield f"reader option {name} is set"
    for name in _find_changed_settings(spark, relation.sparkSession()):
        if name not in _LAYOUT_SETTINGS:
            yield f"{name} is not at its default"


def _find_changed_settings(spark: SparkSession, java_session: Any) -> Iterator[str]:
    hadoop_settings = runtime.get_spark_context(spark)._jsc.hadoopConfiguration().getValByRegex(_PARQUET_SETTING)
    session_settings = java_session.sessionState().conf().settings()
    for name, value in (fetch_as_json(spark, hadoop_settings) | fetch_as_json(spark, session_settings)).items():
        if re.match(_PARQUET_SETTING, name) and name not in _ALLOWED_SETTINGS and not _is_default(spark, name, value):
            yield name


def _is_default(spark: SparkSession, name: str, value: str) -> bool:
    try:
        default = get_class(spark, "org.apache.spark.sql.internal.SQLConf")().getConfString(name)
    except Py4JJavaError, PySparkException:
        return False
    return value.strip().lower() == default.lower()
