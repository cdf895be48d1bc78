"""Pruning. Each method assigns every node a cost as a leaf, and keeps the subtree of minimum total leaf cost."""

import numpy as np
from scipy import special

from mlspark.numeric.jit import no_alloc_kernel
from mlspark.tree.structures import VARIANCE, TreeArrays
from mlspark.tree.tree_ops import collapse_nodes, compute_gains

# The cost-complexity penalties per leaf that are evaluated, as fractions of the root's loss.
RELATIVE_ALPHAS = np.append(2.0 ** -np.arange(0, 27, 1 / 3), 0.0)

# A split must reduce a node's cost by more than this fraction, which exceeds the rounding error.
_COST_TOLERANCE = 1e-9
# As in the split search: a gain may be below `min_gain` by this fraction of the node's loss.
_GAIN_TOLERANCE = 1e-10
# C4.5 keeps a subtree only if it reduces the estimated error count by this much.
_MIN_ERROR_REDUCTION = 0.1


def prune_tree(
    tree: TreeArrays, costs: np.ndarray, leaf_penalty: float = 0.0, min_reduction: float = 0.0
) -> TreeArrays:
    """Return the smallest subtree that minimises the sum of `costs` plus `leaf_penalty` over its leaves."""
    return collapse_nodes(
        tree, _Pruner(tree, costs, np.empty((len(costs), 0))).find_subtree(leaf_penalty, min_reduction)[0]
    )


def find_splits_within_limits(tree: TreeArrays, max_depth: int, min_gain: float) -> np.ndarray:
    """Return the mask of the splits that growth under these limits makes, without the subtrees of zero gain."""
    nodes = tree.nodes.copy()
    has_gain = compute_gains(tree) >= min_gain * nodes["weight"] - _GAIN_TOLERANCE * nodes["loss"]
    nodes["children"] *= (nodes["depth"] < max_depth) & has_gain
    return _Pruner(tree._replace(nodes=nodes), nodes["loss"], np.empty((len(nodes), 0))).find_subtree(0.0, 0.0)[0]


def compute_pruning_curve(tree: TreeArrays, errors: np.ndarray) -> np.ndarray:
    """Return a row for each of `RELATIVE_ALPHAS`: the leaf count, and the leaves' sum of each column of `errors`."""
    pruner = _Pruner(tree, tree.nodes["loss"], errors)
    return np.array([pruner.find_subtree(alpha * tree.nodes["loss"][0], 0.0)[1] for alpha in RELATIVE_ALPHAS])


def select_alpha_index(errors: np.ndarray, tie_breakers: np.ndarray, tolerance: float) -> int:
    """Return the index of the lowest of `tie_breakers` among those within `tolerance` of the lowest of `errors`.

    A remaining tie goes to the middle of the first run of tied indices.
    """
    is_close = errors <= errors.min() + tolerance + _COST_TOLERANCE * errors.max()
    is_lowest = is_close & (tie_breakers <= tie_breakers[is_close].min() + _COST_TOLERANCE * tie_breakers.max())
    is_lowest = np.append(is_lowest, False)
    first = int(is_lowest.argmax())
    return first + (int(is_lowest[first:].argmin()) - 1) // 2


def prune_pessimistic(tree: TreeArrays, criterion: int, confidence: float) -> TreeArrays:
    """Prune by the upper confidence limit of each node's error, which is exceeded with probability `confidence`."""
    nodes = tree.nodes
    row_counts = nodes["rows"].astype(np.float64)
    if criterion >= VARIANCE:
        # The upper limit of the residual variance, inflated by the estimation error of the fitted parameters.
        parameter_counts = np.maximum(nodes["values"], 1)
        dof = np.maximum(row_counts - parameter_counts, 1)
        rates = nodes["loss"] / nodes["weight"] * (row_counts + parameter_counts) / special.chdtri(dof, 1 - confidence)
        # A node with no residual degrees of freedom takes its parent's rate.
        return prune_tree(
            tree, nodes["weight"] * np.where(row_counts > parameter_counts, rates, rates[nodes["parent"]])
        )
    node_indices = np.repeat(np.arange(len(nodes)), nodes["values"])
    majority_weights = np.zeros(len(nodes))
    np.maximum.at(majority_weights, node_indices, tree.values["amount"])
    error_counts = row_counts * np.maximum(1 - majority_weights / nodes["weight"], 0)
    rates = special.betaincinv(error_counts + 1, row_counts - error_counts, 1 - confidence)
    return prune_tree(
        tree, nodes["weight"] * rates, min_reduction=_MIN_ERROR_REDUCTION * nodes["weight"][0] / row_counts[0]
    )


def merge_same_class_leaves(tree: TreeArrays) -> TreeArrays:
    """Remove the splits under which every leaf predicts the same class."""
    nodes = tree.nodes
    is_split = np.zeros(len(nodes), np.bool_)
    marked = np.unique(nodes["parent"][1:][nodes["prediction"][1:] != nodes["prediction"][nodes["parent"][1:]]])
    while len(marked):
        is_split[marked] = True
        parents = np.unique(nodes["parent"][marked[marked > 0]])
        marked = parents[~is_split[parents]]
    return collapse_nodes(tree, is_split)


class _Pruner:
    def __init__(self, tree: TreeArrays, costs: np.ndarray, errors: np.ndarray) -> None:
        fields = (tree.nodes["parent"], tree.nodes["children"] > 0, costs, errors)
        self._arrays = tuple(map(np.ascontiguousarray, fields))

    def find_subtree(self, leaf_penalty: float, min_reduction: float) -> tuple[np.ndarray, np.ndarray]:
        """Return the mask of nodes that stay split, and the subtree's leaf count followed by its error sums."""
        parents, is_split, costs, errors = self._arrays
        is_split, totals = is_split.copy(), np.zeros((len(parents), 2 + errors.shape[1]))
        _prune_bottom_up(parents, costs, errors, float(leaf_penalty), float(min_reduction), is_split, totals)
        return is_split, totals[0, 1:].copy()


@no_alloc_kernel
def _prune_bottom_up(
    parents: np.ndarray,
    costs: np.ndarray,
    errors: np.ndarray,
    leaf_penalty: float,
    min_reduction: float,
    is_split: np.ndarray,
    totals: np.ndarray,
) -> None:
    """Fill `totals` (nodes, 2 + k) with the cost, leaf count and `errors` (nodes, k) of each node's best subtree.

    `parents` is int32, `is_split` bool and `costs` float64, each (nodes,). Children must follow their parent.
    """
    for node in range(len(parents) - 1, -1, -1):
        leaf_cost = costs[node] + leaf_penalty
        if not is_split[node] or totals[node, 0] >= leaf_cost - min_reduction - _COST_TOLERANCE * costs[node]:
            is_split[node] = False
            totals[node, 0], totals[node, 1] = leaf_cost, 1.0
            for column in range(errors.shape[1]):
                totals[node, 2 + column] = errors[node, column]
        if node:
            for column in range(totals.shape[1]):
                totals[parents[node], column] += totals[node, column]
