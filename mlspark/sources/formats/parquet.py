"""Parquet files, partitioned or not, whose schemas may have changed over time.

Where Spark's reader converts every file to the merged schema, the result is one plain scan, which the engine can read
directly. Otherwise it is a union of scans, one for each set of conversions.
"""

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as sql

from mlspark.engine import frames
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.errors import InputError
from mlspark.sources.listing import InputListing, union_frames
from mlspark.sources.parquet_schemas import SchemaGroup, read_schemas
from mlspark.sources.source import Source
from mlspark.sources.type_merging import convert_column, exceeds_double, index_fields

# Spark's type for uint64, which its reader cannot widen.
_UINT64 = sql.DecimalType(20, 0)


def read_frame(spark: SparkSession, source: Source, first_file: HadoopPath) -> DataFrame:
    listing = InputListing(spark, source, "parquet")
    groups, fields = read_schemas(listing, listing.uris)
    # Spark infers `int` for a column that has no type in any file.
    fields = [
        sql.StructField(field.name, _replace_null_type(field.dataType), metadata=field.metadata) for field in fields
    ]
    uris_by_scan: dict[tuple[tuple[sql.DataType, ...], frozenset[str]], list[str]] = {}
    for group in groups:
        scan_types = tuple(_get_scan_type(group, field) for field in fields)
        uris_by_scan.setdefault((scan_types, group.nanosecond_columns), []).extend(group.uris)
    return union_frames([_scan_files(listing, uris, fields, *key) for key, uris in uris_by_scan.items()])


def _scan_files(
    listing: InputListing,
    uris: list[str],
    fields: list[sql.StructField],
    scan_types: tuple[sql.DataType, ...],
    nanosecond_columns: frozenset[str],
) -> DataFrame:
    """Read `uris` with the column types `scan_types`, and convert the columns to `fields`."""
    scan_fields = [
        sql.StructField(field.name, scan_type, metadata=field.metadata)
        for field, scan_type in zip(fields, scan_types, strict=True)
    ]
    frame = listing.load_files(uris, "parquet", [field for field in scan_fields if field.dataType != sql.NullType()])
    if scan_fields == fields:
        return frame
    columns = []
    for field, scan_type in zip(fields, scan_types, strict=True):
        column = frames.get_column(field.name)
        if field.name.lower() in nanosecond_columns and isinstance(scan_type, sql.LongType):
            column = _convert_nanoseconds(column, field.dataType)
        elif scan_type != field.dataType:
            is_inexact = exceeds_double(column, scan_type, field.dataType)
            if is_inexact is not None and (row := frame.where(is_inexact).select("_metadata.file_path").first()):
                raise InputError(
                    f"The column {field.name!r} is {field.dataType.simpleString()} in some files, and "
                    f"{listing.resolve_uri(row[0]).display_path} has integers in it that are too long for a double "
                    "(above 2^53)."
                )
            column = convert_column(column, scan_type, field.dataType)
        columns.append(column if scan_type == field.dataType else column.alias(field.name, metadata=field.metadata))
    return frame.select(*columns, *(frames.get_column(field.name) for field in listing.partitions))


def _get_scan_type(group: SchemaGroup, field: sql.StructField) -> sql.DataType:
    stored = group.fields.get(field.name.lower(), field).dataType
    if field.name.lower() in group.nanosecond_columns and not isinstance(stored, sql.NullType):
        return sql.LongType()
    return _widen_in_reader(stored, field.dataType)


def _widen_in_reader(stored: sql.DataType, target: sql.DataType) -> sql.DataType:
    """Return the type closest to `target` in which Spark's Parquet reader can read a column of type `stored`."""
    match stored, target:
        case sql.ArrayType(elementType=old), sql.ArrayType(elementType=new):
            return sql.ArrayType(_widen_in_reader(old, new))
        case sql.StructType() as old_struct, sql.StructType() as new_struct:
            old_fields = index_fields(old_struct)
            return sql.StructType(
                [
                    sql.StructField(
                        field.name,
                        _widen_in_reader(old_fields.get(field.name.lower(), field).dataType, field.dataType),
                        metadata=field.metadata,
                    )
                    for field in new_struct
                ]
            )
        case sql.IntegralType(), sql.IntegralType():
            return target
        case sql.ByteType() | sql.ShortType() | sql.IntegerType() | sql.FloatType(), sql.DoubleType():
            return target
        case sql.DecimalType(), sql.DecimalType() if stored != _UINT64:
            return target
    return stored


def _replace_null_type(data_type: sql.DataType) -> sql.DataType:
    if isinstance(data_type, sql.ArrayType):
        return sql.ArrayType(_replace_null_type(data_type.elementType))
    return sql.IntegerType() if isinstance(data_type, sql.NullType) else data_type


def _convert_nanoseconds(nanoseconds: Column, target: sql.DataType) -> Column:
    """Convert to a timestamp, rounding down to the microsecond, also before 1970."""
    microseconds = F.call_function("div", nanoseconds - F.pmod(nanoseconds, F.lit(1000)), F.lit(1000))
    if isinstance(target, sql.TimestampType):
        return F.timestamp_micros(microseconds)
    return F.timestamp_add("MICROSECOND", microseconds, F.lit("1970-01-01").cast("timestamp_ntz"))
