"""Several configurations in one training run."""

import itertools

import numpy as np
import pytest

from mlspark.tree.growing.grower import TreeGrower
from mlspark.tree.structures import ENTROPY, GINI, LINEAR, VARIANCE
from tests.tree.local_training import build_batch, fit_trees

RANDOM = np.random.default_rng(0)
X, Z, CATEGORIES = RANDOM.normal(size=500), RANDOM.integers(0, 9, 500) / 1, RANDOM.integers(0, 12, 500)
TARGET = np.abs(X) + (CATEGORIES % 3) * Z / 5 + RANDOM.normal(0, 0.4, 500)
WEIGHTS = RANDOM.uniform(0.5, 2, 500)

PRUNING_METHODS = [
    {"prune": "none"},
    {"prune": "pessimistic"},
    {"prune": "reduced-error"},
    {"prune": "cost-complexity"},
    {"prune": "cost-complexity", "alpha": 0.01},
]
CLASSIFIER_METHODS = [
    {"prune": "cost-complexity", "prune_metric": "log-loss"},
    {"prune": "cost-complexity", "prune_metric": "log-loss", "smoothing": 5.0, "merge_same_class": True},
]


def make_batches(criterion):
    labels = np.digitize(TARGET, [1, 2]) if criterion < VARIANCE else TARGET
    batch = build_batch(x=X, z=Z, category=CATEGORIES.astype(str), label=labels, weight=WEIGHTS)
    return [batch[:200], batch[200:]]


def assert_same_tree(actual, expected):
    """Floats may differ by rounding, since the depth limit decides which nodes are summed by partition."""
    for actual_records, expected_records in zip(actual.tree, expected.tree, strict=True):
        for field in expected_records.dtype.names:
            np.testing.assert_allclose(actual_records[field], expected_records[field], rtol=1e-9, atol=1e-9)
    assert [feature.name for feature in actual.mapper.features] == [each.name for each in expected.mapper.features]
    assert (actual.alpha, actual.smoothing) == pytest.approx((expected.alpha, expected.smoothing))
    assert np.array_equal(actual.bounds, expected.bounds)
    assert (actual.curve is None) == (expected.curve is None)
    if expected.curve is not None:
        np.testing.assert_allclose(actual.curve.to_pandas(), expected.curve.to_pandas())


@pytest.mark.parametrize(
    "algorithm",
    [
        {"criterion": GINI},
        {"criterion": ENTROPY, "penalize_categories": True},
        {"criterion": ENTROPY, "multiway": True, "gain_ratio": True},
        {"criterion": VARIANCE},
        {"criterion": LINEAR, "ridge": None},
    ],
    ids=["gini", "penalized", "gain_ratio", "variance", "linear"],
)
def test_each_tree_equals_that_of_a_separate_fit(algorithm):
    batches = make_batches(algorithm["criterion"])
    methods = PRUNING_METHODS + CLASSIFIER_METHODS * (algorithm["criterion"] < VARIANCE)
    limits = [{"max_depth": 2}, {"max_depth": 7}, {"max_depth": 9, "min_gain": 0.06}]
    grid = [algorithm | method | limit for method, limit in itertools.product(methods, limits)]
    grid += [algorithm | {"max_depth": 0}, algorithm | {"min_samples_leaf": 30}]
    trees = fit_trees(batches, *grid)
    assert len({len(fitted.tree.nodes) for fitted in trees}) > 5
    for fitted, fields in zip(trees, grid, strict=True):
        assert_same_tree(fitted, fit_trees(batches, fields)[0])


@pytest.mark.parametrize(("prune", "expected_count"), [("none", 1), ("cost-complexity", 6)])
def test_twelve_trials_grow_as_many_trees_as_one(prune, expected_count, monkeypatch):
    depths, grow = [], TreeGrower.grow

    def record_depth(grower, config, holdout_fold):
        depths.append(config.max_depth)
        return grow(grower, config, holdout_fold)

    monkeypatch.setattr(TreeGrower, "grow", record_depth)
    grid = [
        {"criterion": GINI, "prune": prune, "max_depth": depth, "min_gain": gain}
        for depth, gain in itertools.product((2, 4, 8, 6), (0.0, 0.01, 0.1))
    ]
    assert len(fit_trees(make_batches(GINI), *grid)) == 12
    assert depths == [8] * expected_count
