"""Task functions of the dense factor models."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from mlspark.distance.top_k import TopK, create_top_k, merge_top_k
from mlspark.numeric.arrow import build_matrix_column, from_numpy
from mlspark.numeric.matrices import Matrix, to_dense, to_sparse
from mlspark.numeric.row_selection import take_rows
from mlspark.recommendation.data.csr import create_empty_csr, encode_one_hot
from mlspark.recommendation.data.indexed_rows import IndexedRows
from mlspark.recommendation.data.rating_stats import BaselinePredictor, RatingStats
from mlspark.recommendation.data.user_state import UserState
from mlspark.recommendation.factorization.factors import ITEMS, USERS, append_biases
from mlspark.recommendation.factorization.top_k import find_top_k_dot_products
from mlspark.recommendation.serving.top_n import RankingOptions
from mlspark.recommendation.serving.user_batches import FOLDED_IN, POPULAR, UserBatch

# Computes user vectors from the users' ratings and the vectors of the rated items.
type FoldIn = Callable[[UserState, IndexedRows], np.ndarray]


def find_top_items(options: RankingOptions, mean: float, items: IndexedRows, user_batch: UserBatch) -> TopK:
    if user_batch.source == POPULAR:
        return options.create_empty_top_k(user_batch)
    vectors, excluded = to_dense(user_batch.users.vectors), options.get_excluded_items(user_batch)
    return _add_mean(mean, find_top_k_dot_products(vectors, items, options.k, excluded))


def find_top_users(k: int, mean: float, users: IndexedRows, items: IndexedRows) -> TopK:
    return _add_mean(mean, find_top_k_dot_products(items.rows, users, k, create_empty_csr(len(items.indices), 0)))


def find_similar_items(k: int, item_count: int, targets: IndexedRows, items: IndexedRows) -> TopK:
    top_k = find_top_k_dot_products(items.rows, targets, k, encode_one_hot(items.indices, item_count))
    return _rebuild_heaps(TopK(np.where(top_k.scores > 0, np.minimum(top_k.scores, 1), -np.inf), top_k.ids))


def get_fold_in_items(user_batch: UserBatch) -> np.ndarray:
    return user_batch.users.ratings.indices[: None if user_batch.source == FOLDED_IN else 0]


def fold_in_batch(fold_in: FoldIn, fetched: tuple[UserBatch, IndexedRows]) -> UserBatch:
    user_batch, items = fetched
    if user_batch.source != FOLDED_IN:
        return user_batch
    return user_batch._replace(users=user_batch.users._replace(vectors=fold_in(user_batch.users, items)))


def build_user_factor_rows(rank: int, users: UserState) -> pa.RecordBatch:
    return _build_factor_rows(USERS, rank, users.ids, to_dense(users.vectors))


def build_item_factor_rows(rank: int, ids: pa.Array, items: IndexedRows) -> pa.RecordBatch:
    return _build_factor_rows(ITEMS, rank, take_rows(ids, items.indices), items.rows)


def compute_svd_input(stats: RatingStats, baseline: BaselinePredictor | None, users: UserState) -> Matrix:
    """Return the rows to decompose: the residuals from `baseline`, or without it the strengths."""
    return (
        baseline.compute_residuals(users.ratings, users.biases) if baseline else stats.compute_strengths(users.ratings)
    )


def project_ratings(
    stats: RatingStats, baseline: BaselinePredictor | None, users: UserState, items: IndexedRows
) -> np.ndarray:
    """The SVD's `FoldIn`: project the ratings onto the right singular vectors."""
    scores = items.reindex_columns(to_sparse(compute_svd_input(stats, baseline, users))) @ items.rows
    return append_biases(USERS, scores[:, :-2], users.biases) if baseline else scores


def attach_projection(
    stats: RatingStats, baseline: BaselinePredictor | None, items: IndexedRows, users: UserState
) -> UserState:
    return users._replace(vectors=project_ratings(stats, baseline, users, items))


def _build_factor_rows(side: int, rank: int, ids: pa.Array, vectors: np.ndarray) -> pa.RecordBatch:
    biases = {"bias": from_numpy(vectors[:, rank + side])} if vectors.shape[1] > rank else {}
    return pa.record_batch({"id": ids, "features": build_matrix_column(vectors[:, :rank])} | biases)


def _add_mean(mean: float, top_k: TopK) -> TopK:
    return _rebuild_heaps(TopK(top_k.scores + np.float32(mean), top_k.ids)) if mean else top_k


def _rebuild_heaps(modified: TopK) -> TopK:
    """Restore the heap order of a `TopK` whose scores were modified."""
    top_k = create_top_k(len(modified.ids), modified.ids.shape[1], np.float32)
    merge_top_k(top_k, modified)
    return top_k
