"""Executor side: the input rows that the itemset jobs reject."""

import numpy as np
import pyarrow as pa

from mlspark.fpm.baskets import find_null_baskets
from mlspark.fpm.order_lines import find_null_basket_ids
from mlspark.numeric.arrow import compute_offsets, from_numpy, is_null, unpack_list_column
from mlspark.recommendation.data.parsing import parse_times


def validate_order_lines(batch: pa.RecordBatch) -> dict[str, np.ndarray]:
    """`batch` has the basket ids, the items and optionally the times."""
    return (
        find_null_basket_ids(batch) | {"the line has no item": is_null(batch.column(1))} | _find_invalid_times(batch, 2)
    )


def validate_baskets(batch: pa.RecordBatch) -> dict[str, np.ndarray]:
    """`batch` has the baskets and optionally the times."""
    item_counts, null_counts = _count_items(batch.column(0))
    return (
        find_null_baskets(batch)
        | {"every item of the basket is null": (null_counts > 0) & (null_counts == item_counts)}
        | _find_invalid_times(batch, 1)
    )


def convert_times(batch: pa.RecordBatch) -> list[pa.Array]:
    return [from_numpy(parse_times(batch.column(0)))]


def count_partial_baskets(batch: pa.RecordBatch) -> int:
    """Return the number of baskets that have a null item."""
    _, null_counts = _count_items(batch.column(0))
    return int(np.count_nonzero(null_counts))


def _find_invalid_times(batch: pa.RecordBatch, column_index: int) -> dict[str, np.ndarray]:
    if batch.num_columns <= column_index:
        return {}
    return {"the time is null or not a time": ~np.isfinite(parse_times(batch.column(column_index)))}


def _count_items(baskets: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return each basket's number of items and of null items."""
    offsets, items = unpack_list_column(baskets)
    null_offsets = compute_offsets(is_null(items))[offsets] if items.null_count else np.zeros_like(offsets)
    return np.diff(offsets), np.diff(null_offsets)
