"""One ALS half-step in a task: solve one side's rows, and summarize them for the other side's half-step."""

import math
from collections.abc import Iterable, Iterator
from functools import reduce
from typing import Any, NamedTuple

import numpy as np

from mlspark.engine.blocks import add_values
from mlspark.numeric.hashing import mix_bits
from mlspark.numeric.matrices import filter_entries, to_dense
from mlspark.numeric.simd import allocate_aligned_zeros, pad_column_count
from mlspark.recommendation.als import kernels
from mlspark.recommendation.als.kernels import LeastSquaresProblem, NormalEquations, SolverBuffers
from mlspark.recommendation.data.csr import Csr, create_empty_csr, expand_row_indices, unpack_csr
from mlspark.recommendation.data.indexed_rows import IndexedRows
from mlspark.recommendation.data.rating_stats import BIAS_DAMPING, RatingStats
from mlspark.recommendation.data.user_state import UserState
from mlspark.recommendation.factorization.factors import ITEMS, USERS, compute_paired_dots

# For `refine_rows`. A coarse solution suffices while the other side will be updated again.
COARSE_TOLERANCE, FINE_TOLERANCE, EXACT_TOLERANCE = 3e-3, 1e-6, 1e-12
_MAX_STEPS_BY_TOLERANCE = {COARSE_TOLERANCE: 16, FINE_TOLERANCE: 64, EXACT_TOLERANCE: 1000}
_ERROR_SAMPLE_SIZE = 20_000


class AlsObjective(NamedTuple):
    """The ALS loss and its solver. A saved model stores the fields after `stats` under these names."""

    stats: RatingStats
    rank: int
    biases: bool
    nonnegative: bool
    alpha: float
    reg_param: float
    shrinkage: float

    @property
    def vector_size(self) -> int:
        return self.rank + 2 * self.biases

    @property
    def padded_size(self) -> int:
        return pad_column_count(self.vector_size)

    @property
    def mean(self) -> float:
        return self.stats.mean if self.biases else 0.0

    def build_problem(self, side: int, gram: np.ndarray) -> LeastSquaresProblem:
        masks = allocate_aligned_zeros(3, self.padded_size)
        masks[[kernels.FACTORS, kernels.FREE], : self.rank] = 1
        if self.biases:
            masks[[kernels.BIAS_PENALTY, kernels.FREE], self.rank + side] = BIAS_DAMPING, 1
        aligned_gram = allocate_aligned_zeros(self.padded_size if self.stats.implicit else 0, self.padded_size)
        aligned_gram[:] = gram
        penalty_per_row = self.shrinkage * (1 if self.stats.implicit else self.stats.std)
        return LeastSquaresProblem(
            self.stats.implicit,
            self.alpha,
            self.mean,
            self.reg_param,
            penalty_per_row,
            self.nonnegative,
            self.rank,
            masks,
            aligned_gram,
        )

    def compute_gram(self, vectors: np.ndarray) -> np.ndarray:
        return (vectors.T @ vectors).astype(np.float64) if self.stats.implicit else np.empty((0, self.padded_size))

    def compute_chunk_gram(self, chunk: IndexedRows) -> np.ndarray:
        return self.compute_gram(chunk.rows)

    def create_zero_vectors(self, side: int, row_count: int) -> np.ndarray:
        vectors = np.zeros((row_count, self.padded_size), np.float32)
        if self.biases:
            vectors[:, self.rank + 1 - side] = 1
        return vectors

    def initialize_users(self, indices: np.ndarray, seed: int) -> np.ndarray:
        """Draw factors with the solution's expected magnitude, since alternating steps rebalance scale slowly."""
        stats = self.stats
        mean_score, spread = (1, 0.3) if stats.implicit else (abs(stats.mean - self.mean), stats.std or 1)
        # Each hash gives four factors.
        hash_count = -(-self.rank // 4)
        offsets = np.arange(hash_count, dtype=np.uint64)
        counters: Any = indices.astype(np.uint64)[:, None] * np.uint64(hash_count) + offsets
        hashes = mix_bits(mix_bits(counters.ravel()) ^ np.uint64(seed % 2**64))
        noise = hashes.view(np.int16).reshape(len(indices), 4 * hash_count)
        factors = noise[:, : self.rank] * np.float32(math.sqrt(0.75 * spread / self.rank) / 2**15)
        factors += math.sqrt(mean_score / self.rank)
        vectors = self.create_zero_vectors(USERS, len(indices))
        vectors[:, : self.rank] = np.abs(factors) if self.nonnegative else factors
        return vectors

    def pad_rows(self, chunk: IndexedRows) -> IndexedRows:
        return IndexedRows(chunk.indices, np.pad(chunk.rows, ((0, 0), (0, self.padded_size - self.vector_size))))

    def trim_padding(self, vectors: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(vectors[:, : self.vector_size])

    def trim_user_padding(self, users: UserState) -> UserState:
        return users._replace(vectors=self.trim_padding(to_dense(users.vectors)))

    def trim_item_padding(self, items: IndexedRows) -> IndexedRows:
        return IndexedRows(items.indices, self.trim_padding(items.rows))

    def solve(
        self, problem: LeastSquaresProblem, ratings: Csr, fixed: np.ndarray, vectors: np.ndarray, tolerance: float
    ) -> None:
        max_steps = _MAX_STEPS_BY_TOLERANCE[tolerance]
        if self.nonnegative:
            kernels.solve_rows(problem, unpack_csr(ratings), fixed, vectors, max_steps)
            return
        capacity = np.diff(ratings.indptr).max(initial=0) + kernels.UNROLL_FACTOR
        terms = np.zeros((kernels.TERM_ROW_COUNT, capacity), np.float32)
        work = allocate_aligned_zeros(kernels.WORK_ROW_COUNT, self.padded_size)
        buffers = SolverBuffers(allocate_aligned_zeros(capacity, self.padded_size), terms, work)
        kernels.refine_rows(problem, unpack_csr(ratings), fixed, vectors, max_steps, tolerance, buffers)

    def fold_in_users(self, gram: np.ndarray, users: UserState, items: IndexedRows) -> np.ndarray:
        vectors = self.create_zero_vectors(USERS, len(users.ids))
        ratings = items.reindex_columns(self.stats.compute_strengths(users.ratings))
        self.solve(self.build_problem(USERS, gram), ratings, items.rows, vectors, EXACT_TOLERANCE)
        return self.trim_padding(vectors)


class AlsBlock(NamedTuple):
    indices: np.ndarray
    ratings: Csr
    # In a user block: the ratings of the heavy items, with shape (heavy item count, users in the block).
    heavy: Csr


class HalfStepSummary(NamedTuple):
    gram: np.ndarray
    # The heavy items' equations, stacked.
    heavy: NormalEquations
    # Over a sample of `sample_count` ratings.
    squared_error: float
    sample_count: int


class HalfStep(NamedTuple):
    """The solve of one `side`. If `fixed_summary` is None, it initializes the users at random instead."""

    objective: AlsObjective
    side: int
    fixed_summary: HalfStepSummary | None
    heavy_items: np.ndarray
    tolerance: float
    seed: int

    @property
    def summary_bytes(self) -> int:
        """The size of the matrices in one partition's `HalfStepSummary`."""
        matrix_count = self.objective.stats.implicit + (len(self.heavy_items) if self.side == USERS else 0)
        return 8 * matrix_count * self.objective.padded_size**2

    def run(
        self, fixed: IndexedRows | None, previous: IndexedRows | None, blocks: Iterable[AlsBlock]
    ) -> Iterator[IndexedRows | HalfStepSummary]:
        """Yield each block's vectors, and then one summary. The blocks' columns are positions in `fixed`."""
        summaries: list[HalfStepSummary] = []
        for block in blocks:
            if self.fixed_summary is None or fixed is None:
                vectors, error = self.objective.initialize_users(block.indices, self.seed), (0.0, 0)
            else:
                vectors = (
                    previous.lookup(block.indices)
                    if previous
                    else self.objective.create_zero_vectors(self.side, len(block.indices))
                )
                self._solve(self.fixed_summary, block, fixed.rows, vectors)
                error = self._compute_sample_error(block, fixed.rows, vectors) if self.side == USERS else (0.0, 0)
            summaries = [reduce(add_values, summaries, self.summarize_vectors(vectors, block.heavy, error))]
            yield IndexedRows(block.indices, vectors)
        yield from summaries

    def summarize_vectors(self, vectors: np.ndarray, heavy: Csr, error: tuple[float, int]) -> HalfStepSummary:
        gram = self.objective.compute_gram(vectors)
        return HalfStepSummary(gram, self._build_heavy_equations(heavy, vectors), *error)

    def _solve(self, fixed_summary: HalfStepSummary, block: AlsBlock, fixed: np.ndarray, vectors: np.ndarray) -> None:
        problem = self.objective.build_problem(self.side, fixed_summary.gram)
        self.objective.solve(problem, block.ratings, fixed, vectors, self.tolerance)
        if self.side == ITEMS and len(self.heavy_items):
            _, rows, heavy_indices = np.intersect1d(block.indices, self.heavy_items, return_indices=True)
            for row, index in zip(rows, heavy_indices, strict=True):
                gram, target, rating_count = (part[index] for part in fixed_summary.heavy)
                equations = NormalEquations(gram.copy(), target, int(rating_count))
                kernels.solve_equations(problem, equations, vectors[row], _MAX_STEPS_BY_TOLERANCE[EXACT_TOLERANCE])

    def _build_heavy_equations(self, heavy: Csr, vectors: np.ndarray) -> NormalEquations:
        heavy_count, size = heavy.shape[0], self.objective.padded_size
        gram, target = np.empty((heavy_count, size, size)), np.empty((heavy_count, size))
        rating_counts = np.empty(heavy_count, np.int64)
        problem = self.objective.build_problem(ITEMS, self.objective.compute_gram(vectors[:0]))
        for row in range(heavy_count):
            gram[row], target[row], rating_counts[row] = kernels.build_normal_equations(
                problem, unpack_csr(heavy), row, vectors
            )
        return NormalEquations(gram, target, rating_counts)

    def _compute_sample_error(self, block: AlsBlock, fixed: np.ndarray, vectors: np.ndarray) -> tuple[float, int]:
        stats = self.objective.stats
        stride = max(1, min(stats.rating_count // _ERROR_SAMPLE_SIZE, stats.user_count))
        rows = np.flatnonzero(block.indices % stride == 0)
        sample = block.ratings[rows]
        predicted = compute_paired_dots(vectors[rows], expand_row_indices(sample), fixed, unpack_csr(sample).columns)
        labels = sample.data > 0 if stats.implicit else sample.data - self.objective.mean
        return float(np.square(labels - predicted, dtype=np.float64).sum()), sample.nnz


def build_user_block(stats: RatingStats, heavy_items: np.ndarray, users: IndexedRows) -> AlsBlock:
    ratings = stats.compute_strengths(users.rows)
    heavy = ratings[:, heavy_items].T.tocsr() if len(heavy_items) else create_empty_csr(0, 0)
    return AlsBlock(users.indices, ratings, heavy)


def drop_heavy_items(stats: RatingStats, heavy_items: np.ndarray, users: IndexedRows) -> IndexedRows:
    ratings = stats.compute_strengths(users.rows)
    if len(heavy_items):
        ratings = filter_entries(ratings, ~np.isin(ratings.indices, heavy_items))
    return IndexedRows(users.indices, ratings)


def build_item_block(items: IndexedRows) -> AlsBlock:
    return AlsBlock(items.indices, items.rows, create_empty_csr(0, 0))


def sample_users(stride: int, item_count: int, users: IndexedRows) -> IndexedRows:
    """Return the users whose index is a multiple of `stride`, with their ratings of the first `item_count` items."""
    rows = np.flatnonzero(users.indices % stride == 0)
    return IndexedRows(users.indices[rows], users.rows[rows][:, :item_count])
