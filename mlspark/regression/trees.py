"""Decision tree regressors: CART with a constant in each leaf, and model trees with a linear model."""

from typing import Any, ClassVar

from pyspark.ml.regression import RegressionModel, Regressor
from pyspark.sql.types import DoubleType, StructField

from mlspark.base.params import Option, with_default
from mlspark.tree import structures
from mlspark.tree.estimator import TreeEstimator
from mlspark.tree.model import TreeModel
from mlspark.tree.params import TreeParams
from mlspark.tree.prediction import predictor


class _TreeRegressorParams(TreeParams):
    varianceCol = Option(str, "Output column for the leaf's mean squared training error.")


class _CartRegressorParams(_TreeRegressorParams):
    supportedImpurities: ClassVar[list[str]] = ["variance"]
    impurity = Option(str, "Impurity measure that splits minimise.", "variance", choices=supportedImpurities)


class _ModelTreeParams(_TreeRegressorParams):
    maxBins = with_default(TreeParams.maxBins, 255)
    prune = with_default(TreeParams.prune, "cost-complexity")
    regParam = Option(
        float,
        "L2 penalty on a leaf's standardised coefficients. Default: estimated from its residual variance.",
        at_least=0,
    )
    extrapolate = Option(bool, "Let a linear leaf predict outside the range of its training labels.", False)


class _TreeRegressionModel(_TreeRegressorParams, TreeModel, RegressionModel):  # type: ignore[misc]
    def _get_output_fields(self) -> dict[str, StructField]:
        return {
            predictor.PREDICTION: StructField(self.getOrDefault(self.predictionCol), DoubleType()),
            predictor.VARIANCE: StructField(self._get_optional(self.varianceCol) or "", DoubleType()),
            **super()._get_output_fields(),
        }


class DecisionTreeRegressionModel(_CartRegressorParams, _TreeRegressionModel):  # type: ignore[misc]
    """A tree fitted by `DecisionTreeRegressor`."""


class ModelTreeRegressionModel(_ModelTreeParams, _TreeRegressionModel):  # type: ignore[misc]
    """A tree fitted by `ModelTreeRegressor`. Its `nodes` hold the coefficients."""


class DecisionTreeRegressor(_CartRegressorParams, TreeEstimator, Regressor):  # type: ignore[misc]
    """CART: binary splits that minimise the variance, limited by `maxDepth` and `prune`. A leaf predicts its mean.

    Example: `DecisionTreeRegressor(featureCols=["area", "city"], labelCol="price", maxDepth=8).fit(frame)`
    """

    _model_class = DecisionTreeRegressionModel
    is_classification = False

    def _get_algorithm_config(self) -> dict[str, Any]:
        return {"criterion": structures.VARIANCE}


class ModelTreeRegressor(_ModelTreeParams, TreeEstimator, Regressor):  # type: ignore[misc]
    """A tree with a ridge regression (`regParam`) on the numeric features in each leaf, split by its squared error.

    Example: `ModelTreeRegressor(featureCols=["area", "city"], labelCol="price").fit(frame)`
    """

    _model_class = ModelTreeRegressionModel
    is_classification = False

    def _get_algorithm_config(self) -> dict[str, Any]:
        return {
            "criterion": structures.LINEAR,
            "ridge": self._get_optional(self.regParam),
            "extrapolate": self.getOrDefault(self.extrapolate),
        }
