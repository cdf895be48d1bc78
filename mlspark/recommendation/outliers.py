"""The limit above which a rating is an outlier, such as a timestamp in the rating column.

Quantile fences reject the tail of play counts. A heavy tail has no wide gap, though, so the rule looks for one: an
outlier's absolute value is many times that of every rating below the gap. Tasks count the absolute values in
logarithmic bins, which merge exactly under any partitioning, and the driver searches the histogram.
"""

from collections import Counter

import numpy as np
import pyarrow as pa

from mlspark.preprocessing.validation import count_violations, is_valid_row
from mlspark.recommendation.data.parsing import parse_numbers
from mlspark.recommendation.data.rating_columns import RatingColumns

# A bin index is a float32's exponent and its first three mantissa bits, so a bin is at most 12.5% wide.
_BIN_SHIFT, _BIN_COUNT, _BINS_PER_OCTAVE = 20, 2048, 8
_GAP_RATIO, _BOUNDED_GAP_RATIO = 1000, 10
# Explicit ratings are on a bounded scale if this many are within a factor of 2 of the largest.
_MIN_TOP_OCTAVE_COUNT = 30
_MAX_OUTLIER_FRACTION = 0.01


def count_ratings(columns: RatingColumns, batch: pa.RecordBatch) -> tuple[int, Counter[str], np.ndarray]:
    """Return the row count, the invalid rows' count by reason, and the histogram of the other rows' ratings."""
    row_count, reasons = count_violations(columns.validate_rows, batch)
    ratings = parse_numbers(batch[columns.rating])
    return (
        row_count,
        reasons,
        compute_histogram(ratings[is_valid_row(columns.validate_rows, batch)] if reasons else ratings),
    )


def compute_histogram(ratings: np.ndarray) -> np.ndarray:
    """Count finite ratings by absolute value. Bin 0 holds the zeros."""
    return np.bincount(np.abs(ratings).astype(np.float32).view(np.int32) >> _BIN_SHIFT, minlength=_BIN_COUNT)


def find_rating_limit(histogram: np.ndarray, implicit: bool) -> tuple[float, int] | None:
    """Return the largest valid absolute value and the number of ratings above it. None if every rating is 0."""
    counts, indices = histogram[1:], np.arange(1, _BIN_COUNT)
    cumulative = np.cumsum(histogram)
    for index in indices[counts > 0].tolist():
        below_count, above_count = cumulative[index] - cumulative[0], cumulative[-1] - cumulative[index]
        are_rare = above_count <= _MAX_OUTLIER_FRACTION * counts.sum()
        top_octave_count = cumulative[index] - cumulative[max(index - _BINS_PER_OCTAVE - 1, 0)]
        if are_rare and not implicit and top_octave_count >= _MIN_TOP_OCTAVE_COUNT:
            gap_ratio = _BOUNDED_GAP_RATIO
        # Implicit feedback may mix kinds of event on different scales, such as views and amounts paid.
        elif are_rare or (not implicit and above_count < below_count):
            gap_ratio = _GAP_RATIO
        else:
            continue
        limit = gap_ratio * float(np.int32(index << _BIN_SHIFT).view(np.float32))
        if cumulative[int(np.float32(limit).view(np.int32)) >> _BIN_SHIFT] == cumulative[index]:
            return limit, int(above_count)
    return None


def validate_ratings(columns: RatingColumns, limit: float | None, batch: pa.RecordBatch) -> dict[str, np.ndarray]:
    """Return the violations of `columns`, and the mask of ratings whose absolute value is above `limit`."""
    violations = columns.validate_rows(batch)
    if columns.rating and limit is not None:
        reason = f"the rating is an outlier, beyond ±{limit:g} (--max-rating)"
        violations[reason] = np.abs(parse_numbers(batch[columns.rating])) > limit
    return violations
