"""Progress and errors, on standard error: a bar on a terminal, and plain timed lines anywhere else."""

import logging
import os
import sys
import threading
from contextlib import suppress
from typing import TextIO

from py4j.protocol import Py4JError
from pyspark import SparkContext
from tqdm import tqdm

from mlspark.batch.launcher.gateway import get_jvm, is_submitted
from mlspark.batch.launcher.jvm_options import TERMINAL_VARIABLE
from mlspark.engine.redaction import redact_secrets
from mlspark.engine.spark.jvm import write_standard_error

_REFRESH_SECONDS = 0.25


def print_result(text: str) -> None:
    """Print to standard output. A closed pipe, as under `head`, does not fail the run."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        # Python flushes again at exit, and would fail then.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def print_error(text: str) -> None:
    text = redact_secrets(text)
    if is_submitted():
        # spark-submit merges Python's standard error into its standard output.
        write_standard_error(get_jvm(), f"{text}\n")
    else:
        print(text, file=sys.stderr, flush=True)


def create_progress_handler() -> logging.Handler:
    if name := os.environ.get(TERMINAL_VARIABLE):
        with suppress(OSError):
            return _ProgressBar(open(name, "w", errors="backslashreplace"))
    return _ProgressBar(sys.stderr) if sys.stderr.isatty() else _ProgressLines()


class _ProgressLines(logging.Handler):
    def __init__(self) -> None:
        super().__init__()
        self.setFormatter(logging.Formatter("%(asctime)s %(message)s", "%H:%M:%S"))

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.INFO:
            print_error(self.format(record))


class _ProgressBar(_ProgressLines):
    """Shows the stage, the completed fraction of Spark's running tasks, and the latest objective."""

    def __init__(self, terminal: TextIO) -> None:
        super().__init__()
        layout = "{elapsed} {desc} |{bar:20}| {n}/{total} tasks{postfix}"
        self._terminal, self._ended = terminal, threading.Event()
        self._bar = tqdm(desc="start Spark", total=1, file=terminal, leave=False, bar_format=layout)
        self._watcher = threading.Thread(target=self._watch, daemon=True)
        self._watcher.start()

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.INFO:
            with self._bar.get_lock():
                self._bar.clear(nolock=True)
                print(redact_secrets(self.format(record)), file=self._terminal, flush=True)
        elif "objective" in vars(record):
            self._bar.set_postfix_str(record.getMessage(), refresh=False)
        elif "stage" in vars(record):
            self._bar.set_postfix_str("", refresh=False)
            self._bar.set_description_str(record.getMessage())

    def close(self) -> None:
        self._ended.set()
        self._watcher.join()
        self._bar.close()
        super().close()

    def _watch(self) -> None:
        while not self._ended.wait(_REFRESH_SECONDS):
            # Spark may be starting or stopping.
            with suppress(Py4JError, AttributeError):
                if context := SparkContext._active_spark_context:
                    tracker = context.statusTracker()
                    if stages := list(filter(None, map(tracker.getStageInfo, tracker.getActiveStageIds()))):
                        self._bar.total = sum(stage.numTasks for stage in stages)
                        self._bar.n = sum(stage.numCompletedTasks for stage in stages)
            self._bar.refresh()
