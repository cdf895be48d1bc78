"""Task functions that search one item group, and enforce `maxItemsets`."""

from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from mlspark.engine.worker import get_partition_index
from mlspark.errors import InputError
from mlspark.fpm.search.interface import ALL, ItemsetBuffer, ItemsetSearch, MiningConfig
from mlspark.fpm.search.projection import BasketGroup
from mlspark.fpm.sets import CompressedItemsets


class MiningPlan(NamedTuple):
    search_class: type[ItemsetSearch]
    config: MiningConfig
    group_count: int
    # Each rank's index in the model's item list.
    item_indices: np.ndarray
    max_itemsets: int


class ItemsetCounts(NamedTuple):
    by_length: Counter[int]
    # The size of all compressed itemsets, and of those that were counted but not stored.
    nbytes: int
    dropped_bytes: int


class MinedBlock(NamedTuple):
    compressed: CompressedItemsets | None
    counts: ItemsetCounts


def create_itemset_limit_error(config: MiningConfig, max_itemsets: int) -> InputError:
    closed_hint = ', or set target="closed"' if config.target == ALL else ""
    return InputError(
        f"More than {max_itemsets:,} itemsets (maxItemsets) occur in {config.min_count:,} or more baskets: "
        f"raise minSupport, set maxLength{closed_hint}."
    )


def mine_group(plan: MiningPlan, max_stored_bytes: float, streams: Iterable[np.ndarray]) -> Iterator[MinedBlock]:
    """Yield this partition's itemsets. Beyond `max_stored_bytes` they are only counted, to bound disk use."""
    buffer = ItemsetBuffer.allocate(len(plan.item_indices))
    itemset_count = nbytes = 0
    for _ in _run_search(plan, streams, buffer):
        compressed = buffer.flush(plan.item_indices)
        by_length = compressed.count_by_length(plan.config.max_length)
        itemset_count, nbytes = itemset_count + by_length.total(), nbytes + compressed.nbytes
        if max(itemset_count, int(buffer.progress[1])) > plan.max_itemsets:
            raise create_itemset_limit_error(plan.config, plan.max_itemsets)
        if nbytes > max_stored_bytes:
            yield MinedBlock(None, ItemsetCounts(by_length, compressed.nbytes, compressed.nbytes))
        elif by_length:
            yield MinedBlock(compressed, ItemsetCounts(by_length, compressed.nbytes, 0))


def try_mine_group(plan: MiningPlan, max_stored_bytes: float, streams: Iterable[np.ndarray]) -> Iterator[MinedBlock]:
    """Like `mine_group`, but where a limit is exceeded, yield a count above `max_itemsets` and do not fail the task."""
    try:
        yield from mine_group(plan, max_stored_bytes, streams)
    except InputError:
        yield MinedBlock(None, ItemsetCounts(Counter({0: plan.max_itemsets + 1}), 0, 0))


def _run_search(plan: MiningPlan, streams: Iterable[np.ndarray], buffer: ItemsetBuffer) -> Iterator[None]:
    """Search each owned item's projection, and yield whenever the buffer must be flushed and the limit checked."""
    group = BasketGroup(streams, get_partition_index(), plan.group_count, len(plan.item_indices))
    search, is_untruncated = plan.search_class(plan.config, buffer), plan.config.target != ALL
    for item in group.owned_items:
        projection = group.project(item, plan.config.min_count, is_untruncated)
        # If a later item is a perfect extension, that item owns every closed itemset of this projection.
        if not (is_untruncated and projection.perfect.max(initial=0) > item):
            yield from search.run(projection)
    yield
