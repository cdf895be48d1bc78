"""Base classes of the classifiers that score a feature matrix: the training set, and the model's output columns."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.ml.linalg import Vector
from pyspark.sql import DataFrame
from pyspark.sql.types import StructField

from mlspark.base.estimator import DesignEstimator
from mlspark.base.model import DesignModel
from mlspark.base.shared_params import SupervisedParams
from mlspark.classification.outputs import HasClasses
from mlspark.classification.params import ClassifierParams
from mlspark.classification.tasks import index_classes, merge_class_counts, predict_classes
from mlspark.engine.blocks import Blocks
from mlspark.engine.progress import track_stage
from mlspark.errors import InputError
from mlspark.numeric.matrices import Matrix
from mlspark.preprocessing.classes import Classes, build_classes, compute_class_weights, require_class_limit
from mlspark.preprocessing.design import Design, Examples, require_training_rows
from mlspark.preprocessing.vocabulary import ValueCounts, Vocabulary

_MAX_COEFFICIENT_COUNT = 2**27

RAW, PROBABILITY, PREDICTION = range(3)


class ScoringClassifier(ClassifierParams, SupervisedParams, DesignEstimator):
    is_classification = True

    @contextmanager
    def _prepare_training_set(self, dataset: DataFrame) -> Iterator[tuple[Design, Classes, Blocks[Examples]]]:
        """Cache the rows, with class indices as targets. Row and class weights include the `classWeight` factors."""
        with self._open_cached_examples(dataset) as (design, packed):
            with track_stage(dataset.sparkSession, "pack the rows"):
                classes, factors = self._collect_classes(dataset, design, packed.map(Examples.count_classes))
            yield design, classes, packed.map(partial(index_classes, Vocabulary(classes.values), factors))

    def _collect_classes(
        self, dataset: DataFrame, design: Design, counts: Blocks[ValueCounts]
    ) -> tuple[Classes, np.ndarray]:
        """Return the classes, and the `classWeight` factor of each."""
        label_counts = require_class_limit(require_training_rows(counts.reduce(merge_class_counts)))
        classes = build_classes(dataset, design.columns, label_counts, self.getOrDefault(self.keepLabelType))
        factors = compute_class_weights(classes, self._get_optional(self.classWeight))
        factors = np.ones(len(classes.weights)) if factors is None else factors
        return classes._replace(weights=classes.weights * factors), factors


def check_model_size(class_count: int, feature_count: int) -> None:
    if class_count * feature_count > _MAX_COEFFICIENT_COUNT:
        raise InputError(
            f"{class_count:,} classes times {feature_count:,} features exceed {_MAX_COEFFICIENT_COUNT:,} coefficients: "
            "use fewer features, as with maxFeatures or minDF for text."
        )


class ScoringModel(HasClasses, ClassifierParams, SupervisedParams, DesignModel):
    def __init__(self, classes: pa.Table, class_names: list[str]) -> None:
        super().__init__()
        self._fitted_classes = Classes(classes["label"].combine_chunks(), classes["weight"].to_numpy(), class_names)

    def __repr__(self) -> str:
        return f"{type(self).__name__}: uid={self.uid}, numClasses={self.numClasses}, numFeatures={self.numFeatures}"

    def predict(self, value: Any) -> Any:
        """Predict for one row: a vector, a sequence of its features, or a `Row` or dict of its columns."""
        return self._compute_single_output(PREDICTION, value)

    def predictRaw(self, value: Any) -> Vector:
        return self._compute_single_output(RAW, value)

    @property
    def _classes(self) -> Classes:
        return self._fitted_classes

    def _create_scorer(self) -> Callable[[Any], tuple[np.ndarray, np.ndarray]]:
        """Return the task function that computes the raw scores, and the scores whose argmax is the prediction."""
        raise NotImplementedError

    def _get_output_fields(self) -> list[StructField]:
        return self._build_class_fields()

    def _create_output_function(self) -> Callable[[Matrix], Sequence[pa.Array]]:
        return partial(predict_classes, self._create_scorer(), self._classes.values, self._create_decision_rule())

    def _get_fitted_state(self) -> dict[str, Any]:
        return build_class_state(self._classes)


def build_class_state(classes: Classes) -> dict[str, Any]:
    """Return the constructor arguments of `ScoringModel`, which are also its stored state."""
    return {"classes": pa.table({"label": classes.values, "weight": classes.weights}), "class_names": classes.names}
