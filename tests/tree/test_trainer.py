"""The trainer on `LocalBlocks`, without a JVM."""

import numpy as np
import pyarrow as pa
import pytest
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor

from mlspark import InputError
from mlspark.preprocessing.data_splits import SPLIT_KEY_COLUMN
from mlspark.tree.growing import grower
from mlspark.tree.structures import GINI, VARIANCE
from tests.tree.local_training import fit_trees

ROW_COUNT = 600
RANDOM = np.random.default_rng(0)
X = RANDOM.integers(0, 40, (ROW_COUNT, 2)).astype(np.float64)
TARGET = 3.0 * (X[:, 0] > 20) + 2.0 * (X[:, 1] > 10) + RANDOM.normal(0, 0.5, ROW_COUNT)
WEIGHTS, SPLIT_KEYS = RANDOM.uniform(0.5, 2, ROW_COUNT), RANDOM.random(ROW_COUNT)


def make_batch(labels):
    return pa.record_batch(
        {"a": X[:, 0], "b": X[:, 1], "label": labels, "weight": WEIGHTS, SPLIT_KEY_COLUMN: SPLIT_KEYS}
    )


def fit_tree(batches, criterion, prune="none"):
    return fit_trees(batches, {"criterion": criterion, "prune": prune, "max_depth": 4, "max_bins": 64})[0]


@pytest.mark.parametrize("criterion", [GINI, VARIANCE])
@pytest.mark.parametrize("max_task_bytes", [0, 4000, grower.MAX_TASK_BYTES])
def test_predictions_match_scikit_learn_for_any_partitioning(criterion, max_task_bytes, monkeypatch):
    monkeypatch.setattr(grower, "MAX_TASK_BYTES", max_task_bytes)
    labels = np.digitize(TARGET, [1.5, 3]) if criterion == GINI else TARGET
    peer_class = DecisionTreeClassifier if criterion == GINI else DecisionTreeRegressor
    expected = peer_class(max_depth=4, random_state=0).fit(X, labels, WEIGHTS).predict(X)
    batch = make_batch(labels)
    for batches in ([batch], [batch[:100], batch[:0], batch[100:]]):
        fitted = fit_tree(batches, criterion)
        assert np.allclose(fitted.tree.nodes["prediction"][fitted.find_leaves(batch)], expected)


def test_cross_validated_pruning_keeps_only_the_true_splits():
    batch = make_batch(TARGET)
    fitted = fit_tree([batch[:300], batch[300:]], VARIANCE, prune="cost-complexity")
    assert list(fitted.tree.nodes["children"]) == [2, 2, 2, 0, 0, 0, 0]
    assert fitted.alpha > 0


def test_an_empty_input_is_refused():
    with pytest.raises(InputError, match="nothing to train on"):
        fit_tree([make_batch(TARGET)[:0]], VARIANCE)
