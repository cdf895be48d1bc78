"""The types that suites declare, and the cache of their input data."""

import importlib
import os
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from pyspark.sql import SparkSession

from mlspark.numeric.cache_directory import get_cache_root


class Trial(NamedTuple):
    spark: SparkSession
    # URIs for Spark: a local path, the same directory through viewfs://, or an HDFS copy. `output` does not exist yet.
    input: str
    output: str
    # The same two directories as local paths, for contenders that do not use Spark.
    local_input: Path
    local_output: Path


@dataclass(frozen=True)
class Contender:
    """`run` is timed and must materialize its result. `evaluate_quality` then scores that result, untimed."""

    name: str
    run: Callable[[Trial], Any]
    evaluate_quality: Callable[[Trial, Any], str]
    # For a peer: the target speedup of the case's first contender over this one.
    target: float | None = None
    uses_spark: bool = True
    # Warm up on `Case.small_input`, then time a single run.
    is_slow: bool = False
    # Time a single run without warm-up, as for a spark-submit command.
    is_cold_start: bool = False
    # Seconds after which a run is killed and the speedup is reported as a lower bound.
    timeout: float = 600
    # Reuse the process of the previous contender with this name, to avoid Spark's startup time.
    shares_session: bool = False
    # Setup hook that is called before the runs, untimed and without a timeout.
    prepare: Callable[[Trial], Any] | None = None
    conf: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Case:
    """One input and its contenders. The first contender is mlspark, the baseline of all speedups."""

    name: str
    input: Callable[[], Path]
    contenders: tuple[Contender, ...]
    small_input: Callable[[], Path] | None = None


class MissingDataError(Exception):
    pass


def build_executor_settings(local_heap: str | None) -> dict[str, str]:
    """Return settings for one executor per core, with the test node's maximum heap if `local_heap` is set."""
    return {
        "spark.executor.instances": str(os.process_cpu_count()),
        "spark.executor.memory": "5g" if local_heap else "2g",
        "spark.executor.memoryOverhead": "2g",
        "spark.scheduler.minRegisteredResourcesRatio": "1",
    }


def locate_real_data(relative_path: str) -> Path:
    path = Path(os.environ.get("MLSPARK_DATA", "")) / relative_path
    if not path.exists():
        raise MissingDataError(f"MLSPARK_DATA does not hold {relative_path}")
    return path


def prepare_input(name: str, write: Callable[[Path], None]) -> Path:
    """Return the cached input directory `name`, calling `write` to populate it on a cache miss."""
    directory = Path(f"{get_cache_root()}/benchmarks/{name}")
    if not directory.exists():
        staging_directory = directory.with_name(f".{name}")
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir(parents=True)
        write(staging_directory)
        staging_directory.rename(directory)
    return directory


def load_cases(suite: str) -> list[Case]:
    return importlib.import_module(f"benchmarks.suites.{suite}").CASES
