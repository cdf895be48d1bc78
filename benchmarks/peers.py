"""The closest single-machine equivalent of each estimator that MLlib lacks, using all cores."""

from typing import Any, Self

import numpy as np
from implicit.nearest_neighbours import CosineRecommender
from lightgbm import LGBMRegressor
from sklearn.decomposition import TruncatedSVD
from sklearn.kernel_approximation import Nystroem
from sklearn.linear_model import Lars
from sklearn.neighbors import KNeighborsClassifier, NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier


def create_entropy_tree(max_depth: int) -> Any:
    return DecisionTreeClassifier(criterion="entropy", max_depth=max_depth)


def create_knn_classifier(metric: str = "euclidean") -> Any:
    return KNeighborsClassifier(metric=metric, n_jobs=-1)


def create_model_tree(max_depth: int) -> Any:
    return LGBMRegressor(n_estimators=2, learning_rate=1, max_depth=max_depth, linear_tree=True, verbose=-1)


def create_lars() -> Any:
    """Return least-angle regression, which approximates stagewise regression with an infinitesimal step size."""
    return Lars(n_nonzero_coefs=10**6)


def create_rbf_svm() -> Any:
    return make_pipeline(Nystroem(n_components=1000, random_state=0), LinearSVC())


def create_truncated_svd(k: int) -> Any:
    return TruncatedSVD(k, random_state=0)


class NeighborSearch:
    def fit(self, rows: np.ndarray, _: None) -> Self:
        self._index = NearestNeighbors(n_neighbors=6, n_jobs=-1).fit(rows)
        return self

    def transform(self, rows: np.ndarray) -> np.ndarray:
        return np.hstack(self._index.kneighbors(rows))


class CosineNeighborhood:
    """Item-based or user-based cosine neighbors. `transform` returns each user's top 10 items (item-based only)."""

    def __init__(self, neighbor_count: int, is_user_based: bool = False) -> None:
        self._model, self._is_user_based = CosineRecommender(K=neighbor_count + 1), is_user_based

    def fit(self, ratings: Any, _: None) -> Self:
        self._model.fit(ratings.T.tocsr() if self._is_user_based else ratings, show_progress=False)
        return self

    def transform(self, ratings: Any) -> np.ndarray:
        return np.hstack(self._model.recommend(np.arange(ratings.shape[0]), ratings))


class LocallyWeightedRegressor:
    """Locally weighted regression in NumPy, with one matrix product per chunk of queries."""

    def __init__(self, bandwidth: float) -> None:
        self._bandwidth = bandwidth

    def fit(self, rows: np.ndarray, targets: np.ndarray) -> Self:
        self._rows, terms = rows, np.column_stack([rows, np.ones(len(rows)), targets])
        self._products = (terms[:, :-1, None] * terms[:, None, :]).reshape(len(rows), -1)
        return self

    def predict(self, queries: np.ndarray) -> np.ndarray:
        return np.concatenate(list(map(self._predict_chunk, np.array_split(queries, 1 + len(queries) // 128))))

    def _predict_chunk(self, queries: np.ndarray) -> np.ndarray:
        exponents = (queries @ self._rows.T - (self._rows**2).sum(axis=1) / 2) / self._bandwidth**2
        weights = np.exp(exponents - exponents.max(axis=1, keepdims=True))
        normal_equations = (weights @ self._products).reshape(len(queries), queries.shape[1] + 1, -1)
        coefficients = np.linalg.solve(normal_equations[:, :, :-1], normal_equations[:, :, -1:])[:, :, 0]
        return (coefficients[:, :-1] * queries).sum(axis=1) + coefficients[:, -1]
