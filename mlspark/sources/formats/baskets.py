"""A basket on each line, with no header: the column `items`, an array of strings as they were typed."""

from functools import partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import ArrayType, StringType, StructField

from mlspark.engine.progress import log
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.errors import InputError
from mlspark.sources.lines.basket_tasks import FULL_WIDTH_SEPARATORS, parse_baskets
from mlspark.sources.lines.text_scan import group_files, scan_files
from mlspark.sources.listing import InputListing
from mlspark.sources.source import Source

_SEPARATORS = "\t,;|、"


def read_frame(spark: SparkSession, source: Source, first_file: HadoopPath) -> DataFrame:
    if source.columns and len(source.columns) > 1:
        raise InputError("A file of baskets has one column. For a table, add --format csv.")
    listing = InputListing(spark, source)
    groups = group_files(listing, source, lambda text, _file_name: source.sep or _detect_separator(text))
    separators = [group.dialect for group in groups]
    log.info("Each line is a basket, with its items separated by %s.", " or ".join(map(repr, sorted({*separators}))))
    name = source.columns[0] if source.columns else "items"
    scan = scan_files(listing, source, groups, partial(parse_baskets, separators), [name])
    return scan.to_frame([StructField(name, ArrayType(StringType()))])


def _detect_separator(text: str) -> str:
    """Choose the separator that most lines contain. Item names contain spaces far more often than punctuation."""
    for separator, full_width in FULL_WIDTH_SEPARATORS.items():
        text = text.replace(full_width, separator)
    lines = list(map(str.strip, text.splitlines()))
    line_counts = {separator: sum(separator in line for line in lines) for separator in _SEPARATORS + " "}
    best = max(_SEPARATORS, key=line_counts.__getitem__)
    return best if 4 * line_counts[best] > line_counts[" "] else " "
