"""Base classes of instance-based learners, whose training rows stay distributed and are saved as Parquet."""

from contextlib import nullcontext
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame
from pyspark.sql.types import DoubleType, LongType, StructField, StructType

from mlspark.base.estimator import DesignEstimator
from mlspark.base.model import DesignModel
from mlspark.base.params import Option
from mlspark.base.shared_params import HasImpute
from mlspark.engine import frames
from mlspark.engine.blocks import Blocks, add_values
from mlspark.engine.progress import track_stage
from mlspark.engine.spark.rdd_blocks import RddBlocks
from mlspark.neighbors.grid import search_shards
from mlspark.neighbors.grid_tasks import ShardedSearch
from mlspark.neighbors.tasks import KEY, ROW, VALUE, WEIGHT, append_outputs, encode_training_rows
from mlspark.preprocessing.design import Design, require_training_rows
from mlspark.preprocessing.scaling import SCALE_METHODS


class InstanceBasedParams(HasImpute):
    scale = Option(
        str,
        "Scale the numeric features first. auto standardises scalar columns whose deviations differ tenfold.",
        "none",
        choices=("none", "auto", *SCALE_METHODS),
    )


class InstanceBasedEstimator(InstanceBasedParams, DesignEstimator):
    stores_rows = True

    def _encode_training_rows(
        self, dataset: DataFrame, value_column: str
    ) -> tuple[Design, frames.Batches, dict[str, Any]]:
        """Encode the rows with `value_column`. Return the design, the blocks, and the model's `rows` and `count`."""
        key = "encoded rows", self._get_design_key(), value_column
        # The models own the blocks, so nothing releases them here.
        with self._open_shared(key, lambda: nullcontext(self._pack_rows(dataset, value_column))) as encoded:
            return encoded

    def _pack_rows(self, dataset: DataFrame, value_column: str) -> tuple[Design, frames.Batches, dict[str, Any]]:
        with (
            self._fit_design(dataset, [value_column]) as (design, batches),
            track_stage(dataset.sparkSession, "pack the rows"),
        ):
            blocks = batches.flat_map(partial(encode_training_rows, design, value_column, self._skips_invalid)).cache()
            row_count = require_training_rows(blocks.map(len).reduce(add_values))
        types = {
            ROW: VectorUDT(),
            KEY: LongType(),
            VALUE: frames.get_field(dataset, value_column).dataType,
            WEIGHT: DoubleType(),
        }
        schema = StructType([StructField(name, data_type) for name, data_type in types.items()])
        return design, blocks, {"rows": frames.to_frame(blocks, schema), "count": row_count}


class InstanceBasedModel(InstanceBasedParams, DesignModel):
    """Runs its `ShardedSearch` on the queries, and computes the output columns from each result."""

    _rows: DataFrame
    numRows: int

    def _build_search(self) -> ShardedSearch:
        raise NotImplementedError

    def _search_queries(self, queries: frames.Batches) -> Blocks[tuple[pa.RecordBatch, Any]]:
        return search_shards(
            queries,
            self._get_current_design(),
            frames.scan_columns(self._rows, self._rows.columns),
            self._build_search(),
        )

    def _scan_queries(self, dataset: DataFrame, keep: list[str]) -> frames.Batches:
        return frames.scan_columns(dataset, list(dict.fromkeys([*keep, *self._get_current_design().columns.names])))

    def _append_outputs(self, dataset: DataFrame, fields: list[StructField], output_indices: list[int]) -> DataFrame:
        schema = frames.build_output_schema(dataset, dataset.columns, fields)
        append = partial(append_outputs, dataset.columns, self._create_output_function(), output_indices, schema.names)
        return frames.to_frame(self._search_queries(self._scan_queries(dataset, dataset.columns)).map(append), schema)

    def _prepare_single_input(self, batch: pa.RecordBatch) -> Any:
        self._get_current_design().to_validated_matrix(batch)
        return self._search_queries(RddBlocks.from_values(self._rows.sparkSession, [batch])).collect()[0][1]

    def _get_fitted_state(self) -> dict[str, Any]:
        return {"rows": self._rows, "count": self.numRows}
