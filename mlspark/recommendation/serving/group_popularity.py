"""Item popularity within each user group, such as an age band in a city."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from mlspark.distance.top_k import select_top_k_segments
from mlspark.engine import frames
from mlspark.engine.blocks import Blocks, add_values
from mlspark.errors import InputError
from mlspark.numeric.matrices import replace_values, to_sparse
from mlspark.numeric.row_selection import concat_rows, take_rows
from mlspark.preprocessing.ids import find_invalid_ids
from mlspark.preprocessing.validation import drop_invalid_rows
from mlspark.preprocessing.vocabulary import ValueCounts
from mlspark.recommendation.data.csr import Csr, build_float32_csr, create_empty_csr, encode_one_hot, expand_row_indices
from mlspark.recommendation.data.csr_builder import partition_rows
from mlspark.recommendation.data.distributed_table import concat_chunks, partition_by_modulo
from mlspark.recommendation.data.factor_tables import VectorSchema
from mlspark.recommendation.data.indexed_rows import IndexedRows
from mlspark.recommendation.data.rating_columns import check_column
from mlspark.recommendation.data.ratings import RatingBatch
from mlspark.recommendation.serving.top_n import GROUPS
from mlspark.recommendation.serving.user_batches import MODEL, UserBatch

MAX_GROUP_COUNT = 100_000
# The number of items stored per group is the budget divided by the group count, within these bounds.
_TOTAL_ENTRY_BUDGET, _MIN_ITEMS_PER_GROUP, _MAX_ITEMS_PER_GROUP = 10_000_000, 100, 10_000


class GroupPopularity(NamedTuple):
    keys: pa.Array
    # One row per group: its items by descending popularity, with the fraction of its users who have each.
    popular: Csr

    @classmethod
    def from_table(cls, table: pa.Table, item_count: int) -> GroupPopularity:
        batch = pa.RecordBatch.from_arrays([column.combine_chunks() for column in table.columns], table.column_names)
        return cls(batch["group"], to_sparse(VectorSchema(item_count, False).decode("shares", batch)))

    def to_table(self) -> pa.Table:
        return pa.table(
            {"group": self.keys} | VectorSchema(self.popular.shape[1], False).encode("shares", self.popular)
        )


def read_memberships(frame: DataFrame, user: str, columns: Sequence[str], skip_invalid: bool) -> Blocks[RatingBatch]:
    """Read each user's `columns` as one group key. A null in any of them means that the user has no group."""
    check_column(frame, user, "user")
    batches = frames.scan_columns(frame, [user, *columns]).map(
        partial(drop_invalid_rows, partial(validate_keys, "user"), skip_invalid)
    )
    return batches.map(partial(_encode_memberships, pa.scalar("\x1f")))


def validate_keys(role: str, batch: pa.RecordBatch) -> dict[str, np.ndarray]:
    return find_invalid_ids(batch.column(0), role)


def collect_group_keys(memberships: Blocks[RatingBatch]) -> pa.Array:
    group_counts: ValueCounts | None = memberships.map(RatingBatch.count_items).reduce(_merge_group_counts)
    return _check_group_count(group_counts).sort_by_value().values if group_counts else pa.array([], pa.string())


def compute_group_popularity(
    user_batches: Blocks[UserBatch], keys: pa.Array, item_count: int, implicit: bool
) -> GroupPopularity:
    partition_count = user_batches.partition_count
    items_per_group = int(np.clip(_TOTAL_ENTRY_BUDGET // max(len(keys), 1), _MIN_ITEMS_PER_GROUP, _MAX_ITEMS_PER_GROUP))
    counts = user_batches.flat_map(partial(_count_group_items, implicit, partition_count)).exchange(partition_count)
    chunks = counts.map_partitions(partial(_select_popular_items, items_per_group)).collect()
    indices, rows = concat_chunks(create_empty_csr(0, item_count), chunks)
    return GroupPopularity(take_rows(keys, indices), rows)


def _encode_memberships(separator: pa.Scalar, batch: pa.RecordBatch) -> RatingBatch:
    if any(pa.types.is_nested(column.type) for column in batch.columns):
        raise InputError("Each of groupCols must hold scalar values, such as strings or numbers.")
    texts = (column.cast(pa.string()) for column in batch.columns[1:])
    return RatingBatch.from_columns(batch.column(0), pc.binary_join_element_wise(*texts, separator))


def _merge_group_counts(left: ValueCounts, right: ValueCounts) -> ValueCounts:
    return _check_group_count(add_values(left, right))


def _check_group_count(group_counts: ValueCounts) -> ValueCounts:
    if len(group_counts) > MAX_GROUP_COUNT:
        raise InputError(f"There are over {MAX_GROUP_COUNT:,} user groups: set groupCols to fewer or coarser columns.")
    return group_counts


def _count_group_items(
    implicit: bool, partition_count: int, user_batch: UserBatch
) -> Iterator[tuple[int, tuple[IndexedRows, np.ndarray]]]:
    """Yield each group's user count per item and its size, keyed by the group's partition id."""
    if user_batch.source == MODEL:
        ratings, memberships = user_batch.users.ratings, user_batch.inputs[GROUPS].T.tocsr()
        sizes = np.diff(memberships.indptr)
        present = np.flatnonzero(sizes).astype(np.int32)
        counts = memberships[present] @ replace_values(ratings, ratings.data > 0 if implicit else np.ones(ratings.nnz))
        partition_ids = partition_by_modulo(partition_count, present)
        yield from partition_rows((IndexedRows(present, counts), sizes[present]), partition_ids, partition_count)


def _select_popular_items(
    items_per_group: int, parts: Iterator[tuple[IndexedRows, np.ndarray]]
) -> Iterator[IndexedRows]:
    if received := list(parts):
        (groups, counts), sizes = concat_rows(received)
        indices, rows = np.unique(groups, return_inverse=True)
        totals = (encode_one_hot(rows, len(indices)).T.tocsr() @ counts).sorted_indices()
        fractions = (totals.data / np.bincount(rows, sizes)[expand_row_indices(totals)]).astype(np.float32)
        offsets, positions = select_top_k_segments(totals.indptr.astype(np.int64), fractions, items_per_group)
        yield IndexedRows(
            indices, build_float32_csr(offsets, totals.indices[positions], fractions[positions], totals.shape[1])
        )
