"""Task functions of `transform`, which predicts (user, item) pairs."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from mlspark.evaluation.regression import RegressionErrors
from mlspark.numeric.arrow import from_numpy
from mlspark.numeric.matrices import to_sparse
from mlspark.numeric.row_selection import take_rows
from mlspark.preprocessing.validation import drop_invalid_rows
from mlspark.preprocessing.vocabulary import Vocabulary
from mlspark.recommendation.data.csr import expand_row_indices
from mlspark.recommendation.data.indexed_rows import IndexedRows
from mlspark.recommendation.data.parsing import parse_numbers
from mlspark.recommendation.data.rating_columns import RatingColumns
from mlspark.recommendation.data.rating_stats import BaselinePredictor
from mlspark.recommendation.data.user_state import UserState
from mlspark.recommendation.serving.user_batches import MODEL, UserBatch

PAIRS = "pairs"


class PairScorer(NamedTuple):
    """The model-specific functions that score pairs of a known user and a known item."""

    # Called once per block of users, before the other two functions.
    prepare: Callable[[UserState], UserState]
    # (users, the pairs' items) -> row indices in the table
    get_required_indices: Callable[[UserState, np.ndarray], np.ndarray]
    # (users, rows of the table, the pairs' rows in users, the pairs' items) -> predictions
    score: Callable[[UserState, IndexedRows, np.ndarray, np.ndarray], np.ndarray]


def keep_user_state(users: UserState) -> UserState:
    return users


def get_item_indices(_users: UserState, items: np.ndarray) -> np.ndarray:
    return items


def get_vector_columns(users: UserState, _items: np.ndarray) -> np.ndarray:
    return to_sparse(users.vectors).indices


class PairPredictor(NamedTuple):
    scorer: PairScorer
    baseline: BaselinePredictor
    # Whether a pair with an unknown user or item gets the baseline prediction instead of NaN.
    uses_baseline: bool

    def predict_by_lookup(
        self, vocabularies: tuple[Vocabulary, Vocabulary], users: UserState, table: IndexedRows, batch: pa.RecordBatch
    ) -> list[pa.Array]:
        """Predict the (user, item) columns of `batch`, given all `users` and the full `table`."""
        batch = drop_invalid_rows(RatingColumns(*batch.schema.names).validate_rows, False, batch)
        rows, items = (ids.find_indices(column) for ids, column in zip(vocabularies, batch.columns, strict=True))
        return [from_numpy(self._predict(users, table, rows, items))]

    def prepare_batch(self, user_batch: UserBatch) -> UserBatch:
        return user_batch._replace(users=self.scorer.prepare(user_batch.users))

    def get_required_indices(self, user_batch: UserBatch) -> np.ndarray:
        items = user_batch.inputs[PAIRS].indices
        return self.scorer.get_required_indices(user_batch.users, items[items < len(self.baseline.item_biases)])

    def predict_for_join(self, item_ids: pa.Array, fetched: tuple[UserBatch, IndexedRows]) -> Iterator[pa.RecordBatch]:
        """Yield the distinct pairs of a user batch, with their predictions."""
        user_batch, table = fetched
        rows, items = expand_row_indices(user_batch.inputs[PAIRS]), user_batch.inputs[PAIRS].indices.astype(np.int32)
        known_rows = rows if user_batch.source == MODEL else np.full_like(rows, -1)
        predictions = from_numpy(self._predict(user_batch.users, table, known_rows, items))
        yield pa.record_batch(
            {"user": take_rows(user_batch.users.ids, rows), "item": take_rows(item_ids, items), "score": predictions}
        )

    def _predict(self, users: UserState, table: IndexedRows, rows: np.ndarray, items: np.ndarray) -> np.ndarray:
        predictions = np.full(len(rows), np.nan, np.float32)
        if self.uses_baseline:
            predictions[:] = self.baseline.predict(items) + users.biases[rows] * (rows >= 0)
        known = np.flatnonzero((rows >= 0) & (items >= 0) & (items < len(self.baseline.item_biases)))
        predictions[known] = self.scorer.score(users, table, rows[known], items[known])
        return predictions


def compute_batch_errors(
    baseline: BaselinePredictor, item_vocabulary: Vocabulary, batch: pa.RecordBatch
) -> tuple[RegressionErrors, RegressionErrors]:
    """Return the errors of the model and of the item baseline, for a batch of (item, rating, prediction)."""
    items, ratings, predictions = batch.columns
    labels, means = parse_numbers(ratings), baseline.predict(item_vocabulary.find_indices(items))
    return RegressionErrors.from_predictions(labels, parse_numbers(predictions)), RegressionErrors.from_predictions(
        labels, means
    )


def merge_errors(
    left: tuple[RegressionErrors, RegressionErrors], right: tuple[RegressionErrors, RegressionErrors]
) -> tuple[RegressionErrors, RegressionErrors]:
    return left[0].merge(right[0]), left[1].merge(right[1])
