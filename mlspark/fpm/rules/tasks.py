"""Task functions that generate association rules on one tile of a grid (see `rules.trainer`)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from mlspark.engine.worker import get_partition_index
from mlspark.fpm.rules.blocks import RuleBlock
from mlspark.fpm.rules.redundancy import drop_redundant_extensions
from mlspark.fpm.rules.signatures import CountTable, compute_shard_ids, compute_signatures
from mlspark.fpm.sets import CompressedItemsets, SetArray, enumerate_subsets, expand_itemsets, subtract_sets


class RuleThresholds(NamedTuple):
    min_confidence: float
    min_lift: float
    max_consequent: int
    keeps_redundant: bool = True


class RuleGrid(NamedTuple):
    row_count: int
    column_count: int
    thresholds: RuleThresholds
    max_length: int
    basket_count: int
    item_counts: np.ndarray
    drops_redundant_extensions: bool


class SignatureCounts(NamedTuple):
    signatures: np.ndarray
    counts: np.ndarray


def compute_confidence(counts: np.ndarray, antecedent_counts: np.ndarray) -> np.ndarray:
    return counts / antecedent_counts


def compute_lift(
    counts: np.ndarray, antecedent_counts: np.ndarray, consequent_counts: np.ndarray, basket_count: int
) -> np.ndarray:
    """Divide exact products once, so that a lift of exactly 1.2 compares equal to the threshold 1.2."""
    return counts * float(basket_count) / (antecedent_counts * consequent_counts.astype(np.float64))


def partition_counts(grid: RuleGrid, compressed: CompressedItemsets) -> Iterator[tuple[int, SignatureCounts]]:
    for itemsets, source_rows in expand_itemsets(compressed.required, compressed.optional, grid.max_length):
        signatures, counts = compute_signatures(itemsets), compressed.counts[source_rows]
        columns = compute_shard_ids(signatures, grid.column_count)
        # Every task needs the count of every possible consequent.
        is_consequent = itemsets.lengths <= grid.thresholds.max_consequent
        for column in range(grid.column_count):
            selected = np.flatnonzero((columns == column) | is_consequent)
            part = SignatureCounts(signatures.take(selected, 0), counts[selected])
            yield from ((row * grid.column_count + column, part) for row in range(grid.row_count))


def partition_itemsets(
    grid: RuleGrid, blocks: Iterator[CompressedItemsets]
) -> Iterator[tuple[int, CompressedItemsets]]:
    for index, compressed in enumerate(blocks, get_partition_index()):
        first_task = index % grid.row_count * grid.column_count
        yield from ((first_task + column, compressed) for column in range(grid.column_count))


def generate_tile_rules(
    grid: RuleGrid, count_blocks: Iterator[SignatureCounts], blocks: Iterator[CompressedItemsets]
) -> Iterator[RuleBlock]:
    singletons = SetArray(np.arange(len(grid.item_counts) + 1), np.arange(len(grid.item_counts), dtype=np.int32))
    item_signatures = compute_signatures(singletons)
    parts = [SignatureCounts(item_signatures, grid.item_counts), *count_blocks]
    table = CountTable(sum(len(part.counts) for part in parts))
    while parts:
        table.add(*parts.pop())
    for compressed in blocks:
        for itemsets, source_rows in expand_itemsets(compressed.required, compressed.optional, grid.max_length):
            for rules in _select_rules(grid, table, itemsets, compressed.counts[source_rows]):
                yield (
                    drop_redundant_extensions(table, item_signatures, rules)
                    if grid.drops_redundant_extensions
                    else rules
                )


def _select_rules(
    grid: RuleGrid, table: CountTable, itemsets: SetArray, itemset_counts: np.ndarray
) -> Iterator[RuleBlock]:
    signatures, thresholds = compute_signatures(itemsets), grid.thresholds
    for consequents, rows in enumerate_subsets(itemsets, thresholds.max_consequent):
        right = compute_signatures(consequents)
        left = signatures.take(rows, 0) - right
        counts, left_counts = itemset_counts[rows], table.get_counts(left)
        confidences = compute_confidence(counts, np.maximum(left_counts, 1))
        # An empty antecedent has no count.
        is_confident = (left_counts > 0) & (confidences >= thresholds.min_confidence)
        if grid.column_count > 1:
            is_confident &= compute_shard_ids(left, grid.column_count) == get_partition_index() % grid.column_count
        confident = np.flatnonzero(is_confident)
        sides = counts[confident], left_counts[confident], table.get_counts(right.take(confident, 0))
        accepted = np.flatnonzero(compute_lift(*sides, grid.basket_count) >= thresholds.min_lift)
        if len(accepted):
            selected = consequents.take(confident[accepted])
            antecedents = subtract_sets(itemsets, rows[confident[accepted]], selected)
            yield RuleBlock(antecedents, selected, *(side[accepted] for side in sides))
