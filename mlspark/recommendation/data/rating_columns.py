"""The input columns of a recommender: their validation, and their conversion to `RatingBatch`es."""

from functools import partial
from typing import NamedTuple

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as sql

from mlspark.engine import frames
from mlspark.engine.blocks import Blocks
from mlspark.errors import InputError
from mlspark.numeric.arrow import from_numpy, is_null
from mlspark.preprocessing.ids import find_invalid_ids
from mlspark.preprocessing.validation import drop_invalid_rows
from mlspark.preprocessing.vocabulary import ValueCounts, count_values
from mlspark.recommendation.data.events import EventTypes
from mlspark.recommendation.data.parsing import parse_epoch_days, parse_numbers, parse_times
from mlspark.recommendation.data.ratings import RatingBatch

# Sums of squares of larger ratings would overflow float32.
MAX_ABS_RATING = 1e12

_ROLES = ("user", "item", "rating", "time", "event")


class RatingColumns(NamedTuple):
    """The input's column names. Without `rating`, each row is one event. Without `item`, rows hold only users."""

    user: str
    item: str | None = None
    rating: str | None = None
    time: str | None = None
    event: str | None = None
    event_types: EventTypes | None = None
    # Whether `time` orders a pair's rows, and whether it gives the age of an event.
    reads_order: bool = True
    reads_age: bool = False
    # Whether a valid time is a calendar time. Otherwise it may be any number.
    requires_calendar_time: bool = False

    @property
    def names(self) -> list[str]:
        return [name for role in _ROLES if (name := getattr(self, role))]

    def validate_schema(self, frame: DataFrame) -> RatingColumns:
        if len({name.lower() for name in self.names}) < len(self.names):
            raise InputError(
                f"The user, item, rating, time and event columns must be distinct, but are {', '.join(self.names)}."
            )
        for role in _ROLES:
            if name := getattr(self, role):
                check_column(frame, name, role)
        return self

    def validate_rows(self, batch: pa.RecordBatch) -> dict[str, np.ndarray]:
        """Return the mask of the invalid rows for each rejection reason."""
        violations = find_invalid_ids(batch[self.user], "user")
        if self.item:
            violations |= find_invalid_ids(batch[self.item], "item")
        if self.rating:
            ratings = parse_numbers(batch[self.rating])
            violations["the rating is null"] = is_null(batch[self.rating])
            violations["the rating is not a number"] = np.isnan(ratings)
            violations[f"the rating is infinite or beyond ±{MAX_ABS_RATING:g}"] = np.abs(ratings) > MAX_ABS_RATING
        if self.event_types:
            violations |= self.event_types.find_violations(batch[self.event])
        if self.time and self.requires_calendar_time:
            reason = "the time is null, or is no year-first date or epoch time from 1973 to 2199"
            violations[reason] = np.isnan(parse_epoch_days(batch[self.time]))
        elif self.time:
            violations["the time is null or not a time"] = ~np.isfinite(parse_times(batch[self.time]))
        return violations

    def scan(self, frame: DataFrame, skip_invalid: bool) -> frames.Batches:
        return frames.scan_columns(frame, self.validate_schema(frame).names).map(
            partial(drop_invalid_rows, self.validate_rows, skip_invalid)
        )

    def read(self, frame: DataFrame, skip_invalid: bool) -> Blocks[RatingBatch]:
        return self.scan(frame, skip_invalid).map(self._convert_batch)

    def _convert_batch(self, batch: pa.RecordBatch) -> RatingBatch:
        types, event_indices = self.event_types, np.empty(0, np.int64)
        if types:
            event_indices = types.find_indices(batch[self.event])
            if types.selected:
                is_selected = np.isin(types.names, types.selected)[event_indices]
                batch, event_indices = batch.filter(from_numpy(is_selected)), event_indices[is_selected]
        ratings = RatingBatch.from_columns(
            batch[self.user],
            batch[self.item] if self.item else pa.nulls(batch.num_rows, pa.string()),
            parse_numbers(batch[self.rating]) if self.rating else None,
            parse_times(batch[self.time]) if self.time and self.reads_order else None,
        )
        if self.time and self.reads_age:
            ratings = ratings._replace(days=parse_epoch_days(batch[self.time])[:, None])
        if types:
            ratings = ratings._replace(values=ratings.values * np.array(types.weights, np.float32)[event_indices])
        if types and types.excluded:
            ratings = ratings._replace(is_excluded=np.isin(types.names, types.excluded)[event_indices][:, None])
        return ratings


def check_column(frame: DataFrame, name: str, role: str) -> None:
    other_types, expected = {
        "rating": ((sql.BooleanType,), "numbers"),
        "event": ((sql.BooleanType, sql.BinaryType), "strings, numbers or booleans"),
        "time": ((sql.DateType, sql.TimestampType, sql.TimestampNTZType), "timestamps, dates or numbers"),
    }.get(role, ((), "strings or integers"))
    data_type = frames.get_field(frame, name).dataType
    if not isinstance(data_type, (sql.NumericType, sql.StringType, *other_types)):
        raise InputError(f"The {role} column {name!r} has type {data_type.simpleString()}, but must hold {expected}.")


def get_id_type(frame: DataFrame, name: str) -> pa.DataType:
    return frames.convert_schema(sql.StructType([frames.get_field(frame, name)]))[0].type


def count_first_column_values(batch: pa.RecordBatch) -> ValueCounts:
    return count_values(batch.column(0))
