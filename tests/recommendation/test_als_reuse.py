"""`ALS.setInitialModel` and `ALS.fitMultiple`. tests/recommendation/test_trainers.py has the dense references."""

from pathlib import Path

import numpy as np
import pytest
from pyspark.sql import functions as F

from mlspark import InputError
from mlspark.recommendation import ALS, ALSModel
from mlspark.recommendation.als import trainer
from mlspark.recommendation.data import rating_matrix
from mlspark.recommendation.data.distributed_table import DistributedTable
from tests.recommendation import reference
from tests.recommendation.reference import collect_factors, write_ratings, write_table

RATINGS = reference.generate_ratings()


@pytest.fixture(scope="module")
def frame(spark, tmp_path_factory):
    return write_ratings(spark, tmp_path_factory.mktemp("ratings"), RATINGS)


@pytest.fixture(scope="module")
def initial_model(spark, tmp_path_factory):
    """It lacks the last 2 users and items of `frame`, and has a further user and item."""
    ratings = np.pad(RATINGS, (0, 1), constant_values=3.0)
    ratings[-3:-1], ratings[:, -3:-1] = np.nan, np.nan
    rows = write_ratings(spark, tmp_path_factory.mktemp("initial"), ratings)
    return ALS(rank=3, maxIter=4, biases=True, regParam=0.02, shrinkage=1.5).fit(rows)


def test_update_inherits_parameters_and_is_equal_when_distributed_and_reloaded(
    frame, initial_model, tmp_path, monkeypatch
):
    estimator = ALS(autoShrinkage=True).setInitialModel(initial_model)
    expected = estimator.fit(frame)
    assert (expected.rank, expected.shrinkage, len(expected.trainingErrors)) == (3, 1.5, 3)
    assert (expected.numUsers, expected.numItems) == RATINGS.shape
    estimator.setBroadcastLimit(0).save(str(tmp_path / "estimator"))
    monkeypatch.delattr(DistributedTable, "collect")
    actual = ALS.load(str(tmp_path / "estimator")).fit(frame)
    np.testing.assert_allclose(collect_factors(actual.itemFactors), collect_factors(expected.itemFactors), atol=1e-5)


def test_mostly_new_input_gets_a_full_fit(frame, initial_model, caplog):
    estimator = ALS().setInitialModel(initial_model)
    assert len(estimator.fit(frame.withColumn("item", F.col("item") + 15)).trainingErrors) == 10
    estimator.setMaxIter(1).fit(frame.withColumn("item", F.col("item") + 100))
    assert "has none of the input's items" in caplog.text


@pytest.mark.parametrize(
    ("params", "string_column", "message"),
    [
        ({"rank": 4}, None, "rank is 4, but is 3 in the initial model"),
        ({"biases": False}, None, "biases is False, but is True"),
        ({"implicitPrefs": True}, None, "implicitPrefs is True, but is False"),
        ({}, "user", "ids in 'user' are strings, but are integers"),
        ({}, "item", "ids in 'item' are strings, but are integers"),
    ],
)
def test_incompatible_initial_model_is_refused(frame, initial_model, params, string_column, message):
    rows = frame.withColumn(string_column, F.col(string_column).cast("string")) if string_column else frame
    with pytest.raises(InputError, match=message):
        ALS(**params).setInitialModel(initial_model).fit(rows)


def test_model_of_format_1_is_a_warm_start(spark):
    directory = Path(__file__).parents[1] / "storage/format_1"
    stored = ALSModel.load(str(directory / "als/model"))
    assert (stored.shrinkage, stored.shrinkageTrials) == (5.0, [])
    updated = ALS(maxIter=1).setInitialModel(stored).fit(spark.read.parquet(str(directory / "inputs/ratings.parquet")))
    np.testing.assert_allclose(collect_factors(updated.itemFactors), collect_factors(stored.itemFactors), atol=0.01)


@pytest.mark.parametrize("limit", [None, 0])
def test_fit_multiple_shuffles_once_and_equals_separate_fits(frame, limit, monkeypatch):
    estimator = ALS(maxIter=1, broadcastLimit=limit)
    param_maps = [{estimator.rank: 2, estimator.regParam: 0.3}, {estimator.rank: 20, estimator.biases: True}]
    expected, calls = [estimator.fit(frame, values) for values in param_maps], []

    def record_calls(module, name):
        function = getattr(module, name)
        monkeypatch.setattr(module, name, lambda *arguments: calls.append(name) or function(*arguments))

    record_calls(rating_matrix, "shuffle_by_user")
    record_calls(trainer, "transpose_ratings")
    # The models are read after the shared ratings are released.
    for actual, separate in zip(estimator.fit(frame, param_maps), expected, strict=True):
        np.testing.assert_array_equal(collect_factors(actual.userFactors), collect_factors(separate.userFactors))
    assert calls == ["shuffle_by_user", "transpose_ratings"]


def test_fit_multiple_rereads_for_other_input_parameters(spark, tmp_path):
    repeated = write_table(spark, tmp_path, user=[0, 0], item=[0, 0], rating=[1.0, 3.0])
    estimator = ALS(rank=1, maxIter=1, biases=True)
    models = estimator.fit(repeated, [{estimator.repeats: rule} for rule in ("mean", "max")])
    assert [model.mean for model in models] == [2, 3]
