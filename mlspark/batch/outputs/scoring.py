"""Scoring labelled rows, for every classification and regression job."""

from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from functools import partial, reduce
from typing import Any, NamedTuple

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import to_arrow_type

from mlspark.batch.context import Run
from mlspark.batch.reports import scores as report
from mlspark.engine import frames
from mlspark.engine.batch_tasks import select_columns
from mlspark.engine.progress import track_stage
from mlspark.errors import InputError, format_list
from mlspark.evaluation.classification import ConfusionMatrix, compute_confusion
from mlspark.evaluation.curves import ScoreCurves, ScoreDistribution
from mlspark.evaluation.regression import RegressionErrors, compute_regression_errors

_format_labels = partial(format_list, max_count=8, format_value=repr)


class TwoClassScoring(NamedTuple):
    """How to evaluate the score column of a classifier with two classes."""

    positive_class: Any
    is_probability: bool
    score_col: str
    weight_col: str | None


class Score(NamedTuple):
    result: ConfusionMatrix | RegressionErrors
    label: str
    predicted: DataFrame
    # Of a classifier: the labels that it was trained on, and the type of the rows' labels if it is theirs too.
    classes: Sequence[Any] = ()
    label_type: pa.DataType | None = None
    # Of a classifier with two classes. `curves` is None also if no row has a label, a score and a weight.
    two_class: TwoClassScoring | None = None
    distribution: ScoreDistribution | None = None
    curves: ScoreCurves | None = None

    def get_metrics(self) -> dict[str, float]:
        """Return the metrics by name, which are none if no row has a label."""
        return (self.curves.metrics() if self.curves else {}) | (self.result.metrics() if self.result.row_count else {})


def compute_score(
    run: Run,
    predicted: DataFrame,
    label: str,
    classes: Sequence[Any] | None,
    two_class: TwoClassScoring | None = None,
    caches: ExitStack | None = None,
) -> Score:
    """Score the rows `predicted`. Cached scores stay in `caches`, if given, until `record_folds` has pooled them."""
    with track_stage(run.spark, "score"), ExitStack() as own_caches:
        if classes is None:
            return Score(compute_regression_errors(predicted, label), label, predicted)
        label_type, prediction_type = (frames.get_field(predicted, name).dataType for name in (label, "prediction"))
        table_type = to_arrow_type(label_type) if label_type == prediction_type else None
        pair_names = [label, "prediction"]
        if two_class is None:
            confusion = compute_confusion(frames.scan_columns(predicted, pair_names))
            return Score(confusion, label, predicted, classes, table_type)
        score_names = [label, two_class.score_col, *filter(None, [two_class.weight_col])]
        batches = frames.scan_repeatably(predicted, list(dict.fromkeys(pair_names + score_names)))
        (caches or own_caches).enter_context(batches)
        pairs, scores = (batches.map(partial(select_columns, names, names)) for names in (pair_names, score_names))
        confusion = compute_confusion(pairs)
        distribution = ScoreDistribution.from_batches(scores, two_class.positive_class)
        curves = distribution.compute_curves(two_class.is_probability)
        return Score(confusion, label, predicted, classes, table_type, two_class, distribution, curves)


def record_score(run: Run, score: Score) -> None:
    """Set the metrics; for a classifier, write `classes`, `confusion` and, with two classes, `thresholds`."""
    result = score.result
    run.rows["scored"] = result.row_count
    if not result.row_count:
        run.notes.append("There are no metrics, since no row to score has a label.")
        return
    if isinstance(result, ConfusionMatrix):
        _check_labels(run, result, score.classes)
        run.write("classes", result.to_class_table(score.label_type))
        run.write("confusion", result.to_confusion_table(score.label_type))
        if score.two_class:
            _record_curves(run, score.two_class, score.curves, result.row_count)
        run.add_report_sections(report.describe_classification, result)
    else:
        run.add_report_sections(report.describe_regression, result, score.predicted, score.label)
    run.metrics |= score.get_metrics()


def record_folds(run: Run, scores: Sequence[Score]) -> None:
    """Write each fold's metrics as `folds`, and score all the held-out rows as one."""
    results: list[Any] = [score.result for score in scores]
    fold_metrics = [
        {"fold": fold, "rows": score.result.row_count, **score.get_metrics()}
        for fold, score in enumerate(scores)
        if score.result.row_count
    ]
    # A fold that lacks a class lacks some metrics.
    names = dict.fromkeys(name for metrics in fold_metrics for name in metrics)
    run.write("folds", pa.table({name: [metrics.get(name) for metrics in fold_metrics] for name in names}))
    if isinstance(results[0], ConfusionMatrix):
        pooled: ConfusionMatrix | RegressionErrors = ConfusionMatrix.from_pairs(
            sum((result.to_pair_counts() for result in results), Counter())
        )
    else:
        pooled = reduce(RegressionErrors.merge, results)
    classes = list(dict.fromkeys(name for score in scores for name in score.classes))
    two_class, curves = scores[0].two_class, None
    if two_class and all(score.two_class == two_class for score in scores):
        distribution = reduce(ScoreDistribution.merge, filter(None, (score.distribution for score in scores)))
        with track_stage(run.spark, "score"):
            curves = distribution.compute_curves(two_class.is_probability)
    else:
        two_class = None
    record_score(run, scores[0]._replace(result=pooled, classes=classes, two_class=two_class, curves=curves))


def _record_curves(run: Run, scoring: TwoClassScoring, curves: ScoreCurves | None, row_count: int) -> None:
    if excluded_count := row_count - (curves.row_count if curves else 0):
        run.notes.append(f"The two-class metrics exclude {excluded_count:,} rows with no score or no positive weight.")
    if curves is None:
        return
    if scoring.weight_col:
        run.notes.append(f"The two-class metrics and the thresholds table are weighted by {scoring.weight_col}.")
    run.write("thresholds", curves.to_threshold_table())
    if curves.positive_weight and curves.negative_weight:
        run.add_report_sections(report.describe_curves, curves, scoring.positive_class)
    else:
        run.notes.append(
            f"auc, average_precision and lift are undefined: {'every' if curves.positive_weight else 'no'} scored "
            f"row has the positive label {scoring.positive_class!r}."
        )


def _check_labels(run: Run, confusion: ConfusionMatrix, classes: Sequence[Any]) -> None:
    counts = {name: int(count) for name, count in zip(confusion.labels, confusion.support, strict=True) if count}
    known = set(classes)
    unseen = [name for name in counts if name not in known]
    if len(unseen) == len(counts):
        raise InputError(
            f"The rows to score share no label with the training rows: they have {_format_labels(unseen)}, "
            f"and the model knows {_format_labels(classes)}. Spell the labels alike."
        )
    if unseen:
        rows = sum(counts[name] for name in unseen)
        run.notes.append(f"{rows:,} scored rows have a label that training never saw: {_format_labels(unseen)}.")
