"""Task functions that convert itemsets and rules to and from the Arrow batches of output tables and saved models."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from mlspark.fpm.rules.blocks import RuleBlock
from mlspark.fpm.rules.tasks import compute_confidence, compute_lift
from mlspark.fpm.sets import CompressedItemsets, SetArray, expand_itemsets
from mlspark.numeric.arrow import from_numpy, to_numpy

STORED_COLUMNS = ("required", "optional", "count")
ITEMSET_MEASURES = ("support",)
RULE_MEASURES = ("support", "confidence", "lift", "leverage", "conviction")


def to_frequency_batches(
    item_values: pa.Array, max_length: int, compressed: CompressedItemsets
) -> Iterator[pa.RecordBatch]:
    for itemsets, source_rows in expand_itemsets(compressed.required, compressed.optional, max_length):
        yield pa.RecordBatch.from_arrays(
            [itemsets.to_arrow(item_values), from_numpy(compressed.counts[source_rows])], ["items", "count"]
        )


def to_itemset_batches(
    item_values: pa.Array, max_length: int, basket_count: int, compressed: CompressedItemsets
) -> Iterator[pa.RecordBatch]:
    for batch in to_frequency_batches(item_values, max_length, compressed):
        yield batch.append_column("support", from_numpy(to_numpy(batch["count"]) / basket_count))


def count_rules(rules: RuleBlock) -> int:
    return len(rules.counts)


def to_rule_batch(item_values: pa.Array, basket_count: int, rules: RuleBlock) -> pa.RecordBatch:
    both, left, right = (counts.astype(np.float64) for counts in rules[2:])
    scaled_errors = (left - both) * basket_count
    measures = (
        both / basket_count,
        compute_confidence(both, left),
        compute_lift(both, left, right, basket_count),
        (both * basket_count - left * right) / float(basket_count) ** 2,
        np.divide(
            left * (basket_count - right), scaled_errors, out=np.full(len(both), np.inf), where=scaled_errors > 0
        ),
    )
    columns = [
        rules.antecedents.to_arrow(item_values),
        rules.consequents.to_arrow(item_values),
        *map(from_numpy, (rules.counts, *measures)),
    ]
    return pa.RecordBatch.from_arrays(columns, ["antecedent", "consequent", "count", *RULE_MEASURES])


def to_stored_batch(compressed: CompressedItemsets) -> pa.RecordBatch:
    columns = [compressed.required.to_arrow(), compressed.optional.to_arrow(), from_numpy(compressed.counts)]
    return pa.RecordBatch.from_arrays(columns, STORED_COLUMNS)


def from_stored_batch(batch: pa.RecordBatch) -> CompressedItemsets:
    return CompressedItemsets(
        SetArray.from_arrow(batch.column(0)), SetArray.from_arrow(batch.column(1)), to_numpy(batch.column(2))
    )
