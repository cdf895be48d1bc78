"""The driver's JVM: spark-submit's, or one that this process starts."""

import os
import subprocess
import threading
from typing import Any

from pyspark.java_gateway import launch_gateway

from mlspark.batch.launcher.java_check import require_java
from mlspark.batch.launcher.jvm_options import build_jvm_environment, relay_errors
from mlspark.engine.spark.jvm import connect_jvm


def is_submitted() -> bool:
    """Return whether spark-submit started this process, in which case the JVM is up already."""
    return "PYSPARK_GATEWAY_PORT" in os.environ


def get_jvm() -> Any:
    """Connect to the JVM, or start it, without starting Spark."""
    return connect_jvm(lambda: None if is_submitted() else _start_jvm())


def _start_jvm() -> Any:
    require_java()
    os.environ.update(build_jvm_environment())
    gateway = launch_gateway(popen_kwargs={"stderr": subprocess.PIPE})
    threading.Thread(target=relay_errors, args=(gateway.proc.stderr,), daemon=True).start()
    return gateway
