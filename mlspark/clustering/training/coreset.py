"""The coreset, a weighted sample on which the driver searches, and its sampler.

A first, uniform sample gives coarse centres. The second oversamples rows far from those centres and rows of small
clusters (sensitivity sampling), so it represents a distant cluster however few rows that has.
"""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np
from scipy import sparse

from mlspark.clustering.assigners import ClusterAssigner, FlatAssigner
from mlspark.clustering.tasks import WeightedPoints
from mlspark.clustering.training.lloyd import ClusteringState, evaluate_points
from mlspark.distance.pairwise import compute_squared_norms
from mlspark.engine.blocks import Blocks, add_values
from mlspark.errors import InputError
from mlspark.numeric.matrices import (
    Matrix,
    build_csr,
    hash_matrix_rows,
    is_dense,
    stack_rows,
    to_dense,
    to_fastest_format,
)
from mlspark.preprocessing.sampling import Population, PrioritySample, draw_sample

_ROWS_PER_CLUSTER, _MIN_ROW_COUNT, _MAX_ROW_COUNT = 250, 20_000, 150_000
# Longer rows reduce the row count, down to the minimum per cluster, and further to stay within the element limit.
_BASE_ROW_LENGTH, _MIN_ROWS_PER_CLUSTER, _MAX_ELEMENT_COUNT = 400, 60, 1 << 25
# Above this ratio of features to rows per cluster, dense rows also need Hartigan's method. It takes CSR, and is
# fast while the centres fit in the CPU cache.
_HIGH_DIMENSION_RATIO, _MAX_HARTIGAN_ELEMENTS = 8, 1 << 19
_ROUNDED_BIT_COUNT = 12
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)
# The thread count is fixed so that the summation order does not depend on the machine.
_THREAD_COUNT, _MIN_THREADED_OPERATIONS = 4, 2e8


class Coreset:
    """A sample, as `input_matrix` in the input's coordinates and as `matrix` in those that are fastest to search.

    A sparse `matrix` has no all-zero column and, unless `spherical`, is centred in the mostly non-zero columns.
    """

    def __init__(self, sample: PrioritySample, spherical: bool, k: int = 1) -> None:
        self.sample, self.spherical = sample, spherical
        self.weights, self.feature_count = sample.weights, sample.rows.shape[1]
        self.input_matrix = self.matrix = to_fastest_format(sample.rows)
        needs_hartigan = _HIGH_DIMENSION_RATIO * len(self.weights) < self.feature_count * k <= _MAX_HARTIGAN_ELEMENTS
        if not is_dense(self.input_matrix) or (needs_hartigan and self.feature_count > _BASE_ROW_LENGTH):
            self.matrix, self._columns, self._origin = _compact_columns(self.input_matrix, with_centering=not spherical)

    @property
    def input_points(self) -> WeightedPoints:
        return WeightedPoints(self.input_matrix, self.weights)

    @cached_property
    def distinct_count(self) -> int:
        """The number of distinct rows. If `spherical`, it ignores the low bits, the rounding error of normalization."""
        rows = self.input_matrix.copy() if self.spherical else self.input_matrix
        if self.spherical:
            bits = (rows if is_dense(rows) else rows.data).view(np.uint64)
            bits[...] = (bits + (1 << _ROUNDED_BIT_COUNT - 1)) >> _ROUNDED_BIT_COUNT << _ROUNDED_BIT_COUNT
        return len(np.unique(hash_matrix_rows(rows, 0)[0]))

    @cached_property
    def sum_of_squares(self) -> float:
        """The weighted sum of the squared row norms of `matrix`."""
        return float(self.weights @ compute_squared_norms(self.matrix))

    def to_input_space(self, centers: np.ndarray) -> np.ndarray:
        if is_dense(self.matrix):
            return centers
        # The sparse kernels read centres by column.
        expanded = np.zeros((len(centers), self.feature_count), order="C" if is_dense(self.input_matrix) else "F")
        expanded.T[self._columns] = (centers + self._origin).T
        return expanded

    def to_search_space(self, centers: np.ndarray) -> np.ndarray:
        return centers if is_dense(self.matrix) else centers[:, self._columns] - self._origin

    def evaluate_assigner[A: ClusterAssigner](self, assigner: A) -> ClusteringState[A]:
        """Compute the totals of a dense `matrix` under `assigner`, whose centres are in the search space."""
        if self.matrix.size * len(assigner.centers) < _MIN_THREADED_OPERATIONS:
            return evaluate_points(WeightedPoints(self.matrix, self.weights), assigner)
        matrices, weights = (
            np.array_split(to_dense(self.matrix), _THREAD_COUNT),
            np.array_split(self.weights, _THREAD_COUNT),
        )
        with ThreadPoolExecutor(_THREAD_COUNT) as pool:
            totals = pool.map(
                lambda *chunk: evaluate_points(WeightedPoints(*chunk), assigner).totals, matrices, weights
            )
            return ClusteringState(assigner, reduce(add_values, totals))


def _compact_columns(rows: Matrix, with_centering: bool) -> tuple[Matrix, np.ndarray, np.ndarray]:
    """Return `rows` as CSR without all-zero columns, the retained column indices, and the subtracted origin."""
    rows = sparse.csr_array(rows, copy=True)
    rows.eliminate_zeros()
    nonzero_counts = np.bincount(rows.indices, minlength=rows.shape[1])
    columns = np.flatnonzero(nonzero_counts) if rows.nnz else np.arange(1)
    rows = build_csr(rows.indptr, np.cumsum(nonzero_counts > 0)[rows.indices] - 1, rows.data, len(columns))
    is_frequent = nonzero_counts[columns] > rows.shape[0] / 2
    if not (with_centering and is_frequent.any()):
        return rows, columns, np.zeros(len(columns))
    origin = np.where(is_frequent, rows.mean(axis=0), 0)
    return stack_rows([rows - sparse.csr_array(origin[None])[np.zeros(rows.shape[0], np.int32)]]), columns, origin


class CoresetSampler(NamedTuple):
    """Samples rows for `k` clusters: uniformly, or by sensitivity if `coarse_assigner` is set."""

    k: int
    capacity: int
    seed: int
    coarse_assigner: FlatAssigner | None = None
    base_sensitivities: np.ndarray | None = None
    mean_error: float = 1.0

    @classmethod
    def create_uniform(cls, k: int, seed: int, size_factor: int) -> CoresetSampler:
        capacity = min(size_factor * max(_ROWS_PER_CLUSTER * k, _MIN_ROW_COUNT), _MAX_ROW_COUNT)
        return cls(k, max(capacity, 10 * k), seed)

    def add_sensitivity(self, assigner: FlatAssigner, masses: np.ndarray, mean_error: float) -> CoresetSampler:
        """Return the second sampler. `masses` and `mean_error` are estimates for the clusters of `assigner`."""
        base_sensitivities = (1 + masses.mean() / np.maximum(masses, 1e-4 * masses.mean())) / 2
        return CoresetSampler(
            self.k, self.capacity, self.seed + 1, assigner, base_sensitivities, max(mean_error, 1e-100)
        )

    def sample_points(self, points: Blocks[WeightedPoints]) -> PrioritySample:
        sample = draw_sample(points.map(partial(_build_population, self)), self.capacity)
        if sample is None:
            raise InputError("There is nothing to train on: the input has no valid row of positive weight.")
        return sample

    def compute_row_costs(self, lengths: np.ndarray) -> np.ndarray:
        """Return the units of `capacity` that rows with `lengths` non-zero values take."""
        time_costs = np.minimum(lengths / _BASE_ROW_LENGTH, self.capacity / (_MIN_ROWS_PER_CLUSTER * self.k))
        memory_costs = lengths * (self.capacity / _MAX_ELEMENT_COUNT)
        return np.clip(np.maximum(time_costs, memory_costs), 1, self.capacity / (2 * self.k))


def _build_population(sampler: CoresetSampler, points: WeightedPoints) -> Population:
    matrix, weights = points
    if not weights.all():
        matrix, weights = matrix[weights > 0], weights[weights > 0]
    hashes, lengths = hash_matrix_rows(matrix, sampler.seed)
    # Rows with equal hashes must have equal importance, so the weight's binary exponent is part of the hash.
    exponents = np.frexp(weights)[1]
    importance = np.ldexp(1.0, exponents)
    if sampler.coarse_assigner and sampler.base_sensitivities is not None:
        labels, distances = sampler.coarse_assigner.assign_rows(matrix)
        importance *= sampler.base_sensitivities[labels] + np.minimum(distances / sampler.mean_error, 1e100)
    hashes ^= exponents.astype(np.uint64) * _HASH_MULTIPLIER
    return Population(matrix, hashes, weights, importance, sampler.compute_row_costs(lengths))
