"""Conversion between NumPy arrays and DataFrames."""

import numpy as np
import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql.pandas.types import from_arrow_type
from pyspark.sql.types import StructField, StructType
from scipy import sparse

from mlspark.engine import frames
from mlspark.engine.spark.rdd_blocks import RddBlocks
from mlspark.numeric.matrices import to_dense
from mlspark.numeric.vector_columns import build_vector_column
from mlspark.preprocessing.feature_columns import Features


def create_frame(spark, features, partition_count=2, **columns):
    """Return a DataFrame of `id`, the vector column `features` (sparse if the matrix is) and `columns`."""
    matrix = sparse.csr_array(features) if sparse.issparse(features) else np.asarray(features, float)
    batch = pa.record_batch({"id": np.arange(matrix.shape[0]), "features": build_vector_column(matrix), **columns})
    types = {
        field.name: VectorUDT() if field.name == "features" else from_arrow_type(field.type) for field in batch.schema
    }
    chunks = [batch.take(rows) for rows in np.array_split(np.arange(len(batch)), partition_count) if len(rows)]
    return frames.to_frame(
        RddBlocks.from_values(spark, chunks), StructType([StructField(*entry) for entry in types.items()])
    )


def collect_columns(frame, *names):
    """Collect the columns `names` sorted by `id`: a vector column as a matrix, any other as a 1-D array."""
    table = pa.Table.from_batches(frames.scan_columns(frame, ["id", *names]).collect()).sort_by("id").combine_chunks()
    (batch,) = table.to_batches()
    arrays = [
        to_dense(Features((name,), is_packed=True).to_matrix(batch))
        if pa.types.is_struct(batch[name].type)
        else np.array(batch[name].to_pylist())
        for name in names
    ]
    return arrays if len(names) > 1 else arrays[0]
