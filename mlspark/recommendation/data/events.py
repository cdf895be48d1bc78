"""Event logs: the weight of each event type, and the decay of old events."""

import math
from collections.abc import Sequence
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mlspark.errors import InputError
from mlspark.numeric.jit import no_alloc_kernel
from mlspark.preprocessing.vocabulary import encode_values
from mlspark.recommendation.data.parsing import MAX_EPOCH_DAY

# In days.
HISTORY_HALF_LIFE = 14.0

# An older event decays no further, so that its weight never underflows float32.
_MAX_HALF_LIFE_COUNT = 40
_MAX_ABS_WEIGHT = 1e6
# Limits the rejection reasons of one batch, in case the column holds something other than event types.
_MAX_NAMED_EVENT_COUNT, _MAX_NAME_LENGTH = 20, 60
# The latest events are outliers if they follow a gap of this many days, and are at most this fraction of all.
_MAX_GAP_DAYS, _MAX_OUTLIER_FRACTION = 90, 0.01


class EventTypes(NamedTuple):
    """The known event types by normalized name, with their weights."""

    names: tuple[str, ...]
    weights: tuple[float, ...]
    # The types that exclude an item from its user's list.
    excluded: tuple[str, ...] = ()
    # If not empty, rows of other types are valid, but are not read.
    selected: tuple[str, ...] = ()

    @classmethod
    def parse(cls, entries: Sequence[str], excluded: Sequence[str] = ()) -> EventTypes:
        """Parse `entries` such as `view=1`."""
        weights: dict[str, float] = {}
        for entry in entries:
            name, _, text = entry.rpartition("=")
            weight = math.nan
            with suppress(ValueError):
                weight = float(text)
            if not (name.strip() and abs(weight) <= _MAX_ABS_WEIGHT):
                raise InputError(
                    f"eventWeights takes NAME=WEIGHT, with a weight within ±{_MAX_ABS_WEIGHT:g}, not {entry!r}."
                )
            if _normalize_name(name) in weights:
                raise InputError(f"eventWeights has more than one weight for the event {name.strip()!r}.")
            weights[_normalize_name(name)] = weight
        types = cls(tuple(weights), tuple(weights.values()))
        return types._replace(excluded=types.resolve_names("excludeEvents", excluded))

    def resolve_names(self, parameter: str, names: Sequence[str]) -> tuple[str, ...]:
        for name in names:
            if _normalize_name(name) not in self.names:
                raise InputError(
                    f"{parameter} has the event {name!r}, which is not in eventWeights: {', '.join(self.names)}."
                )
        return tuple(sorted(set(map(_normalize_name, names))))

    def find_indices(self, column: pa.Array) -> np.ndarray:
        """Return each row's index in `names`, or -1."""
        codes, values = encode_values(column)
        return np.append(self._find_value_indices(values), -1)[codes]

    def find_violations(self, column: pa.Array) -> dict[str, np.ndarray]:
        codes, values = encode_values(column)
        violations, is_unknown = {"the event is null": codes < 0}, self._find_value_indices(values) < 0
        for code in np.flatnonzero(is_unknown)[:_MAX_NAMED_EVENT_COUNT].tolist():
            reason = f"the event {_format_name(values[code].as_py())[:_MAX_NAME_LENGTH]!r} has no weight"
            violations[reason] = violations.get(reason, False) | (codes == code)
        if is_unknown.any():
            violations["the event has no weight"] = np.append(is_unknown, False)[codes]
        return violations

    def _find_value_indices(self, values: pa.Array) -> np.ndarray:
        indices = {name: index for index, name in enumerate(self.names)}
        return np.array([indices.get(_normalize_name(value), -1) for value in values.to_pylist()], np.int64)


class EventConfig(NamedTuple):
    """How events are aggregated by user and item. Times are days since 1970."""

    half_life: float | None = None
    # The time at which an event has its full weight. None until the training events determine it.
    reference_day: float | None = None
    # Whether each user's events are also summed with `HISTORY_HALF_LIFE`.
    keeps_history: bool = False
    # The event types whose items are recorded in `EventHistory.excluded`.
    excluded_events: Sequence[str] = ()

    def apply_decay(self, half_life: float | None, values: np.ndarray, days: np.ndarray) -> np.ndarray:
        """Decay float32 `values` by `days`, (n, 1) or (n, 0). A later or unknown time has the age 0."""
        if half_life is None or self.reference_day is None or not days.size:
            return values
        exponents = ((days[:, 0] - self.reference_day) / half_life).astype(np.float32)
        exponents[np.isnan(exponents)] = 0
        return values * np.exp2(exponents.clip(-_MAX_HALF_LIFE_COUNT, 0))


class DailyCounts(NamedTuple):
    """The number of events and the latest time of each day since 1970."""

    counts: np.ndarray
    latest_times: np.ndarray

    @classmethod
    def from_days(cls, days: np.ndarray) -> DailyCounts:
        result = cls(np.zeros(MAX_EPOCH_DAY, np.int64), np.zeros(MAX_EPOCH_DAY))
        _count_days(days, result.counts, result.latest_times)
        return result

    def merge(self, other: DailyCounts) -> DailyCounts:
        return DailyCounts(self.counts + other.counts, np.maximum(self.latest_times, other.latest_times))

    def find_latest_time(self) -> float | None:
        """Return the latest time that is no outlier. One mistyped year would otherwise make every other event old."""
        days = np.flatnonzero(self.counts)
        if not len(days):
            return None
        later_fractions = 1 - np.cumsum(self.counts[days]) / self.counts.sum()
        precedes_gap = np.diff(days, append=2 * MAX_EPOCH_DAY) > _MAX_GAP_DAYS
        return float(self.latest_times[days[precedes_gap & (later_fractions <= _MAX_OUTLIER_FRACTION)][0]])


@no_alloc_kernel
def _count_days(days: np.ndarray, counts: np.ndarray, latest_times: np.ndarray) -> None:
    """Add float64 `days` (n,) to int64 `counts` and float64 `latest_times`, which are indexed by day. Skip NaN."""
    for day in days:
        if 0 <= day < len(counts):
            counts[int(day)] += 1
            latest_times[int(day)] = max(latest_times[int(day)], day)


def _format_name(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def _normalize_name(value: Any) -> str:
    """Make an event's name independent of its column's type: 1, 1.0 and "1" are equal, as are True and "true"."""
    name = _format_name(value).strip().casefold()
    with suppress(InvalidOperation):
        if abs((number := Decimal(name)).adjusted()) < 28:
            return format(number.normalize(), "f")
    return name
