"""Conversion between blocks of users or items and the DataFrames that a model stores."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.pandas.types import from_arrow_schema

from mlspark.engine import frames
from mlspark.engine.blocks import Blocks
from mlspark.numeric.arrow import build_list_column, build_matrix_column, from_numpy, to_numpy, unpack_list_column
from mlspark.numeric.matrices import Matrix, is_dense, to_sparse
from mlspark.recommendation.data.csr import build_float32_csr, create_empty_csr
from mlspark.recommendation.data.indexed_rows import IndexedRows
from mlspark.recommendation.data.user_state import EventHistory, UserState


class VectorSchema(NamedTuple):
    """The shape of a table's vectors. In Arrow, a dense vector is one list column and a sparse vector is two."""

    column_count: int
    is_dense: bool

    def create_empty(self, row_count: int) -> Matrix:
        shape = row_count, self.column_count
        return np.zeros(shape, np.float32) if self.is_dense else create_empty_csr(*shape)

    def encode(self, name: str, rows: Matrix) -> dict[str, pa.Array]:
        if is_dense(rows):
            return {name: build_matrix_column(rows)}
        indices, values = (build_list_column(rows.indptr, from_numpy(part)) for part in (rows.indices, rows.data))
        return {f"{name}_indices": indices, name: values}

    def decode(self, name: str, batch: pa.RecordBatch) -> Matrix:
        offsets, values = unpack_list_column(batch[name])
        if self.is_dense:
            return to_numpy(values).reshape(batch.num_rows, self.column_count)
        return build_float32_csr(
            offsets, to_numpy(batch[f"{name}_indices"].flatten()), to_numpy(values), self.column_count
        )


class UserTableCodec(NamedTuple):
    item_count: int
    vectors: VectorSchema
    has_history: bool = False

    def create_empty(self, ids: pa.Array) -> UserState:
        indices, biases = np.full(len(ids), -1, np.int32), np.zeros(len(ids), np.float32)
        return UserState(
            ids,
            indices,
            biases,
            create_empty_csr(len(ids), self.item_count),
            self.vectors.create_empty(len(ids)),
            EventHistory.create_empty(len(ids), self.item_count),
        )

    def cache_table(self, users: Blocks[UserState], user_type: pa.DataType) -> tuple[DataFrame, int]:
        """Compute and cache the table. Return it and its size in bytes."""
        return _cache_batches(users.map(self._encode), self._encode(self.create_empty(pa.nulls(0, user_type))).schema)

    def read(self, table: DataFrame) -> Blocks[UserState]:
        return frames.scan_columns(table, table.columns).map(self._decode)

    def _encode(self, users: UserState) -> pa.RecordBatch:
        scalar_columns = {"id": users.ids, "number": from_numpy(users.indices), "bias": from_numpy(users.biases)}
        schema = VectorSchema(self.item_count, False)
        ratings = schema.encode("ratings", users.ratings)
        if self.has_history:
            ratings |= schema.encode("recent", users.history.recent) | schema.encode("excluded", users.history.excluded)
        return pa.record_batch(scalar_columns | ratings | self.vectors.encode("vector", users.vectors))

    def _decode(self, batch: pa.RecordBatch) -> UserState:
        scalar_columns = (batch["id"], to_numpy(batch["number"]), to_numpy(batch["bias"]))
        schema, history = VectorSchema(self.item_count, False), EventHistory.create_empty(len(batch), self.item_count)
        if self.has_history:
            history = EventHistory(*(to_sparse(schema.decode(name, batch)) for name in ("recent", "excluded")))
        ratings = to_sparse(schema.decode("ratings", batch))
        return UserState(*scalar_columns, ratings, self.vectors.decode("vector", batch), history)


class ItemTableCodec(NamedTuple):
    vectors: VectorSchema

    def cache_table(self, items: Blocks[IndexedRows]) -> tuple[DataFrame, int]:
        no_items = IndexedRows(np.empty(0, np.int32), self.vectors.create_empty(0))
        return _cache_batches(items.map(self._encode), self._encode(no_items).schema)

    def read(self, table: DataFrame) -> Blocks[IndexedRows]:
        return frames.scan_columns(table, table.columns).map(self._decode)

    def _encode(self, items: IndexedRows) -> pa.RecordBatch:
        return pa.record_batch({"number": from_numpy(items.indices)} | self.vectors.encode("vector", items.rows))

    def _decode(self, batch: pa.RecordBatch) -> IndexedRows:
        return IndexedRows(to_numpy(batch["number"]), self.vectors.decode("vector", batch))


def build_frame(batches: frames.Batches, fields: pa.Schema | Sequence[tuple[str, pa.DataType]]) -> DataFrame:
    return frames.to_frame(batches, from_arrow_schema(pa.schema(fields)))


def _cache_batches(batches: frames.Batches, schema: pa.Schema) -> tuple[DataFrame, int]:
    cached = batches.cache()
    return build_frame(cached, schema), cached.sum(_get_byte_size)


def _get_byte_size(batch: pa.RecordBatch) -> int:
    return batch.nbytes
