"""Task functions of `ScoreDistribution`: exact class weights per distinct score, and sums over a range of scores."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mlspark.engine import worker
from mlspark.numeric.arrow import to_float64
from mlspark.numeric.hashing import mix_bits
from mlspark.numeric.row_selection import concat_rows, take_rows
from mlspark.preprocessing.vocabulary import encode_values

LIFT_FRACTION = 0.1
# A curve keeps a point at each multiple of 1 / this of the selected fraction, and of the recall.
CURVE_STEP_COUNT = 500

# As in scikit-learn's `log_loss`, probabilities are clipped to [epsilon, 1 - epsilon].
_EPSILON = np.finfo(np.float64).eps


class ScoreWeights(NamedTuple):
    """Distinct scores in descending order, and the total weight of the positive and of the negative rows of each."""

    scores: np.ndarray
    positives: np.ndarray
    negatives: np.ndarray


class ScoreSample(NamedTuple):
    """The distinct scores with the smallest hashes: a uniform sample whose weights stay exact when samples merge."""

    weights: ScoreWeights
    row_count: int
    # The distinct scores of each block, summed over the blocks.
    entry_count: int


class CurvePoints(NamedTuple):
    """For each of the descending `thresholds`, weighted sums over the rows whose score is at least that threshold."""

    thresholds: np.ndarray
    true_positives: np.ndarray
    false_positives: np.ndarray
    score_sums: np.ndarray


class RangeSums(NamedTuple):
    """The unnormalized metrics of one range of scores. Those of all ranges add up to the metrics of all rows."""

    concordant_pair_weight: float
    precision_sum: float
    log_loss_sum: float
    top_positive_weight: float


def count_scores(positive_label: Any, batch: pa.RecordBatch) -> tuple[ScoreWeights, int]:
    """Aggregate a batch of label, score and optional weight. Return also the number of rows that have all of them."""
    codes, labels = encode_values(batch.column(0))
    # Python's equality, as in `ConfusionMatrix`, lets 1.0 match 1. The code of null, -1, selects the last element.
    label_values = labels.to_pylist()
    is_positive = np.array([*(label == positive_label for label in label_values), False])[codes]
    has_label = np.array([*(label == label for label in label_values), False])[codes]
    # Adding 0 normalizes -0.0 to 0.0.
    scores = to_float64(batch.column(1)) + 0.0
    weights = to_float64(batch.column(2)) if batch.num_columns > 2 else np.ones(len(scores))
    is_valid = has_label & ~np.isnan(scores) & (weights > 0) & (weights < np.inf)
    scores, weights, is_positive = scores[is_valid], weights[is_valid], is_positive[is_valid]
    return merge_weights([ScoreWeights(scores, weights * is_positive, weights * ~is_positive)]), len(scores)


def merge_weights(parts: Iterable[ScoreWeights]) -> ScoreWeights:
    scores, positives, negatives = concat_rows([ScoreWeights(*np.empty((3, 0))), *parts])
    order = np.argsort(scores)[::-1]
    scores = scores[order]
    starts = np.flatnonzero(np.append(True, scores[1:] != scores[:-1])[: len(scores)])
    return ScoreWeights(scores[starts], *(np.add.reduceat(side[order], starts) for side in (positives, negatives)))


def sample_scores(sample_size: int, block: tuple[ScoreWeights, int]) -> ScoreSample:
    weights, row_count = block
    return ScoreSample(_select_smallest_hashes(sample_size, weights), row_count, len(weights.scores))


def merge_samples(sample_size: int, left: ScoreSample, right: ScoreSample) -> ScoreSample:
    weights = _select_smallest_hashes(sample_size, merge_weights([left.weights, right.weights]))
    return ScoreSample(weights, left.row_count + right.row_count, left.entry_count + right.entry_count)


def partition_by_range(boundaries: np.ndarray, block: tuple[ScoreWeights, int]) -> Iterator[tuple[int, ScoreWeights]]:
    """Yield (partition id, chunk) pairs. Each of the descending `boundaries` is the highest score of a partition."""
    weights = block[0]
    offsets = [0, *np.searchsorted(-weights.scores, -boundaries).tolist(), len(weights.scores)]
    for partition_id, (start, stop) in enumerate(pairwise(offsets)):
        if start < stop:
            yield partition_id, take_rows(weights, slice(start, stop))


def sum_range_weights(*sources: Iterator[ScoreWeights]) -> Iterator[np.ndarray]:
    """Yield one partition's positive weight, negative weight and weighted sum of scores."""
    yield sum((_stack_addends(chunk).sum(axis=1) for chunk in chain(*sources)), np.zeros(3))


def evaluate_range(
    offsets: np.ndarray, keeps_all_points: bool, *sources: Iterator[ScoreWeights]
) -> Iterator[tuple[RangeSums, CurvePoints]]:
    """Evaluate one partition. `offsets` is (partitions + 1, 3): 0, then the cumulative `sum_range_weights`."""
    partition_id, weights = worker.get_partition_index(), merge_weights(chain(*sources))
    scores, positives, negatives = weights
    # Column j has the sums over all scores above `scores[j]`, and column j + 1 includes that score.
    cumulative = np.cumsum(np.column_stack([offsets[partition_id], _stack_addends(weights)]), axis=1)
    true_positives, selected = cumulative[0], cumulative[0] + cumulative[1]
    positive_total, total = offsets[-1, 0], offsets[-1, :2].sum()
    log_likelihoods = np.log(np.clip([scores, 1 - scores], _EPSILON, 1 - _EPSILON))
    # Tied rows count as half a concordant pair, and enter the top fraction in proportion.
    sums = RangeSums(
        negatives @ (true_positives[:-1] + positives / 2),
        positives @ (true_positives[1:] / selected[1:]),
        -(positives @ log_likelihoods[0] + negatives @ log_likelihoods[1]),
        positives @ np.clip((LIFT_FRACTION * total - selected[:-1]) / (positives + negatives), 0, 1),
    )
    is_kept = keeps_all_points | _find_grid_crossings(selected, total)
    is_kept |= _find_grid_crossings(true_positives, positive_total)
    is_kept[:1] |= partition_id == 0
    is_kept[-1:] |= partition_id == len(offsets) - 2
    yield sums, CurvePoints(scores[is_kept], *cumulative[:, 1:][:, is_kept])


def _select_smallest_hashes(sample_size: int, weights: ScoreWeights) -> ScoreWeights:
    if len(weights.scores) <= sample_size:
        return weights
    hashes = mix_bits(weights.scores.view(np.uint64))
    return take_rows(weights, np.sort(np.argpartition(hashes, sample_size)[:sample_size]))


def _stack_addends(weights: ScoreWeights) -> np.ndarray:
    # The sum of scores is used only for probabilities. Clipping keeps it finite for margins.
    weighted_scores = weights.scores.clip(0, 1) * (weights.positives + weights.negatives)
    return np.array([weights.positives, weights.negatives, weighted_scores])


def _find_grid_crossings(cumulative: np.ndarray, total: float) -> np.ndarray:
    return np.diff(np.floor(cumulative * CURVE_STEP_COUNT / (total or 1))) > 0
