"""The schemas in the footers of Parquet files, and the one schema that they merge to."""

import re
from contextlib import suppress
from pathlib import PurePosixPath
from typing import NamedTuple

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import types as sql

from mlspark.engine import frames
from mlspark.engine.spark.root_cause import format_root_cause
from mlspark.engine.spark.schema_inference import create_footer_schema_reader
from mlspark.errors import InputError
from mlspark.sources.listing import InputListing
from mlspark.sources.path_strings import decode_uri, map_requests
from mlspark.sources.setting_overrides import override_settings
from mlspark.sources.type_merging import index_fields, merge_types

# With more files, the executors read the footers first. The driver then reads them only if Spark cannot merge them.
MAX_DRIVER_FOOTER_COUNT = 64

_NANOSECOND_COLUMN = re.compile(r"^  \w+ int64 (.+?) \(TIMESTAMP\(NANOS,(true|false)\)\)", re.MULTILINE)
_NANOS_AS_LONG = "spark.sql.legacy.parquet.nanosAsLong"
_INFER_NULL_TYPE = "spark.sql.parquet.reader.respectUnknownTypeAnnotation.enabled"
_PARQUET_SUFFIXES = {".parquet", ".parq", ".pq"}


class SchemaGroup(NamedTuple):
    """Files that Spark can read with one schema."""

    uris: list[str]
    # By lower-case name. A column that is null in all of `uris` may have `NullType`.
    fields: dict[str, sql.StructField]
    # The timestamp columns in `fields` that Spark reads only as `bigint` nanoseconds, as pandas writes them.
    nanosecond_columns: frozenset[str] = frozenset()


def read_schemas(listing: InputListing, uris: list[str]) -> tuple[list[SchemaGroup], list[sql.StructField]]:
    """Group `uris` by schema, and return the groups and the merged fields. Raise `InputError` if types conflict."""
    groups = _group_files(listing, uris)
    first_fields: dict[str, sql.StructField] = {}
    for group in groups:
        for name, field in group.fields.items():
            first_fields.setdefault(name, field)
    fields = [
        sql.StructField(field.name, _merge_column(listing, groups, field.name), metadata=field.metadata)
        for field in first_fields.values()
    ]
    return groups, fields


def _group_files(listing: InputListing, uris: list[str]) -> list[SchemaGroup]:
    # Spark's merge skips files of 0 bytes.
    if len(uris) > MAX_DRIVER_FOOTER_COUNT and not listing.may_have_empty_files():
        # With this setting, a nanosecond column fails the merge instead of being read as an integer column.
        with override_settings(listing.spark, {_NANOS_AS_LONG: "false"}), suppress(Py4JJavaError, PySparkException):
            return [SchemaGroup(uris, index_fields(listing.infer_schema(uris, "parquet", mergeSchema=True)))]
    uris_by_footer: dict[str | None, list[str]] = {}
    for uri, footer in zip(uris, _read_footer_schemas(listing, uris), strict=True):
        uris_by_footer.setdefault(footer, []).append(uri)
    if any("TIMESTAMP(NANOS" in footer for footer in uris_by_footer if footer):
        # Spark cannot read such a file otherwise, and consults the setting when it executes a plan, so it stays set.
        listing.spark.conf.set(_NANOS_AS_LONG, "true")
    groups = [
        _create_group(listing, group_members, footer) for footer, group_members in uris_by_footer.items() if footer
    ]
    data_suffixes = _PARQUET_SUFFIXES | {PurePosixPath(uri).suffix for group in groups for uri in group.uris}
    for uri in uris_by_footer.get(None, ()):
        # An empty file that is not named like the data files, such as `READY`, is a scheduler's marker.
        if not groups or PurePosixPath(uri).suffix in data_suffixes:
            raise InputError(
                f"Cannot read {listing.resolve_uri(uri).display_path} as Parquet: it has 0 bytes, so its write did not "
                "complete. Restore or delete the file."
            )
    return groups


def _read_footer_schemas(listing: InputListing, uris: list[str]) -> list[str | None]:
    """Return each file's schema in Parquet's text notation, or None for a file of 0 bytes."""
    read_footer_schema = create_footer_schema_reader(listing.spark)

    def read_schema(uri: str) -> str | None:
        try:
            return read_footer_schema(decode_uri(uri))
        except (Py4JJavaError, PySparkException) as error:
            if not listing.resolve_uri(uri).get_size():
                return None
            raise InputError(
                f"Cannot read {listing.resolve_uri(uri).display_path} as Parquet: {format_root_cause(error)}"
            ) from None

    return map_requests(read_schema, uris)


def _create_group(listing: InputListing, uris: list[str], footer_schema: str) -> SchemaGroup:
    try:
        with override_settings(listing.spark, {_INFER_NULL_TYPE: "true"}):
            fields = index_fields(listing.infer_schema(uris[:1], "parquet"))
    except (Py4JJavaError, PySparkException) as error:
        raise InputError(
            f"Cannot read {listing.resolve_uri(uris[0]).display_path} as Parquet: {format_root_cause(error)}"
        ) from None
    timestamps = {
        name.lower(): sql.StructField(name, sql.TimestampType() if is_utc == "true" else sql.TimestampNTZType())
        for name, is_utc in _NANOSECOND_COLUMN.findall(footer_schema)
        if name.lower() in fields and isinstance(fields[name.lower()].dataType, sql.LongType)
    }
    return SchemaGroup(uris, fields | timestamps, frozenset(timestamps))


def _merge_column(listing: InputListing, groups: list[SchemaGroup], name: str) -> sql.DataType:
    """Return the common type of the column `name`, and set its type in `groups` to `NullType` where it has no values.

    Writers give a column without values an arbitrary type, which must not conflict with the other files' or widen it.
    """
    key = name.lower()
    groups_by_type: dict[tuple[sql.DataType, bool], list[SchemaGroup]] = {}
    for group in groups:
        if key in group.fields and not isinstance(group.fields[key].dataType, sql.NullType):
            groups_by_type.setdefault((group.fields[key].dataType, key in group.nanosecond_columns), []).append(group)
    has_several_types = len({data_type for data_type, _ in groups_by_type}) > 1
    result: sql.DataType = sql.NullType()
    for (data_type, is_nanoseconds), group_members in groups_by_type.items():
        uris = [uri for group in group_members for uri in group.uris]
        stored_field = sql.StructField(name, sql.LongType() if is_nanoseconds else data_type)
        if has_several_types and not _has_values(listing, uris, stored_field):
            for group in group_members:
                group.fields[key] = sql.StructField(name, sql.NullType())
        elif (merged := merge_types(result, data_type)) is not None:
            result = merged
        else:
            raise InputError(
                f"The column {name!r} is {result.simpleString()} in some files and {data_type.simpleString()} in "
                f"others, such as {listing.resolve_uri(uris[0]).display_path}. No type holds both without loss: "
                "rewrite one of them."
            )
    return result


def _has_values(listing: InputListing, uris: list[str], field: sql.StructField) -> bool:
    return not listing.load_files(uris, "parquet", [field]).where(frames.get_column(field.name).isNotNull()).isEmpty()
