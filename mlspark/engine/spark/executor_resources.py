"""The core count of executors, from the configuration: under dynamic allocation none may have started yet."""

from pyspark.sql import SparkSession

from mlspark.engine.spark import runtime


def get_configured_core_count(spark: SparkSession) -> int | None:
    """Return the total core count if the configuration fixes it. Unlike `defaultParallelism`, it never changes."""
    sc = runtime.get_spark_context(spark)
    if runtime.is_local_master(sc.master):
        return runtime.get_core_count(spark)
    conf = sc._jsc.sc().conf()
    if parallelism := conf.getInt("spark.default.parallelism", 0):
        return parallelism
    if conf.getBoolean("spark.dynamicAllocation.enabled", False):
        return None
    if sc.master.startswith(("yarn", "k8s")):
        return conf.getInt("spark.executor.instances", 2) * conf.getInt("spark.executor.cores", 1)
    return conf.getInt("spark.cores.max", 0) or None
