"""Products of a `Matrix` with a dense (features, k) array. SciPy's sparse products are slower and allocate."""

import numpy as np
from scipy import sparse

from mlspark.numeric.jit import kernel
from mlspark.numeric.matrices import Matrix, is_dense, require_equal_feature_counts


def multiply_by_dense(matrix: Matrix, right: np.ndarray) -> np.ndarray:
    """Return `matrix @ right`."""
    require_equal_feature_counts([matrix.shape[1], len(right)])
    if is_dense(matrix):
        return matrix @ right
    products = np.empty((matrix.shape[0], right.shape[1]))
    _multiply_sparse(*get_unsigned_csr_arrays(matrix), np.ascontiguousarray(right), products)
    return products


def add_transposed_product(matrix: Matrix, scores: np.ndarray, total: np.ndarray) -> None:
    """Add `matrix.T @ scores` to `total`."""
    require_equal_feature_counts([matrix.shape[1], len(total)])
    if is_dense(matrix):
        total += matrix.T @ scores
    else:
        _add_sparse_transposed(*get_unsigned_csr_arrays(matrix), np.ascontiguousarray(scores), total)


def get_unsigned_csr_arrays(matrix: sparse.csr_array | sparse.csc_array) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the CSR offsets and indices as uint32, for which Numba omits its negative index check, and the values."""
    offsets, indices = (part.astype(np.int32, copy=False).view(np.uint32) for part in (matrix.indptr, matrix.indices))
    return offsets, indices, matrix.data


@kernel(fastmath={"contract"})
def multiply_sparse_row(
    indices: np.ndarray, values: np.ndarray, start: int, stop: int, right: np.ndarray, products: np.ndarray
) -> float:
    """Multiply the CSR entries `start:stop` by `right` (features, k) into `products` (k,), both float64.

    Returns the row's squared norm.
    """
    for column in range(len(products)):
        products[column] = 0.0
    norm, entry = 0.0, np.int64(start)
    while entry + 4 <= stop:
        a, b, c, d = values[entry], values[entry + 1], values[entry + 2], values[entry + 3]
        i, j, k, m = indices[entry], indices[entry + 1], indices[entry + 2], indices[entry + 3]
        for column in range(len(products)):
            first = a * right[i, column] + b * right[j, column]
            products[column] += first + c * right[k, column] + d * right[m, column]
        norm += a * a + b * b + c * c + d * d
        entry += 4
    for tail_entry in range(entry, stop):
        a, i = values[tail_entry], indices[tail_entry]
        for column in range(len(products)):
            products[column] += a * right[i, column]
        norm += a * a
    return norm


@kernel
def _multiply_sparse(
    offsets: np.ndarray, indices: np.ndarray, values: np.ndarray, right: np.ndarray, products: np.ndarray
) -> None:
    """Write the product of CSR arrays and `right` (features, k) to `products` (rows, k), both float64."""
    for row in range(len(products)):
        multiply_sparse_row(indices, values, offsets[row], offsets[row + 1], right, products[row])


@kernel(fastmath={"contract"})
def _add_sparse_transposed(
    offsets: np.ndarray, indices: np.ndarray, values: np.ndarray, scores: np.ndarray, total: np.ndarray
) -> None:
    """Add the transpose of CSR arrays times `scores` (rows, k) to `total` (features, k), both float64."""
    for row in range(len(scores)):
        for entry in range(offsets[row], offsets[row + 1]):
            value, index = values[entry], indices[entry]
            for column in range(scores.shape[1]):
                total[index, column] += value * scores[row, column]
