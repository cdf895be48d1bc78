from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyarrow as pa
import pytest

from mlspark import InputError
from mlspark.classification import DecisionTreeClassifier
from mlspark.tree import estimator as tree_estimator


@pytest.fixture(scope="module")
def frame(spark):
    random = np.random.default_rng(0)
    x, codes = random.normal(size=300), random.integers(0, 4, 300)
    labels = np.where(x + codes % 2 + random.normal(0, 0.5, 300) > 1, "yes", "no")
    return spark.createDataFrame(pa.table({"x": x, "code": codes / 1, "label": labels})).coalesce(1).localCheckpoint()


@pytest.fixture
def group_sizes(monkeypatch):
    """The number of configurations in each call of the trainer."""
    sizes, train_trees = [], tree_estimator.train_trees

    def record_size(*arguments):
        sizes.append(len(arguments[-1]))
        return train_trees(*arguments)

    monkeypatch.setattr(tree_estimator, "train_trees", record_size)
    return sizes


def test_threads_share_one_training_run_per_binning_and_get_the_models_of_separate_fits(frame, group_sizes):
    estimator = DecisionTreeClassifier(featureCols=["x", "code"], categoricalCols=["code"], maxDepth=4)
    grid = [
        {estimator.maxDepth: 2},
        {estimator.maxBins: 4},
        {estimator.prune: "reduced-error"},
        {estimator.impurity: "entropy", estimator.smoothing: 3.0},
    ]
    iterator = estimator.fitMultiple(frame, grid)
    with ThreadPoolExecutor(4) as pool:
        models = dict(pool.map(lambda _: next(iterator), grid))
    assert (sorted(group_sizes), list(iterator)) == ([1, 3], [])
    for index, params in enumerate(grid):
        model, expected = models[index], estimator.fit(frame, params)
        assert model.nodesTable() == expected.nodesTable()
        assert model.extractParamMap() == expected.extractParamMap()
        assert model.input_contract == expected.input_contract
        assert model.input_contract.feature_types == ("number", "category")


def test_a_failed_training_run_is_raised_for_each_map_and_not_repeated(frame, group_sizes):
    estimator = DecisionTreeClassifier(featureCols=["x"], classWeight="maybe=2")
    iterator = estimator.fitMultiple(frame, [{estimator.maxDepth: depth} for depth in (1, 2)])
    for _ in range(2):
        with pytest.raises(InputError, match="'maybe'"):
            next(iterator)
    assert group_sizes == [2]
