"""Monotonic, non-linear transforms of each column, which precede a `Scaling`. They map 0 to 0, so sparsity is kept."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlspark.numeric.jit import no_alloc_kernel
from mlspark.numeric.matrices import Matrix, is_dense, replace_values

type ColumnTransform = LogTransform | QuantileTransform


class LogTransform(NamedTuple):
    """Maps x to sign(x) * ln(1 + |x| / unit). A column whose unit is 0 is unchanged."""

    units: np.ndarray

    def apply_values(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        units = self.units[columns]
        return np.where(
            units > 0, np.copysign(np.log1p(np.abs(values) / np.where(units > 0, units, 1)), values), values
        )

    def invert(self, rows: np.ndarray) -> np.ndarray:
        is_log = self.units > 0
        return np.where(is_log, np.copysign(np.expm1(np.abs(rows) * is_log) * self.units, rows), rows)


class QuantileTransform(NamedTuple):
    """Maps x to F(x) - F(0), where F interpolates the levels 0 to 1 of the evenly spaced `quantiles`."""

    # (columns, levels), ascending in each row.
    quantiles: np.ndarray

    def apply_values(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self._compute_levels(values, columns) - self.compute_zero_levels()[columns]

    def invert(self, rows: np.ndarray) -> np.ndarray:
        column_count, level_count = self.quantiles.shape
        positions = (rows + self.compute_zero_levels()).clip(0, 1) * (level_count - 1)
        indices, columns = np.minimum(positions.astype(np.int64), level_count - 2), np.arange(column_count)
        low, high = self.quantiles[columns, indices], self.quantiles[columns, indices + 1]
        return low + (positions - indices) * (high - low)

    def compute_zero_levels(self) -> np.ndarray:
        return self._compute_levels(np.zeros(len(self.quantiles)), np.arange(len(self.quantiles)))

    def _compute_levels(self, values: np.ndarray, columns: np.ndarray) -> np.ndarray:
        levels = np.array(values, np.float64, order="C")
        column_indices = np.broadcast_to(columns, levels.shape).astype(np.int32, order="C")
        _interpolate_levels(np.ascontiguousarray(self.quantiles), column_indices.ravel(), levels.ravel())
        return levels


def transform_matrix(transform: ColumnTransform | None, matrix: Matrix) -> Matrix:
    if transform is None:
        return matrix
    if is_dense(matrix):
        return transform.apply_values(matrix, np.arange(matrix.shape[1]))
    return replace_values(matrix, transform.apply_values(matrix.data, matrix.indices))


def iter_weighted_columns(matrix: Matrix, weights: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield each column's values other than NaN, and their weights. Implicit zeros are merged into one value."""
    columns, total_weight = sparse.csc_array(matrix), weights.sum()
    for start, end in zip(columns.indptr[:-1], columns.indptr[1:], strict=True):
        values, value_weights = columns.data[start:end], weights[columns.indices[start:end]]
        if len(values) < len(weights):
            values, value_weights = np.append(values, 0), np.append(value_weights, total_weight - value_weights.sum())
        yield values[~np.isnan(values)], value_weights[~np.isnan(values)]


def compute_quantiles(values: np.ndarray, weights: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return weighted quantiles by NumPy's method `averaged_inverted_cdf`, or zeros if `values` is empty."""
    if not len(values):
        return np.zeros(len(levels))
    order = np.argsort(values)
    cumulative_weights = np.cumsum(weights[order])
    positions = levels * cumulative_weights[-1]
    indices = np.searchsorted(cumulative_weights, positions), np.searchsorted(cumulative_weights, positions, "right")
    return values[order[np.minimum(indices, len(values) - 1)]].mean(axis=0)


@no_alloc_kernel
def _interpolate_levels(quantiles: np.ndarray, columns: np.ndarray, values: np.ndarray) -> None:
    """Replace each of float64 `values` (entries) by its level in the row `columns[entry]` (int32) of `quantiles`.

    A value equal to several quantiles gets their mean level, except that the minimum gets 0 and the maximum 1.
    """
    last = quantiles.shape[1] - 1
    for entry in range(len(values)):
        row, value = quantiles[columns[entry]], values[entry]
        if value <= row[0]:
            values[entry] = 0.0
        elif value >= row[last]:
            values[entry] = 1.0
        elif value == value:
            # Invariant: row[low] < value <= row[high].
            low, high = 0, last
            while high - low > 1:
                middle = (low + high) >> 1
                low, high = (middle, high) if row[middle] < value else (low, middle)
            if row[high] > value:
                values[entry] = (low + (value - row[low]) / (row[high] - row[low])) / last
                continue
            first_tie, low, high = high, high, last
            while high - low > 1:
                middle = (low + high) >> 1
                low, high = (middle, high) if row[middle] == value else (low, middle)
            values[entry] = (first_tie + low) / (2 * last)
