"""The base class of the four estimators, which builds the rating matrix."""

import math
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from mlspark.base.fit_multiple import SharingEstimator
from mlspark.base.params import Option
from mlspark.base.shared_params import HasSeed
from mlspark.errors import InputError
from mlspark.recommendation.data.events import EventConfig
from mlspark.recommendation.data.parsing import parse_epoch_days
from mlspark.recommendation.data.rating_columns import RatingColumns, get_id_type
from mlspark.recommendation.data.rating_matrix import MatrixConfig, RatingMatrix, build_rating_matrix
from mlspark.recommendation.model import RecommenderModel
from mlspark.recommendation.params import RecommenderParams


class Recommender[M: RecommenderModel](SharingEstimator[M], RecommenderParams, HasSeed):
    implicitPrefs = Option(bool, "The rows are implicit feedback, such as views or purchases, and not ratings.", False)
    strength = Option(
        str,
        "For implicit feedback: a pair's strength is its value, or log(1 + value) over the mean of that.",
        "linear",
        choices=("linear", "log"),
    )
    referenceTime = Option(
        str, "Time at which an event has its full weight, such as 2027-01-03. Without it: the latest training event."
    )

    def inputColumns(self, dataset: DataFrame) -> RatingColumns:
        """Validate and return the columns that `fit` reads. Their `validate_rows` finds the invalid rows."""
        return self._resolve_rating_columns(
            dataset, self.getOrDefault(self.implicitPrefs), not self.isSet(self.ratingCol)
        )

    def _fit(self, dataset: DataFrame) -> M:
        implicit, columns = self.getOrDefault(self.implicitPrefs), self.inputColumns(dataset)
        config = MatrixConfig(
            self._resolve_repeat_rule(implicit),
            implicit,
            self.getOrDefault(self.strength) == "log",
            self._get_max_task_vector_count(dataset.sparkSession),
            self._create_event_config(columns),
        )
        batches = columns.read(dataset, self._skips_invalid)
        open_matrix = partial(build_rating_matrix, batches, get_id_type(dataset, columns.user), config)
        with self._open_shared((columns, config, self._skips_invalid), open_matrix) as matrix:
            model = self._copyValues(self._fit_matrix(matrix))
        return model if columns.rating else model.setParams(ratingCol="")

    def _create_event_config(self, columns: RatingColumns) -> EventConfig:
        reference_day = None
        if text := self._get_optional(self.referenceTime):
            reference_day = float(parse_epoch_days(pa.array([text]))[0])
            if math.isnan(reference_day):
                raise InputError(f"referenceTime must be a time such as 2027-01-03 08:00:00, not {text!r}.")
        return EventConfig(
            self._get_optional(self.halfLife),
            reference_day,
            self._keeps_history(self.getOrDefault(self.implicitPrefs)),
            columns.event_types.excluded if columns.event_types else (),
        )

    def _get_max_task_vector_count(self, spark: SparkSession) -> float:
        """Return the maximum number of user or item vectors that one task can hold."""
        return math.inf

    def _fit_matrix(self, matrix: RatingMatrix) -> M:
        raise NotImplementedError
