"""A document on each line: the column `text`, and `label` where a tab separates one from the text."""

import re
from functools import partial

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StringType, StructField

from mlspark.engine.progress import log
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.errors import InputError
from mlspark.sources.formats import csv
from mlspark.sources.lines import document_tasks
from mlspark.sources.lines.document_tasks import TEXT, LineSchema
from mlspark.sources.lines.text_scan import group_files, read_sample, scan_files
from mlspark.sources.listing import InputListing
from mlspark.sources.source import Source

_LABEL = "label"
_MAX_NAME_LENGTH = 64
_MIN_SAMPLE_LINE_COUNT = 20
# The fraction of the sample's lines that must have a label for the file to be labelled.
_MIN_LINE_FRACTION = 0.9


def read_frame(spark: SparkSession, source: Source, first_file: HadoopPath) -> DataFrame:
    separator, listing = source.sep or "\t", InputListing(spark, source)
    samples = (read_sample(listing.resolve_uri(uri), source.encoding, _MIN_SAMPLE_LINE_COUNT) for uri in listing.uris)
    lines = next(filter(None, (_list_non_blank_lines(sample.text) for sample in samples)), [""])
    if not source.columns and any(len(_parse_header(lines[0], other, source)) > 1 for other in ",;"):
        return csv.read_frame(spark, source, first_file)
    default_names = source.columns or _parse_header(lines[0], separator, source)
    default_names = default_names or _infer_names(lines, separator, first_file)
    if len(default_names) > 1 and not any(separator in line for line in lines):
        raise InputError(
            f"--columns names {len(default_names)} columns, but no line of {first_file.display_path} has {separator!r}."
        )

    def detect_schema(text: str, _file_name: str) -> LineSchema:
        first_line = "".join(_list_non_blank_lines(text)[:1])
        header = _parse_header(first_line, separator, source)
        return LineSchema(tuple(source.columns or header or default_names), first_line if header else None)

    groups = group_files(listing, source, detect_schema)
    schemas = [group.dialect for group in groups]
    names = list({name.lower(): name for schema in schemas for name in schema.names}.values())
    if len(names) > 1:
        log.info("Each line is %s.", separator.replace("\t", "<TAB>").join(names))
    scan = scan_files(listing, source, groups, partial(document_tasks.parse_split, schemas, separator, names), names)
    return scan.to_frame([StructField(name, StringType()) for name in names])


def _list_non_blank_lines(text: str) -> list[str]:
    return [line for line in re.split("[\r\n]", text) if line.strip()]


def _parse_header(line: str, separator: str, source: Source) -> list[str]:
    """Return the line's fields if one of them is a column name that the job expects, or else an empty list."""
    names = [name.strip().strip('"') for name in line.split(separator)]
    expected = {name.lower() for name in (TEXT, *source.identifiers, *(source.columns or ()))} - {_LABEL}
    is_header = any(name.lower() in expected for name in names) and max(map(len, names)) <= _MAX_NAME_LENGTH
    return names if is_header else []


def _infer_names(lines: list[str], separator: str, file: HadoopPath) -> list[str]:
    """Look for a label: a short field before or after the text."""
    separated = [line for line in lines if separator in line]
    candidates = {
        (_LABEL, TEXT): [line.partition(separator)[0].strip() for line in separated],
        (TEXT, _LABEL): [line.rstrip(separator).rpartition(separator)[2].strip() for line in separated],
    }
    # Labels repeat, and are shorter than texts.
    names, labels = min(candidates.items(), key=lambda candidate: sum(map(len, set(candidate[1]))))
    min_line_count = _MIN_LINE_FRACTION * len(lines)
    if sum(0 < len(label) <= _MAX_NAME_LENGTH for label in labels) < min_line_count:
        return [TEXT]
    if sum(len(list(filter(None, line.split(separator)))) > 2 for line in separated) >= min_line_count:
        raise InputError(
            f"The lines of {file.display_path} have more than two fields and no header: name them, as in "
            "--columns id,label,text."
        )
    return list(names)
