"""Error metrics of numeric predictions."""

import math
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from mlspark.engine import frames
from mlspark.errors import InputError
from mlspark.numeric.arrow import is_null, to_numpy

REGRESSION_METRICS = ("rmse", "mae", "r2", "baseline_rmse")


class RegressionErrors(NamedTuple):
    """Weighted sums over the scored rows. The label sum of squares is centered, so a large mean loses no precision."""

    row_count: int = 0
    weight: float = 0.0
    squared_error: float = 0.0
    absolute_error: float = 0.0
    label_mean: float = 0.0
    label_sum_of_squares: float = 0.0

    @classmethod
    def from_predictions(
        cls, labels: np.ndarray, predictions: np.ndarray, weights: np.ndarray | None = None
    ) -> RegressionErrors:
        weights = np.ones(len(labels)) if weights is None else weights
        if not (weight := weights.sum()):
            return cls()
        residuals, mean = labels - predictions, np.average(labels, weights=weights)
        sums = (weights @ residuals**2, weights @ np.abs(residuals), mean, weights @ (labels - mean) ** 2)
        return cls(len(labels), float(weight), *map(float, sums))

    def merge(self, other: RegressionErrors) -> RegressionErrors:
        weight = self.weight + other.weight
        mean_difference, fraction = other.label_mean - self.label_mean, other.weight / (weight or 1)
        sum_of_squares = (
            self.label_sum_of_squares
            + other.label_sum_of_squares
            + mean_difference * mean_difference * self.weight * fraction
        )
        sums = self.squared_error + other.squared_error, self.absolute_error + other.absolute_error
        return RegressionErrors(
            self.row_count + other.row_count,
            weight,
            *sums,
            self.label_mean + mean_difference * fraction,
            sum_of_squares,
        )

    @property
    def rmse(self) -> float:
        return math.sqrt(self.squared_error / self.weight)

    @property
    def mae(self) -> float:
        return self.absolute_error / self.weight

    @property
    def r2(self) -> float:
        """The coefficient of determination. For constant labels, 1 if all predictions are exact, else 0."""
        return (
            1 - self.squared_error / self.label_sum_of_squares
            if self.label_sum_of_squares
            else float(not self.squared_error)
        )

    @property
    def baseline_rmse(self) -> float:
        """The RMSE of always predicting the mean label."""
        return math.sqrt(self.label_sum_of_squares / self.weight)

    def metrics(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in REGRESSION_METRICS}


def compute_regression_errors(
    frame: DataFrame, labelCol: str = "label", predictionCol: str = "prediction", weightCol: str | None = None
) -> RegressionErrors:
    """Compute the errors of `predictionCol` against `labelCol` in one pass.

    Rows in which either is null or NaN, or whose `weightCol` is not positive, are excluded.
    """
    batches = frames.scan_columns(frame, [labelCol, predictionCol, *filter(None, [weightCol])])
    return batches.map(compute_batch_errors).reduce(RegressionErrors.merge) or RegressionErrors()


def compute_batch_errors(batch: pa.RecordBatch) -> RegressionErrors:
    try:
        columns = [column.cast(pa.float64(), safe=False) for column in batch.columns]
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError) as error:
        names = " and ".join(map(repr, batch.schema.names))
        raise InputError(f"The columns {names} must be numeric: {error}") from None
    labels, predictions, *weights = (np.where(is_null(column), np.nan, to_numpy(column)) for column in columns)
    is_valid = ~(np.isnan(labels) | np.isnan(predictions)) & (weights[0] > 0 if weights else True)
    return RegressionErrors.from_predictions(
        labels[is_valid], predictions[is_valid], *(column[is_valid] for column in weights)
    )
