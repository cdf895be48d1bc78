"""Smoothed probabilities, and pruning by their log loss."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.tree import DecisionTreeClassifier

from mlspark import InputError
from mlspark.tree.prediction.predictor import PROBABILITY, TreePredictor
from mlspark.tree.structures import ENTROPY
from tests.tree.local_training import build_batch, fit_trees

BY_LOG_LOSS = {"criterion": ENTROPY, "prune": "cost-complexity", "prune_metric": "log-loss"}


def predict_probabilities(fitted, batch):
    predictor = TreePredictor(fitted, [PROBABILITY], fitted.tree.nodes["prediction"].astype(np.int32), None)
    return np.array(predictor.predict_source(batch)[0].field("values").to_pylist())


@pytest.mark.parametrize("row_weight", [1.0, 250.0])
def test_each_node_is_shrunk_toward_its_parent(row_weight):
    x, labels = np.repeat([0.0, 1.0, 2.0], [10, 9, 1]), [0] * 10 + [1] * 9 + [0]
    batch = build_batch(x=x, label=labels, weight=np.full(20, row_weight))
    [fitted] = fit_trees([batch], {"criterion": ENTROPY, "smoothing": 4.0})
    root = 9 / 20
    right = (9 + 4 * root) / 14
    expected = [4 * root / 14, (9 + 4 * right) / 13, 4 * right / 5]
    assert predict_probabilities(fitted, batch)[[0, 10, 19], 1] == pytest.approx(expected)
    assert list(fitted.tree.nodes["prediction"][fitted.find_leaves(batch)][[0, 10, 19]]) == [0, 1, 1]


def test_the_curve_holds_the_cross_validated_log_loss():
    random = np.random.default_rng(0)
    x = random.integers(0, 30, 400) / 1
    labels, weights = (random.random(400) < x / 60).astype(int), random.uniform(0.5, 2, 400)
    batch = build_batch(x=x, label=labels, weight=weights)
    [fitted] = fit_trees([batch], BY_LOG_LOSS | {"smoothing": 3.0})
    probabilities = np.empty((400, 2))
    for fold in range(5):
        training = batch.filter(np.arange(400) % 5 != fold)
        [unpruned] = fit_trees([training], {"criterion": ENTROPY, "smoothing": 3.0})
        probabilities[fold::5] = predict_probabilities(unpruned, batch)[fold::5]
    assert fitted.curve["log_loss"][-1].as_py() == pytest.approx(log_loss(labels, probabilities, sample_weight=weights))


def test_separable_classes_are_not_smoothed():
    batch = build_batch(x=np.arange(100) // 10 / 1, label=np.arange(100) // 50)
    [fitted] = fit_trees([batch], BY_LOG_LOSS)
    assert fitted.smoothing == 0
    assert predict_probabilities(fitted, batch)[[0, 99]].tolist() == [[1, 0], [0, 1]]


def test_many_classes_are_pruned_by_error_and_refuse_smoothing():
    batch = build_batch(x=np.arange(330) // 10 / 1, label=np.arange(330) // 10)
    [fitted] = fit_trees([batch], BY_LOG_LOSS)
    assert (len(fitted.tree.nodes), fitted.smoothing) == (65, None)
    with pytest.raises(InputError, match="at most 32 classes, not 33"):
        fit_trees([batch], {"criterion": ENTROPY, "smoothing": 1.0})


def test_a_rare_class_is_ranked_as_well_as_by_a_tuned_scikit_learn_tree(data):
    table = pd.read_csv(data / "tabular/adult.data.gz", header=None).sample(frac=1, random_state=0)
    labels = table.pop(14).str.contains(">").to_numpy()
    is_selected = ~labels | (np.arange(len(labels)) % 6 == 0)
    table, labels = table[is_selected], labels[is_selected]
    assert labels.mean() == pytest.approx(0.05, abs=0.003)
    batch = build_batch(**{f"x{name}": column.tolist() for name, column in table.items()}, label=labels)
    [fitted] = fit_trees([batch[:8000]], BY_LOG_LOSS | {"penalize_categories": True})
    matrix = pd.get_dummies(table).to_numpy(np.float32)
    grid = {"max_depth": [5, 10], "min_samples_leaf": [20, 100]}
    peer = GridSearchCV(DecisionTreeClassifier(random_state=0), grid, scoring="roc_auc", cv=3)
    expected = peer.fit(matrix[:8000], labels[:8000]).score(matrix[8000:], labels[8000:])
    assert roc_auc_score(labels[8000:], predict_probabilities(fitted, batch[8000:])[:, 1]) > expected - 0.015
