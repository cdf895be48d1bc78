"""Task functions that drop redundant rules.

A rule is redundant if another has the same consequent, a proper subset of its antecedent, and at least its confidence.
The relation is transitive, so every redundant rule has a non-redundant witness, and any redundant rules can be dropped
before the others are tested. Confidences are compared by cross-multiplying int64 counts.
"""

from collections.abc import Iterator

import numpy as np

from mlspark.fpm.rules.blocks import RuleBlock
from mlspark.fpm.rules.signatures import CountTable, compute_shard_ids, compute_signatures, find_slot
from mlspark.fpm.sets import SetArray
from mlspark.numeric.counting_sort import group_row_indices
from mlspark.numeric.jit import no_alloc_kernel

# The target number of antecedent items in one prefix table. One consequent's rules are never divided.
_BUCKET_ENTRY_COUNT = 1 << 20
# In a prefix table, the value of a prefix that is no rule's antecedent. That of rule i is `_FIRST_RULE + i`.
_PREFIX_ONLY, _FIRST_RULE = 1, 2


def drop_redundant_extensions(table: CountTable, item_signatures: np.ndarray, rules: RuleBlock) -> RuleBlock:
    """Drop the rules with a witness that is one item shorter and whose counts are in `table`.

    This filter removes most redundant rules before the shuffle. It is valid only if all frequent itemsets are reported.
    """
    left, right = compute_signatures(rules.antecedents), compute_signatures(rules.consequents)
    lengths = rules.antecedents.lengths
    is_retained = np.ones(len(lengths), np.bool_)
    pending, offset = np.flatnonzero(lengths > 1), 0
    while len(pending):
        removed_items = rules.antecedents.items[rules.antecedents.offsets[pending] + offset]
        subsets = left.take(pending, 0) - item_signatures.take(removed_items, 0)
        subset_counts, joint_counts = table.get_counts(subsets), table.get_counts(subsets + right.take(pending, 0))
        is_redundant = (subset_counts > 0) & (
            joint_counts * rules.antecedent_counts[pending] >= rules.counts[pending] * subset_counts
        )
        is_retained[pending] = ~is_redundant
        offset += 1
        pending = pending[~is_redundant & (lengths[pending] > offset)]
    return rules.take(np.flatnonzero(is_retained))


def partition_by_consequent(partition_count: int, rules: RuleBlock) -> Iterator[tuple[int, RuleBlock]]:
    return _group_rules(rules, compute_shard_ids(compute_signatures(rules.consequents), partition_count))


def drop_redundant_rules(blocks: Iterator[RuleBlock]) -> Iterator[RuleBlock]:
    """Yield the non-redundant rules of `blocks`, which has all rules of each of its consequents."""
    rules = RuleBlock.concat(list(blocks))
    bucket_count = len(rules.antecedents.items) // _BUCKET_ENTRY_COUNT + 1
    for _, bucket in _group_rules(rules, compute_signatures(rules.consequents)[:, 1] % bucket_count):
        yield bucket.take(np.flatnonzero(~_find_redundant_rules(bucket)))


def _group_rules(rules: RuleBlock, keys: np.ndarray) -> Iterator[tuple[int, RuleBlock]]:
    groups = enumerate(group_row_indices(keys, int(keys.max(initial=0)) + 1))
    return ((key, rules.take(rows)) for key, rows in groups if len(rows))


def _find_redundant_rules(rules: RuleBlock) -> np.ndarray:
    """Return the mask of redundant rules, from a hash table that represents a prefix tree per consequent."""
    (offsets, items), lengths = rules.antecedents, rules.antecedents.lengths
    keys = compute_signatures(SetArray(np.arange(len(items) + 1), items))
    # The factor distinguishes an item in the consequent from the same item in the antecedent.
    roots = compute_signatures(rules.consequents) * 0x2545F4914F6CDD1D
    prefixes = np.cumsum(keys, axis=0)
    prefixes += np.repeat(roots + keys[offsets[:-1]] - prefixes[offsets[:-1]], lengths, axis=0)
    table = CountTable(len(items))
    table.add(prefixes, np.full(len(items), _PREFIX_ONLY))
    table.add(prefixes[offsets[1:] - 1], np.arange(len(lengths)) + _FIRST_RULE)
    is_redundant, stack_size = np.zeros(len(lengths), np.bool_), int(lengths.max()) + 2
    signature_stack, position_stack = np.zeros((stack_size, 2), np.int64), np.empty(stack_size, np.int64)
    _search_witnesses(rules, table.slots, roots, keys, signature_stack, position_stack, is_redundant)
    return is_redundant


@no_alloc_kernel
def _search_witnesses(
    rules: RuleBlock,
    slots: np.ndarray,
    roots: np.ndarray,
    keys: np.ndarray,
    signatures: np.ndarray,
    positions: np.ndarray,
    is_redundant: np.ndarray,
) -> None:
    """Fill `is_redundant` by a depth-first search of each antecedent's subsets that are prefixes in `slots`.

    All int64: `roots` (rules, 2) and `keys` (antecedent items, 2) are signatures, and the stacks are `signatures`
    (depth, 2) and `positions` (depth,).
    """
    for rule in range(len(is_redundant)):
        signatures[0, 0], signatures[0, 1] = roots[rule, 0], roots[rule, 1]
        depth, positions[0] = 0, rules.antecedents.offsets[rule]
        while depth >= 0 and not is_redundant[rule]:
            position = positions[depth]
            if position == rules.antecedents.offsets[rule + 1]:
                depth -= 1
                continue
            positions[depth] += 1
            for column in range(2):
                signatures[depth + 1, column] = signatures[depth, column] + keys[position, column]
            value = slots[find_slot(slots, signatures, depth + 1), 1]
            if value:
                depth += 1
                positions[depth] = position + 1
                other = value - _FIRST_RULE
                if other >= 0 and other != rule:
                    is_redundant[rule] = (
                        rules.counts[other] * rules.antecedent_counts[rule]
                        >= rules.counts[rule] * rules.antecedent_counts[other]
                    )
