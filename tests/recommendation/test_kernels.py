"""CSR construction, the solvers and both top-k searches, against brute force and without Spark."""

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from scipy.optimize import nnls

from mlspark.distance.top_k import sort_top_k
from mlspark.numeric.row_selection import concat_rows
from mlspark.recommendation.als.tasks import EXACT_TOLERANCE, AlsObjective
from mlspark.recommendation.data.csr import convert_top_k_to_csr, encode_one_hot
from mlspark.recommendation.data.csr_builder import REPEAT_RULES, build_merged_csr
from mlspark.recommendation.data.indexed_rows import IndexedRows, split_rows
from mlspark.recommendation.data.parsing import parse_numbers, parse_times
from mlspark.recommendation.data.rating_stats import RatingStats
from mlspark.recommendation.factorization.factors import ITEMS, USERS
from mlspark.recommendation.factorization.top_k import find_top_k_dot_products
from mlspark.recommendation.knn.similarity import SIMILARITIES, SimilarityMeasure, TargetIndex, find_most_similar
from tests.recommendation import reference


@given(st.lists(st.tuples(st.integers(0, 4), st.integers(0, 5), st.integers(-3, 3))), st.sampled_from(REPEAT_RULES))
def test_csr_builder_merges_duplicates_and_keeps_zeros(entries, repeat_rule):
    values_by_entry = {}
    for row, column, value in entries:
        values_by_entry.setdefault((row, column), []).append(value)
    merge = {"mean": np.mean, "sum": sum, "max": max, "last": lambda values: values[-1]}[repeat_rule]
    rows, columns, values = np.array(entries, np.int32).reshape(-1, 3).T.copy()
    matrix = build_merged_csr(rows, columns, values.astype(np.float32), (5, 6), repeat_rule).tocoo()
    assert list(zip(matrix.row, matrix.col, strict=True)) == sorted(values_by_entry)
    assert matrix.data.tolist() == pytest.approx([merge(values_by_entry[entry]) for entry in sorted(values_by_entry)])


def test_split_rows_gives_bounded_chunks_that_concatenate_to_the_input():
    rows = IndexedRows(
        np.arange(5000, dtype=np.int32), sparse.random_array((5000, 9), density=0.3, format="csr", rng=0)
    )
    chunks = list(split_rows(rows, extra_row_bytes=8192))
    assert [len(chunk.indices) for chunk in chunks] == pytest.approx([1000] * 5, abs=3)
    assert (concat_rows(chunks).rows != rows.rows).nnz == 0


def test_ratings_and_times_are_parsed_from_strings():
    np.testing.assert_equal(parse_numbers(pa.array([" 4.5", "-1e1", "good", "", None])), [4.5, -10, *[np.nan] * 3])
    time_strings = [
        "2026-03-09",
        "2026/3/9 0:01",
        "2026-03-09T00:02:00.5Z",
        "2026-03-09 00:03:00",
        "09/03/2026",
        "soon",
    ]
    times = parse_times(pa.array(time_strings))
    np.testing.assert_equal(times - times[0], [0, 60, 120.5, 180, np.nan, np.nan])


def solve_side(objective, side, ratings, fixed):
    padded = np.pad(fixed, ((0, 0), (0, objective.padded_size - fixed.shape[1]))).astype(np.float32)
    vectors = objective.create_zero_vectors(side, len(ratings))
    objective.solve(
        objective.build_problem(side, objective.compute_gram(padded)),
        reference.convert_to_csr(ratings),
        padded,
        vectors,
        EXACT_TOLERANCE,
    )
    assert not vectors[:, objective.vector_size :].any()
    return vectors[:, : objective.vector_size]


@pytest.mark.parametrize("nonnegative", [False, True])
@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize(("rank", "item_count"), [(1, 25), (16, 25), (37, 3200)])
def test_rows_solve_the_mllib_least_squares_problem(rank, item_count, implicit, nonnegative):
    ratings = reference.generate_ratings(6, item_count, min_rating=-2)
    fixed = np.random.default_rng(1).normal(size=(item_count, rank)) / np.sqrt(rank)
    objective = AlsObjective(
        RatingStats(implicit, 6, 0, 3.0, 1.0, -2.0, 5.0, 0.0), rank, False, nonnegative, 2.0, 0.1, 0.0
    )
    problems = (reference.build_least_squares(row, fixed, reg=0.1, implicit=implicit, alpha=2) for row in ratings)
    expected = [(nnls if nonnegative else np.linalg.lstsq)(*problem)[0] for problem in problems]
    np.testing.assert_allclose(solve_side(objective, USERS, ratings, fixed), expected, atol=2e-3)


@pytest.mark.parametrize("side", [USERS, ITEMS])
@pytest.mark.parametrize("nonnegative", [False, True])
def test_bias_is_solved_with_the_factors_and_is_unconstrained(side, nonnegative):
    ratings, random = reference.generate_ratings(8, 30), np.random.default_rng(1)
    factors, biases, ones = random.normal(size=(30, 3)), random.normal(size=30), np.ones(30)
    fixed = np.column_stack([factors, *((ones, biases) if side == USERS else (biases, ones))])
    objective = AlsObjective(RatingStats(False, 8, 0, 4.0, 2.0, 0.0, 5.0, 0.0), 3, True, nonnegative, 1.0, 0.1, 1.5)
    vectors = solve_side(objective, side, ratings, fixed)
    assert (vectors[:, 4 - side] == 1).all()
    assert vectors[:, 3 + side].min() < 0
    for row, vector in zip(ratings, vectors, strict=True):
        seen, solution = ~np.isnan(row), vector[[0, 1, 2, 3 + side]]
        design, penalty = np.column_stack([factors, ones])[seen], [*[0.1 * seen.sum() + 1.5 * 2] * 3, 5]
        gradient = design.T @ (design @ solution - (row - 4 - biases)[seen]) + penalty * solution
        at_bound = (solution == 0) & (gradient > 0) & nonnegative
        assert np.abs(gradient[~at_bound]).max() < 1e-2


@pytest.mark.parametrize(("target_count", "k", "shift"), [(3, 5, 0), (700, 1, 0), (3000, 10, 0), (3000, 40, 3)])
def test_pruned_dot_products_equal_brute_force(target_count, k, shift):
    random = np.random.default_rng(k)
    queries = (random.normal(size=(300, 9)) + shift).astype(np.float32)
    vectors = (random.normal(size=(target_count, 9)) * random.lognormal(0, 1, (target_count, 1)) + shift).astype(
        np.float32
    )
    queries[0] = 0
    indices, seen = 2 * np.arange(target_count, dtype=np.int32), random.random((300, 2 * target_count)) < 0.2
    top_k = sort_top_k(
        find_top_k_dot_products(queries, IndexedRows(indices, vectors), k, sparse.csr_array(seen.astype(np.float32)))
    )
    scores = np.where(seen[:, ::2], -np.inf, queries.astype(float) @ vectors.T)
    order = np.argsort(-scores, kind="stable")[:, :k]
    expected = np.take_along_axis(scores, order, 1)
    np.testing.assert_allclose(top_k.scores[:, :target_count], expected, rtol=1e-5, atol=1e-5)
    assert np.mean(top_k.ids[:, :target_count] == np.where(expected > -np.inf, 2 * order, -1)) > 0.999
    assert top_k.ids[0, : min(k, 2)].tolist() == indices[~seen[0, ::2]][: min(k, 2)].tolist()


@pytest.mark.parametrize("measure", SIMILARITIES)
@pytest.mark.parametrize("implicit", [False, True])
@pytest.mark.parametrize(("k", "shrinkage", "column_count"), [(4, 3.0, 40), (30, 0.0, 9)])
def test_neighbors_equal_the_dense_reference(measure, implicit, k, shrinkage, column_count):
    rows = reference.generate_ratings(30, column_count)
    matrix, indices = reference.convert_to_csr(rows), np.arange(30, dtype=np.int32)
    targets, excluded = TargetIndex.from_rows(IndexedRows(indices, matrix)), encode_one_hot(indices, 30)
    actual = convert_top_k_to_csr(
        find_most_similar(matrix, targets, SimilarityMeasure.from_name(measure, implicit, shrinkage), k, excluded), 30
    )
    np.testing.assert_allclose(
        actual.toarray(), reference.find_neighbors(rows, k, measure, implicit, shrinkage), atol=1e-6
    )
