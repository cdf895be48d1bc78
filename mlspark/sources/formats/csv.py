"""Delimited text. It is parsed into string columns once; their types are then chosen from every row, not a sample."""

from functools import partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StringType, StructField, StructType

from mlspark.engine import frames
from mlspark.engine.progress import log, report_warning
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.sources.delimited import csv_tasks
from mlspark.sources.delimited.column_types import FileProfile, choose_formats, get_spark_type
from mlspark.sources.delimited.csv_tasks import CsvConfig, CsvDialect, CsvStats
from mlspark.sources.delimited.dialect import detect_dialect
from mlspark.sources.delimited.records import WHITESPACE, choose_quoting
from mlspark.sources.lines.text_scan import FileGroup, TextScan, group_files, scan_files
from mlspark.sources.listing import InputListing
from mlspark.sources.source import MALFORMED, Source
from mlspark.storage.charsets import REPLACEMENT_CHARACTER

_MIN_SAMPLE_LINE_COUNT = 5


def read_frame(spark: SparkSession, source: Source, first_file: HadoopPath) -> DataFrame:
    listing = InputListing(spark, source)
    detect = partial(detect_dialect, separator=source.sep, columns=source.columns)
    groups = group_files(listing, source, detect, _MIN_SAMPLE_LINE_COUNT)
    for description in sorted(set(map(_describe_group, groups))):
        log.info("Reading a table in %s.", description)
    names: dict[str, str] = {}
    for group in groups:
        for name in group.dialect.names:
            names.setdefault(name.lower(), name)
    config = CsvConfig(
        [group.dialect for group in groups], list(names.values()), source.value_formats.missing_values, {}
    )
    scan = _scan_consistently(listing, source, groups, config)
    files = [
        FileProfile(config.dialects[file.group_index].syntax.separator, file.parser_stats.profiles)
        for file in scan.files.values()
    ]
    for name in config.names:
        if count := sum(file.columns[name].replacement_count for file in files):
            report_warning(
                "%s values of %r contain the replacement character %s.", f"{count:,}", name, REPLACEMENT_CHARACTER
            )
    formats = choose_formats(files, source)
    fields = [StructField(name, get_spark_type(formats[name][0] if name in formats else None)) for name in config.names]
    log.info("Columns: %s.", ", ".join(f"{field.name} {field.dataType.simpleString()}" for field in fields[:30]))
    schema = StructType(fields + scan.partition_fields)
    if any(file.parser_stats.malformed_count for file in scan.files.values()):
        schema.add(MALFORMED, StringType())
    formats_by_file = {
        file_key: {name: file_formats[index] for name, file_formats in formats.items()}
        for index, file_key in enumerate(scan.files)
    }
    return frames.to_frame(scan.blocks.map(partial(csv_tasks.convert_rows, formats_by_file, schema.names)), schema)


def _scan_consistently(
    listing: InputListing, source: Source, groups: list[FileGroup[CsvDialect]], config: CsvConfig
) -> TextScan[CsvStats]:
    """Scan the files, and again if a split began inside a quoted field or a full file contradicts its sample's quoting.

    Splits that all end outside quotes give the same records as one sequential parse, so most files need one scan.
    """
    is_splittable = not all(dialect.has_multiline_fields for dialect in config.dialects)
    while True:
        parse = partial(csv_tasks.parse_split, config)
        scan = scan_files(listing, source, groups, parse, config.names, csv_tasks.merge_stats, is_splittable)
        overrides = {}
        for file_key, (group_index, _, stats) in scan.files.items():
            sampled_quoting = config.dialects[group_index].syntax.quoting
            if (quoting := choose_quoting(stats.irregular_counts, sampled_quoting)) != sampled_quoting:
                overrides[file_key] = quoting
        if any(file.parser_stats.has_open_quote and file.scan_stats.later_split_count for file in scan.files.values()):
            is_splittable = False
        elif overrides and not config.quoting_overrides:
            config = config._replace(quoting_overrides=overrides)
        else:
            return scan
        scan.blocks.release()


def _describe_group(group: FileGroup[CsvDialect]) -> str:
    dialect = group.dialect
    separator = "runs of spaces" if dialect.syntax.separator == WHITESPACE else repr(dialect.syntax.separator)
    skipped = f"; {len(dialect.skipped_rows)} rows above the data" if dialect.skipped_rows else ""
    return f"{group.encoding.codec}, {len(dialect.names)} columns separated by {separator}{skipped}"
