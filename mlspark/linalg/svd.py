"""The leading singular values and right singular vectors of a matrix whose rows are spread over blocks.

They are the eigenpairs of C = AᵀA. A narrow matrix gives C in one pass. For a wide one, C is never formed: each pass
multiplies it with a block of vectors, and the driver keeps the Krylov space that they span (block Lanczos, restarted).
Working on C, a singular value a millionth of the largest keeps about four digits.
"""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple, cast

import numpy as np

from mlspark.engine.blocks import Blocks
from mlspark.numeric.matrices import Matrix, is_dense, to_dense
from mlspark.numeric.products import add_transposed_product, multiply_by_dense

MAX_GRAM_FEATURE_COUNT = 1024
# Extra vectors, which speed up the convergence of the last of the k.
_OVERSAMPLING = 10
# The driver holds this many blocks of vectors, and their products.
_MAX_BASIS_BLOCKS = 5
_ROUNDING_TOLERANCE = 1e-13
# Entries within this relative distance of a vector's largest are tied, and the first of them decides its sign.
_SIGN_TOLERANCE = 1e-8


class SvdResult(NamedTuple):
    """`vectors` is (features, k), so that `rows @ vectors` gives the scores. Each has a positive largest entry."""

    values: np.ndarray
    vectors: np.ndarray
    pass_count: int
    converged: bool


def compute_truncated_svd(
    blocks: Blocks[Matrix],
    feature_count: int,
    k: int,
    *,
    seed: int,
    center: np.ndarray | None = None,
    tolerance: float = 1e-8,
    max_passes: int = 100,
) -> SvdResult:
    """Decompose cached dense or sparse `blocks` minus the row vector `center`, without densifying them.

    `k` is capped at `feature_count`. Iteration stops when each residual is below `tolerance` times its eigenvalue.
    """
    k = min(k, feature_count)
    block_size = k + _OVERSAMPLING
    if feature_count <= max(MAX_GRAM_FEATURE_COUNT, _MAX_BASIS_BLOCKS * block_size):
        eigenvalues, vectors = _compute_eigenpairs(blocks.sum(partial(_compute_gram, center)))
        return _build_result(eigenvalues[:k], vectors[:, :k], 1, True)
    # Vectors are stored as rows, so that each block of them is contiguous.
    basis, products = np.empty((2, _MAX_BASIS_BLOCKS * block_size, feature_count))
    block = _orthonormalize_rows(np.random.default_rng(seed % 2**64).standard_normal((block_size, feature_count)))
    projected, pass_count = np.empty((0, 0)), 0
    while True:
        task = partial(_multiply_by_gram, center, np.ascontiguousarray(block.T))
        start, stop = len(projected), len(projected) + len(block)
        basis[start:stop], products[start:stop] = block, blocks.map_partitions(task).sum(np.asarray).T
        pass_count += 1
        border = basis[:stop] @ products[start:stop].T
        projected = np.block([[projected, border[:start]], [border.T]])
        eigenvalues, rotation = _compute_eigenpairs(projected)
        vectors = rotation[:, :block_size].T @ basis[:stop]
        residuals = rotation[:, :block_size].T @ products[:stop]
        residuals -= vectors * eigenvalues[:block_size, None]
        residual_norms = np.sqrt(np.einsum("ij,ij->i", residuals, residuals))
        is_unconverged = residual_norms > tolerance * eigenvalues[:block_size] + _ROUNDING_TOLERANCE * eigenvalues[0]
        if not is_unconverged[:k].any() or pass_count >= max_passes:
            return _build_result(eigenvalues[:k], vectors[:k].T, pass_count, not is_unconverged[:k].any())
        if stop + block_size > len(basis):
            restart_rotation, projected = rotation[:, : 2 * block_size].T, np.diag(eigenvalues[: 2 * block_size])
            basis[: 2 * block_size], products[: 2 * block_size] = (
                restart_rotation @ basis[:stop],
                restart_rotation @ products[:stop],
            )
        block, current_basis = _orthonormalize_rows(residuals[is_unconverged]), basis[: len(projected)]
        block -= block @ current_basis.T @ current_basis
        block = _orthonormalize_rows(block)


def _compute_gram(center: np.ndarray | None, block: Matrix) -> np.ndarray:
    block = block.astype(np.float64, copy=False)
    if center is None:
        return to_dense(cast(Matrix, block.T @ block))
    if is_dense(block):
        return _compute_gram(None, block - center)
    cross = np.outer(block.sum(axis=0) - block.shape[0] / 2 * center, center)
    return _compute_gram(None, block) - cross - cross.T


def _multiply_by_gram(center: np.ndarray | None, vectors: np.ndarray, blocks: Iterator[Matrix]) -> Iterator[np.ndarray]:
    product, score_sums = np.zeros_like(vectors), np.zeros(vectors.shape[1])
    shift = 0 if center is None else center @ vectors
    for block in blocks:
        if center is not None and is_dense(block):
            # Centering first avoids cancellation in columns with a large mean.
            block = block - center
            product += block.T @ (block @ vectors)
        else:
            scores = multiply_by_dense(block, vectors)
            scores -= shift
            add_transposed_product(block, scores, product)
            score_sums += scores.sum(axis=0)
    yield product if center is None else product - np.outer(center, score_sums)


def _compute_eigenpairs(symmetric: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    values, vectors = np.linalg.eigh(symmetric)
    return np.maximum(values[::-1], 0), np.ascontiguousarray(vectors[:, ::-1])


def _orthonormalize_rows(vectors: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the row space of `vectors`, without its numerically null directions."""
    gram = vectors @ vectors.T
    norms = np.sqrt(np.diag(gram))
    eigenvalues, rotation = _compute_eigenpairs(gram / np.outer(norms, norms))
    is_significant = eigenvalues > 1e-10 * eigenvalues[0]
    return (rotation[:, is_significant] / np.sqrt(eigenvalues[is_significant]) / norms[:, None]).T @ vectors


def _build_result(eigenvalues: np.ndarray, vectors: np.ndarray, pass_count: int, converged: bool) -> SvdResult:
    # Two standardised features always tie, and rounding, which varies with units and partitioning, must not decide.
    magnitudes = np.abs(vectors)
    is_largest = magnitudes >= (1 - _SIGN_TOLERANCE) * magnitudes.max(axis=0)
    largest = vectors[is_largest.argmax(axis=0), np.arange(vectors.shape[1])]
    return SvdResult(np.sqrt(eigenvalues), np.ascontiguousarray(vectors * np.sign(largest)), pass_count, converged)
