"""The driver's side of YARN: container sizes, waiting for executors, checkpoints, and reporting a failure."""

import time
from contextlib import suppress
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext

from mlspark.engine.spark.deployment.yarn_files import create_hadoop_conf, get_user_directory

# Starts the diagnostics of a failed application, which spark-submit prints and `yarn_client` parses.
FAILURE_PREFIX = "mlspark exited with status "

_REGISTERED_RATIO_SETTING = "spark.scheduler.minRegisteredResourcesRatio"
_DEFERRED_WAIT_SETTING = "spark.mlspark.deferredExecutorWait"
# Spark's defaults on YARN.
_MIN_REGISTERED_RATIO, _DEFAULT_EXECUTOR_COUNT = 0.8, 2
_JVM_OVERHEAD_MB = 512
_PYTHON_MB_PER_CORE = 1536
_SPARK_MIN_OVERHEAD_MB = 384
_MAX_DIAGNOSTICS_LENGTH = 4000


def compute_min_overhead_mb(conf: SparkConf, jvm: Any) -> int:
    """Return the off-heap memory that an executor's Python workers need, within YARN's largest container."""
    required = _JVM_OVERHEAD_MB + _PYTHON_MB_PER_CORE * int(conf.get("spark.executor.cores", "1"))
    parse_mb = jvm.org.apache.spark.network.util.JavaUtils.byteStringAsMb
    reserved = parse_mb(conf.get("spark.executor.memory", "1g"))
    reserved += parse_mb(conf.get("spark.executor.pyspark.memory", "0"))
    if conf.get("spark.memory.offHeap.enabled", "false").lower() == "true":
        reserved += conf._jconf.getSizeAsMb("spark.memory.offHeap.size", "0")  # type: ignore[union-attr]
    yarn_conf = jvm.org.apache.hadoop.yarn.conf.YarnConfiguration(create_hadoop_conf(conf, jvm))
    available = int(yarn_conf.get("yarn.scheduler.maximum-allocation-mb")) - reserved
    return max(_SPARK_MIN_OVERHEAD_MB, min(required, available))


def defer_executor_wait(conf: SparkConf) -> None:
    """Let the session start before its executors, unless the site says otherwise. `wait_for_registration` waits."""
    if not conf.contains(_REGISTERED_RATIO_SETTING):
        conf.setAll([(_REGISTERED_RATIO_SETTING, "0"), (_DEFERRED_WAIT_SETTING, "true")])


def wait_for_registration(sc: Any) -> None:
    """Wait as Spark would have: otherwise the first executor would pack and hold every partition."""
    context = sc._jsc.sc()
    conf = context.conf()
    if conf.contains(_DEFERRED_WAIT_SETTING):
        utilities = sc._jvm.org.apache.spark.scheduler.cluster.SchedulerBackendUtils
        min_count = _MIN_REGISTERED_RATIO * utilities.getInitialTargetExecutorNumber(conf, _DEFAULT_EXECUTOR_COUNT)
        deadline = time.monotonic() + conf.getTimeAsSeconds("spark.scheduler.maxRegisteredResourcesWaitingTime", "30s")
        while context.getExecutorIds().size() < min_count and time.monotonic() < deadline:
            time.sleep(0.1)


def set_checkpoint_directory(sc: Any) -> None:
    """Checkpoint in the application's staging directory, which outlives every executor and which Spark deletes."""
    if sc.getCheckpointDir() is None:
        _, user_directory = get_user_directory(sc._conf, sc._jvm)
        sc.setCheckpointDir(f"{user_directory}/.sparkStaging/{sc.applicationId}/checkpoints")


def report_failure(status: int, message: str) -> None:
    """In cluster deploy mode, end the application with this diagnosis, so that YARN does not run it again."""
    jvm: Any = SparkContext._jvm
    if jvm is None or SparkContext._active_spark_context is not None:
        return
    # A private API. Without it the application still fails, with Spark's own diagnosis.
    with suppress(Py4JError, TypeError):
        if jvm.java.lang.System.getProperty("spark.yarn.app.id"):
            module = getattr(getattr(jvm.org.apache.spark.deploy.yarn, "ApplicationMaster$"), "MODULE$")
            master = getattr(module, "org$apache$spark$deploy$yarn$ApplicationMaster$$master")()
            failed = jvm.org.apache.hadoop.yarn.api.records.FinalApplicationStatus.FAILED
            master.unregister(failed, f"{FAILURE_PREFIX}{status}: {message[-_MAX_DIAGNOSTICS_LENGTH:]}")
