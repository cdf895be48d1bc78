import numpy as np
import pyarrow as pa
import pytest
from sklearn import metrics

from mlspark.engine.local_blocks import LocalBlocks
from mlspark.evaluation import curves
from mlspark.evaluation.multi_model import ModelColumns, compute_model_metrics


@pytest.mark.parametrize("sample_size", [1000, 16])
def test_metrics_of_each_model_equal_scikit_learn(monkeypatch, sample_size):
    monkeypatch.setattr(curves, "_SAMPLE_SIZE", sample_size)
    score, noise, weight = np.random.default_rng(0).random((3, 300))
    label, prediction = (score > noise) * 1, (score > 0.5) * 1
    table = pa.table({"label": label, "prediction": prediction, "score": score, "noise": noise, "weight": weight})
    models = [
        ModelColumns(["label", "noise"], False),
        ModelColumns(["label", "prediction"], True, ["label", "score", "weight"], 1, True),
        ModelColumns(["label", "label"], True),
    ]
    regression, two_class, exact = compute_model_metrics(LocalBlocks.from_values(table.to_batches(70)), models)
    assert regression["rmse"] == pytest.approx(metrics.root_mean_squared_error(label, noise))
    assert two_class["accuracy"] == pytest.approx(metrics.accuracy_score(label, prediction))
    assert two_class["auc"] == pytest.approx(metrics.roc_auc_score(label, score, sample_weight=weight))
    assert (exact["accuracy"], "auc" in exact) == (1, False)
    assert compute_model_metrics(LocalBlocks.from_values([]), models) == [{}, {}, {}]
