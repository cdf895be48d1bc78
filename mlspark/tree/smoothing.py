"""Smoothing of class probabilities: each node's estimate is shrunk toward that of its parent.

A node of weight n and class weights w gets (w + m * parent) / (n + m), where m is `strength` rows of the mean weight.
Small leaves then rank near their ancestors, and not at the probabilities 0 and 1. Trees are in breadth-first order.
"""

import numpy as np

from mlspark.numeric.arrow import compute_offsets
from mlspark.tree.structures import VALUE, TreeArrays
from mlspark.tree.tree_ops import get_level_slices

# The strengths that validation compares.
SMOOTHING_STRENGTHS = (0.0, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0)
# Smoothing stores every class in every node.
MAX_SMOOTHED_CLASS_COUNT = 32

# Bounds the log loss of a held-out row whose class has probability 0.
_MIN_PROBABILITY = 1e-15
# Probabilities this close are tied, so that rounding does not decide the predicted class.
_TIE_TOLERANCE = 1e-10


def smooth_tree(tree: TreeArrays, strength: float, class_count: int) -> TreeArrays:
    """Return `tree` with smoothed class weights, which have the same sum in each node, and their majority classes."""
    nodes, probabilities = tree.nodes.copy(), _compute_probabilities(tree, strength, class_count)
    node_indices, class_indices = np.nonzero(probabilities)
    values = np.empty(len(node_indices), VALUE)
    values["index"] = class_indices
    values["amount"] = probabilities[node_indices, class_indices] * nodes["weight"][node_indices]
    nodes["values"], nodes["prediction"] = np.bincount(node_indices), _predict_classes(probabilities)
    nodes["first_value"] = compute_offsets(nodes["values"])[:-1]
    return TreeArrays(nodes, tree.cases, values)


def compute_smoothed_errors(tree: TreeArrays, strength: float, holdout_weights: np.ndarray) -> np.ndarray:
    """Return each node's (nodes, 2) misclassified weight and log loss on the (nodes, classes) `holdout_weights`."""
    probabilities = _compute_probabilities(tree, strength, holdout_weights.shape[1])
    correct = holdout_weights[np.arange(len(probabilities)), _predict_classes(probabilities)]
    log_losses = -(holdout_weights * np.log(np.maximum(probabilities, _MIN_PROBABILITY))).sum(axis=1)
    return np.column_stack([holdout_weights.sum(axis=1) - correct, log_losses])


def _compute_probabilities(tree: TreeArrays, strength: float, class_count: int) -> np.ndarray:
    nodes = tree.nodes
    prior_weight = strength * nodes["weight"][0] / nodes["rows"][0]
    result = np.zeros((len(nodes), class_count))
    result[np.repeat(np.arange(len(nodes)), nodes["values"]), tree.values["index"]] = tree.values["amount"]
    result[0] /= nodes["weight"][0]
    for level in get_level_slices(tree):
        result[level] += prior_weight * result[nodes["parent"][level]]
        result[level] /= nodes["weight"][level, None] + prior_weight
    return result


def _predict_classes(probabilities: np.ndarray) -> np.ndarray:
    return (probabilities >= probabilities.max(axis=1, keepdims=True) - _TIE_TOLERANCE).argmax(axis=1)
