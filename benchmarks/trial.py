"""The subprocess that times contenders. Each stdin line selects one; progress is written to stdout as JSON lines."""

import json
import os
import shutil
import sys
import time
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

import mlspark
from benchmarks import hdfs
from benchmarks.cases import Case, Contender, Trial, build_executor_settings, load_cases
from mlspark.batch.launcher.jvm_options import CONTAINER_JVM_OPTIONS, build_jvm_environment

_ROOT = str(Path(__file__).parents[1])
_MAX_WARM_RUN_COUNT = 7
_WARM_RUN_BUDGET_SECONDS = 8


def main(route: str, cores: str, scratch_directory: str) -> None:
    spark = None
    for suite, case_index, contender_index in map(str.split, sys.stdin):
        case = load_cases(suite)[int(case_index)]
        contender = case.contenders[int(contender_index)]
        spark = spark or (create_session(contender.conf, route, cores) if contender.uses_spark else None)
        _time_contender(case, contender, spark, route, Path(scratch_directory, "out"))
    if spark:
        spark.stop()


def _time_contender(case: Case, contender: Contender, spark: Any, route: str, output_directory: Path) -> None:
    def create_trial(directory: Path) -> Trial:
        if route == "cluster":
            return Trial(
                spark, hdfs.upload_input(directory), hdfs.get_hdfs_uri(output_directory), directory, output_directory
            )
        prefix = "viewfs://bench/root" if route == "viewfs" else ""
        return Trial(spark, f"{prefix}{directory}", f"{prefix}{output_directory}", directory, output_directory)

    def time_run(directory: Path, has_timeout: bool = True) -> tuple[float, Trial, Any]:
        shutil.rmtree(output_directory, ignore_errors=True)
        if route == "cluster":
            hdfs.delete_output(output_directory)
        if spark:
            spark.catalog.clearCache()
        trial = create_trial(directory)
        _report_progress(running=has_timeout)
        start = time.perf_counter()
        result = contender.run(trial)
        seconds = time.perf_counter() - start
        _report_progress(running=False)
        return seconds, trial, result

    _load_into_page_cache(case.input())
    if contender.prepare:
        contender.prepare(create_trial(case.input()))
    max_seconds = _WARM_RUN_BUDGET_SECONDS / (2 if contender.shares_session else 1)
    is_single_run = contender.is_cold_start or contender.is_slow
    if contender.is_slow and case.small_input:
        time_run(case.small_input(), has_timeout=False)
    elif not contender.is_cold_start:
        _report_progress(first=time_run(case.input())[0])
    warm_durations: list[float] = []
    while not warm_durations or (
        not is_single_run and len(warm_durations) < _MAX_WARM_RUN_COUNT and sum(warm_durations) < max_seconds
    ):
        seconds, trial, result = time_run(case.input())
        warm_durations.append(seconds)
    if route == "cluster":
        hdfs.download_output(output_directory)
    _report_progress(
        warm=sorted(warm_durations)[(len(warm_durations) - 1) // 2],
        quality=contender.evaluate_quality(trial, result),
    )


def _load_into_page_cache(directory: Path) -> None:
    """Read every file in `directory`, so that single-run contenders also start with a warm page cache."""
    for path in filter(Path.is_file, directory.rglob("*")):
        path.read_bytes()


def create_session(settings: Mapping[str, str], route: str, cores: str) -> SparkSession:
    """Create a session with mlspark's tuned configuration, for peers too, overridden by `settings`."""
    os.environ.update(build_jvm_environment(), SPARK_LOCAL_IP="127.0.0.1", PYSPARK_PYTHON=sys.executable)
    conf = mlspark.spark_conf() | {
        "spark.driver.memory": "2g",
        "spark.ui.enabled": "false",
        "spark.log.level": "OFF",
        "spark.hadoop.fs.viewfs.mounttable.bench.link./root": "file:///",
    }
    if route == "cluster":
        # Executors use this interpreter instead of a shipped environment, so that peer libraries are importable.
        conf |= build_executor_settings(settings.get("spark.driver.memory")) | {"spark.executorEnv.PYTHONPATH": _ROOT}
        conf |= {key: " ".join(options) for key, options in CONTAINER_JVM_OPTIONS.items()}
        return SparkSession.builder.master("yarn").config(map={**conf, **settings}).getOrCreate()
    return SparkSession.builder.master(f"local[{cores}]").config(map={**conf, **settings}).getOrCreate()


def _report_progress(**fields: Any) -> None:
    print("\n@" + json.dumps(fields), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
