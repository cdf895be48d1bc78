"""Any input to partitioned Parquet."""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from pyspark.errors import PySparkException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as sql

from mlspark.batch.context import Run
from mlspark.batch.inputs.date_window import INVALID_DATE_REASON, has_time_of_day, parse_day
from mlspark.batch.inputs.selection import apply_filter, check_days, create_source, open_days
from mlspark.batch.inputs.table_types import convert_to_table, find_empty_columns
from mlspark.batch.job import Job
from mlspark.batch.options import JobOptions, declare_flag
from mlspark.batch.outputs.partition_publishing import DATA, GrowingOutput
from mlspark.engine import frames
from mlspark.engine.progress import track_stage
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.errors import InputError, format_list
from mlspark.sources.listing import InputListing, suppress_input_log
from mlspark.sources.parquet_schemas import read_schemas
from mlspark.sources.path_strings import decode_uri
from mlspark.sources.source import MALFORMED, Source
from mlspark.sources.type_merging import index_fields
from mlspark.storage.tables import write_partitioned


class IngestOptions(JobOptions):
    partition_by: list[str] | None = declare_flag(
        "Columns to partition by. With --date, the first holds the day. A new first column gets --date-col's day."
    )
    replace: bool = declare_flag("Replace the partitions that the input has rows for, if they exist.", False)
    types: list[str] | None = declare_flag("Types to store columns in, as in amount:double,zip:string.")


class IngestJob(Job[IngestOptions]):
    name = "ingest"
    summary = "Load any input into partitioned Parquet, a partition at a time."
    example = "--input sample:baskets --output out/orders --date 2027-01-03"
    metrics = ("rows",)
    reports = False

    def check(self, options: IngestOptions) -> None:
        if options.date and "--date-col" not in options.explicit_flags:
            _require_day_partition(options)
        if invalid_entries := [entry for entry in options.types or () if ":" not in entry]:
            raise InputError(f"--types takes NAME:TYPE, not {invalid_entries[0]!r}.")

    def resolve_options(self, options: IngestOptions) -> IngestOptions:
        return replace(options, partition_by=options.partition_by or [options.date_col]) if options.date else options

    def create_output(self, target: HadoopPath, options: IngestOptions) -> GrowingOutput:
        # A day is replaced whole, with any partitions below it.
        partition_depth = 1 if options.date else len(options.partition_by or ())
        load_key = options.input, options.date, options.where
        return GrowingOutput(target, self.name, load_key, bool(options.date or options.replace), partition_depth)

    def run(self, run: Run[IngestOptions]) -> None:
        options = run.options
        declared_fields = _parse_types(options)
        with track_stage(run.spark, "open the input"):
            stored = _read_stored_schema(run)
            target_fields = declared_fields | index_fields(sql.StructType(stored.fields))
            frame = convert_to_table(_open_input(run, target_fields), target_fields)
        for field in declared_fields.values():
            frames.get_field(frame, field.name)
        frame = _derive_day_partition(options, frame)
        frame, excluded_rows = _split_by_day(run, frame) if run.days else (frame, None)
        frame, partition_names = _match_partition_columns(frame, options, stored)
        run.input_columns = frame.dtypes
        run.start_work(frame, partition_names)
        if partition_names:
            frame = _drop_untyped_columns(run, frame, {*target_fields, *map(str.lower, partition_names)})
        with track_stage(run.spark, f"write {DATA}"):
            row_count = write_partitioned(frame, run.output.staging / DATA, partition_names)
        reasons = Counter[str](dict(excluded_rows.groupBy(MALFORMED).count().collect()) if excluded_rows else {})
        run.record_rows(row_count + reasons.total(), reasons, excluded_rows)
        if not row_count:
            raise InputError("The input has no rows, so there is nothing to load.")
        if run.days:
            written = {directory.name.partition("=")[2] for directory in (run.output.staging / DATA).list_children()}
            check_days(options, run.days, [day for day in run.days if day.isoformat() not in written])
        run.outputs[DATA] = run.metrics["rows"] = row_count


class _StoredSchema(NamedTuple):
    # The columns in the existing files, without those that have no type in any of them.
    fields: list[sql.StructField]
    # None if there is no table to be consistent with.
    partition_names: list[str] | None


def _read_stored_schema(run: Run[IngestOptions]) -> _StoredSchema:
    options, data = run.options, run.output.target / DATA
    file = data.find_first_data_file() if data.exists() else None
    if file is None or (options.replace and not options.partition_by and str(file.parent) == str(data)):
        return _StoredSchema([], None)
    with suppress_input_log():
        listing = InputListing(run.spark, Source([data.pattern]), "parquet")
    # The files of a partition come from one load, so one footer gives their schema.
    uris = list({uri.rpartition("/")[0]: uri for uri in listing.uris}.values())
    # Reloading a day must be able to repair its files.
    replaced = [f"/{listing.partitions[0].name}={day}/" for day in run.days if listing.partitions]
    retained_uris = [uri for uri in uris if not any(directory in decode_uri(uri) for directory in replaced)]
    _, fields = read_schemas(listing, retained_uris or uris)
    typed_fields = [field for field in fields if not isinstance(field.dataType, sql.NullType)]
    return _StoredSchema(typed_fields, [field.name for field in listing.partitions])


def _parse_types(options: IngestOptions) -> dict[str, sql.StructField]:
    """Return the fields of `--types` by lower-case name."""
    fields = {}
    for name, _, type_name in (entry.rpartition(":") for entry in options.types or ()):
        try:
            fields[name.lower()] = sql.StructField(name, sql.DataType.fromDDL(type_name))
        except PySparkException:
            raise InputError(
                f"--types names the unknown type {type_name!r}. Common types are string, bigint, double and date."
            ) from None
    return fields


def _open_input(run: Run[IngestOptions], target_fields: dict[str, sql.StructField]) -> DataFrame:
    options = run.options
    identifiers = [name for name in options.partition_by or () if name.lower() != options.date_col.lower()]
    text_columns = tuple(field.name for field in target_fields.values() if isinstance(field.dataType, sql.StringType))
    source = create_source(options, identifiers, "csv")._replace(known_text_columns=text_columns)
    return run.separate_malformed_rows(apply_filter(open_days(run.spark, source, options, run.days), options.where))


def _require_day_partition(options: IngestOptions) -> None:
    if options.partition_by and options.partition_by[0].lower() != options.date_col.lower():
        raise InputError(f"With --date, the first of --partition-by must be --date-col ({options.date_col}).")


def _derive_day_partition(options: IngestOptions, frame: DataFrame) -> DataFrame:
    """If the first partition column is not in the input, fill it with the days of an explicit `--date-col`."""
    if options.partition_by and "--date-col" in options.explicit_flags:
        name = options.partition_by[0]
        if name.lower() != options.date_col.lower() and not frames.has_column(frame, name):
            return frame.withColumn(name, parse_day(frame, options.date_col))
        if options.date:
            _require_day_partition(options)
    return frame


def _split_by_day(run: Run[IngestOptions], frame: DataFrame) -> tuple[DataFrame, DataFrame | None]:
    """Return the rows of `run.days`, with the day as a date, and the other rows with their reason in `MALFORMED`."""
    assert run.options.partition_by
    name, days = run.options.partition_by[0], run.days
    if not frames.has_column(frame, name) and len(days) == 1:
        return frame.withColumn(name, F.lit(days[0])), None
    field, day = frames.get_field(frame, name), parse_day(frame, name)
    has_times = isinstance(field.dataType, sql.TimestampType | sql.TimestampNTZType)
    if isinstance(field.dataType, sql.StringType):
        has_times = not frame.where(day.isNotNull() & has_time_of_day(frames.get_column(field.name))).isEmpty()
    if has_times:
        raise InputError(
            f"--date-col {field.name} contains times, which partitioning by day would discard. To keep them, "
            "add --partition-by with a new column's name, such as dt, which gets each row's day."
        )
    is_in_window = F.coalesce(day.between(days[0], days[-1]), F.lit(False))
    reason = F.when(day.isNull(), INVALID_DATE_REASON).otherwise("the row's day is not one of those loaded")
    return frame.where(is_in_window).withColumn(field.name, day), frame.where(~is_in_window).withColumn(
        MALFORMED, reason
    )


def _match_partition_columns(
    frame: DataFrame, options: IngestOptions, stored: _StoredSchema
) -> tuple[DataFrame, list[str]]:
    """Check `--partition-by` against the existing table, and return the frame and the names in that table's case."""
    names = [frames.get_field(frame, name).name for name in options.partition_by or ()]
    stored_names = names if stored.partition_names is None else stored.partition_names
    if list(map(str.lower, names)) != list(map(str.lower, stored_names)):
        raise InputError(
            f"{options.output} is partitioned by {', '.join(stored_names) or 'nothing'}: give the same --partition-by."
        )
    if len(names) == len(frame.columns):
        raise InputError("--partition-by must leave at least one column for the data files.")
    renames = dict(zip(names, stored_names, strict=True))
    return frames.select_columns(
        frame, frame.columns, [renames.get(name, name) for name in frame.columns]
    ), stored_names


def _drop_untyped_columns(run: Run[IngestOptions], frame: DataFrame, typed_names: set[str]) -> DataFrame:
    """Drop the new columns that have no values, since their inferred type is arbitrary and would bind later loads."""
    names = [name for name in frame.columns if name.lower() not in typed_names]
    if not (empty_names := find_empty_columns(frame, names)):
        return frame
    retained_names = [name for name in frame.columns if name not in empty_names]
    if len(retained_names) == len(run.options.partition_by or ()):
        return frame
    run.notes.append(
        "Columns without values are not stored until a load or --types gives their type: "
        f"{format_list(empty_names, 20)}."
    )
    return frames.select_columns(frame, retained_names)
