"""The per-user state of a model, as tasks receive it."""

from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlspark.numeric.matrices import Matrix
from mlspark.recommendation.data.csr import Csr, create_empty_csr
from mlspark.recommendation.data.indexed_rows import IndexedRows


class EventHistory(NamedTuple):
    """What a model stores of each user's events beside the ratings. An unused matrix has no entries."""

    # The sum of each item's event weights, decayed with `HISTORY_HALF_LIFE`.
    recent: Csr
    # The items that have one of `excludeEvents`.
    excluded: Csr

    @classmethod
    def create_empty(cls, user_count: int, item_count: int) -> EventHistory:
        return cls(*[create_empty_csr(user_count, item_count)] * 2)


class UserState(NamedTuple):
    """A block of a model's users, with one row per user in each field."""

    ids: pa.Array
    # -1 for a user who is not in the training set.
    indices: np.ndarray
    # The user biases of the `BaselinePredictor`.
    biases: np.ndarray
    # Empty if the model does not store the training ratings.
    ratings: Csr
    # Dense factors, or a sparse row of neighbors.
    vectors: Matrix
    history: EventHistory

    def get_vector_rows(self) -> IndexedRows:
        return IndexedRows(self.indices, self.vectors)

    def get_rating_rows(self) -> IndexedRows:
        return IndexedRows(self.indices, self.ratings)

    def get_id_rows(self) -> IndexedRows:
        return IndexedRows(self.indices, self.ids)


def drop_ratings(users: UserState) -> UserState:
    return users._replace(ratings=create_empty_csr(*users.ratings.shape))
