"""Parameters that mean the same in every estimator."""

from collections.abc import Sequence
from functools import partial

from pyspark.ml.param import Params, shared
from pyspark.sql import DataFrame

from mlspark.base.params import Configured, Option
from mlspark.engine import frames
from mlspark.preprocessing.validation import RowValidator, is_valid_row

DEFAULT_SEED = 2027


class HasHandleInvalid(Params):
    handleInvalid = Option(
        str, "Whether an invalid row raises an error or is skipped.", "error", choices=("error", "skip")
    )

    @property
    def _skips_invalid(self) -> bool:
        return self.getOrDefault(self.handleInvalid) == "skip"

    def _skip_invalid_rows(self, dataset: DataFrame, names: Sequence[str], validator: RowValidator) -> DataFrame:
        """With "skip", remove the rows whose columns `names` fail `validator`. Otherwise the caller's tasks raise."""
        return frames.filter_rows(dataset, names, partial(is_valid_row, validator)) if self._skips_invalid else dataset


class HasPredictionCol(Params):
    predictionCol = Option(str, "Column that transform adds for the prediction.", "prediction")


class HasSeed(Params):
    seed = Option(int, "Seed of every random choice.", DEFAULT_SEED)


class HasFeatures(Params):
    featuresCol = Option(str, "Column of features: a vector, or an array of numbers.", "features")
    featureCols = Option(list[str], "Plain columns to use as the features, instead of one vector column.")

    @property
    def _features_col(self) -> str:
        return self.getOrDefault(self.featuresCol)


class HasLabelCol(Params):
    labelCol = Option(str, "Column to predict.", "label")


class HasWeightCol(shared.HasWeightCol):
    """`OneVsRest` passes its `weightCol` only to a classifier that is an instance of PySpark's mixin."""

    weightCol = Option(str, "Column of row weights. Without it, every weight is 1.")


class TableParams(HasFeatures, HasHandleInvalid, Configured):
    """Parameters of estimators that accept both categorical and numeric features."""

    categoricalCols = Option(list[str], "Feature columns whose integers are categories, as strings always are.")


class SupervisedParams(TableParams, HasLabelCol, HasWeightCol, HasPredictionCol):
    pass


class HasImpute(Params):
    impute = Option(bool, "Replace a missing number with its column's training mean.", False)


class HasMllibTuning(Params):
    aggregationDepth = Option(int, "Accepted for compatibility with MLlib; has no effect.", 2, at_least=2)
    maxBlockSizeInMB = Option(float, "Accepted for compatibility with MLlib; has no effect.", 0.0, at_least=0)
