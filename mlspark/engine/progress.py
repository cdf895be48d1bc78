"""Named stages of work, shown in Spark's UI and logged to the `mlspark` logger."""

import logging
import time
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import SparkSession

from mlspark.engine.run_metadata import list_active_recorders, record_stage
from mlspark.engine.spark import runtime

log = logging.getLogger("mlspark")


def report_warning(template: str, *values: object) -> None:
    """Log the warning `template % values`, and record it for run.json."""
    log.warning(template, *values)
    for metadata in list_active_recorders():
        metadata.warnings.append(template % values if values else template)


def log_objective(name: str, value: float) -> None:
    """Log the current `value` of the objective `name`, for the progress bar."""
    log.debug("%s %.6g", name, value, extra={"objective": name})


@contextmanager
def track_stage(spark: SparkSession, name: str) -> Iterator[None]:
    """Set the description of the Spark jobs started inside. Record and log the stage."""
    sc = runtime.get_spark_context(spark)
    outer_description = sc.getLocalProperty("spark.job.description")
    sc.setJobDescription(f"mlspark: {name}")
    log.debug(name, extra={"stage": name})
    start = time.perf_counter()
    try:
        with record_stage(name):
            yield
    finally:
        sc.setJobDescription(outer_description)
    log.info("%s: %.1f s", name, time.perf_counter() - start)
