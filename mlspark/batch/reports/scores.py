"""The report sections for scored rows."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from pyspark.sql import DataFrame

from mlspark.engine import frames
from mlspark.evaluation.classification import ConfusionMatrix
from mlspark.evaluation.curves import ScoreCurves
from mlspark.evaluation.regression import RegressionErrors
from mlspark.numeric.arrow import to_float64
from mlspark.numeric.moments import divide_or_zero
from mlspark.report.formatting import format_value
from mlspark.report.sections import (
    MAX_DISPLAYED_MATRIX_SIZE,
    MAX_DISPLAYED_POINTS,
    Chart,
    Headline,
    Heatmap,
    Section,
    Series,
    TableSection,
)

_DISPLAYED_FRACTIONS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5, 0.75, 1)


def describe_curves(curves: ScoreCurves, positive_class: Any) -> Iterator[Section]:
    """Both classes must occur in `curves`."""
    metrics, table, label = curves.metrics(), curves.to_threshold_table(), format_value(positive_class, 40)
    yield Headline(
        f"AUC is {metrics['auc']:.3f} for the class {label}, against 0.5 for a random ranking. "
        f"The top tenth has {metrics['lift']:.2f} times its overall rate of {100 * curves.prevalence:.3g}%."
    )
    recall, precision = np.append(0, table["recall"]), table["precision"].to_numpy()
    series = [
        Series("line", np.append(0, table["false_positive_rate"]), recall, f"AUC {metrics['auc']:.3f}"),
        Series("guide", [0, 1], [0, 1], "random ranking"),
    ]
    yield Chart("ROC curve", "false positive rate", "recall", series, f"The positive class is {label}.")
    series = [
        Series(
            "steps", recall, np.append(precision[0], precision), f"average precision {metrics['average_precision']:.3f}"
        ),
        Series("guide", [0, 1], [curves.prevalence] * 2, "random ranking"),
    ]
    yield Chart("Precision and recall", "recall", "precision", series)
    if curves.is_probability:
        mean_scores, positive_fractions = curves.compute_calibration()
        diagonal = [0, max(mean_scores.max(), positive_fractions.max())]
        series = [Series("line", mean_scores, positive_fractions), Series("guide", diagonal, diagonal, "calibrated")]
        yield Chart("Calibration", "mean score", "positive fraction", series, "One point for each score decile.")
    row_indices = np.unique(np.searchsorted(table["selected_fraction"].to_numpy(), _DISPLAYED_FRACTIONS))
    note = "Rows whose score is at least the threshold are selected. The thresholds table has exact values."
    yield TableSection("Thresholds", table.take(row_indices), note)


def describe_classification(confusion: ConfusionMatrix) -> Iterator[Section]:
    yield Headline(
        f"Accuracy is {confusion.accuracy:.1%} on {confusion.row_count:,} scored rows, against "
        f"{confusion.baseline_accuracy:.1%} for always predicting the most frequent class."
    )
    displayed = np.sort(np.argsort(-confusion.support, kind="stable")[:MAX_DISPLAYED_MATRIX_SIZE])
    is_displayed = np.isin(confusion.actual, displayed) & np.isin(confusion.predicted, displayed)
    counts = np.zeros((len(displayed), len(displayed)), np.int64)
    rows, columns = (np.searchsorted(displayed, side[is_displayed]) for side in (confusion.actual, confusion.predicted))
    counts[rows, columns] = confusion.counts[is_displayed]
    labels = [confusion.labels[index] for index in displayed]
    # The square root keeps small error counts visible.
    shades = np.sqrt(divide_or_zero(counts, confusion.support[displayed, None])) * (2 * np.eye(len(displayed)) - 1)
    note = "A row for each true class, and a column for each predicted one."
    note += f" Only the {MAX_DISPLAYED_MATRIX_SIZE} largest classes." * (
        len(confusion.labels) > MAX_DISPLAYED_MATRIX_SIZE
    )
    yield Heatmap("Confusion matrix", labels, labels, counts, note, shades)
    yield TableSection("Scores by class", confusion.to_class_table().sort_by("f1"), "The weakest first.")


def describe_regression(errors: RegressionErrors, predicted: DataFrame, label: str) -> Iterator[Section]:
    yield Headline(
        f"The RMSE of {label} is {format_value(errors.rmse)} on {errors.row_count:,} scored rows, against "
        f"{format_value(errors.baseline_rmse)} for always predicting the mean."
    )
    sample = frames.read_head(predicted, [label, "prediction"], MAX_DISPLAYED_POINTS).drop_null()
    actual, predictions = (to_float64(column.combine_chunks()) for column in sample.columns)
    value_range, note = [np.nanmin(actual), np.nanmax(actual)], f"{len(sample):,} of the scored rows."
    series = [Series("points", actual, predictions), Series("guide", value_range, value_range, "a perfect prediction")]
    yield Chart("Predicted against actual", f"actual {label}", "predicted", series, note)
    series = [
        Series("points", predictions, actual - predictions),
        Series("guide", [min(predictions), max(predictions)], [0, 0]),
    ]
    yield Chart(
        "Residuals", "predicted", "actual − predicted", series, f"{note} A pattern is something the model missed."
    )
