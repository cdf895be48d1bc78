"""Scaling of numeric features: an optional non-linear transform of each column, then a linear one."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mlspark.numeric.arrow import from_numpy
from mlspark.numeric.matrices import (
    Matrix,
    filter_entries,
    is_dense,
    is_sparse_faster,
    replace_values,
    to_dense,
)
from mlspark.numeric.moments import Moments
from mlspark.numeric.vector_columns import build_vector_column
from mlspark.preprocessing.column_transforms import ColumnTransform, LogTransform, QuantileTransform, transform_matrix
from mlspark.preprocessing.feature_columns import Features
from mlspark.preprocessing.validation import drop_invalid_rows, is_valid_row

NONLINEAR_SCALE_METHODS = ("log", "quantile")
SCALE_METHODS = ("standard", "minmax", *NONLINEAR_SCALE_METHODS)

MAX_STD_RATIO = 10


def has_unequal_deviations(deviations: np.ndarray, max_ratio: float = MAX_STD_RATIO) -> bool:
    """Return whether the positive standard `deviations` differ so much that the scale `auto` standardizes."""
    return bool(deviations.max() > max_ratio * deviations.min(where=deviations > 0, initial=np.inf))


def is_sparse_input(moments: Moments, is_packed: bool) -> bool:
    return is_packed and is_sparse_faster(moments.row_count, len(moments.mean), moments.non_zero_count)


def pop_transform(state: dict[str, Any]) -> ColumnTransform | None:
    """Remove the entry of `Scaling.get_transform_state` from a model's `state`, and return its transform."""
    if "units" in state:
        return LogTransform(state.pop("units"))
    return QuantileTransform(np.array(state.pop("quantiles"), order="C")) if "quantiles" in state else None


class Scaling(NamedTuple):
    """Maps x to (transform(x) - offsets) / spans. Sparse rows stay sparse if each offset with a finite span is 0.

    A column that is constant in training has no scale. Its span is infinite, so it maps to 0 in any unit.
    """

    offsets: np.ndarray
    spans: np.ndarray
    transform: ColumnTransform | None = None

    @classmethod
    def from_moments(cls, moments: Moments, method: str, is_packed: bool) -> Scaling:
        """Scale to standard deviation 1 (`standard`) or to the range 0 to 1. Sparse vectors are not centered."""
        if method == "standard":
            offsets, spans = moments.mean, np.sqrt(moments.compute_variances())
        else:
            offsets, spans = np.where(moments.weights > 0, moments.low, 0), moments.high - moments.low
        if is_sparse_input(moments, is_packed):
            offsets = np.where(spans > 0, 0, offsets)
        return cls(offsets, np.where(spans > 0, spans, np.inf))

    @property
    def is_identity(self) -> bool:
        return self.transform is None and not self.offsets.any() and bool((self.spans == 1).all())

    def get_transform_state(self) -> dict[str, np.ndarray]:
        return self.transform._asdict() if self.transform else {}

    def apply(self, matrix: Matrix) -> Matrix:
        matrix = transform_matrix(self.transform, matrix)
        if is_dense(matrix) or self.offsets[np.isfinite(self.spans)].any():
            scaled = to_dense(matrix) - self.offsets
            scaled /= self.spans
            return scaled
        values = matrix.data / self.spans[matrix.indices]
        return filter_entries(replace_values(matrix, values), values != 0)

    def invert(self, rows: np.ndarray) -> np.ndarray:
        rows = rows * np.where(np.isfinite(self.spans), self.spans, 0) + self.offsets
        return self.transform.invert(rows) if self.transform else rows

    def compute_scaled_column(self, features: Features, batch: pa.RecordBatch) -> list[pa.Array]:
        return [
            build_vector_column(self.apply(features.to_matrix(drop_invalid_rows(features.validate_rows, False, batch))))
        ]

    def validate_for_cosine(self, features: Features, batch: pa.RecordBatch) -> dict[str, np.ndarray]:
        """Return masks of the invalid rows, including those that scale to the zero vector."""
        is_zero = is_valid_row(features.validate_rows, batch)
        scaled = self.apply(features.to_matrix(batch.filter(from_numpy(is_zero))))
        is_zero[is_zero] = (scaled != 0).sum(axis=1) == 0
        return features.validate_rows(batch) | {
            "its scaled features are all zero, so it has no cosine distance": is_zero
        }
