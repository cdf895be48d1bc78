"""Matrices as Arrow columns of Spark vectors. Declare such a column as `pyspark.ml.linalg.VectorUDT()`."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from mlspark.errors import InputError
from mlspark.numeric.arrow import compute_offsets, from_numpy, stack_columns, to_float64
from mlspark.numeric.matrices import Matrix

_INDICES = pa.list_(pa.field("element", pa.int32(), nullable=False))
_VALUES = pa.list_(pa.field("element", pa.float64(), nullable=False))
_SPARSE, _DENSE = 0, 1

VECTOR_TYPE = pa.struct(
    [pa.field("type", pa.int8(), nullable=False), ("size", pa.int32()), ("indices", _INDICES), ("values", _VALUES)]
)


def is_vector(data_type: Any) -> bool:
    """Match the Spark type by class name, because importing it would load all of `pyspark.ml`."""
    return type(data_type).__name__ == "VectorUDT"


def assemble_vectors(
    inputs: list[str], allow_missing: bool, output: str, names: list[str], batch: pa.RecordBatch
) -> pa.RecordBatch:
    """Return the columns `names`, where `output` is the result of Spark's `VectorAssembler` on `inputs`."""
    matrix = stack_columns([to_float64(batch.column(name)) for name in inputs])
    if not allow_missing and np.isnan(matrix.min(initial=0)):
        raise InputError(
            f"{inputs[np.isnan(matrix).any(axis=0).argmax()]!r} is null or NaN in a row, which the VectorAssembler of "
            f'{output!r} refuses. Remove such rows, or set its handleInvalid to "keep" or "skip".'
        )
    return pa.record_batch(
        [_build_compressed_vectors(matrix) if name == output else batch.column(name) for name in names], names
    )


def _build_compressed_vectors(matrix: np.ndarray) -> pa.Array:
    """Return vectors as Spark's `Vector.compressed` does: each row is sparse if that takes less memory."""
    column_count, is_non_zero = matrix.shape[1], matrix != 0
    if is_non_zero.all():
        return build_dense_vectors(matrix)
    counts = np.count_nonzero(is_non_zero, axis=1)
    # Bytes in the JVM.
    is_sparse = 12 * counts + 28 < 8 * column_count + 12
    indices = (np.flatnonzero(is_non_zero[is_sparse]) % column_count).astype(np.int32)
    # Adding zero turns -0.0 into 0.0.
    values = matrix[is_non_zero | ~is_sparse[:, None]] + 0.0
    is_dense = from_numpy(~is_sparse)
    parts = [
        from_numpy(np.where(is_sparse, _SPARSE, _DENSE).astype(np.int8)),
        pc.if_else(
            is_dense, pa.nulls(len(matrix), pa.int32()), from_numpy(np.full(len(matrix), column_count, np.int32))
        ),
        _build_list_array(compute_offsets(counts * is_sparse), indices, _INDICES, is_dense),
        _build_list_array(compute_offsets(np.where(is_sparse, counts, column_count)), values, _VALUES),
    ]
    return pa.StructArray.from_arrays(parts, fields=list(VECTOR_TYPE))


def build_vector_column(matrix: Matrix) -> pa.Array:
    """Return a column with one vector for each row of `matrix`."""
    if isinstance(matrix, np.ndarray):
        return build_dense_vectors(matrix)
    return build_sparse_vectors(matrix.indptr, matrix.indices, matrix.data, matrix.shape[1])


def build_sparse_vectors(offsets: np.ndarray, indices: np.ndarray, values: np.ndarray, size: int) -> pa.Array:
    """Return one sparse vector for each row of a CSR matrix with `size` columns and sorted indices."""
    row_count = len(offsets) - 1
    return _build_struct_array(
        _SPARSE,
        from_numpy(np.full(row_count, size, np.int32)),
        _build_list_array(offsets, indices.astype(np.int32, copy=False), _INDICES),
        _build_list_array(offsets, values.astype(np.float64, copy=False), _VALUES),
    )


def build_dense_vectors(matrix: np.ndarray) -> pa.Array:
    """Return one dense vector for each row of a two-dimensional array."""
    row_count, column_count = matrix.shape
    values = _build_list_array(
        np.arange(row_count + 1) * column_count, np.ascontiguousarray(matrix, np.float64).ravel(), _VALUES
    )
    return _build_struct_array(_DENSE, pa.nulls(row_count, pa.int32()), pa.nulls(row_count, _INDICES), values)


def _build_struct_array(type_code: int, sizes: pa.Array, indices: pa.Array, values: pa.Array) -> pa.Array:
    type_codes = from_numpy(np.full(len(sizes), type_code, np.int8))
    return pa.StructArray.from_arrays([type_codes, sizes, indices, values], fields=list(VECTOR_TYPE))


def _build_list_array(
    offsets: np.ndarray, values: np.ndarray, list_type: pa.DataType, is_null: pa.Array | None = None
) -> pa.Array:
    return pa.ListArray.from_arrays(
        from_numpy(offsets.astype(np.int32, copy=False)), from_numpy(values), list_type, mask=is_null
    )
