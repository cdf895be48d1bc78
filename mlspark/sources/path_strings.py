"""Qualified paths as plain strings, such as `hdfs://host/orders/dt=2027-01-03`.

A listing can have many thousands of them, and each operation on a `HadoopPath` is a call to the JVM.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import unquote

from pyspark.sql import SparkSession

from mlspark.engine.spark.hadoop.paths import HadoopPath

NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"

_REQUEST_THREAD_COUNT = 16
_MIN_CONCURRENT_REQUESTS = 32


class PathResolver:
    """Creates `HadoopPath`s that share one Hadoop configuration per file system."""

    def __init__(self, spark: SparkSession) -> None:
        self.spark = spark
        self._roots: dict[str, HadoopPath] = {}

    def resolve(self, location: str) -> HadoopPath:
        prefix, path = _split_location(location)
        if prefix not in self._roots:
            self._roots[prefix] = HadoopPath(self.spark, f"{prefix}/")
        return self._roots[prefix] / (path or "/")


def decode_uri(uri: str) -> str:
    """Convert a URI of `DataFrame.inputFiles` to the form of `str(HadoopPath)`."""
    return unquote(uri).replace(":///", ":/", 1)


def escape_glob(location: str) -> str:
    return re.sub(r"([\\*?\[\]{}])", r"\\\1", location)


def unescape_glob(pattern: str) -> str:
    return re.sub(r"\\(.)", r"\1", pattern)


def iter_ancestors(location: str) -> Iterator[str]:
    """Yield the directories that contain `location`, from its parent to the root of its file system."""
    prefix, path = _split_location(location)
    while path:
        path = path.rpartition("/")[0]
        yield prefix + path


def parse_partition_values(directory: str) -> dict[str, str]:
    """Map the lower-case name of each `name=value` segment of `directory` to its unescaped value."""
    segments = (segment.partition("=") for segment in directory.split("/"))
    return {unquote(name).lower(): unquote(value) for name, separator, value in segments if separator}


def map_requests[T](request: Callable[[str], T], locations: Iterable[str]) -> list[T]:
    """Apply `request` to each location, in threads if there are many, since object stores have a high latency."""
    locations = list(locations)
    if len(locations) < _MIN_CONCURRENT_REQUESTS:
        return list(map(request, locations))
    with ThreadPoolExecutor(_REQUEST_THREAD_COUNT) as executor:
        return list(executor.map(request, locations))


def _split_location(location: str) -> tuple[str, str]:
    """Return the scheme with the authority, and the absolute path."""
    match = re.match(r"[^/]*(?://[^/]*)?", location)
    prefix = match[0] if match else ""
    return prefix, location.removeprefix(prefix)
