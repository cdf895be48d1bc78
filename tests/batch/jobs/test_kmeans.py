"""The kmeans and bisecting_kmeans jobs, and the choice and preparation of features that they share with others."""

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import adjusted_rand_score

from mlspark.sources.samples import news, shoppers

JOBS = pytest.mark.parametrize("name", ["kmeans", "bisecting_kmeans"])
FEATURES = ["days_since_order", "orders", "basket_value"]


@pytest.fixture
def write_input(tmp_path):
    def write_columns(columns, name="input"):
        (tmp_path / name).mkdir(parents=True)
        pq.write_table(pa.table(columns), tmp_path / name / "part.parquet")
        return tmp_path / name

    return write_columns


def read_column(result, table, name):
    return [row[name] for row in result.rows(table)]


@JOBS
def test_example_centers_are_unscaled_and_predict_reproduces_assignments(job, name):
    result = job(name, "--config", Path(__file__).parents[3] / "conf" / f"{name}.toml")
    rows = np.column_stack(shoppers.generate_table().select(FEATURES).columns)
    labels, metrics = np.array(read_column(result, "assignments", "prediction")), result.record["metrics"]
    assert list(result.rows("assignments")[0]) == ["customer_id", "prediction", "distance"]
    assert metrics["k"] == 5
    for center in result.rows("centers"):
        cluster_rows = rows[labels == center["cluster"]]
        assert (center["center"], center["size"]) == (pytest.approx(cluster_rows.mean(axis=0)), len(cluster_rows))
        assert center["sse"] == pytest.approx((((cluster_rows - center["center"]) / rows.std(axis=0)) ** 2).sum())
        assert center["features"] == FEATURES
    if name == "kmeans":
        assert read_column(result, "candidates", "chosen") == [k == 5 for k in range(2, 11)]
    else:
        assert read_column(result, "hierarchy", "center")[0] == pytest.approx(rows.mean(axis=0))
    predict_result = job("predict", "--model", result.directory, "--input", "sample:shoppers", output="again")
    assert read_column(predict_result, "predictions", "prediction") == labels.tolist()
    assert predict_result.record["metrics"] == {"sse": pytest.approx(metrics["sse"]), "k": 5}


@JOBS
def test_text_clusters_have_top_terms_and_keep_their_ids_under_a_new_vocabulary(job, write_input, name):
    table = news.generate_table()
    first = job(name, "--input", "sample:news", "--text-col", "text", "--k", 4)
    labels = read_column(first, "assignments", "prediction")
    assert adjusted_rand_score(table["label"].to_pylist(), labels) > 0.95
    assert first.record["options"]["distance_measure"] == "cosine"
    for top in first.rows("top_terms")[::10]:
        texts = [row["text"] for row in first.rows("assignments") if row["prediction"] == top["cluster"]]
        assert top["rank"] == 1
        assert sum(top["term"] in text for text in texts) > len(texts) / 5
    later = write_input(
        {"id": range(301), "body": [*(f"啊 aaa {text}" for text in table["text"].to_pylist()[:300]), None]}
    )
    common = ["--input", later, "--text-col", "body", "--id-col", "id"]
    second = job(name, *common, "--init-model", first.directory, output="second")
    predicted = job("predict", *common, "--model", first.directory, output="predicted")
    assert np.mean(np.equal(read_column(second, "assignments", "prediction"), labels[:300])) > 0.98
    assert read_column(predicted, "predictions", "prediction") == labels[:300]
    assert read_column(predicted, "rejected", "reason") == ["its text has no known term, so it has no cosine distance"]


def test_init_model_keeps_cluster_ids_under_another_scale_and_column_order(job, write_input):
    first = job(
        "kmeans", "--input", write_input({"x": [10, 11, 10.5, 0, 1], "y": [0] * 5}), "--k", 2, "--scale", "minmax"
    )
    later = write_input({"y": [0] * 4, "x": [0, 1, 10, 11], "z": [1] * 4}, "later")
    second = job("kmeans", "--input", later, "--feature-cols", "y,x", "--init-model", first.directory, output="second")
    assert read_column(second, "centers", "center") == [[0, 10.5], [0, 0.5]]
    arguments = "--input", later, "--init-model", first.directory
    assert read_column(job("kmeans", *arguments, output="inherited"), "centers", "center") == [[10.5, 0], [0.5, 0]]
    failed = job("kmeans", *arguments, "--feature-cols", "y,x,z", output="third", status=2)
    assert "trained on the columns x, y, not on the columns y, x, z" in failed.stderr


def test_heavy_tailed_columns_get_a_logarithm_that_predict_and_init_model_reproduce(job, write_input):
    random, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [200, 100, 10])
    spend = np.exp(random.normal(np.array([3, 7, 7])[labels], 0.3)) * np.where(labels == 2, 5, 1)
    path = write_input({"spend": spend, "age": np.where(labels, 50, 30) + random.normal(size=len(labels))})
    result = job("kmeans", "--input", path, "--k", "2..4")
    assert "after the logarithm of the heavy-tailed spend." in result.stdout
    assert read_column(result, "assignments", "prediction") == labels.clip(0, 1).tolist()
    assert read_column(result, "centers", "center")[0] == pytest.approx([np.median(spend[:200]), 30], rel=0.1)
    predicted = job("predict", "--input", path, "--model", result.directory, output="predicted")
    assert predicted.rows("predictions") == result.rows("assignments")
    second = job("kmeans", "--input", path, "--init-model", result.directory, "--scale", "quantile", output="second")
    # Quantiles close the gap between the clusters, so a few rows cross the boundary.
    assert np.mean(read_column(second, "assignments", "prediction") == labels.clip(0, 1)) > 0.9


def test_two_distinct_points_give_two_clusters(job, write_input):
    result = job("kmeans", "--input", write_input({"x": [1, 1, 1, 5, 5, 5]}), "--k", 3)
    assert (result.record["metrics"]["k"], read_column(result, "centers", "center")) == (2, [[1], [5]])
    assert "Found 2 of the 3 clusters asked for" in result.stderr


def test_invalid_rows_are_rejected_with_their_reasons(job, write_input, any_route):
    vectors = [[1, 0], [2, 0], [0, 1], [np.nan, 1], [np.inf, 1], [0, 0], [1, 2, 3], None]
    arguments = ["--k", 2, "--distance-measure", "cosine", "--max-rejected", 1]
    result = job("kmeans", "--input", write_input({"features": vectors}), *arguments)
    assert result.record["rows"] == {"read": 8, "used": 3, "rejected": 5}
    assert read_column(result, "assignments", "prediction") == [0, 0, 1]
    assert read_column(result, "rejected", "reason") == [
        "'features' holds a value that is null or NaN",
        "'features' holds a value that is infinite",
        "its features are all zero, so it has no cosine distance",
        "'features' does not have 2 values",
        "'features' is null",
    ]


def test_cosine_on_scaled_columns_reports_means_and_rejects_a_row_at_the_origin(job, write_input):
    rows = write_input({"x": [100, 150, 200, 100, 100], "y": [7, 7, 7, 9, None]})
    arguments = ["--k", 2, "--distance-measure", "cosine", "--scale", "minmax", "--max-rejected", 1]
    result = job("kmeans", "--input", rows, *arguments)
    assert read_column(result, "centers", "center") == [[175, 7], [100, 9]]
    assert [row["y"] for row in result.rows("rejected")] == [7, None]


def test_feature_selection_excludes_ids_labels_weights_and_partitions(job, write_input):
    names = ["id", "userId", "订单编号", "label", "w", "paid", "distance", "客单价.元"]
    directory = write_input({name: [1, 2, 9] for name in names} | {"city": ["a", "b", "c"]}, "input/shop=3").parent
    result = job("kmeans", "--input", directory, "--k", 2, "--weight-col", "w")
    assert read_column(result, "centers", "features")[0] == ["paid", "distance", "客单价.元"]
    assert (
        "Left out: id (id), userId (id), 订单编号 (id), label (label), city (string), shop (partition)."
        in result.stdout
    )
    assert read_column(result, "assignments", "input_distance") == [1, 2, 9]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--k many", "--k takes a whole number, or a range such as 2..20"),
        ("--k 9..3", "a range must ascend"),
        ("--feature-cols orders,ordres", "There is no column 'ordres'. The columns are: customer_id"),
        ("--features-col orders", "Name plain columns with --feature-cols"),
        ("--feature-cols orders --text-col t", "give one of them"),
        ("--text-col t --scale standard", "--scale does not apply to --text-col"),
        ("--min-df 2", "applies only to text"),
        ("--init-model nowhere", "does not exist"),
        ("--where orders<0", "nothing to train on"),
    ],
)
def test_invalid_arguments_report_the_cause(job, arguments, message):
    assert message in job("kmeans", "--input", "sample:shoppers", *arguments.split(), status=2).stderr
