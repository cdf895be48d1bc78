"""Hadoop reads and writes in an executor's JVM, on behalf of Python workers, which have no Hadoop client.

The JVM moves only compressed bytes: pyarrow decodes and encodes them in the worker.
"""

import pickle
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from pyspark.sql import SparkSession

from mlspark.engine import worker
from mlspark.engine.blocks import Blocks
from mlspark.engine.parquet.fetches import Fetch
from mlspark.engine.parquet.writer import ROW_COUNT_DIGITS
from mlspark.engine.spark import runtime
from mlspark.engine.spark.hadoop.expressions import ExpressionBuilder
from mlspark.engine.spark.jvm import SEPARATOR, get_class
from mlspark.engine.spark.rdd_blocks import RddBlocks
from mlspark.engine.spark.root_cause import unwrap_hadoop_errors
from mlspark.errors import unwrap_task_errors

_STRING, _PATH = "java.lang.String", "org.apache.hadoop.fs.Path"
_FILE_SYSTEM, _STREAM = "org.apache.hadoop.fs.FileSystem", "org.apache.hadoop.fs.FSDataInputStream"
_OPEN_BUILDER = "org.apache.hadoop.fs.FutureDataInputStreamBuilder"
# A range request is its offset and its length in this many digits each, followed by the file's URI.
_FIELD_DIGITS = 19


def fetch_ranges(spark: SparkSession, conf: Any, tasks: Sequence[Sequence[Fetch]], hosts: Sequence[Any]) -> Any:
    """Return a JavaRDD whose partition i prefers `hosts[i]`, and has `tasks[i]` and then the bytes of each range."""
    build = ExpressionBuilder(spark)
    task_conf = _broadcast_conf(spark, build, conf)

    def read_range(request: Any) -> Any:
        offset_text, length_text = (
            build.call(request, "substring", _STRING, start, start + _FIELD_DIGITS) for start in (0, _FIELD_DIGITS)
        )
        offset = build.call_static("java.lang.Long", "parseLong", "Long", offset_text)
        length = build.call_static("java.lang.Integer", "parseInt", "Integer", length_text)
        uri = build.construct("java.net.URI", build.call(request, "substring", _STRING, 2 * _FIELD_DIGITS))
        path = build.construct(_PATH, uri)
        opener = build.call(build.call(path, "getFileSystem", _FILE_SYSTEM, task_conf), "openFile", _OPEN_BUILDER, path)
        # Under its default policy, S3A requests the rest of the object and has to abort the connection.
        opener = build.call(opener, "opt", _OPEN_BUILDER, "fs.option.openfile.read.policy", "random")
        future = build.call(opener, "build", "java.util.concurrent.Future")
        allocated = build.call_static("java.nio.ByteBuffer", "allocate", "java.nio.ByteBuffer", length)
        content = build.bind(
            build.call_static("org.apache.hadoop.util.functional.FutureIO", "awaitFuture", _STREAM, future),
            build.call(allocated, "array", "Binary"),
            # A void method evaluates to null, so `Coalesce` runs the calls in order.
            lambda stream, buffer: build.create(
                "Coalesce",
                [
                    build.call(stream, "readFully", "Binary", offset, buffer),
                    build.call(stream, "close", "Binary"),
                    buffer,
                ],
            ),
        )
        is_request = build.call(
            build.wrap_object(build.load_class(_STRING), "java.lang.Class"), "isInstance", "Boolean", request
        )
        return build.create("If", is_request, content, build.refer_to_element("Binary"))

    split_text = get_class(spark, "java.util.regex.Pattern").compile(SEPARATOR).split
    wrap_array = get_class(spark, "scala.collection.immutable.ArraySeq").unsafeWrapArray
    create_pair, partitions = get_class(spark, "scala.Tuple2"), []
    for fetches, task_hosts in zip(tasks, hosts, strict=True):
        requests = SEPARATOR.join(
            f"{start:0{_FIELD_DIGITS}}{stop - start:0{_FIELD_DIGITS}}{fetch.split.file.uri}"
            for fetch in fetches
            for start, stop in fetch.ranges
        )
        elements = wrap_array(split_text(requests)).toList().prepended(pickle.dumps(fetches))
        partitions.append(create_pair(elements, wrap_array(task_hosts)))
    lists = runtime.get_spark_context(spark)._jsc.sc().makeRDD(build.create_seq(partitions), build.class_tag)
    elements = lists.flatMap(getattr(get_class(spark, "scala.Predef"), "$conforms")(), build.class_tag)
    return build.compile_function(_STRING, read_range)(elements)


def plan_upload(spark: SparkSession, directory: Any) -> Callable[[Blocks[bytes]], list[bytes]]:
    """Return a `collect` for the records of `writer.write_part` that moves each file into the Hadoop `directory`."""
    build = ExpressionBuilder(spark)
    task_conf = _broadcast_conf(spark, build, spark._jsparkSession.sessionState().newHadoopConf())

    def upload_file(record: Any) -> Any:
        text = build.construct(_STRING, record, "UTF-8")
        file = build.construct("java.io.File", build.call(text, "substring", _STRING, ROW_COUNT_DIGITS))
        path = build.construct(_PATH, build.wrap_object(directory, _PATH), build.call(file, "getName", _STRING))
        file_system = build.call(path, "getFileSystem", _FILE_SYSTEM, task_conf)
        move = build.call_static(
            "org.apache.hadoop.fs.FileUtil", "copy", "Boolean", file, file_system, path, True, task_conf
        )
        return build.create("If", move, record, record)

    upload = build.compile_function("Binary", upload_file)

    def run_pass(records: Blocks[bytes]) -> list[bytes]:
        assert isinstance(records, RddBlocks)
        source = records._run_task(partial(worker.run_steps, records._steps))
        with unwrap_task_errors(), unwrap_hadoop_errors():
            return records._wrap_java_rdd(upload(source.rdd())).collect()

    return run_pass


def _broadcast_conf(spark: SparkSession, build: ExpressionBuilder, conf: Any) -> Any:
    """Return the expression for the Hadoop configuration `conf` in a task."""
    wrapper_class = "org.apache.spark.util.SerializableConfiguration"
    broadcast = get_class(spark, wrapper_class).broadcast(runtime.get_spark_context(spark)._jsc.sc(), conf)
    wrapper = build.call(build.wrap_object(broadcast, "org.apache.spark.broadcast.Broadcast"), "value", wrapper_class)
    return build.call(wrapper, "value", "org.apache.hadoop.conf.Configuration")
