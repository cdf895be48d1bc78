import gzip

import numpy as np
import pytest

ADULT = (
    "age,workclass,fnlwgt,education,education_num,marital_status,occupation,relationship,race,sex,"
    "capital_gain,capital_loss,hours,country,label"
)


def read_predictions(result):
    return [row["prediction"] for row in result.rows("predictions")]


@pytest.mark.parametrize("name", ["cart", "id3", "c45"])
def test_job_recovers_the_generating_rules_and_predict_reproduces_them(spark, job, name):
    result = job(name, "--input", "sample:customers", "--test-fraction", 0.25, "--id-col", "customer_id")
    metrics = result.record["metrics"]
    assert metrics["accuracy"] > 0.9 > 0.8 > metrics["baseline_accuracy"]
    assert metrics["leaves"] < 60
    assert list(result.rows("predictions")[0]) == ["customer_id", "prediction", "probability", "score", "label"]
    assert (
        sum(row["count"] for row in result.rows("confusion"))
        == len(read_predictions(result))
        == pytest.approx(1000, abs=2)
    )
    assert result.rows("nodes")[0]["rows"] == 4000
    assert {"complaints", "autopay", "plan"} <= {row["feature"] for row in result.rows("importances")[:4]}
    assert (result.directory / "rules.txt").read_text().count("\n") == metrics["leaves"]
    predict_result = job("predict", "--model", result.directory, "--input", "sample:customers", output="again")
    assert predict_result.record["metrics"]["accuracy"] > 0.9
    rows = spark.read.parquet(str(predict_result.directory / "predictions"))
    assert rows.where(f"prediction != {(result.directory / 'tree.sql').read_text()}").count() == 0


def test_regression_with_constant_and_linear_leaves(job):
    common = "--input", "sample:customers", "--label-col", "spend", "--test-fraction", 0.2
    constant, linear = (job("cart", *common, "--leaf", leaf).record["metrics"] for leaf in ("constant", "linear"))
    # The noise has a deviation of 5.
    assert linear["rmse"] < 5.3 < constant["rmse"] < 6.5
    assert linear["leaves"] == 2


def test_null_direction_is_fitted_and_an_unseen_category_takes_the_largest_branch(job, table):
    colours = ["red"] * 30 + ["blue"] * 10 + [None] * 8
    training = table("train", colour=colours, label=["yes"] * 30 + ["no"] * 18)
    queries = table("new", colour=["red", "blue", None, "green"])
    for name in ("cart", "id3", "c45"):
        model = job(name, "--input", training, output=name).directory
        result = job("predict", "--model", model, "--input", queries)
        assert (read_predictions(result), result.record["metrics"]) == (["yes", "no", "no", "yes"], {})


@pytest.mark.parametrize("name", ["cart", "id3", "c45"])
@pytest.mark.parametrize(("rows", "categories"), [(50, 300), (3000, 600)])
def test_high_cardinality_noise_column_is_not_selected(job, table, name, rows, categories):
    random = np.random.default_rng(0)
    x = random.normal(size=rows)
    noise = {"code": random.integers(0, categories, rows).astype(str), "token": np.arange(rows).astype(str)}
    result = job(name, "--input", table("train", x=x, **noise, label=(x > 0) ^ (random.random(rows) < 0.1)))
    assert result.rows("nodes")[0]["feature"] == "x"
    assert result.rows("importances")[0]["importance"] > 0.9


def test_integer_labels_require_a_task_and_keep_their_type(job, table):
    path = table("train", x=range(20), label=[-1] * 10 + [1] * 10)
    assert "--task classification or --task regression" in job("cart", "--input", path, status=2).stderr
    result = job("cart", "--input", path, "--test-input", path, "--task", "classification")
    assert [repr(label) for label in read_predictions(result)] == ["-1"] * 10 + ["1"] * 10


def test_sibling_leaves_of_one_class_keep_their_probabilities(job, table):
    path = table("train", x=[0] * 100 + [1] * 100, label=["a"] * 60 + ["b"] * 40 + ["a"] * 95 + ["b"] * 5)
    leaves = [node for node in job("cart", "--input", path).rows("nodes") if node["is_leaf"]]
    assert [(leaf["prediction"], leaf["probabilities"][0]["probability"]) for leaf in leaves] == [
        ("a", 0.6),
        ("a", 0.95),
    ]


def test_a_test_set_that_shares_no_label_is_an_error(job, table):
    training, testing = (table(name, x=[1, 2], label=[f"a{end}", f"b{end}"]) for name, end in (("a", ""), ("b", ".")))
    message = job("c45", "--input", training, "--test-input", testing, status=2).stderr
    assert "they have 'a.', 'b.', and the model knows 'a', 'b'" in message


def test_invalid_rows_are_rejected_with_their_reasons(job, table):
    path = table("train", x=[np.inf, *range(59)], label=["a"] * 30 + ["b"] * 29 + [None])
    reasons = [row["reason"] for row in job("c45", "--input", path).rows("rejected")]
    assert reasons == ["'x' is infinite", "the label 'label' is null or NaN"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--label-col lable", "The columns are: customer_id"),
        ("--task regression", "must hold numbers for a regression"),
        ("--label-col spend --class-weight balanced", "--class-weight does not apply"),
        ("--label-col spend --impurity gini", "must be one of variance"),
        ("--prune none --ccp-alpha 0.1", "--ccp-alpha applies to --prune cost-complexity"),
        ("--test-fraction 20", "must be below 1"),
    ],
)
def test_invalid_arguments_report_the_cause(job, arguments, message):
    assert message in job("cart", "--input", "sample:customers", *arguments.split(), status=2).stderr


@pytest.mark.parametrize(("name", "max_error"), [("cart", 0.146), ("c45", 0.150)])
def test_error_on_adult(job, data, tmp_path, name, max_error):
    testing = tmp_path / "test.csv"
    testing.write_bytes(gzip.decompress((data / "tabular/adult.test.gz").read_bytes()).replace(b"K.", b"K"))
    result = job(name, "--input", data / "tabular/adult.data.gz", "--columns", ADULT, "--test-input", testing)
    assert result.record["rows"]["scored"] == 16_281
    assert 1 - result.record["metrics"]["accuracy"] <= max_error


def test_unpruned_accuracy_on_letter(job, data, tmp_path):
    lines = (data / "tabular/letter-recognition.data").read_text().splitlines(keepends=True)
    (tmp_path / "train.csv").write_text("".join(lines[:16_000]))
    (tmp_path / "test.csv").write_text("".join(lines[16_000:]))
    paths = "--input", tmp_path / "train.csv", "--test-input", tmp_path / "test.csv"
    result = job("cart", *paths, "--columns", ",".join(["label", *"abcdefghijklmnop"]), "--prune", "none")
    assert result.record["metrics"]["accuracy"] >= 0.87


def test_text_tree_splits_on_terms(job, table):
    result = job("cart", "--input", "sample:news", "--text-col", "text", "--test-fraction", 0.2)
    assert result.record["metrics"]["accuracy"] > 2 * result.record["metrics"]["baseline_accuracy"]
    term = result.rows("nodes")[0]["feature"]
    documents = result.rows("predictions")
    assert any(term in row["text"].lower() for row in documents)
    queries = table("new", body=[row["text"] for row in documents] + [None])
    predict_result = read_predictions(
        job("predict", "--model", result.directory, "--input", queries, "--text-col", "body", output="again")
    )
    assert np.mean([row["label"] == label for row, label in zip(documents, predict_result, strict=False)]) > 0.8
    assert len(predict_result) == len(documents) + 1
