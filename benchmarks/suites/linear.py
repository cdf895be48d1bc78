"""Regression and PCA against MLlib, and the SVD of TF-IDF vectors against scikit-learn."""

from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pyspark.ml import feature as mllib_feature
from pyspark.ml import regression as mllib_regression
from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.linalg import VectorUDT
from pyspark.ml.tuning import CrossValidator
from pyspark.sql.types import StructField, StructType
from scipy import sparse

from benchmarks.cases import Case, Contender, prepare_input
from benchmarks.suites.trees import FEATURE_COLUMNS, assemble_features, generate_table, prepare_table
from mlspark import feature, regression
from mlspark.engine.parquet.writer import write_file
from mlspark.numeric.vector_columns import build_vector_column
from mlspark.preprocessing.feature_columns import Features

_FILE_COUNT = 8
_REG_PARAMS = np.geomspace(0.3, 1e-4, 20).tolist()
_MLLIB_CONF = {"spark.driver.memory": "8g"}


def _fit_mlspark(settings, trial):
    estimator = regression.LinearRegression(featureCols=FEATURE_COLUMNS, labelCol="target", **settings)
    return estimator.fit(trial.spark.read.parquet(trial.input))


def _fit_mllib_ols(trial):
    estimator = mllib_regression.LinearRegression(labelCol="target", solver="normal")
    return estimator.fit(assemble_features(trial.spark.read.parquet(trial.input)))


def _fit_mllib_lasso(trial):
    lasso = mllib_regression.LinearRegression(labelCol="target", solver="normal", elasticNetParam=1)
    grid, evaluator = [{lasso.regParam: reg_param} for reg_param in _REG_PARAMS], RegressionEvaluator(labelCol="target")
    validator = CrossValidator(estimator=lasso, estimatorParamMaps=grid, evaluator=evaluator, numFolds=5, parallelism=2)
    return validator.fit(
        assemble_features(trial.spark.read.parquet(trial.input)).select("features", "target")
    ).bestModel


def _compute_rmse(_, model):
    test = generate_table(100_000, 0)
    predicted = (
        np.column_stack([test[name] for name in FEATURE_COLUMNS]) @ model.coefficients.toArray() + model.intercept
    )
    return f"rmse {np.mean((predicted - test['target'].to_numpy()) ** 2) ** 0.5:.5f}"


def _prepare_vectors(name, row_count, generate_matrix):
    def write(directory):
        schema = StructType([StructField("features", VectorUDT())]).json()
        for part in range(_FILE_COUNT):
            matrix = generate_matrix(np.random.default_rng(part + 1), row_count // _FILE_COUNT)
            batches = [
                pa.record_batch({"features": build_vector_column(matrix[start : start + 1000])})
                for start in range(0, row_count // _FILE_COUNT, 1000)
            ]
            write_file(str(directory / f"part-{part}.parquet"), batches[0].schema, schema, batches)

    return partial(prepare_input, f"{name}-{row_count}", write)


def _generate_low_rank_matrix(rng, row_count):
    """Generate rows of 1,000 features from 50 latent factors of geometrically decaying scale, plus noise."""
    loadings = np.random.default_rng(0).normal(size=(50, 1000)) * 0.92 ** np.arange(50)[:, None]
    return rng.normal(size=(row_count, 50)) @ loadings + rng.normal(size=(row_count, 1000))


def _generate_tfidf_matrix(rng, row_count, term_count=100_000, topic_count=300, length=120):
    """Generate L2-normalized TF-IDF rows. Half of the terms are Zipf-distributed; half come from two topics."""
    ranks = (term_count ** rng.random((row_count, length))).astype(np.int64) - 1
    document_topics = (topic_count ** rng.random((row_count, 2))).astype(np.int64).repeat(length // 4, axis=1)
    ranks[:, : length // 2] = (ranks[:, : length // 2] * 7919 + document_topics * 104_729) % term_count
    counts = sparse.csr_array(
        (np.ones(ranks.size), (np.arange(row_count).repeat(length), ranks.ravel())), (row_count, term_count)
    )
    counts.data = (1 + np.log(counts.data)) * np.log(2 + counts.indices)
    return sparse.csr_array(counts / np.sqrt((counts**2).sum(axis=1))[:, None])


def _fit_decomposition(estimator_class, k, trial):
    return estimator_class(k=k, inputCol="features", outputCol="scores").fit(trial.spark.read.parquet(trial.input))


def _compute_explained_variance(_, model):
    return f"explained {model.explainedVariance.toArray().sum():.6f}"


def _read_sparse_matrix(directory):
    (batch,) = pq.read_table(directory).combine_chunks().to_batches()
    return Features(("features",), is_packed=True).to_matrix(batch)


def _fit_sklearn_svd(trial):
    from sklearn.utils.extmath import randomized_svd

    # The solver of TruncatedSVD, without its additional pass that computes the scores.
    return randomized_svd(_read_sparse_matrix(trial.local_input), 100, n_iter=5, random_state=0)[2].T


def _compute_captured_variance(trial, result):
    rows = _read_sparse_matrix(trial.local_input)
    vectors = result if isinstance(result, np.ndarray) else result.pc.toArray()
    return f"explained {((rows @ vectors) ** 2).sum() / rows.shape[0]:.5f}"


def _create_mllib_case(name, inputs, run_mlspark, run_mllib, evaluate_quality, target, timeout=600):
    peer = Contender(
        "MLlib", run_mllib, evaluate_quality, target, is_slow=target > 2, timeout=timeout, conf=_MLLIB_CONF
    )
    return Case(name, inputs[0], (Contender("mlspark", run_mlspark, evaluate_quality), peer), inputs[1])


_TABLE_INPUTS = partial(prepare_table, 2_000_000), partial(prepare_table, 1000)
_LASSO_PARAMS = {"elasticNetParam": 1, "regParams": _REG_PARAMS, "folds": 5}

CASES = [
    _create_mllib_case(
        "Least squares, 2M × 28", _TABLE_INPUTS, partial(_fit_mlspark, {}), _fit_mllib_ols, _compute_rmse, 2
    ),
    _create_mllib_case(
        "Lasso, 20 strengths in 5 folds, 2M × 28",
        _TABLE_INPUTS,
        partial(_fit_mlspark, _LASSO_PARAMS),
        _fit_mllib_lasso,
        _compute_rmse,
        20,
        60,
    ),
    _create_mllib_case(
        "PCA, 200,000 × 1,000, k 20",
        (
            _prepare_vectors("factors", 200_000, _generate_low_rank_matrix),
            _prepare_vectors("factors", 8000, _generate_low_rank_matrix),
        ),
        partial(_fit_decomposition, feature.PCA, 20),
        partial(_fit_decomposition, mllib_feature.PCA, 20),
        _compute_explained_variance,
        3,
    ),
    Case(
        "SVD of sparse TF-IDF, 200,000 × 100,000, k 100",
        _prepare_vectors("topical", 200_000, _generate_tfidf_matrix),
        (
            Contender("mlspark", partial(_fit_decomposition, feature.TruncatedSVD, 100), _compute_captured_variance),
            Contender("scikit-learn", _fit_sklearn_svd, _compute_captured_variance, 1, uses_spark=False, is_slow=True),
        ),
        _prepare_vectors("topical", 8000, _generate_tfidf_matrix),
    ),
]
