"""Hashes of values, the source of all randomness that must not depend on how rows are partitioned."""

import numpy as np
import pyarrow as pa

from mlspark.numeric.arrow import is_null, to_numpy, unpack_list_column, unpack_string_column
from mlspark.numeric.counting_sort import group_row_indices
from mlspark.numeric.jit import kernel

_GOLDEN_GAMMA = np.uint64(0x9E3779B97F4A7C15)
_NULL_HASH = np.uint64(0x6E756C6C6E756C6C)


@kernel
def mix_bits(value: np.uint64) -> np.uint64:
    """Apply the SplitMix64 step, a bijection, to a uint64 scalar or array."""
    value = value + _GOLDEN_GAMMA
    value = (value ^ (value >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    value = (value ^ (value >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return value ^ (value >> np.uint64(31))


def hash_rows(batch: pa.RecordBatch, seed: int) -> np.ndarray:
    """Return a uint64 per row that depends only on `seed` and the row's values, not on their bit width.

    Equal rows have equal hashes, so a sample selected by hash contains all duplicates of a row or none.
    """
    hashes = np.full(batch.num_rows, seed % 2**64, np.uint64)
    for column in batch.columns:
        _combine_hashes(hashes, _hash_column(column))
    return hashes


def hash_values(column: pa.Array) -> np.ndarray:
    """Return a uint64 per value: `hash_rows` of that one column, with the seed 0."""
    return hash_rows(pa.RecordBatch.from_arrays([column], ["value"]), 0)


def partition_by_hash(keys: pa.Array, partition_count: int) -> list[np.ndarray]:
    """Return, for each partition, the ascending indices of the `keys` that hash to it."""
    return group_row_indices(hash_values(keys) % np.uint64(partition_count), partition_count)


def to_unit_interval(hashes: np.ndarray) -> np.ndarray:
    """Map uint64 hashes to float64 values that are uniform in [0, 1)."""
    return (hashes >> np.uint64(11)) * 2.0**-53


def _hash_column(column: pa.Array) -> np.ndarray:
    data_type = column.type
    if pa.types.is_string(data_type) or pa.types.is_binary(data_type):
        hashes = _hash_segments(*unpack_string_column(column))
    elif pa.types.is_list(data_type):
        offsets, values = unpack_list_column(column)
        hashes = _hash_segments(offsets, _hash_column(values))
    elif pa.types.is_struct(data_type):
        hashes = hash_rows(pa.RecordBatch.from_arrays(column.flatten(), [field.name for field in data_type]), 0)
    elif pa.types.is_floating(data_type):
        hashes = np.add(to_numpy(column), 0.0, dtype=np.float64).view(np.uint64)  # adding 0 turns -0.0 into 0.0
    elif pa.types.is_primitive(data_type) and not pa.types.is_null(data_type):
        hashes = to_numpy(column).astype(np.int64).view(np.uint64)
    else:
        hashes = _hash_column(column.cast(pa.string()))
    return np.where(is_null(column), _NULL_HASH, hashes) if column.null_count else hashes


@kernel
def _combine_hashes(hashes: np.ndarray, values: np.ndarray) -> None:
    """Mix `values` into `hashes` in place. Both are (rows,) uint64."""
    for row in range(len(hashes)):
        hashes[row] = mix_bits(mix_bits(hashes[row]) ^ values[row])


@kernel
def _hash_segments(offsets: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the (rows,) uint64 hashes of the segments of integer `values` that (rows + 1,) `offsets` delimits."""
    hashes = np.empty(len(offsets) - 1, np.uint64)
    for row in range(len(hashes)):
        state = np.uint64(0)
        for position in range(offsets[row], offsets[row + 1]):
            state = mix_bits(state ^ np.uint64(values[position]))
        hashes[row] = state
    return hashes
