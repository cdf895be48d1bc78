"""The first pass over the input: a sample for the quantiles, and the exact values of low-cardinality columns."""

from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from scipy import sparse

from mlspark.engine.blocks import Blocks
from mlspark.errors import InputError
from mlspark.numeric.arrow import to_float64
from mlspark.numeric.hashing import hash_rows
from mlspark.numeric.matrices import hash_matrix_rows, is_dense
from mlspark.preprocessing.classes import require_class_limit
from mlspark.preprocessing.input_columns import InputColumns
from mlspark.preprocessing.sampling import Population, PrioritySample, draw_sample
from mlspark.preprocessing.vocabulary import ValueCounts, count_values, encode_values

MAX_CATEGORY_COUNT = 30_000

_MIN_SAMPLE_SIZE = 32_768
_SAMPLE_ROWS_PER_BIN = 16
# A row uses one more unit of the sample's capacity for each this many elements.
_ELEMENTS_PER_UNIT = 256


class DistinctValues(NamedTuple):
    """Sorted (numeric feature, value) pairs, truncated to `max_count + 1` values per feature."""

    features: np.ndarray
    values: np.ndarray
    max_count: int

    @classmethod
    def from_pairs(cls, features: np.ndarray, values: np.ndarray, max_count: int) -> DistinctValues:
        order = np.lexsort((values, features))
        features, values = features[order], values[order]
        is_new = ~np.isnan(values)
        is_new[1:] &= (features[1:] != features[:-1]) | (values[1:] != values[:-1])
        features, values = features[is_new], values[is_new]
        selected = np.arange(len(features)) - np.searchsorted(features, features) <= max_count
        return cls(features[selected], values[selected], max_count)

    def get_values(self, feature: int) -> np.ndarray | None:
        """Return the distinct values of `feature`, or None if there are more than `max_count`."""
        start, stop = np.searchsorted(self.features, [feature, feature + 1])
        return self.values[start:stop] if stop - start <= self.max_count else None


@dataclass(frozen=True)
class TreeInputStats:
    weight: float
    # For a classifier, the weight of each class; for a regressor, the weighted sum of the labels.
    classes: ValueCounts | None
    label_sum: float
    # Per categorical column, or None once it exceeds `MAX_CATEGORY_COUNT`.
    categories: list[ValueCounts | None]
    distinct: DistinctValues
    # The numeric features that exceeded the limit in some batch, and so are incomplete in `distinct`.
    high_cardinality: frozenset[int]

    def __add__(self, other: TreeInputStats) -> TreeInputStats:
        pairs = (np.concatenate(parts) for parts in zip(self.distinct[:2], other.distinct[:2], strict=True))
        return TreeInputStats(
            self.weight + other.weight,
            None
            if self.classes is None or other.classes is None
            else require_class_limit(self.classes + other.classes),
            self.label_sum + other.label_sum,
            [
                None if left is None or right is None else _limit_categories(left + right)
                for left, right in zip(self.categories, other.categories, strict=True)
            ],
            DistinctValues.from_pairs(next(pairs), next(pairs), self.distinct.max_count),
            self.high_cardinality | other.high_cardinality,
        )

    def get_distinct_values(self, feature: int) -> np.ndarray | None:
        return None if feature in self.high_cardinality else self.distinct.get_values(feature)


def compute_column_stats(
    batches: Blocks[pa.RecordBatch], columns: InputColumns, max_bins: int, seed: int
) -> PrioritySample:
    """Return a sample whose `rows` are the features, as a batch or matrix, and whose `summary` is `TreeInputStats`."""
    size = max(_MIN_SAMPLE_SIZE, _SAMPLE_ROWS_PER_BIN * max_bins)
    sample = draw_sample(batches.map(partial(_summarize_batch, columns, max_bins, seed)), size)
    if sample is None:
        raise InputError("There is nothing to train on: the input has no valid rows of positive weight.")
    return sample


def _summarize_batch(columns: InputColumns, max_bins: int, seed: int, batch: pa.RecordBatch) -> Population:
    weights = columns.get_weights(batch)
    if columns.numeric_features.is_packed:
        rows = columns.numeric_features.to_matrix(batch)
        hashes, nonzero_counts = hash_matrix_rows(rows, seed)
        costs = 1.0 + nonzero_counts // _ELEMENTS_PER_UNIT
        distinct = (
            _find_distinct_dense(list(rows.T), max_bins) if is_dense(rows) else _find_distinct_sparse(rows, max_bins)
        )
    else:
        rows = batch.select(columns.features)
        hashes, costs = hash_rows(rows, seed), 1.0 + rows.num_columns // _ELEMENTS_PER_UNIT
        distinct = _find_distinct_dense(
            [to_float64(batch.column(name)) for name in columns.numeric_features.columns], max_bins
        )
    classes, label_sum = None, 0.0
    if columns.is_classification:
        codes, labels = encode_values(columns.get_labels(batch))
        classes = require_class_limit(ValueCounts(labels, np.bincount(codes, weights, len(labels))))
    else:
        label_sum = float((columns.get_targets(batch) * weights).sum())
    categories = [_limit_categories(count_values(batch.column(name))) for name in columns.categorical]
    stats = TreeInputStats(float(weights.sum()), classes, label_sum, categories, *distinct)
    return Population(rows, hashes, weights, costs=costs, summary=stats)


def _find_distinct_dense(columns: list[np.ndarray], max_count: int) -> tuple[DistinctValues, frozenset[int]]:
    uniques, high_cardinality = [], set()
    for feature, column in enumerate(columns):
        # A prefix usually shows that a continuous column exceeds the limit. NaN may be one of its values.
        exceeds_limit = (
            len(np.unique(column[: 2 * max_count + 2])) > max_count + 1
            or len(values := np.unique(column)) > max_count + 1
        )
        uniques.append(np.empty(0) if exceeds_limit else values)
        if exceeds_limit:
            high_cardinality.add(feature)
    features = np.repeat(np.arange(len(uniques)), list(map(len, uniques))) if uniques else np.empty(0, np.int64)
    return DistinctValues.from_pairs(features, np.concatenate([np.empty(0), *uniques]), max_count), frozenset(
        high_cardinality
    )


def _find_distinct_sparse(matrix: sparse.csr_array, max_count: int) -> tuple[DistinctValues, frozenset[int]]:
    with_zero = np.flatnonzero(np.bincount(matrix.indices, minlength=matrix.shape[1]) < matrix.shape[0])
    features, values = np.concatenate([matrix.indices, with_zero]), np.concatenate([matrix.data, 0.0 * with_zero])
    return DistinctValues.from_pairs(features, values, max_count), frozenset()


def _limit_categories(counts: ValueCounts) -> ValueCounts | None:
    return counts if len(counts) <= MAX_CATEGORY_COUNT else None
