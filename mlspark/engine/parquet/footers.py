"""Parquet footers, which tell the driver whether pyarrow reads a file as Spark would."""

import os
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple

import pyarrow as pa
import pyarrow.parquet as pq

from mlspark.engine.parquet.columns import UnsupportedFileError, match_columns

MAGIC = b"PAR1"
# The footer's length and the magic number.
TRAILER_BYTES = 8

_ENCRYPTED_MAGIC = b"PARE"
_ALLOWED_CODECS = {"UNCOMPRESSED", "SNAPPY", "GZIP", "ZSTD", "LZ4", "LZ4_RAW"}


class CorruptFooterError(OSError):
    """No reader can open the file."""


class FileFormat(NamedTuple):
    """The properties of a file that decide the route. Files with equal schemas share one `schema` object."""

    schema: pa.Schema
    codec: str


def parse_footer_length(trailer: bytes, file_size: int) -> int:
    """Return the length in bytes of a file's footer, including its `trailer`."""
    if trailer.endswith(_ENCRYPTED_MAGIC):
        raise UnsupportedFileError("the footer is encrypted")
    length = int.from_bytes(trailer[:4], "little") + TRAILER_BYTES
    if not trailer.endswith(MAGIC) or length > file_size:
        raise CorruptFooterError("it does not end in a Parquet footer")
    return length


def read_footer_bytes(read_tail: Callable[[int], bytes], file_size: int) -> bytes:
    """Return a file's footer and trailer. `read_tail(n)` returns the file's last n bytes."""
    return read_tail(parse_footer_length(read_tail(min(TRAILER_BYTES, file_size)), file_size))


def parse_footer(footer_bytes: bytes) -> pq.ParquetFile:
    """Return a file of which only the metadata can be read."""
    return pq.ParquetFile(pa.BufferReader(footer_bytes))


def get_file_format(footer: pq.ParquetFile) -> FileFormat:
    has_chunks = footer.num_row_groups and footer.metadata.num_columns
    codec = footer.metadata.row_group(0).column(0).compression if has_chunks else "UNCOMPRESSED"
    return FileFormat(_intern_schema(footer.schema_arrow.remove_metadata().serialize().to_pybytes()), codec)


def read_local_file_format(path: str) -> FileFormat:
    status = os.stat(path)
    return _read_local_file_format(path, status.st_size, status.st_mtime_ns)


def check_file_formats(formats: Iterable[FileFormat], fields: Sequence[pa.Field]) -> None:
    """Raise `UnsupportedFileError` unless pyarrow reads `fields` from files of all `formats` as Spark does."""
    for schema, codec in {(id(entry.schema), entry.codec): entry for entry in formats}.values():
        if codec not in _ALLOWED_CODECS:
            raise UnsupportedFileError(f"the compression codec is {codec}")
        match_columns(schema, fields)


def find_leaf_indices(file: pq.ParquetFile, stored_names: Iterable[str]) -> list[int]:
    """Return the indices of the leaf columns below the top-level columns `stored_names`, which may contain dots."""
    selected = set(stored_names)
    return [index for index, path in enumerate(file.reader.column_paths) if path[0] in selected]


@lru_cache(maxsize=1 << 16)
def _read_local_file_format(path: str, size: int, _modification_time: int) -> FileFormat:
    with pa.OSFile(path) as file:
        return get_file_format(
            parse_footer(read_footer_bytes(lambda length: file.read_at(length, size - length), size))
        )


@lru_cache(maxsize=256)
def _intern_schema(message: bytes) -> pa.Schema:
    return pa.ipc.read_schema(pa.py_buffer(message))
