"""The choice of `shrinkage` by its score on held-out ratings. It runs on the driver, on a bounded sample of users.

User and item indices do not depend on the partitioning, so neither do the sample, its split and the choice.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from mlspark.distance.top_k import sort_top_k
from mlspark.evaluation.ranking import RankingTotals
from mlspark.numeric.hashing import mix_bits, to_unit_interval
from mlspark.numeric.matrices import filter_entries
from mlspark.recommendation.als.tasks import COARSE_TOLERANCE, AlsObjective, sample_users
from mlspark.recommendation.data.csr import Csr, expand_row_indices, unpack_csr
from mlspark.recommendation.data.indexed_rows import IndexedRows
from mlspark.recommendation.data.rating_matrix import RatingMatrix
from mlspark.recommendation.factorization.factors import ITEMS, USERS, compute_paired_dots
from mlspark.recommendation.factorization.top_k import find_top_k_dot_products

# The sample has the most frequent items, and about this many ratings and users at most.
_MAX_ITEM_COUNT, _MAX_RATING_COUNT, _MAX_USER_COUNT = 20_000, 250_000, 20_000
_VALIDATION_FRACTION = 0.2
# With fewer validation ratings, the differences between scores are noise.
_MIN_VALIDATION_COUNT = 500
_MAX_RANKED_USER_COUNT, _LIST_LENGTH = 3000, 20
_ITERATION_COUNT = 5
_FIRST_CANDIDATE, _MIN_CANDIDATE, _MAX_CANDIDATE = 5.0, 1.0, 1e5
# Fewer users need more shrinkage, and too much costs more than too little. The exponent is empirical.
_SAMPLING_EXPONENT = 0.25


class ValidationSample(NamedTuple):
    """The strengths of one user in `stride`, split into two matrices of equal shape."""

    training: Csr
    validation: Csr
    stride: int


class ShrinkageTrial(NamedTuple):
    shrinkage: float
    # On the validation ratings: NDCG for implicit feedback, else RMSE.
    score: float


def draw_validation_sample(matrix: RatingMatrix, seed: int) -> ValidationSample:
    stats, counts = matrix.stats, matrix.catalog.counts[:_MAX_ITEM_COUNT]
    stride = math.ceil(max(counts.sum() / _MAX_RATING_COUNT, stats.user_count / _MAX_USER_COUNT))
    users = IndexedRows.concat(matrix.get_user_rows().map(partial(sample_users, stride, len(counts))).collect())
    ratings = stats.compute_strengths(users.rows)
    pair_keys = expand_row_indices(ratings).astype(np.int64) * len(counts) + ratings.indices
    hashes = mix_bits(mix_bits(pair_keys.view(np.uint64)) ^ np.uint64(seed % 2**64))
    is_held_out = to_unit_interval(hashes) < _VALIDATION_FRACTION
    is_scored = is_held_out & (ratings.data > 0) if stats.implicit else is_held_out
    return ValidationSample(filter_entries(ratings, ~is_held_out), filter_entries(ratings, is_scored), stride)


def search_shrinkage(
    sample: ValidationSample, objective: AlsObjective, seed: int
) -> tuple[float, list[ShrinkageTrial]]:
    """Return the shrinkage for all users, and the trials. If `sample` is too small, return that of `objective`."""
    if sample.validation.nnz < _MIN_VALIDATION_COUNT:
        return objective.shrinkage, []
    ratings, sign = (sample.training, sample.training.T.tocsr()), -1 if objective.stats.implicit else 1

    def compute_loss(shrinkage: float) -> float:
        candidate = objective._replace(shrinkage=shrinkage)
        return sign * score_vectors(sample, candidate, *_fit_vectors(ratings, candidate, seed))

    losses = {shrinkage: loss for shrinkage, loss in explore_candidates(compute_loss).items() if math.isfinite(loss)}
    if not losses:
        return objective.shrinkage, []
    best = min(losses, key=losses.__getitem__)
    trials = [ShrinkageTrial(shrinkage, sign * loss) for shrinkage, loss in sorted(losses.items())]
    return round(best / sample.stride**_SAMPLING_EXPONENT, 2), trials


def explore_candidates(compute_loss: Callable[[float], float]) -> dict[float, float]:
    """Bracket the minimum by factors of 2, and refine it by factors of √2. Return each evaluated candidate's loss."""
    losses: dict[float, float] = {}

    def evaluate_candidate(candidate: float) -> float:
        """Return the best candidate so far. A tie goes to the earlier one."""
        losses[candidate] = compute_loss(candidate)
        return min(losses, key=losses.__getitem__)

    best = candidate = evaluate_candidate(_FIRST_CANDIDATE)
    # The loss is flat and noisy below its minimum, so one step without improvement does not end the ascent.
    while (candidate := 2 * candidate) <= min(4 * best, _MAX_CANDIDATE):
        best = evaluate_candidate(candidate)
    while best == min(losses) and best / 2 >= _MIN_CANDIDATE:
        best = evaluate_candidate(best / 2)
    for factor in (math.sqrt(0.5), math.sqrt(2)):
        evaluate_candidate(round(best * factor, 1))
    return losses


def score_vectors(sample: ValidationSample, objective: AlsObjective, users: np.ndarray, items: np.ndarray) -> float:
    """Return the validation NDCG of lists without the training items, or for explicit ratings the RMSE."""
    training, validation, _ = sample
    if not objective.stats.implicit:
        predicted = compute_paired_dots(users, expand_row_indices(validation), items, unpack_csr(validation).columns)
        return math.sqrt(np.square(validation.data - objective.mean - predicted, dtype=np.float64).mean())
    rows = np.flatnonzero((np.diff(validation.indptr) > 0) & (np.diff(training.indptr) > 0))[:_MAX_RANKED_USER_COUNT]
    targets = IndexedRows(np.arange(len(items), dtype=np.int32), items)
    lists = sort_top_k(find_top_k_dot_products(users[rows], targets, _LIST_LENGTH, training[rows]))
    metrics = RankingTotals.from_predictions(lists.ids, validation[rows], _LIST_LENGTH).metrics(len(items))
    return metrics.get("ndcg", math.nan)


def _fit_vectors(ratings: tuple[Csr, Csr], objective: AlsObjective, seed: int) -> list[np.ndarray]:
    """Return the user and the item vectors. `ratings` has the matrix by user and by item."""
    user_count, item_count = ratings[USERS].shape
    vectors = [
        objective.initialize_users(np.arange(user_count), seed),
        objective.create_zero_vectors(ITEMS, item_count),
    ]
    for side in (ITEMS, USERS) * _ITERATION_COUNT:
        problem = objective.build_problem(side, objective.compute_gram(vectors[1 - side]))
        objective.solve(problem, ratings[side], vectors[1 - side], vectors[side], COARSE_TOLERANCE)
    return vectors
