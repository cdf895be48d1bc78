"""Hartigan's method: reassign one row at a time to the cluster that gives the largest SSE reduction.

Unlike Lloyd's algorithm, it discounts a row's contribution to its own centre. In a high-dimensional sample that
contribution dominates, and Lloyd's algorithm changes no label. A sweep's cost is linear in the stored values.
"""

import numpy as np
from scipy import sparse

from mlspark.clustering.kernels import accumulate_sparse_rows, run_hartigan_sweeps


def run_hartigan(
    rows: sparse.csr_array,
    weights: np.ndarray,
    labels: np.ndarray,
    k: int,
    spherical: bool,
    max_sweeps: int,
    tol: float,
) -> tuple[np.ndarray, np.ndarray, float]:
    """Update the int32 `labels` of CSR `rows` in place, until a sweep gains at most `tol` times the total gain.

    Returns the (k, features) weighted sums, the (k,) weights, and a score that equals a constant minus the SSE.
    """
    sums = np.zeros((rows.shape[1], k))
    accumulate_sparse_rows(rows.indptr, rows.indices, rows.data, weights, labels, sums)
    cluster_stats = np.bincount(labels, minlength=k), np.bincount(labels, weights, k), np.einsum("ij,ij->j", sums, sums)
    csr_arrays = (rows.indptr.view(np.uint32), rows.indices.view(np.uint32), rows.data)
    score = run_hartigan_sweeps(*csr_arrays, weights, labels, sums, cluster_stats, spherical, max_sweeps, tol)
    return sums.T, np.bincount(labels, weights, k), score
