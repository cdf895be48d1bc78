"""The base class of both clustering models: centres, prediction and cost."""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from pyspark.ml import Model
from pyspark.ml.linalg import SparseVector, Vector
from pyspark.sql import DataFrame
from pyspark.sql.types import DoubleType, IntegerType, StructField

from mlspark.base.summary import HasTrainingSummary
from mlspark.clustering.assigners import ClusterAssigner, take_centers
from mlspark.clustering.params import ClusteringParams
from mlspark.clustering.summary import ClusteringSummary
from mlspark.clustering.tasks import PointReader, compute_sse, convert_to_costs, predict_clusters
from mlspark.distance.pairwise import normalize_rows
from mlspark.engine import frames
from mlspark.engine.blocks import add_values
from mlspark.errors import InputError
from mlspark.numeric.matrices import Matrix, build_csr
from mlspark.preprocessing.feature_columns import resolve_features
from mlspark.preprocessing.input_contract import convert_input


class ClusteringModel(Model, ClusteringParams, HasTrainingSummary[ClusteringSummary]):
    def __init__(self, assigner: ClusterAssigner, cluster_ids: np.ndarray) -> None:
        """`cluster_ids` holds the public id of each cluster of `assigner`."""
        super().__init__()
        self.assigner, self.cluster_ids = assigner, cluster_ids

    def __repr__(self) -> str:
        return (
            f"{type(self).__name__}: uid={self.uid}, k={len(self.cluster_ids)}, "
            f"distanceMeasure={self.getOrDefault(self.distanceMeasure)}, numFeatures={self.numFeatures}"
        )

    @property
    def numFeatures(self) -> int:
        return self.assigner.centers.shape[1]

    def clusterCenters(self) -> list[np.ndarray]:
        """Return the centres in the order of their cluster ids. With the cosine measure they have unit norm."""
        return list(np.ascontiguousarray(self.get_center_matrix()))

    def predict(self, value: Any) -> int:
        """Return the cluster id of one vector, or of one sequence of numbers."""
        row: Matrix
        if isinstance(value, SparseVector):
            values = value.values
            row = build_csr(np.array([0, len(values)]), value.indices, values, value.size)
        else:
            row = values = np.array([value.toArray() if isinstance(value, Vector) else value], np.float64)
        if row.shape != (1, self.numFeatures):
            raise InputError(f"The model takes {self.numFeatures} features, not {row.shape[-1]}.")
        if not np.isfinite(values).all():
            raise InputError("The features hold a NaN or an infinity.")
        if self.is_spherical and not values.any():
            raise InputError("The features are all zero, so they have no cosine distance.")
        return int(
            self.cluster_ids[self.assigner.assign_rows(normalize_rows(row) if self.is_spherical else row).labels[0]]
        )

    def computeCost(self, dataset: DataFrame) -> float:
        """Return the sum of squared distances, or of cosine distances, to the rows' centres. Weights are ignored."""
        dataset = convert_input(self, dataset)
        reader = self.create_reader(dataset)
        points = frames.scan_columns(dataset, reader.features.names).flat_map(
            partial(reader.read_points, self._skips_invalid)
        )
        errors = points.map(partial(compute_sse, [self.assigner])).reduce(add_values)
        return 0.0 if errors is None else float(convert_to_costs(errors, self.is_spherical)[0])

    def _transform(self, dataset: DataFrame) -> DataFrame:
        reader = self.create_reader(dataset)
        names = reader.features.names
        dataset = self._skip_invalid_rows(dataset, names, reader.find_violations)
        attribute = {"ml_attr": {"type": "nominal", "num_vals": len(self.cluster_ids)}}
        outputs = [StructField(self.getOrDefault(self.predictionCol), IntegerType(), metadata=attribute)]
        if distance_col := self._get_optional(self.distanceCol):
            outputs.append(StructField(distance_col, DoubleType()))
        task = partial(predict_clusters, reader, self.assigner, self.cluster_ids, bool(distance_col))
        return frames.with_columns(dataset, names, task, outputs)

    def create_reader(self, dataset: DataFrame) -> PointReader:
        columns = self.getOrDefault(self.featuresCol), self._get_optional(self.featureCols)
        return PointReader(resolve_features(dataset, *columns, feature_count=self.numFeatures), self.is_spherical)

    def get_center_matrix(self) -> np.ndarray:
        return take_centers(self.assigner.centers, np.argsort(self.cluster_ids))

    def map_centers(self, convert: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Return a copy with `convert` applied to the matrix of its centres."""
        converted = self.copy()
        converted.assigner = self.assigner.map_centers(convert)
        return converted
