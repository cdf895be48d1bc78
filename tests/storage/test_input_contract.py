"""The input contract of models used from Python."""

import datetime
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from mlspark import InputError
from mlspark.classification import DecisionTreeClassifier, NaiveBayes, NaiveBayesModel
from mlspark.clustering import KMeans, KMeansModel
from mlspark.regression import LinearRegression

FORMAT_1 = Path(__file__).with_name("format_1")


def collect_predictions(model, frame):
    return [row.prediction for row in model.transform(frame).collect()]


@pytest.mark.parametrize("estimator_class", [DecisionTreeClassifier, NaiveBayes])
@pytest.mark.parametrize("training_code", ["id % 3", "double(id % 3)", "string(double(id % 3))"])
def test_a_category_is_the_same_in_every_type(spark, estimator_class, training_code):
    training = spark.range(0, 30, 1, 1).selectExpr(f"{training_code} as code", "double(id % 3) as label")
    model = estimator_class(featureCols=["code"], categoricalCols=["code"]).fit(training)
    codes = spark.range(0, 3, 1, 1)
    for code in ("id", "double(id)", "string(id)", "string(double(id))", "cast(id as decimal(5, 2))"):
        assert collect_predictions(model, codes.selectExpr(f"{code} as code")) == [0, 1, 2], code
    assert [model.predict([code]) for code in (2, 2.0, "2", "2.0")] == [2] * 4


def test_fractional_categories_are_refused(spark):
    training = spark.range(4).selectExpr("id / 2 as code", "id % 2 as label")
    with pytest.raises(InputError, match="'code' must be text or whole numbers"):
        NaiveBayes(featureCols=["code"], categoricalCols=["code"]).fit(training)


@pytest.mark.parametrize("estimator", [KMeans(k=2), DecisionTreeClassifier(), LinearRegression()], ids=type)
@pytest.mark.parametrize("training_type", ["date", "timestamp"])
def test_dates_and_timestamps_have_one_unit(spark, tmp_path, estimator, training_type):
    days = spark.range(0, 6, 1, 1).selectExpr("date_add(date'2027-01-01', int(id)) as day", "double(id > 2) as label")
    zone = spark.conf.get("spark.sql.session.timeZone")
    spark.conf.set("spark.sql.session.timeZone", "Asia/Shanghai")
    try:
        training = days.withColumn("day", days.day.cast(training_type))
        fitted = estimator.copy().setFeatureCols(["day"]).fit(training)
        fitted.save(str(tmp_path / "model"))
        model, expected = type(fitted).load(str(tmp_path / "model")), collect_predictions(fitted, training)
        assert expected[0] != expected[-1]
        for sql_type in {"date", "timestamp", "timestamp_ntz", "string"} - {training_type}:
            frame = days.withColumn("day", days.day.cast(sql_type))
            result = model.transform(frame)
            assert result.dtypes[:2] == frame.dtypes
            assert [row.prediction for row in result.collect()] == pytest.approx(expected), sql_type
    finally:
        spark.conf.set("spark.sql.session.timeZone", zone)


def test_the_cost_and_a_warm_start_do_not_mix_days_with_seconds(spark):
    dates = spark.range(0, 6, 1, 1).selectExpr("date_add(date'2027-01-01', int(id)) as day")
    timestamps = dates.selectExpr("timestamp(day) as day")
    model = KMeans(k=2, featureCols=["day"]).fit(dates)
    assert model.computeCost(timestamps) == pytest.approx(4)
    with pytest.raises(InputError, match="'day' is of type timestamp"):
        KMeans(featureCols=["day"]).setInitialModel(model).fit(timestamps)


def test_a_single_row_is_converted_and_a_bad_value_is_named(spark):
    training = spark.range(6).selectExpr("date_add(date'2027-01-01', int(id)) as day", "double(id) as label")
    model = LinearRegression(featureCols=["day"]).fit(training)
    values = datetime.date(2027, 1, 3), datetime.datetime(2027, 1, 3, 8, 15), "2027-01-03"
    assert [model.predict([value]) for value in values] == pytest.approx([2] * 3)
    frame = spark.sql("select explode(array('2027/1/3', 'soon')) as day")
    with pytest.raises(InputError, match=r"'day' is not a date as in training \('soon'\)"):
        model.transform(frame)
    assert collect_predictions(model.setHandleInvalid("skip"), frame) == pytest.approx([2])
    with pytest.raises(InputError, match="'day' was a date in training, and is boolean here"):
        model.transform(spark.sql("select true as day"))


@pytest.mark.parametrize(
    ("name", "model_class", "source", "stage_name"),
    [("naive_bayes-text", NaiveBayesModel, "news", "vectorizer"), ("kmeans", KMeansModel, "shoppers", "scaler")],
)
def test_a_job_model_of_format_1_scores_raw_rows(spark, tmp_path, name, model_class, source, stage_name):
    frame = spark.read.parquet(str(FORMAT_1 / f"inputs/{source}.parquet"))
    expected = pq.read_table(FORMAT_1 / name / f"expected/{source}.predictions.parquet")["prediction"].to_pylist()
    model_class.load(str(FORMAT_1 / name / "model")).save(str(tmp_path / "copy"))
    model = model_class.load(str(tmp_path / "copy"))
    assert collect_predictions(model, frame) == expected
    assert not [column for column in model.transform(frame).columns if column.startswith("_")]
    # A program that applies the stage itself keeps working.
    assert collect_predictions(model, model.input_contract.stages[stage_name].transform(frame)) == expected
