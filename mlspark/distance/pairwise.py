"""Norms, and squared Euclidean distances that stay accurate far from the origin.

On rows of unit length the squared distance is twice the cosine distance, so these serve both measures.
"""

from typing import cast

import numpy as np
from scipy import sparse

from mlspark.numeric.jit import kernel
from mlspark.numeric.matrices import Matrix, is_dense, replace_values

# A difference of squares below this fraction of the squares has lost too many significant digits.
CANCELLATION_THRESHOLD = 1e-5
type RowIndex = int | np.integer
REASSOCIATION_FLAGS = {"reassoc", "contract", "nsz"}


def compute_squared_norms(matrix: Matrix) -> np.ndarray:
    if is_dense(matrix):
        return np.einsum("ij,ij->i", matrix, matrix)
    return matrix.power(2).sum(axis=1)


def normalize_rows(matrix: Matrix) -> Matrix:
    """Scale each row to unit L2 norm. Exactly proportional rows become equal, and a zero row is unchanged."""
    if is_dense(matrix):
        offsets = np.arange(len(matrix) + 1, dtype=np.int64) * matrix.shape[1]
        return _normalize_segments(offsets, matrix.ravel()).reshape(matrix.shape)
    return replace_values(matrix, _normalize_segments(matrix.indptr.astype(np.int64), matrix.data))


def compute_squared_distances(left: Matrix, right: Matrix) -> np.ndarray:
    """Return the (m, n) squared distances. Both are dense or both sparse; sparse rows should be near the origin."""
    norms = compute_squared_norms(left)
    scale = norms[:, None] + (norms if left is right else compute_squared_norms(right))
    if not is_dense(left):
        return np.maximum(scale - 2 * cast(sparse.csr_array, left @ right.T).toarray(), 0)
    distances = scale - 2 * (left @ right.T)
    is_inexact = distances < CANCELLATION_THRESHOLD * scale
    if left is right:
        np.fill_diagonal(distances, 0)
        np.fill_diagonal(is_inexact, False)
    if is_inexact.any():
        _recompute_inexact(np.ascontiguousarray(left), np.ascontiguousarray(right), is_inexact, distances)
    return distances


@kernel(fastmath=REASSOCIATION_FLAGS)
def compute_squared_distance(left: np.ndarray, row: RowIndex, right: np.ndarray, other_row: RowIndex) -> float:
    total = 0.0
    for column in range(left.shape[1]):
        difference = left[row, column] - right[other_row, column]
        total += difference * difference
    return total


@kernel
def _recompute_inexact(left: np.ndarray, right: np.ndarray, is_inexact: np.ndarray, distances: np.ndarray) -> None:
    """Overwrite float64 `distances` (m, n) from exact differences wherever bool `is_inexact` (m, n) is set."""
    for row in range(len(left)):
        for other_row in range(len(right)):
            if is_inexact[row, other_row]:
                distances[row, other_row] = compute_squared_distance(left, row, right, other_row)


@kernel
def _normalize_segments(offsets: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Normalize each segment of float64 `values`. Sums are sequential, so dense and sparse rows give equal results."""
    result = np.empty(len(values))
    for row in range(len(offsets) - 1):
        source, scaled = values[offsets[row] : offsets[row + 1]], result[offsets[row] : offsets[row + 1]]
        max_magnitude, total = 5e-324, 0.0
        for entry in range(len(source)):
            max_magnitude = max(max_magnitude, abs(source[entry]))
        for entry in range(len(source)):
            scaled[entry] = source[entry] / max_magnitude
        for entry in range(len(source)):
            total += scaled[entry] * scaled[entry]
        factor = 1 / np.sqrt(max(total, 1.0))
        for entry in range(len(source)):
            scaled[entry] *= factor
    return result
