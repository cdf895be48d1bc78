"""The data files of an input, and the partition columns that their directories define."""

import logging
import re
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import reduce
from urllib.parse import unquote

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql.types import DateType, IntegralType, StringType, StructField, StructType

from mlspark.engine.frames import get_column
from mlspark.engine.progress import log, report_warning
from mlspark.engine.redaction import redact_value
from mlspark.engine.run_metadata import pause_recording, report_input
from mlspark.engine.spark.file_listing import list_input_files, list_selected_files, measure_selected_files
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.engine.spark.root_cause import format_root_cause
from mlspark.errors import InputError, format_list
from mlspark.sources.path_strings import (
    NULL_PARTITION,
    PathResolver,
    decode_uri,
    escape_glob,
    iter_ancestors,
    parse_partition_values,
    unescape_glob,
)
from mlspark.sources.source import Source
from mlspark.sources.table_formats import TableFinder, find_uncommitted_files

_MAX_RECORDED_FILE_COUNT = 100
_CANONICAL_FORMATS = {IntegralType: re.compile(r"0|-?[1-9]\d*"), DateType: re.compile(r"\d{4}-\d\d-\d\d")}
_PLACEHOLDER = StructField("_mlspark_placeholder", StringType())
# Spark resolves these names as functions unless a column has the name, as a data column may.
_FUNCTION_NAMES = ("user", "current_user", "session_user", "current_time")
_SUMMARY_FILES = ("/_metadata", "/_common_metadata")
# Hive writes each branch of a UNION ALL to a subdirectory of the table or partition.
_UNION_DIRECTORY = r"/HIVE_UNION_SUBDIR_\d+"


class InputListing:
    """The data files of `source` that remain after partition pruning.

    `uris` are the files, sorted, and `partitions` are the partition columns, in the types that `load_files` gives them.
    """

    def __init__(self, spark: SparkSession, source: Source, format_name: str = "text") -> None:
        self.spark, self._source, self._format_name = spark, source, format_name
        self._resolver = PathResolver(spark)
        frame = self._list_files([])
        self.partitions = frame.schema.fields[1:]
        self._listed_uris = {uri for uri in list_input_files(frame) if not uri.endswith(_SUMMARY_FILES)}
        data_uris = self._select_data_files()
        self.uris = self._select_committed_files(data_uris)
        self._has_uncommitted_files = self.uris != data_uris
        inferred_fields = self.partitions
        values = list(map(parse_partition_values, {_get_directory(uri) for uri in self.uris}))
        self.partitions = [_choose_lossless_type(field, values) for field in inferred_fields]
        if source.prune and self.partitions:
            # The filter must see the values that the rows will have: `month=08` is "08", not 8.
            frame = self._prune_partitions(
                frame if self.partitions == inferred_fields else self._list_files(self.partitions)
            )
        self._frame = frame
        # `reading` has checked the directory of the first file.
        if _get_directory(self.uris[-1]) != _get_directory(data_uris[0]):
            TableFinder(self._resolver).check_no_nested_table(decode_uri(self.uris[-1]))
        record_input_files(source.paths, frame, self.uris)

    def may_have_empty_files(self) -> bool:
        """Return False if no file of `uris` has 0 bytes. This needs no request, since Spark's scan omits such files."""
        size = measure_selected_files(self._frame)
        return self._has_uncommitted_files or size is None or size[0] != len(self.uris)

    def resolve_uri(self, uri: str) -> HadoopPath:
        return self._resolver.resolve(decode_uri(uri))

    def group_uris[Key: Hashable](self, get_key: Callable[[HadoopPath], Key | None]) -> dict[Key, list[str]]:
        """Group the URIs by a property of their files, such as the encoding. Files whose key is None are omitted."""
        groups: dict[Key, list[str]] = {}
        for uri in self.uris:
            if (key := get_key(self.resolve_uri(uri))) is not None:
                groups.setdefault(key, []).append(uri)
        return groups

    def load_files(
        self, uris: list[str], format_name: str, fields: list[StructField], **options: str | bool | int
    ) -> DataFrame:
        """Read `uris` with the columns `fields`, followed by the partition columns."""
        schema = StructType(self._drop_partition_fields(fields) + self.partitions)
        return self._run_reader(uris, self._create_reader().schema(schema).format(format_name).options(**options))

    def infer_schema(self, uris: list[str], format_name: str, **options: str | bool) -> StructType:
        """Return the schema that Spark infers from the content of `uris`, without the partition columns."""
        schema = self._run_reader(uris, self._create_reader().format(format_name).options(**options)).schema
        return StructType(self._drop_partition_fields(schema.fields))

    def _run_reader(self, uris: list[str], reader: DataFrameReader) -> DataFrame:
        # Listing directories takes far fewer requests than looking up each file.
        if self._listed_uris == set(uris):
            return reader.load(self._source.paths)
        if self.partitions:
            reader = reader.option("basePath", self._get_base_path(uris[0]))
        return reader.load([escape_glob(decode_uri(uri)) for uri in uris])

    def _list_files(self, partitions: list[StructField], **options: bool) -> DataFrame:
        """Return a frame of a placeholder and the partition columns. No file is opened."""
        reader = self._create_reader().schema(StructType([_PLACEHOLDER, *partitions])).options(**options)
        try:
            return reader.format(self._format_name).load(self._source.paths)
        except (Py4JJavaError, PySparkException) as error:
            raise InputError(f"The input's directories do not form one table: {format_root_cause(error)}") from None

    def _select_data_files(self) -> list[str]:
        """Return the files that belong to the table, and report the others, which Spark would skip silently."""
        roots = list(map(unescape_glob, self._source.paths))
        if self.partitions:
            name, candidates = self.partitions[0].name.lower(), self._listed_uris
            selected = {uri for uri in candidates if name in parse_partition_values(_get_directory(uri))}
        elif set(roots) <= set(map(decode_uri, self._listed_uris)):
            selected = candidates = self._listed_uris
        else:
            nested = list_input_files(self._list_files([], recursiveFileLookup=True))
            candidates = {uri for uri in nested if not uri.endswith(_SUMMARY_FILES)}
            root_set = set(roots)
            selected = self._listed_uris | {
                uri for uri in candidates if re.sub(f"({_UNION_DIRECTORY})+$", "", _get_directory(uri)) in root_set
            }
        if skipped := sorted(uri for uri in candidates - selected if not uri.endswith("$folder$")):
            names = format_list(skipped, 3, lambda uri: self.resolve_uri(uri).display_path)
            if not selected:
                raise InputError(f"The input has files only in subdirectories: {names}. Select them with a glob.")
            report_warning("Files outside the table's directory structure are not read: %s.", names)
        return sorted(selected)

    def _select_committed_files(self, uris: list[str]) -> list[str]:
        roots = list(map(unescape_glob, self._source.paths))
        uncommitted = find_uncommitted_files(self._resolver, roots, list(map(decode_uri, uris)))
        if not (uris := [uri for uri in uris if decode_uri(uri) not in uncommitted]):
            raise InputError("The input has no data files, or none that its _spark_metadata log lists as committed.")
        return uris

    def _prune_partitions(self, frame: DataFrame) -> DataFrame:
        """Restrict `uris` to the files that `Source.prune` selects from `frame`, and return the filtered frame."""
        assert self._source.prune
        existing_names = set(map(str.lower, frame.columns))
        shadowed = {name: F.col(_PLACEHOLDER.name) for name in _FUNCTION_NAMES if name not in existing_names}
        unfiltered, frame = frame, self._source.prune(frame.withColumns(shadowed))
        try:
            selected = set(list_selected_files(frame)) | self._select_empty_partitions(unfiltered)
        except (Py4JJavaError, PySparkException) as error:
            raise InputError(f"--where cannot be applied to the partition values: {format_root_cause(error)}") from None
        # If no partition matches, one supplies the schema, and the caller's filter removes its rows.
        last_directory = _get_directory(self.uris[-1])
        self.uris = [uri for uri in self.uris if uri in selected] or [
            uri for uri in self.uris if _get_directory(uri) == last_directory
        ]
        return frame

    def _select_empty_partitions(self, unfiltered: DataFrame) -> set[str]:
        """Apply `Source.prune` to the partitions whose files all have 0 bytes, which Spark's scan never selects."""
        size = measure_selected_files(unfiltered)
        if not self._source.prune or (size and size[0] == len(self._listed_uris)):
            return set()
        # No partition value is "", and a scan without any partition filter would report the empty files too.
        match_all = ~get_column(self.partitions[0].name).cast("string").eqNullSafe("")
        if not (uris := set(self.uris) - set(list_selected_files(unfiltered.where(match_all)))):
            return set()
        rows = [(uri, parse_partition_values(_get_directory(uri))) for uri in uris]
        table = self.spark.createDataFrame(rows, f"{_PLACEHOLDER.name} string, texts map<string, string>")
        values = (
            F.nullif(table["texts"][field.name.lower()], F.lit(NULL_PARTITION)).cast(field.dataType).alias(field.name)
            for field in self.partitions
        )
        return {row[0] for row in self._source.prune(table.select(_PLACEHOLDER.name, *values)).collect()}

    def _create_reader(self) -> DataFrameReader:
        """Set the base path where the paths are partitions of one table, so that they keep their partition columns."""
        paths = self._source.paths
        roots = {re.sub(f"(/[^/]+=[^/]*)+({_UNION_DIRECTORY})*(/[^/=]+)?$", "", path) for path in paths}
        if len(paths) > 1 and len(roots) == 1 and not roots & {*paths}:
            return self.spark.read.option("basePath", unescape_glob(roots.pop()))
        return self.spark.read

    def _get_base_path(self, uri: str) -> str:
        """Return the parent of the outermost partition directory of `uri`."""
        prefix = f"{self.partitions[0].name.lower()}="
        splits = (directory.rpartition("/") for directory in iter_ancestors(decode_uri(uri)))
        return next(f"{parent}/" for parent, _, name in splits if unquote(name).lower().startswith(prefix))

    def _drop_partition_fields(self, fields: list[StructField]) -> list[StructField]:
        partition_names = {field.name.lower() for field in self.partitions}
        return [field for field in fields if field.name.lower() not in partition_names]


def record_input_files(paths: list[str], frame: DataFrame, uris: list[str]) -> None:
    """Record the files that `frame` reads, for `run.json`."""
    if size := measure_selected_files(frame):
        files = {
            "paths": redact_value(paths),
            "files": size[0],
            "bytes": size[1],
            "first_files": redact_value(uris[:_MAX_RECORDED_FILE_COUNT]),
        }
        report_input(files)


@contextmanager
def suppress_input_log() -> Iterator[None]:
    """Keep an auxiliary read out of the progress messages and `run.json`."""

    def reject_record(record: logging.LogRecord) -> bool:
        return False

    log.addFilter(reject_record)
    try:
        with pause_recording():
            yield
    finally:
        log.removeFilter(reject_record)


def union_frames(frames: list[DataFrame]) -> DataFrame:
    """Concatenate `frames` by column name. A column that a frame lacks is null in its rows."""
    return reduce(lambda left, right: left.unionByName(right, allowMissingColumns=True), frames)


def _get_directory(uri: str) -> str:
    return decode_uri(uri).rpartition("/")[0]


def _choose_lossless_type(field: StructField, partition_values: list[dict[str, str]]) -> StructField:
    """Keep the type that Spark inferred only if it is lossless: `shop=007` is not 7, and `v=1.10` is not 1.1."""
    values = {partition[field.name.lower()] for partition in partition_values} - {NULL_PARTITION}
    for type_class, pattern in _CANONICAL_FORMATS.items():
        if isinstance(field.dataType, type_class) and all(map(pattern.fullmatch, values)):
            return field
    return StructField(field.name, StringType())
