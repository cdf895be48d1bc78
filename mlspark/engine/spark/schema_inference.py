"""Schema information that PySpark's public API does not expose."""

from collections.abc import Callable

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from mlspark.engine.spark.jvm import get_class


def infer_json_schema(records: DataFrame) -> StructType:
    """Infer the schema of the JSON objects in a frame of one string column. PySpark accepts only files or an RDD."""
    spark = records.sparkSession
    strings = getattr(records._jdf, "as")(get_class(spark, "org.apache.spark.sql.Encoders").STRING())
    return DataFrame(spark._jsparkSession.read().option("mode", "DROPMALFORMED").json(strings), spark).schema


def create_footer_schema_reader(spark: SparkSession) -> Callable[[str], str]:
    """Return a thread-safe function from a Hadoop path to the file's schema in Parquet's text notation.

    It needs no file size and leaves the footer's bytes in the JVM.
    """
    conf = spark._jsparkSession.sessionState().newHadoopConf()
    create_path = get_class(spark, "org.apache.hadoop.fs.Path")
    read_footer = get_class(spark, "org.apache.parquet.hadoop.ParquetFileReader").readFooter
    skip_row_groups = get_class(spark, "org.apache.parquet.format.converter.ParquetMetadataConverter").SKIP_ROW_GROUPS
    return lambda path: read_footer(conf, create_path(path), skip_row_groups).getFileMetaData().getSchema().toString()
