"""The distance measures, as SciPy defines them. Each preprocesses the rows and selects one of a few pair kernels."""

from typing import NamedTuple, cast

import numpy as np
from scipy import sparse

from mlspark.distance.pairwise import (
    REASSOCIATION_FLAGS,
    RowIndex,
    compute_squared_distance,
    compute_squared_norms,
    normalize_rows,
)
from mlspark.numeric.jit import kernel
from mlspark.numeric.matrices import Matrix, is_dense, replace_values, to_dense, to_sparse
from mlspark.numeric.moments import divide_or_zero
from mlspark.numeric.products import get_unsigned_csr_arrays

SQUARED_L2, L1, L_INFINITY, L_P, HAMMING, JACCARD = range(6)

_METRIC_IDS = {
    "euclidean": SQUARED_L2,
    "manhattan": L1,
    "minkowski": L_P,
    "chebyshev": L_INFINITY,
    "cosine": SQUARED_L2,
    "correlation": SQUARED_L2,
    "hamming": HAMMING,
    "jaccard": JACCARD,
    "seuclidean": SQUARED_L2,
    "mahalanobis": SQUARED_L2,
}
MEASURES = tuple(_METRIC_IDS)

# Eigenvalues below this fraction of the largest are treated as zero.
_RANK_TOLERANCE = 1e-12


class PreparedRows(NamedTuple):
    """Rows preprocessed for a measure's kernel."""

    matrix: Matrix
    # Sparse rows are not centered, so correlation subtracts these values' squared difference from a squared distance.
    shifts: np.ndarray

    def as_sparse(self) -> PreparedRows:
        return self._replace(matrix=to_sparse(self.matrix))

    def get_csr_arrays(self) -> PreparedCsrRows:
        return PreparedCsrRows(*get_unsigned_csr_arrays(to_sparse(self.matrix)), self.shifts)


class PreparedCsrRows(NamedTuple):
    offsets: np.ndarray
    indices: np.ndarray
    values: np.ndarray
    shifts: np.ndarray


class DistanceMeasure(NamedTuple):
    name: str
    p: float = 2.0
    # For seuclidean, a factor per column. For mahalanobis, a matrix that whitens `rows - center`.
    mapping: np.ndarray | None = None
    center: np.ndarray | float = 0.0

    @property
    def metric_id(self) -> int:
        special_cases = {1: L1, 2: SQUARED_L2, np.inf: L_INFINITY} if self.name == "minkowski" else {}
        return special_cases.get(self.p, _METRIC_IDS[self.name])

    def find_undefined_rows(self, matrix: Matrix) -> np.ndarray:
        """Return a mask of the rows without a distance: zero rows under cosine, and constant rows under correlation."""
        if self.name not in ("cosine", "correlation"):
            return np.zeros(matrix.shape[0], np.bool_)
        low, high = (to_dense(cast(Matrix, bound)).ravel() for bound in (matrix.min(axis=1), matrix.max(axis=1)))
        return (low == high) & ((low == 0) | (self.name == "correlation"))

    @property
    def undefined_reason(self) -> str:
        return f"its features are all {'zero' if self.name == 'cosine' else 'equal'}, so it has no {self.name} distance"

    def prepare_rows(self, matrix: Matrix) -> PreparedRows:
        row_count, feature_count = matrix.shape
        shifts = np.zeros(row_count)
        if self.name == "correlation" and not is_dense(matrix):
            matrix = to_sparse(normalize_rows(matrix))
            shifts = matrix.sum(axis=1) / np.sqrt(feature_count)
            factors = divide_or_zero(1.0, np.sqrt((compute_squared_norms(matrix) - shifts**2).clip(0)))
            matrix, shifts = _scale_nonzeros(matrix, np.repeat(factors, np.diff(matrix.indptr))), shifts * factors
        elif self.name in ("cosine", "correlation"):
            matrix = normalize_rows(
                matrix if self.name == "cosine" else matrix - to_dense(matrix).mean(axis=1, keepdims=True)
            )
        elif self.name == "jaccard":
            matrix = (matrix != 0).astype(np.float64)
        elif self.mapping is not None and self.mapping.ndim == 2:
            matrix = (to_dense(matrix) - self.center) @ self.mapping
        elif self.mapping is not None:
            matrix = (
                matrix * self.mapping if is_dense(matrix) else _scale_nonzeros(matrix, self.mapping[matrix.indices])
            )
        return PreparedRows(np.ascontiguousarray(matrix) if is_dense(matrix) else matrix, shifts)

    def finalize_distances(self, reduced_distances: np.ndarray, feature_count: int) -> np.ndarray:
        """Convert the kernel's reduced distances, which have the same order, into distances."""
        if self.name in ("cosine", "correlation"):
            return reduced_distances / 2
        if self.metric_id == SQUARED_L2:
            return np.sqrt(reduced_distances)
        return reduced_distances / feature_count if self.metric_id == HAMMING else reduced_distances


def compute_whitening_matrix(covariance: np.ndarray) -> np.ndarray:
    """Return the `mapping` for mahalanobis. Directions of zero variance are ignored."""
    inverse_deviations = divide_or_zero(1.0, np.sqrt(covariance.diagonal()))
    eigenvalues, eigenvectors = np.linalg.eigh(covariance * np.outer(inverse_deviations, inverse_deviations))
    eigenvalues = eigenvalues.clip(0) * (eigenvalues > _RANK_TOLERANCE * eigenvalues[-1])
    return inverse_deviations[:, None] * eigenvectors * divide_or_zero(1.0, np.sqrt(eigenvalues))


def _scale_nonzeros(matrix: sparse.csr_array, factors: np.ndarray) -> Matrix:
    return replace_values(matrix, matrix.data * factors)


@kernel(fastmath=REASSOCIATION_FLAGS | {"nnan"}, _nrt=False, forceinline=True)
def compute_dense_distance(
    metric_id: int, p: float, left: np.ndarray, row: RowIndex, right: np.ndarray, other_row: RowIndex, bound: float
) -> float:
    """Return the reduced distance of two rows of float64 matrices. Above `bound`, the result may be any such value."""
    if metric_id == SQUARED_L2:
        return compute_squared_distance(left, row, right, other_row)
    total, feature_count = 0.0, left.shape[1]
    if metric_id == L1:
        for column in range(feature_count):
            total += abs(left[row, column] - right[other_row, column])
    elif metric_id in (HAMMING, JACCARD):
        mismatch_count, union_count = 0, 0
        for column in range(feature_count):
            mismatch_count += left[row, column] != right[other_row, column]
            union_count += left[row, column] + right[other_row, column] > 0
        total = mismatch_count if metric_id == HAMMING else mismatch_count / max(union_count, 1)
    else:
        for column in range(feature_count):
            difference = abs(left[row, column] - right[other_row, column])
            total = difference if difference > total else total
        if metric_id == L_P and 0 < total <= bound:
            # Scaled by the largest difference, so that no power overflows.
            power_sum = 0.0
            for column in range(feature_count):
                power_sum += (abs(left[row, column] - right[other_row, column]) / total) ** p
            total *= power_sum ** (1 / p)
    return total


@kernel
def compute_sparse_distance(
    metric_id: int, p: float, left: PreparedCsrRows, row: RowIndex, right: PreparedCsrRows, other_row: RowIndex
) -> float:
    """Return the reduced distance of two CSR rows, by merging their sorted entries `i` and `j`."""
    i, left_stop = np.int64(left.offsets[row]), np.int64(left.offsets[row + 1])
    j, right_stop = np.int64(right.offsets[other_row]), np.int64(right.offsets[other_row + 1])
    total, max_delta, union_count = 0.0, 0.0, 0
    while i < left_stop or j < right_stop:
        in_left = j == right_stop or (i < left_stop and left.indices[i] <= right.indices[j])
        in_right = i == left_stop or (j < right_stop and right.indices[j] <= left.indices[i])
        delta = abs((left.values[i] if in_left else 0.0) - (right.values[j] if in_right else 0.0))
        i, j, union_count = i + in_left, j + in_right, union_count + 1
        if metric_id == L_P and delta:
            total = total * (max_delta / delta) ** p + 1 if delta > max_delta else total + (delta / max_delta) ** p
        else:
            total += delta * delta if metric_id == SQUARED_L2 else delta if metric_id == L1 else np.float64(delta != 0)
        max_delta = max(max_delta, delta)
    if metric_id == SQUARED_L2:
        return max(total - (left.shifts[row] - right.shifts[other_row]) ** 2, 0.0)
    if metric_id == L_P:
        return max_delta * total ** (1 / p)
    return max_delta if metric_id == L_INFINITY else total / max(union_count, 1) if metric_id == JACCARD else total
