"""Finding and reading the previous run, and resolving the flags that may name the job's own output."""

import datetime
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from pyspark.sql import SparkSession

from mlspark.batch.context import Run
from mlspark.batch.inputs.date_window import PLACEHOLDER, substitute_date
from mlspark.batch.job import Job
from mlspark.batch.job_model import MODEL
from mlspark.batch.options import JobOptions, to_option_name
from mlspark.batch.outputs.conflicts import is_empty_output, read_run_record
from mlspark.batch.outputs.layout import RUN_FILE
from mlspark.engine.progress import report_warning
from mlspark.engine.spark.hadoop.paths import STORAGE_ERRORS, HadoopPath
from mlspark.engine.spark.root_cause import format_root_cause
from mlspark.errors import InputError
from mlspark.sources.reading import resolve_input_paths

_INIT_MODEL, _COMPARE_TO = "--init-model", "--compare-to"


class PreviousRun(NamedTuple):
    directory: HadoopPath
    # Its run.json, which is empty if there is a `problem`.
    record: dict[str, Any]
    # A sentence on why the run cannot be compared with.
    problem: str | None = None


def find_own_output_flags(spark: SparkSession, options: JobOptions) -> set[str]:
    """Return those of `--init-model` and `--compare-to` that name `--output` or its model, and so the previous run."""
    paths = {flag: path for flag, path in options.iter_paths() if flag in (_INIT_MODEL, _COMPARE_TO)}
    own_flags = set()
    for flag, path in paths.items():
        output = HadoopPath(spark, options.output).resolve_links()
        # Raises `InputError` for a path that Hadoop cannot open.
        resolve_input_paths(spark, path)
        if path.startswith(("table:", "sample:")):
            raise InputError(f"{flag} {path} is not a directory: give the output directory of a job.")
        if str(HadoopPath(spark, path).resolve_links()) in (str(output), str(output / MODEL)):
            own_flags.add(flag)
    return own_flags


def resolve_previous_run(job: Job, run: Run, output_template: str, own_flags: set[str]) -> PreviousRun | None:
    """Return the run to compare with, or None if this is the first. Point `own_flags` at the previous output."""
    own_run = _find_own_run(run, output_template)
    _resolve_own_flags(job, run, own_run, own_flags)
    if run.options.compare_to:
        previous = _read_run(HadoopPath(run.spark, run.options.compare_to))
        if previous.problem:
            raise InputError(f"{_COMPARE_TO}: {previous.problem}")
        return previous
    if own_run and own_run.problem:
        report_warning("There is no comparison with the previous run: %s", own_run.problem)
    return own_run


def _resolve_own_flags(job: Job, run: Run, own_run: PreviousRun | None, own_flags: set[str]) -> None:
    if not own_flags:
        return
    options = run.options.replace_values(
        {to_option_name(flag): str(own_run.directory) if own_run else None for flag in own_flags}
    )
    if not own_run:
        options = replace(options, explicit_flags=options.explicit_flags - own_flags)
    if not own_run and _INIT_MODEL in own_flags:
        # A job may have deferred checks and defaults to the options of the initial model.
        job.check(options)
        options = job.resolve_options(options)
        run.notes.append(f"{_INIT_MODEL} names this job's output, which has no earlier run: fitting starts without it.")
    run.adopt_options(options)


def _find_own_run(run: Run, output_template: str) -> PreviousRun | None:
    target, is_dated = run.output.target, PLACEHOLDER in output_template
    try:
        for directory in _iter_earlier_outputs(run.spark, output_template, run.days[-1]) if is_dated else [target]:
            if not is_empty_output(directory):
                return _read_run(directory, run.job_name)
    except STORAGE_ERRORS as error:
        return PreviousRun(target, {}, f"The earlier outputs cannot be listed: {format_root_cause(error)}")
    return None


def _iter_earlier_outputs(spark: SparkSession, template: str, day: datetime.date) -> Iterator[HadoopPath]:
    """Yield `template` for each day before `day` that has a directory, the latest first."""
    before = template.partition(PLACEHOLDER)[0]
    name_start = before.rfind("/") + 1
    parent = HadoopPath(spark, before[:name_start] or ".")
    name_pattern = re.compile(re.escape(before[name_start:]) + r"(\d{4}-\d\d-\d\d)")
    days = set()
    for child in parent.list_children() if parent.exists() else ():
        if match := name_pattern.match(child.name):
            with suppress(ValueError):
                days.add(datetime.date.fromisoformat(match[1]))
    for earlier_day in sorted((other for other in days if other < day), reverse=True):
        yield HadoopPath(spark, substitute_date(template, earlier_day))


def _read_run(directory: HadoopPath, job_name: str | None = None) -> PreviousRun:
    """Read the run that published `directory`, which must be of the job `job_name` if there is one."""
    try:
        record = read_run_record(directory)
        has_sections = all(isinstance(record.get(key), dict) for key in ("rows", "metrics", "outputs"))
        if not has_sections or record["status"] != "succeeded":
            problem = f"has no {RUN_FILE} of a published run" if directory.exists() else "does not exist"
        elif job_name not in (None, record["job"]):
            problem = f"is the output of the {record['job']} job"
        else:
            return PreviousRun(directory, record)
    except STORAGE_ERRORS as error:
        problem = f"cannot be read: {format_root_cause(error).rstrip('.')}"
    return PreviousRun(directory, {}, f"{directory.display_path} {problem}.")
