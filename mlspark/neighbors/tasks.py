"""Task functions that encode the training rows and search them for the k nearest neighbors."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mlspark.distance.measures import DistanceMeasure
from mlspark.distance.search import NeighborIndex
from mlspark.distance.top_k import TopK, create_top_k, merge_top_k, sort_top_k
from mlspark.numeric.arrow import build_list_column, compute_offsets, from_numpy, to_numpy
from mlspark.numeric.hashing import hash_rows, hash_values
from mlspark.numeric.matrices import Matrix
from mlspark.numeric.vector_columns import build_vector_column
from mlspark.preprocessing.design import Design, select_training_rows
from mlspark.preprocessing.feature_columns import Features

# The columns of a training row: its features, a hash that breaks ties, its label or id, and its weight.
ROW, KEY, VALUE, WEIGHT = "row", "key", "value", "weight"


def encode_training_rows(
    design: Design, value_column: str, skip_invalid: bool, batch: pa.RecordBatch
) -> Iterator[pa.RecordBatch]:
    if (batch := select_training_rows(design.columns, skip_invalid, batch)).num_rows:
        # Sorted by name, so that the order of `featureCols` does not affect ties.
        hashes = hash_rows(batch.select(sorted(batch.schema.names)), 0)
        keys = from_numpy((hashes >> np.uint64(1)).view(np.int64))
        weights = from_numpy(design.columns.get_weights(batch))
        values = design.columns.get_labels(batch) if design.columns.is_classification else batch.column(value_column)
        yield pa.record_batch(
            [build_vector_column(design.to_matrix(batch)), keys, values, weights], [ROW, KEY, VALUE, WEIGHT]
        )


def get_feature_matrix(block: pa.RecordBatch) -> Matrix:
    return Features((ROW,), is_packed=True).to_matrix(block)


def apply_to_weighted_rows[T](function: Callable[[Matrix, np.ndarray], T], block: pa.RecordBatch) -> T:
    return function(get_feature_matrix(block), to_numpy(block[WEIGHT]))


def count_undefined_rows(measure: DistanceMeasure, block: pa.RecordBatch) -> int:
    return int(measure.find_undefined_rows(get_feature_matrix(block)).sum())


def validate_queries(measure: DistanceMeasure, design: Design, batch: pa.RecordBatch) -> dict[str, np.ndarray]:
    """Return a mask of invalid rows per reason, including the rows for which `measure` is undefined."""
    violations = design.columns.validate_rows(batch)
    is_undefined = ~np.any([np.zeros(len(batch), np.bool_), *violations.values()], axis=0)
    if is_undefined.any():
        is_undefined[is_undefined] = measure.find_undefined_rows(
            design.to_matrix(batch.filter(from_numpy(is_undefined)))
        )
    return violations | {measure.undefined_reason: is_undefined}


class NeighborLists(NamedTuple):
    """Query i has the entries from `offsets[i]` to `offsets[i + 1]`, nearest first."""

    offsets: np.ndarray
    distances: np.ndarray
    values: pa.Array
    weights: np.ndarray

    @property
    def queries(self) -> np.ndarray:
        """The query index of each entry."""
        return np.repeat(np.arange(len(self.offsets) - 1), np.diff(self.offsets))


class _RowMetadata(NamedTuple):
    """Training rows without their features, sorted by key."""

    rows: pa.RecordBatch

    @classmethod
    def from_batches(cls, parts: Sequence[pa.RecordBatch]) -> _RowMetadata:
        rows = pa.concat_batches([part.select([KEY, VALUE, WEIGHT]) for part in parts])
        return cls(rows.take(from_numpy(np.argsort(to_numpy(rows[KEY])))))

    def find_rows(self, keys: np.ndarray) -> pa.RecordBatch:
        return self.rows.take(from_numpy(np.searchsorted(to_numpy(self.rows[KEY]), keys)))


class KNearestSearch(NamedTuple):
    """A `ShardedSearch`. Training rows and queries for which the measure is undefined have no neighbors."""

    measure: DistanceMeasure
    k: int
    feature_count: int

    @property
    def bytes_per_query(self) -> int:
        return 48 * self.k

    def prepare_shard(self, blocks: list[pa.RecordBatch]) -> tuple[list[NeighborIndex], _RowMetadata]:
        indexes = []
        for block in blocks:
            matrix, keys = get_feature_matrix(block), to_numpy(block[KEY])
            if (is_undefined := self.measure.find_undefined_rows(matrix)).any():
                matrix, keys = matrix[~is_undefined], keys[~is_undefined]
            if len(keys):
                indexes.append(NeighborIndex(self.measure, self.measure.prepare_rows(matrix), keys))
        return indexes, _RowMetadata.from_batches(blocks)

    def search_shard(
        self, prepared_shard: tuple[list[NeighborIndex], _RowMetadata], queries: Matrix
    ) -> tuple[TopK, pa.RecordBatch]:
        indexes, metadata = prepared_shard
        best, prepared_queries = create_top_k(queries.shape[0], self.k), self.measure.prepare_rows(queries)
        for index in indexes:
            index.search(prepared_queries, best)
        is_undefined = self.measure.find_undefined_rows(queries)
        best.scores[is_undefined], best.ids[is_undefined] = -np.inf, -1
        return best, metadata.find_rows(np.unique(best.ids[best.ids >= 0]))

    def merge_results(self, results: list[tuple[TopK, pa.RecordBatch]]) -> NeighborLists:
        best = results[0][0]
        for other, _ in results[1:]:
            merge_top_k(best, other)
        has_neighbor = sort_top_k(best).ids >= 0
        rows = _RowMetadata.from_batches([metadata for _, metadata in results]).find_rows(best.ids[has_neighbor])
        distances = self.measure.finalize_distances(0 - best.scores[has_neighbor], self.feature_count)
        return NeighborLists(compute_offsets(has_neighbor.sum(axis=1)), distances, rows[VALUE], to_numpy(rows[WEIGHT]))


def append_outputs(
    passthrough_columns: list[str],
    compute_outputs: Callable[[Any], Sequence[pa.Array]],
    output_indices: list[int],
    column_names: list[str],
    entry: tuple[pa.RecordBatch, Any],
) -> pa.RecordBatch:
    rows, result = entry
    columns = compute_outputs(result)
    outputs = [columns[index] for index in output_indices]
    return pa.RecordBatch.from_arrays([*rows.select(passthrough_columns).columns, *outputs], column_names)


def build_neighbor_lists(neighbors: NeighborLists) -> list[pa.Array]:
    return [
        build_list_column(neighbors.offsets, values) for values in (neighbors.values, from_numpy(neighbors.distances))
    ]


def explode_neighbors(
    passthrough_columns: list[str],
    self_id_column: str | None,
    k: int,
    column_names: list[str],
    entry: tuple[pa.RecordBatch, NeighborLists],
) -> pa.RecordBatch:
    """Emit one row per neighbor, except the first whose id equals the query's `self_id_column`."""
    rows, neighbors = entry
    query_indices, is_selected = neighbors.queries, np.ones(len(neighbors.distances), np.bool_)
    if self_id_column:
        query_hashes, neighbor_hashes = hash_values(rows[self_id_column]), hash_values(neighbors.values)
        matches = np.flatnonzero(query_hashes[query_indices] == neighbor_hashes)
        is_selected[matches[np.unique(query_indices[matches], return_index=True)[1]]] = False
    selected_offsets = compute_offsets(is_selected)
    ranks = selected_offsets[1:] - selected_offsets[neighbors.offsets[query_indices]]
    selected = np.flatnonzero(is_selected & (ranks <= k))
    rank_column, distances = from_numpy(ranks[selected].astype(np.int32)), from_numpy(neighbors.distances[selected])
    repeated = rows.select(passthrough_columns).take(from_numpy(query_indices[selected])).columns
    return pa.record_batch([*repeated, neighbors.values.take(selected), rank_column, distances], column_names)
