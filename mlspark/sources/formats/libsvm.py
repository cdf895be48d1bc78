"""libsvm text: the columns `label`, a double, and `features`, a sparse vector with an element for each index."""

from functools import partial, reduce

from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import DoubleType, StringType, StructField, StructType

from mlspark.engine import frames
from mlspark.engine.progress import log, report_warning
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.errors import InputError
from mlspark.sources.lines import libsvm_tasks
from mlspark.sources.lines.libsvm_tasks import FEATURES, LABEL, LibsvmStats
from mlspark.sources.lines.text_scan import group_files, scan_files
from mlspark.sources.listing import InputListing
from mlspark.sources.source import MALFORMED, IndexRange, Source

_RANGE_METADATA_KEY = "mlspark.libsvmRange"


def read_frame(spark: SparkSession, source: Source, first_file: HadoopPath) -> DataFrame:
    listing = InputListing(spark, source)
    groups = group_files(listing, source, lambda _text, _file_name: "libsvm")
    scan = scan_files(listing, source, groups, libsvm_tasks.parse_split, [LABEL, FEATURES], libsvm_tasks.merge_stats)
    file_stats = (file.parser_stats for file in scan.files.values())
    stats = reduce(libsvm_tasks.merge_stats, file_stats, LibsvmStats(0, 0, False, 0))
    if stats.malformed_count == stats.row_count:
        raise InputError(f"{first_file.display_path} has no line in libsvm format, such as: 1 3:0.5 7:2")
    index_range = libsvm_tasks.choose_index_range(stats, source.libsvm_range)
    first_index, feature_count = index_range
    log.info("Reading libsvm text with %s features, indexed from %s.", f"{feature_count:,}", first_index)
    if stats.max_index > (last_index := first_index + feature_count - 1):
        report_warning("Feature indices above %s did not occur in training, and are ignored.", last_index)
    features = StructField(FEATURES, VectorUDT(), metadata={_RANGE_METADATA_KEY: list(index_range)})
    schema = StructType([StructField(LABEL, DoubleType()), features, *scan.partition_fields])
    if stats.malformed_count:
        schema.add(MALFORMED, StringType())
    build_vectors = partial(libsvm_tasks.build_vectors, index_range, schema.names)
    return frames.to_frame(scan.blocks.map(build_vectors), schema)


def get_index_range(frame: DataFrame) -> IndexRange | None:
    """Return the value of `Source.libsvm_range` that reproduces the vectors of `frame`, if it came from libsvm text."""
    ranges = (field.metadata.get(_RANGE_METADATA_KEY) for field in frame.schema)
    return next((IndexRange(*values) for values in ranges if values), None)
