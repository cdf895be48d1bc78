"""The root cause of an exception from the JVM."""

from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.errors.exceptions.captured import SparkRuntimeException

from mlspark.engine.redaction import redact_secrets


def format_root_cause(error: BaseException) -> str:
    """Return the first line of the root cause of a Spark or Hadoop exception, without its stack trace or plan."""
    cause = getattr(error, "java_exception", None)
    while cause is not None and cause.getCause() is not None:
        cause = cause.getCause()
    return str(cause or error).strip().splitlines()[0].split("SQLSTATE")[0].strip()


@contextmanager
def unwrap_hadoop_errors() -> Iterator[None]:
    """Raise a failure of `hadoop.executor_io` as an `OSError`. Spark reports it as a row that it could not decode."""
    try:
        yield
    except SparkRuntimeException as error:
        if error.getCondition() != "EXPRESSION_DECODING_FAILED":
            raise
        cause = error._stackTrace.rpartition("\nCaused by: ")[2].splitlines()[0]
        raise OSError(f"A task cannot read or write a file: {redact_secrets(cause)}") from None
