"""Twelve trials and the final fit: `--tune` against MLlib's `TrainValidationSplit`, both selecting by RMSE."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from pyspark.ml.evaluation import RegressionEvaluator
from pyspark.ml.recommendation import ALS
from pyspark.ml.regression import DecisionTreeRegressor
from pyspark.ml.tuning import ParamGridBuilder, TrainValidationSplit
from pyspark.sql import DataFrame

from benchmarks.cases import Case, Contender, Trial
from benchmarks.suites import recommendation, trees
from mlspark.batch.command import run_job
from mlspark.batch.options import to_flag
from mlspark.engine.spark.hadoop.paths import HadoopPath

type Grid = Mapping[str, Sequence[float]]

_TARGET, _MLLIB_TIMEOUT = 20, 3600
_ALS_GRID: Grid = {"rank": (16, 32, 64), "regParam": (0.02, 0.05, 0.1, 0.2)}
_TREE_GRID: Grid = {"maxDepth": (4, 6, 8, 10), "minInstancesPerNode": (1, 20, 200)}


def _run_tuned_job(name: str, grid: Grid, trial: Trial, *arguments: str) -> str:
    """The job also validates its input, and writes its tables and its model, which MLlib's side does not."""
    grid_arguments = [f"--tune={to_flag(param)[2:]}={','.join(map(str, values))}" for param, values in grid.items()]
    if run_job(name, [*arguments, *grid_arguments, "--tune-metric=rmse", "--no-report", "--output", trial.output]):
        raise RuntimeError(f"The {name} job failed")
    tuning = json.loads((HadoopPath(trial.spark, trial.output) / "run.json").read_bytes())["tuning"]
    return f"validation rmse {tuning['score']:.4f}"


def _run_mllib_search(estimator: Any, grid: Grid, rows: DataFrame, label_column: str) -> str:
    builder = ParamGridBuilder()
    for name, values in grid.items():
        builder.addGrid(estimator.getParam(name), list(values))
    evaluator = RegressionEvaluator(labelCol=label_column)
    search = TrainValidationSplit(
        estimator=estimator, estimatorParamMaps=builder.build(), evaluator=evaluator, trainRatio=0.8, seed=1
    )
    return f"validation rmse {min(search.fit(rows).validationMetrics):.4f}"


def _tune_als(trial: Trial) -> str:
    arguments = "--input", f"{trial.input}/train", "--max-iter=10", "--similar-items=0"
    return _run_tuned_job("als", _ALS_GRID, trial, *arguments)


def _tune_mllib_als(trial: Trial) -> str:
    recommendation.require_native_blas(trial.spark)
    estimator = ALS(maxIter=10, seed=1, coldStartStrategy="drop").setNumBlocks(recommendation.MLLIB_BLOCK_COUNT)
    return _run_mllib_search(estimator, _ALS_GRID, trial.spark.read.parquet(f"{trial.input}/train"), "rating")


def _tune_tree(trial: Trial) -> str:
    features = ",".join(trees.FEATURE_COLUMNS)
    arguments = "--input", trial.input, "--label-col=target", f"--feature-cols={features}", "--prune=none"
    return _run_tuned_job("cart", _TREE_GRID, trial, *arguments, "--task=regression", f"--max-bins={trees.BIN_COUNT}")


def _tune_mllib_tree(trial: Trial) -> str:
    estimator = DecisionTreeRegressor(labelCol="target", maxBins=trees.BIN_COUNT, **trees.MLLIB_TUNING)
    rows = trees.assemble_features(trial.spark.read.parquet(trial.input)).select("features", "target")
    return _run_mllib_search(estimator, _TREE_GRID, rows, "target")


def _get_summary(_: Trial, summary: str) -> str:
    return summary


_create_mllib_contender = partial(
    Contender,
    "MLlib",
    evaluate_quality=_get_summary,
    target=_TARGET,
    is_slow=True,
    timeout=_MLLIB_TIMEOUT,
    conf=recommendation.MLLIB_CONF,
)

CASES = [
    Case(
        "ALS, 12 trials, 2.5M ratings",
        recommendation.prepare_ratings(recommendation.USERS_PER_FILE),
        (Contender("mlspark", _tune_als, _get_summary), _create_mllib_contender(_tune_mllib_als)),
        recommendation.prepare_ratings(500),
    ),
    Case(
        "Regression tree, 12 trials, 2M × 28",
        partial(trees.prepare_table, 2_000_000),
        (Contender("mlspark", _tune_tree, _get_summary), _create_mllib_contender(_tune_mllib_tree)),
        partial(trees.prepare_table, 10_000),
    ),
]
