"""The trainer of PCA and truncated SVD: it selects the component count and the tolerance, and runs the solver."""

from typing import NamedTuple

import numpy as np

from mlspark.engine.blocks import Blocks, add_values
from mlspark.engine.progress import report_warning
from mlspark.errors import InputError
from mlspark.linalg.svd import MAX_GRAM_FEATURE_COUNT, compute_truncated_svd
from mlspark.numeric.matrices import Matrix
from mlspark.numeric.moments import compute_moments, divide_or_zero
from mlspark.preprocessing.design import require_training_rows

# Limits on features × k: overall, and for passes to be cheap enough to converge to full precision.
_MAX_ELEMENT_COUNT = 2**25
_MAX_EXACT_ELEMENT_COUNT = 2**20
_INITIAL_COMPONENT_COUNT = 32


class DecompositionConfig(NamedTuple):
    # Exactly one of the first three is set.
    k: int | None = None
    variance_fraction: float | None = None
    max_k: int | None = None
    is_centered: bool = True
    tolerance: float | None = None
    seed: int = 0


class Decomposition(NamedTuple):
    # The right singular vectors (features, k) and the singular values (k,) of the rows minus `mean`.
    vectors: np.ndarray
    values: np.ndarray
    mean: np.ndarray
    sum_of_squares: float
    row_count: int


def train_decomposition(blocks: Blocks[Matrix], feature_count: int, config: DecompositionConfig) -> Decomposition:
    if config.k and config.k > feature_count:
        raise InputError(f"k is {config.k:,}, but there are only {feature_count:,} features.")
    with blocks.track_stage("pack the rows"):
        moments = require_training_rows(blocks.map(compute_moments).reduce(add_values))
    mean, max_rank = moments.mean * config.is_centered, min(feature_count, moments.row_count)
    sum_of_squares = float(moments.row_count * (moments.compute_variances() + (moments.mean - mean) ** 2).sum())
    with blocks.track_stage("decompose"):
        if config.variance_fraction:
            target = config.variance_fraction * sum_of_squares
            values, vectors = _find_fewest_components(blocks, mean, target, max_rank, config)
        else:
            values, vectors = _compute_svd(blocks, mean, config.k or min(config.max_k or max_rank, max_rank), config)
    return Decomposition(np.ascontiguousarray(vectors), values, mean, sum_of_squares, moments.row_count)


def _find_fewest_components(
    blocks: Blocks[Matrix], mean: np.ndarray, target: float, max_rank: int, config: DecompositionConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Return the fewest components whose squared singular values sum to at least `target`."""
    k = max_rank if len(mean) <= MAX_GRAM_FEATURE_COUNT else min(max_rank, _INITIAL_COMPONENT_COUNT)
    while True:
        values, vectors = _compute_svd(blocks, mean, k, config)
        required_count = int(np.searchsorted(np.cumsum(values**2), target * (1 - 1e-12))) + 1
        if required_count <= k or k == max_rank:
            return values[:required_count], vectors[:, :required_count]
        # The last singular value is an upper bound on all later ones.
        k = min(max_rank, max(2 * k, k + int(divide_or_zero(target - (values**2).sum(), values[-1] ** 2))))


def _compute_svd(
    blocks: Blocks[Matrix], mean: np.ndarray, k: int, config: DecompositionConfig
) -> tuple[np.ndarray, np.ndarray]:
    if len(mean) * k > _MAX_ELEMENT_COUNT:
        raise InputError(
            f"{k:,} components of {len(mean):,} features exceed the limit of {_MAX_ELEMENT_COUNT:,} elements: "
            "lower k or variance, or use fewer features."
        )
    tolerance = config.tolerance or (1e-9 if len(mean) * k <= _MAX_EXACT_ELEMENT_COUNT else 0.05)
    center = mean if mean.any() else None
    svd = compute_truncated_svd(blocks, len(mean), k, seed=config.seed, center=center, tolerance=tolerance)
    if not svd.converged:
        report_warning("The components did not converge to tol=%g in %d passes.", tolerance, svd.pass_count)
    return svd.values, svd.vectors
