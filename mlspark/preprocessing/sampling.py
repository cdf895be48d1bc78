"""A bounded sample that depends on the row values and the seed, but not on the partitioning.

This is priority sampling (Duffield, Lund and Thorup): a row's priority is its hash divided by its importance, the
lowest priorities are selected, and each selected row is weighted by its inverse inclusion probability. Duplicates share
a hash, so they are merged and their weights summed. The pass also builds a count-min sketch; if that reveals a heavy
hitter whose inclusion was not certain, a second pass includes it with probability 1.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa

from mlspark.engine.blocks import Blocks, add_values
from mlspark.numeric.hashing import hash_rows, to_unit_interval
from mlspark.numeric.row_selection import concat_rows, take_rows

_SKETCH_DEPTH, _SKETCH_BITS = 4, 13
# A heavy hitter exceeds both this fraction of the total importance and the importance of this many sampled rows.
_HEAVY_HITTER_FRACTION, _HEAVY_HITTER_ROW_COUNT = 1 / 512, 8


class Population(NamedTuple):
    """One block to sample from. Rows with equal hashes must be equal in `rows`, `importance` and `costs`."""

    # An Arrow batch, a `Matrix`, or a tuple of them with the same number of rows.
    rows: Any
    hashes: np.ndarray
    weights: np.ndarray | float = 1.0
    # Positive. The inclusion probability is proportional to it, capped at 1.
    importance: np.ndarray | float = 1.0
    # The sample capacity that a row consumes, which bounds the memory of a sample of long rows.
    costs: np.ndarray | float = 1.0
    # An extra aggregate that the pass sums with `add_values`. Ignored for a block without rows.
    summary: Any = None


class _SampleCandidates(NamedTuple):
    rows: Any
    hashes: np.ndarray
    weights: np.ndarray
    importance: np.ndarray
    costs: np.ndarray
    duplicate_counts: np.ndarray


class PrioritySample(NamedTuple):
    """Distinct rows, in the order of their priorities."""

    candidates: _SampleCandidates
    # The lowest priority that was not selected.
    threshold: float
    # The number of input rows.
    population_size: int
    # The sum of the blocks' summaries.
    summary: Any = None

    @property
    def rows(self) -> Any:
        return self.candidates.rows

    @property
    def inclusion_probabilities(self) -> np.ndarray:
        return np.minimum(1.0, self.threshold * self.candidates.importance)

    @property
    def weights(self) -> np.ndarray:
        """The summed weight of each row's duplicates, divided by its inclusion probability."""
        return self.candidates.weights / self.inclusion_probabilities

    @property
    def counts(self) -> np.ndarray:
        """The estimated number of input rows that each row represents."""
        return self.candidates.duplicate_counts / self.inclusion_probabilities

    @property
    def is_complete(self) -> bool:
        """Whether the sample has every distinct row, so that `weights` are exact."""
        return self.threshold == np.inf

    def truncate_rows(self, row_count: int) -> PrioritySample:
        """Return the sample of the `row_count` rows with the lowest priorities."""
        if row_count >= len(self.candidates.hashes):
            return self
        return self._replace(
            candidates=take_rows(self.candidates, np.arange(row_count)),
            threshold=_compute_priorities(self.candidates)[row_count],
        )


def sample_rows(batches: Blocks[pa.RecordBatch], capacity: int, seed: int) -> PrioritySample | None:
    """Sample up to `capacity` distinct rows as an Arrow batch, with `weights`. Returns None if there are no rows."""
    return draw_sample(batches.map(partial(_create_population, seed)), capacity)


def draw_sample(populations: Blocks[Population], capacity: int) -> PrioritySample | None:
    """Sample rows whose costs sum to at most `capacity`. Returns None if there are no rows."""

    def run_pass(heavy_hitters: np.ndarray | None) -> _SketchedSample | None:
        return populations.map_partitions(partial(_sample_partition, capacity, heavy_hitters)).reduce(
            partial(_merge_samples, capacity)
        )

    result = run_pass(None)
    if result and (heavy_hitters := result.find_heavy_hitters()) is not None:
        result = run_pass(heavy_hitters)
    return result.sample if result else None


class _SketchedSample(NamedTuple):
    sample: PrioritySample
    sketch: np.ndarray

    def find_heavy_hitters(self) -> np.ndarray | None:
        """If a heavy hitter's inclusion was not certain, return the sketch with its light buckets zeroed; else None."""
        sample, candidates = self.sample, self.sample.candidates
        if sample.is_complete:
            return None
        min_importance = max(_HEAVY_HITTER_FRACTION * self.sketch[0].sum(), _HEAVY_HITTER_ROW_COUNT / sample.threshold)
        residual = self.sketch.copy()
        _add_to_sketch(
            residual,
            candidates.hashes,
            -candidates.importance * candidates.duplicate_counts * (sample.inclusion_probabilities == 1),
        )
        return (
            np.where(self.sketch > min_importance, self.sketch, 0)
            if (residual.max(axis=1) > min_importance).all()
            else None
        )


def _create_population(seed: int, batch: pa.RecordBatch) -> Population:
    return Population(batch, hash_rows(batch, seed))


def _sample_partition(
    capacity: int, heavy_hitters: np.ndarray | None, populations: Iterator[Population]
) -> Iterator[_SketchedSample]:
    sketch = np.zeros((_SKETCH_DEPTH, 1 << _SKETCH_BITS))
    buffer: list[_SampleCandidates] = []
    threshold, row_count, total = np.inf, 0, None
    for rows, hashes, *columns, summary in populations:
        if not len(hashes):
            continue
        weights, importance, costs, copies = (np.broadcast_to(column, len(hashes)) for column in (*columns, 1))
        row_count, total = row_count + len(hashes), _add_summary(total, summary)
        _add_to_sketch(sketch, hashes, np.ascontiguousarray(importance, np.float64))
        if heavy_hitters is not None:
            estimates = [
                counts[buckets] for counts, buckets in zip(heavy_hitters, _iter_sketch_buckets(hashes), strict=True)
            ]
            importance = np.maximum(importance, np.min(estimates, axis=0))
        block = _SampleCandidates(rows, hashes, weights, importance, costs, copies)
        buffer.append(take_rows(block, np.flatnonzero(_compute_priorities(block) < threshold)))
        if sum(part.costs.sum() for part in buffer) > 2 * capacity:
            selected, threshold = _select_lowest_priorities(capacity, threshold, buffer)
            buffer = [selected]
    if row_count:
        yield _SketchedSample(
            PrioritySample(*_select_lowest_priorities(capacity, threshold, buffer), row_count, total), sketch
        )


def _merge_samples(capacity: int, left: _SketchedSample, right: _SketchedSample) -> _SketchedSample:
    first, second = left.sample, right.sample
    selected, threshold = _select_lowest_priorities(
        capacity, min(first.threshold, second.threshold), [first.candidates, second.candidates]
    )
    sample = PrioritySample(
        selected, threshold, first.population_size + second.population_size, _add_summary(first.summary, second.summary)
    )
    return _SketchedSample(sample, left.sketch + right.sketch)


def _add_summary(total: Any, summary: Any) -> Any:
    return summary if total is None else add_values(total, summary)


def _select_lowest_priorities(
    capacity: int, threshold: float, parts: list[_SampleCandidates]
) -> tuple[_SampleCandidates, float]:
    """Merge duplicates and select the lowest priorities within `capacity`. Counts are complete below `threshold`."""
    candidates = concat_rows(parts)
    _, first, group = np.unique(candidates.hashes, return_index=True, return_inverse=True)
    priorities = _compute_priorities(candidates)[first]
    order = np.argsort(priorities)
    order = order[priorities[order] < threshold]
    selected_count = max(1, int(np.searchsorted(np.cumsum(candidates.costs[first[order]]), capacity, "right")))
    if selected_count < len(order):
        order, threshold = order[:selected_count], priorities[order[selected_count]]
    weights, copies = (
        np.bincount(group, column)[order] for column in (candidates.weights, candidates.duplicate_counts)
    )
    return take_rows(candidates, first[order])._replace(weights=weights, duplicate_counts=copies), threshold


def _compute_priorities(candidates: _SampleCandidates) -> np.ndarray:
    return to_unit_interval(candidates.hashes) / candidates.importance


def _iter_sketch_buckets(hashes: np.ndarray) -> Iterator[np.ndarray]:
    return ((hashes.view(np.int64) >> level * _SKETCH_BITS) & (1 << _SKETCH_BITS) - 1 for level in range(_SKETCH_DEPTH))


def _add_to_sketch(sketch: np.ndarray, hashes: np.ndarray, amounts: np.ndarray) -> None:
    for counts, buckets in zip(sketch, _iter_sketch_buckets(hashes), strict=True):
        counts += np.bincount(buckets, amounts, len(counts))
