"""A library call leaves the user's session as it found it."""

from mlspark.classification import DecisionTreeClassifier, NaiveBayes
from mlspark.clustering import KMeans
from mlspark.feature import Scaler
from mlspark.fpm import FPGrowth
from mlspark.recommendation import ALS
from mlspark.regression import LinearRegression
from mlspark.sources.setting_overrides import override_settings

# Spark reads this when it plans the query that `transform` returns, so it has to outlive the call.
COLUMNAR_UDF_INPUT = "spark.sql.execution.arrow.pythonUDF.columnarInput.enabled"


def get_settings(session):
    context = session.sparkContext
    properties = context._jsc.sc().getLocalProperties()
    return {
        "sql": {name: value for name, value in session.conf.getAll.items() if name != COLUMNAR_UDF_INPUT},
        "local properties": {name: properties.getProperty(name) for name in properties.stringPropertyNames()},
        "checkpoint directory": context.getCheckpointDir(),
    }


def test_fit_and_transform_change_no_setting(spark):
    # A new session has none of the SQL settings that earlier tests may have left.
    session = spark.newSession()
    rows = [(float(index), float(index % 2), index % 4, index % 3, ["a", "b"]) for index in range(12)]
    frame = session.createDataFrame(rows, "x double, label double, user int, item int, items array<string>")
    table_estimators = (Scaler, KMeans, LinearRegression, NaiveBayes, DecisionTreeClassifier)
    estimators = [estimator_class(featureCols=["x"]) for estimator_class in table_estimators]
    estimators += [FPGrowth(), ALS(ratingCol="x", rank=2, maxIter=1)]
    spark.sparkContext.setJobDescription("the user's job")
    try:
        expected = get_settings(session)
        for estimator in estimators:
            assert len(estimator.fit(frame.coalesce(1)).transform(frame.coalesce(1)).collect()) == len(rows)
            assert get_settings(session) == expected, type(estimator).__name__
    finally:
        spark.sparkContext.setJobDescription(None)


def test_override_restores_explicit_and_default_values(spark):
    session = spark.newSession()
    overrides = {"spark.sql.shuffle.partitions": "9", "spark.sql.files.openCostInBytes": "9"}
    expected = session.conf.getAll
    with override_settings(session, overrides):
        assert {name: session.conf.get(name) for name in overrides} == overrides
    assert session.conf.getAll == expected
