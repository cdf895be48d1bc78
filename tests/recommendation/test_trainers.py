"""The trainers on `LocalBlocks`, against the dense reference and without a JVM."""

import numpy as np
import pyarrow as pa
import pytest

from mlspark.engine.local_blocks import LocalBlocks
from mlspark.numeric.row_selection import concat_rows
from mlspark.recommendation.als import warm_start
from mlspark.recommendation.als.tasks import AlsObjective
from mlspark.recommendation.als.trainer import AlsConfig, train_als
from mlspark.recommendation.als.warm_start import InitialItems
from mlspark.recommendation.data import rating_matrix
from mlspark.recommendation.data.indexed_rows import IndexedRows
from mlspark.recommendation.data.rating_matrix import MatrixConfig, build_rating_matrix
from mlspark.recommendation.data.ratings import RatingBatch
from mlspark.recommendation.factorization.trainer import SvdRecommenderConfig, train_svd
from mlspark.recommendation.knn.trainer import NeighborConfig, train_item_cf, train_user_cf
from tests.recommendation import reference

RATINGS = reference.generate_ratings()
BROADCAST_LIMITS = [0, 2**30]


@pytest.fixture(params=[1, 5], ids=lambda count: f"{count} partitions")
def matrix(request):
    users, items = np.nonzero(~np.isnan(RATINGS))
    batches = [
        RatingBatch.from_columns(pa.array(users[rows]), pa.array(items[rows]), RATINGS[users, items][rows])
        for rows in np.array_split(np.arange(len(users)), 3)
    ]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(rating_matrix, "_RATINGS_PER_PARTITION", len(users) // request.param + 1)
        with build_rating_matrix(LocalBlocks.from_values(batches), pa.int64(), MatrixConfig("mean", False)) as result:
            assert result.users.partition_count == request.param
            yield result


def collect_user_vectors(users):
    state = concat_rows(users.collect())
    return state.vectors[np.argsort(state.ids.to_numpy())]


def collect_item_vectors(matrix, items):
    return IndexedRows.concat(items.collect()).rows[np.argsort(matrix.catalog.ids.to_numpy())]


@pytest.mark.parametrize("broadcast_limit", BROADCAST_LIMITS)
def test_als_users_solve_their_least_squares_problems(matrix, broadcast_limit):
    objective, reported = AlsObjective(matrix.stats, 3, False, False, 1.0, 0.1, 0.0), []
    with train_als(matrix, AlsConfig(objective, 4, 2, 0, broadcast_limit), reported.append) as (users, items, errors):
        user_vectors, item_vectors = collect_user_vectors(users), collect_item_vectors(matrix, items)
    expected = [np.linalg.lstsq(*reference.build_least_squares(row, item_vectors, reg=0.1))[0] for row in RATINGS]
    np.testing.assert_allclose(user_vectors, expected, atol=1e-2)
    assert errors[-1] == pytest.approx(np.sqrt(np.nanmean((user_vectors @ item_vectors.T - RATINGS) ** 2)), rel=1e-4)
    assert errors[-1] < errors[0]
    assert reported == errors


@pytest.mark.parametrize("broadcast_limit", BROADCAST_LIMITS)
@pytest.mark.parametrize("implicit", [False, True])
def test_als_warm_start_equals_dense_alternation(matrix, broadcast_limit, implicit, monkeypatch):
    def solve_rows(ratings, fixed):
        problems = (reference.build_least_squares(row, fixed, reg=0.1, implicit=implicit) for row in ratings)
        return np.array([np.linalg.lstsq(*problem)[0] for problem in problems])

    monkeypatch.setattr(warm_start, "_NOISE_SCALE", 0)
    # Items 0 to 2 are new, and 25 to 27 have vanished.
    ids = np.random.default_rng(0).permutation(np.arange(3, 28))
    vectors = np.random.default_rng(1).normal(size=(28, 3)).astype(np.float32)
    vectors[:3] = 0
    chunks = [IndexedRows(indices, vectors[ids[indices]]) for indices in np.array_split(np.arange(25), 2)]
    initial_items = InitialItems.from_ids(LocalBlocks.from_values(chunks), pa.array(ids, pa.int32()), matrix.catalog)
    assert initial_items.count_known_ratings(matrix.catalog) == (~np.isnan(RATINGS[:, 3:])).sum()
    matrix = matrix._replace(stats=matrix.stats._replace(implicit=implicit))
    config = AlsConfig(AlsObjective(matrix.stats, 3, False, False, 1.0, 0.1, 0.0), 1, 1, 0, broadcast_limit)
    with train_als(matrix, config._replace(initial_items=initial_items), [].append) as (users, items, _):
        user_vectors, item_vectors = collect_user_vectors(users), collect_item_vectors(matrix, items)
    expected_items = solve_rows(RATINGS.T, solve_rows(RATINGS, vectors[:25]))
    np.testing.assert_allclose(item_vectors, expected_items, atol=5e-3)
    np.testing.assert_allclose(user_vectors, solve_rows(RATINGS, expected_items), atol=5e-3)


def test_als_warm_start_fits_items_that_are_all_new(matrix):
    chunks = LocalBlocks.from_values([IndexedRows(np.arange(1), np.ones((1, 3), np.float32))])
    objective = AlsObjective(matrix.stats, 3, False, False, 1.0, 0.1, 0.0)
    config = AlsConfig(objective, 3, 2, 0, 2**30, InitialItems.from_ids(chunks, pa.array([99]), matrix.catalog))
    with train_als(matrix, config, [].append) as (_, _, errors):
        assert errors[-1] < np.nanstd(RATINGS)


def test_svd_equals_lapack(matrix):
    left, expected_values, right = np.linalg.svd(np.nan_to_num(RATINGS))
    with train_svd(matrix, SvdRecommenderConfig(4, 12, False, 0)) as (users, items, values):
        product = collect_user_vectors(users) @ collect_item_vectors(matrix, items).T
    assert values == pytest.approx(expected_values[:4], rel=1e-5)
    np.testing.assert_allclose(product, left[:, :4] * expected_values[:4] @ right[:4], atol=1e-4)


@pytest.mark.parametrize("broadcast_limit", BROADCAST_LIMITS)
def test_neighbors_equal_the_dense_reference(matrix, broadcast_limit):
    config = NeighborConfig("cosine", 5.0, 6, broadcast_limit)
    with train_item_cf(matrix, config) as items:
        actual = collect_item_vectors(matrix, items).toarray()[:, np.argsort(matrix.catalog.ids.to_numpy())]
    np.testing.assert_allclose(actual, reference.find_neighbors(RATINGS.T, 6), atol=1e-6)
    with train_user_cf(matrix, config) as users:
        state = concat_rows(users.collect())
    order = np.argsort(state.ids.to_numpy())
    actual = state.vectors.toarray()[order][:, state.indices[order]]
    np.testing.assert_allclose(actual, reference.find_neighbors(RATINGS, 6), atol=1e-6)
