"""Task functions of the first pass, which counts the baskets and each item's occurrences."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlspark.errors import InputError
from mlspark.fpm.baskets import BasketBlock
from mlspark.fpm.related_tasks import MAX_PAIRED_BASKET_LENGTH
from mlspark.numeric.arrow import from_numpy, to_numpy
from mlspark.numeric.hashing import partition_by_hash
from mlspark.preprocessing.vocabulary import ValueCounts, merge_counts

MAX_FREQUENT_ITEM_COUNT = 20_000_000
# The length of the popularity baseline's list.
_POPULAR_ITEM_COUNT = 10_000


class BasketStats(NamedTuple):
    basket_count: int
    entry_count: int
    squared_length_sum: int
    null_item_count: int
    # The number of baskets above `MAX_PAIRED_BASKET_LENGTH`.
    long_basket_count: int
    # The sum of each block's distinct item count.
    block_item_count: int
    # None if there are too many distinct items for the driver.
    items: ValueCounts | None


def compute_block_stats(block: BasketBlock) -> BasketStats:
    lengths, items = block.sets.lengths, block.items
    long_count = int(np.count_nonzero(lengths > MAX_PAIRED_BASKET_LENGTH))
    return BasketStats(
        len(lengths),
        len(block.sets.items),
        int(lengths @ lengths),
        block.null_item_count,
        long_count,
        len(items),
        items,
    )


def merge_stats(max_item_count: int, left: BasketStats, right: BasketStats) -> BasketStats:
    items = None if left.items is None or right.items is None else left.items + right.items
    totals = [a + b for a, b in zip(left[:-1], right[:-1], strict=True)]
    return BasketStats._make([*totals, items if items is not None and len(items) <= max_item_count else None])


def partition_items(partition_count: int, block: BasketBlock) -> Iterator[tuple[int, ValueCounts]]:
    return enumerate(map(block.items.take, partition_by_hash(block.items.values, partition_count)))


def merge_items(parts: Iterator[ValueCounts]) -> Iterator[ValueCounts]:
    yield merge_counts(list(parts))


def rank_items(items: ValueCounts) -> ValueCounts:
    """Sort `items` by descending count, then by value."""
    table = pa.record_batch([from_numpy(items.counts), items.values], ["count", "value"])
    return items.take(to_numpy(pc.sort_indices(table, [("count", "descending"), ("value", "ascending")])))


def select_popular(items: ValueCounts) -> ValueCounts:
    """Return the first `_POPULAR_ITEM_COUNT` of `rank_items(items)`."""
    if len(items) > _POPULAR_ITEM_COUNT:
        min_count = np.partition(items.counts, -_POPULAR_ITEM_COUNT)[-_POPULAR_ITEM_COUNT]
        items = items.take(np.flatnonzero(items.counts >= min_count))
    return rank_items(items).take(np.arange(min(len(items), _POPULAR_ITEM_COUNT)))


def select_frequent(min_count: int, partition_count: int, items: ValueCounts) -> tuple[ValueCounts, ValueCounts]:
    """Return the `items` with at least `min_count` occurrences, and the popular ones, of one of the partitions."""
    frequent = items.take(np.flatnonzero(items.counts >= min_count))
    if len(frequent) * partition_count > MAX_FREQUENT_ITEM_COUNT:
        raise InputError(f"More than {MAX_FREQUENT_ITEM_COUNT:,} distinct items are frequent: raise minSupport.")
    return frequent, select_popular(items)
