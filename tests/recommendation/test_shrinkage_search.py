"""The search for `shrinkage`, on `LocalBlocks`."""

import math

import numpy as np
import pyarrow as pa
import pytest

from mlspark.engine.local_blocks import LocalBlocks
from mlspark.recommendation.als import shrinkage_search
from mlspark.recommendation.als.shrinkage_search import (
    draw_validation_sample,
    explore_candidates,
    score_vectors,
    search_shrinkage,
)
from mlspark.recommendation.als.tasks import AlsObjective
from mlspark.recommendation.data import rating_matrix
from mlspark.recommendation.data.rating_matrix import MatrixConfig, build_rating_matrix
from mlspark.recommendation.data.ratings import RatingBatch
from tests.recommendation import reference

RATINGS = reference.generate_ratings(600, 60)


def draw_sample(ratings, implicit, partition_count=1, seed=0):
    """Return the sample, and an objective of rank 4. The rows are in a different order for each `partition_count`."""
    users, items = np.random.default_rng(partition_count).permutation(np.argwhere(~np.isnan(ratings))).T
    batches = [
        RatingBatch.from_columns(pa.array(users[rows]), pa.array(items[rows]), ratings[users, items][rows])
        for rows in np.array_split(np.arange(len(users)), partition_count)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rating_matrix, "_RATINGS_PER_PARTITION", len(users) // partition_count + 1)
        with build_rating_matrix(LocalBlocks.from_values(batches), pa.int64(), MatrixConfig("sum", implicit)) as matrix:
            return draw_validation_sample(matrix, seed), AlsObjective(matrix.stats, 4, not implicit, False, 1.0, 0, 7.0)


@pytest.mark.parametrize("minimum", [1.25, 3.5, 5, 28, 900])
def test_exploration_finds_the_minimum_in_few_evaluations(minimum):
    losses = explore_candidates(lambda candidate: abs(math.log(candidate / minimum)))
    assert min(losses, key=losses.get) == pytest.approx(minimum, rel=0.02)
    assert len(losses) <= 7 + abs(math.log2(minimum / 5))


def test_exploration_ends_on_flat_and_monotone_losses():
    assert len(explore_candidates(lambda _: 0)) == 6
    assert max(explore_candidates(lambda candidate: -candidate)) < 2e5
    assert min(explore_candidates(lambda candidate: candidate)) > 0.5


@pytest.mark.parametrize("implicit", [False, True])
def test_score_equals_the_dense_reference(implicit):
    sample, objective = draw_sample(RATINGS, implicit)
    training, validation = sample.training.toarray(), sample.validation.toarray()
    assert not (training * validation).any()
    assert (training + validation).sum(dtype=float) == pytest.approx(np.nansum(RATINGS))
    users, items = (np.random.default_rng(count).normal(size=(count, 4)).astype(np.float32) for count in RATINGS.shape)
    scores, is_held_out = users @ items.T, validation > 0
    if implicit:
        lists, discounts = np.argsort(np.where(training, np.inf, -scores))[:, :20], 1 / np.log2(np.arange(2, 22))
        rows = np.flatnonzero(is_held_out.any(axis=1))
        expected = np.mean(
            [is_held_out[row, lists[row]] @ discounts / discounts[: is_held_out[row].sum()].sum() for row in rows]
        )
    else:
        expected = np.sqrt(np.mean((validation - objective.mean - scores)[is_held_out] ** 2))
    assert score_vectors(sample, objective, users, items) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("implicit", [False, True])
def test_sample_is_bounded_and_the_choice_is_independent_of_partitioning(implicit, monkeypatch):
    monkeypatch.setattr(shrinkage_search, "_MAX_RATING_COUNT", 4000)
    monkeypatch.setattr(shrinkage_search, "_MAX_ITEM_COUNT", 50)
    sample, objective = draw_sample(RATINGS, implicit)
    assert (sample.stride, sample.training.shape) == (3, (200, 50))
    shrinkage, trials = search_shrinkage(sample, objective, 0)
    best = (max if implicit else min)(trials, key=lambda trial: trial.score)
    assert shrinkage == pytest.approx(best.shrinkage / 3**0.25, abs=0.005)
    assert search_shrinkage(*draw_sample(RATINGS, implicit, 7), 0) == (shrinkage, trials)
    assert (draw_sample(RATINGS, implicit, seed=1)[0].validation != sample.validation).nnz


def test_noise_gets_more_shrinkage_than_low_rank_ratings():
    random = np.random.default_rng(0)
    low_rank = random.normal(size=(600, 3)) @ random.normal(size=(3, 60)) + 0 * RATINGS
    low_rank_choice, noise_choice = (search_shrinkage(*draw_sample(part, False), 0)[0] for part in (low_rank, RATINGS))
    assert low_rank_choice < 2 < 5 < noise_choice


def test_small_input_keeps_the_configured_shrinkage():
    assert search_shrinkage(*draw_sample(RATINGS[:40], True), 0) == (7.0, [])
