"""Serialization of Python values to the bytes that Spark caches and shuffles.

A payload is a format byte followed by either the pickled value and its raw out-of-band buffers, or the path of a file
with that content. Files are used on a single node, where a memory map is far cheaper than a transfer through the JVM.
"""

import io
import mmap
import os
import pickle
import shutil
import struct
import uuid
from collections.abc import Callable, Iterator
from typing import Any, BinaryIO

import pyarrow as pa
from pyspark import cloudpickle

_INLINE, _FILE = b"I", b"F"
# Where the content of a payload starts, after its format byte.
CONTENT_OFFSET = 1
# Smaller values are copied, which costs less than a file or a memory map.
MIN_FILE_BYTES = 128 << 10
ALIGNMENT = 64

# Has the contract of `pickle.Pickler.reducer_override`.
type _Reducer = Callable[[Any], Any]


class GatheredValue[T]:
    """The result of `Blocks.gather`: the value itself or, if `directory` is set, its payload."""

    def __init__(self, content: Any, directory: str | None = None) -> None:
        self._content, self._directory = content, directory

    def open(self) -> T:
        """Return the value. A file is memory-mapped, so only the pages that are read occupy memory."""
        return deserialize_value(self._content) if self._directory else self._content

    def release(self) -> None:
        if self._directory:
            shutil.rmtree(self._directory, ignore_errors=True)


def serialize_value(value: Any, directory: str | None, header: bytes = b"") -> bytes:
    """Return `header` and the payload of `value`. If that is large and `directory` is set, write it to a file there."""
    segments = pickle_segments(value)
    if directory is None or sum(map(len, segments)) < MIN_FILE_BYTES:
        return join_segments(segments, header)
    os.makedirs(directory, exist_ok=True)
    path = os.path.join(directory, uuid.uuid4().hex)
    with open(path, "wb") as file:
        file.writelines(iter_padded_segments(segments))
    return header + _FILE + os.fsencode(path)


def measure_bytes(value: Any) -> int:
    """Return the serialized size of a value, without copying its NumPy arrays."""
    return sum(map(len, pickle_segments(value)))


def pickle_segments(value: Any, reducer: _Reducer | None = None) -> list[memoryview]:
    """Return the pickle of `value` and its out-of-band buffers. `reducer` overrides how objects in it are pickled."""
    stream = io.BytesIO()
    buffers: list[pickle.PickleBuffer] = []
    pickler = _Pickler(stream, protocol=5, buffer_callback=buffers.append)
    pickler.reducer = reducer
    pickler.dump(value)
    return [stream.getbuffer(), *(buffer.raw() for buffer in buffers)]


def join_segments(segments: list[memoryview], header: bytes = b"") -> bytes:
    return b"".join([header, _INLINE, *iter_padded_segments(segments)])


def deserialize_value(payload: bytes | memoryview, *, use_mmap: bool = True) -> Any:
    """Deserialize a value. Its arrays are writable, so that kernels see one type, and writes are copy-on-write."""
    body = memoryview(payload)[CONTENT_OFFSET:]
    if payload[:CONTENT_OFFSET] == _INLINE:
        content = _allocate_aligned(len(body))
        content[:] = body
        return _unpickle_segments(content)
    with open(bytes(body), "rb") as file:
        return read_value(file, use_mmap=use_mmap)


def read_value(file: BinaryIO, offset: int = 0, size: int | None = None, *, use_mmap: bool = True) -> Any:
    """Deserialize the `size` bytes at `offset`, a multiple of `ALIGNMENT`. By default they are the whole file."""
    size = size or os.fstat(file.fileno()).st_size
    if use_mmap and size >= MIN_FILE_BYTES:
        margin = offset % mmap.ALLOCATIONGRANULARITY
        pages = mmap.mmap(file.fileno(), margin + size, access=mmap.ACCESS_COPY, offset=offset - margin, trackfd=False)
        return _unpickle_segments(memoryview(pages)[margin:])
    content = _allocate_aligned(size)
    file.seek(offset)
    if file.readinto(content) != size:  # type: ignore[attr-defined]
        raise EOFError(f"{file.name} ends before offset {offset + size}")
    return _unpickle_segments(content)


def _allocate_aligned(size: int) -> memoryview:
    """Allocate on a cache line boundary. An unaligned bytearray halves the speed of kernels that gather rows."""
    return memoryview(pa.allocate_buffer(size)).cast("B")


def iter_padded_segments(segments: list[memoryview]) -> Iterator[bytes | memoryview]:
    header = struct.pack(f"<{len(segments) + 1}q", len(segments), *map(len, segments))
    for segment in (memoryview(header), *segments):
        yield segment
        yield bytes(-len(segment) % ALIGNMENT)


def _unpickle_segments(content: memoryview) -> Any:
    (segment_count,) = struct.unpack_from("<q", content)
    position = 8 * (segment_count + 1)
    segments = []
    for size in struct.unpack_from(f"<{segment_count}q", content, 8):
        position += -position % ALIGNMENT
        segments.append(content[position : position + size])
        position += size
    return pickle.loads(segments[0], buffers=segments[1:])


class _Pickler(cloudpickle.Pickler):
    reducer: _Reducer | None

    def reducer_override(self, value: Any) -> Any:
        if self.reducer and (reduced := self.reducer(value)) is not NotImplemented:
            return reduced
        # Arrow pickles a slice with all of its parent's buffers; the IPC stream format writes only the slice.
        if isinstance(value, pa.RecordBatch):
            return _read_batch, (_write_batch(value),)
        if isinstance(value, pa.Array):
            return _read_array, (_write_batch(pa.record_batch([value], names=["value"])),)
        return super().reducer_override(value)


def _write_batch(batch: pa.RecordBatch) -> pickle.PickleBuffer:
    sink = pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, batch.schema) as writer:
        writer.write_batch(batch)
    return pickle.PickleBuffer(sink.getvalue())


def _read_batch(stream: memoryview) -> pa.RecordBatch:
    return pa.ipc.open_stream(pa.py_buffer(stream)).read_next_batch()


def _read_array(stream: memoryview) -> pa.Array:
    return _read_batch(stream).column(0)
