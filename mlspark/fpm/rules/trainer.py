"""Distributed generation of association rules.

A rule needs its antecedent's count, which any task may have mined. Tasks form a grid: each column has a shard of the
counts, by signature, and each row a partition of the itemsets. A task evaluates the rules of its row's itemsets whose
antecedent is in its column's shard. One column is usually sufficient. To drop redundant rules, a further shuffle
groups the rules by consequent.
"""

import math
from functools import partial

from mlspark.engine.blocks import Blocks
from mlspark.fpm.rules import redundancy, tasks
from mlspark.fpm.rules.blocks import RuleBlock
from mlspark.fpm.rules.tasks import RuleGrid, RuleThresholds
from mlspark.fpm.trainer import MiningResult

# Counts per task, at 16 bytes each in a hash table with a load factor of at least 3/8.
MAX_SHARD_SIZE = 12_000_000
_MAX_ITEMSET_BYTES_PER_TASK = 512 << 20
_MIN_CANDIDATES_PER_TASK = 200_000
_MAX_PARALLEL_ROW_COUNT = 16
_MAX_CANDIDATES_PER_REDUNDANCY_TASK = 10_000_000


def generate_rules(result: MiningResult, thresholds: RuleThresholds, candidate_count: int) -> Blocks[RuleBlock]:
    blocks, totals = result.compressed, result.totals
    if not candidate_count:
        return blocks.distribute([])
    signature_count = sum(totals.by_length) if result.rule_sides is None else candidate_count
    row_count = min(blocks.core_count, _MAX_PARALLEL_ROW_COUNT, math.ceil(candidate_count / _MIN_CANDIDATES_PER_TASK))
    row_count = max(row_count, math.ceil(totals.compressed_bytes / _MAX_ITEMSET_BYTES_PER_TASK))
    column_count = math.ceil(signature_count / MAX_SHARD_SIZE)
    drops_extensions = not thresholds.keeps_redundant and result.rule_sides is None
    grid = RuleGrid(
        row_count,
        column_count,
        thresholds,
        totals.max_length,
        totals.basket_count,
        result.items.counts,
        drops_extensions,
    )
    task_count = row_count * column_count
    count_blocks = (result.rule_sides or blocks).flat_map(partial(tasks.partition_counts, grid)).exchange(task_count)
    itemsets = blocks.map_partitions(partial(tasks.partition_itemsets, grid)).exchange(task_count)
    rules = count_blocks.zip_partitions(itemsets, partial(tasks.generate_tile_rules, grid))
    # Only an itemset of three or more items has a rule that can be redundant.
    if thresholds.keeps_redundant or not any(totals.by_length[3:]):
        return rules
    partition_count = max(row_count, math.ceil(candidate_count / _MAX_CANDIDATES_PER_REDUNDANCY_TASK))
    shuffled = rules.flat_map(partial(redundancy.partition_by_consequent, partition_count)).exchange(partition_count)
    return shuffled.map_partitions(redundancy.drop_redundant_rules)
