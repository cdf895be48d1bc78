import numpy as np
import pytest

from mlspark.clustering.tasks import WeightedPoints
from mlspark.clustering.training.trainer import BisectingTrainer, ClusteringConfig, KMeansTrainer
from mlspark.engine.local_blocks import LocalBlocks


def train_clusters(trainer_class, rows, is_robust=True):
    blocks = LocalBlocks.from_values([WeightedPoints(part, np.ones(len(part))) for part in np.array_split(rows, 2)])
    trainer = trainer_class(blocks, ClusteringConfig(range(2, 11), False, 0, 20, 1e-4, is_robust=is_robust))
    state = trainer.train_clusters()[0]
    return state, trainer.outlier_count


@pytest.mark.parametrize("trainer_class", [KMeansTrainer, BisectingTrainer])
def test_outliers_get_no_cluster_and_count_in_sizes_and_sse(trainer_class):
    inliers = np.repeat([[0, 0], [20, 0], [0, 20]], 200, axis=0) + np.random.default_rng(0).normal(size=(600, 2))
    rows = np.vstack([inliers, [[900, 0], [1500, 100], [0, 4000]]])
    assert train_clusters(trainer_class, rows, is_robust=False)[0].totals.sizes.max() >= 600
    state, outlier_count = train_clusters(trainer_class, rows)
    assert (sorted(state.totals.sizes), outlier_count) == ([200, 201, 202], 3)
    assert state.sse == pytest.approx(((rows[:, None] - state.assigner.centers) ** 2).sum(axis=2).min(axis=1).sum())


def test_small_compact_clusters_are_kept(data):
    state, outlier_count = train_clusters(KMeansTrainer, np.loadtxt(data / "clustering/unbalance.txt"))
    assert (sorted(state.totals.sizes), outlier_count) == ([100] * 5 + [2000] * 3, 0)


def test_an_outlier_is_kept_if_all_other_rows_are_equal():
    state, outlier_count = train_clusters(KMeansTrainer, np.append(np.zeros(500), 9)[:, None])
    assert (sorted(state.totals.sizes), outlier_count) == ([1, 500], 0)
