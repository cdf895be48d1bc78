import numpy as np
import pytest


def test_pca_scores_are_centered_and_predict_reproduces_them(job, table):
    a, b = np.random.default_rng(0).normal(size=(2, 100))
    path = table("rows", row_id=range(100), a=a + 100, b=b, c=a - b)
    result = job("pca", "--input", path, "--id-col", "row_id")
    predict_result = job(
        "predict", "--model", result.directory, "--input", path, "--id-col", "row_id", "--reconstruct", output="again"
    )
    scores, repeated = (
        [row["scores"]["values"] for row in rows] for rows in (result.rows("scores"), predict_result.rows("scores"))
    )
    assert result.record["metrics"] == pytest.approx({"explained": 1, "k": 2})
    assert np.mean(scores, axis=0) == pytest.approx(0, abs=1e-9)
    assert np.var(scores, axis=0, ddof=1) == pytest.approx([row["value"] for row in result.rows("components")])
    assert repeated == scores
    assert predict_result.rows("scores")[0]["reconstructed"]["values"] == pytest.approx([a[0] + 100, b[0], a[0] - b[0]])


def test_query_matches_a_document_by_synonym(job, table):
    texts = [
        "电脑 软件 键盘",
        "计算机 软件 键盘",
        "电脑 屏幕 软件",
        "计算机 屏幕",
        "米饭 青菜 豆腐",
        "豆腐 面条",
        "面条 青菜",
    ]
    result = job("svd", "--input", table("texts", id=range(7), text=texts), "--text-col", "text", "--k", 2)
    assert result.rows("top_terms")[0]["term"] == "软件"
    assert len(result.rows("term_vectors")) == 9
    query_result = job("predict", "--model", result.directory, "--query", "电脑", "--top-k", 4, output="found")
    assert {row["neighbor"] for row in query_result.rows("neighbors")} == {0, 1, 2, 3}
    assert (
        "knows no word"
        in job("predict", "--model", result.directory, "--query", "火星", output="none", status=2).stderr
    )


def test_stats_describe_a_real_export(job, data):
    result = job("stats", "--input", data / "tabular/california-housing.csv.gz")
    columns = {row["column"]: row for row in result.rows("columns")}
    assert (result.record["metrics"]["rows"], columns["total_bedrooms"]["nulls"]) == (20_640, 207)
    pairs = {(row["a"], row["b"]): row["correlation"] for row in result.rows("correlations")}
    assert pairs["median_income", "median_house_value"] == pytest.approx(0.688075, abs=1e-6)
