import datetime
import decimal

import numpy as np
import pyarrow as pa
import pytest
from pyspark.ml.functions import vector_to_array
from pyspark.ml.linalg import Vectors
from pyspark.sql import functions as F

from mlspark import InputError
from mlspark.classification import C45Classifier, DecisionTreeClassifier, ID3Classifier
from mlspark.regression import DecisionTreeRegressor, ModelTreeRegressor

TEXTS = ["it's", "back\\slash", "${spark.app.name}", '"; DROP', "北京", "", "a\nb", "x", "X"]
COLUMNS = ["a.b`c", "single", "big", "price", "day", "time", "local", "flag", "text", "code"]


def make_mixed_frame(spark, seed, row_count):
    """Every type of column, with nulls and NaN. Seed 1 adds the values between those of seed 0, and new ones."""
    random = np.random.default_rng(seed)

    def draw_steps():
        return random.integers(0, 13, row_count) if seed else random.integers(0, 6, row_count) * 2

    def add_nulls(values, data_type=None):
        return pa.array([None if random.random() < 0.1 else value for value in np.array(values).tolist()], data_type)

    start = datetime.datetime(2026, 12, 30)
    columns = [
        add_nulls(np.where(random.random(row_count) < 0.1, np.nan, draw_steps() / 10)),
        add_nulls(draw_steps() / 10, pa.float32()),
        add_nulls(2**60 + 300 * draw_steps()),
        add_nulls([decimal.Decimal(int(step) * 7) / 20 for step in draw_steps()], pa.decimal128(9, 2)),
        add_nulls([start.date() + datetime.timedelta(int(step)) for step in draw_steps()]),
        add_nulls(
            [start + datetime.timedelta(microseconds=int(step)) for step in draw_steps()], pa.timestamp("us", "UTC")
        ),
        add_nulls([start + datetime.timedelta(hours=int(step)) for step in draw_steps()]),
        add_nulls(random.random(row_count) < 0.5),
        add_nulls(random.choice(TEXTS + ["new"] * seed, row_count)),
        add_nulls(draw_steps()),
    ]
    labels = {"label": random.choice(TEXTS[:3], row_count), "target": random.normal(size=row_count)}
    schema = (
        "`a.b``c` double, single float, big long, price decimal(9, 2), day date, time timestamp, local timestamp_ntz, "
        "flag boolean, text string, code long, label string, target double"
    )
    table = pa.table(dict(zip(COLUMNS, columns, strict=True)) | labels)
    return spark.createDataFrame(table, schema).localCheckpoint()


@pytest.fixture(scope="module")
def training(spark):
    return make_mixed_frame(spark, 0, 400)


@pytest.fixture(scope="module")
def testing(spark):
    return make_mixed_frame(spark, 1, 1500)


def assert_sql_agrees(model, frame):
    both = model.transform(frame).select("prediction", F.expr(model.toSql()).alias("sql"))
    assert both.schema["prediction"].dataType == both.schema["sql"].dataType
    table = both.toArrow()
    assert table["prediction"].to_pylist() == table["sql"].to_pylist()


@pytest.mark.parametrize(
    "estimator",
    [
        DecisionTreeClassifier(maxDepth=9),
        ID3Classifier(),
        C45Classifier(prune="none"),
        DecisionTreeRegressor(labelCol="target", maxDepth=9),
        ModelTreeRegressor(labelCol="target", prune="none"),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_sql_and_a_loaded_model_predict_exactly_as_the_model_does(estimator, training, testing, tmp_path):
    estimator.setParams(featureCols=COLUMNS, categoricalCols=["code"]).fit(training).save(str(tmp_path / "model"))
    model = estimator._model_class.load(str(tmp_path / "model"))
    assert model.numLeaves > 10
    assert_sql_agrees(model, testing)
    rows = model.transform(testing.limit(30)).collect()
    assert [model.predict(row) for row in rows] == [row.prediction for row in rows]
    if estimator.getLabelCol() == "label":
        nodes = model.nodesTable().to_pandas()
        leaf_ids = model.setLeafCol("leaf").transform(training).toArrow()["leaf"].to_numpy().astype(int)
        assert list(np.bincount(leaf_ids)) == list(nodes[nodes.is_leaf].sort_values("leaf").rows)
        assert len(model.toRules().split("IF ")) == model.numLeaves + 1


def test_a_tree_far_deeper_than_30_is_grown_and_exported(spark):
    rows = spark.range(200).selectExpr("id as x", "cast(id % 2 as tinyint) as label")
    model = DecisionTreeClassifier(featureCols=["x"], maxDepth=1000, maxBins=255, keepLabelType=True).fit(rows)
    assert (model.depth, model.numLeaves) == (199, 200)
    assert_sql_agrees(model, rows)


def test_sql_reads_a_vector_as_an_array(spark):
    rows = spark.createDataFrame([(Vectors.dense(0, x), float(x > 1)) for x in range(4)], ["features", "label"])
    model = DecisionTreeClassifier().fit(rows)
    assert_sql_agrees(model, rows.withColumn("features", vector_to_array("features")))


def test_rules_debug_string_and_graphviz_match_the_tree(spark):
    rows = [
        (1, 'a"b', "low"),
        (2, "c", "low"),
        (4, 'a"b', "mid"),
        (4, "c", "high"),
        (5, "c", "high"),
        (None, "c", "low"),
    ]
    frame = spark.createDataFrame(rows, "x int, kind string, label string")
    model = DecisionTreeClassifier(featureCols=["x", "kind"]).fit(frame)
    assert model.toRules().splitlines() == [
        "IF (x <= 3 or missing) THEN low  [3 rows, 100.0%]",
        'IF x > 3 AND kind = a"b THEN mid  [1 row, 100.0%]',
        "IF x > 3 AND kind = c THEN high  [2 rows, 100.0%]",
    ]
    assert model.toDebugString.splitlines()[1:4] == ["  If (x <= 3 or missing)", "   Predict: low", "  Else (x > 3)"]
    assert '2 -> 3 [label="kind = a\\"b"];' in model.toGraphviz()
    assert model.toGraphviz(maxDepth=1).count("->") == 2
    assert model.nodes.where("is_leaf").count() == 3


def test_score_sql_equals_the_probability_of_the_rarer_the_named_or_the_predicted_class(training, testing, tmp_path):
    estimator = DecisionTreeClassifier(featureCols=COLUMNS, categoricalCols=["code"], maxDepth=6)
    estimator.fit(training, {estimator.smoothing: 2.0}).save(str(tmp_path / "model"))
    multiclass = estimator._model_class.load(str(tmp_path / "model"))
    assert multiclass.chosenSmoothing == 2
    binary = estimator.fit(training.withColumn("label", F.col("target") > -0.5))
    assert binary.classes == [False, True]
    for model, expected_by_label in (
        (binary, {None: "probabilities[0]", True: "probabilities[1]"}),
        (multiclass, {None: "array_max(probabilities)", TEXTS[2]: "probabilities[0]"}),
    ):
        scored = model.transform(testing).withColumn("probabilities", vector_to_array("probability"))
        expressions = [*map(model.toScoreSql, expected_by_label), *expected_by_label.values()]
        columns = scored.selectExpr(*(f"{sql} AS c{index}" for index, sql in enumerate(expressions))).toArrow().columns
        assert all(column.type == pa.float64() and len(column.unique()) > 3 for column in columns)
        assert [column.to_pylist() for column in columns[:2]] == [column.to_pylist() for column in columns[2:]]
    with pytest.raises(InputError, match=r"positiveLabel='yes' is not a class.* False, True"):
        binary.toScoreSql("yes")
