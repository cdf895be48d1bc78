"""Base classes of k-nearest-neighbor estimators and models."""

from functools import partial
from typing import Any

import numpy as np

from mlspark.base.params import Option
from mlspark.distance.measures import MEASURES, DistanceMeasure
from mlspark.engine import frames
from mlspark.engine.progress import report_warning
from mlspark.errors import InputError
from mlspark.neighbors.instance_based import InstanceBasedEstimator, InstanceBasedModel, InstanceBasedParams
from mlspark.neighbors.tasks import KNearestSearch, count_undefined_rows
from mlspark.neighbors.trainer import fit_measure
from mlspark.preprocessing.design import Design

_FITTED_MEASURES = ("seuclidean", "mahalanobis")


class KNeighborsParams(InstanceBasedParams):
    k = Option(int, "Number of neighbours.", 5, at_least=1, at_most=100_000)
    distanceMeasure = Option(
        str,
        "As SciPy defines it. hamming also takes one column of equal-length strings.",
        "euclidean",
        choices=MEASURES,
    )
    p = Option(float, "The order of the minkowski distance.", 2.0, above=0)


class KNeighborsEstimator(KNeighborsParams, InstanceBasedEstimator):
    def _get_column_options(self) -> dict[str, Any]:
        return super()._get_column_options() | {
            "is_character_sequence": self.getOrDefault(self.distanceMeasure) == "hamming"
        }

    def _get_scale_method(self) -> str:
        is_scale_free = self.getOrDefault(self.distanceMeasure) in ("hamming", "jaccard", *_FITTED_MEASURES)
        return "none" if is_scale_free and super()._get_scale_method() == "auto" else super()._get_scale_method()

    def _fit_measure(self, design: Design, blocks: frames.Batches, row_count: int) -> dict[str, Any]:
        """Return the model's `measure`, `mapping` and `center`."""
        name = self.getOrDefault(self.distanceMeasure)
        mapping, center = fit_measure(blocks, name, row_count, design.feature_count)
        measure = DistanceMeasure(name)
        if name in ("cosine", "correlation") and (count := blocks.sum(partial(count_undefined_rows, measure))):
            report_warning("%s training rows are excluded from the search: %s.", f"{count:,}", measure.undefined_reason)
        return {"measure": name, "mapping": mapping, "center": center}


class KNeighborsModel(KNeighborsParams, InstanceBasedModel):
    def _set_fitted_state(
        self, rows: Any, count: int, measure: str, mapping: np.ndarray | None, center: np.ndarray | None
    ) -> None:
        self._rows, self.numRows = rows, count
        self._fitted_measure, self._mapping, self._center = measure, mapping, center

    def _build_measure(self) -> DistanceMeasure:
        name, p = self.getOrDefault(self.distanceMeasure), self.getOrDefault(self.p)
        if name not in _FITTED_MEASURES:
            return DistanceMeasure(name, p)
        if name != self._fitted_measure:
            raise InputError(
                f"distanceMeasure={name} requires statistics that a fit with {self._fitted_measure} lacks; refit."
            )
        return DistanceMeasure(name, p, self._mapping, 0.0 if self._center is None else self._center)

    def _build_search(self) -> KNearestSearch:
        return KNearestSearch(self._build_measure(), min(self.getOrDefault(self.k), self.numRows), self.numFeatures)

    def _get_fitted_state(self) -> dict[str, Any]:
        statistics = {"measure": self._fitted_measure, "mapping": self._mapping, "center": self._center}
        return InstanceBasedModel._get_fitted_state(self) | statistics
