"""Broadcasts of a pass's state on a cluster. An executor receives each once, as a file that its tasks memory-map."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark import Broadcast

from mlspark.engine import worker
from mlspark.engine.serialization import (
    MIN_FILE_BYTES,
    GatheredValue,
    iter_padded_segments,
    join_segments,
    pickle_segments,
)


class _SegmentBroadcast(Broadcast):
    """Its file holds the raw segments of a value, where PySpark's holds a pickle that each worker must copy."""

    def __init__(self, sc: Any, segments: list[memoryview]) -> None:
        super().__init__(sc, segments, sc._pickled_broadcast_vars)
        self.id: int = self._jbroadcast.id()

    def dump(self, value: list[memoryview], f: Any) -> None:
        with f:
            f.writelines(iter_padded_segments(value))


class BroadcastValue[T](GatheredValue[T]):
    """A gathered value that all passes share one broadcast of, until `release`."""

    _broadcast: _SegmentBroadcast | None = None

    def get_broadcast(self, sc: Any) -> _SegmentBroadcast:
        self._broadcast = self._broadcast or _SegmentBroadcast(sc, pickle_segments(self._content))
        return self._broadcast

    def release(self) -> None:
        if self._broadcast:
            self._broadcast.destroy()
            self._broadcast = None

    def __reduce__(self) -> tuple[Any, ...]:
        # The lineage of a cache or DataFrame gets a copy, since it may outlive the broadcast.
        return GatheredValue, (self._content,)


@contextmanager
def broadcast_state(sc: Any, state: Any) -> Iterator[tuple[bytes | int, list[Broadcast]]]:
    """Yield the payload of `state` or the id of its broadcast, and the broadcasts that a task needs to load it."""
    broadcasts: list[Broadcast] = []

    def reduce_shared_value(value: Any) -> Any:
        if not isinstance(value, BroadcastValue):
            return NotImplemented
        broadcasts.append(shared := value.get_broadcast(sc))
        return worker.load_gathered_value, (shared.id,)

    segments = pickle_segments(state, reduce_shared_value)
    if sum(map(len, segments)) < MIN_FILE_BYTES:
        yield join_segments(segments), broadcasts
        return
    broadcast = _SegmentBroadcast(sc, segments)
    try:
        yield broadcast.id, [*broadcasts, broadcast]
    finally:
        broadcast.destroy()
