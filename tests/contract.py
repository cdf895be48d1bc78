"""The contract tests of every estimator.

A test class inherits `EstimatorContract` and implements the three methods. An estimator of table rows also declares, in
`test_invariance.py`, which of the transformations below leave its result unchanged.
"""

import json

import numpy as np
import pandas as pd
import pytest
from pyspark.ml import Pipeline, PipelineModel

from mlspark import InputError
from mlspark.engine.spark.runtime import FAST_PATHS_SETTING
from tests.tables import create_frame


class EstimatorContract:
    def create_estimator(self):
        raise NotImplementedError

    def create_rows(self):
        """Return a few valid rows, one invalid row (None if every row is valid), and their DDL schema."""
        raise NotImplementedError

    def compute_result(self, model, frame):
        """Return the result to compare with ==, so with floats rounded."""
        raise NotImplementedError

    @pytest.fixture(scope="class")
    @classmethod
    def frame(cls, spark):
        rows, _, schema = cls().create_rows()
        return spark.createDataFrame(rows, schema).coalesce(1).localCheckpoint()

    @pytest.fixture(scope="class")
    @classmethod
    def model(cls, frame):
        return cls().create_estimator().fit(frame)

    @pytest.fixture(scope="class")
    @classmethod
    def expected(cls, model, frame):
        return cls().compute_result(model, frame)

    def test_result_is_equal_on_seven_partitions_without_fast_paths(self, spark, frame, expected):
        repartitioned = frame.repartition(4).union(frame.where("rand() > 2").repartition(3))
        spark.conf.set(FAST_PATHS_SETTING, "false")
        try:
            assert self.compute_result(self.create_estimator().fit(repartitioned), frame) == expected
        finally:
            spark.conf.unset(FAST_PATHS_SETTING)

    def test_result_is_equal_on_parquet_input(self, spark, frame, expected, tmp_path):
        frame.repartition(3).write.parquet(str(tmp_path / "rows"))
        assert (
            self.compute_result(self.create_estimator().fit(spark.read.parquet(str(tmp_path / "rows"))), frame)
            == expected
        )

    def test_loaded_model_can_overwrite_its_own_directory(self, model, frame, expected, tmp_path):
        path = str(tmp_path / "model")
        model.save(path)
        type(model).load(path).write().overwrite().save(path)
        loaded = type(model).load(path)
        assert (loaded.uid, loaded.extractParamMap()) == (model.uid, model.extractParamMap())
        assert self.compute_result(loaded, frame) == expected
        files = {file.suffix for file in tmp_path.rglob("part-*")}
        assert files <= {".json", ".parquet"}
        assert json.loads((tmp_path / "model/metadata/part-00000.json").read_text())["class"].count(".") == 2

    def test_pipeline_fits_saves_and_loads(self, frame, expected, tmp_path):
        Pipeline(stages=[self.create_estimator()]).save(str(tmp_path / "unfitted"))
        Pipeline.load(str(tmp_path / "unfitted")).fit(frame).save(str(tmp_path / "fitted"))
        assert self.compute_result(PipelineModel.load(str(tmp_path / "fitted")).stages[0], frame) == expected

    def test_invalid_row_raises_unless_skipped(self, spark, frame, expected):
        _, invalid_row, schema = self.create_rows()
        if invalid_row is None:
            pytest.skip("every row is valid")
        with_invalid_row = frame.union(spark.createDataFrame([invalid_row], schema))
        with pytest.raises(InputError, match="handleInvalid"):
            self.create_estimator().fit(with_invalid_row)
        assert (
            self.compute_result(self.create_estimator().setHandleInvalid("skip").fit(with_invalid_row), frame)
            == expected
        )

    def test_empty_input_raises(self, frame):
        with pytest.raises(InputError, match="nothing to"):
            self.create_estimator().fit(frame.limit(0))


# The transformations take and return a table. Its rows with `is_training` are fitted, and all others are predicted.


def create_table():
    """Return three groups of weighted rows, with the features x, y and color, a class `label` and a `target`."""
    rng = np.random.default_rng(0)
    groups = rng.permutation(np.repeat([0, 1, 2], [62, 50, 38]))
    x, y = (rng.normal(np.take(centers, groups)) for centers in ([0, 3, 6], [0, 5, 1]))
    colors = np.where(rng.random(150) < 0.6, groups % 2, rng.choice(3, 150, p=[0.6, 0.2, 0.2]))
    labels = np.where(rng.random(150) < 0.8, groups, rng.integers(0, 3, 150))
    table = pd.DataFrame({"x": x, "y": y, "color": np.take(["blue", "green", "red"], colors), "label": labels * 1.0})
    target = np.sin(x) + x - y + colors + rng.normal(0, 0.3, 150)
    return table.assign(target=target, weight=rng.integers(1, 4, 150) * 1.0, is_training=np.arange(150) >= 30)


def change_units(table):
    """Multiply x by the milliseconds of a day, and y by 1e-9."""
    return table.assign(x=table.x * 86_400_000, y=table.y * 1e-9)


def shift_origin(table):
    """Move x 10,000 deviations from zero, as a timestamp is."""
    return table.assign(x=table.x + 1e4 * table.x[~table.is_training].std())


def add_zero_weight_rows(table):
    """Add enough rows of weight 0 to outnumber any class, with outlying values, a new category and a new label."""
    rows = table[table.is_training].head(60)
    outliers = {"x": rows.x.abs() * 1e6, "y": rows.y * -1e3, "color": "amber", "label": 7.0, "target": 1e15}
    return pd.concat([table, rows.assign(**outliers, weight=0.0), rows[rows.label == 2].assign(weight=0.0)])


def rename_categories(table):
    """Rename the colors so that they sort in another order."""
    return table.assign(color=table.color.replace({"blue": "蓝", "green": "GREEN", "red": "007"}))


def reverse_columns(table):
    """Reverse the table's columns, and with them `featureCols`."""
    return table[table.columns[::-1]]


def repeat_rows_by_weight(table):
    """Replace a training row of weight w by w rows of weight 1."""
    counts = np.where(table.is_training, table.weight.clip(lower=1), 1).astype(int)
    return table.iloc[np.repeat(np.arange(len(table)), counts)].assign(weight=lambda rows: rows.weight.clip(upper=1))


def assert_invariant(spark, estimator, compute_result, transformations):
    """Check that `compute_result(model, frame)`, an array, is the same after all the `transformations` at once.

    That takes two fits. Only on a failure is each transformation tried alone, to name the cause.
    """

    def fit_and_predict(*steps):
        table = create_table()
        for step in steps:
            table = step(table)
        training, queries = (
            create_frame(spark, np.zeros((len(rows), 1)), **{name: rows[name].tolist() for name in rows})
            for rows in (table[table.is_training], table[~table.is_training])
        )
        feature_cols = [name for name in table if name in estimator.getFeatureCols()]
        return compute_result(estimator.copy().setFeatureCols(feature_cols).fit(training), queries)

    expected = fit_and_predict()
    assert len(np.unique(expected.round(3))) > 2
    if fit_and_predict(*transformations) != pytest.approx(expected, abs=1e-5):
        causes = [
            step.__name__ for step in transformations if fit_and_predict(step) != pytest.approx(expected, abs=1e-5)
        ]
        pytest.fail(f"The result changes under {', '.join(causes) or 'the transformations together'}.")
