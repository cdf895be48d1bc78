"""Distance matrices of in-memory rows, computed by the estimators' kernels."""

from typing import Any, cast

import numpy as np
from scipy import sparse

from mlspark.distance.measures import (
    MEASURES,
    DistanceMeasure,
    PreparedCsrRows,
    compute_dense_distance,
    compute_sparse_distance,
    compute_whitening_matrix,
)
from mlspark.errors import InputError
from mlspark.numeric.jit import kernel
from mlspark.numeric.matrices import Matrix, is_dense, stack_rows, to_dense, unify_formats
from mlspark.numeric.moments import compute_moments, divide_or_zero


def distances(
    left: Any, right: Any = None, measure: str = "euclidean", *, p: float = 2, V: Any = None, VI: Any = None
) -> np.ndarray:
    """Return the distance from each row of `left` to each row of `right`, which defaults to `left`.

    Each is a dense or sparse matrix, a sequence of Spark vectors, or a sequence of equal-length strings. `p` is the
    order of minkowski. `V` holds the variances for seuclidean and `VI` the inverse covariance for mahalanobis; by
    default they are computed from the rows of both.
    """
    if measure not in MEASURES:
        raise InputError(f"measure must be one of {', '.join(MEASURES)}, not {measure!r}.")
    if not p > 0:
        raise InputError(f"p must be above 0, not {p}.")
    matrices = [_convert_to_matrix(rows) for rows in ((left,) if right is None else (left, right))]
    if matrices[0].shape[1] != matrices[-1].shape[1]:
        raise InputError(f"The rows have different lengths: {matrices[0].shape[1]} and {matrices[-1].shape[1]}.")
    distance_measure = DistanceMeasure(measure, float(p), _compute_mapping(measure, matrices, V, VI))
    if any(distance_measure.find_undefined_rows(matrix).any() for matrix in matrices):
        raise InputError(f"A row is invalid: {distance_measure.undefined_reason}.")
    first, second = map(distance_measure.prepare_rows, unify_formats(matrices[0], matrices[-1]))
    output = np.empty((len(first.shifts), len(second.shifts)))
    metric_id = distance_measure.metric_id
    if is_dense(first.matrix):
        _fill_dense_distances(metric_id, float(p), first.matrix, second.matrix, output)
    else:
        _fill_sparse_distances(metric_id, float(p), first.get_csr_arrays(), second.get_csr_arrays(), output)
    return distance_measure.finalize_distances(output, matrices[0].shape[1])


def distance(left: Any, right: Any, measure: str = "euclidean", **parameters: Any) -> float:
    """Return the distance between two vectors, or two equal-length strings. See `distances`."""
    return float(distances([left], [right], measure, **parameters)[0, 0])


def _convert_to_matrix(rows: Any) -> Matrix:
    matrix: Matrix
    if sparse.issparse(rows):
        matrix = sparse.csr_array(cast(Any, rows), dtype=np.float64, copy=True)
        matrix.sum_duplicates()
    else:
        if not hasattr(rows, "shape") or len(rows.shape) == 1:
            rows = [list(map(ord, row)) if isinstance(row, str) else _unwrap_vector(row) for row in rows]
            if len(lengths := set(map(np.size, rows))) > 1:
                raise InputError(f"The rows have different lengths: {min(lengths)} and {max(lengths)}.")
        matrix = np.asarray(rows, np.float64)
    if matrix.ndim != 2 or not matrix.shape[1]:
        raise InputError(f"Expected a 2-D array with at least one column, not shape {matrix.shape}.")
    if not np.isfinite(matrix if is_dense(matrix) else matrix.data).all():
        raise InputError("A row contains NaN or infinity.")
    return matrix


def _unwrap_vector(row: Any) -> Any:
    return row.toArray() if hasattr(row, "toArray") else row


def _compute_mapping(measure: str, matrices: list[Matrix], variances: Any, precision: Any) -> np.ndarray | None:
    if measure == "seuclidean":
        variances = (
            compute_moments(stack_rows(matrices)).compute_variances(1)
            if variances is None
            else np.asarray(variances, np.float64)
        )
        return divide_or_zero(1.0, np.sqrt(variances))
    if measure != "mahalanobis":
        return None
    if precision is None:
        rows = to_dense(stack_rows(matrices))
        return compute_whitening_matrix(np.atleast_2d(np.cov(rows.T, ddof=min(1, len(rows) - 1))))
    eigenvalues, eigenvectors = np.linalg.eigh(precision)
    return eigenvectors * np.sqrt(eigenvalues.clip(0))


@kernel
def _fill_dense_distances(metric_id: int, p: float, left: np.ndarray, right: np.ndarray, output: np.ndarray) -> None:
    """Fill float64 `output` (m, n) from float64 `left` (m, features) and `right` (n, features)."""
    for row in range(len(left)):
        for other_row in range(len(right)):
            output[row, other_row] = compute_dense_distance(metric_id, p, left, row, right, other_row, np.inf)


@kernel
def _fill_sparse_distances(
    metric_id: int, p: float, left: PreparedCsrRows, right: PreparedCsrRows, output: np.ndarray
) -> None:
    for row in range(output.shape[0]):
        for other_row in range(output.shape[1]):
            output[row, other_row] = compute_sparse_distance(metric_id, p, left, row, right, other_row)
