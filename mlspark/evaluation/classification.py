"""The confusion matrix of a classifier, and the metrics derived from it."""

from collections import Counter
from typing import Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from mlspark.engine import frames
from mlspark.engine.blocks import add_values
from mlspark.errors import InputError
from mlspark.evaluation.curves import CURVE_METRICS
from mlspark.numeric.arrow import from_numpy, to_float64, to_numpy
from mlspark.preprocessing.vocabulary import encode_values

_CONFUSION_METRICS = (
    "accuracy",
    "baseline_accuracy",
    "precision",
    "recall",
    "f1",
    "weighted_precision",
    "weighted_recall",
    "weighted_f1",
)
CLASSIFICATION_METRICS = (*_CONFUSION_METRICS, *CURVE_METRICS)

Average = Literal["macro", "weighted"] | None


class ConfusionMatrix(NamedTuple):
    """A sparse confusion matrix: `counts[i]` rows have label index `actual[i]` and prediction index `predicted[i]`.

    `labels` has the sorted values that occur as a label or a prediction. A metric whose denominator is 0 is 0.
    `precision()` returns an array with one element per label, and `precision("macro")` a float.
    """

    labels: list[Any]
    actual: np.ndarray
    predicted: np.ndarray
    counts: np.ndarray

    @classmethod
    def from_pairs(cls, counts: Counter[tuple[Any, Any]]) -> ConfusionMatrix:
        """Build the matrix from the counts of (label, prediction) pairs."""
        labels = sorted({value for pair in counts for value in pair}, key=lambda value: (isinstance(value, str), value))
        index = {label: position for position, label in enumerate(labels)}
        elements = sorted((index[actual], index[predicted], count) for (actual, predicted), count in counts.items())
        coordinates = np.array([element[:2] for element in elements], np.int64).reshape(-1, 2)
        return cls(labels, coordinates[:, 0], coordinates[:, 1], np.array([element[2] for element in elements]))

    def to_pair_counts(self) -> Counter[tuple[Any, Any]]:
        elements = zip(self.actual, self.predicted, self.counts.tolist(), strict=True)
        return Counter({(self.labels[actual], self.labels[predicted]): count for actual, predicted, count in elements})

    @property
    def row_count(self) -> int:
        return int(self.counts.sum())

    @property
    def support(self) -> np.ndarray:
        """The number of rows with each true label."""
        return self._sum_by_label(self.actual)

    @property
    def accuracy(self) -> float:
        return float(self._count_true_positives().sum() / self.counts.sum())

    @property
    def baseline_accuracy(self) -> float:
        """The accuracy of always predicting the most frequent label."""
        return float(self.support.max() / self.counts.sum())

    def to_dense(self) -> np.ndarray:
        """Return the dense matrix: a row per true label, a column per prediction."""
        dense = np.zeros((len(self.labels), len(self.labels)), self.counts.dtype)
        dense[self.actual, self.predicted] = self.counts
        return dense

    def precision(self, average: Average = None) -> Any:
        return self.f_score(0, average)

    def recall(self, average: Average = None) -> Any:
        return self._average_ratios(self._count_true_positives(), self.support, average)

    def f_score(self, beta: float = 1, average: Average = None) -> Any:
        """Return the F-beta score, which weights recall `beta` times as much as precision."""
        denominators = beta**2 * self.support + self._sum_by_label(self.predicted)
        return self._average_ratios((1 + beta**2) * self._count_true_positives(), denominators, average)

    def metrics(self) -> dict[str, float]:
        """Return the metrics by name. Precision, recall and f1 are macro averages unless named weighted."""
        averages: tuple[Average, ...] = ("macro", "weighted")
        scores = [
            score
            for average in averages
            for score in (self.precision(average), self.recall(average), self.f_score(1, average))
        ]
        return dict(zip(_CONFUSION_METRICS, [self.accuracy, self.baseline_accuracy, *scores], strict=True))

    def to_class_table(self, label_type: pa.DataType | None = None) -> pa.Table:
        scores = {"precision": self.precision(), "recall": self.recall(), "f1": self.f_score()}
        return pa.table({"label": pa.array(self.labels, label_type), **scores, "count": self.support})

    def to_confusion_table(self, label_type: pa.DataType | None = None) -> pa.Table:
        labels = pa.array(self.labels, label_type)
        elements = {"label": labels.take(self.actual), "prediction": labels.take(self.predicted)}
        return pa.table({**elements, "count": self.counts})

    def _count_true_positives(self) -> np.ndarray:
        return self._sum_by_label(self.actual, self.actual == self.predicted)

    def _sum_by_label(self, indices: np.ndarray, mask: np.ndarray | bool = True) -> np.ndarray:
        return np.bincount(indices, self.counts * mask, len(self.labels)).astype(self.counts.dtype)

    def _average_ratios(self, numerators: np.ndarray, denominators: np.ndarray, average: Average) -> Any:
        scores = np.divide(numerators, denominators, out=np.zeros(len(self.labels)), where=denominators > 0)
        if average is None:
            return scores
        if average not in ("macro", "weighted"):
            raise InputError(f"average must be macro, weighted or None, not {average!r}.")
        return float(np.average(scores, weights=self.support if average == "weighted" else None))


def confusion_of(
    frame: DataFrame, labelCol: str = "label", predictionCol: str = "prediction", weightCol: str | None = None
) -> ConfusionMatrix:
    """Compute the confusion matrix of `labelCol` and `predictionCol` in one pass.

    Rows in which either is null or NaN, or whose `weightCol` is not positive, are excluded.
    """
    return compute_confusion(frames.scan_columns(frame, [labelCol, predictionCol, *filter(None, [weightCol])]))


def compute_confusion(batches: frames.Batches) -> ConfusionMatrix:
    """Compute the confusion matrix of batches of label, prediction and optional weight."""
    return ConfusionMatrix.from_pairs(batches.map(count_label_pairs).reduce(add_values) or Counter())


def count_label_pairs(batch: pa.RecordBatch) -> Counter[tuple[Any, Any]]:
    batch = batch.filter(pc.invert(pc.or_(*(column.is_null(nan_is_null=True) for column in batch.columns[:2]))))
    if batch.num_columns > 2:
        batch = batch.filter(from_numpy(to_float64(batch.column(2)) > 0))
    actual, predicted = (column.dictionary_encode() for column in batch.columns[:2])
    labels, predictions = actual.dictionary.to_pylist(), predicted.dictionary.to_pylist()
    elements = to_numpy(actual.indices).astype(np.int64) * len(predictions) + to_numpy(predicted.indices)
    # Weighted counts are floats, which a Counter also sums.
    pair_counts: Any = Counter()
    codes, distinct = encode_values(from_numpy(elements))
    counts = np.bincount(codes, to_float64(batch.column(2)) if batch.num_columns > 2 else None)
    for element, count in zip(distinct.to_pylist(), counts.tolist(), strict=True):
        pair_counts[labels[element // len(predictions)], predictions[element % len(predictions)]] += count
    return pair_counts
