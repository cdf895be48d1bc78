"""The entry points: `mlspark JOB ...` and the files in `jobs/`. They import little, so that the JVM can start early."""

import sys
from collections.abc import Sequence
from pathlib import Path

from mlspark import __version__
from mlspark.batch.cli.run_summary import format_stored_runs
from mlspark.batch.cli.terminal import print_error, print_result
from mlspark.batch.jobs import get_job, list_job_names
from mlspark.batch.launcher.warmup import preload_jvm_classes
from mlspark.engine.run_metadata import record_run_metadata, record_stage
from mlspark.errors import InputError

_USAGE = """usage: mlspark JOB --input PATH --output DIR [options]
       mlspark show DIR
       mlspark compile [JOB ...] [--cpu-level LEVEL]

jobs (see mlspark JOB --help):"""


def main() -> int:
    name, *arguments = sys.argv[1:] or ["--help"]
    if name in list_job_names():
        return run_job(name, arguments)
    if name == "show":
        return _show_run(arguments)
    if name == "compile":
        from mlspark.batch.cli.compilation import compile_kernels

        return compile_kernels(arguments)
    if name == "--version":
        print(__version__)
    elif name in ("--help", "-h"):
        print_result("\n".join([_USAGE, *(f"  {name:<18}{get_job(name).summary}" for name in list_job_names())]))
    else:
        print_error(f"error: There is no job {name!r}. The jobs are: {', '.join(list_job_names())}.")
        return 2
    return 0


def run_job(name: str, arguments: Sequence[str] | None = None) -> int:
    """Run a job, in the active Spark session if there is one, and return its exit status."""
    with record_run_metadata() as metadata:
        with record_stage("import mlspark"), preload_jvm_classes():
            from mlspark.batch.cli.invocation import invoke_job

            job = get_job(name)
        return invoke_job(job, sys.argv[1:] if arguments is None else arguments, metadata)


def _show_run(arguments: Sequence[str]) -> int:
    try:
        if len(arguments) != 1 or arguments[0].startswith("-"):
            raise InputError("mlspark show DIR prints the run that wrote DIR. Give one directory.")
        print_result(format_stored_runs(Path(arguments[0])))
        return 0
    except InputError as error:
        print_error(f"error: {error}")
        return 2
