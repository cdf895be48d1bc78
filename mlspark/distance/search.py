"""Exact k-nearest-neighbor search in one block of rows, for many queries.

Low-dimensional rows use a k-d tree. For other dense rows, a float32 matrix product bounds the squared distances, and
only the remaining candidates are computed in float64. Sparse rows use an inverted index; other cases, brute force.
"""

from functools import cached_property
from typing import NamedTuple

import numpy as np

from mlspark.distance.float32_bounds import (
    MAX_SQUARED_NORM,
    MIN_SQUARED_NORM,
    Float32Rows,
    convert_to_float32,
    fill_tile,
)
from mlspark.distance.kd_tree import KDTree, build_kd_tree, search_kd_tree
from mlspark.distance.measures import (
    JACCARD,
    SQUARED_L2,
    DistanceMeasure,
    PreparedCsrRows,
    PreparedRows,
    compute_dense_distance,
    compute_sparse_distance,
)
from mlspark.distance.pairwise import CANCELLATION_THRESHOLD, compute_squared_distance, compute_squared_norms
from mlspark.distance.top_k import TopK, push_top_k
from mlspark.numeric.jit import inlined_kernel, kernel
from mlspark.numeric.matrices import is_dense, require_equal_feature_counts, to_dense, to_sparse
from mlspark.numeric.products import get_unsigned_csr_arrays

# A tile's scores fit in the L2 cache.
_TILE_QUERIES, _TILE_ROWS = 256, 512
_STRIDE = 64
_CHUNK_ELEMENT_COUNT = 1 << 14
# Rows per 2**features from which a k-d tree beats brute force, and from which it beats the float32 product.
_KD_TREE_ROW_FACTORS = (16, 250)


class NeighborIndex:
    """A block of rows, each with a non-negative int64 key. A tie selects the lower key."""

    def __init__(self, measure: DistanceMeasure, rows: PreparedRows, keys: np.ndarray) -> None:
        self._measure, self._rows, self._keys = measure, rows, keys

    def search(self, queries: PreparedRows, best: TopK) -> None:
        """Push the rows onto each query's heap in `best`, whose scores are negated reduced distances."""
        metric_id, p, rows = self._measure.metric_id, self._measure.p, self._rows.matrix
        # The kernels have no bounds checks.
        require_equal_feature_counts([queries.matrix.shape[1], rows.shape[1]])
        if is_dense(rows) and is_dense(queries.matrix) and self._should_use_kd_tree(best.ids.shape[1]):
            search_kd_tree(metric_id, p, queries.matrix, self._kd_tree, best)
        elif is_dense(rows) and is_dense(queries.matrix) and metric_id == SQUARED_L2:
            _search_float32(queries.matrix, rows, self._float32_rows, self._keys, best)
        elif is_dense(rows) and is_dense(queries.matrix):
            _search_dense(metric_id, p, queries.matrix, rows, self._keys, best)
        elif metric_id in (SQUARED_L2, JACCARD):
            sparse_queries = queries.as_sparse()
            query_arrays, row_arrays = sparse_queries.get_csr_arrays(), self._sparse_rows.get_csr_arrays()
            norms = compute_squared_norms(sparse_queries.matrix)
            _search_inverted_index(metric_id, query_arrays, norms, row_arrays, self._postings, self._keys, best)
        else:
            query_arrays = queries.as_sparse().get_csr_arrays()
            _search_sparse(metric_id, p, query_arrays, self._sparse_rows.get_csr_arrays(), self._keys, best)

    def _should_use_kd_tree(self, k: int) -> bool:
        """Each additional feature about doubles the number of rows that a k-d tree search visits."""
        row_count, feature_count = self._rows.matrix.shape
        min_row_count = (_KD_TREE_ROW_FACTORS[self._measure.metric_id == SQUARED_L2] + 2 * k) << min(feature_count, 32)
        return self._measure.metric_id != JACCARD and feature_count < 32 and row_count >= min_row_count

    @cached_property
    def _kd_tree(self) -> KDTree:
        return build_kd_tree(to_dense(self._rows.matrix), self._keys)

    @cached_property
    def _float32_rows(self) -> Float32Rows:
        return convert_to_float32(to_dense(self._rows.matrix))

    @cached_property
    def _sparse_rows(self) -> PreparedRows:
        return self._rows.as_sparse()

    @cached_property
    def _postings(self) -> _InvertedIndex:
        matrix = to_sparse(self._sparse_rows.matrix)
        return _InvertedIndex(*get_unsigned_csr_arrays(matrix.tocsc()), compute_squared_norms(matrix))


class _InvertedIndex(NamedTuple):
    """The block in CSC format, with each row's squared norm."""

    offsets: np.ndarray
    rows: np.ndarray
    values: np.ndarray
    norms: np.ndarray


@kernel
def _search_float32(
    queries: np.ndarray, rows: np.ndarray, float32_rows: Float32Rows, keys: np.ndarray, best: TopK
) -> None:
    """Update `best` for float64 `queries` (m, features) from `rows` (n, features) with int64 `keys` (n)."""
    tile, norms = np.empty(queries.shape, np.float32), np.empty(len(queries))
    fill_tile(queries, float32_rows.origin, float32_rows.scale, tile, norms)
    score_buffer = np.empty(_TILE_QUERIES * _TILE_ROWS, np.float32)
    squared_scale = float32_rows.scale * float32_rows.scale
    for start in range(0, len(rows), _TILE_ROWS):
        coefficients = float32_rows.coefficients[start : start + _TILE_ROWS]
        row_norms = float32_rows.norms[start : start + _TILE_ROWS]
        for query_start in range(0, len(queries), _TILE_QUERIES):
            query_tile = tile[query_start : query_start + _TILE_QUERIES]
            scores = score_buffer[: len(query_tile) * len(coefficients)].reshape(len(query_tile), len(coefficients))
            np.dot(query_tile, coefficients.T, scores)
            for tile_row in range(len(query_tile)):
                query = query_start + tile_row
                limit = np.float32(np.inf)
                if norms[query] < MAX_SQUARED_NORM:
                    bound_offset = float32_rows.norm_factor * norms[query] - MIN_SQUARED_NORM
                    limit = np.float32(-best.scores[query, 0] * squared_scale - bound_offset)
                if _are_all_above(scores, tile_row, row_norms, 0, len(coefficients), limit):
                    continue
                for stride_start in range(0, len(coefficients), _STRIDE):
                    stride_stop = min(stride_start + _STRIDE, len(coefficients))
                    if not _are_all_above(scores, tile_row, row_norms, stride_start, stride_stop, limit):
                        for column in range(stride_start, stride_stop):
                            if not scores[tile_row, column] + row_norms[column] > limit:
                                distance = compute_squared_distance(queries, query, rows, start + column)
                                if -distance >= best.scores[query, 0]:
                                    push_top_k(best.scores[query], best.ids[query], -distance, keys[start + column])


@inlined_kernel
def _are_all_above(
    scores: np.ndarray, tile_row: int, norms: np.ndarray, start: int, stop: int, limit: np.float32
) -> bool:
    is_above = True
    for column in range(np.uint64(start), np.uint64(stop)):
        is_above &= scores[tile_row, column] + norms[column] > limit
    return is_above


@kernel
def _search_dense(
    metric_id: int, p: float, queries: np.ndarray, rows: np.ndarray, keys: np.ndarray, best: TopK
) -> None:
    chunk_size = max(1, _CHUNK_ELEMENT_COUNT // rows.shape[1])
    for start in range(0, len(rows), chunk_size):
        for query in range(len(queries)):
            for row in range(start, min(start + chunk_size, len(rows))):
                distance = compute_dense_distance(metric_id, p, queries, query, rows, row, -best.scores[query, 0])
                if -distance >= best.scores[query, 0]:
                    push_top_k(best.scores[query], best.ids[query], -distance, keys[row])


@kernel
def _search_sparse(
    metric_id: int, p: float, queries: PreparedCsrRows, rows: PreparedCsrRows, keys: np.ndarray, best: TopK
) -> None:
    for query in range(len(queries.shifts)):
        for row in range(len(keys)):
            distance = compute_sparse_distance(metric_id, p, queries, query, rows, row)
            if -distance >= best.scores[query, 0]:
                push_top_k(best.scores[query], best.ids[query], -distance, keys[row])


@kernel
def _search_inverted_index(
    metric_id: int,
    queries: PreparedCsrRows,
    norms: np.ndarray,
    rows: PreparedCsrRows,
    postings: _InvertedIndex,
    keys: np.ndarray,
    best: TopK,
) -> None:
    """Update `best` from sparse dot products. `norms` is the queries' squared norms, float64 (queries)."""
    products, estimates, row_norms, shifts = np.zeros(len(keys)), np.empty(len(keys)), postings.norms, rows.shifts
    posted_rows, posted_values, max_norm = postings.rows, postings.values, postings.norms.max()
    for query in range(len(norms)):
        for entry in range(queries.offsets[query], queries.offsets[query + 1]):
            value, column = queries.values[entry], queries.indices[entry]
            for posting in range(postings.offsets[column], postings.offsets[column + 1]):
                products[posted_rows[posting]] += value * posted_values[posting]
        norm, shift = norms[query], queries.shifts[query]
        for row in range(len(keys)):
            squared_gap = norm + row_norms[row] - 2 * products[row]
            estimates[row] = (
                squared_gap - (shift - shifts[row]) ** 2
                if metric_id == SQUARED_L2
                else squared_gap / max(squared_gap + products[row], 1)
            )
            products[row] = 0
        tolerance = 1e-12 * (norm + max_norm)
        for stride_start in range(0, len(keys), _STRIDE):
            window = estimates[stride_start : stride_start + _STRIDE]
            limit, has_candidate = tolerance - best.scores[query, 0], False
            for offset in range(len(window)):
                has_candidate |= window[offset] <= limit
            for row in range(stride_start, stride_start + len(window) * has_candidate):
                if estimates[row] <= limit:
                    if metric_id == SQUARED_L2 and estimates[row] < CANCELLATION_THRESHOLD * (norm + row_norms[row]):
                        estimates[row] = compute_sparse_distance(metric_id, 2.0, queries, query, rows, row)
                    if -estimates[row] >= best.scores[query, 0]:
                        push_top_k(best.scores[query], best.ids[query], -estimates[row], keys[row])
