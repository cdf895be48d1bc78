"""The metrics of several models whose predictions are columns of the same batches, from one pass."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any, NamedTuple

import pyarrow as pa

from mlspark.engine.blocks import Blocks
from mlspark.engine.local_blocks import LocalBlocks
from mlspark.evaluation.classification import ConfusionMatrix, count_label_pairs
from mlspark.evaluation.curves import ScoreDistribution
from mlspark.evaluation.regression import RegressionErrors, compute_batch_errors
from mlspark.evaluation.tasks import count_scores


class ModelColumns(NamedTuple):
    """The columns to evaluate for one model."""

    # The label and the prediction.
    prediction_names: list[str]
    is_classification: bool
    # Only for two classes: the label, the score and an optional weight.
    score_names: list[str] | None = None
    positive_class: Any = None
    is_probability: bool = False


class _ModelTotals(NamedTuple):
    """The mergeable state of a model's metrics. What does not apply to the model stays empty."""

    errors: RegressionErrors
    pair_counts: Counter[tuple[Any, Any]]
    distribution: ScoreDistribution | None

    def merge(self, other: _ModelTotals) -> _ModelTotals:
        distribution = self.distribution and other.distribution and self.distribution.merge(other.distribution)
        return _ModelTotals(self.errors.merge(other.errors), self.pair_counts + other.pair_counts, distribution)


def compute_model_metrics(batches: Blocks[pa.RecordBatch], models: Sequence[ModelColumns]) -> list[dict[str, float]]:
    """Return each model's metrics. `batches` are read again for a model with too many distinct scores to collect."""
    totals = batches.map(partial(_compute_totals, models)).reduce(_merge_totals)
    if totals is None:
        return [{} for _ in models]
    return list(map(partial(_finish_metrics, batches), models, totals, strict=True))


def _compute_totals(models: Sequence[ModelColumns], batch: pa.RecordBatch) -> list[_ModelTotals]:
    totals = []
    for model in models:
        predictions, distribution = batch.select(model.prediction_names), None
        if model.score_names:
            scores = LocalBlocks.from_values([batch.select(model.score_names)])
            distribution = ScoreDistribution.from_batches(scores, model.positive_class)._replace(sources=())
        if model.is_classification:
            totals.append(_ModelTotals(RegressionErrors(), count_label_pairs(predictions), distribution))
        else:
            totals.append(_ModelTotals(compute_batch_errors(predictions), Counter(), None))
    return totals


def _merge_totals(left: list[_ModelTotals], right: list[_ModelTotals]) -> list[_ModelTotals]:
    return list(map(_ModelTotals.merge, left, right, strict=True))


def _finish_metrics(batches: Blocks[pa.RecordBatch], model: ModelColumns, totals: _ModelTotals) -> dict[str, float]:
    result = ConfusionMatrix.from_pairs(totals.pair_counts) if model.is_classification else totals.errors
    metrics = result.metrics() if result.row_count else {}
    if totals.distribution:
        source = batches.map(partial(_count_model_scores, model))
        if curves := totals.distribution._replace(sources=(source,)).compute_curves(model.is_probability):
            return curves.metrics() | metrics
    return metrics


def _count_model_scores(model: ModelColumns, batch: pa.RecordBatch) -> Any:
    return count_scores(model.positive_class, batch.select(model.score_names))
