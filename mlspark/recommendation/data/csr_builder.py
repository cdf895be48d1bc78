"""Hash partitioning of rows, and CSR construction from unordered (row, column, value) entries."""

from collections.abc import Iterator

import numpy as np

from mlspark.numeric.counting_sort import group_row_indices
from mlspark.numeric.jit import kernel
from mlspark.numeric.row_selection import take_rows
from mlspark.recommendation.data.csr import Csr, CsrArrays, build_float32_csr, unpack_csr
from mlspark.recommendation.data.indexed_rows import RowData, split_rows

REPEAT_RULES = ("mean", "sum", "max", "last")
_MEAN, _SUM, _MAX, _LAST = range(4)


def partition_rows[R: RowData](rows: R, partition_ids: np.ndarray, partition_count: int) -> Iterator[tuple[int, R]]:
    """Group `rows` by `partition_ids`, in stable order, and yield (partition id, chunk) for `Blocks.exchange`."""
    for partition, row_indices in enumerate(group_row_indices(partition_ids, partition_count)):
        if len(row_indices):
            yield from ((partition, chunk) for chunk in split_rows(take_rows(rows, row_indices)))


def group_by_row(rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int]) -> Csr:
    """Build a CSR array whose rows keep their entries in input order, duplicates included."""
    offsets, columns, values = _counting_sort(rows, shape[0], columns, values)
    return build_float32_csr(offsets, columns, values, shape[1])


def build_merged_csr(
    rows: np.ndarray, columns: np.ndarray, values: np.ndarray, shape: tuple[int, int], repeat_rule: str
) -> Csr:
    """Build a CSR array with sorted columns by two stable counting sorts, and merge duplicates by `repeat_rule`."""
    entries = unpack_csr(group_by_row(columns, rows, values, shape[::-1]).tocsc())
    entry_count = _merge_repeats(entries, REPEAT_RULES.index(repeat_rule))
    return build_float32_csr(entries.offsets, entries.columns[:entry_count], entries.values[:entry_count], shape[1])


@kernel
def _counting_sort(
    keys: np.ndarray, key_count: int, payload: np.ndarray, values: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Stably sort `payload` (n,) int32 and `values` (n,) float32 by `keys` (n,) int32, which are below `key_count`.

    Returns the offsets (key_count + 1,) int64 and both arrays. Scattering them is faster than a gather by argsort.
    """
    offsets = np.zeros(key_count + 2, np.int64)
    for key in keys:
        offsets[key + 2] += 1
    for key in range(key_count):
        offsets[key + 2] += offsets[key + 1]
    sorted_payload, sorted_values = np.empty(len(payload), np.int32), np.empty(len(values), np.float32)
    for position in range(len(keys)):
        destination = offsets[keys[position] + 1]
        offsets[keys[position] + 1] += 1
        sorted_payload[destination] = payload[position]
        sorted_values[destination] = values[position]
    return offsets[:-1], sorted_payload, sorted_values


@kernel
def _merge_repeats(entries: CsrArrays, repeat_rule: int) -> int:
    """Merge the duplicate columns of sorted rows in place, and return the remaining entry count."""
    offsets, columns, values = entries
    entry_count, position = 0, 0
    for row in range(len(offsets) - 1):
        stop = offsets[row + 1]
        while position < stop:
            first, merged = position, np.float64(values[position])
            position += 1
            while position < stop and columns[position] == columns[first]:
                value = np.float64(values[position])
                merged = (
                    value if repeat_rule == _LAST else max(merged, value) if repeat_rule == _MAX else merged + value
                )
                position += 1
            if repeat_rule == _MEAN and position - first > 1:
                merged /= position - first
            columns[entry_count], values[entry_count] = columns[first], merged
            entry_count += 1
        offsets[row + 1] = entry_count
    return entry_count
