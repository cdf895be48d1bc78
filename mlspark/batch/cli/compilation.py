"""`mlspark compile`: fill the kernel cache ahead of time, by running each job's example on its sample."""

import argparse
import io
import os
import shlex
import tempfile
from collections.abc import Sequence
from contextlib import redirect_stdout
from pathlib import Path

from mlspark.batch.cli.terminal import print_error, print_result
from mlspark.batch.command import run_job
from mlspark.batch.jobs import get_job, list_job_names
from mlspark.batch.launcher.session import open_job_session
from mlspark.errors import InputError
from mlspark.numeric.cache_directory import get_cache_root
from mlspark.numeric.compiler.cpu_levels import CPU_LEVEL_VARIABLE, get_cpu_level, list_host_levels


def compile_kernels(arguments: Sequence[str]) -> int:
    """Run the command and return its exit status."""
    parser = argparse.ArgumentParser(prog="mlspark compile", description="Compile the jobs' kernels into the cache.")
    parser.add_argument("jobs", nargs="*", choices=list_job_names(), metavar="JOB", help="Default: every job.")
    parser.add_argument("--cpu-level", choices=list_host_levels(), help="Default: the highest that this CPU supports.")
    options = parser.parse_args(arguments)
    # Workers inherit the variable. It must be set before any module that defines a kernel is imported.
    if options.cpu_level:
        os.environ[CPU_LEVEL_VARIABLE] = options.cpu_level
    # The site's `spark-defaults.conf` may name a cluster.
    os.environ["PYSPARK_SUBMIT_ARGS"] = "--master local[*] --deploy-mode client pyspark-shell"
    try:
        if get_cache_root() is None:
            raise InputError("There is no private cache directory. Set XDG_CACHE_HOME to a writable directory.")
        cpu_level = get_cpu_level()
        status = _run_examples(add_model_producers(options.jobs or list_job_names()))
    except InputError as error:
        print_error(f"error: {error}")
        return 2
    if status == 0:
        print_result(f"The kernels for {cpu_level} are in {get_cache_root()}.")
    return status


def add_model_producers(job_names: Sequence[str]) -> list[str]:
    """Return `job_names` without duplicates, each preceded by the job whose example writes its example's `--model`."""
    ordered_names = []
    for name in job_names:
        if model_path := _get_example_value(name, "--model"):
            ordered_names += [
                other for other in list_job_names() if _get_example_value(other, "--output") == model_path
            ]
        ordered_names.append(name)
    return list(dict.fromkeys(ordered_names))


def _get_example_value(job_name: str, flag: str) -> str | None:
    arguments = shlex.split(get_job(job_name).example)
    return arguments[arguments.index(flag) + 1] if flag in arguments else None


def _run_examples(job_names: Sequence[str]) -> int:
    with tempfile.TemporaryDirectory() as output_directory, open_job_session("compile"):
        for name in job_names:
            print_result(f"Compiling {name}.")
            arguments = [
                f"file:{Path(output_directory, argument)}" if argument.startswith("out/") else argument
                for argument in shlex.split(get_job(name).example)
            ]
            with redirect_stdout(io.StringIO()):
                if status := run_job(name, arguments):
                    return status
    return 0
