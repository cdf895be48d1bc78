"""Train/test splits of ratings."""

from collections.abc import Callable
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from mlspark.engine import frames
from mlspark.errors import InputError
from mlspark.numeric.hashing import hash_rows, to_unit_interval
from mlspark.preprocessing.sampling import sample_rows
from mlspark.recommendation.data.parsing import parse_times

_TIME_SAMPLE_SIZE = 100_000


def split_by_pair(frame: DataFrame, user: str, item: str, fraction: float, seed: int) -> tuple[DataFrame, DataFrame]:
    """Hold out a random `fraction` of the (user, item) pairs. All rows of one pair are in the same split."""
    return _split_frame(frame, [user, item], partial(_is_sampled, fraction, seed))


def split_by_time(frame: DataFrame, time: str, fraction: float, seed: int) -> tuple[DataFrame, DataFrame]:
    """Hold out the rows at or after the cutoff time whose held-out fraction is closest to `fraction`."""
    sample = sample_rows(frames.scan_columns(frame, [time]), _TIME_SAMPLE_SIZE, seed)
    if sample is None:
        return frame, frame
    times, positions = np.unique(parse_times(sample.rows.column(0)), return_inverse=True)
    if len(times) < 2:
        raise InputError(f"Every row has the same {time!r}, so they cannot be split by time.")
    later_fractions = 1 - np.cumsum(np.bincount(positions, sample.weights))[:-1] / sample.weights.sum()
    return _split_frame(frame, [time], partial(_is_at_or_after, times[1 + np.abs(later_fractions - fraction).argmin()]))


def _split_frame(
    frame: DataFrame, names: list[str], is_held_out: Callable[[pa.RecordBatch], np.ndarray]
) -> tuple[DataFrame, DataFrame]:
    training = frames.filter_rows(frame, names, partial(_negate, is_held_out))
    return training, frames.filter_rows(frame, names, is_held_out)


def _negate(predicate: Callable[[pa.RecordBatch], np.ndarray], batch: pa.RecordBatch) -> np.ndarray:
    return ~predicate(batch)


def _is_sampled(fraction: float, seed: int, batch: pa.RecordBatch) -> np.ndarray:
    return to_unit_interval(hash_rows(batch, seed)) < fraction


def _is_at_or_after(cutoff: float, batch: pa.RecordBatch) -> np.ndarray:
    return parse_times(batch.column(0)) >= cutoff
