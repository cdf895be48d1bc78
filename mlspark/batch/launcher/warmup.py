"""Warm-up: JVM classes load on an otherwise idle core while the driver starts."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

from mlspark.batch.launcher.gateway import get_jvm, is_submitted
from mlspark.engine.spark.jvm import has_active_context, preload_class, silence_default_log

# Every job needs these, and none reads a setting while it loads. The slowest come first.
_JVM_CLASSES = (
    "org.apache.spark.sql.catalyst.analysis.FunctionRegistry$",
    "org.apache.spark.SparkThrowableHelper$",
    "org.apache.spark.rdd.RDDOperationScope$",
    "org.apache.spark.sql.internal.SQLConf$",
    "org.apache.parquet.hadoop.metadata.ParquetMetadata",
    "org.apache.spark.sql.catalyst.parser.SqlBaseParser",
)


@contextmanager
def preload_jvm_classes() -> Iterator[None]:
    """Under spark-submit, let the JVM load classes while Python imports.

    That ends with the `with`, since two threads that initialise Scala objects can deadlock.
    """
    if not is_submitted() or has_active_context():
        yield
        return
    get_jvm()
    stop_event = threading.Event()
    loader = threading.Thread(target=_load_classes, args=(stop_event,))
    loader.start()
    try:
        yield
    finally:
        stop_event.set()
        loader.join()


def _load_classes(stop_event: threading.Event) -> None:
    silence_default_log(get_jvm())
    for name in _JVM_CLASSES:
        if not stop_event.is_set():
            preload_class(get_jvm(), name)
