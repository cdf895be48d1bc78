from types import SimpleNamespace

import numpy as np
import pytest
from pyspark.ml.functions import vector_to_array
from sklearn.metrics import roc_auc_score

from mlspark.batch.cli.options import parse_options
from mlspark.batch.jobs import get_job

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=3000)
# About 5% of the rows are positive, and no value of x makes them the majority.
PROBABILITIES = 0.25 / (1 + np.exp(3 - 2.5 * X))
LABELS = np.where(RANDOM.random(3000) < PROBABILITIES, "churned", "stayed")


@pytest.mark.parametrize("name", ["cart", "c45"])
def test_default_pruning_ranks_a_rare_class_and_the_score_sql_gives_its_probability(spark, job, table, name):
    path = table("train", x=X, label=LABELS)
    result = job(name, "--input", path, "--test-input", path, "--prune-folds", 2)
    rows = spark.read.parquet(str(result.directory / "predictions"))
    rows = rows.withColumn("expected", vector_to_array("probability")[0])
    sql = (result.directory / "tree_score.sql").read_text()
    scored = rows.selectExpr("expected", "label = 'churned' AS is_positive", f"{sql} AS score").toArrow()
    assert scored["score"].to_pylist() == scored["expected"].to_pylist()
    best_auc = roc_auc_score(LABELS == "churned", PROBABILITIES)
    assert roc_auc_score(scored["is_positive"], scored["score"]) > best_auc - 0.05
    assert "log_loss" in result.rows("pruning")[0]
    assert result.record["options"].get("impurity") == {"cart": "entropy", "c45": None}[name]


def test_flags_restore_pruning_by_error(job, table):
    path = table("train", x=X, label=LABELS)
    cart = job("cart", "--input", path, "--prune-metric", "error", "--prune-folds", 2)
    assert (cart.record["options"]["impurity"], cart.record["metrics"]["smoothing"]) == (None, 0)
    assert list(cart.rows("pruning")[0]) == ["alpha", "leaves", "error"]
    c45 = job("c45", "--input", path, "--confidence-factor", 0.25, output="c45")
    assert (c45.record["options"]["prune"], c45.record["metrics"]["leaves"]) == ("pessimistic", 1)


@pytest.mark.parametrize(("flags", "expected"), [([], ["entropy", None]), (["--impurity", "gini"], ["gini", "gini"])])
def test_the_default_impurity_follows_the_pruning_of_each_trial(flags, expected):
    cart, history = get_job("cart"), []
    arguments = ["--input", "in", "--output", "out", "--task", "classification", "--tune", "prune=cost-complexity,none"]
    options = parse_options(cart, [*arguments, *flags])
    for values in options.trials:
        cart.get_estimator_class(
            SimpleNamespace(options=options.replace_values(values), adopt_options=history.append), None
        )
        options = history[-1]
    assert [adopted.impurity for adopted in history] == expected


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--prune none --prune-metric log-loss", "--prune-metric applies to --prune cost-complexity"),
        ("--extrapolate", "--extrapolate applies to --leaf linear"),
    ],
)
def test_a_flag_without_effect_is_refused(job, arguments, message):
    assert message in job("cart", "--input", "sample:customers", *arguments.split(), status=2).stderr
