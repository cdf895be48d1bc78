"""Clusters that consist of outliers. They have a high silhouette, so they would otherwise decide the choice of k."""

import numpy as np

from mlspark.clustering.assigners import ClusterAssigner
from mlspark.clustering.training.coreset import Coreset
from mlspark.clustering.training.lloyd import evaluate_points
from mlspark.distance.pairwise import compute_squared_distances

# Fractions of the mean cluster weight.
_SMALL_WEIGHT, _NEGLIGIBLE_WEIGHT = 0.1, 0.01
# A compact cluster's RMS radius is at most this fraction of the distance to the nearest other centre.
_MAX_RELATIVE_RADIUS = 1 / 3
_MIN_ROW_COUNT = 10


def find_outlier_clusters(coreset: Coreset, assigner: ClusterAssigner) -> np.ndarray:
    """Return a mask of the clusters that are negligible, or small and either diffuse or of very few rows."""
    totals = evaluate_points(coreset.input_points, assigner).totals
    relative_weights = totals.weights / totals.weights.mean()
    is_outlier = relative_weights < _SMALL_WEIGHT
    if not is_outlier.any():
        return is_outlier
    small, centers = np.flatnonzero(is_outlier), np.ascontiguousarray(assigner.centers)
    squared_gaps = compute_squared_distances(centers[small], centers)
    squared_gaps[np.arange(len(small)), small] = np.inf
    is_diffuse = totals.errors[small] > _MAX_RELATIVE_RADIUS**2 * squared_gaps.min(axis=1) * totals.weights[small]
    row_counts = np.bincount(assigner.assign_rows(coreset.input_matrix).labels, coreset.sample.counts, len(centers))
    is_outlier[small] = is_diffuse | ((row_counts < _MIN_ROW_COUNT) | (relative_weights < _NEGLIGIBLE_WEIGHT))[small]
    return is_outlier
