"""The interval to which each node's linear model is clipped: the range of its training labels.

Without it, one outlying feature value gives an unbounded error, which also misleads the choice of the pruning.
"""

from collections.abc import Iterator
from functools import partial

import numpy as np

from mlspark.engine.blocks import Blocks
from mlspark.tree.prediction.traversal import find_leaf_indices
from mlspark.tree.structures import BinnedRows, TreeArrays
from mlspark.tree.tree_ops import reduce_subtrees

# A fit is exact if its root mean squared error is at most this fraction of the label range.
_EXACT_FIT_TOLERANCE = 1e-6


def compute_bounds(blocks: Blocks[BinnedRows], tree: TreeArrays, holdout_fold: int = -1) -> np.ndarray | None:
    """Return the (nodes, 2) minimum and maximum label of each node's rows outside `holdout_fold`.

    Return None if the root's model is exact: the label is then a linear function, which is safe to extrapolate.
    """
    extremes = blocks.map_partitions(partial(_compute_leaf_extremes, tree, holdout_fold)).reduce(np.maximum)
    assert extremes is not None
    nodes, extremes = tree.nodes, reduce_subtrees(tree, extremes, np.maximum)
    is_exact = (nodes["loss"][0] / nodes["weight"][0]) ** 0.5 <= _EXACT_FIT_TOLERANCE * extremes[0].sum()
    return None if is_exact else extremes * [-1, 1]


def _compute_leaf_extremes(tree: TreeArrays, holdout_fold: int, blocks: Iterator[BinnedRows]) -> Iterator[np.ndarray]:
    """Yield each leaf's negated minimum label and its maximum label, so that `np.maximum` merges both."""
    extremes = np.full((2, len(tree.nodes)), -np.inf)
    for rows in blocks:
        selected = rows.folds != holdout_fold if holdout_fold >= 0 else slice(None)
        leaves, labels = find_leaf_indices(tree, rows.bins)[selected], rows.labels[selected]
        np.maximum.at(extremes[0], leaves, -labels)
        np.maximum.at(extremes[1], leaves, labels)
    yield extremes.T.copy()
