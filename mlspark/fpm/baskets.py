"""Task functions that encode Arrow baskets as item indices, and partition them by item group.

Items are ranked by descending count. An itemset is owned by its last item, and that item by group `rank % group_count`,
so a group needs each basket only up to the last item that it owns. With 2 groups, the basket of ranks 0 1 2 4 sends
0 1 2 4 to group 0, and 0 1 to group 1.

A row stream is an int32 array that has each row's negated weight followed by its ranks: `-3 0 1 -1 0 2` is {0, 1} with
weight 3 and {0, 2} with weight 1.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlspark.fpm.sets import SetArray, remap_items
from mlspark.numeric.arrow import is_null, unpack_list_column
from mlspark.numeric.hashing import mix_bits
from mlspark.numeric.jit import no_alloc_kernel
from mlspark.preprocessing.vocabulary import ValueCounts, Vocabulary, encode_values


class BasketBlock(NamedTuple):
    """Baskets without duplicate or null items. `sets` has indices into `items`."""

    sets: SetArray
    items: ValueCounts
    null_item_count: int


def find_null_baskets(batch: pa.RecordBatch) -> dict[str, np.ndarray]:
    return {"the basket is null": is_null(batch.column(0))}


def pack_baskets(batch: pa.RecordBatch) -> BasketBlock:
    offsets, values = unpack_list_column(batch.column(0))
    codes, distinct = encode_values(values)
    out = SetArray(np.zeros_like(offsets), np.empty_like(codes))
    counts = np.zeros(len(distinct), np.int64)
    _drop_duplicates(SetArray(offsets, codes), out, counts, np.full(len(distinct), -1))
    sets = SetArray(out.offsets, out.items[: out.offsets[-1]])
    return BasketBlock(sets, ValueCounts(distinct, counts), values.null_count)


@no_alloc_kernel
def _drop_duplicates(baskets: SetArray, out: SetArray, counts: np.ndarray, last_row: np.ndarray) -> None:
    """Copy `baskets` to `out` without duplicates or -1. `counts` (output) and `last_row` (all -1): int64, (items,)."""
    end = 0
    for row in range(len(baskets.offsets) - 1):
        for position in range(baskets.offsets[row], baskets.offsets[row + 1]):
            code = baskets.items[position]
            if code >= 0 and last_row[code] != row:
                last_row[code] = row
                counts[code] += 1
                out.items[end] = code
                end += 1
        out.offsets[row + 1] = end


def partition_baskets(
    ranking: Vocabulary, group_count: int, is_untruncated: bool, baskets: BasketBlock
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield (group, row stream) pairs. Unless `is_untruncated`, a basket ends at the last item that the group owns."""
    ranked = remap_items(baskets.sets, ranking.find_indices(baskets.items.values))
    owners = (np.arange(len(ranking.values)) % group_count).astype(np.int32)
    max_span_count = min(len(ranked.items), group_count * (len(ranked.offsets) - 1))
    spans, heads = np.empty((max_span_count, 3), np.int32), np.full(group_count, -1)
    sizes = np.zeros((group_count, 2), np.int64)
    _find_spans(ranked, owners, is_untruncated, spans, heads, sizes)
    for group, (row_count, entry_count) in enumerate(sizes.tolist()):
        if row_count:
            stream = np.empty(row_count + entry_count + 1, np.int32)
            table = np.zeros(2 << row_count.bit_length(), np.int32)
            yield group, stream[: _merge_duplicate_rows(ranked.items, spans, heads[group], stream, table)]


@no_alloc_kernel
def _find_spans(
    ranked: SetArray, owners: np.ndarray, is_untruncated: bool, spans: np.ndarray, heads: np.ndarray, sizes: np.ndarray
) -> None:
    """Build a linked list per group in `spans`, int32 (n, 3) rows of (start, stop, previous), headed by `heads`.

    `owners`, int32 (items,), has each rank's group. `sizes`, int64 (groups, 2), receives row and entry counts.
    """
    span_count = 0
    for row in range(len(ranked.offsets) - 1):
        start, stop = ranked.offsets[row], ranked.offsets[row + 1]
        first_span = span_count
        for position in range(stop - 1, start - 1, -1):
            group = owners[ranked.items[position]]
            if heads[group] < first_span:
                end = stop if is_untruncated else position + 1
                spans[span_count, 0], spans[span_count, 1], spans[span_count, 2] = start, end, heads[group]
                heads[group] = span_count
                sizes[group, 0] += 1
                sizes[group, 1] += end - start
                span_count += 1
                if span_count - first_span == len(heads):
                    break


@no_alloc_kernel
def _merge_duplicate_rows(
    items: np.ndarray, spans: np.ndarray, span: int, stream: np.ndarray, table: np.ndarray
) -> int:
    """Write the list of `spans` from `span` to the int32 `stream`, with duplicates merged, and return the length.

    `table` is a zeroed int32 hash table. Merging shrinks the most frequent items' groups, whose rows are mostly equal.
    """
    mask = len(table) - 1
    end = 0
    while span >= 0:
        start, length = spans[span, 0], spans[span, 1] - spans[span, 0]
        span = spans[span, 2]
        stream[end] = -1
        digest = 0
        for offset in range(length):
            stream[end + 1 + offset] = items[start + offset]
            digest = digest * 1_000_003 + items[start + offset] + 1
        slot = np.int64(mix_bits(np.uint64(digest)) & np.uint64(mask))
        # A slot stores the position of a row's first item. The next row's negative weight terminates a comparison.
        while table[slot]:
            other, match_length = table[slot], 0
            while match_length < length and stream[other + match_length] == items[start + match_length]:
                match_length += 1
            if match_length == length and stream[other + length] < 0:
                break
            slot = (slot + 1) & mask
        if table[slot]:
            stream[table[slot] - 1] -= 1
        else:
            table[slot] = end + 1
            end += 1 + length
    return end
