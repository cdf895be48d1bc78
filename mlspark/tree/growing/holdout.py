"""Passes that measure the error of every node of a tree, as a leaf, on the rows of a held-out fold."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mlspark.engine.blocks import Blocks, add_values
from mlspark.tree.growing import tasks
from mlspark.tree.prediction.traversal import find_leaf_indices, predict_linear
from mlspark.tree.structures import BinnedRows, TreeArrays
from mlspark.tree.tree_ops import reduce_subtrees


def compute_errors(
    blocks: Blocks[BinnedRows], tree: TreeArrays, fold: int, criterion: int, bounds: np.ndarray | None
) -> np.ndarray:
    """Return the (nodes, 2) errors of `add_node_errors`, with linear models clipped to `bounds`, if any."""
    if bounds is None:
        task = partial(tasks.compute_holdout_errors, tree, fold, criterion)
    else:
        task = partial(_sum_clipped_errors, tree, fold, bounds)
    errors = blocks.map_partitions(task).reduce(add_values)
    assert errors is not None
    return errors


def compute_class_totals(blocks: Blocks[BinnedRows], tree: TreeArrays, fold: int, class_count: int) -> np.ndarray:
    """Return the (nodes, class_count) weights of the rows of `fold` that reach each node."""
    totals = blocks.map_partitions(partial(_sum_leaf_classes, tree, fold, class_count)).reduce(add_values)
    assert totals is not None
    return reduce_subtrees(tree, totals, np.add)


def _sum_leaf_classes(
    tree: TreeArrays, fold: int, class_count: int, blocks: Iterator[BinnedRows]
) -> Iterator[np.ndarray]:
    totals = np.zeros(len(tree.nodes) * class_count)
    for rows, leaves in _iter_fold(tree, fold, blocks):
        np.add.at(totals, leaves * class_count + rows.labels.astype(np.int64), rows.weights)
    yield totals.reshape(-1, class_count)


def _sum_clipped_errors(
    tree: TreeArrays, fold: int, bounds: np.ndarray, blocks: Iterator[BinnedRows]
) -> Iterator[np.ndarray]:
    errors = np.zeros(len(tree.nodes))
    for rows, nodes in _iter_fold(tree, fold, blocks):
        while len(nodes):
            predictions = np.empty(len(nodes))
            predict_linear(tree, nodes, rows.terms, predictions)
            np.add.at(errors, nodes, rows.weights * (rows.labels - predictions.clip(*bounds[nodes].T)) ** 2)
            below_root = np.flatnonzero(nodes)
            rows, nodes = rows.take(below_root), tree.nodes["parent"][nodes[below_root]]
    yield np.column_stack([errors, errors])


def _iter_fold(tree: TreeArrays, fold: int, blocks: Iterator[BinnedRows]) -> Iterator[tuple[BinnedRows, np.ndarray]]:
    """Yield each block's rows of `fold`, with explicit weights, and their leaves."""
    for block in blocks:
        rows = block.take(np.flatnonzero(block.folds == fold))
        weights = rows.weights if len(rows.weights) else np.ones(len(rows.labels))
        yield rows._replace(weights=weights), find_leaf_indices(tree, rows.bins)
