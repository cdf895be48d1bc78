"""JSON: an object on each line, or an array of objects. Each file may be either."""

import json
import re
from functools import partial, reduce

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as sql

from mlspark.engine import frames
from mlspark.engine.blocks import add_values
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.engine.spark.schema_inference import infer_json_schema
from mlspark.errors import InputError
from mlspark.sources.delimited.field_values import MISSING_IN_ANY_COLUMN, PLACEHOLDERS
from mlspark.sources.lines import json_tasks
from mlspark.sources.lines.json_tasks import LONG_INTEGER, RECORD
from mlspark.sources.lines.text_scan import group_files, scan_files
from mlspark.sources.listing import InputListing
from mlspark.sources.source import MALFORMED, Source

_MIN_SAMPLE_LINE_COUNT = 3
_OBJECT_LINE = re.compile(r"\s*\{.*\}\s*")


def read_frame(spark: SparkSession, source: Source, first_file: HadoopPath) -> DataFrame:
    listing = InputListing(spark, source)
    groups = group_files(listing, source, detect_line_delimited, _MIN_SAMPLE_LINE_COUNT)
    is_line_delimited = [group.dialect for group in groups]
    placeholders = [*MISSING_IN_ANY_COLUMN, *PLACEHOLDERS, *source.value_formats.missing_values]
    literals = (re.sub(r"[!-/:-@\[-`{-~]", r"\\\g<0>", json.dumps(word, ensure_ascii=False)) for word in placeholders)
    placeholder_pattern = rf":\s*({'|'.join(literals)})"
    parse = partial(json_tasks.parse_split, is_line_delimited, placeholder_pattern)
    scan = scan_files(listing, source, groups, parse, [], is_splittable=all(is_line_delimited))
    for file_key, file in scan.files.items():
        if file.parser_stats.broken_document_count:
            raise InputError(
                f"{scan.find_file_name(file_key)} is neither a JSON object a line nor one JSON array of objects: "
                "it is truncated, or a quotation mark or bracket is not closed."
            )
    records = scan.to_frame([sql.StructField(RECORD, sql.StringType())])
    schema = _infer_schema(records)
    if not schema.names:
        raise InputError(
            f"{first_file.display_path} has no records: "
            "it is neither a JSON object a line nor one JSON array of objects."
        )
    stats = reduce(add_values, (file.parser_stats for file in scan.files.values()))
    schemas = [schema]
    if stats.placeholder_count:
        # Spark infers text for a column of numbers with an "n/a" in it.
        schemas.append(
            _infer_schema(records.select(F.regexp_replace(RECORD, placeholder_pattern, ":null").alias(RECORD)))
        )
    if stats.long_integer_count:
        schemas = [_preserve_long_integers(records, schema) for schema in schemas]
    schema = schemas[0]
    identifier_names = set(
        map(str.lower, (*source.identifiers, *source.known_text_columns, *source.value_formats.text_columns))
    )
    conversions = {
        field.name: F.when(~frames.get_column(field.name).isin(placeholders), frames.get_column(field.name)).try_cast(
            field.dataType
        )
        for field in schemas[-1]
        if isinstance(field.dataType, sql.NumericType)
        and field.name.lower() not in identifier_names
        and sql.StructField(field.name, sql.StringType()) in schema.fields
    }
    existing_names = set(map(str.lower, schema.names))
    partitions = [frames.get_column(name) for name in records.columns[1:] if name.lower() not in existing_names]
    row = F.from_json(RECORD, schema.add(MALFORMED, sql.StringType()), {"columnNameOfCorruptRecord": MALFORMED})
    rows = records.select(row.alias(RECORD), *partitions).select(f"{RECORD}.*", *partitions)
    return rows.withColumns(conversions | {MALFORMED: F.concat(F.lit("the line is not a JSON object | "), MALFORMED)})


def detect_line_delimited(text: str, _file_name: str) -> bool | None:
    """Return False for a file whose records may span lines, and None for a blank one."""
    lines = [line for line in re.split(r"[\r\n]", text) if line.strip()]
    if not lines:
        return None
    if _OBJECT_LINE.fullmatch(lines[0]) or not lines[0].lstrip().startswith(("[", "{")):
        return True
    # After an invalid first line, objects that start in the first column and need no comma are JSON Lines.
    object_count = sum(line.startswith("{") and bool(_OBJECT_LINE.fullmatch(line)) for line in lines)
    return 2 * object_count >= len(lines) and lines[0].lstrip().startswith("{")


def _infer_schema(records: DataFrame) -> sql.StructType:
    return infer_json_schema(records.select(RECORD).where(F.ltrim(RECORD).startswith("{")))


def _preserve_long_integers(records: DataFrame, schema: sql.StructType) -> sql.StructType:
    """Spark widens integers beside fractions to doubles. Where that would lose digits, keep the numbers as text."""
    names = [field.name for field in schema if _replace_doubles(field.dataType) != field.dataType]
    if not names:
        return schema
    as_text = F.from_json(RECORD, sql.StructType([sql.StructField(name, sql.StringType()) for name in names]))
    checks = [F.bool_or(F.col(RECORD)[name].rlike(LONG_INTEGER)) for name in names]
    (results,) = records.select(as_text.alias(RECORD)).select(*checks).collect()
    lossy_names = {name for name, is_lossy in zip(names, results, strict=True) if is_lossy}
    return sql.StructType(
        [
            sql.StructField(field.name, _replace_doubles(field.dataType)) if field.name in lossy_names else field
            for field in schema
        ]
    )


def _replace_doubles(data_type: sql.DataType) -> sql.DataType:
    match data_type:
        case sql.DoubleType():
            return sql.StringType()
        case sql.ArrayType():
            return sql.ArrayType(_replace_doubles(data_type.elementType))
        case sql.StructType():
            return sql.StructType([sql.StructField(item.name, _replace_doubles(item.dataType)) for item in data_type])
    return data_type
