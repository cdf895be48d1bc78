"""The driver's summary of the ratings: global statistics, the item catalog, and the baseline predictor."""

from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mlspark.numeric.arrow import from_numpy, to_numpy
from mlspark.numeric.matrices import replace_values
from mlspark.recommendation.data.csr import Csr, expand_row_indices, sum_by_row

# A bias is a mean deviation, shrunk by this many pseudo-ratings with a deviation of 0.
BIAS_DAMPING = 5.0
# The keys of the `RatingStats` fields in a saved model, in field order.
_STATE_KEYS = ("implicit", "users", "ratings", "mean", "deviation", "lowest", "highest", "mean_log")


class RatingStats(NamedTuple):
    """Global statistics of the ratings, after duplicates are merged."""

    implicit: bool
    user_count: int
    rating_count: int
    mean: float
    std: float
    min_rating: float
    max_rating: float
    # The mean of log(1 + |rating|) if strengths are logarithmic, else 0.
    mean_log: float

    @classmethod
    def from_state(cls, state: dict[str, Any]) -> RatingStats:
        return cls(*(state[key] for key in _STATE_KEYS))

    def to_state(self) -> dict[str, Any]:
        return dict(zip(_STATE_KEYS, self, strict=True))

    def compute_strengths(self, ratings: Csr) -> Csr:
        """Apply the logarithmic strength transform if it is enabled. Otherwise return `ratings` unchanged."""
        if not self.mean_log:
            return ratings
        return replace_values(ratings, np.copysign(np.log1p(np.abs(ratings.data)), ratings.data) / self.mean_log)

    def compute_preference_weights(self, ratings: Csr) -> Csr:
        """Return the implicit strength, or `rating - (mean - std)`, which is negative for a low rating."""
        if self.implicit:
            return self.compute_strengths(ratings)
        return replace_values(ratings, ratings.data - np.float32(self.mean - (self.std or 1)))


class BaselinePredictor(NamedTuple):
    """Predicts `mean` + item bias + user bias. For implicit feedback: the fraction of users who have the item."""

    implicit: bool
    mean: float
    item_biases: np.ndarray

    def predict(self, items: np.ndarray) -> np.ndarray:
        """Predict for an unknown user. An item index outside the catalog has a bias of 0."""
        is_known = (items >= 0) & (items < len(self.item_biases))
        return np.float32(self.mean) + self.item_biases.take(items, mode="clip") * is_known

    def compute_user_biases(self, ratings: Csr) -> np.ndarray:
        if self.implicit:
            return np.zeros(ratings.shape[0], np.float32)
        sums = sum_by_row(ratings, self._compute_deviations(ratings))
        return (sums / (np.diff(ratings.indptr) + BIAS_DAMPING)).astype(np.float32)

    def compute_residuals(self, ratings: Csr, user_biases: np.ndarray) -> Csr:
        return replace_values(ratings, self._compute_deviations(ratings) - user_biases[expand_row_indices(ratings)])

    def _compute_deviations(self, ratings: Csr) -> np.ndarray:
        return ratings.data - np.float32(self.mean) - self.item_biases[ratings.indices]


class ItemCatalog(NamedTuple):
    """The items in index order: by descending input row count, and then by id."""

    ids: pa.Array
    # The number of users who rated each item. For implicit feedback, only positive values count.
    counts: np.ndarray
    biases: np.ndarray

    @classmethod
    def from_table(cls, table: pa.Table) -> ItemCatalog:
        ids, counts, biases = (column.combine_chunks() for column in table.columns)
        return cls(ids, to_numpy(counts), to_numpy(biases))

    def to_table(self) -> pa.Table:
        return pa.table({"id": self.ids, "count": from_numpy(self.counts), "bias": from_numpy(self.biases)})

    def create_baseline(self, stats: RatingStats) -> BaselinePredictor:
        return BaselinePredictor(stats.implicit, 0.0 if stats.implicit else stats.mean, self.biases)
