"""The estimators that MLlib lacks, on several data shapes, each against a single-machine library."""

from collections.abc import Callable
from functools import partial
from typing import Any

from benchmarks import peers
from benchmarks.cases import Case
from benchmarks.datasets import Baskets, Ratings, Table
from benchmarks.programs import LibraryProgram, SparkProgram, create_case

_FIT_AND_TRANSFORM = "fit and transform"
_LABEL_COLUMNS = {"classification": "label", "regression": "target"}


def _create_case(
    class_name: str,
    data: Any,
    create_peer: Callable[[], Any],
    action: str = "fit",
    library: str = "scikit-learn",
    **params: Any,
) -> Case:
    program = SparkProgram("mlspark", class_name, data, params)
    return create_case(program, LibraryProgram(library, create_peer, data, _LABEL_COLUMNS.get(program.module)), action)


def _create_apriori_case(data: Baskets, min_support: float) -> Case:
    params = {"minSupport": min_support}
    return create_case(
        SparkProgram("mlspark", "Apriori", data, params), SparkProgram("pyspark.ml", "FPGrowth", data, params)
    )


_TALL, _WIDE, _RATINGS = Table(1_000_000, 20), Table(40_000, 1000), Ratings(2_000_000)
_SPARSE = Table(200_000, 50_000, terms_per_row=60)

CASES = [
    _create_apriori_case(Baskets(2_000_000, 3), 0.0001),
    _create_apriori_case(Baskets(20_000, 100), 0.03),
    _create_case("ItemCF", _RATINGS, partial(peers.CosineNeighborhood, 200), library="implicit"),
    _create_case(
        "ItemCF", _RATINGS._replace(item_count=500_000), partial(peers.CosineNeighborhood, 200), library="implicit"
    ),
    _create_case("UserCF", _RATINGS, partial(peers.CosineNeighborhood, 50, is_user_based=True), library="implicit"),
    _create_case(
        "UserCF",
        Ratings(150_000, skewed=True),
        partial(peers.CosineNeighborhood, 50, is_user_based=True),
        library="implicit",
    ),
    _create_case("SVDRecommender", _RATINGS, partial(peers.create_truncated_svd, 20)),
    _create_case("ID3Classifier", _TALL, partial(peers.create_entropy_tree, 10), maxDepth=3),
    _create_case("C45Classifier", _TALL, partial(peers.create_entropy_tree, 100)),
    _create_case("C45Classifier", _WIDE, partial(peers.create_entropy_tree, 10), maxDepth=10),
    _create_case("C45Classifier", Table(200_000, 20, 500), partial(peers.create_entropy_tree, 10), maxDepth=10),
    _create_case("KNNClassifier", Table(200_000, 3), peers.create_knn_classifier, _FIT_AND_TRANSFORM),
    _create_case("KNNClassifier", Table(16_000, 1000, 500), peers.create_knn_classifier, _FIT_AND_TRANSFORM),
    _create_case(
        "KNNClassifier",
        _SPARSE._replace(row_count=16_000),
        partial(peers.create_knn_classifier, "cosine"),
        _FIT_AND_TRANSFORM,
        distanceMeasure="cosine",
    ),
    _create_case(
        "KNNClassifier",
        Table(24_000, 20),
        partial(peers.create_knn_classifier, "manhattan"),
        _FIT_AND_TRANSFORM,
        distanceMeasure="manhattan",
    ),
    _create_case("LinearSVC", Table(24_000, 20, 10), peers.create_rbf_svm, kernel="rbf", cost=1),
    _create_case("ModelTreeRegressor", _TALL, partial(peers.create_model_tree, 5), library="LightGBM"),
    _create_case("ModelTreeRegressor", Table(100_000, 100), partial(peers.create_model_tree, 5), library="LightGBM"),
    _create_case("StagewiseRegression", _TALL, peers.create_lars),
    _create_case("StagewiseRegression", _WIDE, peers.create_lars, stepSize=0.0005, maxIter=100_000),
    _create_case(
        "LocallyWeightedRegression",
        Table(24_000, 5),
        partial(peers.LocallyWeightedRegressor, 1),
        _FIT_AND_TRANSFORM,
        "NumPy",
        bandwidth=1,
    ),
    _create_case("TruncatedSVD", _TALL, partial(peers.create_truncated_svd, 5), k=5),
    _create_case("TruncatedSVD", _WIDE, partial(peers.create_truncated_svd, 256), k=256),
    _create_case("TruncatedSVD", _SPARSE, partial(peers.create_truncated_svd, 8), k=8),
]
