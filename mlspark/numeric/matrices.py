"""A block of feature rows: a C-ordered float64 array, or a SciPy CSR array of float64 with sorted int32 indices."""

from collections.abc import Iterator, Sequence
from typing import TypeIs

import numpy as np
from numpy.typing import DTypeLike
from scipy import sparse

from mlspark.errors import InputError
from mlspark.numeric.arrow import compute_offsets
from mlspark.numeric.hashing import mix_bits
from mlspark.numeric.jit import kernel

# One table may have both dense and sparse blocks.
type Matrix = np.ndarray | sparse.csr_array

_MAX_ALWAYS_DENSE_COLUMNS, _MAX_SPARSE_DENSITY = 32, 0.15
_CHUNK_ELEMENTS = 1 << 20
_HASH_MULTIPLIER = np.uint64(0xD6E8FEB86659FD93)


def build_csr(
    offsets: np.ndarray, indices: np.ndarray, values: np.ndarray, column_count: int, dtype: DTypeLike = np.float64
) -> sparse.csr_array:
    parts = (np.asarray(values, dtype), np.asarray(indices, np.int32), np.asarray(offsets, np.int32))
    return sparse.csr_array(parts, shape=(len(offsets) - 1, column_count))


def replace_values(matrix: sparse.csr_array, values: np.ndarray) -> sparse.csr_array:
    """Return a matrix with the sparsity pattern and dtype of `matrix`, and the entries `values`."""
    return build_csr(matrix.indptr, matrix.indices, values, matrix.shape[1], matrix.dtype)


def filter_entries(matrix: sparse.csr_array, keep: np.ndarray) -> sparse.csr_array:
    if keep.all():
        return matrix
    offsets = compute_offsets(keep)[matrix.indptr]
    return build_csr(offsets, matrix.indices[keep], matrix.data[keep], matrix.shape[1], matrix.dtype)


def is_dense(matrix: Matrix) -> TypeIs[np.ndarray]:
    return isinstance(matrix, np.ndarray)


def to_dense(matrix: Matrix) -> np.ndarray:
    return matrix if is_dense(matrix) else matrix.toarray()


def is_sparse_faster(row_count: int, column_count: int, non_zero_count: int) -> bool:
    """Return whether arithmetic on a matrix of this shape and non-zero count is faster in CSR format."""
    return column_count > _MAX_ALWAYS_DENSE_COLUMNS and non_zero_count < _MAX_SPARSE_DENSITY * row_count * column_count


def to_fastest_format(matrix: Matrix) -> Matrix:
    """Return `matrix` in the format, dense or CSR, that is faster for its density."""
    row_count, column_count = matrix.shape
    # Narrow matrices are always dense, so skip counting their non-zeros.
    if is_sparse_faster(row_count, column_count, 0):
        values = matrix if is_dense(matrix) else matrix.data
        if is_sparse_faster(row_count, column_count, int(np.count_nonzero(values != 0))):
            return sparse.csr_array(matrix)
    return to_dense(matrix)


def unify_formats(left: Matrix, right: Matrix) -> tuple[Matrix, Matrix]:
    """Return both matrices in one format: dense if both are dense, otherwise CSR."""
    return (left, right) if is_dense(left) == is_dense(right) else (to_sparse(left), to_sparse(right))


def to_sparse(matrix: Matrix) -> sparse.csr_array:
    return sparse.csr_array(matrix) if is_dense(matrix) else matrix


def iter_row_chunks(matrix: Matrix, elements_per_row: int) -> Iterator[tuple[slice, Matrix]]:
    """Yield (row slice, chunk) pairs, sized for `elements_per_row` temporaries per row. Yields at least one."""
    row_count, step = matrix.shape[0], max(1, _CHUNK_ELEMENTS // max(elements_per_row, 1))
    if row_count <= step:
        yield slice(None), matrix
    else:
        yield from ((slice(start, start + step), matrix[start : start + step]) for start in range(0, row_count, step))


def stack_rows(matrices: Sequence[Matrix]) -> Matrix:
    """Concatenate `matrices` by rows. The result is sparse if any of them is."""
    require_equal_feature_counts([matrix.shape[1] for matrix in matrices])
    if all(map(is_dense, matrices)):
        return np.concatenate(list(map(to_dense, matrices)))
    result = sparse.vstack([sparse.csr_array(matrix) for matrix in matrices], format="csr")
    return build_csr(result.indptr, result.indices, result.data, result.shape[1], result.dtype)


def require_equal_feature_counts(feature_counts: Sequence[int]) -> int:
    """Return the value that all `feature_counts` share, or raise `InputError`."""
    if min(feature_counts) != max(feature_counts):
        raise InputError(
            f"Some rows have {min(feature_counts)} features and others {max(feature_counts)}. "
            'Give them one length, or set handleInvalid="skip" to keep the most common.'
        )
    return int(feature_counts[0])


def hash_matrix_rows(matrix: Matrix, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's uint64 hash and its non-zero count. Neither depends on the format of `matrix`."""
    salt = np.uint64(seed % 2**64)
    if is_dense(matrix):
        return _hash_dense_rows(matrix.view(np.uint64), salt)
    return _hash_sparse_rows(matrix.indptr, matrix.indices, matrix.data.view(np.uint64), salt)


@kernel(inline="always")
def _hash_element(bits: np.uint64, column: int) -> np.uint64:
    value = (bits ^ (bits >> np.uint64(32))) * _HASH_MULTIPLIER + np.uint64(column)
    value = (value ^ (value >> np.uint64(32))) * _HASH_MULTIPLIER
    return value ^ (value >> np.uint64(32))


@kernel
def _hash_dense_rows(bits: np.ndarray, salt: np.uint64) -> tuple[np.ndarray, np.ndarray]:
    """`bits` is a (rows, columns) uint64 view of float64 values. Returns (rows,) uint64 hashes and int64 counts."""
    hashes, non_zero_counts = np.empty(len(bits), np.uint64), np.empty(len(bits), np.int64)
    for row in range(len(bits)):
        total, count = np.uint64(0), 0
        for column in range(bits.shape[1]):
            # Shift out the sign bit, so that -0.0 counts as zero.
            is_non_zero = (bits[row, column] << np.uint64(1)) != np.uint64(0)
            total += _hash_element(bits[row, column], column) * np.uint64(is_non_zero)
            count += is_non_zero
        hashes[row], non_zero_counts[row] = mix_bits(total ^ mix_bits(salt)), count
    return hashes, non_zero_counts


@kernel
def _hash_sparse_rows(
    offsets: np.ndarray, indices: np.ndarray, bits: np.ndarray, salt: np.uint64
) -> tuple[np.ndarray, np.ndarray]:
    """Like `_hash_dense_rows`, for CSR arrays. `bits` is a (non-zeros,) uint64 view of the values."""
    hashes, non_zero_counts = np.empty(len(offsets) - 1, np.uint64), np.empty(len(offsets) - 1, np.int64)
    for row in range(len(hashes)):
        total, count = np.uint64(0), 0
        for entry in range(offsets[row], offsets[row + 1]):
            is_non_zero = (bits[entry] << np.uint64(1)) != np.uint64(0)
            total += _hash_element(bits[entry], indices[entry]) * np.uint64(is_non_zero)
            count += is_non_zero
        hashes[row], non_zero_counts[row] = mix_bits(total ^ mix_bits(salt)), count
    return hashes, non_zero_counts
