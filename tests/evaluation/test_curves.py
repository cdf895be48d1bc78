from functools import reduce

import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics as peer
from sklearn.calibration import calibration_curve

from mlspark.engine.local_blocks import LocalBlocks
from mlspark.engine.spark.rdd_blocks import RddBlocks
from mlspark.evaluation import curves
from mlspark.evaluation.curves import ScoreDistribution


def generate_rows(row_count, decimals, is_weighted=False):
    """Scores rounded to `decimals`. Some are exactly 0 or 1, with either label."""
    rng = np.random.default_rng(row_count)
    scores = rng.beta(0.5, 3, row_count).round(decimals)
    labels = rng.random(row_count) < scores
    scores[:8], labels[:8] = [0, 1] * 4, [False, False, True, True] * 2
    return labels, scores, rng.exponential(size=row_count) if is_weighted else np.ones(row_count)


def split_batches(columns, block_count):
    parts = zip(*(np.array_split(column, block_count) for column in columns), strict=True)
    return [pa.record_batch(list(part), ["label", "score", "weight"]) for part in parts]


def compute_curves(columns, block_count=1, is_probability=True):
    batches = LocalBlocks.from_values(split_batches(columns, block_count))
    return ScoreDistribution.from_batches(batches, True).compute_curves(is_probability)


def compute_expected_metrics(labels, scores, weights):
    prevalence = np.full(len(labels), np.average(labels, weights=weights))
    false_positive_rates, recalls, _ = peer.roc_curve(labels, scores, sample_weight=weights)
    selected_fractions = prevalence[0] * recalls + (1 - prevalence[0]) * false_positive_rates
    expected = {"lift": 10 * np.interp(0.1, selected_fractions, recalls), "baseline_lift": 1}
    functions = {"auc": peer.roc_auc_score, "average_precision": peer.average_precision_score}
    for name, function in (functions | {"log_loss": peer.log_loss} if min(scores) >= 0 else functions).items():
        expected[name] = function(labels, scores, sample_weight=weights)
        expected[f"baseline_{name}"] = function(labels, prevalence, sample_weight=weights)
    return pytest.approx(expected, rel=1e-10)


@pytest.fixture
def small_limits(monkeypatch):
    """Make a few thousand distinct scores take the range partitioning."""
    monkeypatch.setattr(curves, "_SAMPLE_SIZE", 64)
    monkeypatch.setattr(curves, "_ENTRIES_PER_PARTITION", 700)


@pytest.mark.parametrize("is_weighted", [False, True])
@pytest.mark.parametrize("decimals", [0, 1, 3, 15])
@pytest.mark.parametrize(("block_count", "is_partitioned"), [(1, False), (7, False), (1, True), (7, True)])
def test_metrics_and_thresholds_equal_scikit_learn(request, block_count, is_partitioned, decimals, is_weighted):
    if is_partitioned:
        request.getfixturevalue("small_limits")
    labels, scores, weights = columns = generate_rows(5000, decimals, is_weighted)
    result = compute_curves(columns, block_count)
    assert result.metrics() == compute_expected_metrics(*columns)
    table = result.to_threshold_table().to_pydict()
    assert len(table["threshold"]) <= 1003
    assert (table["threshold"][0], table["threshold"][-1]) == (1, 0)
    assert (np.diff(table["threshold"]) < 0).all()
    precisions, recalls, thresholds = peer.precision_recall_curve(labels, scores, sample_weight=weights)
    indices = np.searchsorted(thresholds, table["threshold"])
    np.testing.assert_allclose([table["precision"], table["recall"]], [precisions[indices], recalls[indices]])
    selected_fractions = (scores >= np.array(table["threshold"])[:, None]) @ weights / weights.sum()
    np.testing.assert_allclose(table["selected_fraction"], selected_fractions)
    if decimals <= 3 and not is_partitioned:
        assert len(indices) == len(thresholds)


def test_lift_and_calibration_use_the_score_deciles():
    scores = np.random.default_rng(0).random(1000)
    labels = np.random.default_rng(1).random(1000) < scores
    result = compute_curves((labels, scores, np.ones(1000)))
    assert result.metrics()["lift"] == pytest.approx(labels[np.argsort(-scores)[:100]].mean() / labels.mean())
    positive_fractions, mean_scores = calibration_curve(labels, scores, n_bins=10, strategy="quantile")
    np.testing.assert_allclose(result.compute_calibration(), [mean_scores[::-1], positive_fractions[::-1]])


def test_margins_have_no_log_loss():
    labels, scores, weights = generate_rows(300, 2)
    columns = labels, (40 * scores - 5) * np.where(labels & (scores == 0.12), -0.0, 1), weights
    assert compute_curves(columns, 3, is_probability=False).metrics() == compute_expected_metrics(*columns)


@pytest.mark.parametrize("label", [False, True])
def test_rows_of_one_class_have_only_a_log_loss(label):
    labels, scores = np.full(3, label), np.array([0.1, 0.4, 0.4])
    expected = {"log_loss": peer.log_loss(labels, scores, labels=[False, True]), "baseline_log_loss": 0}
    assert compute_curves((labels, scores, np.ones(3))).metrics() == pytest.approx(expected)


def test_rows_without_a_label_score_or_positive_weight_are_excluded():
    labels = [1.0, 0.0, None, np.nan, 1.0, 1.0, 1.0, 1.0, 1.0]
    scores = [0.8, 0.3, 0.9, 0.9, None, np.nan, 0.1, 0.1, 0.1]
    batch = pa.record_batch([labels, scores, [1, 1, 1, 1, 1, 1, 0, None, np.inf]], ["label", "score", "weight"])
    result = ScoreDistribution.from_batches(LocalBlocks.from_values([batch]), 1).compute_curves(True)
    assert (result.row_count, result.metrics()["auc"]) == (2, 1)
    assert ScoreDistribution.from_batches(LocalBlocks.from_values([batch[2:]]), 1).compute_curves(True) is None


@pytest.mark.parametrize("source_count", [1, 3])
def test_merged_distributions_are_range_partitioned_on_spark(spark, any_route, small_limits, source_count):
    columns = generate_rows(2000, 15, is_weighted=True)
    batches = split_batches(columns, 3)
    sources = [RddBlocks.from_values(spark, batches[start::source_count]) for start in range(source_count)]
    distribution = reduce(ScoreDistribution.merge, [ScoreDistribution.from_batches(source, True) for source in sources])
    assert len(distribution.sample.weights.scores) == 64
    assert distribution.compute_curves(True).metrics() == compute_expected_metrics(*columns)
