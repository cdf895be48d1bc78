"""`fitMultiple` returns the models that `fit` does, from one read of the input."""

import numpy as np
import pandas as pd
import pytest
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.tuning import CrossValidator, TrainValidationSplit

from mlspark import InputError
from mlspark.classification import KNNClassifier, LinearSVC, NaiveBayes
from mlspark.recommendation import ItemCF
from mlspark.regression import LinearRegression

FEATURES = {"featureCols": ["x", "y"]}


@pytest.fixture(scope="module")
def rows(spark):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 120))
    columns = {"x": x, "y": 50 * y, "label": (x + y > 0) * 1.0, "rating": 3 + x}
    return spark.createDataFrame(pd.DataFrame(columns).assign(user=np.arange(120) // 6, item=np.arange(120) % 11))


def create_param_maps(estimator, grid):
    return [{estimator.getParam(name): value for name, value in values.items()} for values in grid]


@pytest.mark.parametrize(
    ("estimator", "grid"),
    [
        (LinearSVC(**FEATURES), [{"regParam": 0.01}, {"regParam": 5.0}]),
        (KNNClassifier(**FEATURES), [{"k": 1}, {"k": 9}, {"k": 9, "scale": "standard"}]),
        (ItemCF(), [{"neighbors": 2}, {"neighbors": 8}]),
    ],
    ids=["svm", "knn", "item_cf"],
)
def test_models_equal_those_of_fit_and_the_input_is_scanned_once(rows, estimator, grid):
    def predict(model):
        return sorted(map(str, model.transform(rows).select("x", "prediction").collect()))

    param_maps = create_param_maps(estimator, grid)
    expected = [estimator.fit(rows, param_map) for param_map in param_maps]
    read_count = rows.sparkSession.sparkContext.accumulator(0)

    def count_rows(batches):
        for batch in batches:
            read_count.add(len(batch))
            yield batch

    models = estimator.fit(rows.mapInArrow(count_rows, rows.schema), param_maps)
    assert read_count.value == 120
    assert list(map(predict, models)) == list(map(predict, expected))
    assert [model.input_contract for model in models] == [model.input_contract for model in expected]


def test_iteration_continues_after_a_failed_fit_and_then_releases_the_cache(spark, rows):
    estimator = NaiveBayes(**FEATURES)
    cached_before = set(spark.sparkContext._jsc.getPersistentRDDs())
    models = estimator.fitMultiple(
        rows, create_param_maps(estimator, [{"labelCol": "none"}, {"modelType": "gaussian"}])
    )
    with pytest.raises(InputError, match="no column 'none'"):
        next(models)
    assert [(index, model.getModelType()) for index, model in models] == [(1, "gaussian")]
    assert set(spark.sparkContext._jsc.getPersistentRDDs()) <= cached_before


@pytest.mark.parametrize(("validator_class", "extra"), [(TrainValidationSplit, {}), (CrossValidator, {"numFolds": 2})])
def test_spark_validators_select_the_best_map_in_threads(rows, validator_class, extra):
    estimator = LinearRegression(**FEATURES, labelCol="rating")
    param_maps = create_param_maps(estimator, [{"regParam": 9.0}, {"regParam": 0.0}, {"regParam": 1.0}])
    evaluator = RegressionEvaluator(labelCol="rating")
    validator = validator_class(
        estimator=estimator, estimatorParamMaps=param_maps, evaluator=evaluator, parallelism=2, **extra
    )
    assert validator.fit(rows).bestModel.coefficients.toArray() == pytest.approx([1, 0], abs=1e-9)
