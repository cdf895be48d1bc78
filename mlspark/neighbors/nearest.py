"""`NearestNeighbors` and its model, which return the ids of the nearest training rows."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql.types import ArrayType, DoubleType, IntegerType, StructField

from mlspark.base.params import Option
from mlspark.engine import frames
from mlspark.neighbors.grid import search_shards
from mlspark.neighbors.k_neighbors import KNeighborsEstimator, KNeighborsModel, KNeighborsParams
from mlspark.neighbors.tasks import VALUE, build_neighbor_lists, explode_neighbors, validate_queries
from mlspark.preprocessing.validation import RowValidator


class _NearestParams(KNeighborsParams):
    idCol = Option(str, "Column that identifies a training row.", "id")
    neighborsCol = Option(str, "Column that transform adds for the neighbours' ids, nearest first.", "neighbors")
    distancesCol = Option(str, "Column that transform adds for their distances.", "distances")


class NearestNeighborsModel(_NearestParams, KNeighborsModel):
    def __init__(self, **state: Any) -> None:
        super().__init__()
        self._set_fitted_state(**state)

    def neighborsOf(self, dataset: DataFrame, keep: Sequence[str], excludeSelf: bool = False) -> DataFrame:
        """Return a row for each neighbor of each row: the `keep` columns, neighbor, rank from 1, and distance.

        With `excludeSelf`, the training row that has the query's id is excluded.
        """
        output_types = {"neighbor": self._rows.schema[VALUE].dataType, "rank": IntegerType(), "distance": DoubleType()}
        schema = frames.build_output_schema(dataset, keep, [StructField(*field) for field in output_types.items()])
        self_id_column, search = self.getOrDefault(self.idCol) if excludeSelf else None, self._build_search()
        queries = self._scan_queries(self._prepare_rows(dataset), [*keep, *filter(None, [self_id_column])])
        training_rows = frames.scan_columns(self._rows, self._rows.columns)
        results = search_shards(
            queries, self._get_current_design(), training_rows, search._replace(k=search.k + excludeSelf)
        )
        explode = partial(explode_neighbors, list(keep), self_id_column, search.k, schema.names)
        return frames.to_frame(results.map(explode), schema)

    def create_query_validator(self) -> RowValidator:
        """Return the validator that also rejects a query whose distance to any row is undefined."""
        return partial(validate_queries, self._build_measure(), self._get_current_design())

    def _get_output_fields(self) -> list[StructField]:
        return [
            StructField(self.getOrDefault(self.neighborsCol), ArrayType(self._rows.schema[VALUE].dataType)),
            StructField(self.getOrDefault(self.distancesCol), ArrayType(DoubleType())),
        ]

    def _create_output_function(self) -> Callable[[Any], Sequence[pa.Array]]:
        return build_neighbor_lists


class NearestNeighbors(_NearestParams, KNeighborsEstimator):
    """Exact search for the `k` nearest training rows under `distanceMeasure`. A hash of each row breaks ties.

    Example: `NearestNeighbors(k=3, idCol="sku").fit(products).transform(queries)`.
    """

    def _fit(self, dataset: DataFrame) -> NearestNeighborsModel:
        design, blocks, state = self._encode_training_rows(dataset, self.getOrDefault(self.idCol))
        statistics = self._fit_measure(design, blocks, state["count"])
        return self._finalize_model(NearestNeighborsModel(**state, **statistics), design, dataset)
