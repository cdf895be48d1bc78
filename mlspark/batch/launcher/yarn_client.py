"""Submission in YARN's cluster deploy mode, where the driver runs in a container that has only Python.

YARN fixes an application's files before its driver starts, so everything that the driver needs is added here.
"""

import os
import re
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from pyspark import SparkConf

from mlspark.batch.cli.options import parse_options, replace_params_with_flags
from mlspark.batch.inputs.word_list_paths import list_word_list_paths
from mlspark.batch.jobs import get_job, list_job_names
from mlspark.batch.launcher.archives import pack_driver_libraries
from mlspark.batch.launcher.gateway import get_jvm
from mlspark.batch.launcher.jvm_options import DELAYED_JIT_OPTIONS, relay_errors
from mlspark.batch.launcher.submit_arguments import SubmitArguments
from mlspark.batch.launcher.submitted_files import ARCHIVE_NAME, SUBMIT_DIRECTORY_VARIABLE, pack_submitted_files
from mlspark.batch.shipping import PYTHON_COMMAND, add_archive, add_executor_files, is_shipping_enabled, prepend_setting
from mlspark.engine.spark.deployment.yarn import FAILURE_PREFIX
from mlspark.engine.spark.jvm import stop_jvm
from mlspark.errors import InputError

_DEFAULT_SETTINGS = {
    # The Python driver runs outside the heap, in the same container.
    "spark.driver.minMemoryOverhead": "2g",
}
_DRIVER_LIBRARY_DIRECTORY = "mlspark_driver_libraries"
_REPORTED_FAILURE = re.compile(re.escape(FAILURE_PREFIX).encode() + rb"(\d+): ")
_CLIENT_STACK_TRACE = re.compile(rb'Exception in thread "main"|\tat ')


def submit_in_cluster_mode(program: Path, arguments: SubmitArguments) -> int:
    """Run spark-submit until the application ends, and return the job's own exit status."""
    settings = arguments.resolve_settings()
    try:
        local_paths = _list_driver_inputs(arguments.application, settings)
    except InputError as error:
        print(f"error: {error}", file=sys.stderr)
        return 2
    os.environ.setdefault("PYSPARK_PYTHON", PYTHON_COMMAND)
    with tempfile.TemporaryDirectory() as directory:
        overrides = _build_overrides(settings, pack_submitted_files(local_paths, Path(directory)))
        with subprocess.Popen([program, *arguments.format_arguments(overrides)], stderr=subprocess.PIPE) as client:
            for number in (signal.SIGTERM, signal.SIGINT):
                signal.signal(number, lambda received, _: client.send_signal(received))
            statuses: list[int] = []
            relay_errors(_extract_statuses(client.stderr or (), statuses))
    return statuses[0] if statuses and client.returncode else client.returncode


def _list_driver_inputs(application: list[str], settings: dict[str, str]) -> list[str]:
    """Validate a job's options before YARN is asked for anything, and return the paths that its driver will open."""
    if not application or (job_name := Path(application[0]).stem) not in list_job_names():
        return []
    job = get_job(job_name)
    # In the container, a file given to `--files` goes by its base name or its alias.
    uris = map(urlsplit, filter(None, settings.get("spark.files", "").split(",")))
    distributed = {uri.fragment or Path(uri.path).name: uri.path for uri in uris}
    try:
        options = parse_options(job, [distributed.get(word, word) for word in application[1:]])
    except InputError as error:
        raise InputError(replace_params_with_flags(job, str(error))) from None
    return [*filter(None, [options.config]), *list_word_list_paths(options)]


def _build_overrides(settings: dict[str, str], submitted_files: Path) -> dict[str, str]:
    with _start_hadoop_jvm():
        conf = SparkConf(loadDefaults=False).setAll(list((_DEFAULT_SETTINGS | settings).items()))
        conf.set(f"spark.yarn.appMasterEnv.{SUBMIT_DIRECTORY_VARIABLE}", os.getcwd())
        prepend_setting(conf, "spark.yarn.dist.archives", [f"{submitted_files.as_uri()}#{ARCHIVE_NAME}"], ",")
        prepend_setting(conf, "spark.driver.defaultJavaOptions", DELAYED_JIT_OPTIONS, " ")
        if is_shipping_enabled(conf):
            add_archive(conf, _DRIVER_LIBRARY_DIRECTORY, pack_driver_libraries(), uses_yarn_cache=True)
            python_path = [*add_executor_files(conf, uses_yarn_cache=True), _DRIVER_LIBRARY_DIRECTORY]
            prepend_setting(conf, "spark.yarn.appMasterEnv.PYTHONPATH", python_path, ":")
        # Only the changes, which keeps a properties file's secrets off the command line.
        return {key: value for key, value in conf.getAll() if settings.get(key) != value}


@contextmanager
def _start_hadoop_jvm() -> Iterator[None]:
    """Run a JVM with Hadoop's client for the duration of the `with`, whatever deploy mode the site defaults to."""
    os.environ["PYSPARK_SUBMIT_ARGS"] = "--master local --deploy-mode client pyspark-shell"
    try:
        get_jvm()
    finally:
        del os.environ["PYSPARK_SUBMIT_ARGS"]
    try:
        yield
    finally:
        stop_jvm()


def _extract_statuses(lines: Iterable[bytes], statuses: list[int]) -> Iterator[bytes]:
    """Append the status that the driver reported to `statuses`, and drop the client's stack trace that follows it."""
    for line in lines:
        if match := _REPORTED_FAILURE.search(line):
            statuses.append(int(match[1]))
            yield line[match.end() :]
        elif not (statuses and _CLIENT_STACK_TRACE.match(line)):
            yield line
