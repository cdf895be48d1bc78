"""The asymmetric item similarity, and the choice of its exponents on held-out users.

With x the strengths, each divided by (its user's item count)^(damping / 2), the similarity of item j to item i is
x_i·x_j / (|x_i|^(2a) |x_j|^(2 - 2a)). The exponent a = 0.5 gives the cosine, and a = 1 the probability of j given i.
"""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from mlspark.distance.top_k import sort_top_k
from mlspark.engine.blocks import Blocks
from mlspark.evaluation.ranking import RankingTotals
from mlspark.numeric.arrow import from_numpy
from mlspark.numeric.hashing import hash_values, to_unit_interval
from mlspark.numeric.matrices import filter_entries, replace_values
from mlspark.numeric.row_selection import concat_rows
from mlspark.recommendation.data.csr import (
    Csr,
    convert_top_k_to_csr,
    encode_one_hot,
    expand_row_indices,
)
from mlspark.recommendation.data.indexed_rows import IndexedRows
from mlspark.recommendation.knn.similarity import DOT_PRODUCT, SimilarityMeasure, TargetIndex, find_most_similar

ASYMMETRIC = "asymmetric"
CANDIDATE_EXPONENTS = (0.5, 0.625, 0.75, 0.875, 1.0)

# Limits of the sample: the products of one neighbor search, the entries, and the items.
_MAX_PRODUCT_COUNT, _MAX_ENTRY_COUNT, _MAX_ITEM_COUNT = 10_000_000, 300_000, 20_000
# Items are dropped before users, as far as these allow, because that leaves each remaining pair its full evidence.
_MIN_ITEM_COUNT, _MIN_ITEMS_PER_USER = 500, 8
# One in this many users is held out, and their items are hidden in this many folds.
_HOLDOUT_PERIOD = 4
_MIN_HELD_OUT_USER_COUNT = 20
# Lists from a timed log take the highest exponent that scores within this fraction of the best. Hidden items often come
# from the same visit as the known ones, which favors a lower exponent than a user's later visits do.
_LIST_SCORE_TOLERANCE = 0.03
_SIMILAR_ITEM_COUNT, _LIST_LENGTH, _MAX_NEIGHBOR_COUNT = 5, 10, 200


class Exponents(NamedTuple):
    # The exponent that selects and ranks an item's neighbors.
    similar_items: float
    # The exponent that weights those neighbors in a user's list.
    lists: float


def damp_active_users(damping: float, users: IndexedRows) -> IndexedRows:
    counts = np.diff(users.rows.indptr)
    factors = (np.maximum(counts, 1) ** (-damping / 2)).astype(np.float32)
    return IndexedRows(users.indices, replace_values(users.rows, users.rows.data * np.repeat(factors, counts)))


def sum_column_squares(users: IndexedRows) -> np.ndarray:
    return np.bincount(users.rows.indices, np.square(users.rows.data, dtype=np.float64), users.rows.shape[1])


def shift_exponent(shift: float, squared_norms: np.ndarray, neighbors: IndexedRows) -> IndexedRows:
    """Convert the similarities in `neighbors` to those of an exponent that is higher by `shift`."""
    rows, powers = neighbors.rows, np.where(squared_norms > 0, squared_norms, 1) ** shift
    factors = powers[rows.indices] / np.repeat(powers[neighbors.indices], np.diff(rows.indptr))
    return IndexedRows(neighbors.indices, replace_values(rows, rows.data * factors))


def sample_strengths(users: Blocks[IndexedRows], item_count: int, seed: int) -> Csr:
    """Collect a bounded sample of the users' rows. It does not depend on the partitioning."""
    user_count, entry_count, product_count = users.sum(_count_products)
    item_stride = min(
        math.sqrt(product_count / _MAX_PRODUCT_COUNT),
        item_count / _MIN_ITEM_COUNT,
        entry_count / user_count / _MIN_ITEMS_PER_USER,
    )
    item_stride = max(1, int(item_stride))
    user_fraction = min(
        _MAX_PRODUCT_COUNT * item_stride**2 / max(product_count, 1),
        _MAX_ENTRY_COUNT * item_stride / max(entry_count, 1),
    )
    return IndexedRows.concat(users.map(partial(_sample_block, item_stride, user_fraction, seed)).collect()).rows


def choose_exponents(
    sample: Csr, measure: SimilarityMeasure, damping: float, k: int, seed: int, is_timed: bool
) -> Exponents:
    """Choose the exponents that score best on held-out users of `sample`. With too few of those, keep the cosine."""
    is_held_out = np.arange(sample.shape[0]) % _HOLDOUT_PERIOD == seed % _HOLDOUT_PERIOD
    held_out = sample[is_held_out & (np.diff(sample.indptr) > 1)]
    if held_out.shape[0] < _MIN_HELD_OUT_USER_COUNT:
        return Exponents(0.5, 0.5)
    training, item_count = sample[~is_held_out], sample.shape[1]
    damped = damp_active_users(damping, IndexedRows(np.arange(training.shape[0]), training))
    items = IndexedRows(np.arange(item_count, dtype=np.int32), damped.rows.T.tocsr())
    targets, queries = TargetIndex.from_rows(items), np.unique(held_out.indices)
    # Only the items of the held-out users need neighbors.
    query_rows = filter_entries(items.rows, np.isin(items.indices, queries)[expand_row_indices(items.rows)])

    def find_neighbors(exponent: float, count: int) -> Csr:
        itself = encode_one_hot(items.indices, item_count)
        top_k = find_most_similar(query_rows, targets, measure._replace(exponent=exponent), count, itself)
        return convert_top_k_to_csr(top_k, item_count)

    exponent = max(
        CANDIDATE_EXPONENTS,
        key=lambda value: _score_similar_items(find_neighbors(value, _SIMILAR_ITEM_COUNT), held_out),
    )
    neighbors, norms = (
        IndexedRows(items.indices, find_neighbors(exponent, min(k, _MAX_NEIGHBOR_COUNT))),
        sum_column_squares(damped),
    )
    folds = np.random.default_rng(seed % 2**32).integers(_HOLDOUT_PERIOD, size=held_out.nnz)
    known, hidden = (
        concat_rows([filter_entries(held_out, (folds == fold) == is_hidden) for fold in range(_HOLDOUT_PERIOD)])
        for is_hidden in (False, True)
    )
    scores = {
        value: _score_lists(shift_exponent(value - exponent, norms, neighbors).rows, known, hidden)
        for value in CANDIDATE_EXPONENTS
    }
    min_score = (1 - _LIST_SCORE_TOLERANCE * is_timed) * max(scores.values())
    return Exponents(exponent, max(value for value, score in scores.items() if score >= min_score))


def _count_products(users: IndexedRows) -> tuple[int, int, float]:
    counts = np.diff(users.rows.indptr)
    return len(counts), users.rows.nnz, float(np.square(counts, dtype=np.float64).sum())


def _sample_block(item_stride: int, user_fraction: float, seed: int, users: IndexedRows) -> IndexedRows:
    """Items are sorted by frequency, so a stride is a stratified sample, and the limit drops the rarest."""
    keys = hash_values(from_numpy(users.indices.astype(np.int64) ^ (seed % 2**31 << 32)))
    is_sampled = to_unit_interval(keys) < user_fraction
    rows = users.rows[is_sampled][:, : item_stride * _MAX_ITEM_COUNT : item_stride]
    return IndexedRows(users.indices[is_sampled], rows.sorted_indices())


def _score_similar_items(neighbors: Csr, held_out: Csr) -> float:
    """Count the neighbors of a user's item that the user has too, as a mean over the items and a sum over the users."""
    has_item, is_neighbor = (replace_values(matrix, np.ones(matrix.nnz)) for matrix in (held_out, neighbors))
    return float(((has_item @ is_neighbor * has_item).sum(axis=1) / np.diff(held_out.indptr)).sum())


def _score_lists(neighbors: Csr, known: Csr, hidden: Csr) -> float:
    top_k = find_most_similar(known, TargetIndex.from_columns(neighbors, None), DOT_PRODUCT, _LIST_LENGTH, known)
    return RankingTotals.from_predictions(sort_top_k(top_k).ids, hidden, _LIST_LENGTH).ndcg
