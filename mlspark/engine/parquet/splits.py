"""The files of a scan, and their assignment to tasks. It depends only on the files' order and sizes."""

from collections.abc import Sequence
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

# Below this size, the overhead of another task exceeds its gain.
_MIN_TASK_BYTES = 64 << 10
# The fraction of a task's bytes by which a split boundary may move to reach a row group boundary.
_BOUNDARY_TOLERANCE = 0.1

type PartitionValues = dict[str, int | str | None]


class ScanFile(NamedTuple):
    """A file as Spark listed it. `partition_values` is keyed by the requested column names."""

    uri: str
    size: int
    partition_values: PartitionValues


class FileSplit(NamedTuple):
    """The rows of `file` from `start` to `stop`. These and `tolerance` are fractions of its row count."""

    file: ScanFile
    start: float
    stop: float
    tolerance: float


def decode_uri_path(uri: str) -> str:
    return unquote(urlsplit(uri).path)


def assign_splits(files: Sequence[ScanFile], max_task_count: int, is_balanced: bool = True) -> list[list[FileSplit]]:
    """Divide the concatenation of `files` into one list of splits per task, all of the same size in bytes.

    Unless `is_balanced`, a boundary may move by a whole task's bytes.
    """
    total_bytes = sum(file.size for file in files)
    tasks: list[list[FileSplit]] = [[] for _ in range(max(1, min(max_task_count, total_bytes // _MIN_TASK_BYTES)))]
    task_bytes = max(1, -(-total_bytes // len(tasks)))
    offset = 0
    for file in files:
        for task in range(offset // task_bytes, -(-(offset + file.size) // task_bytes)):
            start, stop = max(task * task_bytes - offset, 0), min((task + 1) * task_bytes - offset, file.size)
            tolerance = (_BOUNDARY_TOLERANCE if is_balanced else 1) * task_bytes / file.size
            tasks[task].append(FileSplit(file, start / file.size, stop / file.size, tolerance))
        offset += file.size
    return tasks
