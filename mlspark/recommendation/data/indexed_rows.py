"""Row-aligned data, with one row per user or item, and the operations on it."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from mlspark.numeric.arrow import BLOCK_BYTES, from_numpy
from mlspark.numeric.matrices import Matrix
from mlspark.numeric.row_selection import concat_rows, take_rows
from mlspark.preprocessing.vocabulary import Vocabulary
from mlspark.recommendation.data.csr import Csr, build_float32_csr

# The members of a tuple have equal row counts.
type RowData = Matrix | pa.Array | tuple[RowData, ...]

TOP_K_ENTRY_BYTES = 24


class IndexedRows[R: RowData](NamedTuple):
    """A chunk of a distributed table's rows, with their global int32 indices."""

    indices: np.ndarray
    rows: R

    @classmethod
    def concat(cls, chunks: Sequence[IndexedRows]) -> IndexedRows:
        """Concatenate `chunks` and sort them by index, as the other methods require."""
        result = concat_rows(chunks)
        is_sorted = (result.indices[1:] > result.indices[:-1]).all()
        return result if is_sorted else take_rows(result, np.argsort(result.indices))

    def lookup(self, indices: np.ndarray) -> R:
        return take_rows(self.rows, self.find_positions(indices))

    def find_positions(self, indices: np.ndarray) -> np.ndarray:
        """Return the local position of each of the global `indices`, all of which must be present."""
        if not len(self.indices) or self.indices[-1] == len(self.indices) - 1:
            return indices
        if len(indices) <= len(self.indices):
            return np.searchsorted(self.indices, indices).astype(np.int32)
        return Vocabulary(from_numpy(self.indices)).find_indices(from_numpy(indices))

    def reindex_columns(self, matrix: Csr) -> Csr:
        """Map the columns of `matrix` from global indices to local positions, for multiplication with `rows`."""
        return build_float32_csr(matrix.indptr, self.find_positions(matrix.indices), matrix.data, len(self.indices))


def count_rows(rows: RowData) -> int:
    if isinstance(rows, tuple):
        return count_rows(rows[0])
    return rows.shape[0] if isinstance(rows, sparse.csr_array) else len(rows)


def count_prefix_bytes(rows: RowData, row: int) -> int:
    if isinstance(rows, tuple):
        return sum(count_prefix_bytes(part, row) for part in rows)
    if isinstance(rows, sparse.csr_array):
        return 4 * row + 8 * int(rows.indptr[row])
    return rows.nbytes * row // max(len(rows), 1)


def split_rows[R: RowData](rows: R, extra_row_bytes: int = 0, min_chunk_count: int = 1) -> Iterator[R]:
    """Yield non-empty chunks of about `BLOCK_BYTES`, reserving `extra_row_bytes` for each row's results."""

    def count_bytes(row: int) -> int:
        return count_prefix_bytes(rows, row) + extra_row_bytes * row

    row_count = count_rows(rows)
    total_bytes = count_bytes(row_count)
    chunk_count = max(min_chunk_count, round(total_bytes / BLOCK_BYTES))
    edges = {
        bisect_left(range(row_count), total_bytes * index / chunk_count, key=count_bytes)
        for index in range(chunk_count)
    }
    for start, stop in pairwise(sorted({*edges, row_count})):
        yield rows if stop - start == row_count else take_rows(rows, slice(start, stop))


def split_for_top_k[R: RowData](k: int, rows: R) -> Iterator[R]:
    return split_rows(rows, TOP_K_ENTRY_BYTES * k)
