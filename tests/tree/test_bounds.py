"""Linear leaves are clipped to the range of their training labels."""

import numpy as np
import pytest

from mlspark.tree.export.formats import TreeExporter
from mlspark.tree.structures import LINEAR, VARIANCE
from tests.tree.local_training import build_batch, fit_trees, predict_values

LINEAR_LEAVES = {"criterion": LINEAR, "ridge": None}


def make_prices(seed):
    """Return prices that are cubic in a length, of which one in 200 has a misplaced decimal point."""
    random = np.random.default_rng(seed)
    lengths = random.uniform(3, 9, 2000)
    prices = lengths**3 + random.normal(0, 10, 2000)
    lengths[(seed + 1) * 50 :: 201] *= 10
    return build_batch(length=lengths, depth=random.normal(size=2000), label=prices)


def test_outlying_features_do_not_make_linear_leaves_worse_than_constant_ones():
    training, testing = make_prices(0), make_prices(1)
    training = training.filter(training["length"].to_numpy() < 10)
    constant, clipped, extrapolated = (
        np.std(predict_values(fitted, testing) - testing["label"].to_numpy())
        for fields in ({"criterion": VARIANCE}, LINEAR_LEAVES, LINEAR_LEAVES | {"extrapolate": True})
        for fitted in fit_trees([training], fields | {"prune": "cost-complexity"})
    )
    # The outlying rows dominate both errors.
    assert clipped < 1.05 * constant
    assert extrapolated > 5 * constant


def test_the_bounds_are_the_label_range_of_each_leaf_and_are_exported():
    batch = make_prices(0)
    [fitted] = fit_trees([batch[:700], batch[700:]], LINEAR_LEAVES | {"max_depth": 3})
    leaves, labels = fitted.find_leaves(batch), batch["label"].to_numpy()
    exporter = TreeExporter(fitted, None)
    nodes, rules = exporter.to_table().to_pylist(), "".join(exporter.iter_rules())
    for leaf in set(leaves):
        low, high = labels[leaves == leaf].min(), labels[leaves == leaf].max()
        assert (nodes[leaf]["min_prediction"], nodes[leaf]["max_prediction"]) == (low, high)
        assert f", {low:.10g}, {high:.10g})" in rules
    assert list(fitted.bounds[0]) == [labels.min(), labels.max()]


def test_validation_scores_the_clipped_predictions_within_the_bounds_of_the_other_folds():
    batch, errors = make_prices(0), []
    fields = {"criterion": LINEAR, "max_depth": 0}
    for fold in range(5):
        is_held_out = np.arange(2000) % 5 == fold
        [fitted] = fit_trees([batch.filter(~is_held_out)], fields)
        errors += list((predict_values(fitted, batch) - batch["label"].to_numpy())[is_held_out])
    [validated] = fit_trees([batch], fields | {"prune": "cost-complexity"})
    assert validated.curve["error"][0].as_py() == pytest.approx(np.mean(np.square(errors)))


@pytest.mark.parametrize(("noise", "expected"), [(0.0, 2001.0), (0.5, 59.5)])
def test_only_an_exactly_linear_label_is_extrapolated(noise, expected):
    x = np.arange(30.0)
    batch = build_batch(x=x, label=2 * x + 1 + noise * (x % 2))
    [fitted] = fit_trees([batch], LINEAR_LEAVES | {"max_depth": 0})
    assert predict_values(fitted, build_batch(x=[1000.0], label=[0.0])) == pytest.approx([expected])
