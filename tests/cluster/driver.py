"""Runs several jobs in one application, each with an optional fault. Its argument is a JSON list of runs.

It imports only mlspark and the standard library, since in cluster deploy mode it runs in a container.
"""

import itertools
import json
import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, contextmanager
from unittest import mock

from mlspark.batch.command import run_job
from mlspark.batch.launcher.session import open_job_session
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.engine.spark.rdd_blocks import RddBlocks

TIMEOUT_SECONDS = 180


def find_executor_pid(_):
    """A worker's parent is Spark's Python daemon, whose parent is the executor."""
    return int(subprocess.check_output(["ps", "-o", "ppid=", "-p", str(os.getppid())]))


def kill_executor(sc):
    (pid,) = sc.parallelize([0], 1).map(find_executor_pid).collect()
    os.kill(pid, signal.SIGKILL)


def wait_for_no_executors(sc):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while sc._jsc.sc().getExecutorIds().size():
        assert time.monotonic() < deadline, "dynamic allocation did not release the executors"
        time.sleep(0.2)


@contextmanager
def inject_after_pass(pass_number, action):
    pass_numbers, collect = itertools.count(1), RddBlocks.collect

    def collect_then_inject(blocks):
        result = collect(blocks)
        if next(pass_numbers) == pass_number:
            action(blocks.spark.sparkContext)
        return result

    with mock.patch.object(RddBlocks, "collect", collect_then_inject):
        yield
    assert next(pass_numbers) > pass_number, "the job ended before the fault"


def kill_driver_after_backup():
    rename = HadoopPath.rename

    def rename_then_die(source, target):
        rename(source, target)
        if target.name == "_previous":
            os.kill(os.getpid(), signal.SIGKILL)

    return mock.patch.object(HadoopPath, "rename", rename_then_die)


with open_job_session("tests") as spark:
    for run in json.loads(sys.argv[1]):
        with ExitStack() as faults:
            if pass_number := run.get("kill_executor_after"):
                faults.enter_context(inject_after_pass(pass_number, kill_executor))
            if pass_number := run.get("release_executors_after"):
                faults.enter_context(inject_after_pass(pass_number, wait_for_no_executors))
            if run.get("kill_driver"):
                faults.enter_context(kill_driver_after_backup())
            # Each test checks its own job's output, so one failure does not stop the others.
            print(f"{run['job']} exited with {run_job(run['job'], run['arguments'])}", flush=True)
