"""Assignment of rows to clusters: by the nearest centre, or by descent through a binary tree of centres.

With the cosine measure (`spherical`), rows and centres have unit norm and distances are Euclidean.
A cluster's mass is its total weight or, if spherical, the norm of its rows' weighted sum.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol, Self

import numpy as np
from scipy import sparse

from mlspark.distance.nearest_center import Assignment, Centers
from mlspark.distance.pairwise import compute_squared_norms
from mlspark.numeric.matrices import Matrix

LEAF_CHILDREN = (-1, -1)


class ClusterAssigner(Protocol):
    @property
    def centers(self) -> np.ndarray:
        """The (clusters, features) centres."""

    @property
    def uses_descent(self) -> bool:
        """Whether rows descend a tree, so that a row's cluster may differ from its nearest centre."""

    def assign_rows(self, matrix: Matrix) -> Assignment: ...

    def replace_centers(self, centers: np.ndarray, masses: np.ndarray, spherical: bool) -> Self: ...

    def drop_clusters(self, is_empty: np.ndarray) -> Self: ...

    def map_centers(self, convert: Callable[[np.ndarray], np.ndarray]) -> Self:
        """Return a copy with `convert` applied to the matrix of all centres."""


class FlatAssigner(NamedTuple):
    search_index: Centers

    @classmethod
    def from_centers(cls, centers: np.ndarray) -> FlatAssigner:
        return cls(Centers(centers))

    @property
    def centers(self) -> np.ndarray:
        return self.search_index.values

    @property
    def uses_descent(self) -> bool:
        return False

    def assign_rows(self, matrix: Matrix) -> Assignment:
        return self.search_index.find_nearest(matrix)

    def replace_centers(self, centers: np.ndarray, masses: np.ndarray, spherical: bool) -> FlatAssigner:
        return FlatAssigner.from_centers(centers)

    def drop_clusters(self, is_empty: np.ndarray) -> FlatAssigner:
        return FlatAssigner.from_centers(self.centers[~is_empty])

    def map_centers(self, convert: Callable[[np.ndarray], np.ndarray]) -> FlatAssigner:
        return FlatAssigner.from_centers(convert(self.centers))


@dataclass(frozen=True, eq=False)
class ClusterTree:
    """Node 0 is the root, and a child's index exceeds its parent's. Cluster i is the i-th leaf in node order."""

    nodes: Centers
    children: np.ndarray
    # If False, a row is assigned to the nearest leaf, and the tree only groups the clusters.
    uses_descent: bool = True

    def __reduce__(self) -> tuple:
        return ClusterTree, (self.nodes, self.children, self.uses_descent)

    @property
    def leaves(self) -> np.ndarray:
        return np.flatnonzero(self.children[:, 0] < 0)

    @property
    def centers(self) -> np.ndarray:
        return self._leaf_centers.values

    @cached_property
    def _leaf_centers(self) -> Centers:
        return Centers(take_centers(self.nodes.values, self.leaves))

    @property
    def parents(self) -> np.ndarray:
        # The extra last element absorbs the writes to index -1, the leaves' child index.
        parents = np.full(len(self.children) + 1, -1)
        parents[self.children] = np.arange(len(self.children))[:, None]
        return parents[:-1]

    def assign_rows(self, matrix: Matrix) -> Assignment:
        if not self.uses_descent:
            return self._leaf_centers.find_nearest(matrix)
        nodes, distances = self.nodes.descend_tree(matrix, self.children)
        return Assignment((np.cumsum(self.children[:, 0] < 0, dtype=np.int32) - 1)[nodes], distances)

    def replace_centers(self, centers: np.ndarray, masses: np.ndarray, spherical: bool) -> ClusterTree:
        """Set the leaves to `centers`, and each internal node to the `masses`-weighted mean of its leaves."""
        leaf_masses = self.build_membership_matrix() * np.maximum(masses, 1e-300)
        nodes = (leaf_masses / leaf_masses.sum(axis=1)[:, None]).tocsr() @ centers
        if spherical:
            normalize_centers(nodes, self.nodes.values)
        nodes[self.leaves] = centers
        return ClusterTree(Centers(nodes), self.children, self.uses_descent)

    def drop_clusters(self, is_empty: np.ndarray) -> ClusterTree:
        """Remove leaves. A node with one remaining child inherits its children, so other assignments are unchanged."""
        has_rows = self.build_membership_matrix() @ ~is_empty > 0
        retained, children = [0], []
        for node in retained:
            pair = self.children[node]
            while pair[0] >= 0 and not has_rows[pair].all():
                pair = self.children[pair[has_rows[pair]][0]]
            children.append((len(retained), len(retained) + 1) if pair[0] >= 0 else LEAF_CHILDREN)
            retained += pair[pair >= 0].tolist()
        nodes = Centers(take_centers(self.nodes.values, np.array(retained)))
        return ClusterTree(nodes, np.array(children, np.int32), self.uses_descent)

    def map_centers(self, convert: Callable[[np.ndarray], np.ndarray]) -> ClusterTree:
        return ClusterTree(Centers(convert(self.nodes.values)), self.children, self.uses_descent)

    def build_membership_matrix(self) -> sparse.csr_array:
        """Return a sparse (nodes, clusters) matrix that is 1 where the cluster is in the node's subtree."""
        parents, nodes = self.parents, self.leaves
        clusters, pairs = np.arange(len(nodes)), []
        while len(nodes):
            pairs.append((nodes, clusters))
            nodes, clusters = parents[nodes][nodes > 0], clusters[nodes > 0]
        coordinates = np.concatenate(pairs, axis=1)
        return sparse.csr_array((np.ones(coordinates.shape[1]), tuple(coordinates)))


def take_centers(centers: np.ndarray, indices: np.ndarray) -> np.ndarray:
    """Return `centers[indices]`, preserving the column-major order that the centres of sparse data have."""
    return centers[indices] if centers.flags.c_contiguous else centers.T.take(indices, axis=1).T


def normalize_centers(centers: np.ndarray, fallback: np.ndarray) -> np.ndarray:
    """Scale `centers` to unit norm in place and return the previous norms. A zero row is copied from `fallback`."""
    norms = np.sqrt(compute_squared_norms(centers))
    is_zero = norms < 1e-12
    centers *= 1 / np.where(is_zero, 1, norms)[:, None]
    centers[is_zero] = fallback[is_zero]
    return norms
