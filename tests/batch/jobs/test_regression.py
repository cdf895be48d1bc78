import numpy as np
import pytest

from tests.batch.jobs.test_trees import read_predictions


@pytest.fixture
def prices(table):
    random = np.random.default_rng(0)
    area, noise, city = (
        random.uniform(30, 150, 300),
        random.normal(size=300),
        random.choice(["北京", "成都"], 300, p=(0.3, 0.7)),
    )
    return table(
        "prices",
        area=area,
        noise=noise,
        city=city,
        label=2 * area + 50 * (city == "北京") + 10 + random.normal(size=300),
    )


def test_least_squares_names_its_terms_and_predict_applies_them(job, prices, table):
    result = job("regression", "--input", prices)
    estimates = {row["term"]: row["estimate"] for row in result.rows("coefficients")}
    assert estimates == pytest.approx({"(intercept)": 10, "area": 2, "noise": 0, "city=北京": 50}, abs=0.4)
    assert all(row["std_error"] > 0 for row in result.rows("coefficients"))
    assert result.record["metrics"]["r2"] > 0.999
    new = table("new", area=[100], noise=[0.0], city=["北京"])
    assert read_predictions(
        job("predict", "--model", result.directory, "--input", new, output="again")
    ) == pytest.approx([260], abs=0.5)


@pytest.mark.parametrize("method", ["ridge", "lasso", "stagewise"])
def test_regularization_path_is_written_and_its_best_model_saved(job, prices, method):
    result = job("regression", "--input", prices, "--method", method, "--test-fraction", 0.2)
    best = min(result.rows("validation"), key=lambda row: row["rmse"])
    position, metrics = next(iter(best)), result.record["metrics"]
    assert metrics["steps" if method == "stagewise" else "reg_param"] == best[position]
    assert metrics["rmse"] < 1.3
    on_path = {row["term"]: row["estimate"] for row in result.rows("path") if row[position] == best[position]}
    assert on_path == pytest.approx(
        {row["term"]: row["estimate"] for row in result.rows("coefficients") if row["estimate"]}
    )


def test_reg_param_is_refused_with_ols(job, prices):
    assert "add --method ridge" in job("regression", "--input", prices, "--reg-param", 0.1, status=2).stderr


def test_regression_on_text_features(job, table):
    words = np.random.default_rng(0).choice(["好吃", "难吃", "环境", "服务"], (200, 4))
    stars = 3.0 + (words == "好吃").any(axis=1) - (words == "难吃").any(axis=1)
    result = job(
        "regression", "--input", table("reviews", text=list(map("，".join, words)), label=stars), "--text-col", "text"
    )
    estimates = {row["term"]: row["estimate"] for row in result.rows("coefficients")}
    assert estimates["好吃"] > 1 > -1 > estimates["难吃"]


def test_lwlr_predicts_a_query_a_thousand_bandwidths_away(job, table):
    x = np.linspace(0, 6, 200)
    queries = table("queries", x=[1.5, 106.0], label=[1.0, 0.0])
    result = job("lwlr", "--input", table("wave", x=x, label=np.sin(x)), "--test-input", queries, "--bandwidth", 0.1)
    near, far = (row["prediction"] for row in sorted(result.rows("predictions"), key=lambda row: row["x"]))
    assert near == pytest.approx(np.sin(1.5), abs=0.01)
    assert np.isfinite(far)
