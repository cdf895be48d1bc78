import html
import re

import numpy as np
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

from mlspark.batch.job_model import load_job
from mlspark.classification import DecisionTreeClassifier, LinearSVC, NaiveBayes
from mlspark.engine.spark.hadoop.paths import HadoopPath
from mlspark.errors import InputError
from tests.evaluation.test_curves import compute_expected_metrics

RNG = np.random.default_rng(0)
X = RNG.normal(size=400).round(1)
IS_RARE = X + RNG.normal(size=400) > 1.2


def read_columns(result, name="predictions"):
    return {name: np.array(values) for name, values in pq.read_table(result.directory / name).to_pydict().items()}


def get_curve_metrics(result):
    return {name: value for name, value in result.record["metrics"].items() if re.search("auc|aver|log_|lift", name)}


@pytest.mark.parametrize(
    ("name", "common", "rare", "arguments"),
    [
        ("cart", "留存", "流失", ["--class-weight", "balanced"]),
        ("c45", False, True, ["--positive-label", 1]),
        ("naive_bayes", 2, 1, ["--class-weight", "1=50"]),
        ("svm", 2.5, 1.0, ["--positive-label", 1]),
        ("knn", "0", "1", ["--positive-label", 1, "--weights", "uniform"]),
    ],
)
def test_metrics_threshold_and_stored_model(spark, job, table, name, common, rare, arguments):
    path = table("rows", id=range(400), x=X, w=1 + np.arange(400) % 3, label=np.where(IS_RARE, rare, common))
    options = "--input", path, "--id-col", "id", "--feature-cols", "x", "--weight-col", "w", "--test-input", path
    result = job(
        name, *options, *arguments, "--threshold", 0.3, "--require", "auc>0.7,lift>1.5", report=name in ("cart", "svm")
    )
    rows = read_columns(result)
    assert get_curve_metrics(result) == compute_expected_metrics(rows["label"] == rare, rows["score"], rows["w"])
    assert (rows["prediction"] == np.where(rows["score"] >= 0.3, rare, common)).all()
    assert re.search(r"metrics: auc 0\.\d+ \(baseline 0\.5\)", result.stdout)
    if name in ("cart", "svm"):
        page = html.unescape((result.directory / "report.html").read_text())
        assert re.search(r"<h1>AUC is 0\.\d+ for the class .*, against 0\.5", page)
        assert ("ROC curve" in page, "Calibration" in page) == (True, name == "cart")

    frame, expected = spark.read.parquet(str(path)), dict(zip(rows["id"], rows["prediction"], strict=True))
    model = load_job(HadoopPath(spark, str(result.directory))).model
    assert model.positiveClass == rare
    assert dict(model.transform(frame).select("id", "prediction").collect()) == expected
    if name == "cart":
        assert dict(frame.selectExpr("id", (result.directory / "tree.sql").read_text()).collect()) == expected
        scores = frame.selectExpr("id", (result.directory / "tree_score.sql").read_text()).collect()
        assert dict(scores) == dict(zip(rows["id"], rows["score"], strict=True))

    # A threshold from the table equals the score of some rows, which must be selected.
    point = next(row for row in result.rows("thresholds") if row["selected_fraction"] > 0.3)
    override = f"--threshold={point['threshold']!r}"
    rows = read_columns(job("predict", "--model", result.directory, "--input", path, override, output="again"))
    assert np.average(rows["prediction"] == rare, weights=rows["w"]) == pytest.approx(point["selected_fraction"])


def test_folds_pool_their_scores_even_if_a_fold_lacks_the_positive_class(job, table):
    """With k = 1, both rare rows find each other, and only the row at 11 has a rare neighbour by mistake."""
    x = [0.0, 0.1, 11, 100, 101, 103, 106, 110, 115, 121]
    path = table("rows", x=x, label=["yes"] * 2 + ["no"] * 8)
    result = job("knn", "--input", path, "--k", 1, "--folds", 3)
    assert result.record["metrics"]["auc"] == pytest.approx(roc_auc_score([1] * 2 + [0] * 8, [1] * 3 + [0] * 7))
    assert [row["auc"] is None for row in result.rows("folds")].count(True) == 1


def test_predict_keeps_an_input_score_and_handles_an_absent_class(job, table):
    path = table("rows", score=X, label=np.where(IS_RARE, "yes", "no"))
    trained = job("naive_bayes", "--input", path, "--threshold", 0.2, "--tune", "smoothing=1,2")
    assert (trained.record["tuning"]["metric"], trained.record["options"]["positive_label"]) == ("auc", "yes")
    model = trained.directory
    options = "--model", model, "--input", table("new", score=[-1.0, 3.0], label=["no", "no"])
    result = job("predict", *options, output="new")
    rows = result.rows("predictions")
    assert [row["score"] for row in rows] == [-1, 3]
    assert [row["prediction_score"] for row in rows] == [row["probability"]["values"][1] for row in rows]
    assert get_curve_metrics(result).keys() == {"log_loss", "baseline_log_loss"}
    assert "no scored row has the positive label 'yes'" in result.stdout
    options += "--positive-label", "no"
    assert "threshold 0.2 is for the class 'yes'" in job("predict", *options, output="new", status=2).stderr
    rows = job("predict", *options, "--threshold", 0, output="new").rows("predictions")
    assert [(row["prediction"], row["prediction_score"]) for row in rows] == [
        ("no", row["probability"]["values"][0]) for row in rows
    ]


@pytest.mark.parametrize(
    ("labels", "arguments", "message"),
    [
        (
            [0, 1, 1],
            ["--positive-label", "yes"],
            "--positive-label names 'yes', which is no class. The classes are: 0, 1.",
        ),
        (
            ["a", "b", "c"],
            ["--threshold", 0.3],
            "--threshold requires exactly two classes. The classes are: 'a', 'b', 'c'.",
        ),
        ([0, 1, 1], ["--threshold", 1.5], "--threshold must be at most 1"),
        ([0, 1, 1], ["--threshold", 0.3, "--thresholds", "1,2"], "mutually exclusive"),
    ],
)
def test_invalid_flags_are_refused(job, table, labels, arguments, message):
    path = table("rows", x=[1, 2, 3], label=labels)
    assert message in job("naive_bayes", "--input", path, *arguments, status=2).stderr


@pytest.mark.parametrize(
    "estimator", [NaiveBayes(modelType="gaussian"), LinearSVC(), DecisionTreeClassifier(maxDepth=2)]
)
def test_score_of_three_classes_is_that_of_the_predicted_class(spark, table, estimator):
    frame = spark.read.parquet(str(table("rows", x=X, label=np.digitize(X + IS_RARE, [-0.5, 0.5]))))
    model = estimator.setParams(featureCols=["x"], scoreCol="score").fit(frame)
    vector_col = "probability" if model.hasParam("probabilityCol") else "rawPrediction"
    assert all(row.score == row[vector_col][int(row.prediction)] for row in model.transform(frame).collect())
    with pytest.raises(InputError, match="positiveLabel requires exactly two classes"):
        model.setPositiveLabel("1").transform(frame)
