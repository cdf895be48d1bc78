"""MLlib's estimators on data shapes that other suites omit. Both contenders run the same program."""

from dataclasses import replace
from typing import Any

from benchmarks.cases import Case
from benchmarks.datasets import Baskets, Ratings, Table
from benchmarks.programs import DEFAULT_TIMEOUT, SparkProgram, create_case


def _create_case(
    class_name: str,
    data: Any,
    action: str = "fit",
    timeout: int = DEFAULT_TIMEOUT,
    preprocessing: str = "",
    **params: Any,
) -> Case:
    program = SparkProgram("mlspark", class_name, data, params, preprocessing)
    return create_case(program, replace(program, package="pyspark.ml"), action, timeout)


_TINY, _TALL, _WIDE = Table(1000, 10), Table(1_000_000, 20), Table(40_000, 1000)
_SPARSE = Table(200_000, 50_000, terms_per_row=60)
_ARRAYS, _COLUMNS = _TALL._replace(feature_format="arrays"), _TALL._replace(feature_format="columns")

CASES = [
    _create_case("KMeans", _TINY, k=5),
    _create_case("DecisionTreeClassifier", _TINY),
    _create_case("LinearSVC", _TINY, regParam=0.01),
    _create_case("ALS", Ratings(1000)),
    _create_case("FPGrowth", Baskets(1000, 10), minSupport=0.005),
    _create_case("FPGrowth", Baskets(2_000_000, 3), minSupport=0.0001),
    _create_case("FPGrowth", Baskets(40_000, 200), timeout=50, minSupport=0.05),
    _create_case("FPGrowth", Baskets(200_000, 10), "transform", minSupport=0.001, minConfidence=0.05),
    _create_case("KMeans", _TALL, k=2),
    _create_case("KMeans", Table(200_000, 20), timeout=60, k=2000),
    _create_case("KMeans", _WIDE, k=20),
    _create_case("KMeans", _TALL._replace(file_count=1), k=20),
    _create_case("KMeans", Table(200_000, 20, file_count=2000), k=20),
    _create_case("KMeans", _TALL, preprocessing="cached", k=20),
    _create_case("KMeans", _TALL, "transform", k=20),
    _create_case("BisectingKMeans", _SPARSE, k=20),
    _create_case("ALS", Ratings(2_000_000), rank=8),
    _create_case("ALS", Ratings(500_000), rank=256),
    _create_case("ALS", Ratings(1_500_000, skewed=True)),
    _create_case("ALS", Ratings(2_000_000), "transform"),
    _create_case("ALS", Ratings(2_000_000), "save and load"),
    _create_case("DecisionTreeClassifier", _WIDE),
    _create_case("DecisionTreeClassifier", Table(200_000, 20, 100), maxDepth=10),
    _create_case("DecisionTreeClassifier", Table(50_000, 5000, terms_per_row=60)),
    _create_case("DecisionTreeRegressor", _TALL, preprocessing="filtered"),
    _create_case("DecisionTreeRegressor", _TALL, "save and load", maxDepth=12),
    _create_case("NaiveBayes", _SPARSE),
    _create_case("NaiveBayes", _SPARSE._replace(class_count=500)),
    _create_case("NaiveBayes", _SPARSE._replace(class_count=20), "transform"),
    _create_case("NaiveBayes", _TALL, modelType="gaussian"),
    _create_case("LinearSVC", _TALL, regParam=0.01),
    _create_case("LinearSVC", _WIDE, regParam=0.01),
    _create_case("LinearSVC", _SPARSE, regParam=0.01),
    _create_case("LinearRegression", _WIDE),
    _create_case("LinearRegression", _SPARSE, regParam=0.01),
    _create_case("LinearRegression", _TALL, "transform"),
    _create_case("PCA", _TALL, k=5),
    _create_case("PCA", _TALL, "transform", k=5),
    _create_case("BisectingKMeans", _TINY, k=5),
    _create_case("NaiveBayes", _TINY, modelType="gaussian"),
    _create_case("LinearRegression", _TINY),
    _create_case("PCA", _TINY, k=3),
    _create_case("FPGrowth", Baskets(500_000, 10, file_count=1, use_strings=False), minSupport=0.001),
    _create_case("FPGrowth", Baskets(200_000, 10, file_count=2000), minSupport=0.001),
    _create_case("FPGrowth", Baskets(200_000, 10), "save and load", minSupport=0.001),
    _create_case("KMeans", _ARRAYS, k=20),
    _create_case("KMeans", _COLUMNS, preprocessing="assembled", k=20),
    _create_case("KMeans", _SPARSE, k=20),
    _create_case("KMeans", _WIDE, "transform", k=20),
    _create_case("BisectingKMeans", _TALL, k=2),
    _create_case("BisectingKMeans", Table(200_000, 20), k=2000),
    _create_case("BisectingKMeans", _TALL, "transform", k=20),
    _create_case("ALS", Ratings(2_000_000, use_strings=True)),
    _create_case("ALS", Ratings(2_000_000, item_count=500_000, file_count=1)),
    _create_case("ALS", Ratings(500_000, file_count=2000)),
    _create_case("ALS", Ratings(2_000_000), nonnegative=True),
    _create_case("ALS", Ratings(2_000_000), "recommend", rank=8),
    _create_case("DecisionTreeClassifier", _COLUMNS),
    _create_case("DecisionTreeClassifier", _COLUMNS, preprocessing="assembled"),
    _create_case("DecisionTreeClassifier", _COLUMNS, "transform", preprocessing="assembled"),
    _create_case("DecisionTreeClassifier", Table(200_000, 20, file_count=2000)),
    _create_case("DecisionTreeRegressor", _TALL, preprocessing="cached"),
    _create_case("DecisionTreeRegressor", _WIDE, maxDepth=10),
    _create_case("DecisionTreeRegressor", Table(400_000, 5000, terms_per_row=60), "transform"),
    _create_case("NaiveBayes", _SPARSE._replace(class_count=500), "save and load"),
    _create_case("NaiveBayes", _SPARSE, preprocessing="cached"),
    _create_case("LinearSVC", _WIDE, "transform", regParam=0.01, maxIter=5),
    _create_case("LinearRegression", _COLUMNS, preprocessing="assembled"),
    _create_case("LinearRegression", _ARRAYS, regParam=0.01, elasticNetParam=1),
    _create_case("LinearRegression", Table(100_000, 200), preprocessing="cached"),
    _create_case("LinearRegression", _COLUMNS, "transform", preprocessing="assembled"),
    _create_case("PCA", Table(100_000, 2000, terms_per_row=60), k=20),
    _create_case("PCA", _WIDE, "transform", k=20),
    _create_case("LinearRegression", _TALL._replace(row_count=10_000_000), "transform"),
]
