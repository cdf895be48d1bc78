"""The row lookup: Spark sends a UDF each row's file and index, and the task reads the row's values from that file.

Spark takes longer to send a vector to Python element by element than MLlib needs to predict from it.
"""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlspark.engine.parquet.reader import read_from_row
from mlspark.engine.parquet.splits import decode_uri_path
from mlspark.numeric.arrow import from_numpy, to_numpy


class RowLookup:
    """Reads one file at a time in ascending row order, as Spark does. Any other order is correct too, but slow."""

    def __init__(self, schema: pa.Schema) -> None:
        self._schema, self._uri = schema, ""
        self._batches: Iterator[pa.RecordBatch] = iter(())
        # The current batch, and the index of its first row in the file.
        self._batch, self._start = pa.RecordBatch.from_pylist([], schema), 0

    def read_columns(self, uris: pa.Array, row_indices: pa.Array) -> list[pa.Array]:
        starts = np.append(0, to_numpy(pc.run_end_encode(uris).run_ends))[:-1]
        runs = zip(starts.tolist(), np.split(to_numpy(row_indices), starts)[1:], strict=True)
        chunks = [chunk for start, rows in runs for chunk in self._read_rows(uris[start].as_py(), rows)]
        return (chunks[0] if len(chunks) == 1 else pa.concat_batches([self._batch[:0], *chunks])).columns

    def _read_rows(self, uri: str, row_indices: np.ndarray) -> Iterator[pa.RecordBatch]:
        while len(row_indices):
            self._seek_row(uri, int(row_indices[0]))
            in_batch = (row_indices >= self._start) & (row_indices < self._start + len(self._batch))
            current, row_indices = np.split(row_indices, [len(row_indices) if in_batch.all() else in_batch.argmin()])
            if (np.diff(current) == 1).all():
                yield self._batch.slice(current[0] - self._start, len(current))
            else:
                yield self._batch.take(from_numpy(current - self._start))

    def _seek_row(self, uri: str, row_index: int) -> None:
        if uri != self._uri or row_index < self._start:
            self._uri, self._batches = uri, read_from_row(self._schema, decode_uri_path(uri), row_index)
            self._batch, self._start = self._batch[:0], row_index
        while row_index >= self._start + len(self._batch):
            self._start += len(self._batch)
            self._batch = next(self._batches)
