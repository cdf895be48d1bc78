"""A background Spark job that waits for the executors, starts their Python workers and checks their versions."""

import importlib
import re
import threading
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark.errors import PySparkException
from pyspark.sql import SparkSession

from mlspark.batch.shipping import PYTHON_COMMAND, SHIP_SETTING, is_shipping_enabled
from mlspark.engine.run_metadata import record_stage
from mlspark.engine.spark import runtime
from mlspark.engine.spark.deployment.yarn import wait_for_registration
from mlspark.errors import InputError

_CHECKED_MODULES = ("mlspark", "numpy", "scipy", "pyarrow", "numba")
_TASK_MODULES = ("mlspark.engine.parquet.reader", "mlspark.preprocessing.feature_columns")
_CAUSE = re.compile(
    r"(?:Cannot run program|Python in worker has different version|(?:Import|Syntax)Error: |No module named ).*"
)


def start_executor_check(spark: SparkSession) -> None:
    """Start the job, once for each application, so that it runs while the driver opens the input."""
    _start_check(runtime.get_spark_context(spark))


def require_executors(spark: SparkSession) -> None:
    """Wait for the job. Refuse executors that cannot run our tasks, or have other versions than the driver."""
    sc = runtime.get_spark_context(spark)
    if not runtime.is_local_master(sc.master):
        with record_stage("wait for the executors"):
            _start_check(sc).result()


@contextmanager
def explain_task_failure(spark: SparkSession) -> Iterator[None]:
    """Report unsuitable executors instead of the failure of a task that ran before `require_executors`."""
    try:
        yield
    except Py4JJavaError, PySparkException:
        require_executors(spark)
        raise


@lru_cache(maxsize=1)
def _start_check(sc: Any) -> Future[None]:
    future = Future[None]()

    def run_check() -> None:
        try:
            _check_executors(sc)
            future.set_result(None)
        except Exception as error:
            future.set_exception(error)

    # Not a pool's thread, which would keep a job that failed early from exiting.
    threading.Thread(target=run_check, daemon=True).start()
    return future


def _check_executors(sc: Any) -> None:
    checked_modules, task_modules = _CHECKED_MODULES, _TASK_MODULES
    import_module = importlib.import_module

    # Nested, so that they are pickled by value for a Python that may not have mlspark.
    def get_versions() -> dict[str, str]:
        return {name: import_module(name).__version__ for name in checked_modules}

    def find_mismatches(_: object) -> list[str]:
        versions = get_versions()
        for name in task_modules if versions == expected else ():
            import_module(name)
        return [
            f"{name} {actual}, not {expected[name]}" for name, actual in versions.items() if actual != expected[name]
        ]

    expected = get_versions()
    remedy = (
        f"Executors need {PYTHON_COMMAND} on their PATH or in PYSPARK_PYTHON, on the driver's platform."
        if is_shipping_enabled(sc.getConf())
        else f"Install the driver's versions there, or drop {SHIP_SETTING}=false."
    )
    wait_for_registration(sc)
    sc.setJobDescription("mlspark: check the executors")
    try:
        mismatches = sc.parallelize(range(sc.defaultParallelism)).flatMap(find_mismatches).collect()
    except Exception as error:
        if cause := _CAUSE.search(str(error)):
            raise InputError(f"The executors cannot run mlspark: {cause[0].strip()}\n{remedy}") from None
        raise
    if mismatches:
        details = "; ".join(sorted(set(mismatches)))
        raise InputError(f"The executors' versions differ from the driver's: {details}.\n{remedy}")
