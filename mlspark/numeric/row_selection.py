"""Row selection and concatenation that treat arrays, matrices, Arrow data and tuples of them uniformly."""

from collections.abc import Iterable, Sequence
from typing import Any, cast

import numpy as np
import pyarrow as pa

from mlspark.numeric.arrow import from_numpy
from mlspark.numeric.matrices import stack_rows


def take_rows[R](rows: R, indices: np.ndarray | slice) -> R:
    value: Any = rows
    if isinstance(value, tuple):
        return rebuild_tuple(value, [take_rows(part, indices) for part in value])
    if isinstance(value, pa.Array | pa.RecordBatch) and not isinstance(indices, slice):
        return value.take(from_numpy(indices))
    # `take` is faster than indexing, but first copies an array that is not contiguous.
    can_take = isinstance(value, np.ndarray) and value.flags.c_contiguous and not isinstance(indices, slice)
    return value.take(indices, axis=0) if can_take else value[indices]


def concat_rows[R](parts: Sequence[R]) -> R:
    values: Sequence[Any] = parts
    first = values[0]
    if len(values) == 1:
        return first
    if isinstance(first, tuple):
        return rebuild_tuple(first, [concat_rows(fields) for fields in zip(*values, strict=True)])
    if isinstance(first, pa.Array | pa.RecordBatch):
        return pa.concat_arrays(values) if isinstance(first, pa.Array) else pa.concat_batches(values)
    return cast(R, np.concatenate(values) if first.ndim == 1 else stack_rows(values))


def rebuild_tuple(template: Any, fields: Iterable[Any]) -> Any:
    """Return `fields` as a tuple of the same class as `template`, named or plain."""
    return type(template)(*fields) if hasattr(template, "_fields") else tuple(fields)
