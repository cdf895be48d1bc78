"""Task functions that compare two runs' tables by 64-bit hashes of their keys.

Keys are hashed as text, so that a change of type from integer to string is no change of key.
"""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlspark.numeric.arrow import from_numpy, to_numpy
from mlspark.numeric.hashing import hash_rows, hash_values, partition_by_hash

# The rows of both tables that have one value of this column are compared in one task.
KEY = "_key"
MAX_EXAMPLE_COUNT = 10

_PAIR_KEY = "_pair_key"


class RuleChanges(NamedTuple):
    kept_count: int
    added_count: int
    removed_count: int
    # The rules of highest count, with `KEY`.
    added: pa.Table
    removed: pa.Table

    @property
    def previous_row_count(self) -> int:
        return self.kept_count + self.removed_count

    def merge(self, other: RuleChanges) -> RuleChanges:
        return RuleChanges(
            self.kept_count + other.kept_count,
            self.added_count + other.added_count,
            self.removed_count + other.removed_count,
            _select_examples(pa.concat_tables([self.added, other.added])),
            _select_examples(pa.concat_tables([self.removed, other.removed])),
        )


class ListChanges(NamedTuple):
    previous_row_count: int
    kept_user_count: int
    added_user_count: int
    removed_user_count: int
    # The sum, over the users of both runs, of the fraction of the current list that the previous list has.
    overlap_sum: float


def add_rule_keys(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Append a hash of the first two columns, which is independent of the order of the items in each."""
    set_hashes = pa.RecordBatch.from_arrays(list(map(_hash_sets, batch.columns[:2])), batch.schema.names[:2])
    return batch.append_column(KEY, from_numpy(hash_rows(set_hashes, 0)))


def compute_list_keys(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Return hashes of the user, and of the (user, item) pair, of a batch of those two columns."""
    ids = pa.RecordBatch.from_arrays([column.cast(pa.string()) for column in batch.columns], ["user", "item"])
    keys = hash_values(ids.column(0)), hash_rows(ids, 0)
    return pa.RecordBatch.from_arrays(list(map(from_numpy, keys)), [KEY, _PAIR_KEY])


def compare_rules(previous: pa.Table, current: pa.Table) -> RuleChanges:
    previous_keys, current_keys = _get_keys(previous, KEY), _get_keys(current, KEY)
    added = current.filter(from_numpy(~np.isin(current_keys, previous_keys)))
    removed = previous.filter(from_numpy(~np.isin(previous_keys, current_keys)))
    counts = len(previous) - len(removed), len(added), len(removed)
    return RuleChanges(*counts, _select_examples(added), _select_examples(removed))


def compare_lists(previous: pa.Table, current: pa.Table) -> ListChanges:
    users, user_indices, list_lengths = np.unique(_get_keys(current, KEY), return_inverse=True, return_counts=True)
    previous_users = np.unique(_get_keys(previous, KEY))
    kept_count = int(np.isin(users, previous_users, assume_unique=True).sum())
    is_kept = np.isin(_get_keys(current, _PAIR_KEY), _get_keys(previous, _PAIR_KEY))
    overlap_sum = float((1 / list_lengths[user_indices[is_kept]]).sum())
    return ListChanges(
        len(previous), kept_count, len(users) - kept_count, len(previous_users) - kept_count, overlap_sum
    )


def partition_by_key(partition_count: int, batch: pa.RecordBatch) -> Iterator[tuple[int, pa.RecordBatch]]:
    for partition_id, row_indices in enumerate(partition_by_hash(batch[KEY], partition_count)):
        if len(row_indices):
            yield partition_id, batch.take(from_numpy(row_indices))


def compare_partition[T](
    compare: Callable[[pa.Table, pa.Table], T], schemas: list[pa.Schema], *sides: Iterator[pa.RecordBatch]
) -> Iterator[T]:
    """Compare the previous and the current batches of a partition, either of which may have none."""
    yield compare(*(pa.Table.from_batches(batches, schema) for batches, schema in zip(sides, schemas, strict=True)))


def _hash_sets(sets: pa.Array) -> pa.Array:
    sums = np.concatenate([np.zeros(1, np.uint64), np.cumsum(hash_values(sets.flatten().cast(pa.string())))])
    offsets = to_numpy(sets.offsets)
    return from_numpy(np.diff(sums[offsets - offsets[0]]).view(np.int64))


def _get_keys(table: pa.Table, name: str) -> np.ndarray:
    return to_numpy(table[name].combine_chunks())


def _select_examples(rules: pa.Table) -> pa.Table:
    order = np.lexsort((_get_keys(rules, KEY), -_get_keys(rules, "lift"), -_get_keys(rules, "count")))
    return rules.take(from_numpy(order[:MAX_EXAMPLE_COUNT]))
