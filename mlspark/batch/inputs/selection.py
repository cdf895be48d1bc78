"""A job's input: the reader's flags, the days and `--where`, applied to a path."""

import datetime
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from mlspark.batch.inputs.date_window import INVALID_DATE_REASON, PLACEHOLDER, parse_day, select_window, substitute_date
from mlspark.batch.options import JobOptions
from mlspark.engine.frames import get_column, get_field, has_column
from mlspark.engine.progress import report_warning
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.engine.spark.root_cause import format_root_cause
from mlspark.errors import InputError, format_list
from mlspark.sources.listing import suppress_input_log
from mlspark.sources.reading import read_source, resolve_input_paths
from mlspark.sources.source import MALFORMED, Source, ValueFormatOptions
from mlspark.text.params import BUILT_IN_STOP_WORDS

_SQL_EVALUATION_ERROR = re.compile(r"\[[A-Z_.]+\] (.*)SQLSTATE: 22\w+\s+== SQL")
_SEPARATOR_NAMES = {"\\t": "\t", "tab": "\t", "space": " "}
_SAMPLE_BYTES = 128 << 10
# Title lines, the header and totals take far fewer distinct lines than this.
_MAX_LINES_WITHOUT_ROWS = 200


def create_source(
    options: JobOptions, identifiers: Sequence[str | None], text_format: str, only_identifiers: bool = False
) -> Source:
    """Describe `--input` by the reader's flags."""
    return Source(
        paths=[options.input],
        format=options.format,
        encoding=options.encoding,
        sep=_SEPARATOR_NAMES.get(options.sep or "", options.sep),
        columns=options.columns,
        identifiers=tuple(name for name in (*identifiers, options.id_col) if name),
        text_format=text_format,
        uses_other_columns=not only_identifiers,
        value_formats=ValueFormatOptions(
            tuple(options.as_text or ()), tuple(options.missing or ()), options.decimal, options.date_order
        ),
    )


def open_days(spark: SparkSession, source: Source, options: JobOptions, days: list[datetime.date]) -> DataFrame:
    """Read `source`. With `--date`, open only the paths or the partitions that can contain rows of `days`."""
    if PLACEHOLDER not in options.input:
        return read_source(spark, source._replace(prune=partial(_prune_partitions, options, days)))
    paths = {day: substitute_date(options.input, day) for day in days}
    first_files = {day: file for day, path in paths.items() if (file := _find_first_file(spark, path))}
    if not first_files or not options.allow_missing_days:
        check_days(options, days, [day for day in days if day not in first_files])
    source = source._replace(paths=[paths[day] for day in first_files])
    frame = read_source(spark, source)
    if len(first_files) == 1:
        present_days = list(first_files) if _has_rows(frame) else []
    else:
        present_days = [day for day, file in first_files.items() if _path_has_rows(source, paths[day], file)]
    check_days(options, days, [day for day in days if day not in present_days])
    return frame


def read_days(spark: SparkSession, source: Source, options: JobOptions, days: list[datetime.date]) -> DataFrame:
    """Return the rows of `days`, and those without a valid day marked in `MALFORMED`. Refuse a day without rows."""
    frame = open_days(spark, source, options, days)
    if days and PLACEHOLDER not in options.input:
        window = select_window(frame, options.date_col, days, _parse_condition(frame, options.where))
        if len(window.missing_days) == len(days) and MALFORMED in window.frame.columns:
            _check_date_format(window.frame, options.date_col, days)
        check_days(options, days, window.missing_days)
        return window.frame
    return frame


def apply_filter(frame: DataFrame, condition: str | None) -> DataFrame:
    """Apply `--where`. It cannot be evaluated on a malformed row, which is kept so that it is rejected."""
    if not condition:
        return frame
    predicate = _parse_condition(frame, condition)
    return frame.where(F.isnotnull(MALFORMED) | predicate if MALFORMED in frame.columns else predicate)


@contextmanager
def report_filter_errors(condition: str | None) -> Iterator[None]:
    """Raise `InputError` where Spark cannot evaluate `--where` on a value, which no retry would change."""
    try:
        yield
    except Exception as error:
        # Spark quotes the failing fragment of SQL text, and `--where` is the only SQL text of the user's.
        if condition and (match := _SQL_EVALUATION_ERROR.search(str(error))):
            raise InputError(f"--where {condition!r} cannot be evaluated on every row: {match[1].strip()}") from None
        raise


def _check_date_format(frame: DataFrame, name: str, days: list[datetime.date]) -> None:
    """Report unrecognised dates as the cause of an empty window."""
    values = frame.where(F.col(MALFORMED) == INVALID_DATE_REASON).select(get_column(get_field(frame, name).name))
    if row := values.first():
        raise InputError(
            f"The input has no rows for {format_list(days, 10)}, "
            f"and --date-col {name} has values that are not recognised "
            f"as dates, such as {row[0]!r}. The expected format is 2027-01-03, 2027/1/3 or 20270103."
        )


def _parse_condition(frame: DataFrame, condition: str | None) -> Column:
    """Return `--where` as a predicate, or raise `InputError` if it is not one on the columns of `frame`."""
    if not condition:
        return F.lit(True)
    try:
        frame.where(condition)
    except AnalysisException as error:
        names = [name for name in frame.columns if name != MALFORMED]
        raise InputError(
            f"--where cannot be applied: {format_root_cause(error)} The columns are: {format_list(names, 50)}."
        ) from None
    return F.expr(condition)


def _prune_partitions(options: JobOptions, days: list[datetime.date], partitions: DataFrame) -> DataFrame:
    """Apply `--date` and `--where`, each if it refers only to partition columns."""
    if days and has_column(partitions, options.date_col):
        day = parse_day(partitions, options.date_col)
        partitions = partitions.where(day.between(days[0], days[-1]) | day.isNull())
    with suppress(AnalysisException):
        return partitions.where(options.where) if options.where else partitions
    return partitions


def _find_first_file(spark: SparkSession, path: str) -> HadoopPath | None:
    return next(filter(None, (location.find_first_data_file() for location in resolve_input_paths(spark, path))), None)


def _has_rows(frame: DataFrame) -> bool:
    return not (frame.where(F.isnull(MALFORMED)) if MALFORMED in frame.columns else frame).isEmpty()


def _path_has_rows(source: Source, path: str, first_file: HadoopPath) -> bool:
    """Return whether `path`, one of several that `source` has been read from without error, has a row."""
    # Reading a text file parses all of it, so only a short one is read a second time.
    head = first_file.read_head(_SAMPLE_BYTES)
    if not head.startswith(b"PAR1") and len(set(head.splitlines())) > _MAX_LINES_WITHOUT_ROWS:
        return True
    # Types are irrelevant here, and one day alone may not have the values or columns to decide them.
    single_day = source._replace(
        paths=[path], uses_other_columns=False, value_formats=source.value_formats._replace(text_columns=())
    )
    # A reader refuses a file without content, such as blank lines, only when it is read alone.
    with suppress(InputError), suppress_input_log():
        return _has_rows(read_source(first_file.spark, single_day))
    return False


def resolve_dates(options: JobOptions, days: list[datetime.date]) -> JobOptions:
    """Substitute the last day for `{date}` in every path except `--input`, which is read for each of `days`."""
    last_day = days[-1] if days else None
    substitute = partial(substitute_date, day=last_day)
    substitute(options.input or "")
    options = replace(options, output=substitute(options.output), date=last_day.isoformat() if last_day else None)
    return options.map_paths(substitute, options.flags.keys() - {"--input"})


def iter_input_paths(
    spark: SparkSession, options: JobOptions, days: list[datetime.date], excluded_flags: Collection[str]
) -> Iterator[HadoopPath]:
    for template in (path for flag, path in options.iter_paths() if flag not in excluded_flags):
        for path in {substitute_date(template, day) for day in days} or {template}:
            yield from resolve_input_paths(spark, path)


def check_paths(spark: SparkSession, options: JobOptions) -> None:
    """Refuse a missing side input now, as a dry run ends before the job would open it."""
    for flag, path in options.iter_paths():
        is_built_in = path == BUILT_IN_STOP_WORDS or path.startswith("sample:")
        if flag != "--input" and not is_built_in and not resolve_input_paths(spark, path):
            raise InputError(f"{flag} {path} does not exist.")


def check_days(options: JobOptions, days: list[datetime.date], missing_days: list[datetime.date]) -> None:
    """Refuse `missing_days`, or only warn if `--allow-missing-days` is set and another of `days` has rows."""
    if not missing_days:
        return
    message = f"The input has no rows for {format_list(missing_days, 10)}."
    if len(missing_days) == len(days):
        raise InputError(message)
    if not options.allow_missing_days:
        raise InputError(f"{message} To continue without them, add --allow-missing-days.")
    report_warning(message)
