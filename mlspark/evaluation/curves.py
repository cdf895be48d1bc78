"""Exact metrics of a two-class score: ROC AUC, average precision, log loss and lift, and their curves.

Each block is reduced to its distinct scores, and one pass merges a bounded sample of them. If the sample holds all
scores, the driver evaluates it. Otherwise its quantiles define a range partitioning: a second pass sums each range,
and a third evaluates each range from the sums of the higher ones. The driver receives only sums and curve points.
"""

from contextlib import ExitStack
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from scipy.special import entr

from mlspark.engine.blocks import Blocks, add_values
from mlspark.engine.local_blocks import LocalBlocks
from mlspark.evaluation import tasks
from mlspark.evaluation.tasks import CURVE_STEP_COUNT, LIFT_FRACTION, CurvePoints, RangeSums, ScoreSample, ScoreWeights
from mlspark.numeric.moments import divide_or_zero
from mlspark.numeric.row_selection import concat_rows

CURVE_METRICS = tuple(
    prefix + name for name in ("auc", "average_precision", "log_loss", "lift") for prefix in ("", "baseline_")
)

_SAMPLE_SIZE = 1 << 16
# An entry takes 24 bytes, and about 150 while its partition is evaluated.
_ENTRIES_PER_PARTITION = 1 << 20
_CALIBRATION_BIN_COUNT = 10


class ScoreCurves(NamedTuple):
    """The metrics of all scored rows, and about 2 * `CURVE_STEP_COUNT` exact points of their curves at most."""

    sums: RangeSums
    points: CurvePoints
    row_count: int
    # False for a margin, which has no log loss and no calibration.
    is_probability: bool

    @property
    def positive_weight(self) -> float:
        return float(self.points.true_positives[-1])

    @property
    def negative_weight(self) -> float:
        return float(self.points.false_positives[-1])

    @property
    def prevalence(self) -> float:
        return self.positive_weight / (self.positive_weight + self.negative_weight)

    def metrics(self) -> dict[str, float]:
        """Return those of `CURVE_METRICS` that are defined. The baseline's score is the prevalence in every row."""
        sums, positives, negatives = self.sums, self.positive_weight, self.negative_weight
        values: dict[str, float] = {}
        if positives and negatives:
            values |= {
                "auc": sums.concordant_pair_weight / positives / negatives,
                "baseline_auc": 0.5,
                "average_precision": sums.precision_sum / positives,
                "baseline_average_precision": self.prevalence,
                "lift": sums.top_positive_weight / positives / LIFT_FRACTION,
                "baseline_lift": 1.0,
            }
        if self.is_probability:
            values["log_loss"] = sums.log_loss_sum / (positives + negatives)
            values["baseline_log_loss"] = entr([self.prevalence, 1 - self.prevalence]).sum()
        return {name: float(value) for name, value in values.items()}

    def to_threshold_table(self) -> pa.Table:
        """Return the result of selecting the rows whose score is at least each threshold, in descending order."""
        thresholds, true_positives, false_positives, _ = self.points
        selected = true_positives + false_positives
        return pa.table(
            {
                "threshold": thresholds,
                "selected_fraction": selected / selected[-1],
                "precision": true_positives / selected,
                "recall": divide_or_zero(true_positives, self.positive_weight),
                "f1": 2 * true_positives / (selected + self.positive_weight),
                "false_positive_rate": divide_or_zero(false_positives, self.negative_weight),
            }
        )

    def compute_calibration(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean score and the positive fraction of each score decile. Tied rows share a bin."""
        _, true_positives, false_positives, score_sums = self.points
        selected = true_positives + false_positives
        quantiles = np.linspace(0, selected[-1], _CALIBRATION_BIN_COUNT + 1)[1:]
        stops = np.unique(np.searchsorted(selected, quantiles))
        weights, score_totals, positives = np.diff(
            np.array([selected, score_sums, true_positives])[:, stops], prepend=0
        )
        return score_totals / weights, positives / weights


class ScoreDistribution(NamedTuple):
    """The scores of labelled rows. `compute_curves` may read `sources` again, so they must be repeatable."""

    sources: tuple[Blocks[tuple[ScoreWeights, int]], ...]
    sample: ScoreSample

    @classmethod
    def from_batches(cls, batches: Blocks[pa.RecordBatch], positive_label: Any) -> ScoreDistribution:
        """Run one pass over `batches` of label, score and optional weight. Every other label is negative.

        Rows with a null or NaN value, or whose weight is not positive and finite, are excluded.
        """
        blocks = batches.map(partial(tasks.count_scores, positive_label))
        samples = blocks.map(partial(tasks.sample_scores, _SAMPLE_SIZE))
        sample = samples.reduce(partial(tasks.merge_samples, _SAMPLE_SIZE))
        return cls((blocks,), sample or ScoreSample(tasks.merge_weights([]), 0, 0))

    def merge(self, other: ScoreDistribution) -> ScoreDistribution:
        sample = tasks.merge_samples(_SAMPLE_SIZE, self.sample, other.sample)
        return ScoreDistribution(self.sources + other.sources, sample)

    def compute_curves(self, is_probability: bool) -> ScoreCurves | None:
        """Return None if there are no rows."""
        if not self.sample.row_count:
            return None
        distinct_count = len(self.sample.weights.scores)
        is_exhaustive = distinct_count < _SAMPLE_SIZE
        with ExitStack() as shuffles:
            first, *others = (
                [LocalBlocks.from_values([self.sample.weights])] if is_exhaustive else self._shuffle_ranges(shuffles)
            )
            offsets = np.cumsum([np.zeros(3), *first.zip_partitions(others, tasks.sum_range_weights).collect()], axis=0)
            keeps_all_points = is_exhaustive and distinct_count <= 2 * CURVE_STEP_COUNT
            results = first.zip_partitions(others, partial(tasks.evaluate_range, offsets, keeps_all_points)).collect()
        sums, points = zip(*results, strict=True)
        return ScoreCurves(reduce(add_values, sums), concat_rows(points), self.sample.row_count, is_probability)

    def _shuffle_ranges(self, shuffles: ExitStack) -> list[Blocks[ScoreWeights]]:
        """Partition each source by the same descending score ranges, none of which is empty in all sources."""
        scores = self.sample.weights.scores
        partition_count = min(-(-self.sample.entry_count // _ENTRIES_PER_PARTITION), len(scores))
        boundaries = scores[np.arange(1, partition_count) * len(scores) // partition_count]
        partition = partial(tasks.partition_by_range, boundaries)
        return [shuffles.enter_context(source.flat_map(partition).exchange(partition_count)) for source in self.sources]
