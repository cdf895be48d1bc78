"""Grows and prunes a tree for each of several configurations, on one copy of the binned rows.

A split does not depend on the limits that only stop growth. Trials that differ only in those, or in their pruning, are
therefore subtrees of one tree, which is grown once under the loosest limits and scored once on each held-out fold.
"""

from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlspark.engine.blocks import Blocks
from mlspark.tree import pruning
from mlspark.tree.growing import holdout
from mlspark.tree.growing.config import TreeTrainingConfig
from mlspark.tree.growing.grower import TreeGrower
from mlspark.tree.linear_leaves.bounds import compute_bounds
from mlspark.tree.prediction.fitted import PrunedTree
from mlspark.tree.smoothing import SMOOTHING_STRENGTHS, compute_smoothed_errors, smooth_tree
from mlspark.tree.structures import LINEAR, VARIANCE, BinnedRows, GrowerConfig, TreeArrays
from mlspark.tree.tree_ops import collapse_nodes, list_retained_nodes

# Up to this many rows x features, every fold is held out in turn.
_MAX_CROSS_VALIDATION_ELEMENTS = 2_000_000


class Trial(NamedTuple):
    config: TreeTrainingConfig
    grower_config: GrowerConfig

    @property
    def growth_key(self) -> Hashable:
        """A key that is equal for trials whose trees are subtrees of one tree."""
        config = self.grower_config
        # The search for a linear split looks ahead, except at the last level.
        max_depth = config.max_depth if config.criterion == LINEAR else 0
        min_gain = 0.0 if self.has_recoverable_gains else config.min_gain
        fields = config._replace(max_depth=max_depth, min_gain=min_gain)
        arrays_as_bytes = (value.tobytes() if isinstance(value, np.ndarray) else value for value in fields)
        return *arrays_as_bytes, self.config.max_histogram_bytes, self.config.extrapolate

    @property
    def has_recoverable_gains(self) -> bool:
        """Whether `min_gain` only rejects the best split, by a gain that follows from the losses of the nodes."""
        config = self.grower_config
        is_penalized = config.penalize_categories and config.is_categorical.any()
        return not (config.criterion == LINEAR or config.gain_ratio or is_penalized)

    @property
    def smoothing_candidates(self) -> tuple[float, ...]:
        """The strengths whose log loss is validated. Empty if the metric is the error."""
        config = self.config
        if config.prune != "cost-complexity" or config.prune_metric != "log-loss":
            return ()
        return SMOOTHING_STRENGTHS if config.smoothing is None else (config.smoothing,)

    def find_splits(self, tree: TreeArrays) -> np.ndarray:
        """Return the mask of the splits that this trial retains of `tree`, which was grown under looser limits."""
        min_gain = self.grower_config.min_gain * self.has_recoverable_gains
        return pruning.find_splits_within_limits(tree, self.grower_config.max_depth, min_gain)


class _FoldResult(NamedTuple):
    # The result of `compute_pruning_curve`.
    curve: np.ndarray
    root_loss: float
    mean_row_weight: float


class _Selection(NamedTuple):
    """The result of validation. `penalties` and the mean fold's `columns` have an entry per relative alpha."""

    alpha_index: int
    smoothing: float | None
    penalties: np.ndarray
    leaf_counts: np.ndarray
    columns: dict[str, np.ndarray]

    @property
    def penalty(self) -> float:
        return float(self.penalties[self.alpha_index])


def grow_and_prune(
    blocks: Blocks[BinnedRows], row_count: int, row_bytes: int, trials: Sequence[Trial]
) -> list[PrunedTree]:
    groups: defaultdict[Hashable, dict[int, Trial]] = defaultdict(dict)
    for index, trial in enumerate(trials):
        groups[trial.growth_key][index] = trial
    results: dict[int, PrunedTree] = {}
    for group in groups.values():
        grower = TreeGrower(blocks, row_count, row_bytes, trials[min(group)].config.max_histogram_bytes)
        results |= _fit_group(blocks, grower, row_count, group)
    return [results[index] for index in range(len(trials))]


def _fit_group(
    blocks: Blocks[BinnedRows], grower: TreeGrower, row_count: int, trials: dict[int, Trial]
) -> dict[int, PrunedTree]:
    """Fit `trials`, which have the same growth key. Only one grown tree is held at a time."""
    results: dict[int, PrunedTree] = {}
    fold_results: defaultdict[int, list[_FoldResult]] = defaultdict(list)
    fold_counts = {index: _count_holdout_folds(trial, row_count) for index, trial in trials.items()}
    for fold in range(max(fold_counts.values())):
        active = {index: trial for index, trial in trials.items() if fold < fold_counts[index]}
        tree = _grow_loosest(grower, list(active.values()), fold)
        get_errors = cache(partial(_compute_node_errors, blocks, tree, fold, active[min(active)]))
        for index, trial in active.items():
            is_split = trial.find_splits(tree)
            subtree, root = collapse_nodes(tree, is_split), tree.nodes[0]
            errors = get_errors(trial.smoothing_candidates)[list_retained_nodes(tree, is_split)]
            if trial.config.prune == "reduced-error":
                results[index] = _finish_tree(blocks, trial, PrunedTree(pruning.prune_tree(subtree, errors[:, 0])), 0)
            else:
                curve = pruning.compute_pruning_curve(subtree, errors)
                fold_results[index].append(_FoldResult(curve, root["loss"], root["weight"] / root["rows"]))

    if remaining := {index: trial for index, trial in trials.items() if index not in results}:
        selections = {index: _select_pruning(trials[index], folds) for index, folds in fold_results.items()}
        # A node whose loss is below the penalty of one more leaf would be pruned anyway.
        min_loss = min(selections[index].penalty if index in selections else 0.0 for index in remaining)
        tree = _grow_loosest(grower, list(remaining.values()), min_loss=min_loss)
        for index, trial in remaining.items():
            pruned = _prune_final(collapse_nodes(tree, trial.find_splits(tree)), trial.config, selections.get(index))
            results[index] = _finish_tree(blocks, trial, pruned)
    return results


def _count_holdout_folds(trial: Trial, row_count: int) -> int:
    config, grower_config = trial
    if not config.has_holdout or config.prune == "reduced-error":
        return int(config.has_holdout)
    element_count = row_count * len(grower_config.is_categorical)
    element_count *= grower_config.stat_count if config.criterion == LINEAR else 1
    return config.fold_count if element_count <= _MAX_CROSS_VALIDATION_ELEMENTS else 1


def _grow_loosest(grower: TreeGrower, trials: list[Trial], holdout_fold: int = -1, min_loss: float = 0.0) -> TreeArrays:
    """Grow a tree that contains the tree of each of `trials`, and remove its subtrees of zero gain."""
    configs = [trial.grower_config for trial in trials]
    max_depth, min_gain = max(config.max_depth for config in configs), min(config.min_gain for config in configs)
    tree = grower.grow(configs[0]._replace(max_depth=max_depth, min_gain=min_gain, min_loss=min_loss), holdout_fold)
    return pruning.prune_tree(tree, tree.nodes["loss"])


def _compute_node_errors(
    blocks: Blocks[BinnedRows], tree: TreeArrays, fold: int, trial: Trial, strengths: tuple[float, ...]
) -> np.ndarray:
    """Return each node's held-out error and then its proper score, for each of `strengths` or without smoothing."""
    if not strengths:
        bounds = _compute_bounds(blocks, tree, trial.config, fold)
        return holdout.compute_errors(blocks, tree, fold, trial.config.criterion, bounds)
    totals = holdout.compute_class_totals(blocks, tree, fold, trial.grower_config.stat_count)
    return np.hstack([compute_smoothed_errors(tree, strength, totals) for strength in strengths])


def _compute_bounds(
    blocks: Blocks[BinnedRows], tree: TreeArrays, config: TreeTrainingConfig, holdout_fold: int
) -> np.ndarray | None:
    return compute_bounds(blocks, tree, holdout_fold) if config.criterion == LINEAR and not config.extrapolate else None


def _select_pruning(trial: Trial, folds: list[_FoldResult]) -> _Selection:
    config, strengths = trial.config, trial.smoothing_candidates
    curve, root_loss, row_weight = (np.mean(values, axis=0) for values in zip(*folds, strict=True))
    leaf_counts, errors, scores = curve[:, 0], curve[:, 1::2], curve[:, 2::2]
    # A fold's tree has fewer rows, and so less loss, than the final tree.
    penalties = pruning.RELATIVE_ALPHAS * root_loss * config.fold_count / (config.fold_count - 1)
    # The contribution of one row to the mean fold.
    unit = float(row_weight) / len(folds)
    # Half the standard error of the misclassification count.
    tolerance = 0.5 * np.sqrt(errors.min() * unit) if config.criterion < VARIANCE else 0.0
    if not strengths:
        index = pruning.select_alpha_index(errors[:, 0], scores[:, 0], tolerance)
        return _Selection(index, None, penalties, leaf_counts, {"error": errors[:, 0]})
    # With many classes, the log loss alone favours smoothing that overrules small but correct leaves.
    is_accurate = errors <= errors.min() + tolerance + 1e-9 * errors.max()
    eligible = np.where(is_accurate, scores, scores.max() + 2 * unit)
    # As in AIC, more leaves or smoothing must lower the total log loss by more than 1.
    index = pruning.select_alpha_index(eligible.min(axis=1), leaf_counts, unit)
    best = 0 if eligible[index, 0] <= eligible[index].min() + unit else int(eligible[index].argmin())
    columns = {"error": errors[:, best], "log_loss": scores[:, best]}
    return _Selection(index, strengths[best], penalties, leaf_counts, columns)


def _prune_final(tree: TreeArrays, config: TreeTrainingConfig, selection: _Selection | None) -> PrunedTree:
    """Prune a tree that was grown on all rows."""
    losses, weight = tree.nodes["loss"], float(tree.nodes["weight"][0])
    if selection:
        rates = {name: totals * config.fold_count / weight for name, totals in selection.columns.items()}
        curve = pa.table({"alpha": selection.penalties / weight, "leaves": selection.leaf_counts, **rates})
        tree = pruning.prune_tree(tree, losses, selection.penalty)
        return PrunedTree(tree, selection.penalty / weight, curve, selection.smoothing)
    if config.prune == "pessimistic":
        return PrunedTree(pruning.prune_pessimistic(tree, config.criterion, config.confidence))
    if config.alpha is not None:
        return PrunedTree(pruning.prune_tree(tree, losses, config.alpha * weight), config.alpha)
    return PrunedTree(tree)


def _finish_tree(blocks: Blocks[BinnedRows], trial: Trial, pruned: PrunedTree, holdout_fold: int = -1) -> PrunedTree:
    """Smooth or bound the predictions of `pruned`, which was grown without the rows of `holdout_fold`."""
    config, tree = trial.config, pruned.tree
    smoothing = config.smoothing if pruned.smoothing is None else pruned.smoothing
    if smoothing:
        tree = smooth_tree(tree, smoothing, trial.grower_config.stat_count)
    if config.merge_same_class:
        tree = pruning.merge_same_class_leaves(tree)
    return pruned._replace(tree=tree, smoothing=smoothing, bounds=_compute_bounds(blocks, tree, config, holdout_fold))
