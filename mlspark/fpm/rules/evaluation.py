"""Task functions that score rules on held-out baskets."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlspark.fpm.baskets import BasketBlock
from mlspark.fpm.rules.blocks import RuleBlock
from mlspark.fpm.rules.suggestions import RuleIndex, count_matches, find_suggestions
from mlspark.fpm.sets import SetArray, subtract_sets
from mlspark.fpm.tables import to_rule_batch
from mlspark.numeric.arrow import from_numpy
from mlspark.numeric.hashing import hash_rows, mix_bits
from mlspark.preprocessing.vocabulary import Vocabulary


class CompletionCounts(NamedTuple):
    basket_count: int
    hit_count: int
    baseline_hit_count: int


def hide_items(block: BasketBlock, seed: int) -> tuple[SetArray, np.ndarray]:
    """Remove one item from each basket of two or more, and return the remainders and the removed items.

    The choice depends only on `seed` and on the basket as a set of values.
    """
    baskets = block.sets.take(np.flatnonzero(block.sets.lengths > 1))
    starts, lengths = baskets.offsets[:-1], baskets.lengths
    hashes = hash_rows(pa.record_batch([block.items.values], ["item"]), seed)[baskets.items]
    keys = mix_bits(hashes ^ np.repeat(mix_bits(np.add.reduceat(hashes, starts)), lengths))
    minima = np.flatnonzero(keys == np.repeat(np.minimum.reduceat(keys, starts), lengths))
    hidden = baskets.items[minima[np.searchsorted(minima, starts)]]
    return subtract_sets(baskets, np.arange(len(hidden)), SetArray(np.arange(len(hidden) + 1), hidden)), hidden


def count_hits(
    index: RuleIndex, vocabulary: Vocabulary, popular_items: Vocabulary, k: int, seed: int, block: BasketBlock
) -> CompletionCounts:
    """Count the baskets whose hidden item is in the top `k` by the rules, and by popularity, for the other items."""
    remainders, hidden = hide_items(block, seed)
    indices = vocabulary.find_indices(block.items.values)
    queries = SetArray(remainders.offsets, indices[remainders.items])
    suggested, _ = find_suggestions(index, queries, len(vocabulary.values), k)
    hit_count = np.count_nonzero(suggested.items == np.repeat(indices[hidden], suggested.lengths))
    ranks = popular_items.find_indices(block.items.values)
    hidden_ranks, other_ranks = ranks[hidden], ranks[remainders.items]
    # The baseline, like the rules, suggests no item that the basket has.
    is_skipped = (other_ranks >= 0) & (other_ranks < np.repeat(hidden_ranks, remainders.lengths))
    positions = hidden_ranks - np.add.reduceat(is_skipped, remainders.offsets[:-1], dtype=np.int64)
    return CompletionCounts(len(hidden), int(hit_count), int(np.count_nonzero((hidden_ranks >= 0) & (positions < k))))


def count_rule_matches(index: RuleIndex, vocabulary: Vocabulary, blocks: Iterator[BasketBlock]) -> Iterator[np.ndarray]:
    """Yield int64 (rules, 2): the number of baskets that contain each rule's antecedent, and both its sides."""
    counts, states = np.zeros((len(index.ranks), 2), np.int64), np.zeros(len(vocabulary.values), np.int32)
    for block in blocks:
        items = vocabulary.find_indices(block.items.values)[block.sets.items]
        count_matches(index, SetArray(block.sets.offsets, items), states, counts)
    yield counts


def to_evaluated_batch(
    item_values: pa.Array, basket_count: int, evaluated: tuple[RuleBlock, np.ndarray]
) -> pa.RecordBatch:
    """Convert rules and their `count_rule_matches`. A rule that matches no held-out basket has a null confidence."""
    rules, counts = evaluated
    antecedent_counts, joint_counts = counts.T
    validity = from_numpy(antecedent_counts > 0).buffers()[1]
    confidences = pa.py_buffer(joint_counts / np.maximum(antecedent_counts, 1))
    return (
        to_rule_batch(item_values, basket_count, rules)
        .append_column("test_antecedent_count", from_numpy(antecedent_counts))
        .append_column("test_count", from_numpy(joint_counts))
        .append_column("test_confidence", pa.Array.from_buffers(pa.float64(), len(counts), [validity, confidences]))
    )
